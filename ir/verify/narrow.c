// What may be done with the narrow types. None has arithmetic. An 8-bit float may be moved, cast and multiplied by a
// product. An integer of under 8 bits is a type of constants: the only buffers that hold one are weights.
#include "ir/verify/internal.h"

static bool computes(const struct ir_node *node) {
    switch (node->op) {
    case OP_CAST:
    case OP_BITCAST:
    case OP_SELECT: return false;
    case OP_SCATTER: return node->scatter.combine != OP_STORE;
    case OP_REDUCE:
    case OP_SCAN:
    case OP_FOLD:
    case OP_COMBINE:
    case OP_PREFIX: return true;
    default: return ir_op_has(node->op, IR_POINTWISE);
    }
}

static bool takes_packed(enum ir_op op) {
    return op == OP_LITERAL || op == OP_SOURCE || op == OP_CONSTANT || op == OP_VIEW || op == OP_CONCAT ||
           op == OP_CAST || op == OP_SELECT || op == OP_WEIGHT || op == OP_PART || op == OP_LOAD || op == OP_LAUNCH ||
           op == OP_TENSOR_MAP;
}

bool verify_narrow(struct verifier *verifier, const struct ir_node *node) {
    bool multiplies =
        node->op == OP_CONTRACT || node->op == OP_DOT || node->op == OP_MULTIPLY || node->op == OP_ATTENTION;
    for (int i = -1; i < node->operand_count; i++) {
        enum dtype dtype = (i < 0 ? node->type : operand_type(node, i))->dtype;
        if (!dtype_is_narrow(dtype))
            continue;
        VERIFY(dtype_is_packed(dtype) ? takes_packed(node->op) : !(computes(node) || (multiplies && i < 0)),
               "'%s' does not apply to %s", ir_ops[node->op].name, dtype_name(dtype));
    }
    return true;
}
