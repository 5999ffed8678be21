// Fourier transforms. A last axis of 1 or 2 holds the real part, and the imaginary part if there is one.
#ifndef STAIR_FRONTEND_TENSOR_FOURIER_H
#define STAIR_FRONTEND_TENSOR_FOURIER_H

#include "frontend/tensor/tensor.h"

// The signal is cropped or padded to `length`, which may be NULL. A one-sided spectrum is the first half of a real
// signal's. The inverse divides by the length.
struct tensor *tensor_fourier(struct tensor *x, int axis, const struct index *length, bool inverse, bool one_sided);
// [batch, samples, parts] -> [batch, frames, bins, 2]. `window` may be NULL.
struct tensor *tensor_short_time_fourier(struct tensor *x, struct tensor *window, const struct index *length,
                                         int64_t step, bool one_sided);
// The sum of coefficients[k] * cos(2 pi k n / period), where the period is `size`, or else one less.
struct tensor *tensor_cosine_window(struct tensor_builder *builder, enum dtype dtype, const struct index *size,
                                    bool periodic, const double coefficients[3]);

#endif
