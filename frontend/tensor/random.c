// Distributions, made from `random` ops. Nothing here leaves a rounding to fusion or to the order of a sum, so the bits
// are the same on every schedule.
#include "frontend/tensor/random.h"

#include "frontend/tensor/order.h"

#include <math.h>

// A stream is the 64-bit FNV-1a hash of the node's path, plus the number of the node's earlier draws.
struct tensor_draws tensor_enter_stream(struct tensor_builder *builder, const char *name) {
    const uint64_t basis = 0xcbf29ce484222325, prime = 0x100000001b3;
    struct tensor_draws outer = builder->draws;
    uint64_t hash = ((outer.stream ? outer.stream : basis) ^ '/') * prime;
    for (; name && *name; name++)
        hash = (hash ^ (unsigned char)*name) * prime;
    builder->draws = (struct tensor_draws){hash, 0, outer.trips};
    return outer;
}

struct tensor *tensor_draw(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape,
                           bool normal) {
    int64_t stream = (int64_t)(builder->draws.stream + builder->draws.count++);
    return tensor_emit(builder, dtype, shape,
                       (struct ir_node){OP_RANDOM, .random = {stream, builder->draws.trips, normal}});
}

static enum dtype drawn_type(struct tensor_builder *builder, enum dtype dtype) {
    if (dtype != DTYPE_F32 && dtype != DTYPE_F64 && !dtype_is_half(dtype))
        tensor_fail(builder, "its result must be f16, bf16, f32 or f64, not %s", dtype_name(dtype));
    return dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

// NaN for a tensor that is not one constant.
static double number_in(const struct tensor *x) {
    return x->node->op == OP_CONSTANT ? scalar_to_double(x->node->value, x->node->type->dtype) : NAN;
}

static struct tensor *scale_and_shift(struct tensor *x, struct tensor *scale, struct tensor *shift) {
    if (number_in(scale) == 1 && number_in(shift) == 0)
        return x;
    return tensor_fma(x, scale, shift);
}

static double rounded(double value, enum dtype dtype) {
    return scalar_convert((union scalar){.real = value}, DTYPE_F64, dtype).real;
}

// The greatest float of a type that is less than `value` as that type holds it.
static double just_below(double value, enum dtype dtype) {
    uint64_t bits = 0;
    value = rounded(value, dtype);
    scalar_store(dtype, &bits, (union scalar){.real = value == 0 ? -0.0 : value});
    bits = value > 0 ? bits - 1 : bits + 1;
    return scalar_load(dtype, &bits).real;
}

struct tensor *tensor_random_uniform(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape,
                                     double low, double high) {
    struct tensor *x = tensor_draw(builder, drawn_type(builder, dtype), shape, false);
    if (!(low <= high) || !isfinite(rounded(low, dtype)) || !isfinite(rounded(high, dtype)) ||
        !isfinite(rounded(high - low, x->dtype)))
        tensor_fail(builder, "its bounds, %g and %g, must be in order, and close enough to 0 for %s", low, high,
                    dtype_name(dtype));
    struct tensor *scaled = scale_and_shift(x, tensor_number(x, high - low), tensor_number(x, low));
    if (scaled != x || dtype != x->dtype)
        scaled = tensor_with(OP_MIN, scaled, fmax(just_below(high, dtype), rounded(low, dtype)));
    return tensor_cast(scaled, dtype);
}

struct tensor *tensor_random_normal(enum dtype dtype, const struct index_list *shape, struct tensor *mean,
                                    struct tensor *deviation) {
    struct tensor_builder *builder = mean->builder;
    if (number_in(deviation) < 0)
        tensor_fail(builder, "its standard deviation, %g, must not be negative", number_in(deviation));
    struct tensor *x = tensor_draw(builder, drawn_type(builder, dtype), shape, true);
    return tensor_cast(scale_and_shift(x, deviation, mean), dtype);
}

// The fraction keeps all its bits near 0, so the least results, which win races, are finely spaced.
struct tensor *tensor_random_exponential(struct tensor_builder *builder, enum dtype dtype,
                                         const struct index_list *shape) {
    dtype = drawn_type(builder, dtype);
    struct tensor *x =
        tensor_cast(tensor_draw(builder, dtype == DTYPE_F64 ? DTYPE_U64 : DTYPE_U32, shape, false), dtype);
    double unit = ldexp(1, -dtype_bits(dtype));
    x = scale_and_shift(x, tensor_number(x, -unit), tensor_number(x, -unit / 2));
    return tensor_unary(OP_NEG, tensor_unary(OP_LOG1P, tensor_with(OP_MAX, x, -just_below(1, dtype))));
}

// The upper 64 bits of a product of u64.
static struct tensor *product_high(struct tensor *a, struct tensor *b) {
    struct tensor *a_low = tensor_with(OP_AND, a, UINT32_MAX), *a_high = tensor_with(OP_SHR, a, 32);
    struct tensor *b_low = tensor_with(OP_AND, b, UINT32_MAX), *b_high = tensor_with(OP_SHR, b, 32);
    struct tensor *first = tensor_add(tensor_mul(a_high, b_low), tensor_with(OP_SHR, tensor_mul(a_low, b_low), 32));
    struct tensor *second = tensor_add(tensor_mul(a_low, b_high), tensor_with(OP_AND, first, UINT32_MAX));
    struct tensor *carries = tensor_add(tensor_with(OP_SHR, first, 32), tensor_with(OP_SHR, second, 32));
    return tensor_add(tensor_mul(a_high, b_high), carries);
}

// The whole part of a random fraction of the count. The fraction has 64 bits, or 128 for a count above 2^32, so no
// number is likelier than another by more than one part in 2^32.
struct tensor *tensor_random_integers(const struct index_list *shape, struct tensor *low, struct tensor *high) {
    struct tensor *upper = tensor_draw(low->builder, DTYPE_U64, shape, false);
    struct tensor *lower = tensor_draw(low->builder, DTYPE_U64, shape, false);
    struct tensor *count = tensor_sub(tensor_cast(high, DTYPE_U64), tensor_cast(low, DTYPE_U64));
    struct tensor *rest = tensor_mul(upper, count);
    struct tensor *carry = tensor_binary(OP_LT, tensor_add(rest, product_high(lower, count)), rest);
    carry = tensor_binary(OP_AND, carry, tensor_binary(OP_LT, tensor_number(count, 0x1p32), count));
    struct tensor *whole = tensor_add(product_high(upper, count), tensor_cast(carry, DTYPE_U64));
    return tensor_add(tensor_cast(whole, DTYPE_I64), low);
}

struct tensor *tensor_random_permutation(struct tensor_builder *builder, const struct index *count) {
    struct tensor *keys = tensor_draw(builder, DTYPE_U64, index_list_of(builder->pool, 1, &count), false);
    return tensor_sort(keys, 0, false, NULL).positions;
}

// Choices below `size`, which a kernel reports as an index out of range where they are not `valid`.
static struct tensor *checked(struct tensor *choices, struct tensor *valid, const struct index *size,
                              const char *problem) {
    struct tensor_builder *builder = choices->builder;
    const struct ir_location *location = builder->ir.location;
    choices = tensor_where(valid, choices, tensor_number(choices, -1));
    if (location)
        tensor_locate(builder, arena_format(builder->arena, "%s (%s)", location->name, problem), location->path);
    choices = tensor_checked(choices, size, FROM_START);
    builder->ir.location = location;
    return choices;
}

static struct tensor *is_within(struct tensor *x, double low, double high) {
    struct tensor *above = tensor_binary(OP_LE, tensor_number(x, low), x);
    return tensor_binary(OP_AND, above, tensor_with(OP_LE, x, high));
}

struct tensor *tensor_bernoulli(const struct index_list *shape, struct tensor *probability) {
    struct tensor_builder *builder = probability->builder;
    tensor_require_float(probability);
    probability = tensor_broadcast(tensor_widen(probability), shape);
    struct tensor *hits = tensor_binary(OP_LT, tensor_draw(builder, probability->dtype, shape, false), probability);
    struct tensor *valid = is_within(probability, 0, 1);
    if (probability->node->op == OP_CONSTANT && number_in(valid) == 0 && !index_is(index_list_product(shape), 0))
        tensor_fail(builder, "its probability, %g, must be from 0 to 1", number_in(probability));
    if (probability->node->op == OP_CONSTANT)
        return hits;
    hits = checked(tensor_cast(hits, DTYPE_I32), valid, index_constant(builder->pool, 2),
                   "where a probability must be from 0 to 1");
    return tensor_cast(hits, DTYPE_BOOL);
}

// How many of each row's ascending `totals` are at most each of its targets, by a binary search.
static struct tensor *count_up_to(struct tensor *totals, struct tensor *targets) {
    int last = totals->rank - 1;
    // A gather clamps, and the last total is above every target.
    struct tensor *count = tensor_cast(tensor_number(targets, 0), DTYPE_I32);
    for (int64_t step = IR_LONGEST_SORT; step > 0; step /= 2) {
        if (step >= totals->sizes[last]->high)
            continue;
        struct tensor *probe = tensor_take_along(totals, tensor_with(OP_ADD, count, (double)step - 1), last);
        struct tensor *passed = tensor_cast(tensor_binary(OP_LE, probe, targets), DTYPE_I32);
        count = tensor_add(count, tensor_with(OP_MUL, passed, (double)step));
    }
    return count;
}

// The shares, of which the largest is 1, become multiples of 2^-32, whose running totals are exact in any order.
static struct tensor *sample_with_replacement(struct tensor *shares, const struct index *count) {
    struct tensor_builder *builder = shares->builder;
    int last = shares->rank - 1;
    struct tensor *units = tensor_cast(tensor_with(OP_MUL, shares, 0x1p32), DTYPE_I64);
    struct tensor *totals = tensor_scan(OP_ADD, units, last, false, false);
    struct tensor *sum =
        tensor_narrow(totals, last, index_add_by(totals->sizes[last], -1), index_constant(builder->pool, 1));
    struct tensor *targets = tensor_draw(builder, DTYPE_F64, index_list_replace(shares->shape, last, count), false);
    targets = tensor_cast(tensor_mul(targets, tensor_cast(sum, DTYPE_F64)), DTYPE_I64);
    return count_up_to(totals, tensor_binary(OP_MIN, targets, tensor_with(OP_SUB, sum, 1)));
}

// Each class waits for an exponential time at its own rate, and the first to arrive are the samples.
static struct tensor *sample_without_replacement(struct tensor *shares, const struct index *count) {
    struct tensor_builder *builder = shares->builder;
    int last = shares->rank - 1;
    tensor_require(builder, index_sub(shares->sizes[last], count),
                   "without replacement, there must be no more samples than classes");
    struct tensor *speeds = tensor_div(shares, tensor_random_exponential(builder, shares->dtype, shares->shape));
    return index_is(count, 1) ? tensor_arg_extreme(OP_MAX, speeds, last, false)
                              : tensor_sort(speeds, last, true, count).positions;
}

static void require_samples(const struct tensor *x, const struct index *count) {
    struct tensor_builder *builder = x->builder;
    const struct index *classes = x->sizes[x->rank - 1];
    tensor_require_float(x);
    tensor_require(builder, index_add_by(classes, -1), "there must be a class to sample");
    tensor_require(builder, index_add_by(count, -1), "the number of samples must be at least 1");
    if (classes->high > IR_LONGEST_SORT)
        tensor_fail(builder, "it has %s classes, but the limit is %d", tensor_size_text(builder, classes),
                    IR_LONGEST_SORT);
}

// A row is sound if its peak is finite and above `least`.
static struct tensor *checked_samples(struct tensor *samples, const struct index *classes, struct tensor *peak,
                                      double least) {
    struct tensor *is_above = tensor_binary(OP_LT, tensor_number(peak, least), peak);
    struct tensor *valid = tensor_binary(OP_AND, is_above, tensor_with(OP_LT, peak, INFINITY));
    return checked(tensor_cast(samples, DTYPE_I64), valid, classes,
                   "where probabilities must be finite, not negative and not all 0");
}

struct tensor *tensor_multinomial(struct tensor *weights, const struct index *count, bool replaces) {
    int last = weights->rank - 1;
    require_samples(weights, count);
    weights = tensor_widen(weights);
    // A negative weight makes the row's peak NaN.
    struct tensor *sound = tensor_where(tensor_with(OP_LT, weights, 0), tensor_number(weights, NAN), weights);
    struct tensor *peak = tensor_reduce(OP_MAX, sound, 1U << last), *shares = tensor_div(weights, peak);
    struct tensor *samples = (replaces ? sample_with_replacement : sample_without_replacement)(shares, count);
    return checked_samples(samples, weights->sizes[last], peak, 0);
}

struct tensor *tensor_multinomial_of_logits(struct tensor *logits, const struct index *count) {
    int last = logits->rank - 1;
    require_samples(logits, count);
    logits = tensor_widen(logits);
    struct tensor *peak = tensor_reduce(OP_MAX, logits, 1U << last);
    struct tensor *samples = sample_with_replacement(tensor_unary(OP_EXP, tensor_sub(logits, peak)), count);
    return checked_samples(samples, logits->sizes[last], peak, -INFINITY);
}

struct dropped tensor_dropout(struct tensor *x, const struct index_list *shape, struct tensor *ratio) {
    tensor_require_float(x);
    struct tensor *wide = tensor_widen(x);
    struct tensor *kept = tensor_unary(OP_NOT, tensor_bernoulli(shape, tensor_cast(ratio, DTYPE_F32)));
    ratio = tensor_cast(ratio, wide->dtype);
    struct tensor *one = tensor_number(ratio, 1), *scale = tensor_div(one, tensor_sub(one, ratio));
    // Both frameworks multiply, so a dropped infinity or NaN gives NaN.
    struct tensor *factor = tensor_where(kept, scale, tensor_number(scale, 0));
    return (struct dropped){tensor_cast(tensor_mul(wide, factor), x->dtype), tensor_broadcast(kept, x->shape)};
}

void tensor_note_training(struct tensor_builder *builder) {
    if (!builder->training_node)
        builder->training_node = ir_location_name(builder->ir.location);
}
