// Losses.
#include "frontend/onnx/importer.h"
#include "frontend/tensor/losses.h"

static struct tensor *import_loss(struct onnx_node *node) {
    static const enum loss_reduction reductions[] = {LOSS_MEAN, LOSS_SUM, LOSS_NONE};
    const Onnx__AttributeProto *ignored = ONNX_ATTRIBUTE(node, "ignore_index", INT);
    struct tensor *loss = (node->variant ? tensor_cross_entropy : tensor_likelihood_loss)(
        node->inputs[0], node->inputs[1], node->inputs[2], ignored ? &ignored->i : NULL,
        reductions[onnx_choice(node, "reduction", "mean|sum|none")]);
    node->outputs[1] = node->variant ? tensor_softmax(node->inputs[0], 1U << 1, true) : NULL;
    return loss;
}

const struct onnx_operator onnx_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 2, 3, import_loss, false},
    {"SoftmaxCrossEntropyLoss", 2, 3, import_loss, true},
    {0},
};
