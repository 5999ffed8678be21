// Judges factors that the `narrow-weights` pass has put in their plain form.
#include "lower/graph/narrow_factors.h"

#include "ir/interleave.h"
#include "ir/mma.h"

static bool is_step(const struct ir_node *node) {
    return node->op == OP_SUB || node->op == OP_MUL || node->op == OP_ADD;
}

struct ir_node *narrow_factor_codes(const struct ir_node *factor) {
    for (int steps = 0; steps < 3 && is_step(factor); steps++)
        factor = factor->operands[0];
    return factor->op == OP_CAST && holds_codes(factor->operands[0]) ? factor->operands[0] : NULL;
}

int64_t parameter_block(const struct ir_node *parameter, int axis) {
    const struct index_list *shape = parameter->type->shape, *axes = index_identity(shape);
    const struct index *extent = shape->items[axis];
    bool is_view = parameter->op == OP_VIEW && !parameter->access.guards->count;
    if (parameter->op == OP_CONSTANT || extent->high <= 1 ||
        (is_view && !index_list_uses(parameter->access.coordinates, axes->items[axis])))
        return extent->high > 1 ? extent->high : 1;
    int64_t block = 1;
    for (; is_view && 2 * block < extent->high; block *= 2) {
        const struct index *within = index_variable(0, index_constant(shape->pool, 2 * block));
        const struct index *start = index_mul_by(index_variable(1, index_ceil_div_by(extent, 2 * block)), 2 * block);
        const struct index_list *at = index_list_replace(axes, axis, index_add(start, within));
        if (index_list_uses(index_list_at(parameter->access.coordinates, at), within))
            break;
    }
    return block;
}

static bool shares(const struct ir_node *parameter, int axis, int64_t terms) {
    int64_t block = parameter_block(parameter, axis);
    return block >= terms || block >= parameter->type->shape->items[axis]->high;
}

bool parameter_is_level(const struct ir_node *parameter, int depth) {
    bool is_level = true;
    for (int axis = parameter->type->shape->count - depth; axis < parameter->type->shape->count; axis++)
        is_level &= shares(parameter, axis, INT64_MAX);
    return is_level;
}

bool has_tensor_cores(const struct lower_options *options, enum dtype dtype, unsigned features) {
    if (!options->gpu || options->naive || options->contract.loop == IR_FMA)
        return false;
    struct ir_target target = lower_target(options);
    const struct ir_mma *rows[] = {ir_mma_find(target, IR_MMA_SYNC, dtype), ir_mma_find(target, IR_WGMMA, dtype)};
    return (rows[0] && ir_target_uses(target, rows[0]->features | features)) ||
           (rows[1] && ir_target_uses(target, rows[1]->features | features));
}

const char *narrow_weights_obstacle(const struct lower_options *options, const struct ir_node *contract) {
    const struct ir_node *factor = contract->operands[1], *codes = narrow_factor_codes(factor);
    int last = factor->type->shape->count - 1;
    if (!codes || !contract->contract.depth || contract->contract.diagonal ||
        index_is(contraction_sizes(contract).free[1], 1))
        return NOT_DEQUANTIZED;
    if (!dtype_is_half(factor->type->dtype))
        return "the product is not in 16 bits, as --precision f16 would make it";
    if (!has_tensor_cores(options, factor->type->dtype, IR_FEATURE(NARROW_WEIGHTS)))
        return "the target has no tensor cores for that, or they are switched off";
    if (contract->contract.depth > 1 &&
        factor->type->shape->items[last]->divisor % ir_interleaving_of(codes->type->dtype).chunk)
        return "their channels do not fill a whole number of 16 bytes";
    for (; is_step(factor); factor = factor->operands[0])
        if (!shares(factor->operands[1], last, SHORTEST_WEIGHT_BLOCK))
            return "their scales or zero points change within 16 terms of the sum";
    return NULL;
}

bool narrow_factors_scale_blocks(const struct lower_options *options, const struct ir_node *contract) {
    const struct ir_node *first = narrow_factor_codes(contract->operands[0]);
    if (contract->op != OP_CONTRACT || is_grouped(contract) || contract->contract.depth != 1 || !first ||
        ir_keeps_f32(contract) || !has_tensor_cores(options, first->type->dtype, 0))
        return false;
    bool varies = false;
    for (int side = 0; side < 2; side++) {
        const struct ir_node *factor = contract->operands[side], *codes = narrow_factor_codes(factor);
        if (!codes || codes->type->dtype != first->type->dtype || factor->type->dtype != DTYPE_F32 ||
            factor->op != OP_MUL || factor->operands[0]->op != OP_CAST ||
            !shares(factor->operands[1], factor->type->shape->count - 1, SHORTEST_SCALED_BLOCK))
            return false;
        varies |= !parameter_is_level(factor->operands[1], 1);
    }
    return varies;
}
