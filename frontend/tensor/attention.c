// The steps of attention and its masks, in the forms that the attention pass recognises.
#include "frontend/tensor/layers.h"

#include <math.h>

struct tensor *tensor_grouped_product(struct tensor *a, struct tensor *b) {
    int axis = a->rank - 3;
    if (axis < 0 || b->rank != a->rank || a->sizes[axis] == b->sizes[axis] || index_is(a->sizes[axis], 1))
        return tensor_matmul(a, b);
    a = tensor_split_axis(a, axis, b->sizes[axis]);
    return tensor_merge_axes(tensor_matmul(a, tensor_unsqueeze(b, 1U << (axis + 1))), axis, 2);
}

struct tensor *tensor_attention_scores(struct tensor *queries, struct tensor *keys, double scale) {
    tensor_require_float(queries);
    tensor_require_rank(queries, 2, INDEX_MAX_RANK, "the tensor of queries");
    tensor_require_rank(keys, 2, INDEX_MAX_RANK, "the tensor of keys");
    // Scaling first keeps 16-bit scores from overflowing.
    return tensor_widen(
        tensor_grouped_product(tensor_scaled(queries, scale), tensor_move_axis(keys, keys->rank - 2, keys->rank - 1)));
}

struct tensor *tensor_mask_scores(struct tensor *scores, struct tensor *mask) {
    if (mask->dtype == DTYPE_BOOL)
        return tensor_where(tensor_broadcast(mask, scores->shape), scores, tensor_number(scores, -INFINITY));
    return tensor_add(scores, tensor_broadcast(tensor_cast(mask, scores->dtype), scores->shape));
}

struct tensor *tensor_mask_future(struct tensor *scores, const struct index *past) {
    const struct index_list *at = index_identity(scores->shape);
    const struct index *lead = index_sub(at->items[scores->rank - 2], at->items[scores->rank - 1]);
    return tensor_mask_scores(scores,
                              tensor_holds(scores->builder, scores->shape, past ? index_add(lead, past) : lead));
}

struct tensor *tensor_triangle(struct tensor *x, struct tensor *k, bool upper) {
    tensor_require_rank(x, 2, INDEX_MAX_RANK, "its input");
    const struct index_list *plane = index_list_slice(x->shape, x->rank - 2, 2), *at = index_identity(plane);
    struct tensor *diagonal = tensor_formula(x->builder, DTYPE_I64, plane, index_sub(at->items[1], at->items[0]));
    k = k ? tensor_reshape(tensor_cast(k, DTYPE_I64), index_list_empty(plane->pool)) : tensor_number(diagonal, 0);
    struct tensor *kept = upper ? tensor_binary(OP_LE, k, diagonal) : tensor_binary(OP_LE, diagonal, k);
    bool all_true = x->dtype == DTYPE_BOOL && x->node->op == OP_CONSTANT && x->node->value.integer;
    return all_true ? tensor_broadcast(kept, x->shape) : tensor_where(kept, x, tensor_number(x, 0));
}
