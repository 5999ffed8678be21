// What the parts of the orders pass share. The pass rewrites each scan, sort and scatter into ones that a kernel can do
// at once: a sort whose rows fit a block, and a scatter whose updates may be applied in any order.
#ifndef STAIR_LOWER_GRAPH_ORDERS_H
#define STAIR_LOWER_GRAPH_ORDERS_H

#include "ir/scalar.h"
#include "lower/graph/tensors.h"
#include "lower/passes.h"

struct orders {
    struct ir_builder *builder;
    bool naive;
};

static inline const struct index_list *shape_of(const struct ir_node *tensor) {
    return tensor->type->shape;
}

static inline int last_axis(const struct ir_node *tensor) {
    return shape_of(tensor)->count - 1;
}

// The key that sorts last.
static inline union scalar largest_key(const struct ir_node *keys) {
    return ir_scalar_identity(OP_MIN, keys->type->dtype);
}

// orders.c

// A view with `fill` wherever the coordinates fall outside the tensor.
struct ir_node *orders_padded(const struct orders *self, struct ir_node *tensor, const struct index_list *shape,
                              const struct index_list *coordinates, union scalar fill);
// Repeats a tensor along new axes at the end.
struct ir_node *orders_spread(const struct orders *self, struct ir_node *tensor, const struct index_list *shape);
struct ir_node *orders_move_axis(const struct orders *self, struct ir_node *tensor, int from, int to);
// Cuts the last axis into pieces of `length`, and fills up the last.
struct ir_node *orders_pieces(const struct orders *self, struct ir_node *tensor, int64_t length, union scalar fill);
// The reverse, for the first `length` elements.
struct ir_node *orders_rejoin(const struct orders *self, struct ir_node *pieces, const struct index *length);
// An i32 tensor of a formula of its axes.
struct ir_node *orders_formula(const struct orders *self, const struct index_list *shape, const struct index *value);
// result[d] = tensor[d, but positions[d] on the last axis]
struct ir_node *orders_take(const struct orders *self, struct ir_node *tensor, struct ir_node *positions);
// `starts` may be NULL. With `across`, neighbours in memory belong to different rows.
struct ir_node *orders_scan(const struct orders *self, enum ir_op combine, struct ir_node *terms,
                            struct ir_node *starts, bool across);

// orders_sort.c

struct ir_node *orders_sort(const struct orders *self, struct ir_node *keys, const struct index *count, int64_t run);

// orders_scatter.c

struct ir_node *orders_scatter(const struct orders *self, struct ir_node scatter);

#endif
