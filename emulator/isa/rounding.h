// Conversions to and from every floating-point format, exactly rounded in every mode.
#ifndef STAIR_EMULATOR_ISA_ROUNDING_H
#define STAIR_EMULATOR_ISA_ROUNDING_H

#include "emulator/ptx/form.h"

// `type` is a scalar type. A tf32 loses the bits below its own, as it does in an MMA.
double real_value(enum ptx_type type, uint64_t bits);
// Any NaN becomes the GPU's canonical one.
uint64_t real_bits(enum ptx_type type, double value, enum rounding rounding);
uint64_t real_from_integer(enum ptx_type type, bool negative, uint64_t magnitude, enum rounding rounding);
double real_largest(enum ptx_type type);
// Turns a subnormal into a zero of the same sign.
uint64_t real_flush(enum ptx_type type, uint64_t bits);
// Applies a form's .ftz, .sat and .relu to a result.
uint64_t real_finish(const struct form *form, enum ptx_type type, uint64_t bits);

#endif
