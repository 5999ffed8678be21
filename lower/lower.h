// The passes that take a graph down to the thread level.
#ifndef STAIR_LOWER_LOWER_H
#define STAIR_LOWER_LOWER_H

#include "ir/pass.h"
#include "support/weight_format.h"

enum precision { PRECISION_MODEL, PRECISION_TF32, PRECISION_F16, PRECISION_BF16 };

// What timing found best. A kernel's name holds a hash of what it computes.
struct tuned_kernel {
    int sm;
    const char *kernel;
    struct ir_schedule schedule;
};

// Zeroed means the defaults, except that lowering a graph needs `gpu`.
struct lower_options {
    const struct ir_gpu *gpu;
    enum precision precision;
    const struct weight_format *weights; // NULL leaves them as they are.
    int weight_block;
    unsigned disabled; // The features that the fuse pass takes from the target; later passes ask the module.
    bool naive;        // No fusion, and one thread for each element.
    // Choices that lower_options_set forces, where a kernel allows them. Zero leaves a choice to the compiler.
    struct {
        enum ir_multiplier loop;
        int rows, columns, stages, splits, cluster, teams;
    } contract;
    int sm_count;
    int unforked;  // One set of schedules serves all of every range.
    int candidate; // Takes each kernel's nth best candidate by the cost model, or its last.
    const struct tuned_kernel *tuned;
    int tuned_count;
};

// The GPU's target, less what is disabled.
static inline struct ir_target lower_target(const struct lower_options *options) {
    struct ir_target target = options->gpu->target;
    target.disabled = options->disabled;
    return target;
}

// Applies one KEY=VALUE setting.
bool lower_options_set(struct lower_options *options, const char *key, const char *value, struct error *error);

// The pass of this name, with any that it cannot do without. Gives none, with a message that lists the passes, for an
// unknown name.
struct ir_pipeline lower_find_passes(const char *name, struct error *error);
// The standard passes that take a module on to level `to`. Graph text is the model before any pass, and every other
// level's text is the module as it arrives there, so a pipeline can be cut at any level and resumed.
struct ir_pipeline lower_pipeline(const struct ir_module *module, enum ir_level to,
                                  const struct lower_options *options);

#endif
