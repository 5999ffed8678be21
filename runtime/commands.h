// One run as a flat list of launches, copies and fills with every number evaluated, and their form for the driver.
#ifndef STAIR_RUNTIME_COMMANDS_H
#define STAIR_RUNTIME_COMMANDS_H

#include "runtime/model.h"

// Two commands of one step do the same thing exactly when their words are equal.
//   launch  the grid, then each argument: one word, or for a tensor map its address, sizes and strides
//   copy    bytes, destination, source
//   fill    bytes, destination
struct command {
    const Plan__Step *step;
    size_t first_word, word_count;
    // For reports.
    int64_t flops;
};

// Zeroed means empty. Recording again reuses the memory.
struct commands {
    struct command *items;
    uint64_t *words;
    size_t count, capacity, word_count, word_capacity;
};

// `buffers` has a region for each of the variant's buffers, with negative bytes for one that these shapes cannot use.
stair_status commands_record(struct commands *commands, const struct stair_model *model, struct plan_values *values,
                             const struct region *buffers);
// Adds one launch, copy or fill.
stair_status commands_add(struct commands *commands, const struct stair_model *model, const struct plan_values *values,
                          const struct region *buffers, const Plan__Step *step);
void commands_release(struct commands *commands);
// Queues the commands one by one.
stair_status commands_issue(const struct commands *commands, const struct stair_model *model, CUstream stream);

// A command in the driver's terms: the member for its step's kind. It points into itself and into the list.
struct driver_command {
    CUtensorMap maps[PLAN_MAX_PARAMETER_BYTES / PLAN_TENSOR_MAP_BYTES];
    void *arguments[PLAN_MAX_PARAMETER_BYTES / sizeof(uint64_t)];
    CUDA_KERNEL_NODE_PARAMS_v2 launch;
    CUDA_MEMCPY3D_v2 copy;
    CUDA_MEMSET_NODE_PARAMS_v1 fill;
};

stair_status command_translate(const struct commands *commands, size_t index, const struct stair_model *model,
                               struct driver_command *result);
// As device_check, naming the command's kernel.
stair_status command_check(const struct stair_model *model, const Plan__Step *step, CUresult result);

#endif
