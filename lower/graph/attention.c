// The attention pass: replaces each pattern that attention_match.c finds by one `attention` node.
#include "ir/text.h"
#include "lower/graph/attention_match.h"
#include "lower/graph/tensors.h"

// The scalar that stands for each element in the body.
static void define(struct map *scalars, struct element element, const struct ir_node *scalar) {
    map_put(scalars, &element, sizeof element, scalar);
}

static struct ir_node *scalar_of(struct ir_builder *builder, const struct map *scalars, struct element element) {
    if (element.node->op == OP_CONSTANT)
        return ir_constant(builder, ir_scalar_type(builder->context, element.node->type->dtype), element.node->value);
    return map_get(scalars, &element, sizeof element);
}

// An integer product is held as a float, which is what its reader most often wants.
static void build_steps(struct ir_builder *builder, struct map *scalars, const element_list *steps) {
    for (int i = 0; i < steps->count; i++) {
        struct ir_node node = *steps->items[i].node, *operands[3];
        for (int j = 0; j < node.operand_count; j++) {
            operands[j] = scalar_of(builder, scalars, operand_of(steps->items[i], j));
            if (node.op != OP_CAST || !dtype_is_float(node.type->dtype) || node.operands[j]->type->dtype != DTYPE_I32)
                operands[j] = ir_cast(builder, operands[j], node.operands[j]->type->dtype);
        }
        node.type = ir_scalar_type(builder->context, node.type->dtype);
        node.operands = operands;
        define(scalars, steps->items[i], ir_emit(builder, node));
    }
}

static struct ir_node *times(struct ir_builder *builder, struct ir_node *value, double scale) {
    return ir_binary(builder, OP_MUL, value, ir_real(builder, value->type, scale));
}

static struct ir_region *build_scorer(struct ir_builder *builder, const struct match *match) {
    struct map scalars = {builder->arena};
    enum dtype score = match->first.node->type->dtype;
    ir_open_region(builder);
    score = match->takes_codes || score == DTYPE_I32 ? DTYPE_F32 : score;
    define(&scalars, match->first,
           times(builder, ir_parameter(builder, ir_scalar_type(builder->context, score)), match->scales[0]));
    for (int i = 0; i < match->sides.count; i++)
        define(&scalars, match->sides.items[i],
               ir_parameter(builder, ir_scalar_type(builder->context, match->sides.items[i].node->type->dtype)));
    build_steps(builder, &scalars, &match->steps);
    struct ir_node *results[2] = {scalar_of(builder, &scalars, match->logits)};
    if (match->weighing.count) {
        const struct ir_node *weights = match->factors[WEIGHTS];
        define(&scalars, match->probabilities, ir_parameter(builder, ir_scalar_type(builder->context, DTYPE_F32)));
        build_steps(builder, &scalars, &match->weighing);
        struct element last = under_views((struct element){weights, map_get_pointer(&match->weighed, weights)});
        results[1] = ir_cast(builder, scalar_of(builder, &scalars, last), DTYPE_F32);
    }
    return ir_close_region(builder, results[1] ? 2 : 1, results);
}

// A product's operand, with what is multiplied in place of what lies under its view.
static struct ir_node *build_factor(struct ir_copier *copier, const struct match *match, struct ir_node *operand,
                                    int which) {
    struct ir_node *factor = ir_cast(copier->builder, copier->values[match->factors[which]->id], match->dtype);
    if (operand == tensor_under_view(operand))
        return factor;
    struct ir_node view = *operand;
    view.operands = &factor;
    view.type = ir_with_dtype(copier->builder->context, view.type, match->dtype);
    return ir_emit(copier->builder, view);
}

// One operand of the first product as a tensor of `shape`, whose last axis is the head. `axes` places the scores' axes.
static struct ir_node *view_factor(struct ir_copier *copier, const struct match *match, int side,
                                   const struct index_list *shape, const struct index_list *axes) {
    const struct index_list *at = index_list_at(factor_coordinates(match->first, side), axes);
    at = index_list_append(at, index_identity(shape)->items[shape->count - 1]);
    return ir_view(copier->builder, build_factor(copier, match, match->first.node->operands[side], side), shape, at);
}

static const char *absorbed_nodes(struct arena *arena, const struct match *match) {
    struct text names = {arena};
    ir_add_source(&names, match->first.node->location);
    for (int i = 0; i < match->steps.count; i++)
        ir_add_source(&names, match->steps.items[i].node->location);
    ir_add_source(&names, match->softmax->location);
    for (int i = 0; i < match->weighing.count; i++)
        ir_add_source(&names, match->weighing.items[i].node->location);
    ir_add_source(&names, match->second->location);
    return text_string(&names);
}

static struct ir_node *build_attention(struct finder *finder, const struct match *match) {
    struct ir_copier *copier = finder->masks.copier;
    struct ir_builder *builder = copier->builder;
    const struct index_list *factor = match->first.node->operands[0]->type->shape, *key_axes = match->axes;
    const struct index *head = factor->items[factor->count - 1];
    int batch = (int)match->second->contract.batch, last = match->shape->count - 1;
    const struct index_list *keys =
        index_list_append(index_list_slice(match->shape, 0, batch), match->shape->items[last]);
    key_axes = index_list_replace(key_axes, last, index_axis(batch, match->shape->items[last]));
    ir_nodes operands = {0};
    VECTOR_PUSH(
        builder->arena, &operands,
        view_factor(copier, match, !match->key_side, index_list_replace(match->shape, last, head), match->axes));
    VECTOR_PUSH(builder->arena, &operands,
                view_factor(copier, match, match->key_side, index_list_append(keys, head), key_axes));
    VECTOR_PUSH(builder->arena, &operands, build_factor(copier, match, match->second->operands[1], VALUES));
    for (int i = 0; i < match->sides.count; i++)
        VECTOR_PUSH(builder->arena, &operands,
                    ir_view(builder, mask_as_formula(&finder->masks, match->sides.items[i].node), match->shape,
                            match->sides.items[i].at));
    const struct ir_type *type = match->second->type;
    struct ir_node attention = {OP_ATTENTION,
                                .type = match->takes_codes ? ir_with_dtype(builder->context, type, DTYPE_F32) : type,
                                .operand_count = operands.count,
                                .operands = operands.items,
                                .body = build_scorer(builder, match),
                                .attention = {batch, match->zeros,
                                              match->second->contract.tf32 && match->first.node->contract.tf32,
                                              absorbed_nodes(builder->arena, match)}};
    return ir_cast(builder, times(builder, ir_emit(builder, attention), match->scales[1]), type->dtype);
}

static struct ir_node *find_attention(struct ir_copier *copier, const struct ir_node *node) {
    struct finder *finder = copier->state;
    struct ir_builder *builder = copier->builder;
    if (node->op != OP_CONTRACT || is_grouped(node) || node->contract.depth != 1 ||
        (finder->masks.flags[node->id] & TENSOR_EVALUABLE))
        return NULL;
    struct match match;
    const char *obstacle = match_attention(finder, node, &match);
    if (obstacle && *obstacle)
        ir_emit(builder, (struct ir_node){OP_NOTE, .name = arena_format(
                                                       builder->arena, "%s is not fused as attention: %s",
                                                       node->location ? node->location->name : "a product", obstacle)});
    builder->location = match.kept && !obstacle ? match.kept->location : builder->location;
    return obstacle ? NULL : build_attention(finder, &match);
}

static bool find_all(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                     struct error *error) {
    (void)error;
    struct ir_builder builder = ir_build_main(out);
    struct ir_copier copier = ir_copier(&builder, in);
    struct finder finder = {
        {&copier, tensor_flags(&out->arena, in), {&out->arena}}, tensor_users(&out->arena, in), options};
    copier.replace = options->naive ? NULL : find_attention;
    copier.state = &finder;
    ir_copy_contents(&copier, in->main.body);
    return true;
}

const struct ir_pass attention_pass = {"attention", IR_GRAPH, IR_GRAPH, find_all};
