// Picks a contraction's main loop, tile, stages and splits, by a rough count of cycles.
#include "lower/loop/contract.h"

#include <math.h>

struct candidate {
    enum main_loop loop;
    struct point tile, warps;
    double efficiency; // The share of the SM's peak rate that its operand traffic allows.
    bool needs_plain;  // It has no registers to spare for windows' addresses.
};

static const struct candidate candidates[] = {
    {MAIN_LOOP_FMA, {{128, 128}}, {{4, 2}}, 0.9, true},
    {MAIN_LOOP_FMA, {{128, 64}}, {{4, 2}}, 0.8},
    {MAIN_LOOP_FMA, {{64, 64}}, {{4, 2}}, 0.65},
    {MAIN_LOOP_FMA, {{32, 64}}, {{4, 2}}, 0.5},
    {MAIN_LOOP_FMA, {{16, 64}}, {{4, 2}}, 0.3},
    {MAIN_LOOP_MMA, {{128, 256}}, {{2, 4}}, 0.9, true},
    {MAIN_LOOP_MMA, {{128, 128}}, {{2, 2}}, 0.9, true},
    {MAIN_LOOP_MMA, {{128, 128}}, {{2, 4}}, 0.8},
    {MAIN_LOOP_MMA, {{128, 64}}, {{2, 2}}, 0.75},
    {MAIN_LOOP_MMA, {{64, 128}}, {{2, 2}}, 0.75},
    {MAIN_LOOP_MMA, {{64, 64}}, {{2, 2}}, 0.6},
    {MAIN_LOOP_MMA, {{64, 32}}, {{2, 2}}, 0.45},
    {MAIN_LOOP_MMA, {{32, 64}}, {{2, 2}}, 0.45},
    {MAIN_LOOP_MMA, {{32, 32}}, {{2, 2}}, 0.3},
    {MAIN_LOOP_MMA, {{16, 64}}, {{1, 4}}, 0.3},
    {MAIN_LOOP_WGMMA, {{128, 256}}, {{8, 1}}, 0.9, true},
    {MAIN_LOOP_WGMMA, {{128, 192}}, {{8, 1}}, 0.87, true},
    {MAIN_LOOP_WGMMA, {{128, 128}}, {{8, 1}}, 0.8},
    {MAIN_LOOP_WGMMA, {{128, 64}}, {{8, 1}}, 0.55},
    {MAIN_LOOP_WGMMA, {{64, 128}}, {{4, 1}}, 0.6},
    {MAIN_LOOP_WGMMA, {{64, 64}}, {{4, 1}}, 0.45},
    {MAIN_LOOP_WGMMA, {{64, 32}}, {{4, 1}}, 0.3},
};

enum {
    FMA_RATE = 192,       // Operations of one SM in a cycle, between the parts with 64 lanes and those with 128.
    MMA_SYNC_RATE = 2560, // mma.sync reaches no more than this, even where wgmma does.
    MEMORY_LATENCY = 800,
    SPLIT_LATENCY = 2500,
    BARRIER_BYTES = 1024,
};

static enum main_loop choose_loop(const struct tiler *tiler, const struct contraction *problem) {
    enum main_loop wanted = tiler->options->contract.loop, best = MAIN_LOOP_FMA;
    if (tiler->target.sm >= 80 && (problem->dtype != DTYPE_F32 || problem->dot->dot.tf32))
        best = tiler->target.sm == 90 && problem->dtype != DTYPE_F32 ? MAIN_LOOP_WGMMA : MAIN_LOOP_MMA;
    if (wanted == MAIN_LOOP_ANY && best == MAIN_LOOP_WGMMA && axis_group_size(problem->free[0])->high <= 16)
        return MAIN_LOOP_MMA;
    return wanted != MAIN_LOOP_ANY && wanted < best ? wanted : best;
}

bool contract_needs_register_budgets(const struct contract_config *config) {
    return config->tma && config->tile.at[ROW] > 64 && config->tile.at[COLUMN] > 128;
}

static int64_t steps_of(const struct contraction *problem, const struct contract_config *config) {
    return index_typical(index_ceil_div_by(axis_group_size(problem->depth), config->depth));
}

static int choose_stages(const struct tiler *tiler, const struct contraction *problem,
                         const struct contract_config *config) {
    int rows = config->tile.at[ROW],
        stage = (rows + config->tile.at[COLUMN]) * config->depth * dtype_size(problem->dtype);
    // A persistent block keeps its epilogue's scratch memory apart from the ring.
    int room = tiler->target.shared_bytes - BARRIER_BYTES - (config->tma ? rows * 128 : 0);
    int fewest = config->loop == MAIN_LOOP_WGMMA && !config->tma ? 3 : 2;
    int stages = config->loop == MAIN_LOOP_FMA ? 3 : 4;
    if (config->loop == MAIN_LOOP_WGMMA && steps_of(problem, config) > stages)
        stages = 6;
    if (!config->tma && stages > steps_of(problem, config) + fewest - 1)
        stages = (int)steps_of(problem, config) + fewest - 1;
    stages = tiler->options->contract.stages ? tiler->options->contract.stages : stages;
    stages = stages > room / stage ? room / stage : stages;
    return stages < fewest ? fewest : stages;
}

static struct contract_config configure(const struct tiler *tiler, const struct contraction *problem,
                                        const struct candidate *candidate) {
    struct contract_config config = {candidate->loop, candidate->tile, candidate->warps, .splits = 1};
    int size = dtype_size(problem->dtype);
    config.tma = config.loop == MAIN_LOOP_WGMMA && problem->factors[0].is_plain && problem->factors[1].is_plain;
    // Short lines let two large blocks share an SM, and keep narrow copies few.
    bool short_lines = config.tile.at[ROW] + config.tile.at[COLUMN] > 128 || problem->factors[0].run * size < 16 ||
                       problem->factors[1].run * size < 16 || axis_group_size(problem->depth)->high <= 64 / size;
    config.depth = config.loop == MAIN_LOOP_FMA                  ? 16
                   : config.loop == MAIN_LOOP_MMA && short_lines ? 64 / size
                                                                 : 128 / size;
    config.stages = choose_stages(tiler, problem, &config);
    return config;
}

static bool is_possible(const struct contraction *problem, const struct candidate *candidate) {
    enum { MOST_COPIES = 24 };
    const struct factor *factors = problem->factors;
    if (candidate->needs_plain && !(factors[0].is_plain && factors[1].is_plain))
        return false;
    // wgmma reads a transposed operand only in lines of 128 bytes.
    if (candidate->loop == MAIN_LOOP_WGMMA && factors[1].axis == ROW && candidate->tile.at[COLUMN] < 64)
        return false;
    // Each narrow copy keeps an address and a predicate in registers.
    int threads = candidate->warps.at[ROW] * candidate->warps.at[COLUMN] * WARP_LANES;
    int line = candidate->loop == MAIN_LOOP_FMA ? 16 : candidate->loop == MAIN_LOOP_MMA ? 32 : 64;
    int copies =
        (candidate->tile.at[ROW] / factors[0].run + candidate->tile.at[COLUMN] / factors[1].run) * line / threads;
    return copies <= MOST_COPIES || (candidate->tile.at[ROW] <= 64 && candidate->tile.at[COLUMN] <= 64);
}

static double estimate_cycles(const struct tiler *tiler, const struct contraction *problem,
                              const struct contract_config *config, double efficiency) {
    double rows = config->tile.at[ROW], columns = config->tile.at[COLUMN], size = dtype_size(problem->dtype);
    double blocks = (double)index_typical(axis_group_size(problem->batch)) * config->splits;
    for (int side = 0; side < 2; side++)
        blocks *= ceil((double)index_typical(axis_group_size(problem->free[side])) / config->tile.at[side]);
    double rate = config->loop == MAIN_LOOP_FMA   ? FMA_RATE
                  : config->loop == MAIN_LOOP_MMA ? fmin(tiler->gpu->tensor_rate, MMA_SYNC_RATE) * 2 / size
                                                  : tiler->gpu->tensor_rate;
    double step = fmax(2 * rows * columns * config->depth / (rate * efficiency),
                       (rows + columns) * config->depth * size / tiler->gpu->cache_rate);
    double waves = ceil(blocks / tiler->sm_count), steps = ceil((double)steps_of(problem, config) / config->splits);
    double tile_traffic = rows * columns * 4 / tiler->gpu->cache_rate;
    double cycles =
        steps * fmax(waves * step, (double)MEMORY_LATENCY / (config->stages - 1)) + waves * tile_traffic / 2;
    return config->splits == 1 ? cycles : cycles + SPLIT_LATENCY + (waves + config->splits) * tile_traffic;
}

// No split may be left without a step.
static bool can_split(const struct contraction *problem, const struct contract_config *config) {
    int64_t steps = steps_of(problem, config), each = (steps + config->splits - 1) / config->splits;
    return config->splits == 1 || (index_is_constant(axis_group_size(problem->depth)) &&
                                   each * (config->splits - 1) < steps && !contract_needs_register_budgets(config));
}

// A choice that the options rule out still beats having none.
static double penalty(const struct lower_options *options, const struct contract_config *config) {
    int wanted[] = {options->contract.rows, options->contract.columns, options->contract.splits};
    int actual[] = {config->tile.at[ROW], config->tile.at[COLUMN], config->splits};
    double factor = 1;
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        factor *= wanted[i] && wanted[i] != actual[i] ? 1e6 : 1;
    return factor;
}

struct contract_config contract_choose(const struct tiler *tiler, const struct contraction *problem) {
    enum { MOST_SPLITS = 16 };
    enum main_loop loop = choose_loop(tiler, problem);
    struct contract_config best = {MAIN_LOOP_ANY};
    double fewest = 0;
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        if (candidates[i].loop != loop || !is_possible(problem, &candidates[i]))
            continue;
        struct contract_config config = configure(tiler, problem, &candidates[i]);
        for (; config.splits <= MOST_SPLITS; config.splits++) {
            double cycles = (1 + estimate_cycles(tiler, problem, &config, candidates[i].efficiency)) *
                            penalty(tiler->options, &config);
            if (can_split(problem, &config) && (best.loop == MAIN_LOOP_ANY || cycles < fewest)) {
                best = config;
                fewest = cycles;
            }
        }
    }
    return best;
}
