// Interpolates as a sum of gathers, one for each pixel that a point touches.
#include "frontend/tensor/sampler.h"

enum { MOST_AXIS_TAPS = 4, MOST_TAPS = 256 };

// One pixel along one axis. A NULL weight is 1, and a NULL `inside` is true.
struct tap {
    struct tensor *index, *weight, *inside;
};

struct footprint {
    const struct sampler *sampler;
    int rank, count;
    struct tap taps[WINDOW_MAX_RANK][MOST_AXIS_TAPS];
};

enum dtype sampler_type(const struct tensor *x) {
    return x->dtype == DTYPE_F64 || (dtype_is_integer(x->dtype) && dtype_size(x->dtype) > 2) ? DTYPE_F64 : DTYPE_F32;
}

static struct tensor *reflect(struct tensor *pixel, struct tensor *length, bool at_centres) {
    struct tensor *period = tensor_with(OP_MAX, tensor_with(OP_MUL, tensor_with(OP_SUB, length, at_centres), 2), 1);
    pixel = tensor_sub(pixel, tensor_mul(tensor_unary(OP_FLOOR, tensor_div(pixel, period)), period));
    return tensor_binary(OP_MIN, pixel, tensor_sub(tensor_with(OP_SUB, period, !at_centres), pixel));
}

// Keys's cubic with the coefficient -3/4, for the tap that is `step` pixels after the one below the point.
static struct tensor *cubic_weight(struct tensor *fraction, int step) {
    const double a = -0.75;
    struct tensor *rest = tensor_sub(tensor_number(fraction, 1), fraction);
    struct tensor *near = step <= 0 ? fraction : rest, *far = step <= 0 ? rest : fraction;
    if (step < 0 || step > 1)
        return tensor_mul(tensor_with(OP_MUL, near, a), tensor_mul(far, far));
    struct tensor *slope = tensor_with(OP_SUB, tensor_with(OP_MUL, near, a + 2), a + 3);
    return tensor_with(OP_ADD, tensor_mul(slope, tensor_mul(near, near)), 1);
}

static void place_taps(struct footprint *footprint, int axis) {
    const struct sampler *sampler = footprint->sampler;
    struct tensor *at = sampler->positions[axis];
    const struct index *size = sampler->x->sizes[2 + axis];
    tensor_require(at->builder, index_add_by(size, -1), "the image that is sampled must not be empty");
    struct tensor *length = tensor_of_size(at->builder, at->dtype, size);
    // Further out nothing changes, and an infinite position would have no fraction.
    if (sampler->padding == SAMPLE_BORDER)
        at = tensor_binary(OP_MIN, tensor_with(OP_MAX, at, sampler->filter == RESIZE_CUBIC ? -1 : 0),
                           tensor_with(OP_SUB, length, sampler->filter != RESIZE_CUBIC));
    struct tensor *base = tensor_unary(sampler->filter == RESIZE_NEAREST ? OP_ROUND : OP_FLOOR, at);
    struct tensor *fraction = tensor_sub(at, base);
    for (int i = 0; i < footprint->count; i++) {
        struct tap *tap = &footprint->taps[axis][i];
        int step = i - (sampler->filter == RESIZE_CUBIC);
        struct tensor *pixel = step ? tensor_with(OP_ADD, base, step) : base;
        if (sampler->padding == SAMPLE_REFLECTION)
            pixel = reflect(pixel, length, sampler->reflects_at_centres);
        if (sampler->padding == SAMPLE_ZEROS)
            tap->inside = tensor_binary(OP_AND, tensor_binary(OP_LE, tensor_number(pixel, 0), pixel),
                                        tensor_binary(OP_LT, pixel, length));
        // A gather clamps its indices, which is all that SAMPLE_BORDER needs.
        tap->index = tensor_cast(pixel, size->high > INT32_MAX ? DTYPE_I64 : DTYPE_I32);
        if (sampler->filter == RESIZE_LINEAR)
            tap->weight = step ? fraction : tensor_sub(tensor_number(at, 1), fraction);
        if (sampler->filter == RESIZE_CUBIC)
            tap->weight = cubic_weight(fraction, step);
    }
}

static struct tensor *join(enum ir_op op, struct tensor *a, struct tensor *b) {
    return a && b ? tensor_binary(op, a, b) : a ? a : b;
}

// The weighted pixel whose taps are the digits of `number`.
static struct tensor *weighted_pixel(const struct footprint *footprint, int number) {
    const struct sampler *sampler = footprint->sampler;
    struct tensor *x = sampler->x, *weight = NULL, *inside = NULL;
    const struct index_list *rest = index_list_empty(x->builder->pool);
    // A gather's loaded axes come first.
    x = tensor_move_axis(x, 1, x->rank - 1);
    x = sampler->images ? x : tensor_move_axis(x, 0, x->rank - 2);
    rest = index_list_append(sampler->images ? rest : index_list_append(rest, sampler->image), sampler->channel);
    struct ir_node *operands[WINDOW_MAX_RANK + 2] = {x->node};
    int count = 1;
    if (sampler->images)
        operands[count++] = tensor_broadcast(sampler->images, sampler->shape)->node;
    for (int axis = 0; axis < footprint->rank; axis++, number /= footprint->count) {
        const struct tap *tap = &footprint->taps[axis][number % footprint->count];
        operands[count++] = tensor_broadcast(tap->index, sampler->shape)->node;
        weight = join(OP_MUL, weight, tap->weight);
        inside = join(OP_AND, inside, tap->inside);
    }
    struct tensor *value =
        tensor_emit(x->builder, x->dtype, sampler->shape,
                    (struct ir_node){OP_GATHER, .operands = operands, .operand_count = count, .access = {rest}});
    if (weight)
        value = tensor_mul(tensor_cast(value, sampler_type(x)), tensor_cast(weight, sampler_type(x)));
    return inside ? tensor_where(inside, value, tensor_number(value, 0)) : value;
}

struct tensor *sampler_read(const struct sampler *sampler) {
    struct tensor *x = sampler->x, *result = NULL;
    struct footprint footprint = {sampler, x->rank - 2,
                                  sampler->filter == RESIZE_CUBIC    ? MOST_AXIS_TAPS
                                  : sampler->filter == RESIZE_LINEAR ? 2
                                                                     : 1};
    if (index_is(index_list_product(sampler->shape), 0))
        return tensor_splat(x->builder, footprint.count > 1 ? sampler_type(x) : x->dtype, sampler->shape,
                            (union scalar){0});
    if (sampler->images)
        tensor_require(x->builder, index_add_by(x->sizes[0], -1), "the batch that is sampled must not be empty");
    int total = 1;
    for (int axis = 0; axis < footprint.rank; axis++, total *= footprint.count)
        place_taps(&footprint, axis);
    if (total > MOST_TAPS)
        tensor_fail(x->builder, "interpolating between more than %d pixels is not supported", MOST_TAPS);
    for (int number = 0; number < total; number++)
        result = join(OP_ADD, result, weighted_pixel(&footprint, number));
    return result;
}
