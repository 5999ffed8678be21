// A copy of a graph that computes in f32 whatever the graph computes in 16 bits or tf32, for the evaluator.
#ifndef STAIR_COMPILER_COMPARE_TWIN_H
#define STAIR_COMPILER_COMPARE_TWIN_H

#include "ir/ir.h"
#include "support/error.h"

struct twin {
    struct ir_module *module;
    struct ir_node **nodes;     // By the id of the graph's node.
    struct ir_node **originals; // By the twin's own id: a node that is held, as it was.
    struct map data;
};

// With `rounds`, a cast to a narrow type still rounds, as it does in a kernel. Without, it does nothing.
struct twin twin_create(const struct ir_module *graph, bool rounds);
// The element type of a value's twin. All data below are dense, and of this type.
enum dtype twin_dtype(const struct ir_node *value);
int64_t twin_count(const struct ir_node *value);

// Evaluates a value from those that are held. The result is in `arena`, unless it is itself held; NULL means failure.
const void *twin_evaluate(const struct twin *twin, const struct ir_node *value, struct arena *arena,
                          struct error *error);
// Makes later evaluations read `data` in place of computing the value.
void twin_hold(struct twin *twin, const struct ir_node *value, const void *data);
// The data that are held for a value, or NULL.
const void *twin_held(const struct twin *twin, const struct ir_node *value);
void twin_forget(struct twin *twin, const struct ir_node *value);

#endif
