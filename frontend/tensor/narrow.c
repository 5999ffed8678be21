// Converts, packs and unpacks the narrow types, by arithmetic on their bits.
#include "frontend/tensor/narrow.h"

#include "frontend/tensor/layers.h"

#include <math.h>

enum { SINGLE_FRACTION_BITS = 23, SINGLE_BIAS = 127, SINGLE_INFINITY = 0x7f800000 };

struct tensor *tensor_reinterpret(struct tensor *x, enum dtype dtype) {
    if (dtype_is_narrow(x->dtype))
        x = x->builder->by_id.items[x->node->id];
    if (dtype_is_narrow(dtype)) {
        struct tensor *codes = ARENA_COPY(x->builder->arena, struct tensor, tensor_cast(x, DTYPE_U8), 1);
        codes->dtype = dtype;
        codes->elements = NULL;
        return codes;
    }
    if (dtype == x->dtype || (!dtype_is_float(dtype) && !dtype_is_float(x->dtype)))
        return tensor_cast(x, dtype);
    return tensor_emit(x->builder, dtype, x->shape, (struct ir_node){OP_BITCAST, IR_OPERANDS(x->node)});
}

static struct tensor *where_number(struct tensor *condition, double number, struct tensor *otherwise) {
    return tensor_where(condition, tensor_number(otherwise, number), otherwise);
}

static struct tensor *decode_power(struct tensor *codes) {
    struct tensor *bits = tensor_with(OP_SHL, codes, SINGLE_FRACTION_BITS);
    // The least power is a subnormal f32.
    return tensor_reinterpret(tensor_with(OP_MAX, bits, 1 << (SINGLE_FRACTION_BITS - 1)), DTYPE_F32);
}

// With its fields moved to those of an f32, a code is off only by the difference of the biases, subnormals included.
static struct tensor *decode_finite(struct tensor *codes, enum dtype dtype) {
    const struct narrow_float *format = dtype_narrow_float(dtype);
    int bits = dtype_bits(dtype), spare = 8 - (bits - 1 - format->fraction_bits);
    struct tensor *spread = tensor_with(OP_SHR, tensor_with(OP_SHL, codes, 32 - bits), spare);
    spread = tensor_with(OP_AND, spread, INT32_MIN | INT32_MAX >> spare);
    return tensor_with(OP_MUL, tensor_reinterpret(spread, DTYPE_F32), ldexp(1, SINGLE_BIAS - format->bias));
}

static struct tensor *decode_float(struct tensor *codes, enum dtype dtype) {
    // This one is the upper half of an f16.
    if (dtype == DTYPE_F8E5M2)
        return tensor_widen(tensor_reinterpret(tensor_with(OP_SHL, tensor_cast(codes, DTYPE_U16), 8), DTYPE_F16));
    int nan = dtype_narrow_float(dtype)->nan;
    codes = tensor_cast(codes, DTYPE_I32);
    struct tensor *values = dtype == DTYPE_F8E8M0 ? decode_power(codes) : decode_finite(codes, dtype);
    if (!nan)
        return values;
    return where_number(tensor_with(OP_EQ, nan < 0x80 ? tensor_with(OP_AND, codes, 0x7f) : codes, nan), NAN, values);
}

struct tensor *tensor_decode(struct tensor *x) {
    if (!dtype_is_narrow(x->dtype))
        return x;
    struct tensor *codes = tensor_reinterpret(x, DTYPE_U8);
    if (dtype_is_float(x->dtype))
        return decode_float(codes, x->dtype);
    int spare = 8 - dtype_bits(x->dtype);
    if (!dtype_is_signed_integer(x->dtype))
        return codes;
    return tensor_with(OP_SHR, tensor_with(OP_SHL, tensor_cast(codes, DTYPE_I8), spare), spare);
}

// The bits of an f32. Rounding an f64 to odd keeps the two roundings on its way equal to one.
static struct tensor *single_bits(struct tensor *x) {
    struct tensor *single = tensor_cast(x, DTYPE_F32), *bits = tensor_reinterpret(single, DTYPE_U32);
    if (x->dtype != DTYPE_F64)
        return bits;
    struct tensor *size = tensor_unary(OP_ABS, x), *rounded = tensor_unary(OP_ABS, tensor_cast(single, DTYPE_F64));
    struct tensor *grew = tensor_binary(OP_LT, size, rounded), *shrank = tensor_binary(OP_LT, rounded, size);
    return tensor_binary(OP_OR, tensor_sub(bits, tensor_cast(grew, DTYPE_U32)),
                         tensor_cast(tensor_binary(OP_OR, grew, shrank), DTYPE_U32));
}

// `size` is the bits of an f32 with the sign cleared.
static struct tensor *encode_power(struct tensor *size, struct narrow_rules rules) {
    enum { ONE = 1 << SINGLE_FRACTION_BITS, LEAST = ONE / 2 };
    static const int carries[] = {[POWER_UP] = ONE - 1, [POWER_DOWN] = 0, [POWER_NEAREST] = ONE / 2};
    const struct narrow_float *format = dtype_narrow_float(DTYPE_F8E8M0);
    int carry = carries[rules.rounding], first_above_least = ONE - carry / 2;
    struct tensor *codes = tensor_with(OP_SHR, tensor_with(OP_ADD, size, carry), SINGLE_FRACTION_BITS);
    codes = where_number(tensor_with(OP_LT, size, first_above_least), 0, codes);
    if (!rules.saturates)
        return where_number(tensor_with(OP_LT, size, LEAST), format->nan, tensor_with(OP_MIN, codes, format->nan));
    return where_number(tensor_exceeds(size, SINGLE_INFINITY), format->nan,
                        tensor_with(OP_MIN, codes, format->largest));
}

// The nearest code, counting on past the largest.
static struct tensor *nearest_code(struct tensor *size, const struct narrow_float *format) {
    int dropped = SINGLE_FRACTION_BITS - format->fraction_bits, rebias = SINGLE_BIAS - format->bias;
    struct tensor *is_odd = tensor_with(OP_AND, tensor_with(OP_SHR, size, dropped), 1);
    struct tensor *normal =
        tensor_with(OP_SUB, tensor_add(size, is_odd), (rebias << SINGLE_FRACTION_BITS) - (1 << (dropped - 1)) + 1);
    // The last place of this sum is a subnormal's, so the addition does the rounding.
    struct tensor *sum = tensor_with(OP_ADD, tensor_reinterpret(size, DTYPE_F32), ldexp(1, 1 - format->bias + dropped));
    struct tensor *subnormal = tensor_with(OP_AND, tensor_reinterpret(sum, DTYPE_U32), 0xff);
    return tensor_where(tensor_with(OP_LT, size, (rebias + 1) << SINGLE_FRACTION_BITS), subnormal,
                        tensor_with(OP_SHR, normal, dropped));
}

static struct tensor *encode_float(struct tensor *x, enum dtype dtype, struct narrow_rules rules) {
    const struct narrow_float *format = dtype_narrow_float(dtype);
    struct tensor *bits = single_bits(x), *size = tensor_with(OP_AND, bits, INT32_MAX);
    if (dtype == DTYPE_F8E8M0)
        return encode_power(size, rules);
    int sign_bit = 1 << (dtype_bits(dtype) - 1);
    struct tensor *sign = tensor_with(OP_AND, tensor_with(OP_SHR, bits, 32 - dtype_bits(dtype)), sign_bit);
    struct tensor *is_nan = tensor_exceeds(size, SINGLE_INFINITY);
    // The code after the largest is infinity or NaN.
    int limit = format->largest + (format->nan && !rules.saturates);
    struct tensor *codes = tensor_with(OP_MIN, nearest_code(size, format), limit);
    // A type with no NaN gives -0 for one, as ONNX's tests expect.
    if (!format->nan)
        return where_number(is_nan, sign_bit, tensor_binary(OP_OR, codes, sign));
    if (format->nan == sign_bit)
        sign = where_number(tensor_with(OP_EQ, codes, 0), 0, sign);
    return tensor_binary(OP_OR, where_number(is_nan, format->nan, codes), sign);
}

struct tensor *tensor_convert(struct tensor *x, enum dtype dtype, struct narrow_rules rules) {
    if (x->dtype == dtype)
        return x;
    x = tensor_decode(x);
    if (!dtype_is_narrow(dtype))
        return tensor_cast(x, dtype);
    struct tensor *codes = dtype_is_float(dtype)
                               ? encode_float(x, dtype, rules)
                               : tensor_with(OP_AND, tensor_cast(x, DTYPE_U8), (1 << dtype_bits(dtype)) - 1);
    return tensor_reinterpret(codes, dtype);
}

static bool has_whole_rows(enum dtype dtype, const struct index_list *shape) {
    return shape->count && shape->items[shape->count - 1]->divisor % (8 / dtype_bits(dtype)) == 0;
}

const struct index_list *tensor_packed_shape(enum dtype dtype, const struct index_list *shape) {
    int per_byte = 8 / dtype_bits(dtype), last = shape->count - 1;
    if (per_byte <= 1)
        return shape;
    if (has_whole_rows(dtype, shape))
        return index_list_replace(shape, last, index_div_by(shape->items[last], per_byte));
    const struct index *bytes = index_ceil_div_by(index_list_product(shape), per_byte);
    return index_list_of(shape->pool, 1, &bytes);
}

struct tensor *tensor_unpack(struct tensor *bytes, enum dtype dtype, const struct index_list *shape) {
    int bits = dtype_bits(dtype);
    if (bits == 8)
        return tensor_reinterpret(bytes, dtype);
    const struct index_list *at = tensor_coordinates(bytes->builder, shape);
    if (!has_whole_rows(dtype, shape))
        at = index_list_append(index_list_empty(at->pool), index_flatten(at, shape));
    const struct index *place = at->items[at->count - 1];
    struct tensor *held =
        tensor_view(bytes, shape, index_list_replace(at, at->count - 1, index_div_by(place, 8 / bits)));
    struct tensor *shift =
        tensor_formula(bytes->builder, DTYPE_U8, shape, index_mul_by(index_mod_by(place, 8 / bits), bits));
    return tensor_reinterpret(tensor_with(OP_AND, tensor_binary(OP_SHR, held, shift), (1 << bits) - 1), dtype);
}

// Each byte is one element of the result, so one thread writes it.
struct tensor *tensor_pack(struct tensor *x) {
    int bits = dtype_bits(x->dtype), per_byte = 8 / bits;
    const struct index_list *shape = tensor_packed_shape(x->dtype, x->shape), *at = index_identity(shape);
    struct tensor *codes = tensor_reinterpret(x, DTYPE_U8), *bytes = NULL;
    if (bits == 8)
        return codes;
    if (!has_whole_rows(x->dtype, x->shape))
        codes = tensor_flatten(codes);
    for (int i = 0; i < per_byte; i++) {
        const struct index *place = index_add_by(index_mul_by(at->items[at->count - 1], per_byte), i);
        struct tensor *part =
            tensor_padded_view(codes, shape, index_list_replace(at, at->count - 1, place), NULL, (union scalar){0});
        bytes = i ? tensor_binary(OP_OR, bytes, tensor_with(OP_SHL, part, i * bits)) : part;
    }
    return bytes;
}
