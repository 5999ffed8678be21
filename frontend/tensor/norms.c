// Normalisations over the channels of an image.
#include "frontend/tensor/layers.h"

struct tensor *tensor_scale_and_shift(struct tensor *x, struct tensor *scale, struct tensor *shift, int axis) {
    if (scale)
        return tensor_affine(x, scale, shift, axis);
    if (!shift)
        return x;
    return tensor_add(
        x, tensor_broadcast_at(tensor_cast(shift, x->dtype), x->shape, axis < 0 ? x->rank - shift->rank : axis));
}

struct tensor *tensor_batch_norm(struct tensor *x, struct tensor *scale, struct tensor *shift, struct tensor *mean,
                                 struct tensor *variance, double epsilon) {
    tensor_require_float(x);
    struct tensor *wide = tensor_widen(x);
    variance = tensor_cast(variance, wide->dtype);
    scale = tensor_div(scale ? tensor_cast(scale, wide->dtype) : tensor_number(variance, 1),
                       tensor_unary(OP_SQRT, tensor_with(OP_ADD, variance, epsilon)));
    shift = tensor_sub(shift ? tensor_cast(shift, wide->dtype) : tensor_number(variance, 0),
                       tensor_mul(tensor_cast(mean, wide->dtype), scale));
    return tensor_cast(tensor_affine(wide, scale, shift, x->rank > 1), x->dtype);
}

static struct tensor *by_groups(struct tensor *parameter, const struct index *count, const char *what) {
    if (parameter)
        tensor_require_rank(parameter, 1, 1, what);
    return parameter ? tensor_split_axis(parameter, 0, count) : NULL;
}

struct tensor *tensor_group_norm(struct tensor *x, int64_t groups, struct tensor *scale, struct tensor *shift,
                                 double epsilon, struct normalized *statistics) {
    tensor_require_rank(x, 2, INDEX_MAX_RANK, "its input");
    const struct index *count = index_constant(x->builder->pool, groups);
    struct tensor *split = tensor_split_axis(x, 1, count);
    scale = by_groups(scale, count, "its scale");
    shift = by_groups(shift, count, "its bias");
    struct normalized norm = tensor_normalize(split, tensor_axes_from(split, 2), epsilon, true);
    if (statistics)
        *statistics = norm;
    return tensor_reshape(tensor_cast(tensor_scale_and_shift(norm.value, scale, shift, 1), x->dtype), x->shape);
}
