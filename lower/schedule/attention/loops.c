// The main loops of the attention schedule: how a block takes its queries through the keys.
#include "lower/schedule/attention/attention.h"
#include "lower/schedule/softmax.h"

#include <math.h>

// A loop carries the softmax's state and, when it overlaps steps, the weights and values that have yet to meet.
enum { WAITING_WEIGHTS = SOFTMAX_PARTS, WAITING_VALUES, CARRIED };
// One that looks up pages carries the entries for its next copies instead.
enum { FIRST_ENTRY = SOFTMAX_PARTS };

static bool copies_live_keys(const struct attention_schedule *self) {
    return self->problem.follows_data && !self->config->parts.loader->is_tma;
}

const struct index *attention_tile_of(const struct attention_schedule *self, const struct index *step) {
    return self->problem.follows_data ? attention_live_tile(self, step) : index_add(self->first_step, step);
}

const struct index *attention_team_tile(const struct attention_schedule *self, int team) {
    const struct index *block = index_add(index_mul_by(self->query_tile, attention_blocks(self->config)), self->rank);
    return index_add_by(index_mul_by(block, attention_query_parts(self->config)), team);
}

static struct ir_node *scores_value(struct tiler *tiler, const struct ir_node *node) {
    (void)node;
    return ((struct attention_schedule *)tiler->schedule)->scores;
}

static void move_to(struct attention_schedule *self, const struct ir_type *like, struct axis_group columns,
                    const struct index *tile) {
    tile = tile ? tile : index_constant(self->steps->pool, 0);
    tiler_move(self->tiler, like, (struct axis_group[]){self->problem.queries, columns},
               (const struct index *[]){self->query_tile, tile});
}

static struct ir_node *share(struct attention_schedule *self, struct ir_node *tile) {
    const struct ir_type *type =
        main_loop_shared_type(self->tiler, tile->type->dtype, ir_tile_shape(tile->type), COLUMN);
    return ir_emit(self->tiler->builder, (struct ir_node){OP_SHARE, .type = type, IR_OPERANDS(tile)});
}

// Queries are read once, so they may be computed on the way, as a rotary embedding is.
struct ir_node *attention_compute_queries(struct attention_schedule *self, int columns, int number) {
    struct tiler *tiler = self->tiler;
    enum dtype dtype = self->problem.dtype;
    struct point shape = {{ir_tile_shape(self->scores_type).at[ROW], columns}};
    struct layout layout = main_loop_moving_layout(main_loop_shared_type(tiler, dtype, shape, COLUMN),
                                                   16 / dtype_size(dtype), self->main_loop.warps);
    move_to(self, ir_tile_type(tiler->builder->context, IR_TILE, dtype, shape, &layout), self->problem.depth,
            index_constant(tiler->builder->pool, number));
    tiler_evaluate(tiler, self->problem.follows_data ? self->problem.formulas.query : self->problem.dot->body);
    struct ir_node *queries = tiler_value(tiler, self->problem.dot->body->results.items[0]);
    return ir_guarded(tiler->builder, tiler->site.guards, queries, (union scalar){0});
}

static const struct index *in_ring(const struct attention_schedule *self, const struct index *step) {
    return index_add(index_mul(self->round, self->all_steps), step);
}

// The keys' ring goes round for both sweeps. So does that of the values, unless they have their own.
static const struct index *in_key_ring(const struct attention_schedule *self, const struct index *step) {
    const struct index *earlier = index_mul_by(index_mul(self->round, self->all_steps), self->config->sweeps_twice);
    return index_add(in_ring(self, step), index_add(earlier, self->swept));
}

bool attention_is_first_of_two(const struct attention_schedule *self) {
    return self->config->sweeps_twice && index_is(self->swept, 0);
}

// The copies that run ahead of a first sweep's end are those that the second starts with.
static void fetch(const struct main_loop *main_loop, const void *schedule, const struct index *step) {
    const struct attention_schedule *self = schedule;
    const struct index *zero = index_constant(step->pool, 0), *tile = attention_tile_of(self, step);
    const struct index *end = self->steps;
    if (attention_is_first_of_two(self) && !self->config->overlaps) {
        tile = index_mod(tile, index_max(self->steps, index_constant(step->pool, 1)));
        end = index_mul_by(end, 2);
    }
    const struct index *own_keys = index_add(index_mul_by(tile, attention_blocks(self->config)), self->rank);
    const struct index *tiles[][2] = {{own_keys, zero}, {self->rank, tile}};
    const struct index_list *guards = index_guard(index_list_empty(step->pool), index_less(step, end));
    main_loop_fetch(main_loop, in_key_ring(self, step), tiles, guards);
    if (self->config->overlaps && !attention_is_first_of_two(self))
        main_loop_fetch(&self->values, in_ring(self, step), tiles + 1, guards);
}

static bool probes(const struct attention_schedule *self) {
    return !index_proves(index_sub(self->visible_steps, self->all_steps), NULL);
}

// The visible keys are wanted in any case, so they do not wait for the probe.
void attention_produce(struct attention_schedule *self) {
    int parts = attention_query_parts(self->config);
    if (self->problem.follows_data)
        attention_limit_keys(self, 1);
    for (int i = 0; self->config->fetches_queries && i < parts; i++) {
        const struct index *tile[][2] = {{attention_team_tile(self, i), index_constant(self->round->pool, 0)}};
        main_loop_fetch(&self->query_ring, index_add_by(self->round, i), tile, NULL);
    }
    main_loop_fetch_first(&self->main_loop, fetch, self, self->visible_steps);
    if (self->config->sweeps_twice) {
        self->swept = self->steps;
        main_loop_fetch_first(&self->main_loop, fetch, self, self->steps);
    }
    const struct index *steps = self->visible_steps;
    if (probes(self)) {
        steps = attention_steps_needed(self, attention_probe(self, 1));
        struct tile_loop loop = tiler_open_loop(self->tiler, index_sub(steps, self->visible_steps), 0, NULL);
        fetch(&self->main_loop, self, index_add(self->visible_steps, loop.counter));
        tiler_close_loop(self->tiler, &loop, NULL);
    }
    if (self->config->is_paired) {
        main_loop_drain(&self->main_loop, in_key_ring(self, steps));
        main_loop_drain(&self->values, in_ring(self, steps));
    }
}

void attention_count_steps(struct attention_schedule *self, int warps) {
    if (self->problem.follows_data)
        attention_limit_keys(self, warps);
    self->steps = probes(self) ? attention_steps_needed(self, attention_probe(self, warps)) : self->visible_steps;
}

// total + a * b', where `a` is shared or in registers and `b` is a lane's tile.
static struct ir_node *multiply(struct attention_schedule *self, struct ir_node *a, int lane, struct ir_node *b,
                                struct ir_node *total) {
    struct main_loop *main_loop = &self->main_loop;
    struct ir_builder *builder = self->tiler->builder;
    if (main_loop->parts.multiplier->is_async)
        return main_loop_await(main_loop, main_loop_multiply_async(main_loop, a, b, total, lane == LANE_V), 0);
    struct point slice = {{self->config->queries, main_loop_slice_depth(&main_loop->parts)}};
    for (int column = 0; column < ir_tile_shape(a->type).at[COLUMN]; column += slice.at[COLUMN]) {
        struct ir_node *left = a->type->kind == IR_SHARED
                                   ? main_loop_read(main_loop, a, column, ROW, total)
                                   : tiler_slice(self->tiler, a, point_on(COLUMN, column), slice);
        struct ir_node *right = main_loop_read(main_loop, b, column, COLUMN, total);
        total = main_loop_multiply(
            main_loop, left, main_loop->lanes[lane].operand->rounds ? ir_unary(builder, OP_ROUND_TF32, right) : right,
            total);
    }
    return total;
}

// A 16-bit accumulator tile already lies as the next product's operand does. Others go through shared memory.
static struct ir_node *as_operand(struct attention_schedule *self, struct ir_node *weights) {
    struct ir_builder *builder = self->tiler->builder;
    enum dtype dtype = self->problem.dtype;
    weights = self->problem.dot->dot.tf32 ? ir_unary(builder, OP_ROUND_TF32, weights) : weights;
    weights = ir_cast(builder, weights, dtype);
    if (!attention_keeps_weights(self->config))
        return share(self, weights);
    struct layout layout = ir_mma_factor(self->config->parts.mma, self->total_type->layout, ROW);
    return tiler_convert(self->tiler, weights, &layout);
}

void attention_hold_steady_values(struct attention_schedule *self) {
    const struct ir_region *steady = &self->problem.formulas.steady;
    move_to(self, self->scores_type, self->problem.keys, NULL);
    self->tiler->site.guards =
        tiler_bind(self->tiler, self->problem.queries, self->query_tile, ROW, self->tiler->site.shape.at[ROW]);
    tiler_evaluate(self->tiler, steady);
    self->steady = ARENA_ARRAY(self->tiler->builder->arena, struct ir_node *, steady->nodes.count);
    for (int i = 0; i < steady->nodes.count; i++)
        self->steady[i] = self->tiler->copier.values[steady->nodes.items[i]->id];
}

// The `attend` that has a step's share of the logits' formula. A lookup may have had its own use for a steady node.
static const struct ir_node *formula_of_step(struct attention_schedule *self, bool clear) {
    struct tiler *tiler = self->tiler;
    const struct attention *problem = &self->problem;
    if (!problem->follows_data)
        return problem->attend;
    for (int i = 0; i < problem->formulas.steady.nodes.count; i++)
        tiler->copier.values[problem->formulas.steady.nodes.items[i]->id] = self->steady[i];
    for (int i = 0; clear && i < problem->bounds.count; i++)
        tiler->copier.values[problem->bounds.tests[i].node->id] =
            ir_integer(tiler->builder, tiler_type(tiler, DTYPE_BOOL), problem->bounds.tests[i].value);
    return clear ? problem->formulas.clear_logits : problem->formulas.logits;
}

// Gives `outside` in place of the keys past the last.
static struct ir_node *within_keys(struct attention_schedule *self, const struct index *tile, struct ir_node *values,
                                   double outside) {
    const struct index_list *in_range = tiler_bind(self->tiler, self->problem.keys, tile, COLUMN, self->config->keys);
    return ir_guarded(self->tiler->builder, in_range, values, (union scalar){.real = outside});
}

struct ir_node *attention_logits(struct attention_schedule *self, struct ir_node *scores, const struct index *step,
                                 bool clear) {
    const struct index *tile = attention_tile_of(self, step);
    move_to(self, self->scores_type, self->problem.keys, tile);
    self->scores = scores;
    self->tiler->assumed = clear ? self->problem.causal.holds : NULL;
    struct ir_node *logits = softmax_logits(self->tiler, attention_use_sides(self, formula_of_step(self, clear)));
    return clear ? logits : within_keys(self, tile, logits, -INFINITY);
}

struct ir_node *attention_weigh(struct attention_schedule *self, struct ir_node *scores, const struct index *step,
                                bool clear, struct ir_node **state, struct ir_node **decay) {
    struct tiler *tiler = self->tiler;
    const struct ir_node *attend = self->problem.attend;
    struct ir_node *logits = attention_logits(self, scores, step, clear);
    if (!reweighs(attend) || attention_is_first_of_two(self))
        return softmax_step(tiler, logits, state, decay);
    if (!self->config->sweeps_twice) {
        softmax_step(tiler, logits, state, decay);
        self->rows = softmax_settle(tiler, state, (enum ir_zero_rows)attend->attend.zero_nan);
    }
    *decay = NULL;
    struct ir_node *weights = softmax_reweigh(tiler, attend, logits, self->rows);
    return clear ? weights : within_keys(self, attention_tile_of(self, step), weights, 0);
}

static struct ir_node *shrunk(struct attention_schedule *self, struct ir_node *total, struct ir_node *decay) {
    return decay ? softmax_by_row(self->tiler, total, decay) : total;
}

static struct ir_node *no_scores(const struct attention_schedule *self) {
    return ir_real(self->tiler->builder, self->scores_type, 0);
}

static void fetch_next(struct attention_schedule *self, const struct index *step, struct ir_node **state) {
    if (!copies_live_keys(self)) {
        fetch(&self->main_loop, self, step);
        return;
    }
    attention_copy_live_keys(self, step, state + FIRST_ENTRY);
    attention_load_entries(self, index_add_by(step, 1), state + FIRST_ENTRY);
}

static void plain_step(struct attention_schedule *self, const struct index *step, bool clear, struct ir_node **state) {
    struct ir_node *tiles[MOST_OPERANDS], *decay = NULL;
    bool has_producer = self->config->parts.loader->has_producer;
    int ahead = has_producer ? 0 : self->config->stages - 1;
    if (!ahead && !has_producer)
        fetch_next(self, step, state);
    main_loop_wait(&self->main_loop, in_key_ring(self, step), ahead ? ahead - 1 : 0, tiles);
    if (ahead)
        fetch_next(self, index_add_by(step, ahead), state);
    struct ir_node *scores = multiply(self, self->queries, LANE_K, tiles[LANE_K], no_scores(self));
    struct ir_node *weights = attention_weigh(self, scores, step, clear, state, &decay);
    if (!attention_is_first_of_two(self)) {
        weights = as_operand(self, weights);
        state[SOFTMAX_TOTAL] =
            multiply(self, weights, LANE_V, tiles[LANE_V], shrunk(self, state[SOFTMAX_TOTAL], decay));
    }
    main_loop_release(&self->main_loop, in_key_ring(self, step));
}

static struct ir_node *start_scores(struct attention_schedule *self, const struct index *step) {
    struct ir_node *keys = NULL;
    main_loop_wait(&self->main_loop, in_key_ring(self, step), 0, &keys);
    return main_loop_multiply_async(&self->main_loop, self->queries, keys, no_scores(self), false);
}

static struct ir_node *finish_scores(struct attention_schedule *self, struct ir_node *scores, const struct index *step,
                                     int ahead) {
    struct ir_builder *builder = self->tiler->builder;
    scores =
        ir_emit(builder, (struct ir_node){OP_AWAIT, .type = self->scores_type, IR_OPERANDS(scores), .ahead = ahead});
    main_loop_release(&self->main_loop, in_key_ring(self, step));
    return scores;
}

static struct ir_node *start_values(struct attention_schedule *self, struct ir_node *const *state) {
    return main_loop_multiply_async(&self->values, state[WAITING_WEIGHTS], state[WAITING_VALUES], state[SOFTMAX_TOTAL],
                                    true);
}

static struct ir_node *finish_values(struct attention_schedule *self, struct ir_node *total, const struct index *step) {
    total = main_loop_await(&self->values, total, 0);
    main_loop_release(&self->values, in_ring(self, step));
    return total;
}

// A group waits at the meeting place that has its number, and passes the turn at the other.
static void change_turns(struct attention_schedule *self, bool passes) {
    if (self->config->ping_pong)
        ir_emit(self->tiler->builder, (struct ir_node){OP_MEET, .meet = {passes, self->config->warps, passes, true}});
}

// The tensor cores apply the last step's weights while the other units work out this step's.
static void overlapped_step(struct attention_schedule *self, const struct index *step, bool clear,
                            struct ir_node **state) {
    change_turns(self, false);
    struct ir_node *scores = start_scores(self, step), *decay = NULL;
    struct ir_node *total = start_values(self, state);
    change_turns(self, true);
    struct ir_node *weights = attention_weigh(self, finish_scores(self, scores, step, 1), step, clear, state, &decay);
    // With this wait at the top of the next step instead, ptxas moves the wait below ahead of the softmax.
    main_loop_wait(&self->values, in_ring(self, step), 0, &state[WAITING_VALUES]);
    state[SOFTMAX_TOTAL] = shrunk(self, finish_values(self, total, index_add_by(step, -1)), decay);
    state[WAITING_WEIGHTS] = as_operand(self, weights);
}

// A first sweep has no values to overlap with.
static void keys_step(struct attention_schedule *self, const struct index *step, bool clear, struct ir_node **state) {
    attention_weigh(self, finish_scores(self, start_scores(self, step), step, 0), step, clear, state,
                    &(struct ir_node *){NULL});
}

// A loop's step, and how much of the state it carries.
struct stepping {
    void (*step)(struct attention_schedule *self, const struct index *step, bool clear, struct ir_node **state);
    int carried;
};

static struct stepping stepping_of(const struct attention_schedule *self) {
    const struct page_lookup *lookups = self->problem.formulas.lookups;
    bool overlaps = self->config->overlaps;
    if (self->config->teams)
        return (struct stepping){attention_team_step, FIRST_SIDE + self->early_sides.count};
    if (attention_is_first_of_two(self))
        return (struct stepping){overlaps ? keys_step : plain_step, SOFTMAX_TOTAL};
    if (overlaps)
        return (struct stepping){overlapped_step, CARRIED};
    return (struct stepping){plain_step, FIRST_ENTRY + lookups[LANE_K].entries.count + lookups[LANE_V].entries.count};
}

void attention_take_steps(struct attention_schedule *self, int first, struct ir_node **state) {
    const struct index *start = index_constant(self->steps->pool, first);
    const struct index *limits[] = {start, index_max(start, self->clear_steps), self->steps};
    struct stepping stepping = stepping_of(self);
    if (self->early_sides.count)
        attention_load_sides(self, attention_tile_of(self, start), state + FIRST_SIDE);
    for (int masked = 0; masked < 2; masked++) {
        const struct index *count = index_sub(limits[masked + 1], limits[masked]);
        if (count->high <= 0)
            continue;
        struct tile_loop loop = tiler_open_loop(self->tiler, count, stepping.carried, state);
        stepping.step(self, index_add(limits[masked], loop.counter), !masked, state);
        tiler_close_loop(self->tiler, &loop, state);
    }
}

void attention_begin_softmax(struct attention_schedule *self, struct ir_node **state) {
    self->tiler->schedule = self;
    self->tiler->nested = scores_value;
    // A team's total is in tensor memory, and not in the state.
    softmax_begin(self->tiler->builder, self->config->teams ? self->scores_type : self->total_type, state);
    if (!self->config->sweeps_twice)
        return;
    attention_take_steps(self, 0, state);
    self->rows = softmax_settle(self->tiler, state, (enum ir_zero_rows)self->problem.attend->attend.zero_nan);
    self->swept = self->steps;
}

void attention_accumulate(struct attention_schedule *self, struct ir_node **result) {
    const struct index *zero = index_constant(self->round->pool, 0);
    struct ir_node *state[MOST_CARRIED] = {0}, *decay = NULL;
    if (copies_live_keys(self))
        attention_start_copies(self, state + FIRST_ENTRY);
    else if (self->problem.follows_data)
        attention_limit_keys(self, self->config->warps);
    // The first copies do not wait for the probe, so they may bring keys that go unused.
    self->steps = self->all_steps;
    if (!self->config->parts.loader->has_producer && !self->problem.follows_data && self->config->stages > 1)
        main_loop_fetch_first(&self->main_loop, fetch, self, index_constant(zero->pool, self->config->stages - 1));
    struct ir_node *doubts = probes(self) ? attention_probe(self, self->config->warps) : NULL;
    if (self->problem.follows_data)
        attention_hold_steady_values(self);
    if (self->config->persists)
        main_loop_wait(&self->query_ring, self->round, 0, &self->queries);
    else
        self->queries = share(self, attention_compute_queries(self, self->config->depth, 0));
    self->steps = doubts ? attention_steps_needed(self, doubts) : self->visible_steps;
    attention_begin_softmax(self, state);
    if (self->config->overlaps) {
        struct ir_node *scores = finish_scores(self, start_scores(self, zero), zero, 0);
        state[WAITING_WEIGHTS] =
            as_operand(self, attention_weigh(self, scores, zero, self->clear_steps->low > 0, state, &decay));
        main_loop_wait(&self->values, in_ring(self, zero), 0, &state[WAITING_VALUES]);
    }
    attention_take_steps(self, self->config->overlaps, state);
    if (self->config->persists)
        main_loop_release(&self->query_ring, self->round);
    if (self->config->overlaps)
        state[SOFTMAX_TOTAL] = finish_values(self, start_values(self, state), index_add_by(self->steps, -1));
    for (int i = 0; i < SOFTMAX_PARTS; i++)
        result[i] = state[i];
    self->tiler->schedule = NULL;
}
