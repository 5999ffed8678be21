// Lists the tiles, stages and splits that a contraction allows, and picks one.
//
// Plain products of a few rows are not swapped: they are bound by memory, and TMA pads the tile's rows without reading
// anything.
//
// On Hopper, the blocks that share a tile's K may be a cluster. Each sends every other its share of the columns by
// `st.async`, adds what it gets in the senders' order, and finishes that share. Splits outside a cluster meet in
// memory, where the last block to arrive adds them.
#include "ir/block_scales.h"
#include "lower/schedule/choice.h"
#include "lower/schedule/gemm/gemm.h"

#include <math.h>

struct candidate {
    struct point tile, warps;
    enum { ANY_LOADER, ONE_TEAM, TWO_TEAMS } needs; // Teams have a producer.
};

static const struct candidate fma_candidates[] = {
    {{{128, 128}}, {{4, 2}}}, {{{128, 64}}, {{4, 2}}}, {{{64, 64}}, {{4, 2}}},
    {{{32, 64}}, {{4, 2}}},   {{{16, 64}}, {{4, 2}}},
};
static const struct candidate mma_candidates[] = {
    {{{128, 256}}, {{2, 4}}}, {{{128, 128}}, {{2, 2}}}, {{{128, 128}}, {{2, 4}}}, {{{128, 64}}, {{2, 2}}},
    {{{64, 128}}, {{2, 2}}},  {{{64, 64}}, {{2, 2}}},   {{{64, 32}}, {{2, 2}}},   {{{32, 64}}, {{2, 2}}},
    {{{32, 32}}, {{2, 2}}},   {{{16, 64}}, {{1, 4}}},
};
// clang-format off
static const struct candidate wgmma_candidates[] = {
    {{{128, 256}}, {{8, 1}}}, {{{128, 192}}, {{8, 1}}}, {{{128, 128}}, {{8, 1}}}, {{{128, 64}}, {{8, 1}}},
    {{{64, 128}}, {{4, 1}}},  {{{64, 64}}, {{4, 1}}},   {{{64, 32}}, {{4, 1}}},
    {{{256, 128}}, {{8, 1}}, ONE_TEAM},  {{{256, 64}}, {{8, 1}}, ONE_TEAM}, {{{128, 160}}, {{8, 1}}, ONE_TEAM},
    {{{128, 96}}, {{8, 1}}, ONE_TEAM},   {{{64, 96}}, {{4, 1}}, ONE_TEAM},  {{{64, 16}}, {{4, 1}}, ONE_TEAM},
    {{{128, 128}}, {{4, 1}}, TWO_TEAMS}, {{{128, 64}}, {{4, 1}}, TWO_TEAMS},
    {{{64, 256}}, {{4, 1}}, TWO_TEAMS},  {{{64, 128}}, {{4, 1}}, TWO_TEAMS},
};
// Where A has few rows, B takes the lanes of tensor memory.
static const struct candidate tcgen05_candidates[] = {
    {{{128, 256}}, {{4, 1}}}, {{{128, 192}}, {{4, 1}}}, {{{128, 160}}, {{4, 1}}}, {{{128, 128}}, {{4, 1}}},
    {{{128, 96}}, {{4, 1}}},  {{{128, 64}}, {{4, 1}}},  {{{128, 32}}, {{4, 1}}},
    {{{256, 256}}, {{4, 1}}}, {{{256, 192}}, {{4, 1}}}, {{{256, 128}}, {{4, 1}}}, {{{256, 64}}, {{4, 1}}},
    {{{128, 256}}, {{4, 2}}}, {{{128, 192}}, {{4, 2}}}, {{{128, 128}}, {{4, 2}}}, {{{128, 64}}, {{4, 2}}},
    {{{256, 256}}, {{4, 2}}}, {{{256, 128}}, {{4, 2}}},
    {{{64, 128}}, {{1, 4}}},  {{{32, 128}}, {{1, 4}}},  {{{16, 128}}, {{1, 4}}},
    {{{64, 256}}, {{1, 4}}},  {{{32, 256}}, {{1, 4}}},  {{{16, 256}}, {{1, 4}}},
};
// With narrow weights the warps go across the columns, so that no two decode the same weight.
static const struct candidate narrow_mma_candidates[] = {
    {{{128, 128}}, {{1, 4}}}, {{{128, 128}}, {{1, 8}}}, {{{64, 128}}, {{1, 4}}}, {{{64, 64}}, {{1, 4}}},
    {{{32, 128}}, {{1, 4}}},  {{{32, 64}}, {{1, 4}}},   {{{16, 128}}, {{1, 4}}}, {{{16, 64}}, {{1, 4}}},
};
static const struct candidate narrow_wgmma_candidates[] = {
    {{{256, 128}}, {{1, 8}}, ONE_TEAM}, {{{192, 128}}, {{1, 8}}, ONE_TEAM}, {{{128, 256}}, {{1, 8}}, ONE_TEAM},
    {{{128, 128}}, {{1, 8}}}, {{{128, 64}}, {{1, 4}}}, {{{64, 128}}, {{1, 8}}}, {{{64, 64}}, {{1, 4}}},
    {{{32, 128}}, {{1, 8}}},  {{{32, 64}}, {{1, 4}}},  {{{16, 128}}, {{1, 8}}}, {{{16, 64}}, {{1, 4}}},
    {{{16, 256}}, {{1, 8}}, ONE_TEAM},  {{{32, 256}}, {{1, 8}}, ONE_TEAM},  {{{64, 256}}, {{1, 8}}, ONE_TEAM},
};
static const struct candidate narrow_tcgen05_candidates[] = {
    {{{256, 128}}, {{1, 4}}}, {{{128, 128}}, {{1, 4}}}, {{{64, 128}}, {{1, 4}}}, {{{32, 128}}, {{1, 4}}},
};
// clang-format on

enum {
    LONG_LINE_BYTES = 128, // The widest swizzle.
    SHORT_LINE_BYTES = 64,
    WIDEST_COPY_BYTES = 16,
    USUAL_STAGES = 4,
    MOST_SPLIT_ACCUMULATORS = 64,
    RUNNING_STAGES = 8, // For a producer that goes on to further tiles.
};

static bool has_narrow_copies(const struct contraction *problem) {
    int widest = WIDEST_COPY_BYTES / dtype_size(problem->dtype);
    bool is_narrow = false;
    for (; problem; problem = problem->sequel)
        is_narrow |= problem->operands[0].run < widest || problem->operands[1].run < widest;
    return is_narrow;
}

// Operands that are bytes in memory go twice as deep, which keeps their copies wide.
static int fma_depth(const struct contraction *problem, struct point tile) {
    enum { DEPTH = 16 };
    (void)tile;
    return dtype_size(problem->dtype) == 1 || problem->operands[1].decoder ? 2 * DEPTH : DEPTH;
}

// Short lines let two large blocks share an SM, and keep narrow copies few.
static int mma_depth(const struct contraction *problem, struct point tile) {
    enum { MOST_LONG_LINES = 128, MOST_LONG_DECODED_LINES = 192 };
    int size = dtype_size(problem->dtype), lines = contract_lines(problem, tile);
    // A decoded operand's lines are a fraction as long in memory.
    if (contract_promotes(problem) && !has_narrow_copies(problem))
        return LONG_LINE_BYTES;
    if (problem->operands[1].decoder)
        return (lines > MOST_LONG_DECODED_LINES ? SHORT_LINE_BYTES : LONG_LINE_BYTES) / size;
    bool is_shallow = axis_group_size(problem->depth)->high <= SHORT_LINE_BYTES / size;
    bool is_short = lines > MOST_LONG_LINES || has_narrow_copies(problem) || is_shallow;
    return (is_short ? SHORT_LINE_BYTES : LONG_LINE_BYTES) / size;
}

// An im2col copy takes its line from one pixel.
static int line_depth(const struct contraction *problem, struct point tile) {
    (void)tile;
    int size = dtype_size(problem->dtype);
    bool is_short = false;
    for (; problem && !problem->scales; problem = problem->sequel) {
        const struct index_list *extents = problem->depth.extents;
        is_short |= axis_group_size(problem->depth)->high <= SHORT_LINE_BYTES / size ||
                    (!problem->operands[0].tma_eligible && extents->count &&
                     extents->items[extents->count - 1]->divisor % (LONG_LINE_BYTES / size));
    }
    return (is_short ? SHORT_LINE_BYTES : LONG_LINE_BYTES) / size;
}

// Threads can copy wgmma's long lines from several pixels.
static int wgmma_depth(const struct contraction *problem, struct point tile) {
    int size = dtype_size(problem->dtype);
    return size == 1 ? line_depth(problem, tile) : LONG_LINE_BYTES / size;
}

// A's tile is the larger, so few rows can go deep enough for long lines of B. `ldmatrix` takes at least 32 bytes.
static int narrow_depth(const struct contraction *problem, struct point tile) {
    enum { SHALLOWEST = 64, MOST_ELEMENTS_OF_A = 4096, FEWEST_STEPS = 4, SHORTEST_LINE_BYTES = 32 };
    int bits = contract_bits(problem, COLUMN), depth = SHALLOWEST;
    while (depth * bits < 8 * SHORTEST_LINE_BYTES ||
           (depth * bits < 8 * LONG_LINE_BYTES && 2 * depth * tile.at[ROW] <= MOST_ELEMENTS_OF_A &&
            axis_group_size(problem->depth)->high >= 2 * depth * FEWEST_STEPS && problem->operands[0].tma_eligible))
        depth *= 2;
    return depth;
}

// What suits each multiplier.
static const struct tastes {
    const struct candidate *candidates;
    int candidate_count;
    int (*depth)(const struct contraction *problem, struct point tile); // Of one step.
    int long_stages;                                                    // For a K of more than USUAL_STAGES steps.
    int most_accumulators;                                              // Of a thread.
} usual_tastes[IR_MULTIPLIER_COUNT] = {
    [IR_FMA] = {fma_candidates, COUNT_OF(fma_candidates), fma_depth, USUAL_STAGES, .most_accumulators = 64},
    [IR_MMA_SYNC] = {mma_candidates, COUNT_OF(mma_candidates), mma_depth, USUAL_STAGES, .most_accumulators = 128},
    [IR_WGMMA] = {wgmma_candidates, COUNT_OF(wgmma_candidates), wgmma_depth, .long_stages = 6,
                  .most_accumulators = 128},
    [IR_TCGEN05] = {tcgen05_candidates, COUNT_OF(tcgen05_candidates), line_depth, RUNNING_STAGES,
                    .most_accumulators = IR_TMEM_COLUMNS},
};

static const struct tastes narrow_tastes[IR_MULTIPLIER_COUNT] = {
    [IR_MMA_SYNC] = {narrow_mma_candidates, COUNT_OF(narrow_mma_candidates), narrow_depth, USUAL_STAGES, 128},
    [IR_WGMMA] = {narrow_wgmma_candidates, COUNT_OF(narrow_wgmma_candidates), narrow_depth, USUAL_STAGES, 128},
    [IR_TCGEN05] = {narrow_tcgen05_candidates, COUNT_OF(narrow_tcgen05_candidates), narrow_depth, RUNNING_STAGES,
                    IR_TMEM_COLUMNS},
};

static const struct tastes *tastes_of(const struct contraction *problem, const struct main_loop_parts *parts) {
    return &(problem->form == CONTRACT_NARROW ? narrow_tastes : usual_tastes)[parts->multiplier->kind];
}

static int stages_that_fit(const struct tiler *tiler, const struct contraction *problem,
                           struct contract_config config) {
    int room = (tiler->target.shared_bytes + DRIVER_BYTES) / config.resident - DRIVER_BYTES;
    config.stages = 0;
    return (room - contract_shared_bytes(problem, &config)) / contract_stage_bytes(problem, &config);
}

// Gives 0 if too few fit.
static int choose_stages(const struct tiler *tiler, const struct contraction *problem,
                         const struct contract_config *config) {
    int steps = (int)fmin((double)index_typical(contract_job_steps(problem, config)), INT16_MAX);
    int held = config->parts.held_stages, most = stages_that_fit(tiler, problem, *config);
    int stages = steps > USUAL_STAGES ? tastes_of(problem, &config->parts)->long_stages : USUAL_STAGES;
    // Only a producer runs on into the next tile's steps.
    if (!config->parts.loader->has_producer && stages > steps + held)
        stages = steps + held;
    if (config->parts.loader->has_producer && !contract_has_rounds(tiler, problem, config) && stages > steps)
        stages = steps;
    if (contract_has_rounds(tiler, problem, config))
        stages = RUNNING_STAGES;
    stages = main_loop_useful_stages(tiler->target, &config->parts, stages);
    int tuned = choice_tuned_stages(tiler, contract_summary(config));
    if (tuned || tiler->options->contract.stages)
        stages = tuned ? tuned : tiler->options->contract.stages;
    if (most <= held && config->parts.loader->has_producer)
        return 0;
    if (stages > most)
        stages = most;
    return stages > held ? stages : held + 1;
}

// A store by TMA drains during the next tile's main loop, so it is of use only where there is a next tile. It must not
// leave the ring short. The largest tiles are finished in parts, which can take turns at half the memory.
static void choose_staging(const struct tiler *tiler, const struct contraction *problem,
                           struct contract_config *config) {
    int groups = config->warps.at[COLUMN], line = groups * IR_STAGED_LINE_BYTES;
    // Two groups side by side have registers for a line of one dot's sums, and for little else.
    if (!config->parts.multiplier->is_async || contract_swaps(problem, config) ||
        (groups > 1 && (contract_dots(problem) > 1 || problem->staged_needs_scratch)))
        return;
    if (!problem->staged.load || !contract_has_rounds(tiler, problem, config) || config->splits > 1 ||
        config->tile.at[COLUMN] * dtype_size(DTYPE_F16) % line)
        return;
    int without = stages_that_fit(tiler, problem, *config);
    int most = contract_accumulators(problem, config) == tastes_of(problem, &config->parts)->most_accumulators ? 2 : 1;
    int least = 1;
    // Sums in tensor memory come out a line at a time, and two lines keep the stores going.
    if (contract_in_tensor_memory(config) && !contract_promotes(problem)) {
        most = config->tile.at[ROW] / IR_TMEM_LANES * config->tile.at[COLUMN] * dtype_size(DTYPE_F16) / line;
        least = most % 2 || groups > 1 ? most : most / 2;
    }
    for (config->staging_divisor = least; config->staging_divisor <= most; config->staging_divisor *= 2)
        if (stages_that_fit(tiler, problem, *config) >= (without < USUAL_STAGES ? without : USUAL_STAGES))
            return;
    config->staging_divisor = 0;
}

// All but the splits, the cluster and the shared memory.
static struct contract_config configure(const struct tiler *tiler, const struct contraction *problem,
                                        const struct main_loop_parts *parts, const struct candidate *candidate) {
    enum {
        MOST_EVEN_ACCUMULATORS = 64, // Of two warp groups that have only an even share of the registers.
        MOST_PAIRED_REGISTERS = 256  // A thread's accumulators times the warps, for two blocks to fit an SM.
    };
    struct contract_config config = {*parts,      candidate->tile, candidate->warps,
                                     .splits = 1, .resident = 1,   .teams = candidate->needs == TWO_TEAMS ? 2 : 1,
                                     .cluster = 1};
    config.depth = tastes_of(problem, parts)->depth(problem, config.tile);
    if (parts->loader->has_producer && !parts->multiplier->in_tensor_memory) {
        int accumulators = contract_busy_registers(problem, &config), warps = config.teams * contract_warps(&config);
        config.budgets = warps > IR_GROUP_WARPS && accumulators > MOST_EVEN_ACCUMULATORS;
        // Two blocks on an SM hide each other's epilogues, where their registers allow.
        if (accumulators * warps <= MOST_PAIRED_REGISTERS && config.teams == 1 &&
            contract_tiles(problem, config.tile) > tiler->sm_count)
            config.resident = 2;
    }
    return config;
}

// Whether a thread has registers for the totals, a step's sums and the columns' scales.
static bool has_room_to_promote(const struct contraction *problem, const struct contract_config *config) {
    bool has_room = config->budgets || contract_in_tensor_memory(config);
    int columns = config->tile.at[COLUMN] / contract_promoted_parts(problem, config);
    if (problem->form != CONTRACT_BLOCK_SCALED)
        return has_room;
    ir_for_nodes (node, problem->decoders[COLUMN].steps[0].parameter.recipe)
        if (node->op == OP_LOAD)
            has_room &= axis_group_block(problem->free[COLUMN], node->access.coordinates, columns) == columns;
    return has_room;
}

// Splits are added in registers, and so are promoted sums, whose scales go with the usual sides.
static bool fits_tensor_memory(const struct contraction *problem, const struct contract_config *config) {
    int accumulators = contract_accumulators(problem, config);
    bool is_roomy = contract_warps(config) == IR_GROUP_WARPS;
    if (contract_sum_columns(problem, config) > IR_TMEM_COLUMNS ||
        (config->splits > 1 && accumulators > MOST_SPLIT_ACCUMULATORS
                                                  << (is_roomy && contract_sums_in_cluster(config))))
        return false;
    if (problem->scales)
        return config->tile.at[ROW] == IR_TMEM_LANES && config->tile.at[COLUMN] % IR_SCALED_ROW_STEP == 0;
    if (contract_promotes(problem))
        return config->tile.at[ROW] == IR_TMEM_LANES &&
               accumulators <= (1 + (is_roomy && has_room_to_promote(problem, config))) * MOST_SPLIT_ACCUMULATORS;
    return problem->form != CONTRACT_NARROW || contract_factor_buffers(problem, config) > 1;
}

// Windows' addresses take registers, and so does each narrow copy's address and predicate. An asynchronous multiplier
// holds no factors, which leaves room for the first, and a producer keeps them itself. Without cp.async, a step's
// copies take that room.
static bool fits_registers(const struct tiler *tiler, const struct contraction *problem,
                           const struct contract_config *config) {
    enum { MOST_COPIES = 24, SMALL_TILE = 64 };
    int accumulators = contract_accumulators(problem, config),
        most = tastes_of(problem, &config->parts)->most_accumulators, copies = 0;
    if (contract_in_tensor_memory(config))
        return fits_tensor_memory(problem, config);
    bool is_relieved = config->parts.multiplier->is_async || config->parts.loader->has_producer;
    bool has_spare = problem->tma_eligible || (is_relieved && !has_narrow_copies(problem));
    if (config->parts.mma && !is_relieved && !ir_target_uses(tiler->target, IR_FEATURE(CP_ASYNC)))
        has_spare = false;
    if (accumulators > (has_spare ? most : most / 2) || (config->splits > 1 && accumulators > MOST_SPLIT_ACCUMULATORS))
        return false;
    if (contract_promotes(problem) && accumulators > most / 2 && !has_room_to_promote(problem, config))
        return false;
    for (int i = 0; i <= problem->dot_count; i++)
        copies += config->tile.at[i > 0] * contract_lane_depth(problem, config, i > 0) / problem->operands[i].run;
    return copies / (contract_warps(config) * WARP_LANES) <= MOST_COPIES ||
           (config->tile.at[ROW] <= SMALL_TILE && config->tile.at[COLUMN] <= SMALL_TILE);
}

// Of a product and its sequel, only one need have steps for every split.
static bool can_split(const struct contraction *problem, const struct contract_config *config) {
    bool can = false;
    for (; problem; problem = problem->sequel)
        can |= choice_can_split(contract_steps(problem, config), config->splits);
    return can;
}

static unsigned features_of(const struct contract_config *config) {
    return (config->budgets ? IR_FEATURE(SETMAXNREG) : 0) | (config->teams > 1 ? IR_FEATURE(PING_PONG) : 0) |
           (config->cluster > 1 ? IR_FEATURE(CLUSTERS) : 0) |
           (contract_multicasts(config) ? IR_FEATURE(MULTICAST) : 0) |
           (contract_pairs(config) ? IR_FEATURE(BLOCK_PAIRS) | IR_FEATURE(MULTICAST) : 0);
}

// An operand that is contiguous along its rows has lines as long as the tile's side.
static bool has_lines_for_tma(const struct contraction *problem, const struct contract_config *config) {
    enum { NARROWEST_SWIZZLE_BYTES = 32 };
    for (int i = 0; i <= problem->dot_count; i++)
        if (problem->operands[i].axis == ROW && contract_lane_rows(config, i > 0) *
                                                    dtype_size(problem->operands[i].load->type->dtype) %
                                                    NARROWEST_SWIZZLE_BYTES)
            return false;
    return true;
}

static bool is_possible(const struct tiler *tiler, const struct contraction *problem,
                        const struct contract_config *config) {
    enum { FRAGMENT_COLUMNS = 16, MULTICAST_COLUMNS = 32 };
    if (!ir_target_uses(tiler->target, features_of(config)) || !fits_registers(tiler, problem, config) ||
        !can_split(problem, config))
        return false;
    // A grouped product's blocks may find that they have no tile, and those of a cluster must all meet.
    if (!config->parts.loader->has_producer || (problem->lookups.count && config->cluster > 1))
        return config->cluster == 1;
    for (const struct contraction *each = problem; each; each = each->sequel)
        if (!has_lines_for_tma(each, config) ||
            (!each->operands[0].tma_eligible &&
             index_extent(axis_group_innermost(each->depth))->divisor % config->depth))
            return false;
    // Only an asynchronous multiplier's warps hold whole rows, which the blocks of a cluster count on. Swapped sums are
    // rearranged first.
    if (config->cluster > 1 && !config->parts.multiplier->is_async &&
        !(contract_swaps(problem, config) && config->splits > 1))
        return false;
    if (contract_pairs(config) && contract_swaps(problem, config))
        return false;
    if (config->teams > 1 &&
        (config->splits > 1 || contract_promotes(problem) || !contract_has_rounds(tiler, problem, config)))
        return false;
    if (contract_sums_in_cluster(config))
        return contract_tiles(problem, config->tile) <= tiler->sm_count &&
               config->tile.at[COLUMN] %
                       (FRAGMENT_COLUMNS * (contract_swaps(problem, config) ? 1 : config->warps.at[COLUMN]) *
                        config->cluster) ==
                   0;
    return config->cluster == 1 ||
           ((!problem->sequel || problem->shares_ring) && config->tile.at[COLUMN] % MULTICAST_COLUMNS == 0 &&
            axis_group_size(problem->free[ROW])->high > config->tile.at[ROW]);
}

static void add_candidates(const struct tiler *tiler, const struct contraction *problem,
                           const struct main_loop_parts *parts, double handicap, choices *all) {
    static const struct {
        int splits, cluster;
    } divisions[] = {{1, 1},  {2, 1}, {3, 1}, {4, 1}, {6, 1}, {8, 1}, {12, 1},
                     {16, 1}, {1, 2}, {2, 2}, {3, 3}, {4, 4}, {6, 6}, {8, 8}};
    struct arena *arena = tiler->builder->arena;
    for (int number = 0; number < tastes_of(problem, parts)->candidate_count; number++) {
        const struct candidate *candidate = &tastes_of(problem, parts)->candidates[number];
        if (candidate->needs != ANY_LOADER && !parts->loader->has_producer)
            continue;
        struct contract_config whole = configure(tiler, problem, parts, candidate);
        for (size_t i = 0; i < COUNT_OF(divisions); i++) {
            struct contract_config config = whole;
            config.splits = divisions[i].splits;
            config.cluster = divisions[i].cluster;
            if (!is_possible(tiler, problem, &config))
                continue;
            choose_staging(tiler, problem, &config);
            config.stages = choose_stages(tiler, problem, &config);
            if (config.stages)
                VECTOR_PUSH(arena, all,
                            (struct choice){contract_summary(&config),
                                            handicap * contract_cycles(tiler, problem, &config),
                                            ARENA_COPY(arena, struct contract_config, &config, 1)});
        }
    }
}

// TMA's im2col mode, and wgmma on a tile that is mostly padding, compete with the main loop that does without them. So
// does tensor memory, whose tiles are large.
struct contract_config contract_choose(const struct tiler *tiler, const struct contraction *problem) {
    // The model of copies by threads is the more hopeful one.
    static const double copying_handicap = 1.08;
    struct main_loop_needs needs = {problem->dtype,
                                    problem->dots[0]->dot.tf32,
                                    problem->tma_eligible,
                                    problem->operands[1].decoder != NULL,
                                    axis_group_size(problem->free[ROW]),
                                    .feeds_any = true};
    needs.rows = problem->form == CONTRACT_NARROW ? NULL : needs.rows;
    for (const struct contraction *each = problem; each; each = each->sequel)
        for (int i = 0; i <= each->dot_count; i++)
            needs.transposes |= each->operands[i].axis == ROW;
    struct main_loop_parts usual = main_loop_choose(tiler, needs);
    needs.tma_eligible = problem->im2col_eligible;
    needs.rows = NULL;
    struct main_loop_parts rival = main_loop_choose(tiler, needs);
    needs.takes_tensor_memory = true;
    struct main_loop_parts newest = main_loop_choose(tiler, needs);
    choices all = {0};
    if (newest.multiplier->in_tensor_memory)
        add_candidates(tiler, problem, &newest, 1, &all);
    if (problem->scales)
        return *(const struct contract_config *)choice_pick(tiler, &all);
    bool has_rival = rival.loader->is_tma && !usual.loader->is_tma;
    if (has_rival && (!all.count || !tiler->options->contract.loop))
        add_candidates(tiler, problem, &rival, 1, &all);
    if (!all.count || !tiler->options->contract.loop)
        add_candidates(tiler, problem, &usual, has_rival ? copying_handicap : 1, &all);
    return *(const struct contract_config *)choice_pick(tiler, &all);
}
