// The precision pass: opts the contractions of an f32 model into tensor cores. Everything else is still computed in
// f32; fusion decides which of those values are stored narrow.
#include "lower/graph/tensors.h"
#include "lower/passes.h"

#include <math.h>

struct narrowing {
    enum dtype dtype; // f32 means tf32.
    const unsigned char *flags;
};

// The conversion goes under the operand's view, so that a window or a broadcast is never written out.
static struct ir_node *narrow_operand(struct ir_builder *builder, struct ir_node *operand, enum dtype dtype) {
    struct ir_node *base = tensor_under_view(operand);
    struct ir_node *narrow =
        dtype == DTYPE_F32 ? ir_unary(builder, OP_ROUND_TF32, base) : ir_cast(builder, base, dtype);
    if (base == operand)
        return narrow;
    struct ir_node view = *operand;
    view.operands = &narrow;
    view.type = ir_with_dtype(builder->context, operand->type, dtype);
    return ir_emit(builder, view);
}

static struct ir_node *narrow_contraction(struct ir_copier *copier, const struct ir_node *old) {
    const struct narrowing *narrowing = copier->state;
    struct ir_node node = ir_mapped(copier, old);
    struct contraction_sizes sizes = contraction_sizes(old);
    // An outer product gains nothing from tensor cores, and is how positions become angles.
    if (index_is(sizes.depth, 1))
        return NULL;
    node.contract.tf32 = narrowing->dtype == DTYPE_F32;
    for (int side = 0; side < 2; side++)
        if (!node.contract.tf32 || (narrowing->flags[old->operands[side]->id] & TENSOR_EVALUABLE))
            node.operands[side] = narrow_operand(copier->builder, node.operands[side], narrowing->dtype);
    return ir_emit(copier->builder, node);
}

// The hardware's approximations err far less than the 16-bit contraction that the value came from.
static struct ir_node *approximate(struct ir_copier *copier, const struct ir_node *old) {
    struct ir_builder *builder = copier->builder;
    struct ir_node **operands = ir_mapped(copier, old).operands;
    if (old->op == OP_DIV)
        return ir_binary(builder, OP_MUL, operands[0], ir_unary(builder, OP_FAST_RECIPROCAL, operands[1]));
    return ir_unary(builder, OP_FAST_EXP2,
                    ir_binary(builder, OP_MUL, operands[0], ir_real(builder, old->type, M_LOG2E)));
}

static struct ir_node *narrow(struct ir_copier *copier, const struct ir_node *old) {
    const struct narrowing *narrowing = copier->state;
    if (!(narrowing->flags[old->id] & TENSOR_ACTIVATION) || old->operands[0]->type->dtype != DTYPE_F32)
        return NULL;
    if (old->op == OP_CONTRACT)
        return narrow_contraction(copier, old);
    return (old->op == OP_EXP || old->op == OP_DIV) && narrowing->dtype != DTYPE_F32 ? approximate(copier, old) : NULL;
}

static bool set_precision(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                          struct error *error) {
    (void)error;
    static const enum dtype dtypes[] = {
        [PRECISION_TF32] = DTYPE_F32, [PRECISION_F16] = DTYPE_F16, [PRECISION_BF16] = DTYPE_BF16};
    struct ir_builder builder = ir_build_main(out);
    struct ir_copier copier = ir_copier(&builder, in);
    struct narrowing narrowing = {dtypes[options->precision]};
    if (narrowing.dtype != DTYPE_NONE) {
        narrowing.flags = tensor_flags(&out->arena, in);
        copier.replace = narrow;
        copier.state = &narrowing;
        out->storage = dtype_is_half(narrowing.dtype) ? narrowing.dtype : DTYPE_NONE;
    }
    ir_copy_contents(&copier, in->main.body);
    return true;
}

const struct ir_pass precision_pass = {"precision", IR_GRAPH, IR_GRAPH, set_precision};
