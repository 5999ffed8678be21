// Integer, bit and predicate instructions, one lane at a time. Sources arrive extended to 64 bits, and results are cut
// to their type afterwards.
#include "emulator/isa/isa.h"

#define INTEGERS "s16|u16|s32|u32|s64|u64"
#define WORDS "s32|u32|s64|u64"
#define BITS "b16|b32|b64"

static uint64_t saturate(const struct form *form, uint64_t value) {
    int64_t wide = (int64_t)value;
    if (!(form->flags & FLAG_SAT))
        return value;
    return (uint64_t)(wide > INT32_MAX ? INT32_MAX : wide < INT32_MIN ? INT32_MIN : wide);
}

static bool is_less(const struct form *form, uint64_t a, uint64_t b) {
    return form_is_signed(form) ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t add(const struct form *form, struct scalars *in) {
    return saturate(form, form->mode == MODE_SUB ? in->a - in->b : in->a + in->b);
}

// Adds or subtracts `b` and a carry, and leaves the new carry in `second`.
static uint64_t chain(const struct form *form, struct scalars *in, uint64_t a, uint64_t b, uint64_t carry) {
    int bits = form_bits(form);
    __uint128_t left = extend(a, bits, false), right = (__uint128_t)extend(b, bits, false) + carry;
    __uint128_t result = form->mode == MODE_SUB ? left - right : left + right;
    in->second = (uint64_t)(result >> bits) & 1;
    return (uint64_t)result;
}

static uint64_t add_with_carry(const struct form *form, struct scalars *in) {
    return chain(form, in, in->a, in->b, in->c);
}

static uint64_t multiply(const struct form *form, struct scalars *in) {
    if (form->mode != MODE_HI)
        return in->a * in->b;
    if (form_is_signed(form))
        return (uint64_t)((__int128_t)(int64_t)in->a * (int64_t)in->b >> form_bits(form));
    return (uint64_t)((__uint128_t)in->a * in->b >> form_bits(form));
}

static uint64_t multiply_add(const struct form *form, struct scalars *in) {
    return saturate(form, multiply(form, in) + in->c);
}

static uint64_t multiply_add_with_carry(const struct form *form, struct scalars *in) {
    return chain(form, in, multiply(form, in), in->c, in->d);
}

static uint64_t multiply_add_24(const struct form *form, struct scalars *in) {
    uint64_t product = extend(in->a, 24, form_is_signed(form)) * extend(in->b, 24, form_is_signed(form));
    return (form->mode == MODE_HI ? product >> 16 : product) + in->c;
}

static uint64_t sum_of_difference(const struct form *form, struct scalars *in) {
    return in->c + (is_less(form, in->a, in->b) ? in->b - in->a : in->a - in->b);
}

// The ISA leaves division by zero to the machine, which gives all ones.
static uint64_t divide(const struct form *form, struct scalars *in) {
    if (!in->b)
        return UINT64_MAX;
    if (!form_is_signed(form))
        return in->a / in->b;
    return in->b == UINT64_MAX ? 0 - in->a : (uint64_t)((int64_t)in->a / (int64_t)in->b);
}

static uint64_t take_remainder(const struct form *form, struct scalars *in) {
    return in->b ? in->a - divide(form, in) * in->b : UINT64_MAX;
}

static uint64_t negate(const struct form *form, struct scalars *in) {
    (void)form;
    return 0 - in->a;
}

static uint64_t absolute(const struct form *form, struct scalars *in) {
    return is_less(form, in->a, 0) ? 0 - in->a : in->a;
}

static uint64_t extreme(const struct form *form, struct scalars *in) {
    uint64_t chosen = is_less(form, in->a, in->b) == (form->mode == MODE_MIN) ? in->a : in->b;
    return form->flags & FLAG_RELU && is_less(form, chosen, 0) ? 0 : chosen;
}

static uint64_t packed(const struct form *form, struct scalars *in) {
    uint64_t result = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        bool is_signed = form_is_signed(form);
        struct scalars half = {extend(in->a >> shift, 16, is_signed), extend(in->b >> shift, 16, is_signed)};
        result |= ((form->mode == MODE_ADD ? add(form, &half) : extreme(form, &half)) & 0xffff) << shift;
    }
    return result;
}

static uint64_t dot_product(const struct form *form, struct scalars *in) {
    int count = form->mode ? 2 : 4, width = 32 / count, first = form->mode == MODE_HI ? 2 : 0;
    uint64_t sum = in->c;
    for (int i = 0; i < count; i++)
        sum += extend(in->a >> i * width, width, form_is_signed(form)) *
               extend(in->b >> (first + i) * 8, 8, form->types[1] == TYPE_S32);
    return sum;
}

uint64_t integer_combine(enum mode mode, uint64_t a, uint64_t b) {
    return mode == MODE_AND ? a & b : mode == MODE_OR ? a | b : mode == MODE_XOR ? a ^ b : a;
}

static uint64_t logic(const struct form *form, struct scalars *in) {
    return integer_combine(form->mode, in->a, in->b);
}

static uint64_t invert(const struct form *form, struct scalars *in) {
    (void)form;
    return ~in->a;
}

static uint64_t is_zero(const struct form *form, struct scalars *in) {
    (void)form;
    return !in->a;
}

static uint64_t look_up_logic(const struct form *form, struct scalars *in) {
    (void)form;
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (in->d >> row & 1)
            result |= (row & 4 ? in->a : ~in->a) & (row & 2 ? in->b : ~in->b) & (row & 1 ? in->c : ~in->c);
    return result;
}

static uint64_t shift_left(const struct form *form, struct scalars *in) {
    (void)form;
    return in->b < 64 ? in->a << in->b : 0;
}

static uint64_t shift_right(const struct form *form, struct scalars *in) {
    if (form_is_signed(form))
        return (uint64_t)((int64_t)in->a >> (in->b < 63 ? in->b : 63));
    return in->b < 64 ? in->a >> in->b : 0;
}

static uint64_t limit_count(const struct form *form, uint64_t count) {
    return !(form->flags & FLAG_CLAMP) ? count & 31 : count < 32 ? count : 32;
}

static uint64_t funnel_shift(const struct form *form, struct scalars *in) {
    uint64_t joined = in->b << 32 | in->a, count = limit_count(form, in->c);
    return form->mode == MODE_LEFT ? joined << count >> 32 : joined >> count;
}

static uint64_t low_ones(uint64_t count) {
    return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

static uint64_t bit_mask(const struct form *form, struct scalars *in) {
    return low_ones(limit_count(form, in->b)) << limit_count(form, in->a);
}

static uint64_t extend_bits(const struct form *form, struct scalars *in) {
    uint64_t count = limit_count(form, in->b);
    return count ? extend(in->a, (int)count, form_is_signed(form)) : 0;
}

static uint64_t extract_field(const struct form *form, struct scalars *in) {
    uint64_t length = in->c & 0xff, field = shift_right(form, &(struct scalars){in->a, in->b & 0xff});
    return length ? extend(field, length < 64 ? (int)length : 64, form_is_signed(form)) : 0;
}

static uint64_t insert_field(const struct form *form, struct scalars *in) {
    (void)form;
    uint64_t start = in->c & 0xff;
    if (start >= 64)
        return in->b;
    uint64_t mask = low_ones(in->d & 0xff) << start;
    return (in->b & ~mask) | (in->a << start & mask);
}

static uint64_t count_ones(const struct form *form, struct scalars *in) {
    (void)form;
    return (uint64_t)__builtin_popcountll(in->a);
}

static uint64_t count_leading_zeros(const struct form *form, struct scalars *in) {
    return (uint64_t)((in->a ? __builtin_clzll(in->a) : 64) - (64 - form_bits(form)));
}

static uint64_t find_top_bit(const struct form *form, struct scalars *in) {
    uint64_t value = is_less(form, in->a, 0) ? ~in->a : in->a;
    if (!value)
        return UINT32_MAX;
    int top = 63 - __builtin_clzll(value);
    return (uint64_t)(form->flags & FLAG_SHIFT_AMOUNT ? form_bits(form) - 1 - top : top);
}

static uint64_t reverse_bits(const struct form *form, struct scalars *in) {
    uint64_t result = 0;
    for (int i = 0; i < form_bits(form); i++)
        result = result << 1 | (in->a >> i & 1);
    return result;
}

// Each mode is four selectors of the generic form, chosen by the low bits of the control.
static uint64_t permute(const struct form *form, struct scalars *in) {
    static const struct {
        enum mode mode;
        uint16_t selectors[4];
    } modes[] = {{MODE_F4E, {0x3210, 0x4321, 0x5432, 0x6543}}, {MODE_B4E, {0x5670, 0x6701, 0x7012, 0x0123}},
                 {MODE_RC8, {0x0000, 0x1111, 0x2222, 0x3333}}, {MODE_ECL, {0x3210, 0x3211, 0x3222, 0x3333}},
                 {MODE_ECR, {0x0000, 0x1110, 0x2210, 0x3210}}, {MODE_RC16, {0x1010, 0x3232, 0x1010, 0x3232}}};
    uint64_t bytes = in->b << 32 | in->a, selector = in->c, result = 0;
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (modes[i].mode == form->mode)
            selector = modes[i].selectors[in->c & 3];
    for (int i = 0; i < 4; i++, selector >>= 4) {
        uint64_t byte = bytes >> 8 * (selector & 7) & 0xff;
        result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static bool holds(const struct form *form, uint64_t a, uint64_t b) {
    switch (form->mode) {
    case MODE_EQ: return a == b;
    case MODE_NE: return a != b;
    case MODE_LT:
    case MODE_LO: return is_less(form, a, b);
    case MODE_LE:
    case MODE_LS: return !is_less(form, b, a);
    case MODE_GT:
    case MODE_HI: return is_less(form, b, a);
    default: return !is_less(form, a, b);
    }
}

static uint64_t compare(const struct form *form, struct scalars *in) {
    bool result = holds(form, in->a, in->b);
    in->second = integer_combine(form->second_mode, !result, in->c);
    return integer_combine(form->second_mode, result, in->c);
}

static uint64_t compare_to_value(const struct form *form, struct scalars *in) {
    struct form on_sources = {.types = {form->types[1]}, .mode = form->mode, .second_mode = form->second_mode};
    return !compare(&on_sources, in) ? 0 : form->types[0] == TYPE_F32 ? 0x3f800000 : UINT32_MAX;
}

#define ORDERINGS "eq|ne|lt|le|gt|ge"

const struct rule integer_rules[] = {
    {"add|sub " INTEGERS, "0 = 0 0", CLASS_INTEGER, add},
    {"add|sub sat s32", "0 = 0 0", CLASS_INTEGER, add},
    {"add|sub cc " WORDS, "0 c = 0 0", CLASS_INTEGER, add_with_carry},
    {"addc|subc cc " WORDS, "0 c = 0 0 c", CLASS_INTEGER, add_with_carry},
    {"addc|subc " WORDS, "0 = 0 0 c", CLASS_INTEGER, add_with_carry},
    {"mul lo|hi " INTEGERS, "0 = 0 0", CLASS_INTEGER, multiply},
    {"mul wide s16|u16|s32|u32", "w = 0 0", CLASS_INTEGER, multiply},
    {"mad lo|hi " INTEGERS, "0 = 0 0 0", CLASS_INTEGER, multiply_add},
    {"mad hi sat s32", "0 = 0 0 0", CLASS_INTEGER, multiply_add},
    {"mad wide s16|u16|s32|u32", "w = 0 0 w", CLASS_INTEGER, multiply_add},
    {"mad lo|hi cc " WORDS, "0 c = 0 0 0", CLASS_INTEGER, multiply_add_with_carry},
    {"madc lo|hi cc " WORDS, "0 c = 0 0 0 c", CLASS_INTEGER, multiply_add_with_carry},
    {"madc lo|hi " WORDS, "0 = 0 0 0 c", CLASS_INTEGER, multiply_add_with_carry},
    {"mul24 lo|hi s32|u32", "0 = 0 0", CLASS_INTEGER, multiply_add_24},
    {"mad24 lo|hi s32|u32", "0 = 0 0 0", CLASS_INTEGER, multiply_add_24},
    {"sad " INTEGERS, "0 = 0 0 0", CLASS_INTEGER, sum_of_difference},
    {"div " INTEGERS, "0 = 0 0", CLASS_SPECIAL, divide},
    {"rem " INTEGERS, "0 = 0 0", CLASS_SPECIAL, take_remainder},
    {"neg s16|s32|s64", "0 = 0", CLASS_INTEGER, negate},
    {"abs s16|s32|s64", "0 = 0", CLASS_INTEGER, absolute},
    {"min|max " INTEGERS, "0 = 0 0", CLASS_INTEGER, extreme},
    {"min|max relu s32", "0 = 0 0", CLASS_INTEGER, extreme, .min_sm = 90},
    {"min|max relu s16x2", "0 = 0 0", CLASS_INTEGER, packed, .min_sm = 90},
    {"add|min|max s16x2|u16x2", "0 = 0 0", CLASS_INTEGER, packed, .min_sm = 90},
    {"dp4a s32|u32 s32|u32", "u = 0 1 u", CLASS_INTEGER, dot_product},
    {"dp2a lo|hi s32|u32 s32|u32", "u = 0 1 u", CLASS_INTEGER, dot_product},
    {"and|or|xor pred|" BITS, "0 = 0 0", CLASS_INTEGER, logic},
    {"not pred|" BITS, "0 = 0", CLASS_INTEGER, invert},
    {"cnot " BITS, "0 = 0", CLASS_INTEGER, is_zero},
    {"lop3 b32", "0 = 0 0 0 i", CLASS_INTEGER, look_up_logic},
    {"shl " BITS, "0 = 0 u", CLASS_INTEGER, shift_left},
    {"shr " BITS "|" INTEGERS, "0 = 0 u", CLASS_INTEGER, shift_right},
    {"shf l|r clamp|wrap b32", "0 = 0 0 u", CLASS_INTEGER, funnel_shift},
    {"bmsk clamp|wrap b32", "0 = 0 0", CLASS_INTEGER, bit_mask},
    {"szext clamp|wrap s32|u32", "0 = 0 u", CLASS_INTEGER, extend_bits},
    {"bfe " WORDS, "0 = 0 u u", CLASS_INTEGER, extract_field},
    {"bfi b32|b64", "0 = 0 0 u u", CLASS_INTEGER, insert_field},
    {"popc b32|b64", "u = 0", CLASS_INTEGER, count_ones},
    {"clz b32|b64", "u = 0", CLASS_INTEGER, count_leading_zeros},
    {"bfind [shiftamt] " WORDS, "u = 0", CLASS_INTEGER, find_top_bit},
    {"brev b32|b64", "0 = 0", CLASS_INTEGER, reverse_bits},
    {"prmt b32 [f4e|b4e|rc8|ecl|ecr|rc16]", "0 = 0 0 0", CLASS_INTEGER, permute},
    {"setp eq|ne " BITS, "p |p = 0 0", CLASS_INTEGER, compare},
    {"setp eq|ne and|or|xor " BITS, "p |p = 0 0 p", CLASS_INTEGER, compare},
    {"setp " ORDERINGS " " INTEGERS, "p |p = 0 0", CLASS_INTEGER, compare},
    {"setp " ORDERINGS " and|or|xor " INTEGERS, "p |p = 0 0 p", CLASS_INTEGER, compare},
    {"setp lo|ls|hi|hs u16|u32|u64", "p |p = 0 0", CLASS_INTEGER, compare},
    {"setp lo|ls|hi|hs and|or|xor u16|u32|u64", "p |p = 0 0 p", CLASS_INTEGER, compare},
    {"set " ORDERINGS " u32|s32|f32 " INTEGERS, "0 = 1 1", CLASS_INTEGER, compare_to_value},
    {0},
};
