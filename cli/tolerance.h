// Compares an output with its expected value.
#ifndef STAIR_CLI_TOLERANCE_H
#define STAIR_CLI_TOLERANCE_H

#include "cli/tensor/tensor.h"

// A negative bound was not given. Elements are compared unless only `relative_l2` was; a missing `relative` or
// `absolute` then follows the element type. Integers and bools must always be equal.
struct tolerance {
    double relative, absolute, relative_l2;
};

// NaN equals NaN, and an infinity only itself. A mismatch's message names the worst element. Raises `*worst_l2` to this
// pair's relative L2 error.
bool compare_tensors(struct arena *arena, const struct host_tensor *actual, const struct host_tensor *expected,
                     struct tolerance tolerance, double *worst_l2, struct error *error);

#endif
