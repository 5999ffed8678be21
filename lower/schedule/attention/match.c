// Recognises a loop kernel as attention over loaded keys and values.
#include "lower/schedule/attention/attention.h"
#include "lower/schedule/attention/fit.h"

enum { FULL_TILE_OF_QUERIES = 64 };

static const struct ir_node *only_nested(const struct ir_region *region, enum ir_op op) {
    const struct ir_node *found = NULL;
    ir_for_nodes (node, region) {
        if (node->body && (found || node->op != op))
            return NULL;
        found = node->body ? node : found;
    }
    return found;
}

// The schedule evaluates each region at a site of its own, so a region may take only constants and buffers from
// outside.
static bool is_closed(const struct ir_region *region) {
    for (int i = 0; i < region->results.count; i++)
        if (region->results.items[i]->parent != region && region->results.items[i]->op != OP_CONSTANT)
            return false;
    ir_for_nodes (node, region)
        for (int i = 0; i < node->operand_count; i++)
            if (node->operands[i]->parent != region && node->operands[i]->op != OP_CONSTANT &&
                node->operands[i]->op != OP_PARAMETER)
                return false;
    return true;
}

static int use_count(const struct ir_region *region, const struct ir_node *value) {
    int count = 0;
    for (int i = 0; i < region->results.count; i++)
        count += region->results.items[i] == value;
    ir_for_nodes (node, region)
        for (int i = 0; i < node->operand_count; i++)
            count += node->operands[i] == value;
    return count;
}

static bool binds_before(const struct ir_region *region, const struct ir_node *limit) {
    ir_for_nodes (node, region)
        if (node == limit || node->op == OP_BIND)
            return node != limit;
    return false;
}

static bool logits_use(const struct attention *problem, const struct index *variable) {
    bool uses = false;
    ir_for_nodes (node, problem->attend->body)
        uses |= node != problem->v.load && node_uses(node, variable);
    ir_for_nodes (node, problem->dot->body)
        uses |= node_uses(node, variable);
    return uses;
}

static const struct index_list *with_bound(const struct index_list *variables, const struct ir_region *region) {
    ir_for_nodes (node, region)
        variables = node->op == OP_BIND ? index_list_join(variables, node->variables) : variables;
    return variables;
}

// With the heads of one position side by side, a tile has the fewest positions, and so the closest bounds.
static const struct index_list *positions_first(const struct attention *problem, const struct index_list *queries) {
    const struct index_list *positions = index_list_empty(queries->pool), *heads = positions;
    for (int i = 0; i < queries->count; i++) {
        const struct index_list **list = region_uses(problem->attend->body, queries->items[i]) ? &positions : &heads;
        *list = index_list_append(*list, queries->items[i]);
    }
    return index_list_join(positions, heads);
}

// Query heads that share their keys share a tile too, when each has too few queries to fill one, or the keys are paged.
static void sort_variables(struct arena *arena, const struct index_list *variables, struct attention *problem) {
    const struct ir_region *k = formula_of(arena, problem->k.load), *v = formula_of(arena, problem->v.load);
    const struct index_list *none = index_list_empty(variables->pool), *batch = none, *queries = none, *width = none;
    for (int i = 0; i < variables->count; i++) {
        const struct index *variable = variables->items[i];
        if (operand_uses(&problem->v, variable) && !logits_use(problem, variable))
            width = index_list_append(width, variable);
        else if (region_uses(k, variable) || region_uses(v, variable))
            batch = index_list_append(batch, variable);
        else
            queries = index_list_append(queries, variable);
    }
    if (problem->is_paged) {
        queries = positions_first(problem, queries);
    } else if (queries->count && index_extent(queries->items[queries->count - 1])->high >= FULL_TILE_OF_QUERIES) {
        batch = index_list_join(batch, index_list_slice(queries, 0, queries->count - 1));
        queries = index_list_slice(queries, queries->count - 1, 1);
    }
    problem->batch = axis_group_of(batch);
    problem->queries = axis_group_of(queries);
    problem->width = axis_group_of(width);
}

static bool is_head(struct axis_group group) {
    return axis_group_size(group)->high <= LARGEST_HEAD;
}

// Whether all that a dot does for each key is to find that key and load it.
static bool has_steady_query(struct arena *arena, const struct attention *problem) {
    const struct ir_region *body = problem->dot->body, *key = formula_of(arena, problem->k.load);
    ir_for_nodes (node, body) {
        bool is_query = node == body->results.items[0] || node->op == OP_REPORT;
        for (int i = 0; node->op == OP_REPORT && i < key->nodes.count; i++)
            is_query &= key->nodes.items[i] != node->operands[1];
        if (is_query && formula_uses(formula_of(arena, node), problem->keys))
            return false;
    }
    return true;
}

// The kernel gives the weights the values' type. A byte may hold only those that the model itself has rounded to one.
static bool has_weights_for(const struct ir_node *attend, enum dtype dtype) {
    if (dtype_size(dtype) > 1)
        return true;
    const struct ir_node *weight = reweighs(attend) ? attend->body->results.items[2] : NULL;
    while (weight && weight->op == OP_CAST && dtype_is_float(weight->type->dtype) && weight->type->dtype != dtype)
        weight = weight->operands[0];
    return weight && weight->type->dtype == dtype && ir_is_hardware_float8(dtype);
}

static bool match_loads(struct arena *arena, const struct ir_node *parallel, struct attention *problem) {
    const struct ir_node *attend = only_nested(parallel->body, OP_ATTEND);
    const struct ir_node *dot = attend ? only_nested(attend->body, OP_DOT) : NULL;
    if (!dot || dot->type->dtype != DTYPE_F32 || !is_closed(attend->body) || !is_closed(dot->body) ||
        binds_before(parallel->body, attend) || binds_before(attend->body, dot))
        return false;
    *problem = (struct attention){attend, dot, dot->body->results.items[0]->type->dtype,
                                  .keys = axis_group_of(attend->variables), .depth = axis_group_of(dot->variables)};
    const struct index_list *variables = index_list_join(parallel->variables, attend->variables);
    if (!operand_match(dot->body->results.items[1], with_bound(index_list_join(variables, dot->variables), dot->body),
                       &problem->k) ||
        !operand_match(attend->body->results.items[1], with_bound(variables, attend->body), &problem->v) ||
        problem->k.load->type->dtype != problem->dtype || problem->v.load->type->dtype != problem->dtype)
        return false;
    problem->is_paged =
        formula_of(arena, problem->k.load)->nodes.count > 1 || formula_of(arena, problem->v.load)->nodes.count > 1;
    // Nothing but the product may read a key or a value.
    return has_steady_query(arena, problem) && has_weights_for(attend, problem->dtype) &&
           !(problem->is_paged && reweighs(attend)) && use_count(dot->body, problem->k.load) == 1 &&
           use_count(attend->body, problem->v.load) == 1 && use_count(dot->body, dot->body->results.items[1]) == 1 &&
           use_count(attend->body, attend->body->results.items[1]) == 1;
}

const char *attention_why_unbounded(struct arena *arena, const struct ir_node *parallel) {
    struct attention problem;
    return match_loads(arena, parallel, &problem) && problem.is_paged ? attention_find_bounds(arena, &problem) : NULL;
}

bool attention_match(const struct tiler *tiler, struct attention *problem) {
    struct arena *arena = tiler->builder->arena;
    if (!match_loads(arena, tiler->parallel, problem))
        return false;
    // Before tensor memory, sums of 8-bit floats keep too few bits.
    if (dtype_size(problem->dtype) == 1 && !ir_target_has(tiler->target, IR_FEATURE(TCGEN05)))
        return false;
    const struct ir_node *attend = problem->attend, *dot = problem->dot;
    const struct index_list *variables = index_list_join(tiler->parallel->variables, attend->variables);
    sort_variables(arena, tiler->parallel->variables, problem);
    operand_measure(&problem->k, problem->keys, problem->depth, problem->batch);
    operand_measure(&problem->v, problem->width, problem->keys, problem->batch);
    if (dot->body->nodes.count == 2 &&
        operand_match(dot->body->results.items[0], index_list_join(variables, dot->variables), &problem->q))
        operand_measure(&problem->q, problem->queries, problem->depth, problem->batch);
    ir_for_nodes (node, attend->body)
        problem->reads_sides |= node->op == OP_LOAD && node != problem->v.load;
    // A hidden key's weight may be made into something other than 0.
    if (!reweighs(attend))
        attention_find_bounds(arena, problem);
    problem->follows_data = problem->is_paged || problem->bounds.reads_data;
    if (problem->follows_data)
        attention_divide_formulas(arena, problem);
    else if (!reweighs(attend))
        attention_find_causal_mask(tiler, problem);
    return is_head(problem->depth) && is_head(problem->width);
}
