// Checks the conversions against IEEE 754's definitions, and against values worked out from them.
#include "support/dtype.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

struct format {
    enum dtype dtype;
    int fraction_bits, bias;
    unsigned infinity;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
};

static const struct format formats[] = {
    {DTYPE_F16, 10, 15, 0x7c00, f16_to_f32, f16_from_f32},
    {DTYPE_BF16, 7, 127, 0x7f80, bf16_to_f32, bf16_from_f32},
};

// Takes infinity's encoding for the next power of two, which is where rounding places it.
static double decode(const struct format *format, unsigned bits) {
    unsigned one = 1U << format->fraction_bits, exponent = bits / one, fraction = bits % one;
    int scale = (exponent ? (int)exponent : 1) - format->bias - format->fraction_bits;
    return ldexp(exponent ? one + fraction : fraction, scale);
}

static unsigned stored(enum dtype dtype, double value) {
    uint16_t bits = 0;
    scalar_store(dtype, &bits, (union scalar){.real = value});
    return bits;
}

static void every_half_widens_exactly(void **state) {
    (void)state;
    for (const struct format *format = formats; format < formats + 2; format++) {
        for (unsigned bits = 0; bits < 0x8000; bits++) {
            float positive = format->widen((uint16_t)bits), negative = format->widen((uint16_t)(bits | 0x8000));
            assert_true(!signbit(positive) && signbit(negative));
            if (bits > format->infinity) {
                assert_true(isnan(positive) && isnan(negative));
                continue;
            }
            double expected = bits == format->infinity ? INFINITY : decode(format, bits);
            assert_true(positive == expected && negative == -expected);
            assert_int_equal(format->narrow(positive), bits);
            assert_int_equal(format->narrow(negative), bits | 0x8000);
        }
    }
}

static void every_midpoint_rounds_to_even(void **state) {
    (void)state;
    for (const struct format *format = formats; format < formats + 2; format++) {
        for (unsigned below = 0; below < format->infinity; below++) {
            double middle = (decode(format, below) + decode(format, below + 1)) / 2;
            assert_int_equal(format->narrow((float)middle), below + (below & 1));
            assert_int_equal(format->narrow(nextafterf((float)middle, 0)), below);
            assert_int_equal(format->narrow(nextafterf((float)middle, INFINITY)), below + 1);
            // A double this close to a midpoint lands on it in f32, and must not be rounded a second time from there.
            assert_int_equal(stored(format->dtype, nextafter(middle, 0)), below);
            assert_int_equal(stored(format->dtype, -nextafter(middle, INFINITY)), (below + 1) | 0x8000);
        }
        assert_int_equal(stored(format->dtype, DBL_MAX), format->infinity);
        assert_int_equal(stored(format->dtype, DBL_MIN), 0);
        assert_true(dtype_largest(format->dtype) == decode(format, format->infinity - 1));
    }
}

static void a_nan_stays_a_nan(void **state) {
    (void)state;
    const uint32_t nans[] = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff};
    for (size_t i = 0; i < sizeof nans / sizeof nans[0]; i++) {
        float value = 0;
        memcpy(&value, &nans[i], sizeof value);
        assert_true(isnan(f16_to_f32(f16_from_f32(value))));
        assert_true(isnan(bf16_to_f32(bf16_from_f32(value))));
        assert_true(isnan(tf32_round(value)));
    }
}

static void tf32_ties_go_away_from_zero(void **state) {
    (void)state;
    assert_true(tf32_round(0x1.002p0F) == 0x1.004p0F);
    assert_true(tf32_round(-0x1.002p0F) == -0x1.004p0F);
    assert_true(tf32_round(0x1.001ffep0F) == 1);
    assert_true(tf32_round(0x1.ffep3F) == 16);
    assert_true(tf32_round(-INFINITY) == -INFINITY);
}

static void floats_truncate_and_saturate(void **state) {
    (void)state;
    const struct {
        double value;
        enum dtype to;
        int64_t expected;
    } rows[] = {
        {2.9, DTYPE_I32, 2},
        {-2.9, DTYPE_I64, -2},
        {3e9, DTYPE_I32, INT32_MAX},
        {-3e9, DTYPE_I32, INT32_MIN},
        {0x1p63, DTYPE_I64, INT64_MAX},
        {-INFINITY, DTYPE_I64, INT64_MIN},
        {-1, DTYPE_U32, 0},
        {5e9, DTYPE_U32, UINT32_MAX},
        {0x1p63, DTYPE_U64, INT64_MIN},
        {1e30, DTYPE_U64, -1},
        {NAN, DTYPE_I32, 0},
        {200, DTYPE_I8, -56},
        {0.25, DTYPE_BOOL, 1},
        {-0.0, DTYPE_BOOL, 0},
        {NAN, DTYPE_BOOL, 1},
    };
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        union scalar result = scalar_convert((union scalar){.real = rows[i].value}, DTYPE_F64, rows[i].to);
        assert_int_equal(result.integer, rows[i].expected);
    }
}

static union scalar from_integer(int64_t value, enum dtype from, enum dtype to) {
    return scalar_convert((union scalar){.integer = value}, from, to);
}

static void integers_wrap_and_round(void **state) {
    (void)state;
    assert_int_equal(from_integer(-1, DTYPE_I8, DTYPE_U16).integer, 65535);
    assert_int_equal(from_integer(0x180, DTYPE_I32, DTYPE_I8).integer, -128);
    assert_int_equal(from_integer(INT64_C(1) << 32, DTYPE_I64, DTYPE_BOOL).integer, 1);
    assert_true(from_integer(-1, DTYPE_U64, DTYPE_F32).real == 0x1p64);
    assert_true(from_integer(2049, DTYPE_I32, DTYPE_F16).real == 2048);
    assert_true(from_integer(65520, DTYPE_I32, DTYPE_F16).real == INFINITY);
    // Just above a midpoint of f32, by less than a double can hold.
    assert_true(from_integer((INT64_C(1) << 60) + (INT64_C(1) << 36) + 1, DTYPE_I64, DTYPE_F32).real == 0x1.000002p60);
}

static void elements_need_no_alignment(void **state) {
    (void)state;
    unsigned char bytes[] = {7, 0xfe, 0xff, 0xc0, 0x3f, 7};
    assert_int_equal(scalar_load(DTYPE_I16, bytes + 1).integer, -2);
    assert_int_equal(scalar_load(DTYPE_U16, bytes + 1).integer, 65534);
    assert_true(scalar_load(DTYPE_BF16, bytes + 3).real == 1.5);
    scalar_store(DTYPE_F32, bytes + 1, (union scalar){.real = -2.5});
    assert_memory_equal(bytes, "\x07\x00\x00\x20\xc0\x07", sizeof bytes);
}

static void names_and_numbers(void **state) {
    (void)state;
    assert_int_equal(dtype_from_name("bf16,", 4), 16);
    assert_int_equal(dtype_from_name("f16", 2), DTYPE_NONE);
    assert_string_equal(dtype_name((enum dtype)7), "i64");
    assert_false(dtype_is_valid(0) || dtype_is_valid(8) || dtype_is_valid(-1) || dtype_is_valid(INT64_C(1) << 32 | 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_widens_exactly),
        cmocka_unit_test(every_midpoint_rounds_to_even),
        cmocka_unit_test(a_nan_stays_a_nan),
        cmocka_unit_test(tf32_ties_go_away_from_zero),
        cmocka_unit_test(floats_truncate_and_saturate),
        cmocka_unit_test(integers_wrap_and_round),
        cmocka_unit_test(elements_need_no_alignment),
        cmocka_unit_test(names_and_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
