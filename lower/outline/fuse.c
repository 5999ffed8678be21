// The fuse pass: turns a bufferized graph into the host function. Each partition is fused, and each of its groups
// becomes a kernel and a launch.
#include "ir/external.h"
#include "ir/resize.h"
#include "ir/state.h"
#include "lower/outline/outline.h"
#include "lower/passes.h"

struct host_writer {
    struct outliner outliner;
    struct ir_node ***members;
    ir_nodes ports;              // The graph's inputs and results.
    VECTOR(struct ir_node) arms; // They follow one another, so they wait until all have declared their weights.
};

static struct ir_node *buffer_of(const struct host_writer *self, const struct ir_node *value) {
    const struct ir_node *destination = self->outliner.fusion.destinations[value->id];
    return self->outliner.buffers[ir_is_buffer(destination) ? destination->id : value->id];
}

static void write_partition(struct host_writer *self, const struct ir_node *partition) {
    struct outliner *outliner = &self->outliner;
    struct ir_node *const *results = self->members[partition->id];
    if (partition->partition.constant) {
        const struct ir_node *value = partition->body->results.items[0];
        if (results[0])
            outliner->buffers[results[0]->id] = outline_weight(
                outliner, value, ir_buffer_type(outliner->host.context, value->type->dtype, value->type->shape, NULL));
        return;
    }
    for (int i = 0; i < partition->operand_count; i++)
        outliner->buffers[partition->body->parameters.items[i]->id] = buffer_of(self, partition->operands[i]);
    for (int i = 0; i < partition->type->count; i++)
        outliner->buffers[results[i]->id] = buffer_of(self, results[i]);
    ir_for_nodes (node, partition->body)
        outliner->buffers[node->id] = buffer_of(self, node);
    fusion_plan(&outliner->fusion, partition, results);
    layout_order_weights(&outliner->layouts);
    for (int i = 0; i < outliner->fusion.groups.count; i++)
        outline_group(outliner, outliner->fusion.groups.items[i]);
}

static void write_external(struct host_writer *self, const struct ir_node *node) {
    struct ir_builder *host = &self->outliner.host;
    external_parameters parameters = ir_external_parameters(host->arena, node);
    struct ir_node *const *inputs = node->operands, *const *outputs = self->members[node->id];
    ir_nodes buffers = {0};
    for (int i = 0; i < parameters.count; i++)
        if (parameters.items[i].role != EXTERNAL_SCALAR)
            VECTOR_PUSH(host->arena, &buffers,
                        buffer_of(self, parameters.items[i].role == EXTERNAL_IN ? *inputs++ : *outputs++));
    ir_emit(host, (struct ir_node){OP_LAUNCH_EXTERNAL, .operands = buffers.items, .operand_count = buffers.count,
                                   .location = node->location, .external = node->external});
}

static void write_region(struct host_writer *self, const struct ir_region *region);

// The host's loops and branches carry nothing.
static struct ir_node with_body(struct host_writer *self, const struct ir_node *owner) {
    write_region(self, owner->body);
    struct ir_node copy = *owner;
    copy.type = NULL;
    copy.operand_count = 0;
    copy.body = ir_close_region(&self->outliner.host, 0, NULL);
    return copy;
}

// On the host an arm takes the results too, and sees all the model's buffers in its own terms.
static void write_arm(struct host_writer *self, const struct ir_node *arm) {
    struct outliner *outliner = &self->outliner;
    struct ir_builder *host = &outliner->host;
    struct ir_node **ports = ARENA_ARRAY(host->arena, struct ir_node *, self->ports.count);
    index_bindings narrower = ir_arm_bindings(arm);
    ir_open_region(host);
    for (int i = 0; i < self->ports.count; i++) {
        struct ir_node **buffer = &outliner->buffers[self->ports.items[i]->id];
        ports[i] = *buffer;
        *buffer = ir_parameter(host, ir_resized_type(host->context, ports[i]->type, &narrower));
    }
    for (int i = 0; i < arm->operand_count; i++)
        outliner->buffers[arm->body->parameters.items[i]->id] = outliner->buffers[arm->operands[i]->id];
    outliner->layouts.is_in_arm = true;
    struct ir_node copy = with_body(self, arm);
    outliner->layouts.is_in_arm = false;
    copy.operands = ports;
    copy.operand_count = self->ports.count;
    VECTOR_PUSH(host->arena, &self->arms, copy);
    for (int i = 0; i < self->ports.count; i++)
        outliner->buffers[self->ports.items[i]->id] = ports[i];
}

static void write_node(struct host_writer *self, const struct ir_node *node) {
    struct ir_builder *host = &self->outliner.host;
    struct ir_node **buffer = &self->outliner.buffers[node->id], copy = *node;
    switch (node->op) {
    case OP_ALLOCATE: *buffer = ir_emit(host, copy); break;
    case OP_PART:
        *buffer = ir_part(host, self->outliner.buffers[node->operands[0]->id], node->type, node->index);
        break;
    case OP_PARTITION: write_partition(self, node); break;
    case OP_EXTERNAL: write_external(self, node); break;
    case OP_ARM: write_arm(self, node); break;
    case OP_REPEAT:
    case OP_WHEN:
        ir_open_region(host);
        ir_emit(host, with_body(self, node));
        break;
    case OP_MEASURE:
        copy.operands = &(struct ir_node *){node->operand_count ? buffer_of(self, node->operands[0]) : NULL};
        ir_emit(host, copy);
        break;
    case OP_REQUIRE:
    case OP_NOTE: ir_emit(host, copy); break;
    default: break;
    }
}

static void write_region(struct host_writer *self, const struct ir_region *region) {
    bool is_main = !region->parent;
    ir_for_nodes (node, region) {
        if (is_main && node->op != OP_ARM && node->op != OP_PART) {
            for (int i = 0; i < self->arms.count; i++)
                ir_emit(&self->outliner.host, self->arms.items[i]);
            self->arms.count = 0;
        }
        write_node(self, node);
    }
    for (int i = 0; is_main && i < self->arms.count; i++)
        ir_emit(&self->outliner.host, self->arms.items[i]);
}

static void declare_interface(struct host_writer *self, const struct ir_module *graph) {
    struct ir_builder *host = &self->outliner.host;
    ir_nodes states = ir_states(host->arena, graph);
    ir_for_nodes (node, graph->main.body) {
        if (node->op != OP_INPUT && node->op != OP_RESULT)
            continue;
        const struct ir_type *type = node->op == OP_INPUT ? ir_port_buffer(host->context, &states, node) : node->type;
        self->outliner.buffers[node->id] = ir_emit(host, (struct ir_node){node->op, .type = type, .port = node->port});
        VECTOR_PUSH(host->arena, &self->ports, node);
    }
    for (int i = 0; i < states.count; i++)
        ir_emit(host, *states.items[i]);
}

static bool fuse(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                 struct error *error) {
    if (!options->gpu)
        return error_set(error, "the fuse pass needs an architecture; give one with --arch");
    out->target = lower_target(options);
    struct arena *arena = &out->arena;
    struct host_writer self = {{fusion_begin(arena, in, options), .host = ir_build_main(out),
                                .buffers = ARENA_ARRAY(arena, struct ir_node *, in->node_count), .weights = {arena},
                                .recipes = {arena}, .kernels = {arena}},
                               ir_members(arena, in)};
    self.outliner.layouts = (struct layouts){&self.outliner.fusion, ARENA_ARRAY(arena, const int *, in->node_count),
                                             ARENA_ARRAY(arena, const struct ir_node *, in->node_count)};
    declare_interface(&self, in);
    outline_generator(&self.outliner, in);
    write_region(&self, in->main.body);
    return true;
}

const struct ir_pass fuse_pass = {"fuse", IR_GRAPH, IR_LOOP, fuse, IR_BUFFERIZED};
