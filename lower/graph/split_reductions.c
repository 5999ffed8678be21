// The split-reductions pass. A block takes whole rows, so a few very long rows would leave most of the GPU idle. They
// are reduced in pieces first.
#include "ir/scalar.h"
#include "lower/graph/tensors.h"
#include "lower/passes.h"

enum { FEW_ROWS = 128, LONG_ROW = 1 << 16, PIECE = 512 };

static struct ir_node *split_reduction(struct ir_copier *copier, const struct ir_node *old) {
    if (old->op != OP_REDUCE || old->type->shape->count + 2 > INDEX_MAX_RANK)
        return NULL;
    struct ir_builder *builder = copier->builder;
    const struct index_list *rows = old->type->shape, *reduced = reduced_shape(old);
    const struct index *length = index_list_product(reduced);
    if (index_typical(tensor_count(old)) >= FEW_ROWS || index_typical(length) < LONG_ROW)
        return NULL;
    // 16-bit sums are carried in f32.
    enum dtype dtype = dtype_is_half(old->type->dtype) ? DTYPE_F32 : old->type->dtype;
    const struct index_list *pieces = index_list_append(rows, index_ceil_div_by(length, PIECE));
    const struct index_list *shape = index_list_append(pieces, index_constant(builder->pool, PIECE)),
                            *axes = index_identity(shape);
    const struct index *position =
        index_add(index_mul_by(axes->items[rows->count], PIECE), axes->items[rows->count + 1]);
    struct ir_node *terms = ir_cast(builder, copier->values[old->operands[0]->id], dtype);
    terms = ir_emit(
        builder, (struct ir_node){OP_VIEW, .type = ir_tensor_type(builder->context, dtype, shape), IR_OPERANDS(terms),
                                  .access = {index_list_join(index_list_slice(axes, 0, rows->count),
                                                             index_unflatten(position, reduced)),
                                             index_guard(index_list_empty(builder->pool), index_less(position, length)),
                                             .fill = ir_scalar_identity((enum ir_op)old->reduce.combine, dtype)}});
    for (int stage = 0; stage < 2; stage++)
        terms = ir_emit(
            builder, (struct ir_node){OP_REDUCE, .type = ir_tensor_type(builder->context, dtype, stage ? rows : pieces),
                                      IR_OPERANDS(terms), .reduce = {old->reduce.combine, 1}});
    return ir_cast(builder, terms, old->type->dtype);
}

static bool split_reductions(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                             struct error *error) {
    (void)error;
    struct ir_builder builder = ir_build_main(out);
    struct ir_copier copier = ir_copier(&builder, in);
    copier.replace = options->naive ? NULL : split_reduction;
    ir_copy_contents(&copier, in->main.body);
    return true;
}

const struct ir_pass split_reductions_pass = {"split-reductions", IR_GRAPH, IR_GRAPH, split_reductions};
