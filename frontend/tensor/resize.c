// Resampling, one axis at a time. Positions and weights are f32 tensors, as other runtimes compute them, and lowering
// turns them into tables when the sizes are fixed.
#include "frontend/tensor/resize.h"

#include "frontend/tensor/data_sizes.h"
#include "frontend/tensor/elements.h"

#include <math.h>

enum { MOST_TAPS = 256 };

// One axis of a resize. The tensors are f32 scalars.
struct line {
    const struct resize *resize;
    struct resize_axis given;
    int axis;
    enum resize_rounding rounding;
    const struct index *from, *to;
    struct tensor *length, *scale;
};

static const struct index *scaled_size(struct tensor *x, int axis, struct tensor *scale) {
    struct tensor *size = tensor_of_size(x->builder, DTYPE_F32, x->sizes[axis]);
    return tensor_to_size(tensor_cast(tensor_mul(size, scale), DTYPE_I64), NULL, "a size times its scale");
}

// Where each element of the result lies in the source.
static struct tensor *source_positions(struct tensor_builder *builder, const struct line *line) {
    struct tensor *at = tensor_iota(builder, DTYPE_F32, index_list_of(builder->pool, 1, &line->to), 0);
    struct tensor *count = tensor_of_size(builder, DTYPE_F32, line->to), *last = tensor_with(OP_SUB, line->length, 1);
    struct tensor *is_single = tensor_with(OP_LE, count, 1), *zero = tensor_number(at, 0);
    struct tensor *centre = tensor_div(tensor_with(OP_ADD, at, 0.5), line->scale);
    struct tensor *exact_count =
        line->given.scale || line->given.factor ? tensor_mul(line->scale, line->length) : count;
    struct tensor *stretched = tensor_div(tensor_mul(at, last), tensor_with(OP_SUB, count, 1));
    double start = line->given.crop_start, end = line->given.crop_end;
    switch (line->resize->grid) {
    case GRID_HALF_PIXEL: return tensor_with(OP_SUB, centre, 0.5);
    case GRID_HALF_PIXEL_SYMMETRIC: {
        // Counting from the middle keeps the middle element exact, where nearest modes would feel any rounding.
        struct tensor *from_middle = tensor_sub(tensor_with(OP_ADD, at, 0.5), tensor_with(OP_MUL, count, 0.5));
        return tensor_add(tensor_with(OP_MUL, last, 0.5), tensor_div(from_middle, line->scale));
    }
    case GRID_PYTORCH_HALF_PIXEL: return tensor_where(is_single, zero, tensor_with(OP_SUB, centre, 0.5));
    case GRID_ALIGN_CORNERS:
        if (!line->resize->aligns_last_element)
            stretched = tensor_div(tensor_mul(at, last), tensor_with(OP_SUB, exact_count, 1));
        return tensor_where(is_single, zero, stretched);
    case GRID_ASYMMETRIC: return tensor_div(at, line->scale);
    case GRID_HALF_PIXEL_FOR_NEAREST: return centre;
    default:
        return tensor_where(is_single, tensor_with(OP_MUL, last, (start + end) / 2),
                            tensor_add(tensor_with(OP_MUL, last, start), tensor_with(OP_MUL, stretched, end - start)));
    }
}

// The same, as multiples of a step. PyTorch's kernels round once, except those that antialias.
static struct tensor *stepped_positions(struct tensor_builder *builder, const struct line *line) {
    struct tensor *at = tensor_iota(builder, DTYPE_F32, index_list_of(builder->pool, 1, &line->to), 0);
    struct tensor *count = tensor_of_size(builder, DTYPE_F32, line->to);
    if (line->resize->grid == GRID_ALIGN_CORNERS) {
        struct tensor *gaps = tensor_with(OP_MAX, tensor_with(OP_SUB, count, 1), 1);
        return tensor_mul(at, tensor_div(tensor_with(OP_SUB, line->length, 1), gaps));
    }
    double scale = line->given.scale;
    struct tensor *step = scale ? tensor_number(count, 1 / scale) : tensor_div(line->length, count);
    at = tensor_with(OP_ADD, at, 0.5);
    return line->resize->antialias ? tensor_with(OP_SUB, tensor_mul(at, step), 0.5)
                                   : tensor_fma(at, step, tensor_number(count, -0.5));
}

// `positions` are whole numbers, and are clamped to the axis.
static struct tensor *sample(struct tensor *x, const struct line *line, struct tensor *positions) {
    positions = tensor_binary(OP_MIN, tensor_with(OP_MAX, positions, 0), tensor_with(OP_SUB, line->length, 1));
    return tensor_take(x, tensor_cast(positions, DTYPE_U32), line->axis);
}

// Nearest by a whole ratio repeats or skips elements, which is a view. NULL in other cases.
static struct tensor *whole_ratio(struct tensor *x, const struct line *line) {
    const struct resize *resize = line->resize;
    bool floors = resize->grid == GRID_ASYMMETRIC && line->rounding == ROUND_DOWN;
    bool centres = resize->grid <= GRID_PYTORCH_HALF_PIXEL && line->rounding <= ROUND_HALF_UP;
    const struct index *up = index_div(line->to, line->from), *down = index_div(line->from, line->to);
    const struct index_list *shape = index_list_replace(x->shape, line->axis, line->to);
    const struct index_list *axes = tensor_coordinates(x->builder, shape);
    const struct index *at = axes->items[line->axis];
    double scale = line->given.scale;
    if ((floors || centres) && index_is_constant(up) && index_mul(up, line->from) == line->to &&
        (!scale || scale == (double)up->constant))
        return tensor_view(x, shape, index_list_replace(axes, line->axis, index_div(at, up)));
    if (floors && index_is_constant(down) && index_mul(down, line->to) == line->from &&
        (!scale || scale * (double)down->constant == 1))
        return tensor_view(x, shape, index_list_replace(axes, line->axis, index_mul(at, down)));
    return NULL;
}

static struct tensor *round_position(struct tensor *at, const struct line *line) {
    switch (line->rounding) {
    case ROUND_HALF_DOWN: return tensor_unary(OP_CEIL, tensor_with(OP_SUB, at, 0.5));
    case ROUND_HALF_UP: return tensor_unary(OP_FLOOR, tensor_with(OP_ADD, at, 0.5));
    case ROUND_DOWN: return tensor_unary(OP_FLOOR, at);
    case ROUND_BY_DIRECTION:
        return tensor_where(tensor_with(OP_LT, line->scale, 1), tensor_unary(OP_CEIL, at), tensor_unary(OP_FLOOR, at));
    default: return tensor_unary(OP_CEIL, at);
    }
}

// The triangle filter, or Keys's cubic.
static struct tensor *filter_weight(const struct resize *resize, struct tensor *distance) {
    if (resize->filter == RESIZE_LINEAR)
        return tensor_with(OP_MAX, tensor_sub(tensor_number(distance, 1), distance), 0);
    double a = resize->cubic_coefficient;
    struct tensor *near = tensor_with(OP_SUB, tensor_with(OP_MUL, distance, a + 2), a + 3);
    near = tensor_with(OP_ADD, tensor_mul(near, tensor_mul(distance, distance)), 1);
    struct tensor *to_end = tensor_with(OP_MIN, tensor_with(OP_SUB, distance, 2), 0);
    struct tensor *far =
        tensor_mul(tensor_with(OP_MUL, tensor_with(OP_SUB, distance, 1), a), tensor_mul(to_end, to_end));
    return tensor_where(tensor_with(OP_LE, distance, 1), near, far);
}

static struct tensor *interpolate(struct tensor *x, const struct line *line, struct tensor *at) {
    const struct resize *resize = line->resize;
    double narrowing = resize->antialias ? fmin(tensor_to_real(line->scale, "the scale of an antialiased axis"), 1) : 1;
    double reach = ceil((resize->filter == RESIZE_LINEAR ? 1 : 2) / narrowing);
    if (!(2 * reach <= MOST_TAPS))
        tensor_fail(x->builder, "antialiasing at the scale %g takes more than %d taps", narrowing, MOST_TAPS);
    int count = 2 * (int)reach;
    struct tensor *taps[MOST_TAPS], *weights[MOST_TAPS], *total = tensor_number(at, 0), *result = NULL;
    for (int i = 0; i < count; i++) {
        taps[i] = tensor_with(OP_ADD, tensor_unary(OP_FLOOR, at), i + 1 - reach);
        weights[i] =
            filter_weight(resize, tensor_with(OP_MUL, tensor_unary(OP_ABS, tensor_sub(taps[i], at)), narrowing));
        if (resize->exclude_outside) {
            struct tensor *outside =
                tensor_binary(OP_OR, tensor_with(OP_LT, taps[i], 0), tensor_binary(OP_LE, line->length, taps[i]));
            weights[i] = tensor_where(outside, tensor_number(at, 0), weights[i]);
        }
        total = tensor_add(total, weights[i]);
    }
    for (int i = 0; i < count; i++) {
        struct tensor *weight = resize->exclude_outside || narrowing < 1 ? tensor_div(weights[i], total) : weights[i];
        struct tensor *term = tensor_affine(sample(x, line, taps[i]), weight, NULL, line->axis);
        // These filters have spare taps, whose pixels are no part of the result even if they are infinite.
        if (resize->exclude_outside || resize->antialias)
            term = tensor_where(tensor_broadcast_at(tensor_with(OP_EQ, weight, 0), term->shape, line->axis),
                                tensor_number(term, 0), term);
        result = result ? tensor_add(result, term) : term;
    }
    return result;
}

struct tensor *tensor_resize(struct tensor *x, const struct resize *resize) {
    struct tensor_builder *builder = x->builder;
    enum dtype dtype = x->dtype;
    if (resize->filter != RESIZE_NEAREST) {
        tensor_require_float(x);
        x = tensor_widen(x);
    }
    struct tensor *outside[INDEX_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        struct line line = {resize,           resize->axes[axis], axis,
                            resize->rounding, x->sizes[axis],     resize->axes[axis].size};
        line.length = tensor_of_size(builder, DTYPE_F32, line.from);
        line.scale = line.given.scale ? tensor_number(line.length, line.given.scale) : line.given.factor;
        if (line.rounding == ROUND_BY_DIRECTION && !line.given.factor)
            line.rounding = line.given.scale < 1 ? ROUND_UP : ROUND_DOWN;
        if (!line.to && !line.scale)
            continue;
        line.to = line.to ? line.to : line.given.scale == 1 ? line.from : scaled_size(x, axis, line.scale);
        bool crops = resize->grid == GRID_CROP && (line.given.crop_start != 0 || line.given.crop_end != 1);
        if (line.to == line.from && !crops && (!line.scale || line.given.scale == 1))
            continue;
        struct tensor *view = resize->filter == RESIZE_NEAREST && !line.given.factor ? whole_ratio(x, &line) : NULL;
        if (view) {
            x = view;
            continue;
        }
        line.scale = line.scale ? line.scale : tensor_div(tensor_of_size(builder, DTYPE_F32, line.to), line.length);
        struct tensor *at = (resize->multiplies_by_step ? stepped_positions : source_positions)(builder, &line);
        x = resize->filter == RESIZE_NEAREST ? sample(x, &line, round_position(at, &line)) : interpolate(x, &line, at);
        if (crops)
            outside[axis] = tensor_binary(OP_OR, tensor_with(OP_LT, at, 0),
                                          tensor_binary(OP_LT, tensor_with(OP_SUB, line.length, 1), at));
    }
    for (int axis = 0; axis < x->rank; axis++)
        if (outside[axis])
            x = tensor_where(tensor_broadcast_at(outside[axis], x->shape, axis),
                             tensor_number(x, resize->outside_value), x);
    return tensor_cast(x, dtype);
}
