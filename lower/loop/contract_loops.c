// The main loops of the contract schedule: how operand tiles go round the ring and into the accumulators.
#include "lower/loop/contract.h"

struct layout contract_accumulator_layout(const struct contract_config *config) {
    if (config->loop == MAIN_LOOP_WGMMA)
        return layout_accumulator((struct point){{16, 16}}, config->warps);
    if (config->loop == MAIN_LOOP_MMA) {
        struct point part = {
            {config->tile.at[ROW] / config->warps.at[ROW], config->tile.at[COLUMN] / config->warps.at[COLUMN]}};
        return layout_accumulator(part, config->warps);
    }
    struct layout layout = {0};
    layout_extend(&layout, LAYOUT_REGISTER, COLUMN, 1, 4);
    layout_extend(&layout, LAYOUT_LANE, COLUMN, 4, 8);
    layout_extend(&layout, LAYOUT_LANE, ROW, 1, 4);
    layout_extend(&layout, LAYOUT_WARP, ROW, 4, config->warps.at[ROW]);
    layout_extend(&layout, LAYOUT_WARP, COLUMN, 32, config->warps.at[COLUMN]);
    return layout;
}

// The lanes of the FMA loop read rows of B that lie four apart. Rotating the low five bits of the row number makes
// those neighbours in shared memory, where the swizzle keeps them in different banks.
static struct layout for_side(const struct contract_schedule *self, int side, struct layout layout) {
    if (self->config.loop != MAIN_LOOP_FMA || side != COLUMN || self->problem.factors[side].axis != COLUMN ||
        layout_fragment(&layout).at[ROW] < 32)
        return layout;
    for (int input = 0; input < LAYOUT_INPUTS; input++) {
        for (int bit = 0; bit < layout.counts[input]; bit++) {
            int *row = &layout.bases[input][bit].at[ROW];
            *row = *row < 8 ? *row * 4 : *row < 32 ? *row / 8 : *row;
        }
    }
    return layout;
}

static const struct ir_type *stage_type(const struct contract_schedule *self, int side) {
    struct point shape = {{self->config.tile.at[side], self->config.depth}};
    int axis = self->problem.factors[side].axis, size = dtype_size(self->problem.dtype);
    int line_bytes = shape.at[axis] * size < 128 ? shape.at[axis] * size : 128;
    int lines = shape.at[!axis] & -shape.at[!axis];
    struct layout layout = for_side(self, side, layout_swizzled(axis, line_bytes, lines, size));
    return ir_tile_type(self->tiler->builder->context, IR_SHARED, self->problem.dtype, shape, &layout);
}

static int warp_count(const struct contract_config *config) {
    return config->warps.at[ROW] * config->warps.at[COLUMN];
}

void contract_declare_ring(struct contract_schedule *self) {
    struct ir_builder *builder = self->tiler->builder;
    const struct contract_config *config = &self->config;
    const struct ir_type *members[] = {stage_type(self, 0), stage_type(self, 1)};
    const struct ir_type *type = ir_type(builder->context, (struct ir_type){IR_RING, .count = 2, .members = members});
    self->ring =
        ir_emit(builder, (struct ir_node){OP_RING, .type = type,
                                          .ring = {config->stages, config->tma, config->tma ? warp_count(config) : 0}});
    for (int side = 0; config->tma && side < 2; side++) {
        const struct factor *factor = &self->problem.factors[side];
        struct ir_node *buffer = tiler_value(self->tiler, factor->load->operands[0]);
        type = ir_type(builder->context, (struct ir_type){IR_TENSOR_MAP, self->problem.dtype, factor->sizes->count});
        self->maps[side] =
            ir_emit(builder, (struct ir_node){OP_TENSOR_MAP, .type = type, IR_OPERANDS(buffer),
                                              .tensor_map = {factor->base, factor->sizes, factor->strides}});
    }
}

static void copy_tile(struct contract_schedule *self, const struct contract_job *job, int side,
                      const struct index *step, struct ir_node *slot) {
    struct tiler *tiler = self->tiler;
    const struct factor *factor = &self->problem.factors[side];
    struct point shape = ir_tile_shape(slot->type);
    int warps = warp_count(&self->config), run = factor->run;
    while (run * warps * WARP_LANES > shape.at[ROW] * shape.at[COLUMN])
        run /= 2;
    int extent = layout_fragment(slot->type->layout).at[factor->axis];
    while (run * warps * WARP_LANES > extent * shape.at[!factor->axis])
        extent *= 2;
    struct layout layout = for_side(self, side, layout_blocked(factor->axis, run, extent, warps));
    // Steps past the end copy zeros, which keeps the loop free of branches.
    const struct index_list *guards = index_guard(index_list_empty(step->pool), index_less(step, job->steps));
    guards = index_guard_all(guards, tiler_bind(tiler, self->problem.free[side], job->tile[side], ROW, shape.at[ROW]));
    guards = index_guard_all(
        guards, tiler_bind(tiler, self->problem.depth, index_add(job->first_step, step), COLUMN, shape.at[COLUMN]));
    struct ir_node load = tiler_access(tiler, factor->load, guards),
                   *buffer = tiler_value(tiler, factor->load->operands[0]);
    ir_emit(tiler->builder,
            (struct ir_node){OP_COPY, IR_OPERANDS(buffer, slot),
                             .access = {load.access.coordinates, load.access.guards, .layout = &layout}});
}

static void bulk_copy_tile(struct contract_schedule *self, const struct contract_job *job, int side,
                           const struct index *step, struct ir_node *slot) {
    const struct factor *factor = &self->problem.factors[side];
    const struct index *origin[] = {index_mul_by(job->tile[side], self->config.tile.at[side]),
                                    index_mul_by(index_add(job->first_step, step), self->config.depth)};
    const struct index_list *coordinates =
        index_list_of(step->pool, 2, (const struct index *[]){origin[factor->axis], origin[!factor->axis]});
    coordinates = index_list_join(coordinates, index_list_substitute(factor->planes, &self->tiler->copier.bindings));
    ir_emit(self->tiler->builder,
            (struct ir_node){OP_BULK_COPY, IR_OPERANDS(self->maps[side], slot), .access = {coordinates}});
}

static void fetch(struct contract_schedule *self, const struct contract_job *job, const struct index *step) {
    struct ir_builder *builder = self->tiler->builder;
    struct ir_node *slots = ir_acquire(builder, self->ring, index_add(job->ring_start, step));
    for (int side = 0; side < 2; side++)
        (self->config.tma ? bulk_copy_tile : copy_tile)(self, job, side, step, ir_extract(builder, slots, side));
    ir_emit(builder, (struct ir_node){OP_COMMIT, IR_OPERANDS(self->ring)});
}

static void fetch_first(struct contract_schedule *self, const struct contract_job *job, const struct index *count) {
    struct tile_loop loop = tiler_open_loop(self->tiler, count, 0, NULL);
    fetch(self, job, loop.counter);
    tiler_close_loop(self->tiler, &loop, NULL);
}

void contract_produce(struct contract_schedule *self, const struct contract_job *job) {
    fetch_first(self, job, job->steps);
}

static void wait_for(struct contract_schedule *self, const struct index *step, int ahead, struct ir_node **tiles) {
    struct ir_node *both = ir_wait(self->tiler->builder, self->ring, step, ahead);
    for (int side = 0; side < 2; side++)
        tiles[side] = ir_extract(self->tiler->builder, both, side);
}

static void release(struct contract_schedule *self, const struct index *step) {
    ir_emit(self->tiler->builder, (struct ir_node){OP_RELEASE, IR_OPERANDS(self->ring), .turn = {step}});
}

// How much of K one `multiply` takes.
static int slice_depth(const struct contract_schedule *self) {
    return self->config.loop == MAIN_LOOP_FMA ? 4 : 32 / dtype_size(self->problem.dtype);
}

static void read_slice(struct contract_schedule *self, struct ir_node **tiles, int column, struct ir_node **slices) {
    struct ir_builder *builder = self->tiler->builder;
    struct layout accumulator = contract_accumulator_layout(&self->config);
    for (int side = 0; side < 2; side++) {
        struct layout layout =
            layout_operand(&accumulator, side, self->problem.dtype, self->config.loop != MAIN_LOOP_FMA);
        struct point shape = {{self->config.tile.at[side], slice_depth(self)}};
        const struct ir_type *type = ir_tile_type(builder->context, IR_TILE, self->problem.dtype, shape, &layout);
        slices[side] =
            ir_emit(builder, (struct ir_node){OP_READ, .type = type, IR_OPERANDS(tiles[side]), .read = {0, column}});
    }
}

static struct ir_node *multiply(struct contract_schedule *self, struct ir_node *const *slices, struct ir_node *total) {
    struct ir_builder *builder = self->tiler->builder;
    struct ir_node *factors[2];
    for (int side = 0; side < 2; side++)
        factors[side] =
            self->problem.factors[side].rounds ? ir_unary(builder, OP_ROUND_TF32, slices[side]) : slices[side];
    return ir_emit(builder,
                   (struct ir_node){OP_MULTIPLY, .type = total->type, IR_OPERANDS(factors[0], factors[1], total),
                                    .integer = self->config.loop != MAIN_LOOP_FMA});
}

static struct ir_node *fma_loop(struct contract_schedule *self, const struct contract_job *job, struct ir_node *total) {
    int ahead = self->config.stages - 1;
    struct ir_node *tiles[2], *slices[2];
    fetch_first(self, job, index_constant(job->steps->pool, ahead));
    struct tile_loop loop = tiler_open_loop(self->tiler, job->steps, 1, &total);
    wait_for(self, loop.counter, ahead - 1, tiles);
    fetch(self, job, index_add_by(loop.counter, ahead));
    for (int column = 0; column < self->config.depth; column += slice_depth(self)) {
        read_slice(self, tiles, column, slices);
        total = multiply(self, slices, total);
    }
    release(self, loop.counter);
    tiler_close_loop(self->tiler, &loop, &total);
    return total;
}

// Each slice is read while the one before it is multiplied, across steps too, so the barrier and ldmatrix's latency
// both hide behind tensor-core work.
static struct ir_node *mma_loop(struct contract_schedule *self, const struct contract_job *job, struct ir_node *total) {
    int ahead = self->config.stages - 1;
    struct ir_node *carried[5] = {total}, **tiles = carried + 1, **slices = carried + 3;
    fetch_first(self, job, index_constant(job->steps->pool, ahead));
    wait_for(self, index_constant(job->steps->pool, 0), ahead - 1, tiles);
    read_slice(self, tiles, 0, slices);
    struct tile_loop loop = tiler_open_loop(self->tiler, job->steps, COUNT_OF(carried), carried);
    fetch(self, job, index_add_by(loop.counter, ahead));
    for (int column = slice_depth(self); column <= self->config.depth; column += slice_depth(self)) {
        struct ir_node *current[] = {slices[0], slices[1]};
        if (column == self->config.depth) {
            release(self, loop.counter);
            wait_for(self, index_add_by(loop.counter, 1), ahead - 1, tiles);
        }
        read_slice(self, tiles, column % self->config.depth, slices);
        carried[0] = multiply(self, current, carried[0]);
    }
    tiler_close_loop(self->tiler, &loop, carried);
    return carried[0];
}

static struct ir_node *await(struct contract_schedule *self, struct ir_node *total, int ahead) {
    const struct ir_type *type = ir_with_pending(self->tiler->builder->context, total->type, ahead > 0);
    return ir_emit(self->tiler->builder,
                   (struct ir_node){OP_AWAIT, .type = type, IR_OPERANDS(total), .integer = ahead});
}

// One group of wgmma stays in flight, so a step's tiles are released one step late.
static struct ir_node *wgmma_loop(struct contract_schedule *self, const struct contract_job *job,
                                  struct ir_node *total) {
    struct ir_builder *builder = self->tiler->builder;
    int ahead = self->config.tma ? 0 : self->config.stages - 2;
    struct ir_node *tiles[2];
    if (ahead)
        fetch_first(self, job, index_constant(builder->pool, ahead));
    total = ir_real(builder, ir_with_pending(builder->context, total->type, true), 0);
    struct tile_loop loop = tiler_open_loop(self->tiler, job->steps, 1, &total);
    const struct index *step = index_add(job->ring_start, loop.counter), *previous = index_add_by(loop.counter, -1);
    wait_for(self, step, ahead ? ahead - 1 : 0, tiles);
    total = ir_emit(builder,
                    (struct ir_node){OP_MULTIPLY_ASYNC, .type = total->type, IR_OPERANDS(tiles[0], tiles[1], total)});
    if (ahead)
        fetch(self, job, index_add_by(loop.counter, ahead));
    if (previous->high >= 0) {
        total = await(self, total, 1);
        ir_open_region(builder);
        release(self, index_add_by(step, -1));
        tiler_close(self->tiler, (struct ir_node){OP_WHEN, .guards = index_list_of(builder->pool, 1, &previous)});
    }
    tiler_close_loop(self->tiler, &loop, &total);
    total = await(self, total, 0);
    release(self, index_add_by(index_add(job->ring_start, job->steps), -1));
    return total;
}

struct ir_node *contract_accumulate(struct contract_schedule *self, const struct contract_job *job) {
    struct ir_node *zero = ir_real(self->tiler->builder, tiler_type(self->tiler, DTYPE_F32), 0);
    switch (self->config.loop) {
    case MAIN_LOOP_WGMMA: return wgmma_loop(self, job, zero);
    case MAIN_LOOP_MMA: return mma_loop(self, job, zero);
    default: return fma_loop(self, job, zero);
    }
}
