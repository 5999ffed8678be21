// Fourier transforms. A short one is a product with a table; a long one is split into short ones.
#include "frontend/tensor/fourier.h"

#include <math.h>

// At this length a complex table takes 1 MB. A prime cannot be split, and the way round that costs three transforms.
enum { LONGEST_TABLE = 256, LONGEST_PRIME_TABLE = 1024, LONGEST_CIRCLE = 1 << 18, LONGEST_TRANSFORM = 1 << 24 };

// cos(2 pi * turn / period + quarters * pi / 2). The angle is reduced in integers, so no length loses precision.
static struct tensor *cosine(const struct tensor *like, const struct index_list *shape, const struct index *turn,
                             const struct index *period, const struct index *quarters) {
    struct tensor_builder *builder = like->builder;
    const struct index *steps = index_mul_by(period, 4);
    const struct index *step = index_mod(index_add(index_mul_by(turn, 4), index_mul(quarters, period)), steps);
    // Looking angles up in stored data lets the compiler finish the table, and spares the GPU the double precision.
    if (index_is_constant(steps) && steps->constant <= LONGEST_CIRCLE) {
        double *circle = ARENA_ARRAY(builder->arena, double, steps->constant);
        for (int64_t i = 0; i < steps->constant; i++)
            circle[i] = cos(2 * M_PI * (double)i / (double)steps->constant);
        struct tensor *stored =
            tensor_of_data(builder, DTYPE_F64, index_list_of(steps->pool, 1, &steps), circle, NULL, 0);
        return tensor_take(tensor_cast(stored, like->dtype),
                           tensor_cast(tensor_formula(builder, DTYPE_I64, shape, step), DTYPE_U32), 0);
    }
    struct tensor *share =
        tensor_div(tensor_formula(builder, DTYPE_F64, shape, step), tensor_of_size(builder, DTYPE_F64, steps));
    return tensor_cast(tensor_unary(OP_COS, tensor_with(OP_MUL, share, 2 * M_PI)), like->dtype);
}

static const struct index_list *with_parts(const struct index_list *shape) {
    return index_list_append(shape, index_constant(shape->pool, 2));
}

// exp(2 pi i * turn / period) over `shape`, whose last axis holds the two parts.
static struct tensor *root_of_unity(const struct tensor *like, const struct index_list *shape, const struct index *turn,
                                    const struct index *period) {
    return cosine(like, shape, turn, period, index_mul_by(index_identity(shape)->items[shape->count - 1], -1));
}

static struct tensor *conjugate(struct tensor *x) {
    const struct index *part = index_identity(x->shape)->items[x->rank - 1];
    return tensor_where(tensor_holds(x->builder, x->shape, index_mul_by(part, -1)), x, tensor_unary(OP_NEG, x));
}

// `b` is complex.
static struct tensor *complex_product(struct tensor *a, struct tensor *b) {
    axis_set last = 1U << (a->rank - 1);
    struct tensor *product = tensor_mul(tensor_unsqueeze(tensor_component(a, 0), last), b);
    if (index_is(a->sizes[a->rank - 1], 1))
        return product;
    const struct index_list *at = index_identity(b->shape);
    const struct index *other = index_add_by(index_mul_by(at->items[b->rank - 1], -1), 1);
    struct tensor *times_i = tensor_view(conjugate(b), b->shape, index_list_replace(at, b->rank - 1, other));
    return tensor_add(product, tensor_mul(tensor_unsqueeze(tensor_component(a, 1), last), times_i));
}

// Crops the signal, which is the last axis but one, or pads it with zeros.
static struct tensor *with_length(struct tensor *x, const struct index *length) {
    const struct index_list *shape = index_list_replace(x->shape, x->rank - 2, length);
    return tensor_padded_view(x, shape, tensor_coordinates(x->builder, shape), NULL, (union scalar){0});
}

static struct tensor *transform(struct tensor *x, int sign, const struct index *bins);

static struct tensor *by_table(struct tensor *x, int sign, const struct index *bins) {
    const struct index_list *signal = index_list_slice(x->shape, x->rank - 2, 2);
    const struct index_list *shape = index_list_join(with_parts(index_list_of(bins->pool, 1, &bins)), signal);
    const struct index *const *at = tensor_coordinates(x->builder, shape)->items;
    const struct index *turn = index_mul_by(index_mul(at[0], at[2]), sign);
    return tensor_contract(x, cosine(x, shape, turn, signal->items[0], index_sub(at[3], at[1])), 0, 2);
}

// Cooley and Tukey: transforms the columns of the signal laid out in `rows`, turns each element, and transforms the
// rows.
static struct tensor *by_factors(struct tensor *x, int sign, int64_t rows) {
    int axis = x->rank - 2;
    const struct index *length = x->sizes[axis];
    x = tensor_move_axis(tensor_split_axis(x, axis, index_constant(length->pool, rows)), axis, axis + 1);
    x = transform(x, sign, x->sizes[axis + 1]);
    const struct index_list *shape = index_list_slice(x->shape, axis, 3), *at = index_identity(shape);
    x = complex_product(x, root_of_unity(x, shape, index_mul_by(index_mul(at->items[0], at->items[1]), sign), length));
    x = transform(tensor_move_axis(x, axis, axis + 1), sign, x->sizes[axis]);
    return tensor_merge_axes(tensor_move_axis(x, axis, axis + 1), axis, 2);
}

// Bluestein: since 2kn = k^2 + n^2 - (k - n)^2, the transform is a convolution with a chirp, of any greater length.
static struct tensor *by_convolution(struct tensor *x, int sign) {
    const struct index *length = x->sizes[x->rank - 2], *padded = index_constant(length->pool, 1);
    while (padded->constant < 2 * length->constant)
        padded = index_mul_by(padded, 2);
    const struct index_list *shape = with_parts(index_list_of(length->pool, 1, &padded));
    const struct index *at = index_identity(shape)->items[0], *distance = index_min(at, index_sub(padded, at));
    struct tensor *chirp =
        root_of_unity(x, shape, index_mul_by(index_mul(distance, distance), sign), index_mul_by(length, 2));
    struct tensor *filter = tensor_with(OP_DIV, transform(conjugate(chirp), -1, padded), (double)padded->constant);
    x = transform(complex_product(with_length(x, padded), chirp), -1, padded);
    return complex_product(transform(complex_product(x, filter), 1, padded), chirp);
}

// The first `bins` sums of x[n] * exp(sign * 2 pi i k n / length).
static struct tensor *transform(struct tensor *x, int sign, const struct index *bins) {
    const struct index *length = x->sizes[x->rank - 2];
    if (!index_is_constant(length) || length->constant <= LONGEST_TABLE)
        return by_table(x, sign, bins);
    int64_t rows = (int64_t)sqrt((double)length->constant);
    while (length->constant % rows)
        rows--;
    if (rows == 1 && length->constant <= LONGEST_PRIME_TABLE)
        return by_table(x, sign, bins);
    return with_length(rows > 1 ? by_factors(x, sign, rows) : by_convolution(x, sign), bins);
}

// The whole spectrum of a real signal, from its first half.
static struct tensor *mirror(struct tensor *half, const struct index *length) {
    int axis = half->rank - 2;
    const struct index_list *shape = index_list_replace(half->shape, axis, length);
    const struct index_list *at = tensor_coordinates(half->builder, shape);
    const struct index *bin = at->items[axis], *opposite = index_sub(length, bin);
    struct tensor *whole = tensor_padded_view(half, shape, index_list_replace(at, axis, index_min(bin, opposite)), NULL,
                                              (union scalar){0});
    return tensor_where(tensor_holds(half->builder, shape, index_sub(opposite, bin)), whole, conjugate(whole));
}

struct tensor *tensor_fourier(struct tensor *x, int axis, const struct index *length, bool inverse, bool one_sided) {
    struct tensor_builder *builder = x->builder;
    tensor_require_float(x);
    const struct index *parts = x->sizes[x->rank - 1];
    if (axis == x->rank - 1 || !(index_is(parts, 1) || index_is(parts, 2)))
        tensor_fail(builder, "the signal must have a further, last axis of 1 or 2 parts, but has shape %s",
                    tensor_shape_text(builder, x->shape));
    if (one_sided && !inverse && index_is(parts, 2))
        tensor_fail(builder, "a one-sided transform needs a real signal");
    if (!length)
        length = one_sided && inverse ? index_mul_by(index_add_by(x->sizes[axis], -1), 2) : x->sizes[axis];
    tensor_require(builder, index_add_by(length, -1), "the transform's length must be positive");
    if (length->high > LONGEST_TRANSFORM)
        tensor_fail(builder, "a transform longer than %d is not supported", LONGEST_TRANSFORM);
    struct tensor *signal = tensor_move_axis(tensor_widen(x), axis, x->rank - 2);
    signal = one_sided && inverse ? mirror(signal, length) : with_length(signal, length);
    const struct index *bins = one_sided && !inverse ? index_add_by(index_div_by(length, 2), 1) : length;
    signal = transform(signal, inverse ? 1 : -1, bins);
    if (one_sided && inverse)
        signal = tensor_unsqueeze(tensor_component(signal, 0), 1U << (x->rank - 1));
    if (inverse)
        signal = tensor_div(signal, tensor_of_size(builder, signal->dtype, length));
    return tensor_cast(tensor_move_axis(signal, x->rank - 2, axis), x->dtype);
}

struct tensor *tensor_short_time_fourier(struct tensor *x, struct tensor *window, const struct index *length,
                                         int64_t step, bool one_sided) {
    struct tensor_builder *builder = x->builder;
    tensor_require_rank(x, 3, 3, "the signal");
    if (step < 1)
        tensor_fail(builder, "the step between frames must be positive");
    tensor_require(builder, index_sub(x->sizes[1], length), "a frame must fit in the signal");
    const struct index *frames = index_add_by(index_div_by(index_sub(x->sizes[1], length), step), 1);
    const struct index_list *shape =
        index_list_of(builder->pool, 4, (const struct index *[]){x->sizes[0], frames, length, x->sizes[2]});
    const struct index *const *at = tensor_coordinates(builder, shape)->items;
    const struct index *from[] = {at[0], index_add(index_mul_by(at[1], step), at[2]), at[3]};
    struct tensor *framed = tensor_view(tensor_widen(x), shape, index_list_of(builder->pool, 3, from));
    if (window) {
        tensor_require_rank(window, 1, 1, "the window");
        tensor_require_equal(builder, window->sizes[0], length, "the lengths of the window and of a frame");
        framed = tensor_affine(framed, window, NULL, 2);
    }
    return tensor_cast(tensor_fourier(framed, 2, length, false, one_sided), x->dtype);
}

struct tensor *tensor_cosine_window(struct tensor_builder *builder, enum dtype dtype, const struct index *size,
                                    bool periodic, const double coefficients[3]) {
    const struct index_list *shape = index_list_of(builder->pool, 1, &size);
    const struct index *at = tensor_coordinates(builder, shape)->items[0], *zero = index_constant(builder->pool, 0);
    const struct index *period = index_max(index_add_by(size, periodic ? 0 : -1), index_constant(builder->pool, 1));
    struct tensor *sum = tensor_splat(builder, DTYPE_F64, shape, (union scalar){.real = coefficients[0]});
    for (int i = 1; i < 3 && coefficients[i] != 0; i++)
        sum = tensor_add(sum,
                         tensor_with(OP_MUL, cosine(sum, shape, index_mul_by(at, i), period, zero), coefficients[i]));
    return tensor_cast(sum, dtype);
}
