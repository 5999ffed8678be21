// Pointwise functions that are composed from the basic arithmetic.
#include "frontend/tensor/layers.h"
#include "frontend/tensor/narrow.h"

#include <math.h>

struct tensor *tensor_exceeds(struct tensor *x, double limit) {
    return tensor_binary(OP_LT, tensor_number(x, limit), x);
}

struct tensor *tensor_sign(struct tensor *x) {
    return tensor_where(tensor_exceeds(x, 0), tensor_number(x, 1),
                        tensor_where(tensor_with(OP_LT, x, 0), tensor_number(x, -1), x));
}

struct tensor *tensor_bitcast(struct tensor *x, enum dtype dtype) {
    if (dtype_bits(dtype) != dtype_bits(x->dtype))
        tensor_fail(x->builder, "%s and %s differ in size", dtype_name(x->dtype), dtype_name(dtype));
    return dtype == x->dtype ? x : tensor_reinterpret(x, dtype);
}

struct tensor *tensor_scaled(struct tensor *x, double factor) {
    if (factor == 1)
        return x;
    struct tensor *wide =
        dtype_is_float(x->dtype) || factor == floor(factor) ? tensor_widen(x) : tensor_cast(x, DTYPE_F64);
    return tensor_cast(tensor_with(OP_MUL, wide, factor), x->dtype);
}

struct tensor *tensor_exponential_unit(struct tensor *x, struct tensor *argument, double alpha) {
    return tensor_where(tensor_with(OP_LT, x, 0), tensor_with(OP_MUL, tensor_unary(OP_EXPM1, argument), alpha), x);
}

struct tensor *tensor_leaky_relu(struct tensor *x, struct tensor *slope) {
    return tensor_where(tensor_with(OP_LT, x, 0), tensor_mul(x, slope), x);
}

struct tensor *tensor_hard_sigmoid(struct tensor *x, double alpha, double beta) {
    return tensor_clamp(tensor_with(OP_ADD, tensor_with(OP_MUL, x, alpha), beta), 0, 1);
}

struct tensor *tensor_hard_swish(struct tensor *x) {
    return tensor_mul(x, tensor_hard_sigmoid(x, 1.0 / 6, 0.5));
}

struct tensor *tensor_mish(struct tensor *x) {
    return tensor_mul(x, tensor_unary(OP_TANH, tensor_softplus(x)));
}

struct tensor *tensor_shrink(struct tensor *x, double limit, double bias) {
    struct tensor *upper = tensor_where(tensor_exceeds(x, limit), tensor_with(OP_SUB, x, bias), tensor_number(x, 0));
    return tensor_where(tensor_with(OP_LT, x, -limit), tensor_with(OP_ADD, x, bias), upper);
}

struct tensor *tensor_sigmoid(struct tensor *x) {
    tensor_require_float(x);
    return tensor_div(tensor_number(x, 1), tensor_with(OP_ADD, tensor_unary(OP_EXP, tensor_unary(OP_NEG, x)), 1));
}

struct tensor *tensor_softplus(struct tensor *x) {
    struct tensor *tail = tensor_unary(OP_EXP, tensor_unary(OP_NEG, tensor_unary(OP_ABS, x)));
    return tensor_add(tensor_with(OP_MAX, x, 0), tensor_unary(OP_LOG1P, tail));
}

struct tensor *tensor_gelu(struct tensor *x, bool by_tanh) {
    struct tensor *wide = tensor_widen(x), *curve = NULL;
    if (by_tanh) {
        double slope = M_2_SQRTPI * M_SQRT1_2;
        struct tensor *factor =
            tensor_with(OP_ADD, tensor_with(OP_MUL, tensor_mul(wide, wide), 0.044715 * slope), slope);
        curve = tensor_unary(OP_TANH, tensor_mul(wide, factor));
    } else {
        curve = tensor_unary(OP_ERF, tensor_with(OP_MUL, wide, M_SQRT1_2));
    }
    return tensor_cast(tensor_mul(tensor_with(OP_MUL, wide, 0.5), tensor_with(OP_ADD, curve, 1)), x->dtype);
}

struct tensor *tensor_softsign(struct tensor *x) {
    return tensor_div(x, tensor_with(OP_ADD, tensor_unary(OP_ABS, x), 1));
}

struct tensor *tensor_silu(struct tensor *x) {
    return tensor_mul(x, tensor_sigmoid(x));
}
