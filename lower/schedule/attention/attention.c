// The frame of the attention schedule: which block takes which queries and keys, split keys and the epilogue.
#include "lower/schedule/attention/attention.h"

#include "ir/tensor_memory.h"
#include "lower/schedule/epilogue.h"
#include "lower/schedule/gemm/gemm.h"
#include "lower/schedule/partials.h"
#include "lower/schedule/softmax.h"

static void epilogue(struct attention_schedule *self, struct ir_node **state, const struct index *part) {
    const struct attention *problem = &self->problem;
    struct ir_node *total =
        reweighs(problem->attend)
            ? state[SOFTMAX_TOTAL]
            : softmax_finish(self->tiler, state, (enum ir_zero_rows)problem->attend->attend.zero_nan);
    epilogue_evaluate(
        self->tiler,
        (struct epilogue){1, &problem->attend, &total, {problem->queries, problem->width}, {self->query_tile, part}});
}

// Each block finishes a part of the values' elements, or if those cannot be divided, the first finishes them all.
static void finish_in_cluster(struct attention_schedule *self, struct ir_node **state, const struct index *item) {
    struct tiler *tiler = self->tiler;
    int blocks = self->config->splits;
    bool divides = attention_divides_values(self->config);
    const struct index *rank = tiler_let(tiler, index_mod_by(item, blocks), index_constant(item->pool, blocks));
    state[SOFTMAX_SUM] = tiler_combine(tiler, OP_ADD, state[SOFTMAX_SUM]);
    struct ir_node *parts =
        partials_trade(tiler, SOFTMAX_PARTS, state, 1 << SOFTMAX_PEAK | 1 << SOFTMAX_SUM | !divides << SOFTMAX_TOTAL);
    ir_open_region(tiler->builder);
    for (int block = 0; block < blocks; block++) {
        struct ir_node *other[SOFTMAX_PARTS];
        for (int i = 0; i < SOFTMAX_PARTS; i++)
            (block ? other : state)[i] = ir_extract(tiler->builder, parts, block * SOFTMAX_PARTS + i);
        if (block)
            softmax_merge(tiler, state, other);
    }
    epilogue(self, state, index_mul_by(rank, divides));
    tiler_close(tiler, (struct ir_node){OP_WHEN, .guards = index_guard(index_list_empty(item->pool),
                                                                       index_mul_by(rank, divides - 1))});
}

static void consume(struct attention_schedule *self) {
    struct tiler *tiler = self->tiler;
    const struct index *item = self->item;
    struct ir_node *state[SOFTMAX_PARTS], *other[SOFTMAX_PARTS];
    attention_accumulate(self, state);
    if (self->config->splits == 1) {
        epilogue(self, state, index_constant(item->pool, 0));
        return;
    }
    if (self->config->clustered) {
        finish_in_cluster(self, state, item);
        return;
    }
    struct partials partials = partials_open(tiler, item, self->tile_count, self->config->splits, SOFTMAX_PARTS, state);
    softmax_begin(tiler->builder, self->total_type, state);
    struct tile_loop loop =
        tiler_open_loop(tiler, index_constant(item->pool, self->config->splits), SOFTMAX_PARTS, state);
    for (int i = 0; i < SOFTMAX_PARTS; i++)
        other[i] = partials_read(&partials, i, loop.counter);
    softmax_merge(tiler, state, other);
    tiler_close_loop(tiler, &loop, state);
    epilogue(self, state, index_constant(item->pool, 0));
    partials_close(&partials);
}

// Of the steps before `end`, those in this block's split.
static const struct index *own_steps(const struct attention_schedule *self, const struct index *end, int fewest) {
    return index_min(self->steps, index_max(index_sub(end, self->first_step), index_constant(end->pool, fewest)));
}

// Overlapped steps start with one that stands outside the loop, so they take it even in a split that is all hidden.
static void skip_hidden_keys(struct attention_schedule *self) {
    const struct attention_config *config = self->config;
    const struct index *seen_by_all =
        index_add_by(index_add(index_mul_by(self->query_tile, config->queries), self->problem.causal.offset), 1);
    const struct index *seen_by_any = index_add_by(seen_by_all, config->queries - 1);
    self->visible_steps = own_steps(self, index_ceil_div_by(seen_by_any, config->keys), config->overlaps);
    self->clear_steps = index_min(self->clear_steps, own_steps(self, index_div_by(seen_by_all, config->keys), 0));
    if (!self->problem.causal.needs_probe)
        self->all_steps = self->visible_steps;
}

static const struct index_list *digits_of(const struct attention_schedule *self, const struct index *item,
                                          const struct index_list *order) {
    if (!self->config->takes_longest_first)
        return index_unflatten(item, order);
    const struct index *exchanged[] = {order->items[1], order->items[0], order->items[2]};
    const struct index_list *digits = index_unflatten(item, index_list_of(item->pool, COUNT_OF(exchanged), exchanged));
    return index_list_replace(index_list_replace(digits, 0, digits->items[1]), 1, digits->items[0]);
}

// Later queries see more keys under a causal mask, so they start first and the short blocks fill in at the end.
static void find_work(struct attention_schedule *self, const struct index *item, const struct index_list *order) {
    struct tiler *tiler = self->tiler;
    const struct attention_config *config = self->config;
    const struct causal_mask *causal = &self->problem.causal;
    const struct index *const *digits = digits_of(self, item, order)->items;
    const struct index *keys = axis_group_size(self->problem.keys), *tiles = order->items[1];
    tiler_bind_all(tiler, self->problem.batch, tiler_in_turn(tiler, digits[0], order->items[0]));
    self->query_tile =
        tiler_let(tiler, causal->holds || self->problem.follows_data ? index_less(digits[1], tiles) : digits[1], tiles);
    if (self->problem.follows_data) {
        const struct ir_region *once = &self->problem.formulas.once;
        const struct index *zero = index_constant(item->pool, 0);
        contract_look_up(tiler, &(struct contract_lookups){.body = once}, 0, once->nodes.count);
        self->live = (struct live_keys){
            .start = zero, .first_tile = zero, .skipped = zero, .split = tiler_let(tiler, digits[2], order->items[2])};
        return;
    }
    self->steps = index_ceil_div_by(index_ceil_div_by(keys, config->keys), config->splits);
    self->first_step = index_mul(tiler_let(tiler, digits[2], order->items[2]), self->steps);
    self->clear_steps = index_div_by(keys, config->keys);
    if (config->splits > 1)
        self->clear_steps =
            index_mul_by(self->steps, index_mul_by(self->steps, (int64_t)config->splits * config->keys) == keys);
    self->visible_steps = self->all_steps = self->steps;
    if (causal->holds)
        skip_hidden_keys(self);
}

static void set_up(struct attention_schedule *self) {
    struct tiler *tiler = self->tiler;
    struct ir_context *context = tiler->builder->context;
    const struct attention_config *config = self->config;
    struct layout layout = attention_layout(config);
    int teams = attention_query_parts(config), blocks = attention_blocks(config);
    int queries = config->queries / blocks / teams, warps = config->warps / teams;
    self->total_type = ir_tile_type(context, IR_TILE, DTYPE_F32, (struct point){{queries, config->width}}, &layout);
    // Weights go to tensor memory in whole words, and that layout gives a thread only two neighbours. Those that are
    // bytes have been reweighed, so their rows never scale the total, which may lie otherwise.
    if (config->teams && dtype_size(self->problem.dtype) == 1)
        layout = ir_tmem_row_layout(TEAM_PART / 2);
    self->scores_type = ir_tile_type(context, IR_TILE, DTYPE_F32, (struct point){{queries, config->keys}}, &layout);
    self->main_loop =
        (struct main_loop){tiler, config->parts, config->stages, warps, 2, .is_paired = config->is_paired};
    struct main_loop_lane *lanes = self->main_loop.lanes;
    lanes[LANE_K] = (struct main_loop_lane){&self->problem.k, {{config->keys / blocks, config->depth}}, COLUMN};
    lanes[LANE_V] = (struct main_loop_lane){&self->problem.v, {{config->width / blocks, config->keys}}, COLUMN};
    tiler->kernel->schedule = attention_summary(config);
    tiler->kernel->threads = config->warps * WARP_LANES;
    tiler->kernel->cluster = tiler->kernel->schedule.clustered ? config->splits * blocks : 0;
    self->query_ring = self->main_loop;
    self->query_ring.stages = config->persists ? QUERY_STAGES : teams;
    self->query_ring.count = 1;
    self->query_ring.lanes[0] = (struct main_loop_lane){&self->problem.q, {{queries, config->depth}}, ROW};
    if (config->overlaps) {
        self->main_loop.count = 1;
        self->values = self->main_loop;
        self->values.lanes[0] = self->main_loop.lanes[LANE_V];
    }
}

// An item of work is a tile of queries and one split of its keys, with the split changing fastest.
struct work {
    const struct index_list *order;
    const struct index *tile_count, *count, *block, *blocks;
};

static struct work count_work(const struct attention_schedule *self) {
    struct tiler *tiler = self->tiler;
    const struct index *order[] = {axis_group_size(self->problem.batch),
                                   index_ceil_div_by(axis_group_size(self->problem.queries), self->config->queries),
                                   index_constant(tiler->builder->pool, self->config->splits)};
    struct work work = {index_list_of(tiler->builder->pool, COUNT_OF(order), order), index_mul(order[0], order[1])};
    work.blocks = work.count = index_mul(work.tile_count, order[2]);
    if (self->config->persists) {
        work.blocks = index_min(work.count, tiler->multiprocessors);
        tiler->uses_multiprocessors = true;
    }
    return work;
}

// Runs one role's side of each item that falls to this block.
static void for_each_item(struct attention_schedule *self, const struct work *work,
                          void (*side)(struct attention_schedule *self)) {
    struct tiler *tiler = self->tiler;
    const struct index *rounds = self->config->persists
                                     ? index_add_by(index_div(index_less(work->block, work->count), work->blocks), 1)
                                     : index_constant(work->block->pool, 1);
    struct tile_loop loop = tiler_open_loop(tiler, rounds, 0, NULL);
    const struct index *item =
        tiler_let(tiler, index_add(work->block, index_mul(loop.counter, work->blocks)), work->count);
    find_work(self, item, work->order);
    self->round = loop.counter;
    self->swept = index_constant(item->pool, 0);
    self->item = item;
    self->tile_count = work->tile_count;
    side(self);
    tiler_close_loop(tiler, &loop, NULL);
}

// Before the work, the second group gives the first its turn. Afterwards the first takes the one that is left over.
static void meet_for_first_turn(struct attention_schedule *self, int group) {
    if (!self->config->ping_pong)
        return;
    ir_open_region(self->tiler->builder);
    ir_emit(self->tiler->builder, (struct ir_node){OP_MEET, .meet = {0, self->config->warps, group}});
    tiler_close(self->tiler, (struct ir_node){OP_ROLE, .role = {(int64_t)group * IR_GROUP_WARPS, IR_GROUP_WARPS}});
}

static void write_roles(struct attention_schedule *self, const struct work *work) {
    if (self->config->parts.loader->has_producer) {
        main_loop_begin_producer(&self->main_loop, self->config->budgets);
        for_each_item(self, work, attention_produce);
        main_loop_begin_consumers(&self->main_loop, self->config->budgets);
    }
    meet_for_first_turn(self, 1);
    for_each_item(self, work, consume);
    meet_for_first_turn(self, 0);
    if (self->config->parts.loader->has_producer)
        main_loop_end_roles(&self->main_loop, self->config->budgets);
}

// The producer and the warp that multiplies follow the teams. With budgets they give up registers as one warp group.
static void write_team_roles(struct attention_schedule *self, const struct work *work) {
    enum { TEAM_REGISTERS = 224, HELPER_REGISTERS = 56 };
    void (*const helpers[])(struct attention_schedule *self) = {attention_produce, attention_multiply};
    struct tiler *tiler = self->tiler;
    const struct attention_config *config = self->config;
    int helper_warps = config->budgets ? IR_GROUP_WARPS : COUNT_OF(helpers);
    tiler->kernel->threads = (config->warps + helper_warps) * WARP_LANES;
    tiler->kernel->resident_blocks = config->resident;
    attention_declare_teams(self);
    ir_open_region(tiler->builder);
    for (int i = 0; i < (int)COUNT_OF(helpers); i++) {
        ir_open_region(tiler->builder);
        for_each_item(self, work, helpers[i]);
        tiler_close(tiler, (struct ir_node){OP_ROLE, .role = {i, 1}});
    }
    tiler_close(tiler, (struct ir_node){OP_ROLE,
                                        .role = {config->warps, helper_warps, config->budgets ? HELPER_REGISTERS : 0}});
    for (self->team = 0; self->team < config->teams; self->team++) {
        ir_open_region(tiler->builder);
        for_each_item(self, work, attention_run_team);
        tiler_close(tiler, (struct ir_node){OP_ROLE, .role = {(int64_t)self->team * IR_GROUP_WARPS, IR_GROUP_WARPS,
                                                              config->budgets ? TEAM_REGISTERS : 0}});
    }
}

bool schedule_attention(struct tiler *tiler) {
    struct attention_schedule self = {tiler};
    self.config = attention_match(tiler, &self.problem) ? attention_choose(tiler, &self.problem) : NULL;
    if (!self.config)
        return false;
    set_up(&self);
    struct work work = count_work(&self);
    const struct index *ranks = index_constant(work.blocks->pool, attention_blocks(self.config));
    const struct index_list *grid = tiler_open_grid(tiler, index_list_pair(work.blocks, ranks));
    work.block = grid->items[0];
    self.rank = grid->items[1];
    if (self.config->fetches_queries)
        main_loop_declare(&self.query_ring);
    main_loop_declare(&self.main_loop);
    if (self.config->overlaps)
        main_loop_declare(&self.values);
    (self.config->teams ? write_team_roles : write_roles)(&self, &work);
    tiler_close_grid(tiler, grid);

    return true;
}
