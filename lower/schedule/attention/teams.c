// Attention in tensor memory. One warp starts every product, and each team of four warps turns the scores of 128
// queries into weights, which it writes over them for the second product to read. The tensor cores meanwhile serve
// another team or block, or fill this team's other buffer of scores. In a pair, each product serves a team of each
// block.
//
// A turn is a step of either sweep. Products run in the order of their issue, so a turn's scores may follow the product
// that reads the weights in their buffer with no wait.
#include "ir/tensor_memory.h"
#include "lower/schedule/attention/attention.h"
#include "lower/schedule/epilogue.h"

static const struct ir_type *memory_type(const struct attention_schedule *self, enum dtype dtype, int columns) {
    return ir_tmem_type(self->tiler->builder->context, dtype, (struct point){{IR_TMEM_LANES, columns}});
}

static struct ir_node *declare_memory(const struct attention_schedule *self, enum dtype dtype, int columns) {
    return ir_tensor_memory(self->tiler->builder, memory_type(self, dtype, columns), self->config->is_paired);
}

void attention_declare_teams(struct attention_schedule *self) {
    struct ir_builder *builder = self->tiler->builder;
    const struct attention_config *config = self->config;
    for (struct attention_team *team = self->teams; team < self->teams + config->teams; team++) {
        team->scores = declare_memory(self, DTYPE_F32, config->buffers * config->keys);
        team->total = declare_memory(self, DTYPE_F32, config->width);
        team->scored = ir_handover(builder, config->buffers, 1, false);
        team->weighed = ir_handover(builder, config->buffers, IR_GROUP_WARPS, config->is_paired);
        team->summed = ir_handover(builder, 1, 1, false);
        if (config->fetches_queries)
            continue;
        team->queries = declare_memory(self, self->problem.dtype, config->depth);
        team->asked = ir_handover(builder, 1, IR_GROUP_WARPS, config->is_paired);
    }
}

// A turn's scores, or its weights.
static struct ir_node *buffer_of(const struct attention_schedule *self, const struct attention_team *team,
                                 const struct index *turn, enum dtype dtype) {
    return ir_columns(self->tiler->builder, team->scores, memory_type(self, dtype, self->config->keys),
                      index_mul_by(index_mod_by(turn, self->config->buffers), self->config->keys));
}

static const struct index_list *where(const struct index *guard) {
    return index_guard(index_list_empty(guard->pool), guard);
}

// The warp that multiplies

static void start_scores(struct attention_schedule *self, int number, struct ir_node *queries,
                         const struct index *turn) {
    const struct attention_team *team = &self->teams[number];
    const struct index *exists = index_less(turn, index_mul_by(self->steps, 1 + self->config->sweeps_twice));
    struct ir_node *keys = NULL;
    if (exists->high < 0)
        return;
    ir_open_region(self->tiler->builder);
    main_loop_wait(&self->main_loop, turn, 0, &keys);
    main_loop_multiply_into(&self->main_loop, queries, keys, (struct point){{0, 0}},
                            buffer_of(self, team, turn, DTYPE_F32), where(index_constant(turn->pool, -1)));
    if (number == self->config->teams - 1)
        main_loop_release(&self->main_loop, turn);
    ir_give(self->tiler->builder, team->scored, turn);
    tiler_close(self->tiler, (struct ir_node){OP_WHEN, .guards = where(exists)});
}

// Nobody awaits the last release, so it goes before the handover that the block does not end without.
static void start_sum(struct attention_schedule *self, int number, struct ir_node *values, const struct index *step) {
    const struct attention_team *team = &self->teams[number];
    main_loop_multiply_into(&self->values, buffer_of(self, team, index_add(self->swept, step), self->problem.dtype),
                            values, (struct point){{0, 0}}, team->total, where(index_add_by(step, -1)));
    if (number == self->config->teams - 1)
        main_loop_release(&self->values, step);
    ir_give(self->tiler->builder, team->summed, step);
}

void attention_multiply(struct attention_schedule *self) {
    struct tiler *tiler = self->tiler;
    const struct attention_config *config = self->config;
    struct index_pool *pool = tiler->builder->pool;
    struct ir_node *queries[MOST_TEAMS] = {0}, *values = NULL;
    attention_count_steps(self, 1);
    for (int i = 0; i < config->teams; i++) {
        queries[i] = self->teams[i].queries;
        if (config->fetches_queries)
            main_loop_wait(&self->query_ring, index_constant(pool, i), 0, &queries[i]);
        else
            ir_take(tiler->builder, self->teams[i].asked, index_constant(pool, 0));
        start_scores(self, i, queries[i], index_constant(pool, 0));
    }
    for (int i = 0; config->buffers > 1 && i < config->teams; i++)
        start_scores(self, i, queries[i], index_constant(pool, 1));
    for (int sums = !config->sweeps_twice; sums < 2; sums++) {
        struct tile_loop loop = tiler_open_loop(tiler, self->steps, 0, NULL);
        const struct index *turn = index_add(self->swept, loop.counter);
        if (sums)
            main_loop_wait(&self->values, loop.counter, 0, &values);
        for (int i = 0; i < config->teams; i++) {
            ir_take(tiler->builder, self->teams[i].weighed, turn);
            if (sums)
                start_sum(self, i, values, loop.counter);
            start_scores(self, i, queries[i], index_add_by(turn, config->buffers));
        }
        tiler_close_loop(tiler, &loop, NULL);
        self->swept = self->steps;
    }
}

// A team

static struct ir_node *read_total(const struct attention_schedule *self, int first) {
    const struct ir_type *type = ir_tile_type(self->tiler->builder->context, IR_TILE, DTYPE_F32,
                                              (struct point){{IR_TMEM_LANES, TEAM_PART}}, self->total_type->layout);
    return tiler_read(self->tiler, self->teams[self->team].total, type, point_on(COLUMN, first));
}

static void write_columns(const struct attention_schedule *self, struct ir_node *memory, int first,
                          struct ir_node *tile) {
    ir_emit(self->tiler->builder, (struct ir_node){OP_WRITE, IR_OPERANDS(memory, tile), .read = {0, first}});
}

// Parts are loaded together before the first is moved, so their trips to memory overlap. Bytes wait in a register each,
// and halves in pairs.
static void write_queries(struct attention_schedule *self, const struct attention_team *team) {
    struct ir_node *parts[LARGEST_HEAD / TEAM_PART];
    int count = self->config->depth / TEAM_PART, together = (int)COUNT_OF(parts) / 2 * dtype_size(self->problem.dtype);
    for (int first = 0; first < count; first += together) {
        int end = first + together < count ? first + together : count;
        for (int i = first; i < end; i++)
            parts[i] = attention_compute_queries(self, TEAM_PART, i);
        for (int i = first; i < end; i++)
            write_columns(self, team->queries, i * TEAM_PART,
                          tiler_convert(self->tiler, parts[i], self->scores_type->layout));
    }
    ir_give(self->tiler->builder, team->asked, index_constant(self->steps->pool, 0));
}

// Each warp does it for itself, and only if one of its rows has had its peak raised. A decay of NaN has already
// spoilt its row's sum.
static void shrink_total(struct attention_schedule *self, const struct attention_team *team, const struct index *step,
                         struct ir_node *decay, const struct index *has_decayed) {
    ir_open_region(self->tiler->builder);
    for (int column = 0; column < self->config->width; column += TEAM_PART)
        write_columns(self, team->total, column, softmax_by_row(self->tiler, read_total(self, column), decay));
    tiler_close(self->tiler, (struct ir_node){OP_WHEN, .guards = index_guard(where(index_add_by(step, -1)),
                                                                             index_add_by(has_decayed, -1))});
}

static void load_next_sides(struct attention_schedule *self, const struct index *step, struct ir_node **state) {
    if (self->early_sides.count)
        attention_load_sides(self, attention_tile_of(self, index_add_by(step, 1)), state + FIRST_SIDE);
}

void attention_team_step(struct attention_schedule *self, const struct index *step, bool clear,
                         struct ir_node **state) {
    struct ir_builder *builder = self->tiler->builder;
    const struct attention_team *team = &self->teams[self->team];
    const struct index *turn = index_add(self->swept, step), *has_decayed = NULL;
    enum dtype dtype = self->problem.dtype;
    struct ir_node *decay = NULL, *weights = NULL;
    self->sides = state + FIRST_SIDE;
    ir_take(builder, team->scored, turn);
    struct ir_node *scores =
        tiler_read(self->tiler, buffer_of(self, team, turn, DTYPE_F32), self->scores_type, (struct point){{0, 0}});
    if (attention_is_first_of_two(self))
        ir_give(builder, team->weighed, turn);
    if (reweighs(self->problem.attend)) {
        weights = attention_weigh(self, scores, step, clear, state, &decay);
        load_next_sides(self, step, state);
    } else {
        struct ir_node *logits = attention_logits(self, scores, step, clear);
        load_next_sides(self, step, state);
        decay = softmax_raise_lazily(self->tiler, logits, state);
        has_decayed = attention_any(builder, ir_binary(builder, OP_LT, decay, ir_real(builder, decay->type, 1)));
        weights = softmax_weigh_as(self->tiler, dtype, logits, state, decay);
    }
    if (attention_is_first_of_two(self))
        return;
    write_columns(self, buffer_of(self, team, turn, dtype), 0, ir_cast(builder, weights, dtype));
    ir_take(builder, team->summed, index_add_by(step, -1));
    if (has_decayed && step->high > 0)
        shrink_total(self, team, step, decay, has_decayed);
    ir_give(builder, team->weighed, turn);
}

static void read_result(const struct epilogue_source *source, struct point origin, bool is_last,
                        struct ir_node **parts) {
    const struct attention_schedule *self = source->state;
    (void)is_last;
    parts[0] = read_total(self, origin.at[COLUMN]);
    if (!reweighs(self->problem.attend))
        parts[0] = softmax_normalize(self->tiler, parts[0], self->rows);
}

void attention_run_team(struct attention_schedule *self) {
    const struct attention *problem = &self->problem;
    const struct attention_team *team = &self->teams[self->team];
    struct ir_node *state[MOST_CARRIED] = {0};
    attention_count_steps(self, IR_GROUP_WARPS);
    self->query_tile = attention_team_tile(self, self->team);
    if (!self->config->fetches_queries)
        write_queries(self, team);
    if (problem->follows_data)
        attention_hold_steady_values(self);
    attention_choose_early_sides(self);
    attention_begin_softmax(self, state);
    attention_take_steps(self, 0, state);
    if (!reweighs(problem->attend))
        self->rows = softmax_settle(self->tiler, state, (enum ir_zero_rows)problem->attend->attend.zero_nan);
    ir_take(self->tiler->builder, team->summed, index_add_by(self->steps, -1));
    struct epilogue_source source = {self->total_type, {{IR_TMEM_LANES, TEAM_PART}}, read_result, self};
    epilogue_evaluate(self->tiler, (struct epilogue){1, &problem->attend, .groups = {problem->queries, problem->width},
                                                     .tiles = {self->query_tile, index_constant(self->steps->pool, 0)},
                                                     .source = &source});
}
