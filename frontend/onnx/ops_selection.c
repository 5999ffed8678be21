// ONNX's operators whose result has a size that the data decides.
#include "frontend/onnx/importer.h"
#include "frontend/tensor/selection.h"

// With no axis, the operator works on all the elements in one row.
static struct tensor *along_axis(const struct onnx_node *node, int *axis) {
    struct tensor *x = node->inputs[0];
    bool has_axis = ONNX_ATTRIBUTE(node, "axis", INT);
    *axis = has_axis ? onnx_axis(node, 0, x->rank) : 0;
    return has_axis ? x : tensor_flatten(x);
}

static struct tensor *import_nonzero(struct onnx_node *node) {
    return tensor_nonzero(node->inputs[0]);
}

static struct tensor *import_compress(struct onnx_node *node) {
    int axis = 0;
    struct tensor *x = along_axis(node, &axis);
    return tensor_compress(x, node->inputs[1], axis);
}

static struct tensor *import_unique(struct onnx_node *node) {
    int axis = 0;
    struct tensor *x = along_axis(node, &axis);
    struct unique unique = tensor_unique(x, axis, onnx_integer(node, "sorted", 1));
    node->outputs[1] = unique.firsts;
    node->outputs[2] = unique.inverse;
    node->outputs[3] = unique.counts;
    return unique.values;
}

static struct tensor *import_suppression(struct onnx_node *node) {
    struct tensor **inputs = node->inputs;
    struct tensor *zero = tensor_of_size(node->builder, DTYPE_I64, index_constant(node->builder->pool, 0));
    return tensor_suppress(&(struct suppression){inputs[0], inputs[1], inputs[2] ? inputs[2] : zero,
                                                 inputs[3] ? inputs[3] : zero, inputs[4],
                                                 onnx_integer(node, "center_point_box", 0)});
}

const struct onnx_operator onnx_selection_operators[] = {
    {"Compress", 2, 2, import_compress},
    {"NonMaxSuppression", 2, 5, import_suppression},
    {"NonZero", 1, 1, import_nonzero},
    {"Unique", 1, 1, import_unique, 0, "Each NaN is a value of its own."},
    {0},
};
