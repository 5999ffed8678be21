// Cuts a graph at its control flow into straight pieces, each fused on its own, and writes the host's control flow.
//
// Values are computed as late as they can be, so that little is cut apart: a piece is what the next `measure`, `repeat`
// or `when`, or the end of a region, still needs. Views and constants are repeated in each piece that reads them. Any
// other value that a later piece reads is left in a dense buffer.
#include "ir/control.h"
#include "ir/external.h"
#include "lower/graph/fuse.h"
#include "lower/graph/tensors.h"

#include <stdlib.h>

// Slices of a stack are as close as vector accesses allow. The two copies of a carried value share no cache line.
enum { STACK_ALIGNMENT = 16, CARRIED_ALIGNMENT = 128 };

struct value_state {
    struct ir_node *result;        // The host's buffer for an output that is this value, until a piece has written it.
    const struct ir_node *partner; // For a `when`, the other of its pair.
    int piece;                     // The latest that holds it.
    bool is_retired;               // No later piece will hold it.
};

struct cutter {
    struct host_writer *host;
    struct ir_builder *builder;
    struct arena *arena;
    const struct ir_module *graph;
    const unsigned char *flags;
    index_bindings bounds;
    int piece;
    // By node id.
    struct ir_node **buffers, **copies;
    struct ir_node ***members; // The buffers of a tuple; for a `when`, the allocations that it shares with its partner.
    int *uses_left;
    struct value_state *states;
};

// A value that a piece must write to a buffer, or with none, leave in memory for what follows.
struct demand {
    struct ir_node *value, *buffer;
};

typedef VECTOR(struct demand) demands;

static const struct ir_type *dense_buffer(const struct cutter *cutter, const struct ir_type *tensor) {
    return ir_buffer_type(cutter->builder->context, tensor->dtype, tensor->shape, NULL);
}

static struct ir_node *allocate(struct cutter *cutter, const struct ir_type *type, const char *location) {
    return ir_emit(cutter->builder, (struct ir_node){OP_ALLOCATE, .type = type, .location = location,
                                                     .index = index_constant(cutter->builder->pool, -1)});
}

static struct ir_node *allocate_bytes(struct cutter *cutter, const struct index *bytes, const char *location) {
    const struct index_list *shape = index_list_of(bytes->pool, 1, &bytes);
    return allocate(cutter, ir_buffer_type(cutter->builder->context, DTYPE_U8, shape, NULL), location);
}

static struct ir_node *part(struct cutter *cutter, struct ir_node *allocation, const struct ir_type *type,
                            const struct index *offset) {
    return ir_emit(cutter->builder, (struct ir_node){OP_PART, .type = type, IR_OPERANDS(allocation), .index = offset});
}

// Room for the larger of two tensors, whatever the data.
static const struct index *room_for(const struct cutter *cutter, const struct ir_type *a, const struct ir_type *b) {
    const struct index *bytes =
        index_max(ir_buffer_bytes(dense_buffer(cutter, a)), ir_buffer_bytes(dense_buffer(cutter, b)));
    return index_max(ir_largest(bytes, &cutter->bounds), index_constant(bytes->pool, 0));
}

// Pieces

static bool is_repeated(const struct cutter *cutter, const struct ir_node *node) {
    return !cutter->buffers[node->id] && (node->op == OP_VIEW || !node->operand_count ||
                                          (cutter->flags[node->id] & (TENSOR_EVALUABLE | TENSOR_DECODED)));
}

static int by_id(const void *a, const void *b) {
    return (*(struct ir_node *const *)a)->id - (*(struct ir_node *const *)b)->id;
}

// What the demands reach without passing a value that is in memory, in the graph's order.
static ir_nodes gather_piece(struct cutter *cutter, const demands *wanted) {
    ir_nodes nodes = {0}, stack = {0};
    cutter->piece++;
    for (int i = 0; i < wanted->count; i++)
        VECTOR_PUSH(cutter->arena, &stack, wanted->items[i].value);
    while (stack.count) {
        struct ir_node *node = stack.items[--stack.count];
        if (cutter->states[node->id].piece == cutter->piece)
            continue;
        cutter->states[node->id].piece = cutter->piece;
        VECTOR_PUSH(cutter->arena, &nodes, node);
        for (int i = 0; !cutter->buffers[node->id] && i < node->operand_count; i++)
            VECTOR_PUSH(cutter->arena, &stack, node->operands[i]);
    }
    if (nodes.count)
        qsort((void *)nodes.items, (size_t)nodes.count, sizeof *nodes.items, by_id);
    return nodes;
}

// Lists the values of a piece that later ones read. A repeated value keeps its operands wanted until its own last use.
static ir_nodes find_survivors(struct cutter *cutter, const ir_nodes *nodes) {
    ir_nodes survivors = {0};
    for (int i = nodes->count; i-- > 0;) {
        struct ir_node *node = nodes->items[i];
        struct value_state *state = &cutter->states[node->id];
        bool is_wanted = cutter->uses_left[node->id] > 0;
        if (cutter->buffers[node->id] || state->is_retired || (is_wanted && is_repeated(cutter, node)))
            continue;
        state->is_retired = true;
        for (int j = 0; j < node->operand_count; j++)
            cutter->uses_left[node->operands[j]->id]--;
        if (is_wanted)
            VECTOR_PUSH(cutter->arena, &survivors, node);
    }
    return survivors;
}

static void fuse_nodes(struct cutter *cutter, const ir_nodes *nodes, const demands *outputs) {
    struct ir_module *piece = ir_module_create_like(cutter->graph, IR_GRAPH);
    struct ir_builder builder = ir_build_main(piece);
    struct ir_copier copier = {&builder, cutter->copies};
    demands ports = {0};
    for (int i = 0; i < nodes->count; i++) {
        const struct ir_node *node = nodes->items[i];
        if (!cutter->buffers[node->id]) {
            ir_copy_node(&copier, node);
            continue;
        }
        cutter->copies[node->id] = ir_emit(&builder, (struct ir_node){OP_INPUT, .type = node->type});
        VECTOR_PUSH(&piece->arena, &ports, (struct demand){cutter->copies[node->id], cutter->buffers[node->id]});
    }
    for (int i = 0; i < outputs->count; i++) {
        struct ir_node *value = cutter->copies[outputs->items[i].value->id];
        struct ir_node *output = ir_emit(&builder, (struct ir_node){OP_OUTPUT, IR_OPERANDS(value)});
        VECTOR_PUSH(&piece->arena, &ports, (struct demand){output, outputs->items[i].buffer});
    }
    struct ir_node **buffers = ARENA_ARRAY(&piece->arena, struct ir_node *, piece->node_count);
    for (int i = 0; i < ports.count; i++)
        buffers[ports.items[i].value->id] = ports.items[i].buffer;
    ir_prune(piece);
    fuse_piece(cutter->host, piece, buffers);
    ir_module_destroy(piece);
}

static void write_piece(struct cutter *cutter, const demands *wanted) {
    demands outputs = {0};
    for (int i = 0; i < wanted->count; i++) {
        if (wanted->items[i].buffer) {
            cutter->uses_left[wanted->items[i].value->id]--;
            VECTOR_PUSH(cutter->arena, &outputs, wanted->items[i]);
        }
    }
    ir_nodes nodes = gather_piece(cutter, wanted), survivors = find_survivors(cutter, &nodes);
    int first_survivor = outputs.count;
    for (int i = survivors.count; i-- > 0;) {
        struct ir_node *value = survivors.items[i], **result = &cutter->states[value->id].result;
        struct ir_node *buffer =
            *result ? *result : allocate(cutter, dense_buffer(cutter, value->type), value->location);
        *result = NULL;
        VECTOR_PUSH(cutter->arena, &outputs, (struct demand){value, buffer});
    }
    if (outputs.count)
        fuse_nodes(cutter, &nodes, &outputs);
    for (int i = first_survivor; i < outputs.count; i++)
        cutter->buffers[outputs.items[i].value->id] = outputs.items[i].buffer;
}

static bool is_within(const struct ir_node *node, const struct ir_region *region) {
    const struct ir_region *parent = node->parent;
    while (parent && parent != region)
        parent = parent->parent;
    return parent != NULL;
}

struct captures {
    struct cutter *cutter;
    const struct ir_region *body;
    ir_nodes stack;
};

static void note_captures(struct ir_node *node, void *state) {
    struct captures *captures = state;
    for (int i = 0; i < node->operand_count; i++)
        if (!is_within(node->operands[i], captures->body))
            VECTOR_PUSH(captures->cutter->arena, &captures->stack, node->operands[i]);
    for (int i = 0; node->body && i < node->body->results.count; i++)
        if (!is_within(node->body->results.items[i], captures->body))
            VECTOR_PUSH(captures->cutter->arena, &captures->stack, node->body->results.items[i]);
}

// What a body reads from outside is computed before it, since it may run many times or never.
static void demand_captures(struct cutter *cutter, const struct ir_node *owner, demands *wanted) {
    struct captures captures = {cutter, owner->body};
    struct map seen = {cutter->arena};
    note_captures(&(struct ir_node){.body = owner->body}, &captures);
    ir_walk(owner->body, note_captures, &captures);
    while (captures.stack.count) {
        struct ir_node *node = captures.stack.items[--captures.stack.count];
        if (node->type->kind != IR_TENSOR || cutter->buffers[node->id] || map_get_pointer(&seen, node))
            continue;
        map_put_pointer(&seen, node, node);
        if (node->op == OP_VIEW)
            VECTOR_PUSH(cutter->arena, &captures.stack, node->operands[0]);
        else if (!is_repeated(cutter, node))
            VECTOR_PUSH(cutter->arena, wanted, (struct demand){node});
    }
}

// Control flow

static void write_region(struct cutter *cutter, const struct ir_region *region, demands *results);

static void write_measure(struct cutter *cutter, const struct ir_node *node) {
    struct ir_node *value = node->operands[0], *buffer = cutter->buffers[value->id];
    if (!buffer || buffer->type != dense_buffer(cutter, value->type)) {
        buffer = allocate(cutter, dense_buffer(cutter, value->type), node->location);
        write_piece(cutter, &(demands){&(struct demand){value, buffer}, 1, 1});
    }
    struct ir_node measure = *node;
    measure.operands = &buffer;
    ir_emit(cutter->builder, measure);
}

// Where a loop keeps one of its results: a stack with a slice for each run, or two copies of a carried value in turn.
struct loop_storage {
    struct ir_node *allocation;
    const struct index *pitch;
};

static struct ir_node *carried_at(struct cutter *cutter, const struct ir_node *loop, int position,
                                  struct loop_storage storage, const struct index *step) {
    const struct ir_type *type = ir_carried_type(cutter->builder->context, loop, position, step);
    return part(cutter, storage.allocation, dense_buffer(cutter, type),
                index_mul(index_mod_by(step, 2), storage.pitch));
}

static struct ir_node *whole_stack(struct cutter *cutter, const struct ir_type *type, struct loop_storage storage) {
    const struct index_list *strides =
        index_list_replace(index_dense_strides(type->shape), 0, index_div_by(storage.pitch, dtype_size(type->dtype)));
    return part(cutter, storage.allocation, ir_buffer_type(cutter->builder->context, type->dtype, type->shape, strides),
                index_constant(strides->pool, 0));
}

static struct loop_storage allocate_for_loop(struct cutter *cutter, const struct ir_node *loop, int position) {
    const struct ir_node *result = loop->body->results.items[position];
    const struct index *zero = index_constant(cutter->builder->pool, 0);
    if (position >= loop->operand_count) {
        const struct index *bytes = index_max(ir_buffer_bytes(dense_buffer(cutter, result->type)), zero);
        const struct index *pitch = index_round_up(bytes, STACK_ALIGNMENT);
        return (struct loop_storage){allocate_bytes(cutter, index_mul(loop->repeat.count, pitch), loop->location),
                                     pitch};
    }
    const struct index *room =
        index_round_up(room_for(cutter, loop->operands[position]->type, result->type), CARRIED_ALIGNMENT);
    const struct index *pitch = result == loop->body->parameters.items[position] ? zero : room;
    return (struct loop_storage){allocate_bytes(cutter, index_add(room, pitch), loop->location), pitch};
}

static void write_loop_body(struct cutter *cutter, const struct ir_node *loop, const struct loop_storage *storage) {
    const struct ir_region *body = loop->body;
    const struct index *counter = loop->repeat.counter;
    demands results = {0};
    for (int i = 0; i < body->results.count; i++) {
        struct demand result = {body->results.items[i]};
        if (i >= loop->operand_count) {
            result.buffer = part(cutter, storage[i].allocation, dense_buffer(cutter, result.value->type),
                                 index_mul(counter, storage[i].pitch));
        } else {
            cutter->buffers[body->parameters.items[i]->id] = carried_at(cutter, loop, i, storage[i], counter);
            if (result.value != body->parameters.items[i])
                result.buffer = carried_at(cutter, loop, i, storage[i], index_add_by(counter, 1));
        }
        VECTOR_PUSH(cutter->arena, &results, result);
    }
    write_region(cutter, body, &results);
}

static void write_loop(struct cutter *cutter, const struct ir_node *loop) {
    struct ir_builder *builder = cutter->builder;
    int count = loop->body->results.count;
    struct loop_storage *storage = ARENA_ARRAY(cutter->arena, struct loop_storage, count);
    demands wanted = {0};
    for (int i = 0; i < count; i++)
        storage[i] = allocate_for_loop(cutter, loop, i);
    for (int i = 0; i < loop->operand_count; i++) {
        struct ir_node *first = carried_at(cutter, loop, i, storage[i], index_constant(builder->pool, 0));
        VECTOR_PUSH(cutter->arena, &wanted, (struct demand){loop->operands[i], first});
    }
    demand_captures(cutter, loop, &wanted);
    write_piece(cutter, &wanted);
    ir_open_region(builder);
    write_loop_body(cutter, loop, storage);
    ir_emit(builder, (struct ir_node){OP_REPEAT, .body = ir_close_region(builder, 0, NULL), .location = loop->location,
                                      .repeat = loop->repeat});
    struct ir_node **members = cutter->members[loop->id] = ARENA_ARRAY(cutter->arena, struct ir_node *, count);
    for (int i = 0; i < count; i++)
        members[i] = i < loop->operand_count ? carried_at(cutter, loop, i, storage[i], ir_repeat_trips(loop))
                                             : whole_stack(cutter, loop->type->members[i], storage[i]);
}

// Both branches of a pair write each result to the start of one allocation, or of the model's output.
static void write_branch(struct cutter *cutter, const struct ir_node *branch) {
    struct ir_builder *builder = cutter->builder;
    const struct ir_node *partner = cutter->states[branch->id].partner;
    int count = partner ? branch->type->count : 0;
    struct ir_node **shared = cutter->members[branch->id];
    demands wanted = {0}, results = {0};
    demand_captures(cutter, branch, &wanted);
    write_piece(cutter, &wanted);
    for (int i = 0; i < count; i++)
        if (!shared[i])
            shared[i] = allocate_bytes(cutter, room_for(cutter, branch->type->members[i], partner->type->members[i]),
                                       branch->location);
    ir_open_region(builder);
    for (int i = 0; i < count; i++) {
        struct ir_node *value = branch->body->results.items[i];
        struct ir_node *buffer =
            part(cutter, shared[i], dense_buffer(cutter, value->type), index_constant(builder->pool, 0));
        VECTOR_PUSH(cutter->arena, &results, (struct demand){value, buffer});
    }
    write_region(cutter, branch->body, &results);
    ir_emit(builder, (struct ir_node){OP_WHEN, .body = ir_close_region(builder, 0, NULL), .location = branch->location,
                                      .guards = branch->guards});
}

// External kernels

static struct ir_node *write_weight(struct cutter *cutter, struct ir_node *value) {
    ir_nodes recipe = gather_piece(cutter, &(demands){&(struct demand){value}, 1, 1});
    struct ir_copier copier = {cutter->builder, cutter->copies};
    ir_open_region(cutter->builder);
    for (int i = 0; i < recipe.count; i++)
        cutter->copies[recipe.items[i]->id] = ir_append(cutter->builder, ir_mapped(&copier, recipe.items[i]));
    struct ir_region *body = ir_close_region(cutter->builder, 1, &cutter->copies[value->id]);
    return ir_emit(cutter->builder,
                   (struct ir_node){OP_WEIGHT, .type = dense_buffer(cutter, value->type), .body = body});
}

// A dense buffer for each operand. What is not in one already is a weight, or is computed by the piece before.
static struct ir_node **write_dense_operands(struct cutter *cutter, const struct ir_node *node) {
    struct ir_node **buffers = ARENA_ARRAY(cutter->arena, struct ir_node *, node->operand_count);
    demands wanted = {0};
    for (int i = 0; i < node->operand_count; i++) {
        struct ir_node *value = node->operands[i], *present = cutter->buffers[value->id];
        if (!present && (cutter->flags[value->id] & TENSOR_EVALUABLE)) {
            buffers[i] = write_weight(cutter, value);
            continue;
        }
        if (present ? present->type != dense_buffer(cutter, value->type) : is_repeated(cutter, value))
            buffers[i] = allocate(cutter, dense_buffer(cutter, value->type), value->location);
        VECTOR_PUSH(cutter->arena, &wanted, (struct demand){value, buffers[i]});
    }
    write_piece(cutter, &wanted);
    for (int i = 0; i < node->operand_count; i++)
        buffers[i] = buffers[i] ? buffers[i] : cutter->buffers[node->operands[i]->id];
    return buffers;
}

static struct ir_node **members_of(const struct cutter *cutter, const struct ir_node *tuple) {
    if (!cutter->members[tuple->id])
        cutter->members[tuple->id] = ARENA_ARRAY(cutter->arena, struct ir_node *, tuple->type->count);
    return cutter->members[tuple->id];
}

static void write_external(struct cutter *cutter, const struct ir_node *node) {
    struct ir_node **inputs = write_dense_operands(cutter, node), **outputs = members_of(cutter, node);
    for (int i = 0; i < node->type->count; i++)
        if (!outputs[i])
            outputs[i] = allocate(cutter, dense_buffer(cutter, node->type->members[i]), node->location);
    external_parameters parameters = ir_external_parameters(cutter->arena, node);
    ir_nodes buffers = {0};
    for (int i = 0; i < parameters.count; i++)
        if (parameters.items[i].role != EXTERNAL_SCALAR)
            VECTOR_PUSH(cutter->arena, &buffers, parameters.items[i].role == EXTERNAL_IN ? *inputs++ : *outputs++);
    ir_emit(cutter->builder,
            (struct ir_node){OP_LAUNCH_EXTERNAL, .operands = buffers.items, .operand_count = buffers.count,
                             .location = node->location, .external = node->external});
}

// An external kernel writes straight to the model's output.
static void link_external(const struct cutter *cutter, const struct ir_node *output) {
    const struct ir_node *value = output->operands[0];
    struct ir_node *result = cutter->buffers[output->id];
    if (value->op == OP_EXTRACT && value->operands[0]->op == OP_EXTERNAL &&
        result->type == dense_buffer(cutter, value->type))
        members_of(cutter, value->operands[0])[value->integer] = result;
}

// Regions

static struct ir_node *chosen_buffer(struct cutter *cutter, const struct ir_node *choose) {
    struct ir_node *shared = cutter->members[choose->operands[0]->id][choose->integer];
    const struct index *start = index_constant(cutter->builder->pool, 0);
    return shared->op == OP_RESULT ? shared : part(cutter, shared, dense_buffer(cutter, choose->type), start);
}

static void write_node(struct cutter *cutter, const struct ir_node *node) {
    switch (node->op) {
    case OP_REQUIRE:
    case OP_NOTE: ir_emit(cutter->builder, *node); break;
    case OP_MEASURE: write_measure(cutter, node); break;
    case OP_REPEAT: write_loop(cutter, node); break;
    case OP_WHEN: write_branch(cutter, node); break;
    case OP_EXTERNAL: write_external(cutter, node); break;
    case OP_EXTRACT: cutter->buffers[node->id] = cutter->members[node->operands[0]->id][node->integer]; break;
    case OP_CHOOSE: cutter->buffers[node->id] = chosen_buffer(cutter, node); break;
    default: break;
    }
}

static void write_region(struct cutter *cutter, const struct ir_region *region, demands *results) {
    ir_for_nodes (node, region)
        write_node(cutter, node);
    ir_for_nodes (node, region) {
        if (node->op != OP_OUTPUT)
            continue;
        struct demand output = {node->operands[0], cutter->buffers[node->id]};
        cutter->states[output.value->id].result = NULL;
        if (cutter->buffers[output.value->id] != output.buffer)
            VECTOR_PUSH(cutter->arena, results, output);
    }
    write_piece(cutter, results);
}

static void link_node(struct ir_node *node, void *state) {
    const struct cutter *cutter = state;
    if (node->op == OP_OUTPUT) {
        const struct ir_node *value = node->operands[0];
        cutter->states[value->id].result = cutter->buffers[node->id];
        link_external(cutter, node);
        if (value->op == OP_CHOOSE && cutter->buffers[node->id]->op == OP_RESULT)
            cutter->members[value->operands[0]->id][value->integer] = cutter->buffers[node->id];
    } else if (node->op == OP_CHOOSE && !cutter->members[node->operands[0]->id]) {
        struct ir_node **shared = ARENA_ARRAY(cutter->arena, struct ir_node *, node->operands[0]->type->count);
        for (int side = 0; side < 2; side++) {
            cutter->states[node->operands[side]->id].partner = node->operands[!side];
            cutter->members[node->operands[side]->id] = shared;
        }
    }
}

void fuse_in_pieces(struct host_writer *host, const struct ir_module *graph, struct ir_node **buffers) {
    struct arena *arena = host->builder.arena;
    struct cutter cutter = {host,
                            &host->builder,
                            arena,
                            graph,
                            tensor_flags(arena, graph),
                            ir_inner_bounds(graph),
                            .buffers = buffers,
                            .copies = ARENA_ARRAY(arena, struct ir_node *, graph->node_count),
                            .members = ARENA_ARRAY(arena, struct ir_node **, graph->node_count),
                            .uses_left = tensor_users(arena, graph),
                            .states = ARENA_ARRAY(arena, struct value_state, graph->node_count)};
    ir_walk(graph->main.body, link_node, &cutter);
    write_region(&cutter, graph->main.body, &(demands){0});
}
