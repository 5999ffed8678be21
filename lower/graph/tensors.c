// Facts about the tensors of a graph.
#include "lower/graph/tensors.h"

#include "ir/control.h"
#include "ir/origin.h"

#include <math.h>

enum {
    MOST_WORK = 1 << 22, // Terms of a reduction or contraction that may be done at compile time.
    DEEPEST_RECIPE = 64,
};

const struct index *tensor_count(const struct ir_node *tensor) {
    return index_list_product(tensor->type->shape);
}

struct ir_node *tensor_under_view(struct ir_node *tensor) {
    return tensor->op == OP_VIEW && !tensor->access.fill.integer ? tensor->operands[0] : tensor;
}

bool view_expands(const struct ir_node *view) {
    return view->op == OP_VIEW &&
           index_typical(tensor_count(view)) / 2 >= index_typical(tensor_count(view->operands[0]));
}

bool cast_widens(const struct ir_node *node) {
    return node->op == OP_CAST && dtype_size(node->type->dtype) > dtype_size(node->operands[0]->type->dtype);
}

struct contraction_sizes contraction_sizes(const struct ir_node *contract) {
    int batch = (int)contract->contract.batch, depth = (int)contract->contract.depth;
    struct contraction_sizes sizes;
    for (int side = 0; side < 2; side++) {
        const struct index_list *shape = contract->operands[side]->type->shape;
        sizes.batch = index_list_product(index_list_slice(shape, 0, batch));
        sizes.free[side] = index_list_product(index_list_slice(shape, batch, shape->count - batch - depth));
        sizes.depth = index_list_product(index_list_slice(shape, shape->count - depth, depth));
    }
    return sizes;
}

static void note_symbol(const struct index_atom *atom, void *found) {
    *(bool *)found |= atom->kind == ATOM_SYMBOL;
}

static bool has_symbols(const struct ir_node *node) {
    bool found = false;
    for (int i = 0; i < node->type->shape->count; i++)
        found |= !index_is_constant(node->type->shape->items[i]);
    for (int i = 0; ir_ops[node->op].attributes[i].name; i++) {
        enum ir_attribute_kind kind = ir_ops[node->op].attributes[i].kind;
        if (kind == IR_ATTRIBUTE_INDEX)
            index_visit(node->attributes[i].index, note_symbol, &found);
        for (int j = 0; kind == IR_ATTRIBUTE_INDICES && j < node->attributes[i].indices->count; j++)
            index_visit(node->attributes[i].indices->items[j], note_symbol, &found);
    }
    return found;
}

// What the recipe of a constant reads.
struct recipe {
    int64_t elements;
    int depth;
};

static bool worth_evaluating(const struct ir_context *context, const struct ir_node *node, struct recipe recipe) {
    int64_t count = tensor_count(node)->constant;
    if (recipe.depth > DEEPEST_RECIPE || node->op == OP_ATTENTION)
        return false;
    if (node->op == OP_VIEW || !node->operand_count)
        return true;
    if (node->op == OP_CONTRACT)
        return (double)count * (double)contraction_sizes(node).depth->constant <= MOST_WORK;
    if (node->op == OP_REDUCE)
        return tensor_count(node->operands[0])->constant / 2 <= recipe.elements + MOST_WORK;
    // Narrow weights stay narrow, unless a product that keeps f32 needs them wide.
    bool widens = cast_widens(node) && !ir_keeps_f32(context, node);
    return count <= SMALL_CONSTANT || (!widens && count / 2 <= recipe.elements);
}

static void flag_origins(struct arena *arena, const struct ir_module *module, unsigned char *flags) {
    struct recipe *recipes = ARENA_ARRAY(arena, struct recipe, module->node_count);
    struct ir_region all = {.nodes = ir_graph_nodes(arena, module)};
    ir_for_nodes (node, &all) {
        if (node->type->kind != IR_TENSOR)
            continue;
        struct recipe *recipe = &recipes[node->id];
        bool evaluable = node->op != OP_INPUT && node->op != OP_PARAMETER && !has_symbols(node);
        if (node->op == OP_LITERAL || node->op == OP_SOURCE) {
            flags[node->id] = TENSOR_HAS_DATA;
            recipe->elements = tensor_count(node)->constant;
        }
        for (int i = 0; i < node->operand_count; i++) {
            int id = node->operands[i]->id;
            evaluable &= flags[id] & TENSOR_EVALUABLE;
            flags[node->id] |= flags[id] & (TENSOR_HAS_DATA | TENSOR_ACTIVATION);
            if (node->op == OP_CONCAT && recipe->elements < INT64_MAX - recipes[id].elements)
                recipe->elements += recipes[id].elements;
            else if (recipes[id].elements > recipe->elements)
                recipe->elements = recipes[id].elements;
            if (recipes[id].depth >= recipe->depth)
                recipe->depth = recipes[id].depth + 1;
        }
        if (evaluable && worth_evaluating(module->context, node, *recipe))
            flags[node->id] |= TENSOR_EVALUABLE;
        else if (is_product(node))
            flags[node->id] |= TENSOR_ACTIVATION;
    }
}

static bool is_huge(const struct ir_node *node) {
    union scalar value = node->op == OP_CONSTANT ? node->value
                         : node->op == OP_VIEW   ? node->access.fill
                                                 : (union scalar){0};
    return node->type->dtype == DTYPE_F32 && isfinite(value.real) && fabs(value.real) > dtype_largest(DTYPE_F16);
}

// In x >= max(x), both sides must be rounded alike.
static bool may_tie(const struct ir_node *node, const unsigned char *flags) {
    return node->op == OP_EQ || (is_comparison(node) && node->operands[0] != node->operands[1] &&
                                 (flags[node->operands[0]->id] & flags[node->operands[1]->id] & TENSOR_ACTIVATION));
}

// A norm is a reduction whose result is spread out again, to at least its operand's size, before any contraction.
static void flag_wide(struct arena *arena, const struct ir_module *module, unsigned char *flags) {
    int64_t *spread = ARENA_ARRAY(arena, int64_t, module->node_count);
    const ir_nodes *nodes = &module->main.body->nodes;
    for (int i = nodes->count; i-- > 0;) {
        const struct ir_node *node = nodes->items[i];
        // Attention's sides go into its softmax.
        for (int j = 0; j < node->operand_count; j++)
            if ((node->op == OP_ATTENTION && j >= 3) || ir_keeps_f32(module->context, node))
                flags[node->operands[j]->id] |= TENSOR_STAYS_WIDE;
        for (int j = 0; !is_product(node) && j < node->operand_count; j++) {
            const struct ir_node *operand = node->operands[j];
            if (operand->type->kind != IR_TENSOR)
                continue;
            int64_t count = index_typical(tensor_count(operand));
            bool wide =
                node->op == OP_REDUCE ? spread[node->id] >= count : node->op == OP_OUTPUT || may_tie(node, flags);
            if (wide || (flags[node->id] & TENSOR_STAYS_WIDE))
                flags[operand->id] |= TENSOR_STAYS_WIDE;
            int64_t reach = node->op == OP_REDUCE || spread[node->id] < count ? count : spread[node->id];
            // The windows of a pool after a pool do not make the first a norm.
            reach = node->op == OP_REDUCE && operand->op == OP_VIEW ? 0 : reach;
            spread[operand->id] = reach > spread[operand->id] ? reach : spread[operand->id];
        }
    }
    bool *huge = ARENA_ARRAY(arena, bool, module->node_count);
    ir_for_nodes (node, module->main.body) {
        huge[node->id] =
            is_huge(node) || ((flags[node->id] & TENSOR_ACTIVATION) && ir_keeps_f32(module->context, node));
        for (int j = 0; !is_product(node) && j < node->operand_count; j++)
            huge[node->id] |= huge[node->operands[j]->id];
        // A sum is seldom stored before it is scaled, but the pieces of a split one are, and may be far above the mean.
        bool is_sum = node->op == OP_REDUCE && node->reduce.combine != OP_MAX && node->reduce.combine != OP_MIN;
        flags[node->id] |= huge[node->id] || is_sum ? TENSOR_STAYS_WIDE : 0;
    }
}

unsigned char *tensor_flags(struct arena *arena, const struct ir_module *module) {
    unsigned char *flags = ARENA_ARRAY(arena, unsigned char, module->node_count);
    flag_origins(arena, module, flags);
    flag_wide(arena, module, flags);
    return flags;
}

int operation_cost(const struct ir_node *node) {
    static const unsigned char costs[OP_COUNT] = {
        [OP_DIV] = 6,    [OP_SQRT] = 6,   [OP_RSQRT] = 4, [OP_EXP] = 8,   [OP_EXPM1] = 16,    [OP_LOG] = 16,
        [OP_LOG1P] = 16, [OP_ERF] = 20,   [OP_SIN] = 24,  [OP_COS] = 24,  [OP_TAN] = 24,      [OP_ASIN] = 20,
        [OP_ACOS] = 20,  [OP_ATAN] = 20,  [OP_SINH] = 16, [OP_COSH] = 16, [OP_TANH] = 16,     [OP_ASINH] = 24,
        [OP_ACOSH] = 24, [OP_ATANH] = 24, [OP_POW] = 40,  [OP_REM] = 20,  [OP_FAST_EXP2] = 4, [OP_FAST_RECIPROCAL] = 4,
    };
    return costs[node->op] ? costs[node->op] : 1;
}

bool is_product(const struct ir_node *node) {
    return node->op == OP_CONTRACT || node->op == OP_ATTENTION;
}

bool is_comparison(const struct ir_node *node) {
    return node->op == OP_EQ || node->op == OP_NE || node->op == OP_LT || node->op == OP_LE;
}

static void count_uses(struct ir_node *node, void *users) {
    for (int i = 0; i < node->operand_count; i++)
        ((int *)users)[node->operands[i]->id]++;
    for (int i = 0; node->body && i < node->body->results.count; i++)
        ((int *)users)[node->body->results.items[i]->id]++;
}

int *tensor_users(struct arena *arena, const struct ir_module *module) {
    int *users = ARENA_ARRAY(arena, int, module->node_count);
    ir_walk(module->main.body, count_uses, users);
    return users;
}

const struct index_list *reduced_shape(const struct ir_node *reduce) {
    return index_list_slice(reduce->operands[0]->type->shape, reduce->type->shape->count, (int)reduce->reduce.axes);
}
