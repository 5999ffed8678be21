// The frame of the contract schedule: which block takes which tile, split K and the epilogue.
#include "lower/loop/contract.h"
#include "lower/loop/epilogue.h"
#include "lower/loop/partials.h"

// An item of work is an output tile and one split of its K, with the split changing fastest.
struct work {
    const struct index *tiles[2], *tile_count, *count;
    const struct index *block, *blocks;
};

static struct work count_work(const struct contract_schedule *self) {
    struct work work = {.tile_count = axis_group_size(self->problem.batch)};
    for (int side = ROW; side <= COLUMN; side++) {
        work.tiles[side] = index_ceil_div_by(axis_group_size(self->problem.free[side]), self->config.tile.at[side]);
        work.tile_count = index_mul(work.tile_count, work.tiles[side]);
    }
    work.blocks = work.count = index_mul_by(work.tile_count, self->config.splits);
    int64_t at_once = (int64_t)self->tiler->sm_count * self->config.resident;
    if (self->config.tma && work.count->high > at_once)
        work.blocks = index_min(work.count, index_constant(work.count->pool, at_once));
    return work;
}

// Tiles go down a band of rows before they go across, so the blocks that run together share both operands in L2.
static struct contract_job find_job(struct contract_schedule *self, const struct work *work, const struct index *item,
                                    const struct index *round) {
    enum { TALLEST_BAND = 16 };
    struct tiler *tiler = self->tiler;
    int band = TALLEST_BAND;
    while (work->tiles[ROW]->divisor % band)
        band--;
    const struct index *order[] = {axis_group_size(self->problem.batch), index_div_by(work->tiles[ROW], band),
                                   work->tiles[COLUMN], index_constant(item->pool, band),
                                   index_constant(item->pool, self->config.splits)};
    const struct index *const *digits = index_unflatten(item, index_list_of(item->pool, COUNT_OF(order), order))->items;
    struct contract_job job;
    tiler_bind_all(tiler, self->problem.batch, digits[0]);
    job.tile[ROW] = tiler_let(tiler, index_add(index_mul_by(digits[1], band), digits[3]), work->tiles[ROW]);
    job.tile[COLUMN] = tiler_let(tiler, digits[2], work->tiles[COLUMN]);
    job.steps = index_ceil_div_by(index_ceil_div_by(axis_group_size(self->problem.depth), self->config.depth),
                                  self->config.splits);
    job.first_step = index_mul(tiler_let(tiler, digits[4], order[4]), job.steps);
    job.ring_start = index_mul(round, job.steps);
    return job;
}

static void epilogue(struct contract_schedule *self, const struct contract_job *job) {
    const struct contraction *problem = &self->problem;
    epilogue_evaluate(self->tiler, (struct epilogue){problem->dot_count,
                                                     problem->dots,
                                                     self->totals,
                                                     {problem->free[ROW], problem->free[COLUMN]},
                                                     {job->tile[ROW], job->tile[COLUMN]}});
}

static void consume(struct contract_schedule *self, const struct work *work, const struct index *item,
                    const struct index *round) {
    struct tiler *tiler = self->tiler;
    struct contract_job job = find_job(self, work, item, round);
    int dots = self->problem.dot_count, splits = self->config.splits;
    contract_accumulate(self, &job);
    if (splits == 1) {
        epilogue(self, &job);
        return;
    }
    struct partials partials = partials_open(tiler, item, work->tile_count, splits, dots, self->totals);
    for (int i = 0; i < dots; i++)
        self->totals[i] = ir_real(tiler->builder, self->totals[i]->type, 0);
    struct tile_loop loop = tiler_open_loop(tiler, index_constant(item->pool, splits), dots, self->totals);
    for (int i = 0; i < dots; i++)
        self->totals[i] = ir_binary(tiler->builder, OP_ADD, self->totals[i], partials_read(&partials, i, loop.counter));
    tiler_close_loop(tiler, &loop, self->totals);
    epilogue(self, &job);
    partials_close(&partials);
}

static void produce(struct contract_schedule *self, const struct work *work, const struct index *item,
                    const struct index *round) {
    struct contract_job job = find_job(self, work, item, round);
    contract_produce(self, &job);
}

typedef void role_function(struct contract_schedule *self, const struct work *work, const struct index *item,
                           const struct index *round);

// Runs one role's side of each item that falls to this block.
static void for_each_item(struct contract_schedule *self, const struct work *work, role_function *side) {
    const struct index *rounds = work->blocks == work->count
                                     ? index_constant(work->block->pool, 1)
                                     : index_add_by(index_div(index_less(work->block, work->count), work->blocks), 1);
    struct tile_loop loop = tiler_open_loop(self->tiler, rounds, 0, NULL);
    side(self, work, tiler_let(self->tiler, index_add(work->block, index_mul(loop.counter, work->blocks)), work->count),
         loop.counter);
    tiler_close_loop(self->tiler, &loop, NULL);
}

static void set_up(struct contract_schedule *self) {
    struct tiler *tiler = self->tiler;
    const struct contract_config *config = &self->config;
    // Warps take turns down the rows, which keeps the fragment, and so the epilogue's scratch memory, small.
    struct point part = {{16, config->tile.at[COLUMN] / config->warps.at[COLUMN]}};
    self->feed = (struct feed){tiler,
                               config->loop,
                               config->tma,
                               config->stages,
                               config->warps.at[ROW] * config->warps.at[COLUMN],
                               self->problem.operands[1].decoder ? 1 : 1 + self->problem.dot_count};
    for (int i = 0; i <= self->problem.dot_count; i++)
        self->feed.lanes[i] =
            (struct feed_lane){&self->problem.operands[i], {{config->tile.at[i > 0], config->depth}}, i > 0};
    tiler->kernel->schedule = ir_string(tiler->builder->context, contract_describe(tiler->builder->arena, config));
    tiler->kernel->threads = self->feed.warps * WARP_LANES;
    tiler->site = (struct site){config->tile, feed_accumulator(config->loop, part, config->warps)};
}

// With TMA the grid is persistent, and the producer runs on into the next tile during this one's epilogue.
bool schedule_contract(struct tiler *tiler) {
    struct contract_schedule self = {tiler};
    if (!contract_match(tiler, &self.problem))
        return false;
    self.config = contract_choose(tiler, &self.problem);
    set_up(&self);
    struct work work = count_work(&self);
    const struct index_list *grid = tiler_open_grid(tiler, index_list_of(work.blocks->pool, 1, &work.blocks));
    work.block = grid->items[0];
    feed_declare(&self.feed);
    if (self.config.tma) {
        feed_begin_producer(&self.feed, self.config.budgets);

        for_each_item(&self, &work, produce);
        feed_begin_consumers(&self.feed, self.config.budgets);
    }
    for_each_item(&self, &work, consume);
    if (self.config.tma)
        feed_end_roles(&self.feed, self.config.budgets);
    tiler_close_grid(tiler, grid);

    return true;
}
