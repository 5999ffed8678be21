// Resampling of a tensor to other sizes.
#ifndef STAIR_FRONTEND_TENSOR_RESIZE_H
#define STAIR_FRONTEND_TENSOR_RESIZE_H

#include "frontend/tensor/tensor.h"

enum resize_filter { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC };
// ROUND_BY_DIRECTION rounds down on an axis that grows, and up on one that shrinks.
enum resize_rounding { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP, ROUND_BY_DIRECTION };
enum resize_grid {
    GRID_HALF_PIXEL,
    GRID_HALF_PIXEL_SYMMETRIC,
    GRID_PYTORCH_HALF_PIXEL,
    GRID_ALIGN_CORNERS,
    GRID_ASYMMETRIC,
    GRID_HALF_PIXEL_FOR_NEAREST,
    GRID_CROP,
};

struct resize {
    enum resize_filter filter;
    enum resize_rounding rounding;
    enum resize_grid grid;
    double cubic_coefficient, outside_value;
    bool exclude_outside, antialias;
    // GRID_ALIGN_CORNERS aligns the last element, and not the end of the unrounded length that a scale gives.
    bool aligns_last_element;
    // Positions are multiples of a rounded step, as in PyTorch, and not quotients, as in ONNX. Their last bits differ,
    // which far along a wide image is a few ten-thousandths of a pixel. For GRID_HALF_PIXEL and GRID_ALIGN_CORNERS.
    bool multiplies_by_step;
    // A NULL size follows from the scale, and a zero scale from the size. With neither, the axis stays.
    struct resize_axis {
        const struct index *size;
        double scale, crop_start, crop_end;
        struct tensor *factor; // An f32 scalar in place of the scale, if only a run can tell it.
    } axes[INDEX_MAX_RANK];
};

struct tensor *tensor_resize(struct tensor *x, const struct resize *resize);

#endif
