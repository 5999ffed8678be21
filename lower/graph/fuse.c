// The fuse pass: turns a graph into kernels, and the host function that launches them.
#include "lower/graph/fusion.h"

static void declare_interface(struct fusion *fusion) {
    struct ir_builder *host = &fusion->host;
    ir_for_nodes (node, fusion->graph->main.body) {
        if (node->op == OP_REQUIRE || node->op == OP_NOTE)
            ir_emit(host, *node);
        if (node->op != OP_INPUT && node->op != OP_OUTPUT)
            continue;
        const struct ir_type *tensor = node->op == OP_INPUT ? node->type : node->operands[0]->type;
        plan_of(fusion, node)->buffer =
            ir_emit(host, (struct ir_node){node->op == OP_INPUT ? OP_INPUT : OP_RESULT, .name = node->name,
                                           .type = ir_buffer_type(host->context, tensor->dtype, tensor->shape, NULL)});
    }
}

static bool fuse(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                 struct error *error) {
    if (!options->gpu)
        return error_set(error, "the fuse pass needs an architecture; give one with --arch");
    out->target = options->gpu->target;
    struct arena *arena = &out->arena;
    struct fusion fusion = {in,
                            options,
                            arena,
                            tensor_flags(arena, in),
                            tensor_users(arena, in),
                            ARENA_ARRAY(arena, struct value_plan, in->node_count),
                            .host = ir_build_main(out),
                            .weights = {arena},
                            .kernels = {arena}};
    fusion_form_groups(&fusion);
    fusion_choose_stores(&fusion);
    declare_interface(&fusion);
    for (int i = 0; i < fusion.groups.count; i++)
        fusion_write_kernel(&fusion, fusion.groups.items[i]);
    return true;
}

const struct ir_pass fuse_pass = {"fuse", IR_GRAPH, IR_LOOP, fuse};
