// The workspace pass: places every intermediate in one workspace, sharing memory between lifetimes that do not meet.
#include "lower/passes.h"

#include <stdlib.h>

enum { ALIGNMENT = 256 };

// A buffer at its largest size. Times count the host function's top-level nodes.
struct lifetime {
    int first, last;
    int64_t bytes, offset;
};

typedef VECTOR(struct lifetime *) lifetimes;

struct planner {
    struct arena *arena;
    struct lifetime **by_id;
    lifetimes all;
    int time;
};

static void note_use(struct ir_node *node, void *state) {
    struct planner *planner = state;
    if (node->op == OP_ALLOCATE) {
        struct lifetime *life = ARENA_NEW(planner->arena, struct lifetime);
        *life = (struct lifetime){-1, -1, index_round_up(ir_buffer_bytes(node->type), ALIGNMENT)->high};
        planner->by_id[node->id] = life;
    }
    for (int i = 0; i < node->operand_count; i++) {
        struct lifetime *life = planner->by_id[node->operands[i]->id];
        if (life && life->first < 0) {
            life->first = planner->time;
            VECTOR_PUSH(planner->arena, &planner->all, life);
        }
        if (life)
            life->last = planner->time;
    }
    if (node->body)
        ir_for_nodes (inner, node->body)
            note_use(inner, state);
}

struct ranked {
    struct lifetime *life;
    int64_t key;
    int tie;
};

static int by_key(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->tie - b->tie;
}

// For each buffer, those that are live at the same time. `all` is in order of first use.
static lifetimes *find_conflicts(const struct planner *planner) {
    lifetimes *conflicts = ARENA_ARRAY(planner->arena, lifetimes, planner->all.count);
    for (int i = 0; i < planner->all.count; i++) {
        for (int j = i + 1; j < planner->all.count && planner->all.items[j]->first <= planner->all.items[i]->last;
             j++) {
            VECTOR_PUSH(planner->arena, &conflicts[i], planner->all.items[j]);
            VECTOR_PUSH(planner->arena, &conflicts[j], planner->all.items[i]);
        }
    }
    return conflicts;
}

// Largest first, each in the lowest gap that its placed neighbours leave.
static bool place_all(const struct planner *planner) {
    int count = planner->all.count;
    const lifetimes *conflicts = find_conflicts(planner);
    struct ranked *order = ARENA_ARRAY(planner->arena, struct ranked, count),
                  *near = ARENA_ARRAY(planner->arena, struct ranked, count);
    for (int i = 0; i < count; i++) {
        order[i] = (struct ranked){planner->all.items[i], -planner->all.items[i]->bytes, i};
        order[i].life->offset = -1;
    }
    qsort(order, (size_t)count, sizeof *order, by_key);
    for (int i = 0; i < count; i++) {
        const lifetimes *others = &conflicts[order[i].tie];
        int placed = 0;
        for (int j = 0; j < others->count; j++)
            if (others->items[j]->offset >= 0)
                near[placed++] = (struct ranked){others->items[j], others->items[j]->offset, j};
        qsort(near, (size_t)placed, sizeof *near, by_key);
        int64_t offset = 0, bytes = order[i].life->bytes;
        for (int j = 0; j < placed && near[j].key - offset < bytes; j++)
            offset = near[j].key + near[j].life->bytes > offset ? near[j].key + near[j].life->bytes : offset;
        if (bytes > INT64_MAX / 2 - offset)
            return false;
        order[i].life->offset = offset;
    }
    return true;
}

static struct ir_node *set_offset(struct ir_copier *copier, const struct ir_node *old) {
    const struct planner *planner = copier->state;
    if (old->op != OP_ALLOCATE)
        return NULL;
    struct ir_node node = *old;
    node.index = index_constant(copier->builder->pool, planner->by_id[old->id]->offset);
    return ir_emit(copier->builder, node);
}

static bool plan_workspace(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                           struct error *error) {
    (void)options;
    struct planner planner = {&out->arena, ARENA_ARRAY(&out->arena, struct lifetime *, in->node_count)};
    ir_for_nodes (node, in->main.body) {
        note_use(node, &planner);
        planner.time++;
    }
    if (!place_all(&planner))
        return error_set(error, "the model's intermediate tensors need more memory than can be addressed");
    struct ir_builder host = ir_build_main(out);
    struct ir_copier copier = ir_copier(&host, in);
    for (int i = 0; i < in->kernels.count; i++)
        ir_copy_kernel(out, in->kernels.items[i], copier.values);
    copier.replace = set_offset;
    copier.state = &planner;
    ir_copy_contents(&copier, in->main.body);
    return true;
}

const struct ir_pass workspace_pass = {"workspace", IR_TILE_LEVEL, IR_TILE_LEVEL, plan_workspace};
