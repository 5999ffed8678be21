// The frame of the contract schedule: which block takes which tile, warp roles, split K and the epilogue.
#include "lower/loop/contract.h"

// What a block is given: an output tile and one split of its K, with the split changing fastest.
struct work {
    const struct index *tiles[2], *tile_count, *count;
    struct ir_node *partials, *counters;
};

static struct work count_work(struct contract_schedule *self) {
    struct work work = {.tile_count = axis_group_size(self->problem.batch)};
    struct point tile = self->config.tile;
    for (int side = 0; side < 2; side++) {
        work.tiles[side] = index_ceil_div_by(axis_group_size(self->problem.free[side]), tile.at[side]);
        work.tile_count = index_mul(work.tile_count, work.tiles[side]);
    }
    work.count = index_mul_by(work.tile_count, self->config.splits);
    if (self->config.splits > 1) {
        const struct index_list *each = index_list_of(work.count->pool, 1, &work.tile_count);
        const struct index_list *part =
            index_list_of_numbers(each->pool, 3, (int64_t[]){self->config.splits, tile.at[ROW], tile.at[COLUMN]});
        work.partials = tiler_scratch(self->tiler, OP_ALLOCATE, DTYPE_F32, index_list_join(each, part));
        work.counters = tiler_scratch(self->tiler, OP_COUNTERS, DTYPE_U32, each);
    }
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
    const struct index *batches = axis_group_size(self->problem.batch);
    const struct index *order[] = {batches, index_div_by(work->tiles[ROW], band), work->tiles[COLUMN],
                                   index_constant(item->pool, band), index_constant(item->pool, self->config.splits)};
    const struct index *const *digits = index_unflatten(item, index_list_of(item->pool, COUNT_OF(order), order))->items;
    struct contract_job job = {tiler_let(tiler, digits[0], batches)};
    job.tile[ROW] = tiler_let(tiler, index_add(index_mul_by(digits[1], band), digits[3]), work->tiles[ROW]);
    job.tile[COLUMN] = tiler_let(tiler, digits[2], work->tiles[COLUMN]);
    job.steps = index_ceil_div_by(index_ceil_div_by(axis_group_size(self->problem.depth), self->config.depth),
                                  self->config.splits);
    job.first_step = index_mul(tiler_let(tiler, digits[4], order[4]), job.steps);
    job.ring_start = index_mul(round, job.steps);
    axis_group_bind(self->problem.batch, job.batch, &tiler->copier.bindings);
    return job;
}

static struct ir_node *finished_product(struct tiler *tiler, const struct ir_node *dot) {
    (void)dot;
    return ((struct contract_schedule *)tiler->schedule)->product;
}

// A tensor core leaves a thread two neighbouring columns: four bytes of a 16-bit result. Each warp trades its own part
// around until every thread has sixteen.
static struct ir_node *widen_store(struct tiler *tiler, const struct ir_node *store, struct ir_node *value) {
    enum { RUN = 8 };
    const struct contract_schedule *self = tiler->schedule;
    struct axis_group columns = self->problem.free[COLUMN];
    if (self->config.loop == MAIN_LOOP_FMA || dtype_size(value->type->dtype) != 2 ||
        axis_group_size(columns)->divisor % RUN || axis_group_run(columns, ir_access_offset(store), RUN) < RUN)
        return value;
    struct point tile = self->config.tile;
    int height = tile.at[ROW] / self->config.warps.at[ROW], width = tile.at[COLUMN] / self->config.warps.at[COLUMN];
    int lanes = (width < 64 ? width : 64) / RUN;
    struct layout layout = tiler->site.layout;
    layout_clear(&layout, LAYOUT_REGISTER);
    layout_clear(&layout, LAYOUT_LANE);
    layout_extend(&layout, LAYOUT_REGISTER, COLUMN, 1, RUN);
    layout_extend(&layout, LAYOUT_LANE, COLUMN, RUN, lanes);
    layout_extend(&layout, LAYOUT_LANE, ROW, 1, WARP_LANES / lanes);
    layout_extend(&layout, LAYOUT_REGISTER, ROW, WARP_LANES / lanes, height * lanes / WARP_LANES);
    const struct ir_type *type = ir_tile_type(tiler->builder->context, IR_TILE, value->type->dtype, tile, &layout);
    return ir_emit(tiler->builder, (struct ir_node){OP_CONVERT, .type = type, IR_OPERANDS(value)});
}

static void epilogue(struct contract_schedule *self, const struct contract_job *job, struct ir_node *product) {
    struct tiler *tiler = self->tiler;
    tiler->site.guards = index_list_empty(tiler->builder->pool);
    for (int side = 0; side < 2; side++)
        tiler->site.guards =
            index_guard_all(tiler->site.guards, tiler_bind(tiler, self->problem.free[side], job->tile[side], side,
                                                           self->config.tile.at[side]));
    self->product = product;
    tiler_evaluate(tiler, tiler->parallel->body);
}

// The last block to arrive adds the splits in a fixed order, so the result does not depend on which block that is.
static void join_splits(struct contract_schedule *self, const struct work *work, const struct contract_job *job,
                        const struct index *item, struct ir_node *part) {
    struct tiler *tiler = self->tiler;
    struct ir_builder *builder = tiler->builder;
    int splits = self->config.splits;
    const struct index *tile = tiler_let(tiler, index_div_by(item, splits), work->tile_count);
    const struct index_list *place =
        index_list_of(item->pool, 2, (const struct index *[]){tile, index_mod_by(item, splits)});
    place = index_list_join(place, index_identity(part->type->shape));
    ir_emit(builder, (struct ir_node){OP_STORE, IR_OPERANDS(work->partials, part), .access = {place}});
    ir_open_region(builder);
    struct ir_node *total = ir_real(builder, part->type, 0);
    struct tile_loop loop = tiler_open_loop(tiler, index_constant(item->pool, splits), 1, &total);
    part = ir_emit(builder, (struct ir_node){OP_RELOAD, .type = part->type, IR_OPERANDS(work->partials),
                                             .access = {index_list_replace(place, 1, loop.counter)}});
    total = ir_binary(builder, OP_ADD, total, part);
    tiler_close_loop(tiler, &loop, &total);
    epilogue(self, job, total);
    tiler_close(tiler, (struct ir_node){OP_LAST_ARRIVAL, IR_OPERANDS(work->counters), .arrival = {tile, splits}});
}

static void consume(struct contract_schedule *self, const struct work *work, const struct index *item,
                    const struct index *round) {
    struct contract_job job = find_job(self, work, item, round);
    struct ir_node *product = contract_accumulate(self, &job);
    if (self->config.splits > 1)
        join_splits(self, work, &job, item, product);
    else
        epilogue(self, &job, product);
}

static void produce(struct contract_schedule *self, const struct work *work, const struct index *item,
                    const struct index *round) {
    struct contract_job job = find_job(self, work, item, round);
    contract_produce(self, &job);
}

// Runs one role's side of each piece of work that falls to this block.
static void for_each_item(struct contract_schedule *self, const struct work *work, const struct index *block,
                          const struct index *blocks,
                          void (*side)(struct contract_schedule *, const struct work *, const struct index *,
                                       const struct index *)) {
    const struct index *rounds = blocks == work->count
                                     ? index_constant(block->pool, 1)
                                     : index_add_by(index_div(index_less(block, work->count), blocks), 1);
    struct tile_loop loop = tiler_open_loop(self->tiler, rounds, 0, NULL);
    side(self, work, tiler_let(self->tiler, index_add(block, index_mul(loop.counter, blocks)), work->count),
         loop.counter);
    tiler_close_loop(self->tiler, &loop, NULL);
}

// One warp runs ahead with TMA, into the next tile while the others are in this one's epilogue. Registers change hands
// only between whole warp groups.
static void specialise(struct contract_schedule *self, const struct work *work, const struct index *block,
                       const struct index *blocks) {
    enum { PRODUCER_REGISTERS = 40, CONSUMER_REGISTERS = 232 };
    struct tiler *tiler = self->tiler;
    bool budgets = contract_needs_register_budgets(&self->config);
    int consumers = tiler->kernel->threads / WARP_LANES;
    tiler->kernel->threads += (budgets ? 4 : 1) * WARP_LANES;
    tiler->kernel->resident_blocks = 1;
    if (budgets)
        ir_open_region(tiler->builder);
    ir_open_region(tiler->builder);
    for_each_item(self, work, block, blocks, produce);
    tiler_close(tiler, (struct ir_node){OP_ROLE, .role = {budgets ? 0 : consumers, 1}});
    if (budgets)
        tiler_close(tiler, (struct ir_node){OP_ROLE, .role = {consumers, 4, PRODUCER_REGISTERS}});
    ir_open_region(tiler->builder);
    for_each_item(self, work, block, blocks, consume);
    tiler_close(tiler, (struct ir_node){OP_ROLE, .role = {0, consumers, budgets ? CONSUMER_REGISTERS : 0}});
}

static const char *describe(struct ir_builder *builder, const struct contract_config *config) {
    static const char *const loops[] = {[MAIN_LOOP_FMA] = "fma", [MAIN_LOOP_MMA] = "mma", [MAIN_LOOP_WGMMA] = "wgmma"};
    const char *splits = config->splits > 1 ? arena_format(builder->arena, ", %d splits", config->splits) : "";
    return ir_string(builder->context,
                     arena_format(builder->arena, "contract.%s%s %dx%dx%d, %d stages%s", loops[config->loop],
                                  config->tma ? ".tma" : "", config->tile.at[ROW], config->tile.at[COLUMN],
                                  config->depth, config->stages, splits));
}

bool schedule_contract(struct tiler *tiler) {
    struct contract_schedule self = {tiler};
    struct index_pool *pool = tiler->builder->pool;
    if (!contract_match(tiler, &self.problem))
        return false;
    self.config = contract_choose(tiler, &self.problem);
    tiler->kernel->schedule = describe(tiler->builder, &self.config);
    tiler->kernel->threads = self.config.warps.at[ROW] * self.config.warps.at[COLUMN] * WARP_LANES;
    tiler->site = (struct site){self.config.tile, contract_accumulator_layout(&self.config)};
    tiler->schedule = &self;
    tiler->nested = finished_product;
    tiler->arrange = widen_store;

    struct work work = count_work(&self);
    const struct index *blocks = work.count;
    if (self.config.tma && work.count->high > tiler->sm_count)
        blocks = index_min(work.count, index_constant(pool, tiler->sm_count));
    const struct index_list *block = tiler_open_grid(tiler, index_list_of(pool, 1, &blocks));
    contract_declare_ring(&self);
    if (self.config.tma)
        specialise(&self, &work, block->items[0], blocks);
    else
        for_each_item(&self, &work, block->items[0], blocks, consume);
    tiler_close_grid(tiler, block);
    tiler->schedule = NULL;
    return true;
}
