// Arithmetic element by element.
#include "frontend/tensor/elements.h"
#include "frontend/tensor/narrow.h"

#include <math.h>

enum { LARGEST_UNROLLED_POWER = 16 };

static bool is_comparison(enum ir_op op) {
    return op == OP_EQ || op == OP_NE || op == OP_LT || op == OP_LE;
}

static bool accepts(enum ir_op op, enum dtype dtype) {
    switch (op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_REM:
    case OP_NEG:
    case OP_ABS:
    case OP_LT:
    case OP_LE: return dtype != DTYPE_BOOL;
    case OP_AND:
    case OP_OR:
    case OP_XOR:
    case OP_NOT: return !dtype_is_float(dtype);
    case OP_SHL:
    case OP_SHR: return dtype_is_integer(dtype);
    case OP_MIN:
    case OP_MAX:
    case OP_EQ:
    case OP_NE: return true;
    default: return dtype_is_float(dtype);
    }
}

static void require_accepted(enum ir_op op, const struct tensor *x) {
    if (!accepts(op, x->dtype) || dtype_is_narrow(x->dtype))
        tensor_fail(x->builder, "the operation `%s` does not apply to %s", ir_ops[op].name, dtype_name(x->dtype));
}

void tensor_require_float(const struct tensor *x) {
    if (!dtype_is_float(x->dtype))
        tensor_fail(x->builder, "it needs a floating-point tensor, not %s", dtype_name(x->dtype));
}

void tensor_require_same_type(const struct tensor *a, const struct tensor *b) {
    if (a->dtype != b->dtype)
        tensor_fail(a->builder, "its inputs must have one type, but have %s and %s", dtype_name(a->dtype),
                    dtype_name(b->dtype));
}

static const struct index *as_formula(const struct tensor *x) {
    if (x->node->op == OP_INDEX)
        return x->node->index;
    bool is_number = x->node->op == OP_CONSTANT && dtype_is_integer(x->dtype) && x->dtype != DTYPE_U64;
    return is_number ? index_constant(x->builder->pool, x->node->value.integer) : NULL;
}

// Keeps positions and the masks made from them in closed form, where lowering can reason about them. NULL otherwise.
static struct tensor *binary_formula(enum ir_op op, struct tensor *a, struct tensor *b) {
    struct tensor_builder *builder = a->builder;
    if (op == OP_AND && a->node->op == OP_HOLDS && b->node->op == OP_HOLDS &&
        a->node->guards->count + b->node->guards->count <= INDEX_MAX_RANK)
        return tensor_emit(builder, DTYPE_BOOL, a->shape,
                           (struct ir_node){OP_HOLDS, .guards = index_guard_all(a->node->guards, b->node->guards)});
    const struct index *left = as_formula(a), *right = as_formula(b);
    if (!left || !right || (index_is_constant(left) && index_is_constant(right)))
        return NULL;
    if (op == OP_LT || op == OP_LE) {
        const struct index *margin = elements_combine(OP_SUB, DTYPE_I64, right, left);
        return margin ? tensor_holds(builder, a->shape, index_add_by(margin, op == OP_LT ? -1 : 0)) : NULL;
    }
    const struct index *result = is_comparison(op) ? NULL : elements_combine(op, a->dtype, left, right);
    return result ? tensor_formula(builder, a->dtype, a->shape, result) : NULL;
}

struct tensor *tensor_unary(enum ir_op op, struct tensor *x) {
    require_accepted(op, x);
    if (op == OP_NOT && x->node->op == OP_HOLDS && x->node->guards->count == 1)
        return tensor_holds(x->builder, x->shape, index_add_by(index_mul_by(x->node->guards->items[0], -1), -1));
    return tensor_emit(x->builder, x->dtype, x->shape, (struct ir_node){op, IR_OPERANDS(x->node)});
}

struct tensor *tensor_binary(enum ir_op op, struct tensor *a, struct tensor *b) {
    tensor_require_same_type(a, b);
    require_accepted(op, a);
    const struct index_list *shape = tensor_broadcast_shape(a->builder, a->shape, b->shape);
    a = tensor_broadcast(a, shape);
    b = tensor_broadcast(b, shape);
    struct tensor *formula = binary_formula(op, a, b);
    return formula ? formula
                   : tensor_emit(a->builder, is_comparison(op) ? DTYPE_BOOL : a->dtype, shape,
                                 (struct ir_node){op, IR_OPERANDS(a->node, b->node)});
}

struct tensor *tensor_add(struct tensor *a, struct tensor *b) {
    return tensor_binary(OP_ADD, a, b);
}

struct tensor *tensor_sub(struct tensor *a, struct tensor *b) {
    return tensor_binary(OP_SUB, a, b);
}

struct tensor *tensor_mul(struct tensor *a, struct tensor *b) {
    return tensor_binary(OP_MUL, a, b);
}

struct tensor *tensor_div(struct tensor *a, struct tensor *b) {
    return tensor_binary(OP_DIV, a, b);
}

struct tensor *tensor_with(enum ir_op op, struct tensor *x, double number) {
    return tensor_binary(op, x, tensor_number(x, number));
}

struct tensor *tensor_fma(struct tensor *x, struct tensor *scale, struct tensor *shift) {
    scale = tensor_broadcast(tensor_cast(scale, x->dtype), x->shape);
    shift = tensor_broadcast(tensor_cast(shift, x->dtype), x->shape);
    return tensor_emit(x->builder, x->dtype, x->shape,
                       (struct ir_node){OP_FMA, IR_OPERANDS(x->node, scale->node, shift->node)});
}

struct tensor *tensor_where(struct tensor *condition, struct tensor *a, struct tensor *b) {
    struct tensor_builder *builder = a->builder;
    if (condition->dtype != DTYPE_BOOL)
        tensor_fail(builder, "the condition must be bool, not %s", dtype_name(condition->dtype));
    tensor_require_same_type(a, b);
    const struct index_list *shape =
        tensor_broadcast_shape(builder, condition->shape, tensor_broadcast_shape(builder, a->shape, b->shape));
    condition = tensor_broadcast(condition, shape);
    a = tensor_broadcast(a, shape);
    b = tensor_broadcast(b, shape);
    return tensor_emit(builder, a->dtype, shape,
                       (struct ir_node){OP_SELECT, IR_OPERANDS(condition->node, a->node, b->node)});
}

struct tensor *tensor_cast(struct tensor *x, enum dtype dtype) {
    if (x->dtype == dtype)
        return x;
    if (dtype_is_narrow(x->dtype) || dtype_is_narrow(dtype))
        return tensor_convert(x, dtype, (struct narrow_rules){.rounding = POWER_NEAREST});
    if (x->node->op == OP_INDEX && dtype_is_integer(dtype) && elements_fit(x->node->index, dtype))
        return tensor_formula(x->builder, dtype, x->shape, x->node->index);
    return tensor_emit(x->builder, dtype, x->shape, (struct ir_node){OP_CAST, IR_OPERANDS(x->node)});
}

struct tensor *tensor_widen(struct tensor *x) {
    return dtype_is_half(x->dtype) ? tensor_cast(x, DTYPE_F32) : x;
}

struct tensor *tensor_clamp(struct tensor *x, double low, double high) {
    return tensor_with(OP_MIN, tensor_with(OP_MAX, x, low), high);
}

static struct tensor *whole_power(struct tensor *base, int exponent) {
    if (exponent <= 1)
        return exponent ? base : tensor_number(base, 1);
    struct tensor *half = whole_power(base, exponent / 2), *square = tensor_mul(half, half);
    return exponent % 2 ? tensor_mul(square, base) : square;
}

// By squaring, since pow in f64 is not exact. Any exponent of 64 or more overflows, unless the base is -1, 0 or 1.
static struct tensor *integer_power(struct tensor *base, struct tensor *exponent) {
    enum { BITS = 6 };
    exponent = tensor_cast(exponent, DTYPE_I64);
    struct tensor *size = tensor_unary(OP_ABS, exponent);
    size = tensor_binary(OP_MIN, size, tensor_with(OP_OR, tensor_with(OP_AND, size, 1), (1 << BITS) - 2));
    struct tensor *result = tensor_number(base, 1), *square = base;
    for (int bit = 0; bit < BITS; bit++, square = tensor_mul(square, square))
        result = tensor_where(tensor_with(OP_NE, tensor_with(OP_AND, size, 1 << bit), 0), tensor_mul(result, square),
                              result);
    struct tensor *is_fraction =
        tensor_binary(OP_AND, tensor_with(OP_LT, exponent, 0), tensor_with(OP_NE, tensor_unary(OP_ABS, base), 1));
    return tensor_where(is_fraction, tensor_number(base, 0), result);
}

struct tensor *tensor_pow(struct tensor *base, struct tensor *exponent) {
    base = tensor_broadcast(base, tensor_broadcast_shape(base->builder, base->shape, exponent->shape));
    double power = exponent->node->op == OP_CONSTANT ? scalar_to_double(exponent->node->value, exponent->dtype) : NAN;
    bool is_float = dtype_is_float(base->dtype);
    if (power == floor(power) && power <= LARGEST_UNROLLED_POWER && power >= (is_float ? -2 : 0))
        return whole_power(power < 0 ? tensor_div(tensor_number(base, 1), base) : base, (int)fabs(power));
    if (is_float && fabs(power) == 0.5)
        return tensor_unary(power > 0 ? OP_SQRT : OP_RSQRT, base);
    if (!is_float && !dtype_is_float(exponent->dtype))
        return integer_power(base, exponent);
    enum dtype common = base->dtype;
    if (exponent->dtype != common)
        common = !is_float || common == DTYPE_F64 || exponent->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    return tensor_cast(tensor_binary(OP_POW, tensor_cast(base, common), tensor_cast(exponent, common)), base->dtype);
}

// Sizes keep a form from which it follows that n + -n % 8 divides by 8. NULL for other tensors.
static struct tensor *floor_mod_of_sizes(struct tensor *a, struct tensor *b) {
    if (a->dtype != DTYPE_I64 || b->dtype != DTYPE_I64 || !a->elements || !b->elements)
        return NULL;
    const struct index_list *shape = tensor_broadcast_shape(a->builder, a->shape, b->shape);
    if (elements_count(shape) > TENSOR_TRACKED_ELEMENTS)
        return NULL;
    const struct index_list *sizes = tensor_to_list(tensor_broadcast(a, shape), "a dividend");
    const struct index_list *divisors = tensor_to_list(tensor_broadcast(b, shape), "a divisor");
    for (int i = 0; i < sizes->count; i++) {
        if (divisors->items[i]->low < 1 || !elements_combine(OP_REM, DTYPE_I64, sizes->items[i], divisors->items[i]))
            return NULL;
        sizes = index_list_replace(sizes, i, index_mod(sizes->items[i], divisors->items[i]));
    }
    return tensor_reshape(tensor_of_list(a->builder, sizes), shape);
}

struct tensor *tensor_floor_mod(struct tensor *a, struct tensor *b) {
    struct tensor *sizes = floor_mod_of_sizes(a, b);
    if (sizes)
        return sizes;
    struct tensor *rest = tensor_binary(OP_REM, a, b), *zero = tensor_number(rest, 0);
    if (!dtype_is_float(a->dtype) && !dtype_is_signed_integer(a->dtype))
        return rest;
    struct tensor *signs_differ =
        tensor_where(tensor_with(OP_LT, b, 0), tensor_binary(OP_LT, zero, rest), tensor_binary(OP_LT, rest, zero));
    return tensor_where(signs_differ, tensor_add(rest, b), rest);
}
