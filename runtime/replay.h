// Replays commands through CUDA graphs: one for each sequence of steps, patched when only the numbers differ.
#ifndef STAIR_RUNTIME_REPLAY_H
#define STAIR_RUNTIME_REPLAY_H

#include "runtime/commands.h"

enum { REPLAY_GRAPHS = 8 };

struct replay_graph {
    // The graph outlives its instantiation, because its nodes name what to patch.
    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode *nodes;
    // What the executable now does. The words have the layout of any list with the same steps.
    struct commands commands;
};

// Zeroed means empty. The most recently used graph is first.
struct replay {
    struct replay_graph graphs[REPLAY_GRAPHS];
};

// Makes the first graph do `commands`.
stair_status replay_update(struct replay *replay, const struct stair_model *model, const struct commands *commands);
stair_status replay_launch(const struct replay *replay, const struct stair_model *model, CUstream stream);
// With `has_context` false, as after a failure to enter it, only host memory is released.
void replay_release(struct replay *replay, const struct stair_model *model, bool has_context);

#endif
