// Lowers a graph so that its intermediates can be read after a run. The kernels are those of an ordinary compile: only
// the workspace differs, in that no memory is used twice.
#ifndef STAIR_COMPILER_COMPARE_WATCH_H
#define STAIR_COMPILER_COMPARE_WATCH_H

#include "ir/pass.h"
#include "support/text.h"

// Where the run leaves one value.
struct watched {
    enum dtype dtype; // DTYPE_NONE if it is never in the workspace.
    int64_t offset, bytes;
    int64_t *strides;
};

// Start with the arena, which holds the rest.
struct watch {
    struct arena *arena;
    struct text graph;      // As fusion saw it.
    struct watched *values; // By position in its main function.
};

// Runs a pipeline from the graph level to the thread level. `state` is a struct watch.
struct ir_module *watch_lower(void *state, struct ir_module *model, const struct ir_pipeline *pipeline,
                              struct error *error);

#endif
