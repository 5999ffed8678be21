// Pools regions of images, as a reduction of [region, channel, bin row, bin column, sample row, sample column].
#include "frontend/tensor/control.h"
#include "frontend/tensor/sampling.h"

enum { BINS = 2, SAMPLES = 4, RANK = 6, SAMPLE_AXES = 3 << SAMPLES, MOST_BINS = 1 << 20 };

struct regions tensor_listed_regions(struct tensor *list, int64_t height, int64_t width, double scale) {
    struct index_pool *pool = list->builder->pool;
    tensor_require_rank(list, 2, 2, "the list of regions");
    tensor_require_equal(list->builder, list->sizes[1], index_constant(pool, 5), "the numbers for each region and 5");
    return (struct regions){tensor_narrow(list, 1, index_constant(pool, 1), index_constant(pool, 4)),
                            tensor_component(list, 0), height, width, scale};
}

static struct sampler start_sampler(struct tensor *x, const struct regions *regions) {
    struct tensor_builder *builder = x->builder;
    tensor_require_float(x);
    tensor_require_float(regions->boxes);
    tensor_require_rank(x, 4, 4, "the image");
    tensor_require_rank(regions->boxes, 2, 2, "the list of regions");
    tensor_require_rank(regions->images, 1, 1, "the list of the regions' images");
    const struct index *count = regions->boxes->sizes[0];
    tensor_require_equal(builder, regions->boxes->sizes[1], index_constant(builder->pool, 4),
                         "the coordinates of a region and 4");
    tensor_require_equal(builder, regions->images->sizes[0], count, "the numbers of regions and of their images");
    if (regions->height < 1 || regions->width < 1 || regions->height > MOST_BINS || regions->width > MOST_BINS)
        tensor_fail(builder, "the pooled height and width must be from 1 to %d", MOST_BINS);
    const struct index_list *shape =
        index_list_of_numbers(builder->pool, RANK, (int64_t[]){0, 0, regions->height, regions->width, 1, 1});
    struct tensor *images =
        dtype_is_integer(regions->images->dtype) ? regions->images : tensor_cast(regions->images, DTYPE_I32);
    images = tensor_cast(tensor_checked(images, x->sizes[0], FROM_START), DTYPE_I32);
    return (struct sampler){x, index_list_replace(index_list_replace(shape, 0, count), 1, x->sizes[1]),
                            .images = tensor_unsqueeze(images, (1U << RANK) - 2), .padding = SAMPLE_BORDER};
}

// The near (0) or far (1) edge of each region along the spatial axis `axis`.
static struct tensor *edge(const struct regions *regions, int axis, int far) {
    struct tensor *column = tensor_widen(tensor_component(regions->boxes, 2 * far + 1 - axis));
    return tensor_with(OP_MUL, tensor_unsqueeze(column, (1U << RANK) - 2), regions->scale);
}

// The coordinate on one axis of the sampler's shape.
static struct tensor *counter(const struct sampler *sampler, enum dtype dtype, int axis) {
    struct tensor_builder *builder = sampler->x->builder;
    const struct index_list *ones = index_list_of_numbers(builder->pool, RANK, (int64_t[]){1, 1, 1, 1, 1, 1});
    return tensor_iota(builder, dtype, index_list_replace(ones, axis, sampler->shape->items[axis]), axis);
}

// Room for the most samples that any bin wants, up to `bound`. A run waits for it, which costs far less than the bound.
static const struct index *room_for(struct tensor *wanted, const struct index *bound) {
    struct tensor *counts = tensor_cast(wanted, DTYPE_I32);
    struct tensor *most = tensor_with(OP_MAX, tensor_reduce(OP_MAX, counts, tensor_axes_from(counts, 0)), 1);
    most = tensor_binary(OP_MIN, tensor_cast(most, DTYPE_I64), tensor_of_size(most->builder, DTYPE_I64, bound));
    return tensor_measure(most, bound, "samples");
}

// Along one axis, the weight of each of the two pixels that a sample touches. Samples beyond a bin's own repeat its
// last. With `averages` they have no weight, and the others share it.
static struct tensor *place_taps(struct sampler *sampler, const struct regions *regions, int axis, int64_t samples,
                                 bool half_pixel, bool averages) {
    struct tensor_builder *builder = sampler->x->builder;
    const struct index *size = sampler->x->sizes[2 + axis], *room = index_constant(builder->pool, samples);
    struct tensor *start = tensor_with(OP_SUB, edge(regions, axis, 0), half_pixel ? 0.5 : 0);
    struct tensor *extent = tensor_sub(tensor_with(OP_SUB, edge(regions, axis, 1), half_pixel ? 0.5 : 0), start);
    struct tensor *bin = tensor_with(OP_DIV, half_pixel ? extent : tensor_with(OP_MAX, extent, 1),
                                     (double)(axis ? regions->width : regions->height));
    start = tensor_add(start, tensor_mul(counter(sampler, bin->dtype, BINS + axis), bin));
    struct tensor *count =
        samples ? tensor_number(bin, (double)samples) : tensor_with(OP_MAX, tensor_unary(OP_CEIL, bin), 0);
    struct tensor *skipped = tensor_number(start, 0), *length = tensor_of_size(builder, bin->dtype, size);
    if (!samples) {
        // A region may be any size, but its samples are over half a pixel apart and are zero off the image. So those
        // from just before the image to just after it are enough.
        struct tensor *before = tensor_div(tensor_mul(tensor_with(OP_ADD, start, 1), count), tensor_unary(OP_NEG, bin));
        skipped = tensor_binary(OP_MIN, tensor_unary(OP_FLOOR, before), count);
        skipped = tensor_with(OP_MAX, tensor_with(OP_SUB, skipped, 1), 0);
        room = room_for(count, index_add_by(index_mul_by(size, 2), 8));
    }
    sampler->shape = index_list_replace(sampler->shape, SAMPLES + axis, index_mul_by(room, 2));
    struct tensor *tap = counter(sampler, DTYPE_U32, SAMPLES + axis);
    struct tensor *number = tensor_add(skipped, tensor_cast(tensor_with(OP_SHR, tap, 1), bin->dtype));
    struct tensor *middle = tensor_with(OP_ADD, tensor_binary(OP_MIN, number, tensor_with(OP_SUB, count, 1)), 0.5);
    struct tensor *at = tensor_add(start, tensor_div(tensor_mul(middle, bin), count));
    struct tensor *counts =
        tensor_binary(OP_AND, tensor_binary(OP_LE, tensor_number(at, -1), at), tensor_binary(OP_LE, at, length));
    counts = tensor_binary(OP_AND, counts, tensor_binary(OP_LT, averages ? number : tensor_number(count, 0), count));
    at = tensor_binary(OP_MIN, tensor_with(OP_MAX, at, 0), tensor_with(OP_SUB, length, 1));
    sampler->positions[axis] =
        tensor_add(tensor_unary(OP_FLOOR, at), tensor_cast(tensor_with(OP_AND, tap, 1), at->dtype));
    struct tensor *weights =
        tensor_sub(tensor_number(at, 1), tensor_unary(OP_ABS, tensor_sub(sampler->positions[axis], at)));
    weights = tensor_where(counts, weights, tensor_number(weights, 0));
    return averages ? tensor_div(weights, tensor_with(OP_MAX, count, 1)) : weights;
}

struct tensor *tensor_roi_align(struct tensor *x, struct regions regions, enum ir_op combine, int64_t samples,
                                bool half_pixel) {
    struct sampler sampler = start_sampler(x, &regions);
    struct tensor *taps[2];
    for (int axis = 0; axis < 2; axis++)
        taps[axis] = place_taps(&sampler, &regions, axis, samples < 0 ? 0 : samples, half_pixel, combine == OP_ADD);
    sampler.channel = tensor_coordinates(x->builder, sampler.shape)->items[1];
    struct tensor *values = tensor_widen(sampler_read(&sampler)), *weight = tensor_number(values, 1);
    // Each axis is broadcast on its own, so that nothing with both axes' taps is worth storing.
    for (int axis = 0; axis < 2; axis++)
        weight = tensor_mul(weight, tensor_cast(taps[axis], values->dtype));
    values = tensor_where(tensor_with(OP_EQ, weight, 0), weight, tensor_mul(values, weight));
    values = tensor_reduce(combine, values, SAMPLE_AXES);
    return tensor_cast(tensor_squeeze(values, SAMPLE_AXES), x->dtype);
}

// Ties go away from zero.
static struct tensor *round_edge(struct tensor *at) {
    struct tensor *size = tensor_unary(OP_FLOOR, tensor_with(OP_ADD, tensor_unary(OP_ABS, at), 0.5));
    return tensor_where(tensor_with(OP_LT, at, 0), tensor_unary(OP_NEG, size), size);
}

struct tensor *tensor_roi_pool(struct tensor *x, struct regions regions) {
    struct sampler sampler = start_sampler(x, &regions);
    struct tensor *is_empty[2];
    for (int axis = 0; axis < 2; axis++) {
        struct tensor *start = round_edge(edge(&regions, axis, 0)), *ends[2];
        struct tensor *extent = tensor_with(OP_ADD, tensor_sub(round_edge(edge(&regions, axis, 1)), start), 1);
        struct tensor *bin =
            tensor_with(OP_DIV, tensor_with(OP_MAX, extent, 1), (double)(axis ? regions.width : regions.height));
        for (int far = 0; far < 2; far++) {
            struct tensor *at = tensor_mul(tensor_with(OP_ADD, counter(&sampler, bin->dtype, BINS + axis), far), bin);
            at = tensor_with(OP_MAX, tensor_add(tensor_unary(far ? OP_CEIL : OP_FLOOR, at), start), 0);
            ends[far] = tensor_binary(OP_MIN, at, tensor_of_size(x->builder, at->dtype, x->sizes[2 + axis]));
        }
        sampler.shape = index_list_replace(sampler.shape, SAMPLES + axis,
                                           room_for(tensor_sub(ends[1], ends[0]), x->sizes[2 + axis]));
        // Samples beyond a bin's own repeat its last.
        sampler.positions[axis] =
            tensor_binary(OP_MIN, tensor_add(ends[0], counter(&sampler, bin->dtype, SAMPLES + axis)),
                          tensor_with(OP_SUB, ends[1], 1));
        is_empty[axis] = tensor_binary(OP_LE, ends[1], ends[0]);
    }
    sampler.channel = tensor_coordinates(x->builder, sampler.shape)->items[1];
    struct tensor *largest = tensor_reduce(OP_MAX, sampler_read(&sampler), SAMPLE_AXES);
    largest = tensor_where(tensor_binary(OP_OR, is_empty[0], is_empty[1]), tensor_number(largest, 0), largest);
    return tensor_squeeze(largest, SAMPLE_AXES);
}
