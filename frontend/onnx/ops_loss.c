// Losses.
#include "frontend/onnx/importer.h"

static struct tensor *loss_of(struct onnx_node *node, struct tensor *log_probabilities) {
    const Onnx__AttributeProto *ignored = ONNX_ATTRIBUTE(node, "ignore_index", INT);
    return tensor_likelihood_loss(log_probabilities, node->inputs[1], node->inputs[2], ignored ? &ignored->i : NULL,
                                  (enum loss_reduction)((onnx_choice(node, "reduction", "mean|sum|none") + 1) % 3));
}

static struct tensor *import_likelihood(struct onnx_node *node) {
    return loss_of(node, node->inputs[0]);
}

static struct tensor *import_cross_entropy(struct onnx_node *node) {
    struct tensor *scores = node->inputs[0];
    tensor_require_rank(scores, 2, INDEX_MAX_RANK, "the tensor of scores");
    struct tensor *log_probabilities = tensor_softmax(tensor_widen(scores), 1U << 1, true);
    node->outputs[1] = tensor_cast(log_probabilities, scores->dtype);
    return tensor_cast(loss_of(node, log_probabilities), scores->dtype);
}

const struct onnx_operator onnx_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 2, 3, import_likelihood},
    {"SoftmaxCrossEntropyLoss", 2, 3, import_cross_entropy},
    {0},
};
