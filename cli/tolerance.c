// Compares an output with its expected value.
#include "cli/tolerance.h"

#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static struct tolerance default_tolerance(enum dtype dtype) {
    // Neighbouring values of a narrow float differ by more than any sensible tolerance.
    if (dtype_is_narrow(dtype))
        return (struct tolerance){0, 0};
    switch (dtype) {
    case DTYPE_F64: return (struct tolerance){1e-7, 1e-9};
    case DTYPE_F16: return (struct tolerance){1e-2, 1e-2};
    case DTYPE_BF16: return (struct tolerance){4e-2, 4e-2};
    default: return (struct tolerance){1e-3, 1e-5};
    }
}

struct difference {
    size_t mismatches, worst;
    // The worst element's error as a multiple of what it is allowed.
    double worst_excess;
    // These are wider than a double so that squares of large doubles stay finite.
    long double error_squares, expected_squares;
};

static void add_element(struct difference *difference, size_t index, double excess, bool is_mismatch) {
    difference->mismatches += is_mismatch;
    if (excess > difference->worst_excess || (is_mismatch && difference->mismatches == 1)) {
        difference->worst = index;
        difference->worst_excess = excess;
    }
}

static struct difference measure(const struct host_tensor *actual, const struct host_tensor *expected,
                                 struct tolerance tolerance, bool checks_elements) {
    struct difference difference = {0};
    for (size_t i = 0; i < actual->count; i++) {
        union scalar got = host_tensor_element(actual, i), wanted = host_tensor_element(expected, i);
        double value = scalar_to_double(got, actual->dtype), reference = scalar_to_double(wanted, actual->dtype);
        double distance = fabs(value - reference);
        if (!dtype_is_float(actual->dtype)) {
            add_element(&difference, i, distance, got.integer != wanted.integer);
        } else if (!isfinite(value) || !isfinite(reference)) {
            if (value != reference && !(isnan(value) && isnan(reference)))
                add_element(&difference, i, INFINITY, true);
        } else {
            double allowed = checks_elements ? tolerance.absolute + tolerance.relative * fabs(reference) : 1;
            add_element(&difference, i, distance > 0 ? distance / allowed : 0, checks_elements && distance > allowed);
            difference.error_squares += (long double)distance * distance;
            difference.expected_squares += (long double)reference * reference;
        }
    }
    return difference;
}

static void put_value(struct text *text, const struct host_tensor *tensor, size_t index) {
    union scalar value = host_tensor_element(tensor, index);
    if (dtype_is_float(tensor->dtype))
        text_format(text, "%.*g", tensor->dtype == DTYPE_F64 ? 17 : 9, value.real);
    else if (tensor->dtype == DTYPE_U64)
        text_format(text, "%" PRIu64, (uint64_t)value.integer);
    else
        text_format(text, "%" PRId64, value.integer);
}

static const char *describe_element(struct arena *arena, const struct host_tensor *actual,
                                    const struct host_tensor *expected, size_t index) {
    struct text text = {.arena = arena};
    text_put(&text, "the worst element is [");
    size_t position[HOST_TENSOR_MAX_RANK] = {0}, rest = index;
    for (int axis = actual->rank - 1; axis >= 0; axis--) {
        position[axis] = rest % (size_t)actual->shape[axis];
        rest /= (size_t)actual->shape[axis];
    }
    for (int axis = 0; axis < actual->rank; axis++)
        text_format(&text, "%s%zu", axis ? ", " : "", position[axis]);
    text_put(&text, "]: got ");
    put_value(&text, actual, index);
    text_put(&text, ", expected ");
    put_value(&text, expected, index);
    return text_string(&text);
}

bool compare_tensors(struct arena *arena, const struct host_tensor *actual, const struct host_tensor *expected,
                     struct tolerance tolerance, double *worst_l2, struct error *error) {
    if (actual->dtype != expected->dtype || actual->rank != expected->rank ||
        memcmp(actual->shape, expected->shape, (size_t)actual->rank * sizeof(int64_t)) != 0)
        return error_set(error, "got %s, expected %s", host_tensor_type_text(arena, actual),
                         host_tensor_type_text(arena, expected));
    bool checks_elements = tolerance.relative_l2 < 0 || tolerance.relative >= 0 || tolerance.absolute >= 0;
    if (tolerance.relative < 0)
        tolerance.relative = default_tolerance(actual->dtype).relative;
    if (tolerance.absolute < 0)
        tolerance.absolute = default_tolerance(actual->dtype).absolute;

    struct difference difference = measure(actual, expected, tolerance, checks_elements);
    double l2 =
        difference.error_squares > 0 ? (double)sqrtl(difference.error_squares / difference.expected_squares) : 0;
    *worst_l2 = fmax(*worst_l2, l2);
    if (difference.mismatches > 0) {
        const char *bounds = "";
        if (dtype_is_float(actual->dtype) && checks_elements)
            bounds = arena_format(arena, " (rtol %g, atol %g; relative L2 error %.3g)", tolerance.relative,
                                  tolerance.absolute, l2);
        return error_set(error, "%zu of %zu elements differ%s; %s", difference.mismatches, actual->count, bounds,
                         describe_element(arena, actual, expected, difference.worst));
    }
    if (tolerance.relative_l2 >= 0 && l2 > tolerance.relative_l2)
        return error_set(error, "the relative L2 error %.3g is above %g; %s", l2, tolerance.relative_l2,
                         describe_element(arena, actual, expected, difference.worst));
    return true;
}
