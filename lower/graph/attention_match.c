// Finds softmax(modify(q * k')) * v. It follows one element's coordinates back through whatever views an exporter put
// in between, so the match does not depend on a sequence of nodes.
//
// The softmax's result may be quantised, or meet any other pointwise function, on its way to the values. Where all four
// factors are quantised, it is their codes, less the zero points, that are multiplied. An f16 holds those exactly. In
// tensor memory, whose sums are f32's, 8-bit floats are multiplied as they are.
#include "lower/graph/attention_match.h"

#include "lower/graph/intervals.h"
#include "lower/graph/narrow_factors.h"
#include "lower/graph/quantized.h"
#include "lower/graph/tensors.h"
#include "lower/schedule/attention/fit.h"

#include <math.h>

enum { LARGEST_HEAD = 256, MOST_STEPS = 64, MOST_SIDES = 8 };

static bool same(struct element a, struct element b) {
    return a.node == b.node && a.at == b.at;
}

// The kernel rounds the weights to the values' type itself, so casts to that type or to f32 can be passed over.
static struct element under_casts(const struct finder *finder, struct match *match, struct element element) {
    for (;; element = (struct element){element.node->operands[0],
                                       element.node->op == OP_CAST
                                           ? element.at
                                           : index_list_at(element.node->access.coordinates, element.at)}) {
        const struct ir_node *node = element.node;
        bool widens = node->op == OP_CAST && dtype_is_float(node->type->dtype) &&
                      (node->type->dtype == DTYPE_F32 || node->type->dtype == match->second->operands[1]->type->dtype);
        match->extra_users += finder->users[node->id] - 1;
        if (!widens && under_views(element).node == node)
            return element;
    }
}

// Whether `element` combines, over the keys and nothing else, the values of `term`.
static bool is_row_total(const struct match *match, struct element element, enum ir_op combine, struct element term) {
    const struct ir_node *reduce = element.node;
    if (reduce->op != OP_REDUCE || reduce->reduce.combine != combine || index_list_uses(element.at, match->key))
        return false;
    const struct index_list *reduced = reduced_shape(reduce);
    element.at = index_list_join(element.at, index_unflatten(match->key, reduced));
    return index_list_product(reduced) == match->shape->items[match->shape->count - 1] &&
           same(operand_of(element, 0), term);
}

static bool is_number(struct element element, double number) {
    return element.node->op == OP_CONSTANT && element.node->value.real == number;
}

// Recognises where(x != x, 0, x) and where(peak == -inf, 0, x). The caller sees that the peak is the row's.
static enum ir_zero_rows zeroed_rows(struct element element) {
    if (element.node->op != OP_SELECT || !is_number(operand_of(element, 1), 0))
        return IR_ZERO_NO_ROWS;
    struct element test = operand_of(element, 0), kept = operand_of(element, 2);
    if (test.node->op == OP_NE && same(operand_of(test, 0), kept) && same(operand_of(test, 1), kept))
        return IR_ZERO_NAN_ROWS;
    return test.node->op == OP_EQ && is_number(operand_of(test, 1), -INFINITY) ? IR_ZERO_MASKED_ROWS : IR_ZERO_NO_ROWS;
}

static bool is_quotient_of_powers(struct element element) {
    return element.node->op == OP_DIV && operand_of(element, 0).node->op == OP_EXP;
}

// Returns whether `element` is made of a softmax. The first that could be one is taken.
static bool trace_weights(const struct finder *finder, struct match *match, struct element element, int *budget) {
    const struct ir_node *node = element.node;
    const struct index_list *seen = map_get_pointer(&match->weighed, node);
    bool follows = seen == element.at, has_more = false;
    if (seen || --*budget < 0) {
        match->extra_users -= follows;
        return follows;
    }
    if (!match->probabilities.node && (is_quotient_of_powers(element) || zeroed_rows(element) == IR_ZERO_MASKED_ROWS)) {
        match->probabilities = element;
        map_put_pointer(&match->weighed, node, element.at);
        return true;
    }
    bool is_view = node->op == OP_VIEW && under_views(element).node != node;
    const struct index_list *at = is_view ? index_list_at(node->access.coordinates, element.at) : element.at;
    for (int i = 0; (is_view || ir_op_has(node->op, IR_POINTWISE)) && i < node->operand_count; i++) {
        if (node->operands[i]->op == OP_CONSTANT)
            continue;
        bool is_weight = trace_weights(finder, match, (struct element){node->operands[i], at}, budget);
        follows |= is_weight;
        has_more |= !is_weight;
    }
    if (!follows)
        return false;
    match->weighs_by_more |= has_more;
    match->extra_users += finder->users[node->id] - 1;
    map_put_pointer(&match->weighed, node, element.at);
    if (!is_view)
        VECTOR_PUSH(match->weighed.arena, &match->weighing, element);
    return true;
}

// The functions below return NULL on success, else why the match stopped; "" if it is nothing like attention.
static const char *match_softmax(const struct finder *finder, struct match *match) {
    struct element weights = under_casts(finder, match, match->probabilities);
    struct element guard = weights;
    match->zeros = zeroed_rows(guard);
    if (match->zeros != IR_ZERO_NO_ROWS) {
        match->extra_users -= match->zeros == IR_ZERO_NAN_ROWS ? 2 : 0;
        weights = under_casts(finder, match, (struct element){weights.node->operands[2], weights.at});
    }
    if (!is_quotient_of_powers(weights))
        return "";
    match->softmax = weights.node;
    struct element powers = operand_of(weights, 0), shifted = operand_of(powers, 0);
    if (!is_row_total(match, operand_of(weights, 1), OP_ADD, powers))
        return "the softmax does not run along the axis that the second product sums over";
    if (shifted.node->op != OP_SUB || !is_row_total(match, operand_of(shifted, 1), OP_MAX, operand_of(shifted, 0)))
        return "the softmax does not subtract each row's maximum";
    match->logits = operand_of(shifted, 0);
    if (match->zeros == IR_ZERO_MASKED_ROWS &&
        !is_row_total(match, operand_of(operand_of(guard, 0), 0), OP_MAX, match->logits))
        return "the weights are zeroed by something other than each row's maximum";
    if (match->weighs_by_more)
        return "the attention weights are combined with something other than numbers, such as a scale that is measured";
    return match->extra_users > 0 ? "the attention weights are also used elsewhere" : NULL;
}

static const char *match_weights(const struct finder *finder, struct match *match) {
    struct match bare = *match;
    struct element weights = bare.probabilities = (struct element){match->second->operands[0], match->axes};
    const char *obstacle = match_softmax(finder, &bare);
    if (!obstacle || *obstacle) {
        *match = bare;
        return obstacle;
    }
    trace_weights(finder, match, weights, &(int){MOST_STEPS});
    return match->probabilities.node ? match_softmax(finder, match) : "";
}

static bool is_scores(struct match *match, struct element product) {
    if (product.node->op != OP_CONTRACT || is_grouped(product.node) || product.node->contract.depth != 1)
        return false;
    int side = index_list_uses(factor_coordinates(product, 1), match->key);
    const struct index_list *key = factor_coordinates(product, side);
    if (!index_list_uses(key, match->key) || index_list_uses(factor_coordinates(product, !side), match->key))
        return false;
    for (int axis = (int)match->second->contract.batch; axis < match->axes->count - 1; axis++)
        if (index_list_uses(key, match->axes->items[axis]))
            return false;
    match->first = product;
    match->key_side = side;
    return true;
}

static int position_in(const struct element *elements, int count, struct element element) {
    while (count > 0 && !same(elements[count - 1], element))
        count--;
    return count - 1;
}

// Returns whether `element` is made from the scores. The first product that could be them is taken.
static bool trace_scores(struct arena *arena, struct match *match, struct element element, int *budget) {
    if (same(element, match->first) || position_in(match->steps.items, match->steps.count, element) >= 0 ||
        (!match->first.node && is_scores(match, element)))
        return true;
    if (!ir_op_has(element.node->op, IR_POINTWISE) || --*budget < 0)
        return false;
    bool from_scores[3] = {0}, any = false;
    for (int i = 0; i < element.node->operand_count; i++) {
        from_scores[i] = trace_scores(arena, match, operand_of(element, i), budget);
        any |= from_scores[i];
    }
    for (int i = 0; any && i < element.node->operand_count; i++) {
        struct element side = operand_of(element, i);
        if (!from_scores[i] && side.node->op != OP_CONSTANT &&
            position_in(match->sides.items, match->sides.count, side) < 0)
            VECTOR_PUSH(arena, &match->sides, side);
    }
    if (any)
        VECTOR_PUSH(arena, &match->steps, element);
    return any;
}

static const char *match_scores(struct arena *arena, struct match *match) {
    const struct ir_node *values = match->second->operands[1];
    int budget = MOST_STEPS;
    if (!trace_scores(arena, match, match->logits, &budget) || !match->first.node)
        return "the softmax's input is not a pointwise function of a product of queries and keys";
    const struct ir_type *keys = match->first.node->operands[0]->type;
    if (match->sides.count > MOST_SIDES)
        return "the scores are combined with more than 8 other tensors";
    if (values->type->shape->count != match->second->contract.batch + 2)
        return "the values do not have exactly one axis of their own";
    if (keys->shape->items[keys->shape->count - 1]->high > LARGEST_HEAD ||
        values->type->shape->items[values->type->shape->count - 2]->high > LARGEST_HEAD)
        return "a head is larger than 256";
    return NULL;
}

// Attention is one node, so it keeps f32 if any part of it does. Returns such a part, or NULL.
static const struct ir_node *kept_part(const struct match *match) {
    const struct ir_node *parts[] = {match->second, match->first.node, match->softmax};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (ir_keeps_f32(parts[i]))
            return parts[i];
    for (int i = 0; i < match->steps.count; i++)
        if (ir_keeps_f32(match->steps.items[i].node))
            return match->steps.items[i].node;
    for (int i = 0; i < match->weighing.count; i++)
        if (ir_keeps_f32(match->weighing.items[i].node))
            return match->weighing.items[i].node;
    return NULL;
}

// The codes of a factor less their zero point, with any view left out; or NULL. Its one scale is multiplied into
// `scale`.
static struct ir_node *centred_codes(struct ir_node *factor, double *scale) {
    struct dequantized parts;
    if (!dequantized_read(tensor_under_view(factor), &parts) || !dequantized_zero_is_code(&parts) ||
        (parts.scale && parts.scale->op != OP_CONSTANT) || parts.codes->type->dtype == DTYPE_F8E8M0)
        return NULL;
    *scale *= parts.scale ? parts.scale->value.real : 1;
    return parts.centred;
}

// What the weighing makes of the probabilities from `low` to `high`.
static struct interval weigh_interval(struct arena *arena, const struct match *match, double low, double high) {
    struct interval *results = ARENA_ARRAY(arena, struct interval, match->weighing.count);
    for (int i = 0; i < match->weighing.count; i++) {
        struct element step = match->weighing.items[i];
        struct interval operands[3] = {0};
        for (int j = 0; j < step.node->operand_count; j++) {
            struct element operand = operand_of(step, j);
            int earlier = position_in(match->weighing.items, i, operand);
            operands[j] = earlier >= 0                          ? results[earlier]
                          : same(operand, match->probabilities) ? (struct interval){low, high}
                                                                : interval_apply(operand.node, NULL);
        }
        results[i] = interval_apply(step.node, operands);
    }
    return results[match->weighing.count - 1];
}

// The probabilities add up to 1, so weights that are at most some multiple of them add up to at most that.
static bool sums_exactly_in_f32(struct arena *arena, const struct match *match) {
    enum { OCTAVES = 32, LARGEST_WEIGHTS = (1 << 24) / 256 };
    double most = interval_magnitude(weigh_interval(arena, match, 0, ldexp(1, -OCTAVES))) > 0 ? INFINITY : 0;
    for (int octave = 0; octave <= OCTAVES; octave++) {
        double low = ldexp(1, -octave);
        most = fmax(most, interval_magnitude(weigh_interval(arena, match, low, 2 * low)) / low);
    }
    return fmin(most, UINT8_MAX * (double)match->shape->items[match->shape->count - 1]->high) <= LARGEST_WEIGHTS;
}

// Takes the codes themselves, if all are of one type that tensor memory's products have. A thread then holds a whole
// row of scores, which makes a mask so slow to load that f16 does better.
static void prefer_bare_codes(struct finder *finder, struct match *match) {
    const struct lower_options *options = finder->options;
    enum dtype dtype = match->factors[WEIGHTS]->operands[0]->type->dtype;
    bool can = ir_is_hardware_float8(dtype) && has_tensor_cores(options, dtype, IR_FEATURE(TCGEN05) | IR_FEATURE(TMA));
    for (int i = 0; i < FACTORS; i++)
        can &= match->factors[i]->operands[0]->type->dtype == dtype;
    for (int i = 0; can && i < match->sides.count; i++)
        can = mask_is_formula(&finder->masks, match->sides.items[i].node);
    for (int i = 0; can && i < FACTORS; i++)
        match->factors[i] = i == WEIGHTS ? match->factors[i] : match->factors[i]->operands[0];
    match->dtype = can ? dtype : match->dtype;
}

static const char *match_factors(struct finder *finder, struct match *match) {
    struct ir_node *const *first = match->first.node->operands, *const *second = match->second->operands;
    struct ir_node *own[] = {first[0], first[1], second[0], second[1]};
    match->takes_codes = match->weighing.count > 0;
    match->scales[0] = match->scales[1] = 1;
    for (int i = 0; i < FACTORS; i++) {
        match->factors[i] = centred_codes(own[i], &match->scales[i / 2]);
        match->takes_codes &= match->factors[i] != NULL;
    }
    enum dtype keys = first[0]->type->dtype, values = second[0]->type->dtype;
    if (match->takes_codes) {
        match->dtype = match->kept ? DTYPE_F32 : DTYPE_F16;
        if (!match->kept)
            prefer_bare_codes(finder, match);
        return values != DTYPE_I32 || sums_exactly_in_f32(match->weighed.arena, match)
                   ? NULL
                   : "its integer product with the values might not be exact in f32";
    }
    bool converts = keys == DTYPE_I32 && match->factors[FIRST_LEFT] && match->factors[FIRST_RIGHT];
    for (int i = 0; i < FACTORS; i++)
        match->factors[i] = tensor_under_view(own[i]);
    match->dtype = values;
    match->scales[0] = match->scales[1] = 1;
    return (keys == values || converts) && (values == DTYPE_F32 || dtype_is_half(values))
               ? NULL
               : "queries, keys and values are not all f32, all f16 or all bf16, nor all quantised with the weights";
}

// Where no tile fits, two products beat the naive lowering.
static const char *match_target(const struct lower_options *options, const struct match *match) {
    const struct ir_type *keys = match->first.node->operands[0]->type, *values = match->second->operands[1]->type;
    const struct index *depth = keys->shape->items[keys->shape->count - 1];
    const struct index *width = values->shape->items[values->shape->count - 2];
    bool stays_wide = match->dtype == DTYPE_F32 && (options->precision < PRECISION_F16 || match->kept);
    return stays_wide && options->gpu && !attention_fits_in_f32(options->gpu->target, depth, width)
               ? "f32 heads this large do not fit the GPU's shared memory"
               : NULL;
}

const char *match_attention(struct finder *finder, const struct ir_node *second, struct match *match) {
    struct arena *arena = finder->masks.copier->builder->arena;
    const struct index_list *shape = second->operands[0]->type->shape;
    *match = (struct match){second, shape, index_identity(shape), .weighed = {arena}};
    match->key = match->axes->items[match->axes->count - 1];
    const char *obstacle = match_weights(finder, match);
    obstacle = obstacle ? obstacle : match_scores(arena, match);
    match->kept = obstacle ? NULL : kept_part(match);
    obstacle = obstacle ? obstacle : match_factors(finder, match);
    return obstacle ? obstacle : match_target(finder->options, match);
}
