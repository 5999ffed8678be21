// Fuzzes the artifact loader. The input is tried as a whole artifact, and as the plan inside a sound one, since no
// mutation would get past the checksum. A plan that loads is described, and taken as far as it goes without a driver.
#include "runtime/container.h"
#include "runtime/executor.h"

#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

static CUresult refuse_context(CUcontext context) {
    (void)context;
    return CUDA_ERROR_NO_DEVICE;
}

static void set_inputs(stair_executor *executor) {
    const Plan__Plan *plan = executor->model->plan;
    for (size_t i = 0; i < plan->n_symbols; i++)
        executor->values.symbols[i] = plan->symbols[i]->typical;
    plan_evaluate(&executor->values);
    for (size_t i = 0; i < plan->n_inputs; i++) {
        const Plan__Tensor *input = plan->inputs[i];
        int64_t shape[PLAN_MAX_RANK];
        for (size_t axis = 0; axis < input->n_shape; axis++)
            shape[axis] = executor->values.expressions[input->shape[axis]];
        stair_executor_set_input(executor, (int)i, (stair_dtype)input->dtype, (int)input->n_shape, shape, NULL,
                                 STAIR_DEVICE);
    }
}

static void exercise(const uint8_t *bytes, size_t size) {
    stair_model *model = NULL;
    stair_executor *executor = NULL;
    char *json = NULL;
    if (stair_model_load_bytes(NULL, bytes, size, &model) != STAIR_OK)
        return;
    stair_model_describe(model, &json);
    stair_string_destroy(json);
    model->variant = model->plan->variants[0];
    model->device.driver.context_push = refuse_context;
    if (stair_executor_create(model, &executor) == STAIR_OK) {
        set_inputs(executor);
        for (size_t i = 0; i < model->variant->n_buffers; i++)
            executor->buffers[i] = (struct region){4096, 1 << 20};
        if (executor_resolve_shapes(executor) == STAIR_OK)
            commands_record(&executor->commands, model, &executor->values, executor->buffers);
    }
    stair_executor_destroy(executor);
    stair_model_destroy(model);
}

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const uint8_t header[CONTAINER_HEADER_BYTES] = {0x89, 'S', 'T', 'A', 'I', 'R', '\r', '\n', 1};
    static const uint8_t mark[] = {'S', 'T', 'A', 'I', 'R', 'E', 'N', 'D'};
    const uint64_t plan_offset = 1024;
    exercise(bytes, size);

    uint8_t *artifact = calloc(1, plan_offset + size + CONTAINER_TRAILER_BYTES);
    if (!artifact)
        return 0;
    uint8_t *trailer = artifact + plan_offset + size;
    memcpy(artifact, header, sizeof header);
    memcpy(artifact + plan_offset, bytes, size);
    memcpy(trailer, &plan_offset, 8);
    uint64_t checksum = XXH3_64bits(artifact, plan_offset + size + 8);
    memcpy(trailer + 8, &checksum, 8);
    memcpy(trailer + 16, mark, sizeof mark);
    exercise(artifact, plan_offset + size + CONTAINER_TRAILER_BYTES);
    free(artifact);
    return 0;
}
