// The type rules of the graph level's structural ops.
#include "ir/graph.h"
#include "ir/verify/internal.h"

#include <inttypes.h>

// Every value in a graph is a tensor, but a recipe can also see the host's buffers.
static bool expect_tensors(struct verifier *verifier, const struct ir_node *node) {
    bool valid = expect_result_kind(verifier, node, KIND(IR_TENSOR));
    for (int i = 0; valid && i < node->operand_count; i++)
        valid = expect_operand_kind(verifier, node, i, KIND(IR_TENSOR));
    return valid;
}

static bool expect_shape(struct verifier *verifier, const struct ir_node *node, const struct index_list *shape) {
    return expect_result(verifier, node, ir_tensor_type(verifier->context, node->type->dtype, shape));
}

static bool expect_stored_tensor(struct verifier *verifier, const struct ir_node *node) {
    if (!expect_tensors(verifier, node))
        return false;
    VERIFY(!index_list_size(node->type->shape), "stored elements need a constant shape");
    return true;
}

bool verify_rule_output(struct verifier *verifier, const struct ir_node *node) {
    return expect_no_result(verifier, node) && expect_operand_kind(verifier, node, 0, KIND(IR_TENSOR));
}

bool verify_rule_literal(struct verifier *verifier, const struct ir_node *node) {
    if (!expect_stored_tensor(verifier, node))
        return false;
    int64_t bytes = dtype_bytes(node->type->dtype, index_list_product(node->type->shape)->constant);
    VERIFY(node->data->length == (uint64_t)bytes, "the type takes %" PRId64 " bytes, but the data has %zu", bytes,
           node->data->length);
    return true;
}

bool verify_rule_source(struct verifier *verifier, const struct ir_node *node) {
    VERIFY(*node->source.file, "file is missing");
    VERIFY(node->source.offset >= 0, "offset cannot be negative");
    return expect_stored_tensor(verifier, node);
}

bool verify_rule_view(struct verifier *verifier, const struct ir_node *node) {
    return expect_tensors(verifier, node) && expect_elements(verifier, operand_type(node, 0), node->type) &&
           expect_count(verifier, "coordinates", node->access.coordinates->count, operand_type(node, 0)->shape->count);
}

bool verify_rule_concat(struct verifier *verifier, const struct ir_node *node) {
    bool valid = verifier->place == IR_IN_TILE ? verify_joined_tiles(verifier, node) : expect_tensors(verifier, node);
    if (!valid || !expect_range(verifier, "axis", node->axis, 0, node->type->shape->count - 1))
        return false;
    int axis = (int)node->axis;
    const struct index_list *shape = node->type->shape;
    const struct index *total = index_constant(shape->pool, 0);
    for (int i = 0; i < node->operand_count; i++) {
        const struct ir_type *part = operand_type(node, i);
        VERIFY(part->dtype == node->type->dtype && part->shape->count == shape->count &&
                   index_list_replace(part->shape, axis, shape->items[axis]) == shape,
               "operand %d, %s, may differ from the result only along the axis", i, verify_type_text(verifier, part));
        total = index_add(total, part->shape->items[axis]);
    }
    VERIFY(index_is(index_sub(total, shape->items[axis]), 0), "the operands' extents along the axis add up to %s",
           verify_index_text(verifier, total));
    return true;
}

bool verify_rule_gather(struct verifier *verifier, const struct ir_node *node) {
    if (!expect_tensors(verifier, node) || !expect_elements(verifier, operand_type(node, 0), node->type))
        return false;
    for (int i = 1; i < node->operand_count; i++)
        VERIFY(dtype_is_integer(operand_type(node, i)->dtype) && operand_type(node, i)->shape == node->type->shape,
               "operand %d must be an integer tensor of the result's shape", i);
    return expect_count(verifier, "loaded and computed coordinates",
                        node->operand_count - 1 + node->access.coordinates->count, operand_type(node, 0)->shape->count);
}

bool verify_rule_check(struct verifier *verifier, const struct ir_node *node) {
    return expect_tensors(verifier, node) && expect_result(verifier, node, operand_type(node, 0)) &&
           expect_checked_index(verifier, node);
}

bool verify_rule_reduce(struct verifier *verifier, const struct ir_node *node) {
    const struct ir_type *from = operand_type(node, 0);
    return expect_tensors(verifier, node) && expect_elements(verifier, from, node->type) &&
           expect_combiner(verifier, node->reduce.combine, from->dtype) &&
           expect_range(verifier, "axes", node->reduce.axes, 0, from->shape->count) &&
           expect_shape(verifier, node, index_list_slice(from->shape, 0, from->shape->count - (int)node->reduce.axes));
}

static bool expect_groups(struct verifier *verifier, const struct ir_node *node) {
    const struct index_list *rows = operand_type(node, 0)->shape, *matrices = operand_type(node, 1)->shape;
    VERIFY(rows->count == 2 && matrices->count == 3 && node->contract.batch == 1 && node->contract.depth == 1 &&
               !node->contract.diagonal,
           "a grouped product is [rows, K] x [matrices, N, K], with a batch and a depth of 1");
    const struct index_list *picks = operand_type(node, IR_PICKS)->shape;
    VERIFY(picks->count == 1 && matrices->items[0]->low > 0, "the picks must be a vector, with a matrix to pick");
    picks = is_grouped_in_runs(node) ? picks : index_list_slice(rows, 0, 1);
    for (int i = IR_PICKS; i < node->operand_count; i++) {
        const struct index_list *shape = i == IR_USED_RUNS ? index_list_empty(picks->pool) : picks;
        if (!expect_operand(verifier, node, i, ir_tensor_type(verifier->context, DTYPE_I32, shape)))
            return false;
    }
    return true;
}

bool verify_rule_contract(struct verifier *verifier, const struct ir_node *node) {
    if (!expect_tensors(verifier, node) || !expect_elements(verifier, operand_type(node, 0), operand_type(node, 1)))
        return false;
    const struct index_list *a = operand_type(node, 0)->shape, *b = operand_type(node, 1)->shape;
    int rank = a->count < b->count ? a->count : b->count;
    if (!expect_range(verifier, "batch", node->contract.batch, 0, rank) ||
        !expect_range(verifier, "depth", node->contract.depth, 0, rank - node->contract.batch) ||
        !expect_range(verifier, "tf32", node->contract.tf32, 0, 1))
        return false;
    int batch = (int)node->contract.batch, depth = (int)node->contract.depth;
    enum dtype from = operand_type(node, 0)->dtype, to = node->type->dtype;
    VERIFY(from != DTYPE_BOOL && (from == to || ((dtype_is_half(from) || dtype_is_float8(from)) && to == DTYPE_F32) ||
                                  (from == DTYPE_I8 && to == DTYPE_I32)),
           "products of %s cannot be summed in %s", dtype_name(from), dtype_name(to));
    bool has_tiles = node->operand_count > IR_USED_RUNS;
    if (!expect_range(verifier, "longest", node->contract.longest, has_tiles, has_tiles ? INT32_MAX : 0) ||
        (is_grouped(node) && !expect_groups(verifier, node)))
        return false;
    VERIFY(is_grouped(node) || index_list_slice(a, 0, batch) == index_list_slice(b, 0, batch),
           "the operands' batch axes differ");
    VERIFY(index_list_slice(a, a->count - depth, depth) == index_list_slice(b, b->count - depth, depth),
           "the operands' depth axes differ");
    VERIFY(!node->contract.diagonal ||
               (depth >= 2 && b->count > batch + depth && b->items[batch] == b->items[b->count - 2]),
           "a diagonal needs N's first axis to be as long as K's last but one");
    const struct index_list *batch_and_rows = index_list_slice(a, 0, a->count - depth);
    return expect_shape(verifier, node,
                        index_list_join(batch_and_rows, index_list_slice(b, batch, b->count - batch - depth)));
}

static bool expect_scorer(struct verifier *verifier, const struct ir_node *node, const struct index_list *scores) {
    const struct ir_region *body = node->body;
    if (!expect_count(verifier, "the body's parameters", body->parameters.count,
                      node->operand_count - 2 + reweighs(node)) ||
        !expect_count(verifier, "the body's results", body->results.count, 1 + reweighs(node)))
        return false;
    const struct ir_type *score = body->parameters.items[0]->type, *logit = body->results.items[0]->type;
    VERIFY(score->kind == IR_SCALAR && logit->kind == IR_SCALAR && dtype_is_float(score->dtype) &&
               dtype_is_float(logit->dtype),
           "scores and logits are floating-point scalars");
    for (int i = 3; i < node->operand_count; i++)
        VERIFY(operand_type(node, i)->shape == scores &&
                   body->parameters.items[i - 2]->type ==
                       ir_scalar_type(verifier->context, operand_type(node, i)->dtype),
               "operand %d must have the scores' shape and its parameter's element type", i);
    bool closed = body->results.items[0]->parent == body;
    ir_for_nodes (inner, body) {
        closed &= inner->type->kind == IR_SCALAR && (inner->op == OP_CONSTANT || ir_op_has(inner->op, IR_POINTWISE));
        for (int i = 0; i < inner->operand_count; i++)
            closed &= inner->operands[i]->parent == body;
    }
    VERIFY(closed, "the body holds only scalar arithmetic on its own parameters");
    return !reweighs(node) || expect_reweighing(verifier, node);
}

bool verify_rule_attention(struct verifier *verifier, const struct ir_node *node) {
    if (!expect_tensors(verifier, node))
        return false;
    const struct index_list *q = operand_type(node, 0)->shape, *k = operand_type(node, 1)->shape;
    enum dtype dtype = operand_type(node, 0)->dtype;
    VERIFY((dtype == DTYPE_F32 || dtype_is_half(dtype) || (dtype_is_float8(dtype) && reweighs(node))) &&
               (node->type->dtype == dtype || node->type->dtype == DTYPE_F32),
           "attention works on f32, f16 and bf16, and if it reweighs on 8-bit floats");
    VERIFY(node->attention.batch == k->count - 2 && k->count >= 2 && q->count >= k->count - 1 &&
               node->type->shape->count == q->count,
           "the shapes must be [batch, M, D], [batch, N, D] and [batch, E, N]");
    const struct index_list *batch = index_list_slice(q, 0, k->count - 2), *rows = index_list_slice(q, 0, q->count - 1);
    const struct index *keys = k->items[k->count - 2], *width = node->type->shape->items[q->count - 1];
    const struct index_list *shapes[] = {index_list_append(index_list_append(batch, keys), q->items[q->count - 1]),
                                         index_list_append(index_list_append(batch, width), keys)};
    return expect_operand(verifier, node, 1, ir_tensor_type(verifier->context, dtype, shapes[0])) &&
           expect_operand(verifier, node, 2, ir_tensor_type(verifier->context, dtype, shapes[1])) &&
           expect_shape(verifier, node, index_list_append(rows, width)) &&
           expect_range(verifier, "zero_nan", node->attention.zero_nan, 0, IR_ZERO_MASKED_ROWS) &&
           expect_range(verifier, "tf32", node->attention.tf32, 0, 1) &&
           expect_scorer(verifier, node, index_list_append(rows, keys));
}
