// Recognises a loop kernel as a contraction of two loads, and works out how each can be copied.
#include "lower/loop/contract.h"

enum { TMA_MAX_RANK = 5, FLAT_VARIABLE = INT32_MAX - 3 };

static const struct ir_node *only_dot(const struct ir_region *region) {
    const struct ir_node *dot = NULL;
    ir_for_nodes (node, region) {
        if (node->body && (dot || node->op != OP_DOT))
            return NULL;
        dot = node->body ? node : dot;
    }
    return dot;
}

static void note_variable(const struct index_atom *atom, void *state) {
    const struct index_list **allowed = (const struct index_list **)state;
    if (*allowed && atom->kind == ATOM_VARIABLE && !index_list_uses(*allowed, index_of_atom((*allowed)->pool, atom)))
        *allowed = NULL;
}

static bool match_factor(const struct ir_node *value, const struct index_list *variables, struct factor *factor) {
    factor->rounds = value->op == OP_ROUND_TF32;
    factor->load = factor->rounds ? value->operands[0] : value;
    if (factor->load->op != OP_LOAD || factor->load->access.fill.integer)
        return false;
    // A copy cannot follow loaded coordinates.
    const struct index_list *indices = index_list_join(factor->load->access.coordinates, factor->load->access.guards);
    for (int i = 0; i < indices->count; i++)
        index_visit(indices->items[i], note_variable, (void *)&variables);
    return variables != NULL;
}

static bool factor_uses(const struct factor *factor, const struct index *variable) {
    return index_list_uses(factor->load->access.coordinates, variable) ||
           index_list_uses(factor->load->access.guards, variable);
}

static void sort_variables(const struct index_list *variables, struct contraction *problem) {
    const struct index_list *none = index_list_empty(variables->pool), *lists[] = {none, none, none};
    for (int i = 0; i < variables->count; i++) {
        const struct index *variable = variables->items[i];
        int which = !factor_uses(&problem->factors[1], variable)  ? 0
                    : factor_uses(&problem->factors[0], variable) ? 2
                                                                  : 1;
        lists[which] = index_list_append(lists[which], variable);
    }
    problem->free[0] = axis_group_of(lists[0]);
    problem->free[1] = axis_group_of(lists[1]);
    problem->batch = axis_group_of(lists[2]);
}

static void find_runs(struct contraction *problem) {
    for (int side = 0; side < 2; side++) {
        struct factor *factor = &problem->factors[side];
        const struct index *offset = ir_access_offset(factor->load);
        bool transposed = access_step(offset, axis_group_innermost(problem->free[side])) == 1 &&
                          access_step(offset, axis_group_innermost(problem->depth)) != 1;
        factor->axis = transposed ? ROW : COLUMN;
        factor->run =
            axis_group_run(transposed ? problem->free[side] : problem->depth, offset, access_vector(factor->load));
    }
}

// Three channels stored four apart are copied in vectors if K counts four of them too.
static void pad_channels(struct contraction *problem) {
    int last = problem->depth.extents->count - 1, size = dtype_size(problem->dtype);
    if (last < 1)
        return;
    struct contraction padded = *problem;
    const struct index *channels = problem->depth.extents->items[last];
    channels = index_round_up(channels, (channels->high <= 8 / size ? 8 : 16) / size);
    padded.depth.extents = index_list_replace(problem->depth.extents, last, channels);
    find_runs(&padded);
    if (padded.factors[0].run > problem->factors[0].run && padded.factors[1].run >= problem->factors[1].run)
        *problem = padded;
}

static const struct index *at_value(const struct index *offset, const struct index *variable, int64_t value) {
    index_bindings bindings = {0};
    index_bind(&bindings, variable, index_constant(offset->pool, value));
    return index_substitute(offset, &bindings);
}

// Takes `variable` out of the factor's base as one more axis of its tensor map.
static bool peel_axis(struct factor *factor, const struct index *variable, int vector) {
    const struct index *rest = at_value(factor->base, variable, 0), *extent = index_extent(variable);
    const struct index *stride = index_sub(at_value(factor->base, variable, 1), rest);
    bool aligned = factor->strides->count ? stride->divisor % vector == 0 && stride->low > 0 : index_is(stride, 1);
    if (!aligned || stride->varies || extent->low < 1 || extent->high > INT32_MAX ||
        factor->base != index_add(rest, index_mul(stride, variable)))
        return false;
    factor->base = rest;
    factor->sizes = index_list_append(factor->sizes, extent);
    factor->strides = index_list_append(factor->strides, stride);
    return true;
}

static bool find_tensor_map(const struct contraction *problem, int side, struct factor *factor) {
    struct index_pool *pool = problem->depth.variables->pool;
    struct axis_group groups[] = {problem->free[side], problem->depth};
    const struct index *flat[2];
    index_bindings bindings = {0};
    int vector = access_vector(factor->load);
    for (int axis = ROW; axis <= COLUMN; axis++) {
        flat[axis] = index_variable(FLAT_VARIABLE + axis, axis_group_size(groups[axis]));
        if (axis_group_bind(groups[axis], flat[axis], &bindings)->count)
            return false;
    }
    factor->base = index_substitute(ir_access_offset(factor->load), &bindings);
    factor->sizes = factor->strides = factor->planes = index_list_empty(pool);
    if (factor->load->access.guards->count || !peel_axis(factor, flat[factor->axis], vector) ||
        !peel_axis(factor, flat[!factor->axis], vector))
        return false;
    for (int i = problem->batch.variables->count; i-- > 0;) {
        factor->planes = index_list_append(factor->planes, problem->batch.variables->items[i]);
        if (!peel_axis(factor, problem->batch.variables->items[i], vector))
            return false;
    }
    return factor->sizes->count <= TMA_MAX_RANK && !factor->base->varies && factor->base->divisor % vector == 0;
}

bool contract_match(const struct tiler *tiler, struct contraction *problem) {
    *problem = (struct contraction){only_dot(tiler->parallel->body)};
    if (!problem->dot || problem->dot->type->dtype != DTYPE_F32)
        return false;
    const struct index_list *variables = index_list_join(tiler->parallel->variables, problem->dot->variables);
    for (int side = 0; side < 2; side++)
        if (!match_factor(problem->dot->body->results.items[side], variables, &problem->factors[side]))
            return false;
    problem->dtype = problem->factors[0].load->type->dtype;
    if (problem->dtype != problem->factors[1].load->type->dtype ||
        (problem->dtype != DTYPE_F32 && !dtype_is_half(problem->dtype)))
        return false;
    sort_variables(tiler->parallel->variables, problem);
    problem->depth = axis_group_of(problem->dot->variables);
    find_runs(problem);
    pad_channels(problem);
    for (int side = 0; side < 2; side++)
        problem->factors[side].is_plain = find_tensor_map(problem, side, &problem->factors[side]);
    return true;
}
