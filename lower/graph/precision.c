// The precision pass: opts the contractions of an f32 model into tensor cores. Everything else is still computed in
// f32; fusion decides which of those values are stored narrow.
#include "ir/origin.h"
#include "lower/graph/tensors.h"
#include "lower/passes.h"

struct narrowing {
    enum dtype dtype; // f32 means tf32.
    const unsigned char *flags;
    const int *users;
};

// A conversion goes under a view, so that a window or a broadcast is never written out, and into the parts of a concat
// that has no other use, so that they can still be written in place.
static struct ir_node *narrow_operand(struct ir_copier *copier, const struct ir_node *old, bool is_only_use) {
    const struct narrowing *narrowing = copier->state;
    struct ir_builder *builder = copier->builder;
    is_only_use &= narrowing->users[old->id] == 1;
    bool is_view = old->op == OP_VIEW && !old->access.fill.integer && old->operands[0]->op != OP_VIEW;
    if (!is_view && !(old->op == OP_CONCAT && is_only_use))
        return narrowing->dtype == DTYPE_F32 ? ir_unary(builder, OP_ROUND_TF32, copier->values[old->id])
                                             : ir_cast(builder, copier->values[old->id], narrowing->dtype);
    struct ir_node node = ir_mapped(copier, old);
    for (int i = 0; i < old->operand_count; i++)
        node.operands[i] = narrow_operand(copier, old->operands[i],
                                          is_only_use && old->op == OP_VIEW && narrowing->dtype != DTYPE_F32);
    node.type = ir_with_dtype(builder->context, old->type, narrowing->dtype);
    return ir_emit(builder, node);
}

static struct ir_node *narrow_product(struct ir_copier *copier, const struct ir_node *old) {
    const struct narrowing *narrowing = copier->state;
    struct ir_node node = ir_mapped(copier, old);
    bool tf32 = narrowing->dtype == DTYPE_F32;
    *(old->op == OP_CONTRACT ? &node.contract.tf32 : &node.attention.tf32) = tf32;
    for (int i = 0; i < (old->op == OP_CONTRACT ? 2 : 3); i++)
        if (!tf32 || (narrowing->flags[old->operands[i]->id] & TENSOR_EVALUABLE))
            node.operands[i] = narrow_operand(copier, old->operands[i], !tf32);
    node.body = old->body ? ir_copy_region(copier, old->body) : NULL;
    return ir_emit(copier->builder, node);
}

static struct ir_node *narrow(struct ir_copier *copier, const struct ir_node *old) {
    const struct narrowing *narrowing = copier->state;
    bool narrows = is_product(old) && (narrowing->flags[old->id] & TENSOR_ACTIVATION) &&
                   old->operands[0]->type->dtype == DTYPE_F32 && !ir_keeps_f32(copier->builder->context, old);
    return narrows ? narrow_product(copier, old) : NULL;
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
        narrowing.users = tensor_users(&out->arena, in);
        copier.replace = narrow;
        copier.state = &narrowing;
        out->storage = dtype_is_half(narrowing.dtype) ? narrowing.dtype : DTYPE_NONE;
    }
    ir_copy_contents(&copier, in->main.body);
    return true;
}

const struct ir_pass precision_pass = {"precision", IR_GRAPH, IR_GRAPH, set_precision};
