// Losses, which models use to score their own outputs.
#include "frontend/tensor/tensor.h"

struct tensor *tensor_likelihood_loss(struct tensor *log_probabilities, struct tensor *targets, struct tensor *weights,
                                      const int64_t *ignored, enum loss_reduction reduction) {
    struct tensor_builder *builder = targets->builder;
    tensor_require_float(log_probabilities);
    tensor_require_rank(log_probabilities, 2, INDEX_MAX_RANK, "the tensor of scores");
    int rank = log_probabilities->rank - 1;
    tensor_require_rank(targets, rank, rank, "the tensor of targets");
    for (int i = 0; i < rank; i++)
        tensor_require_equal(builder, targets->sizes[i], log_probabilities->sizes[i + (i > 0)],
                             "the sizes of the targets and of the scores");
    struct tensor *counts = tensor_splat(builder, DTYPE_BOOL, targets->shape, (union scalar){.integer = 1});
    if (ignored)
        counts = tensor_binary(OP_NE, tensor_cast(targets, DTYPE_I64),
                               tensor_splat(builder, DTYPE_I64, targets->shape, (union scalar){.integer = *ignored}));
    targets = tensor_where(counts, targets, tensor_number(targets, 0));
    struct tensor *picked = tensor_take_along(log_probabilities, tensor_unsqueeze(targets, 1U << 1), 1);
    struct tensor *loss = tensor_unary(OP_NEG, tensor_widen(tensor_squeeze(picked, 1U << 1)));
    struct tensor *weight = tensor_number(loss, 1), *zero = tensor_number(loss, 0);
    if (weights) {
        tensor_require_rank(weights, 1, 1, "the tensor of weights");
        tensor_require_equal(builder, weights->sizes[0], log_probabilities->sizes[1],
                             "the numbers of weights and of classes");
        weight = tensor_cast(tensor_take(weights, targets, 0), loss->dtype);
    }
    loss = tensor_where(counts, tensor_mul(loss, weight), zero);
    axis_set all = reduction == LOSS_NONE ? 0 : tensor_axes_from(loss, 0);
    loss = tensor_reduce(OP_ADD, loss, all);
    if (reduction == LOSS_MEAN)
        loss = tensor_div(loss, tensor_reduce(OP_ADD, tensor_where(counts, weight, zero), all));
    return tensor_cast(tensor_squeeze(loss, all), log_probabilities->dtype);
}
