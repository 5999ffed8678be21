// Sorts a graph's nodes by their dependencies, in linear time and without recursion over its depth.
#include "frontend/onnx/importer.h"

enum visit { UNSEEN, OPEN, DONE };

struct vertex {
    const Onnx__NodeProto *node;
    enum visit visit;
    int next;
    VECTOR(struct vertex *) needs;
};

static void need(struct arena *arena, const struct map *producers, struct vertex *vertex, const char *name) {
    struct vertex *producer = name ? map_get_string(producers, name) : NULL;
    if (producer)
        VECTOR_PUSH(arena, &vertex->needs, producer);
}

// These hide outer names, such as a loop's result that is called like the value that it carries.
static void note_own_names(struct map *names, const Onnx__GraphProto *graph) {
    for (size_t i = 0; i < graph->n_input; i++)
        if (graph->input[i]->name)
            map_put_string(names, graph->input[i]->name, graph);
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (graph->initializer[i]->name)
            map_put_string(names, graph->initializer[i]->name, graph);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            map_put_string(names, graph->node[i]->output[j], graph);
}

// A subgraph reads outer names without listing them.
static void collect_needs(struct arena *arena, const struct map *producers, struct vertex *vertex,
                          const Onnx__NodeProto *node, struct map *inner) {
    for (size_t i = 0; i < node->n_input; i++)
        if (!map_get_string(inner, node->input[i]))
            need(arena, producers, vertex, node->input[i]);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__GraphProto *graph = node->attribute[i]->g;
        if (graph)
            note_own_names(inner, graph);
        for (size_t j = 0; graph && j < graph->n_node; j++)
            collect_needs(arena, producers, vertex, graph->node[j], inner);
        for (size_t j = 0; graph && j < graph->n_output; j++)
            if (graph->output[j]->name && !map_get_string(inner, graph->output[j]->name))
                need(arena, producers, vertex, graph->output[j]->name);
    }
}

const Onnx__NodeProto **onnx_order_nodes(struct tensor_builder *builder, size_t count, Onnx__NodeProto *const *nodes) {
    struct arena *arena = builder->arena;
    struct vertex *vertices = ARENA_ARRAY(arena, struct vertex, count);
    struct map producers = {arena};
    for (size_t i = 0; i < count; i++) {
        vertices[i].node = nodes[i];
        for (size_t j = 0; j < nodes[i]->n_output; j++)
            if (*nodes[i]->output[j] && !map_get_string(&producers, nodes[i]->output[j]))
                map_put_string(&producers, nodes[i]->output[j], &vertices[i]);
    }
    for (size_t i = 0; i < count; i++)
        collect_needs(arena, &producers, &vertices[i], nodes[i], &(struct map){arena});

    const Onnx__NodeProto **order = ARENA_ARRAY(arena, const Onnx__NodeProto *, count);
    struct vertex **stack = ARENA_ARRAY(arena, struct vertex *, count);
    for (size_t i = 0, placed = 0, height = 0; i < count; i++) {
        if (vertices[i].visit == UNSEEN)
            stack[height++] = &vertices[i];
        while (height) {
            struct vertex *top = stack[height - 1];
            top->visit = top->next < top->needs.count ? OPEN : DONE;
            if (top->visit == DONE) {
                order[placed++] = top->node;
                height--;
                continue;
            }
            struct vertex *needed = top->needs.items[top->next++];
            if (needed->visit == OPEN)
                tensor_fail(builder, "the graph has a cycle: node %s (%s) depends on its own result",
                            tensor_quote(builder, onnx_node_label(arena, needed->node)), needed->node->op_type);
            if (needed->visit == UNSEEN)
                stack[height++] = needed;
        }
    }
    return order;
}
