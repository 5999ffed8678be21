// Builds a graph's f32 twin, and evaluates it a value at a time.
#include "compiler/compare/twin.h"

#include "ir/builder.h"
#include "ir/evaluate.h"

enum dtype twin_dtype(const struct ir_node *value) {
    return dtype_is_half(value->type->dtype) ? DTYPE_F32 : value->type->dtype;
}

int64_t twin_count(const struct ir_node *value) {
    return index_list_product(value->type->shape)->constant;
}

static struct ir_node *contract(struct ir_builder *builder, struct ir_node *a, struct ir_node *b, int64_t batch,
                                const struct index_list *shape) {
    return ir_emit(builder, (struct ir_node){OP_CONTRACT, .type = ir_tensor_type(builder->context, DTYPE_F32, shape),
                                             IR_OPERANDS(a, b), .contract = {batch, 1}});
}

// Combines each row, and spreads the result over it.
static struct ir_node *row_total(struct ir_builder *builder, struct ir_node *x, enum ir_op combine) {
    const struct index_list *shape = x->type->shape, *rows = index_list_slice(shape, 0, shape->count - 1);
    struct ir_node total = {OP_REDUCE, .type = ir_tensor_type(builder->context, DTYPE_F32, rows), IR_OPERANDS(x),
                            .reduce = {combine, 1}};
    return ir_view(builder, ir_emit(builder, total), shape, index_list_slice(index_identity(shape), 0, rows->count));
}

// The evaluator takes attention as the products and the softmax that it stands for.
static struct ir_node *expand_attention(struct ir_copier *copier, const struct ir_node *old) {
    struct ir_builder *builder = copier->builder;
    struct ir_node **operands = ir_mapped(copier, old).operands;
    const struct index_list *queries = operands[0]->type->shape;
    const struct index_list *shape =
        index_list_replace(queries, queries->count - 1, operands[1]->type->shape->items[old->attention.batch]);
    for (int i = 0; i < old->body->parameters.count; i++)
        copier->values[old->body->parameters.items[i]->id] =
            i ? operands[2 + i] : contract(builder, operands[0], operands[1], old->attention.batch, shape);
    ir_for_nodes (step, old->body) {
        struct ir_node node = ir_mapped(copier, step);
        node.type = ir_tensor_type(builder->context, twin_dtype(step), shape);
        copier->values[step->id] = ir_emit(builder, node);
    }
    struct ir_node *x = ir_cast(builder, copier->values[old->body->results.items[0]->id], DTYPE_F32);
    x = ir_unary(builder, OP_EXP, ir_binary(builder, OP_SUB, x, row_total(builder, x, OP_MAX)));
    x = ir_binary(builder, OP_DIV, x, row_total(builder, x, OP_ADD));
    if (old->attention.zero_nan) {
        struct ir_node *is_nan = ir_binary(builder, OP_NE, x, x);
        x = ir_select(builder, is_nan, ir_real(builder, x->type, 0), x);
    }
    return contract(builder, x, operands[2], old->attention.batch, old->type->shape);
}

// Whether an op means the same in any floating-point type.
static bool can_widen(const struct ir_node *node) {
    return node->type->kind == IR_TENSOR && !node->body && node->op != OP_BITCAST && node->op != OP_LITERAL &&
           node->op != OP_SOURCE && node->op != OP_EXTRACT;
}

static struct ir_node *widen(struct ir_copier *copier, const struct ir_node *old) {
    struct ir_builder *builder = copier->builder;
    bool rounds = *(const bool *)copier->state;
    if (old->op == OP_ATTENTION)
        return expand_attention(copier, old);
    if (old->op == OP_ROUND_TF32 && !rounds)
        return copier->values[old->operands[0]->id];
    struct ir_node node = ir_mapped(copier, old);
    if (can_widen(old) && !(old->op == OP_CAST && rounds)) {
        node.type = ir_with_dtype(builder->context, old->type, twin_dtype(old));
        return ir_emit(builder, node);
    }
    for (int i = 0; i < old->operand_count; i++)
        if (old->op != OP_CAST && old->operands[i]->type->kind == IR_TENSOR)
            node.operands[i] = ir_cast(builder, node.operands[i], old->operands[i]->type->dtype);
    node.body = old->body ? ir_copy_region(copier, old->body) : NULL;
    struct ir_node *result = ir_emit(builder, node);
    return old->type->kind == IR_TENSOR ? ir_cast(builder, result, twin_dtype(old)) : result;
}

struct twin twin_create(const struct ir_module *graph, bool rounds) {
    struct ir_module *module = ir_module_create_like(graph, IR_GRAPH);
    struct ir_builder builder = ir_build_main(module);
    struct ir_copier copier = ir_copier(&builder, graph);
    copier.replace = widen;
    copier.state = &rounds;
    ir_copy_contents(&copier, graph->main.body);
    return (struct twin){
        module, copier.values, ARENA_ARRAY(&module->arena, struct ir_node *, module->node_count), {&module->arena}};
}

const void *twin_held(const struct twin *twin, const struct ir_node *value) {
    return map_get_pointer(&twin->data, twin->nodes[value->id]);
}

const void *twin_evaluate(const struct twin *twin, const struct ir_node *value, struct arena *arena,
                          struct error *error) {
    if (twin_held(twin, value))
        return twin_held(twin, value);
    void *data = arena_allocate(arena, (size_t)twin_count(value), (size_t)dtype_size(twin_dtype(value)));
    return ir_evaluate(twin->module->context, twin->nodes[value->id], &twin->data, NULL, data, error) ? data : NULL;
}

// To the evaluator, a value that is held is an input.
void twin_hold(struct twin *twin, const struct ir_node *value, const void *data) {
    struct ir_node *node = twin->nodes[value->id];
    if (!twin->originals[node->id])
        twin->originals[node->id] = ARENA_COPY(&twin->module->arena, struct ir_node, node, 1);
    *node = (struct ir_node){OP_INPUT, node->id, node->type, .name = ""};
    map_put_pointer(&twin->data, node, data);
}

void twin_forget(struct twin *twin, const struct ir_node *value) {
    struct ir_node *node = twin->nodes[value->id];
    if (twin->originals[node->id])
        *node = *twin->originals[node->id];
    map_put_pointer(&twin->data, node, NULL);
}
