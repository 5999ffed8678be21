// What the parts of the attention schedule share. A block takes a tile of queries through the keys with an online
// softmax, so the scores never leave its registers.
#ifndef STAIR_LOWER_LOOP_ATTENTION_H
#define STAIR_LOWER_LOOP_ATTENTION_H

#include "lower/loop/feed.h"

struct attention {
    const struct ir_node *attend, *dot;
    enum dtype dtype;
    struct axis_group batch, queries, keys, depth, width;
    struct operand k, v;
    bool reads_sides; // The logits load masks or biases.
    // A `holds` of the form key <= query + `causal_offset`, if the keys that it hides can be left out; else NULL.
    const struct ir_node *causal;
    const struct index *causal_offset;
};

struct attention_config {
    enum main_loop loop;
    int queries, keys; // In a tile.
    int depth, width;  // The head sizes, padded.
    int warps, stages, splits;
    bool tma, budgets;
};

// attention_match.c
bool attention_match(const struct tiler *tiler, struct attention *problem);

// attention_choose.c
// Returns NULL if no tile fits the target.
const struct attention_config *attention_choose(const struct tiler *tiler, const struct attention *problem);
const char *attention_describe(struct arena *arena, const struct attention_config *config);

#endif
