// Convolution, pooling and resampling.
#include "frontend/tensor/data_sizes.h"
#include "frontend/tensor/resize.h"
#include "frontend/tensor/windows.h"
#include "frontend/torch/importer.h"

#include <math.h>

// A pooling's variant is its number of spatial axes, with this added if it also gives positions.
enum { RANK_BITS = 7, WITH_POSITIONS = 8 };

// One number for each spatial axis, from a list that may have just one. An empty list means `otherwise`.
static int64_t per_axis(struct torch_node *node, const char *name, int rank, int axis, int64_t otherwise) {
    const struct index_list *list = torch_optional_sizes(node, name);
    if (list && list->count > 1 && list->count != rank)
        tensor_fail(node->builder, "its argument \"%s\" must have %d elements, not %d", name, rank, list->count);
    return list && list->count ? torch_fixed(node, list->items[list->count > 1 ? axis : 0], name) : otherwise;
}

// With `tiles`, the stride is by default the kernel's size.
static struct window read_window(struct torch_node *node, int rank, bool tiles) {
    const struct torch_value *padding = torch_argument(node, "padding");
    bool is_named = padding && padding->kind == TORCH_STRING;
    struct window window = {is_named && torch_choice(node, "padding", "valid|same") ? PADDING_SAME_UPPER
                                                                                    : PADDING_GIVEN,
                            torch_integer(node, "ceil_mode", false) != 0};
    for (int i = 0; i < rank; i++) {
        int64_t size = per_axis(node, "kernel_size", rank, i, 0),
                pad = is_named ? 0 : per_axis(node, "padding", rank, i, 0);
        window.axes[i] = (struct window_axis){
            size, per_axis(node, "stride", rank, i, tiles ? size : 1), per_axis(node, "dilation", rank, i, 1), pad,
            pad,  per_axis(node, "output_padding", rank, i, 0)};
    }
    return window;
}

// The first argument as a batch, which it need not be.
static struct tensor *images(struct torch_node *node, int rank) {
    struct tensor *x = torch_self(node);
    tensor_require_rank(x, rank + 1, rank + 2, "the image");
    return x->rank == rank + 1 ? tensor_unsqueeze(x, 1) : x;
}

static struct tensor *batched_as_given(struct torch_node *node, struct tensor *x) {
    return x && x->rank > torch_self(node)->rank ? tensor_squeeze(x, 1) : x;
}

static struct tensor *import_convolution(struct torch_node *node) {
    struct tensor *weights = torch_tensor(node, "weight");
    tensor_require_rank(weights, 3, WINDOW_MAX_RANK + 2, "the tensor of weights");
    int rank = weights->rank - 2;
    struct tensor *x = (torch_integer(node, "transposed", node->variant)
                            ? tensor_convolve_transposed
                            : tensor_convolve)(images(node, rank), weights, torch_optional(node, "bias"),
                                               read_window(node, rank, false), torch_integer(node, "groups", 1));
    return batched_as_given(node, x);
}

// Each element's position in its own channel.
static struct tensor *positions_in(const struct tensor *x) {
    const struct index_list *plane = index_list_slice(x->shape, 2, x->rank - 2);
    return tensor_broadcast(tensor_formula(x->builder, DTYPE_I64, plane, index_flatten(index_identity(plane), plane)),
                            x->shape);
}

static struct tensor *import_max_pool(struct torch_node *node) {
    struct tensor *x = images(node, node->variant & RANK_BITS);
    struct window window = read_window(node, x->rank - 2, true);
    struct tensor *positions =
        node->variant & WITH_POSITIONS ? tensor_max_pool_positions(x, positions_in(x), &window) : NULL;
    return TORCH_RESULTS(node, batched_as_given(node, tensor_pool(OP_MAX, x, &window)),
                         batched_as_given(node, positions));
}

static struct tensor *import_average_pool(struct torch_node *node) {
    struct tensor *x = images(node, node->variant);
    struct window window = read_window(node, node->variant, true);
    bool counts_padding = torch_integer(node, "count_include_pad", true);
    if (!torch_argument(node, "divisor_override"))
        return batched_as_given(node, tensor_average_pool(x, &window, counts_padding));
    struct tensor *sum = tensor_pool(OP_ADD, tensor_widen(x), &window);
    return batched_as_given(node,
                            tensor_cast(tensor_with(OP_DIV, sum, torch_real(node, "divisor_override", 1)), x->dtype));
}

// Window i of n over an axis of `size` is floor(i * size / n) up to ceil((i + 1) * size / n).
struct adaptive {
    const struct index_list *shape, *at, *guards; // Of a view [batch, channel, windows..., taps...].
    const struct index_list *lengths;
};

static struct adaptive adaptive_windows(struct torch_node *node, const struct tensor *x) {
    const struct index_list *counts = torch_sizes(node, "output_size"), *empty = index_list_empty(node->builder->pool);
    int rank = x->rank - 2;
    struct adaptive windows = {index_list_slice(x->shape, 0, 2), empty, empty, empty};
    if (counts->count == 1)
        counts = index_list_of(counts->pool, rank,
                               (const struct index *[]){counts->items[0], counts->items[0], counts->items[0]});
    if (counts->count != rank)
        tensor_fail(node->builder, "its argument \"output_size\" must have %d elements, not %d", rank, counts->count);
    windows.shape = index_list_join(windows.shape, counts);
    for (int i = 0; i < rank; i++) {
        const struct index *size = x->sizes[2 + i], *count = counts->items[i];
        tensor_require(node->builder, index_add_by(count, -1), "the output must not be empty");
        const struct index *shortest = index_div(size, count);
        windows.shape =
            index_list_append(windows.shape, index_add_by(shortest, index_mul(shortest, count) == size ? 0 : 2));
    }
    const struct index_list *axes = tensor_coordinates(node->builder, windows.shape);
    windows.at = index_list_slice(axes, 0, 2);
    for (int i = 0; i < rank; i++) {
        const struct index *size = x->sizes[2 + i], *count = counts->items[i],
                           *scaled = index_mul(axes->items[2 + i], size);
        const struct index *start = index_div(scaled, count), *tap = axes->items[2 + rank + i];
        const struct index *length =
            index_sub(index_div(index_add_by(index_add(index_add(scaled, size), count), -1), count), start);
        windows.at = index_list_append(windows.at, index_add(start, tap));
        windows.guards = index_guard(windows.guards, index_less(tap, length));
        windows.lengths = index_list_append(windows.lengths, length);
    }
    return windows;
}

static struct tensor *import_adaptive_average_pool(struct torch_node *node) {
    struct tensor *x = images(node, node->variant);
    tensor_require_float(x);
    struct adaptive windows = adaptive_windows(node, x);
    if (index_is(index_list_product(index_list_slice(windows.shape, 2, node->variant)), 1))
        return batched_as_given(node, tensor_mean(x, tensor_axes_from(x, 2)));
    struct tensor *all =
        tensor_padded_view(tensor_widen(x), windows.shape, windows.at, windows.guards, (union scalar){0});
    axis_set taps = tensor_axes_from(all, x->rank);
    struct tensor *sum = tensor_squeeze(tensor_reduce(OP_ADD, all, taps), taps), *count = tensor_number(sum, 1);
    for (int i = 0; i < node->variant; i++)
        count = tensor_mul(count, tensor_formula(node->builder, sum->dtype, sum->shape, windows.lengths->items[i]));
    return batched_as_given(node, tensor_cast(tensor_div(sum, count), x->dtype));
}

static struct tensor *import_adaptive_max_pool(struct torch_node *node) {
    struct tensor *x = images(node, node->variant);
    tensor_require_float(x);
    struct adaptive windows = adaptive_windows(node, x);
    struct tensor *all = tensor_padded_view(tensor_widen(x), windows.shape, windows.at, windows.guards,
                                            (union scalar){.real = -INFINITY});
    struct tensor *places = tensor_padded_view(positions_in(x), windows.shape, windows.at, windows.guards,
                                               (union scalar){.integer = INT64_MAX});
    axis_set taps = tensor_axes_from(all, x->rank);
    struct tensor *largest = tensor_reduce(OP_MAX, all, taps);
    return TORCH_RESULTS(node, batched_as_given(node, tensor_cast(tensor_squeeze(largest, taps), x->dtype)),
                         batched_as_given(node, tensor_place_of_largest(all, places, taps)));
}

// Where each window starts along one axis, as [batch, channel, windows]. `phase` is in [0, 1).
static struct tensor *fractional_starts(struct tensor *phase, const struct index *room, const struct index *count) {
    struct tensor_builder *builder = phase->builder;
    tensor_require(builder, index_sub(index_add_by(room, 1), count), "the windows must fit in the image");
    struct tensor *at = tensor_iota(builder, phase->dtype, index_list_of(builder->pool, 1, &count), 0);
    struct tensor *end = tensor_of_size(builder, at->dtype, room),
                  *last = tensor_of_size(builder, at->dtype, index_add_by(count, -1));
    struct tensor *step = tensor_div(end, last);
    struct tensor *starts =
        tensor_sub(torch_truncate(tensor_mul(tensor_add(at, phase), step)), torch_truncate(tensor_mul(phase, step)));
    starts = tensor_cast(tensor_where(tensor_binary(OP_LT, at, last), starts, end), DTYPE_I64);
    return tensor_checked(starts, index_add_by(room, 1), FROM_START);
}

static struct tensor *import_fractional_pool(struct torch_node *node) {
    int rank = node->variant;
    struct tensor *x = images(node, rank), *phases = tensor_widen(torch_tensor(node, "random_samples"));
    tensor_require_rank(phases, 3, 3, "the tensor of random samples");
    phases = torch_narrow(phases, 0, index_constant(node->builder->pool, 0), x->sizes[0]);
    struct tensor *places = tensor_of_size(node->builder, DTYPE_I64, index_constant(node->builder->pool, 0));
    // The places are [batch, channel, windows..., taps...]. In two dimensions, the width's sample comes first.
    for (int i = 0; i < rank; i++) {
        const struct index *taps = index_constant(node->builder->pool, per_axis(node, "kernel_size", rank, i, 1));
        const struct index *count = index_constant(taps->pool, per_axis(node, "output_size", rank, i, 1));
        struct tensor *phase =
            torch_narrow(phases, 2, index_constant(taps->pool, rank == 2 ? 1 - i : i), index_constant(taps->pool, 1));
        struct tensor *at =
            tensor_add(tensor_unsqueeze(fractional_starts(phase, index_sub(x->sizes[2 + i], taps), count), 1U << 3),
                       tensor_iota(node->builder, DTYPE_I64, index_list_of(taps->pool, 1, &taps), 0));
        at = tensor_unsqueeze(at, ((1U << 2 * rank) - 1 - (1U << i) - (1U << (rank + i))) << 2);
        places = tensor_add(tensor_mul(places, tensor_of_size(node->builder, DTYPE_I64, x->sizes[2 + i])), at);
    }
    axis_set taps = tensor_axes_from(places, x->rank);
    struct tensor *planes = tensor_merge_axes(tensor_widen(x), 2, rank);
    struct tensor *all =
        tensor_reshape(tensor_take_along(planes, tensor_merge_axes(places, 2, 2 * rank), 2), places->shape);
    struct tensor *largest = tensor_cast(tensor_squeeze(tensor_reduce(OP_MAX, all, taps), taps), x->dtype);
    return TORCH_RESULTS(node, batched_as_given(node, largest),
                         batched_as_given(node, tensor_place_of_largest(all, places, taps)));
}

// [batch, channel * taps, windows]
static struct tensor *import_image_to_columns(struct torch_node *node) {
    struct window window = read_window(node, 2, false);
    struct tensor *x = tensor_windows(OP_ADD, images(node, 2), &window);
    x = tensor_merge_axes(tensor_move_axis(tensor_merge_axes(x, 2, 2), 2, 4), 1, 3);
    return torch_self(node)->rank == 3 ? tensor_squeeze(x, 1) : x;
}

static struct tensor *import_columns_to_image(struct torch_node *node) {
    struct window window = read_window(node, 2, false);
    return tensor_squeeze(tensor_overlap_add(images(node, 1), torch_sizes(node, "output_size"), &window),
                          torch_self(node)->rank == 2);
}

// The scale that was given for a spatial axis, or 0.
static double given_scale(struct torch_node *node, int rank, int axis) {
    static const char *const names[] = {"scales_d", "scales_h", "scales_w"};
    const struct torch_value *factors = torch_list(node, "scale_factors");
    if (factors && (factors->count != rank || !factors->items[axis].tensor))
        tensor_fail(node->builder, "it needs a scale for each of its %d spatial axes", rank);
    double scale = factors ? tensor_to_real(factors->items[axis].tensor, "a scale")
                           : torch_real(node, rank == 1 ? "scales" : names[3 - rank + axis], 0);
    if (!(scale >= 0) || isinf(scale) || (factors && scale == 0))
        tensor_fail(node->builder, "a scale must be positive, not %g", scale);
    return scale;
}

static struct resize_axis resized_axis(struct torch_node *node, const struct tensor *x, int axis) {
    const struct index_list *sizes = torch_optional_sizes(node, "output_size");
    double scale = given_scale(node, x->rank - 2, axis - 2);
    if (sizes ? sizes->count != x->rank - 2 : scale == 0)
        tensor_fail(node->builder, "it needs a size or a scale for each of its %d spatial axes", x->rank - 2);
    struct tensor *scaled = tensor_with(OP_MUL, tensor_of_size(node->builder, DTYPE_F64, x->sizes[axis]), scale);
    const struct index *size =
        sizes ? sizes->items[axis - 2] : tensor_to_size(tensor_cast(scaled, DTYPE_I64), NULL, "a size times its scale");
    tensor_require(node->builder, index_add_by(index_min(size, x->sizes[axis]), -1),
                   "neither the image nor the result may be empty");
    return (struct resize_axis){size, scale};
}

// PyTorch multiplies by a rounded step where ONNX divides by the scale, and at a tie that picks another pixel.
static struct tensor *import_nearest(struct torch_node *node) {
    struct tensor_builder *builder = node->builder;
    struct tensor *x = torch_self(node);
    tensor_require_rank(x, 3, 5, "the image");
    for (int axis = 2; axis < x->rank; axis++) {
        struct resize resize = {RESIZE_NEAREST, ROUND_DOWN, GRID_ASYMMETRIC};
        struct resize_axis given = resize.axes[axis] = resized_axis(node, x, axis);
        const struct index *ratio = index_div(given.size, x->sizes[axis]);
        // An image that keeps or doubles its size is repeated, whatever scale led to that.
        bool ignores_scale = given.scale == 0 || (!node->variant && x->rank == 4 && ratio->constant <= 2);
        if (index_is_constant(ratio) && index_mul(ratio, x->sizes[axis]) == given.size &&
            (ignores_scale || given.scale == (double)ratio->constant)) {
            resize.axes[axis].scale = 0;
            x = tensor_resize(x, &resize);
            continue;
        }
        struct tensor *length = tensor_of_size(builder, DTYPE_F32, x->sizes[axis]);
        struct tensor *step = given.scale != 0 ? tensor_number(length, 1 / given.scale)
                                               : tensor_div(length, tensor_of_size(builder, DTYPE_F32, given.size));
        struct tensor *at = tensor_iota(builder, DTYPE_F32, index_list_of(builder->pool, 1, &given.size), 0);
        at = tensor_mul(node->variant ? tensor_with(OP_ADD, at, 0.5) : at, step);
        x = tensor_take(x, tensor_cast(tensor_binary(OP_MIN, at, tensor_with(OP_SUB, length, 1)), DTYPE_U32), axis);
    }
    return x;
}

enum { ANTIALIASED = 8 };

static struct tensor *import_interpolate(struct torch_node *node) {
    struct tensor *x = torch_self(node);
    tensor_require_rank(x, 3, 5, "the image");
    bool aligns = torch_integer(node, "align_corners", false), antialias = node->variant & ANTIALIASED;
    if (aligns && antialias)
        tensor_fail(node->builder, "antialiasing with align_corners is not supported");
    struct resize resize = {(enum resize_filter)(node->variant & ~ANTIALIASED),
                            .grid = aligns ? GRID_ALIGN_CORNERS : GRID_HALF_PIXEL,
                            .cubic_coefficient = antialias ? -0.5 : -0.75,
                            .exclude_outside = antialias,
                            .antialias = antialias,
                            .multiplies_by_step = true};
    for (int axis = 2; axis < x->rank; axis++) {
        resize.axes[axis] = resized_axis(node, x, axis);
        // Except in plain bicubic, an axis that keeps its size is copied, whatever scale led to that.
        if (resize.axes[axis].size == x->sizes[axis] && node->variant != RESIZE_CUBIC)
            resize.axes[axis].scale = 0;
    }
    return tensor_resize(x, &resize);
}

const struct torch_operator torch_window_operators[] = {
    {"adaptive_avg_pool1d", import_adaptive_average_pool, 1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", import_adaptive_average_pool, 2},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", import_adaptive_average_pool, 3},
    {"adaptive_max_pool1d", import_adaptive_max_pool, 1},
    {"adaptive_max_pool2d", import_adaptive_max_pool, 2},
    {"adaptive_max_pool3d", import_adaptive_max_pool, 3},
    {"avg_pool1d", import_average_pool, 1},
    {"avg_pool2d", import_average_pool, 2},
    {"avg_pool3d", import_average_pool, 3},
    {"col2im", import_columns_to_image},
    {"conv1d conv2d conv3d convolution _convolution", import_convolution, false, TORCH_AUTOCAST},
    {"conv_transpose1d conv_transpose2d conv_transpose3d", import_convolution, true, TORCH_AUTOCAST},
    {"fractional_max_pool2d", import_fractional_pool, 2},
    {"fractional_max_pool3d", import_fractional_pool, 3},
    {"im2col", import_image_to_columns},
    {"max_pool1d", import_max_pool, 1},
    {"max_pool1d_with_indices", import_max_pool, 1 | WITH_POSITIONS},
    {"max_pool2d", import_max_pool, 2},
    {"max_pool2d_with_indices", import_max_pool, 2 | WITH_POSITIONS},
    {"max_pool3d", import_max_pool, 3},
    {"max_pool3d_with_indices", import_max_pool, 3 | WITH_POSITIONS},
    {"upsample_bicubic2d", import_interpolate, RESIZE_CUBIC},
    {"_upsample_bicubic2d_aa", import_interpolate, RESIZE_CUBIC | ANTIALIASED, 0, "Not with `align_corners`."},
    {"_upsample_bilinear2d_aa", import_interpolate, RESIZE_LINEAR | ANTIALIASED, 0, "Not with `align_corners`."},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", import_interpolate, RESIZE_LINEAR},
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", import_nearest, false},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", import_nearest, true},
    {0},
};
