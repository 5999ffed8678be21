// Operators that read images at positions that other tensors give.
#include "frontend/tensor/sampling.h"
#include "frontend/torch/importer.h"

static int64_t enumerator(struct torch_node *node, const char *name) {
    int64_t number = torch_required_integer(node, name);
    if (number < 0 || number > 2)
        tensor_fail(node->builder, "its argument \"%s\" must be 0, 1 or 2", name);
    return number;
}

static struct tensor *import_grid_sampler(struct torch_node *node) {
    static const enum resize_filter filters[] = {RESIZE_LINEAR, RESIZE_NEAREST, RESIZE_CUBIC};
    enum resize_filter filter = filters[enumerator(node, "interpolation_mode")];
    return tensor_grid_sample(torch_self(node), torch_tensor(node, "grid"), filter,
                              (enum sample_padding)enumerator(node, "padding_mode"),
                              torch_integer(node, "align_corners", false));
}

static struct tensor *import_affine_grid(struct torch_node *node) {
    return tensor_affine_grid(torch_self(node), torch_sizes(node, "size"), torch_integer(node, "align_corners", false));
}

static struct regions read_regions(struct torch_node *node) {
    struct tensor *list = torch_tensor(node, "rois");
    int64_t height = torch_integer(node, "pooled_height", 0), width = torch_integer(node, "pooled_width", 0);
    return tensor_listed_regions(list, height, width, torch_real(node, "spatial_scale", 1));
}

static struct tensor *import_roi_align(struct torch_node *node) {
    int64_t samples = torch_integer(node, "sampling_ratio", 0);
    return tensor_roi_align(torch_self(node), read_regions(node), OP_ADD, samples > 0 ? samples : 0,
                            torch_integer(node, "aligned", false));
}

static struct tensor *import_roi_pool(struct torch_node *node) {
    return tensor_roi_pool(torch_self(node), read_regions(node));
}

static struct tensor *import_deform_convolution(struct torch_node *node) {
    static const char *const names[2][3] = {{"stride_h", "pad_h", "dilation_h"}, {"stride_w", "pad_w", "dilation_w"}};
    struct window window = {PADDING_GIVEN};
    for (int i = 0; i < 2; i++) {
        int64_t pad = torch_integer(node, names[i][1], 0);
        window.axes[i] =
            (struct window_axis){0, torch_integer(node, names[i][0], 1), torch_integer(node, names[i][2], 1), pad, pad};
    }
    struct tensor *mask = torch_tensor(node, "mask");
    struct deformation deformation = {torch_tensor(node, "weight"),
                                      torch_tensor(node, "offset"),
                                      torch_integer(node, "use_mask", false) ? mask : NULL,
                                      torch_optional(node, "bias"),
                                      torch_integer(node, "groups", 1),
                                      torch_integer(node, "offset_groups", 1)};
    return tensor_deform_convolve(torch_self(node), deformation, window);
}

const struct torch_operator torch_sampling_operators[] = {
    {"affine_grid_generator", import_affine_grid},
    {"grid_sampler grid_sampler_2d grid_sampler_3d", import_grid_sampler},
    {"torchvision.deform_conv2d", import_deform_convolution},
    {"torchvision.roi_align", import_roi_align},
    {"torchvision.roi_pool", import_roi_pool, 0, 0, "Only the first result."},
    {0},
};
