// The workspace pass: places every intermediate in one workspace, sharing memory between lifetimes that do not meet.
#include "ir/control.h"
#include "lower/passes.h"
#include "lower/tile/packing.h"

enum { ALIGNMENT = 256 };

struct allocation {
    struct lifetime life; // Times count the host function's nodes in the order of the text.
    int declared;
};

struct planner {
    struct arena *arena;
    struct allocation **by_id;
    index_bindings inner_bounds;
    int time;
    // In order of first use: the buffers outside all arms, those of each arm, and those of the arm being walked.
    lifetimes used, used_in_arm;
    VECTOR(lifetimes) arms;
    int arm_start; // 0 outside.
};

// A loop that is being walked, and the buffers from outside it that it uses.
struct loop {
    struct loop *outer;
    int start;
    lifetimes carried;
};

// A size that is found out during a run takes its largest, since no buffer may move by then.
static void declare(struct planner *planner, const struct ir_node *node) {
    const struct index *size =
        index_round_up(ir_largest(ir_buffer_bytes(node->type), &planner->inner_bounds), ALIGNMENT);
    struct allocation *allocation = ARENA_NEW(planner->arena, struct allocation);
    allocation->life = (struct lifetime){-1, -1, size->high, .size = size, .start = index_constant(size->pool, 0)};
    allocation->declared = planner->time;
    planner->by_id[node->id] = allocation;
}

// What a loop takes from outside is needed again on its next trip, so it lives from the loop's start to its end.
static void use(struct planner *planner, struct allocation *allocation, struct loop *innermost) {
    struct lifetime *life = &allocation->life;
    struct loop *outermost = NULL;
    for (struct loop *loop = innermost; loop && loop->start > allocation->declared; loop = loop->outer)
        outermost = loop;
    if (life->first < 0) {
        life->first = outermost ? outermost->start : planner->time;
        lifetimes *used =
            planner->arm_start && allocation->declared > planner->arm_start ? &planner->used_in_arm : &planner->used;
        VECTOR_PUSH(planner->arena, used, life);
        for (int i = used->count - 1; i > 0 && used->items[i - 1]->first > life->first; i--) {
            used->items[i] = used->items[i - 1];
            used->items[i - 1] = life;
        }
    }
    life->last = planner->time;
    if (outermost)
        VECTOR_PUSH(planner->arena, &outermost->carried, life);
}

static void walk(struct planner *planner, const struct ir_region *region, struct loop *innermost) {
    ir_for_nodes (node, region) {
        planner->time++;
        if (node->op == OP_PART)
            planner->by_id[node->id] = planner->by_id[node->operands[0]->id];
        if (node->op == OP_ALLOCATE)
            declare(planner, node);
        for (int i = 0; i < node->operand_count; i++)
            if (planner->by_id[node->operands[i]->id])
                use(planner, planner->by_id[node->operands[i]->id], innermost);
        if (node->op == OP_ARM) {
            planner->arm_start = planner->time;
            planner->used_in_arm = (lifetimes){0};
            index_bindings outer_bounds = planner->inner_bounds;
            planner->inner_bounds = ir_inner_bounds(node->body);
            walk(planner, node->body, innermost);
            VECTOR_PUSH(planner->arena, &planner->arms, planner->used_in_arm);
            planner->arm_start = 0;
            planner->inner_bounds = outer_bounds;
        } else if (node->op == OP_WHEN) {
            walk(planner, node->body, innermost);
        } else if (node->body && node->op != OP_WEIGHT) {
            struct loop loop = {innermost, planner->time};
            walk(planner, node->body, &loop);
            for (int i = 0; i < loop.carried.count; i++)
                loop.carried.items[i]->last = planner->time;
        }
    }
}

// Each arm's sizes are in its own symbols, so it is placed by itself, above whatever they all share.
static bool place(struct planner *planner, const struct ir_region *region, const struct index *base) {
    walk(planner, region, NULL);
    if (!packing_place(planner->arena, planner->used))
        return false;
    base = packing_follow_sizes(planner->arena, planner->used, base);
    for (int i = 0; i < planner->arms.count; i++) {
        if (!packing_place(planner->arena, planner->arms.items[i]))
            return false;
        packing_follow_sizes(planner->arena, planner->arms.items[i], base);
    }
    return true;
}

static struct ir_node *set_offset(struct ir_copier *copier, const struct ir_node *old) {
    const struct planner *planner = copier->state;
    if (old->op != OP_ALLOCATE)
        return NULL;
    struct ir_node node = *old;
    node.index = planner->by_id[old->id]->life.start;
    return ir_emit(copier->builder, node);
}

static bool plan_workspace(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                           struct error *error) {
    (void)options;
    struct planner planner = {&out->arena, ARENA_ARRAY(&out->arena, struct allocation *, in->node_count),
                              ir_inner_bounds(in->main.body)};
    if (!place(&planner, in->main.body, index_constant(&in->context->indices, 0)))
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
