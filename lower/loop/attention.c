// The attention schedule.
#include "lower/loop/attention.h"

#include "lower/loop/epilogue.h"
#include "lower/loop/partials.h"
#include "lower/loop/softmax.h"

#include <math.h>

enum { LANE_K, LANE_V };

struct attention_schedule {
    struct tiler *tiler;
    struct attention problem;
    const struct attention_config *config;
    struct feed feed;
    const struct ir_type *scores_type, *total_type;
    // This block's tile of queries, and its run of key tiles, of which the first `clear_steps` need no masking.
    const struct index *query_tile, *first_step, *steps, *clear_steps;
    struct ir_node *queries; // Shared.
    struct ir_node *scores;  // Of the current step.
};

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
    const struct ir_type *type = feed_shared_type(self->tiler, tile->type->dtype, ir_tile_shape(tile->type), COLUMN);
    return ir_emit(self->tiler->builder, (struct ir_node){OP_SHARE, .type = type, IR_OPERANDS(tile)});
}

// Queries are read once, so they may be computed on the way, as a rotary embedding is.
static void share_queries(struct attention_schedule *self) {
    struct tiler *tiler = self->tiler;
    enum dtype dtype = self->problem.dtype;
    struct point shape = {{self->config->queries, self->config->depth}};
    struct layout layout =
        feed_moving_layout(feed_shared_type(tiler, dtype, shape, COLUMN), 16 / dtype_size(dtype), self->config->warps);
    move_to(self, ir_tile_type(tiler->builder->context, IR_TILE, dtype, shape, &layout), self->problem.depth, NULL);
    tiler_evaluate(tiler, self->problem.dot->body);
    struct ir_node *queries = tiler_value(tiler, self->problem.dot->body->results.items[0]);
    self->queries = share(self, ir_guarded(tiler->builder, tiler->site.guards, queries, (union scalar){0}));
}

static void fetch(struct attention_schedule *self, const struct index *step) {
    const struct index *zero = index_constant(step->pool, 0), *tile = index_add(self->first_step, step);
    const struct index_list *guards = index_guard(index_list_empty(step->pool), index_less(step, self->steps));
    feed_fetch(&self->feed, step, (const struct index *[][2]){{tile, zero}, {zero, tile}}, guards);
}

static void fetch_first(struct attention_schedule *self, const struct index *count) {
    struct tile_loop loop = tiler_open_loop(self->tiler, count, 0, NULL);
    fetch(self, loop.counter);
    tiler_close_loop(self->tiler, &loop, NULL);
}

// total + a * b', where `a` is shared or in registers and `b` is a lane's tile.
static struct ir_node *multiply(struct attention_schedule *self, struct ir_node *a, int lane, struct ir_node *b,
                                struct ir_node *total) {
    struct feed *feed = &self->feed;
    struct ir_builder *builder = self->tiler->builder;
    if (feed->loop == MAIN_LOOP_WGMMA)
        return feed_await(feed, feed_multiply_async(feed, a, b, total, lane == LANE_V), 0);
    struct point slice = {{self->config->queries, feed_slice_depth(feed)}};
    for (int column = 0; column < ir_tile_shape(a->type).at[COLUMN]; column += slice.at[COLUMN]) {
        struct ir_node *left = a->type->kind == IR_SHARED
                                   ? feed_read(feed, a, column, ROW, total)
                                   : tiler_slice(self->tiler, a, point_on(COLUMN, column), slice);
        struct ir_node *right = feed_read(feed, b, column, COLUMN, total);
        total = feed_multiply(
            feed, left, feed->lanes[lane].operand->rounds ? ir_unary(builder, OP_ROUND_TF32, right) : right, total);
    }
    return total;
}

// A 16-bit accumulator tile already lies as the next product's operand does. Others go through shared memory.
static struct ir_node *as_operand(struct attention_schedule *self, struct ir_node *weights) {
    struct ir_builder *builder = self->tiler->builder;
    enum dtype dtype = self->problem.dtype;
    weights = self->problem.dot->dot.tf32 ? ir_unary(builder, OP_ROUND_TF32, weights) : weights;
    weights = ir_cast(builder, weights, dtype);
    if (self->feed.loop == MAIN_LOOP_FMA || dtype == DTYPE_F32)
        return share(self, weights);
    struct layout layout = layout_operand(self->total_type->layout, ROW, dtype, true);
    return tiler_convert(self->tiler, weights, &layout);
}

static void take_keys(struct attention_schedule *self, const struct index *step, bool clear, struct ir_node **state) {
    struct tiler *tiler = self->tiler;
    struct ir_node *tiles[MOST_OPERANDS];
    int ahead = self->feed.tma ? 0 : self->config->stages - 1;
    if (!self->feed.tma && !ahead)
        fetch(self, step);
    feed_wait(&self->feed, step, ahead ? ahead - 1 : 0, tiles);
    if (ahead)
        fetch(self, index_add_by(step, ahead));
    self->scores = multiply(self, self->queries, LANE_K, tiles[LANE_K], ir_real(tiler->builder, self->scores_type, 0));

    const struct index *tile = index_add(self->first_step, step);
    const struct index_list *in_range = tiler_bind(tiler, self->problem.keys, tile, COLUMN, self->config->keys);
    move_to(self, self->scores_type, self->problem.keys, tile);
    tiler->assumed = clear ? self->problem.causal : NULL;
    tiler_evaluate(tiler, self->problem.attend->body);
    struct ir_node *logits = tiler_value(tiler, self->problem.attend->body->results.items[0]);
    if (!clear)
        logits = ir_guarded(tiler->builder, in_range, logits, (union scalar){.real = -INFINITY});
    struct ir_node *weights = as_operand(self, softmax_step(tiler, logits, state));
    state[SOFTMAX_TOTAL] = multiply(self, weights, LANE_V, tiles[LANE_V], state[SOFTMAX_TOTAL]);
    feed_release(&self->feed, step);
}

static void take_run(struct attention_schedule *self, const struct index *first, const struct index *count, bool clear,
                     struct ir_node **state) {
    if (count->high <= 0)
        return;
    struct tile_loop loop = tiler_open_loop(self->tiler, count, SOFTMAX_PARTS, state);
    take_keys(self, index_add(first, loop.counter), clear, state);
    tiler_close_loop(self->tiler, &loop, state);
}

static void epilogue(struct attention_schedule *self, struct ir_node **state) {
    const struct attention *problem = &self->problem;
    struct ir_node *total = softmax_finish(self->tiler, state, problem->attend->attend.zero_nan);
    epilogue_evaluate(self->tiler, (struct epilogue){1,
                                                     &problem->attend,
                                                     &total,
                                                     {problem->queries, problem->width},
                                                     {self->query_tile, index_constant(self->steps->pool, 0)}});
}

static void consume(struct attention_schedule *self, const struct index *item, const struct index *tile_count) {
    struct tiler *tiler = self->tiler;
    struct ir_node *state[SOFTMAX_PARTS], *other[SOFTMAX_PARTS];
    if (!self->feed.tma && self->config->stages > 1)
        fetch_first(self, index_constant(item->pool, self->config->stages - 1));
    share_queries(self);
    softmax_begin(tiler->builder, self->total_type, state);
    take_run(self, index_constant(item->pool, 0), self->clear_steps, true, state);
    take_run(self, self->clear_steps, index_sub(self->steps, self->clear_steps), false, state);
    if (self->config->splits == 1) {
        epilogue(self, state);
        return;
    }
    struct partials partials = partials_open(tiler, item, tile_count, self->config->splits, SOFTMAX_PARTS, state);
    softmax_begin(tiler->builder, self->total_type, state);
    struct tile_loop loop =
        tiler_open_loop(tiler, index_constant(item->pool, self->config->splits), SOFTMAX_PARTS, state);
    for (int i = 0; i < SOFTMAX_PARTS; i++)
        other[i] = partials_read(&partials, i, loop.counter);
    softmax_merge(tiler, state, other);
    tiler_close_loop(tiler, &loop, state);
    epilogue(self, state);
    partials_close(&partials);
}

// Later queries see more keys under a causal mask, so they start first and the short blocks fill in at the end.
static void find_work(struct attention_schedule *self, const struct index *item, const struct index_list *order) {
    struct tiler *tiler = self->tiler;
    const struct attention_config *config = self->config;
    const struct index *const *digits = index_unflatten(item, order)->items;
    const struct index *keys = axis_group_size(self->problem.keys), *tiles = order->items[1];
    tiler_bind_all(tiler, self->problem.batch, digits[0]);
    self->query_tile = tiler_let(tiler, self->problem.causal ? index_less(digits[1], tiles) : digits[1], tiles);
    self->steps = index_ceil_div_by(index_ceil_div_by(keys, config->keys), config->splits);
    self->first_step = index_mul(tiler_let(tiler, digits[2], order->items[2]), self->steps);
    self->clear_steps = index_div_by(keys, config->keys);
    if (config->splits > 1)
        self->clear_steps =
            index_mul_by(self->steps, index_mul_by(self->steps, (int64_t)config->splits * config->keys) == keys);
    if (self->problem.causal) {
        const struct index *seen_by_all =
            index_add_by(index_add(index_mul_by(self->query_tile, config->queries), self->problem.causal_offset), 1);
        self->steps =
            index_min(self->steps, index_ceil_div_by(index_add_by(seen_by_all, config->queries - 1), config->keys));
        self->clear_steps = index_min(self->clear_steps, index_div_by(seen_by_all, config->keys));
    }
}

static void set_up(struct attention_schedule *self) {
    struct tiler *tiler = self->tiler;
    struct ir_context *context = tiler->builder->context;
    const struct attention_config *config = self->config;
    struct layout layout = feed_accumulator(config->loop, (struct point){{config->queries / config->warps, 16}},
                                            (struct point){{config->warps, 1}});
    self->scores_type =
        ir_tile_type(context, IR_TILE, DTYPE_F32, (struct point){{config->queries, config->keys}}, &layout);
    self->total_type =
        ir_tile_type(context, IR_TILE, DTYPE_F32, (struct point){{config->queries, config->width}}, &layout);
    self->feed = (struct feed){tiler, config->loop, config->tma, config->stages, config->warps, 2};
    self->feed.lanes[LANE_K] = (struct feed_lane){&self->problem.k, {{config->keys, config->depth}}, COLUMN};
    self->feed.lanes[LANE_V] = (struct feed_lane){&self->problem.v, {{config->width, config->keys}}, COLUMN};
    const char *description = attention_describe(tiler->builder->arena, config);
    tiler->kernel->schedule = ir_string(context, description);
    tiler->kernel->threads = config->warps * WARP_LANES;
    tiler->schedule = self;
    tiler->nested = scores_value;
}

bool schedule_attention(struct tiler *tiler) {
    struct attention_schedule self = {tiler};
    struct index_pool *pool = tiler->builder->pool;
    self.config = attention_match(tiler, &self.problem) ? attention_choose(tiler, &self.problem) : NULL;
    if (!self.config)
        return false;
    set_up(&self);
    const struct index *order[] = {axis_group_size(self.problem.batch),
                                   index_ceil_div_by(axis_group_size(self.problem.queries), self.config->queries),
                                   index_constant(pool, self.config->splits)};
    const struct index *tile_count = index_mul(order[0], order[1]), *blocks = index_mul(tile_count, order[2]);
    const struct index_list *grid = tiler_open_grid(tiler, index_list_of(pool, 1, &blocks));
    find_work(&self, grid->items[0], index_list_of(pool, COUNT_OF(order), order));
    feed_declare(&self.feed);
    if (self.config->tma) {
        feed_begin_producer(&self.feed, self.config->budgets);
        fetch_first(&self, self.steps);
        feed_begin_consumers(&self.feed, self.config->budgets);
    }
    consume(&self, grid->items[0], tile_count);
    if (self.config->tma)
        feed_end_roles(&self.feed, self.config->budgets);
    tiler_close_grid(tiler, grid);
    tiler->schedule = NULL;
    return true;
}
