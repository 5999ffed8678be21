// Picks attention's tiles, stages and splits, by a rough count of cycles.
//
// With wgmma, short sequences take small tiles and few stages, so that up to three blocks share a multiprocessor. Tiles
// of 128 queries get a persistent grid, unless the mask is causal or the queries are computed in the kernel. They can
// spill about 20 registers if the keys do not fill their last tile.
#include "lower/schedule/attention/attention.h"
#include "lower/schedule/attention/fit.h"
#include "lower/schedule/choice.h"
#include "lower/schedule/epilogue.h"

#include <math.h>

static const struct candidate {
    enum ir_multiplier multiplier;
    int queries, keys, warps;
    double efficiency; // Teams have a model of their own.
    unsigned lacks;    // Features that the architecture must be without.
} candidates[] = {
    {IR_FMA, 64, 32, 4, 0.6},        {IR_FMA, 32, 32, 4, 0.4},
    {IR_FMA, 16, 32, 4, 0.25},       {IR_MMA_SYNC, 128, 64, 4, 0.7},
    {IR_MMA_SYNC, 64, 64, 4, 0.6},   {IR_MMA_SYNC, 64, 32, 4, 0.5},
    {IR_MMA_SYNC, 128, 64, 8, 0.65}, {IR_MMA_SYNC, 128, 32, 8, 0.55},
    {IR_MMA_SYNC, 32, 64, 2, 0.24},  {IR_MMA_SYNC, 32, 32, 2, 0.21},
    {IR_MMA_SYNC, 16, 32, 1, 0.09},  {IR_MMA_SYNC, 16, 16, 1, 0.07},
    {IR_MMA_SYNC, 16, 64, 4, 0.3},   {IR_MMA_SYNC, 16, 128, 4, 0.35},
    {IR_WGMMA, 128, 128, 8, 0.65},   {IR_WGMMA, 128, 64, 8, 0.55},
    {IR_WGMMA, 64, 128, 4, 0.45},    {IR_WGMMA, 64, 64, 4, 0.4},
    {IR_WGMMA, 64, 32, 4, 0.3},      {IR_TCGEN05, 256, 128, 8},
    {IR_TCGEN05, 256, 64, 8},        {IR_TCGEN05, 128, 128, 4},
    {IR_TCGEN05, 128, 64, 4},        {IR_MMA_SYNC, 16, 32, 2, 0.15, .lacks = IR_FEATURE(CP_ASYNC)},
};

enum { STEP_LATENCY = 400, SPLIT_LATENCY = 2500, SPARE_BYTES = 1024, GROUP_WARPS = 4, WARP_PART = 16 };
enum { TRADE_LATENCY = 600, WORD_CYCLES = 10, MOST_TRADED_WORDS = 160 };
enum { SMALL_KEYS = 64, FEW_STEPS = 8, MOST_RESIDENT = 3 };
enum { STREAMING_STAGES = 3, MOST_STREAMING = 8 };

// What suits each multiplier.
static const struct tastes {
    // A head is padded to a power of two from the first to the second, or else to a multiple of the second. wgmma spans
    // lines of 128 bytes, or takes one shorter line.
    int shortest_head, head_step;
    int stages;
    // A thread spends a register on each so many of a key's elements, for descriptors, and of a value's; or none.
    int depth_per_register, width_per_register;
    int small_queries; // The most in a tile that is tried even though it may spill.
} tastes[IR_MULTIPLIER_COUNT] = {
    [IR_FMA] = {32, 32, .stages = 2, .width_per_register = 2, .small_queries = 16},
    [IR_MMA_SYNC] = {16, 16, .stages = 4, .small_queries = 64},
    [IR_WGMMA] = {16, 64, .stages = 4, .depth_per_register = 16, .small_queries = 64},
    [IR_TCGEN05] = {TEAM_PART, TEAM_PART},
};

static const struct tastes *tastes_of(const struct main_loop_parts *parts) {
    return &tastes[parts->multiplier->kind];
}

static int pad_head(const struct main_loop_parts *parts, const struct index *head) {
    int size = (int)head->high, step = tastes_of(parts)->shortest_head;
    while (step < main_loop_slice_depth(parts) || (step < size && step < tastes_of(parts)->head_step))
        step *= 2;
    return size < step ? step : (size + step - 1) / step * step;
}

// All but the stages and splits.
static struct attention_config configure(const struct main_loop_parts *parts, const struct candidate *candidate,
                                         const struct index *depth, const struct index *width) {
    bool shares = parts->mma && candidate->queries < WARP_PART * candidate->warps;
    int padded = pad_head(parts, width), width_step = shares ? WARP_PART * candidate->warps : 1;
    return (struct attention_config){*parts,
                                     candidate->queries,
                                     candidate->keys,
                                     pad_head(parts, depth),
                                     (padded + width_step - 1) / width_step * width_step,
                                     candidate->warps,
                                     .warps_share_queries = shares,
                                     .overlaps = parts->loader->has_producer && parts->multiplier->is_async,
                                     .budgets = parts->loader->has_producer && candidate->warps > GROUP_WARPS};
}

bool attention_keeps_weights(const struct attention_config *config) {
    return config->parts.mma && ir_mma_chains(config->parts.mma) && !config->warps_share_queries;
}

struct layout attention_layout(const struct attention_config *config) {
    int row_warps = config->warps_share_queries ? 1 : config->warps;
    return main_loop_accumulator(&config->parts, (struct point){{config->queries / row_warps, WARP_PART}},
                                 (struct point){{row_warps, config->warps / row_warps}});
}

bool attention_divides_values(const struct attention_config *config) {
    struct layout layout = attention_layout(config);
    return config->width % (config->splits * layout_fragment(&layout).at[COLUMN]) == 0;
}

// What a block's threads are sent, in vectors of four words.
static int traded_words(const struct attention_config *config) {
    struct layout layout = attention_layout(config), by_row = layout_without_axis(&layout, COLUMN);
    struct point part = {{config->queries, config->width / (attention_divides_values(config) ? config->splits : 1)}};
    int words =
        layout_register_count(&layout, part) + 2 * layout_register_count(&by_row, (struct point){{config->queries, 1}});
    return config->splits * ((words + 3) / 4 * 4);
}

static int stages_that_fit(struct ir_target target, enum dtype dtype, const struct attention_config *config) {
    int size = dtype_size(dtype), query_bytes = config->depth * size * (config->persists ? QUERY_STAGES : 1);
    int spare = (config->persists ? 4 : 3) * SPARE_BYTES;
    if (config->clustered)
        spare += traded_words(config) * config->warps * WARP_LANES * dtype_size(DTYPE_F32) + SPARE_BYTES;
    if (!attention_keeps_weights(config))
        query_bytes += config->keys * size;
    // Only without a producer can the epilogue use the ring's memory.
    if (config->parts.loader->has_producer)
        query_bytes += EPILOGUE_BYTES_PER_ROW;
    return (target.shared_bytes - spare - config->queries * query_bytes) /
           (config->keys * (config->depth + config->width) * size + SPARE_BYTES);
}

const struct index *attention_steps(const struct attention *problem, const struct attention_config *config) {
    return index_ceil_div_by(axis_group_size(problem->keys), config->keys);
}

const struct index *attention_tiles(const struct attention *problem, const struct attention_config *config) {
    return index_mul(axis_group_size(problem->batch),
                     index_ceil_div_by(axis_group_size(problem->queries), config->queries));
}

// How many blocks with a producer would share a multiprocessor, given so many stages. Only one warp group with a small
// tile of scores leaves registers for others, and over many keys one block with a larger tile does as well.
static int resident_blocks(const struct tiler *tiler, const struct attention *problem,
                           const struct attention_config *config, int stages) {
    bool is_small =
        !config->budgets && config->keys <= SMALL_KEYS && index_typical(attention_steps(problem, config)) <= FEW_STEPS;
    int blocks = config->overlaps && is_small && config->splits <= 1 ? MOST_RESIDENT : 1;
    for (struct ir_target part = tiler->target; blocks > 1; blocks--) {
        part.shared_bytes = tiler->target.shared_bytes / blocks;
        if (index_typical(attention_tiles(problem, config)) > (int64_t)(blocks - 1) * tiler->sm_count &&
            stages_that_fit(part, problem->dtype, config) >= stages)
            break;
    }
    return blocks;
}

// Whether a block only streams the live keys past a few queries, as in decoding.
static bool streams_keys(const struct attention *problem) {
    return problem->follows_data && axis_group_size(problem->queries)->high <= WARP_PART;
}

// Such warp groups have no producer to hide their waits, and many of a batch's tiles hold only padding. Other blocks on
// the multiprocessor do more for them than stages would.
static bool wants_company(const struct attention *problem, const struct attention_config *config) {
    return problem->is_paged && config->parts.multiplier->is_async;
}

// Gives 0 if too few fit.
static int choose_stages(const struct tiler *tiler, const struct attention *problem,
                         const struct attention_config *config) {
    // Overlapped steps hold two tiles of values at once.
    int fewest = config->overlaps ? 2 : 1, most = stages_that_fit(tiler->target, problem->dtype, config);
    if (most < fewest)
        return 0;
    int wanted = main_loop_useful_stages(tiler->target, &config->parts, tastes_of(&config->parts)->stages);
    // Two steps in flight cover the memory's latency, and leave room for more blocks.
    if (streams_keys(problem) && wanted > STREAMING_STAGES)
        wanted = STREAMING_STAGES;
    if (wants_company(problem, config))
        wanted = 2;
    // A stage that no step would fill only keeps other blocks off the multiprocessor.
    if (config->parts.loader->has_producer && !config->persists && attention_steps(problem, config)->high < wanted)
        wanted = (int)attention_steps(problem, config)->high;
    // Another block hides more than further stages do.
    while (wanted > fewest &&
           resident_blocks(tiler, problem, config, wanted) < resident_blocks(tiler, problem, config, fewest))
        wanted--;
    int tuned = choice_tuned_stages(tiler, attention_summary(config));
    wanted = tuned ? tuned : tiler->options->contract.stages ? tiler->options->contract.stages : wanted;
    wanted = wanted < fewest ? fewest : wanted;
    return most < wanted ? most : wanted;
}

// A block with budgets has its multiprocessor to itself, so only its own producer can hide the start of a tile. Ring
// steps are numbered across tiles, which must therefore all take as many.
static void choose_rings(const struct tiler *tiler, const struct attention *problem, struct attention_config *config) {
    config->persists = config->budgets && problem->q.tma_eligible && problem->q.axis == COLUMN &&
                       !problem->causal.holds && !problem->follows_data &&
                       attention_tiles(problem, config)->high > tiler->sm_count;
    config->persists = config->persists && choose_stages(tiler, problem, config);
    config->fetches_queries = config->persists;
    config->stages = choose_stages(tiler, problem, config);
}

bool attention_fits_in_f32(struct ir_target target, const struct index *depth, const struct index *width) {
    struct main_loop_parts parts = main_loop_plainest();
    for (const struct candidate *candidate = candidates; candidate < candidates + COUNT_OF(candidates); candidate++) {
        struct attention_config config = configure(&parts, candidate, depth, width);
        if (candidate->multiplier == parts.multiplier->kind && stages_that_fit(target, DTYPE_F32, &config) > 0)
            return true;
    }
    return false;
}

static int registers_needed(const struct attention *problem, const struct attention_config *config) {
    enum { MOST_COPIES = 16, COPY_REGISTERS = 64 };
    const struct tastes *own = tastes_of(&config->parts);
    int threads = config->warps * WARP_LANES, scores = config->queries * config->keys / threads;
    int copies = config->keys * (config->depth / problem->k.run + config->width / problem->v.run) / threads;
    int needed = config->queries * config->width / threads + scores * (problem->reads_sides ? 3 : 2);
    if (!config->parts.loader->is_tma && copies > MOST_COPIES)
        needed += COPY_REGISTERS;
    if (own->depth_per_register)
        needed += config->depth / own->depth_per_register;
    if (own->width_per_register)
        needed += config->width / own->width_per_register;
    return needed;
}

// The smallest tiles always count as fitting, since a spill costs less than leaving attention unfused. Where
// copies pass through registers, mma has a tile that fits the largest heads.
static bool fits_registers(struct ir_target target, const struct attention *problem,
                           const struct attention_config *config) {
    enum { MOST_REGISTERS = 200, SMALL_WARP_QUERIES = 16, SMALL_SCORES = 16 };
    int scores = config->queries * config->keys / (config->warps * WARP_LANES);
    bool is_small = config->queries <= tastes_of(&config->parts)->small_queries &&
                    config->queries <= SMALL_WARP_QUERIES * config->warps && scores <= SMALL_SCORES;
    is_small &= !config->parts.mma || ir_target_has(target, IR_FEATURE(CP_ASYNC));
    return is_small || registers_needed(problem, config) <= MOST_REGISTERS;
}

// A block whose share of the keys turns out to be empty adds nothing, so a ranged length splits as its typical one
// does.
static const struct index *typical_steps_of(const struct attention *problem, const struct attention_config *config) {
    const struct index *steps = attention_steps(problem, config);
    return index_constant(steps->pool, index_typical(steps));
}

// Each block takes a chain of steps, with trips to memory for its bounds and table, its first keys, its queries and its
// results. Together they can go no faster than DRAM.
static double streaming_cycles(const struct tiler *tiler, const struct attention *problem,
                               const struct attention_config *config, double tiles, double keys) {
    enum { WARP_BYTES_A_CYCLE = 7 };
    const struct ir_card *card = tiler->card;
    struct ir_target part = tiler->target;
    int resident = MOST_STREAMING + 1;
    do
        part.shared_bytes = tiler->target.shared_bytes / --resident;
    while (resident > 1 && stages_that_fit(part, problem->dtype, config) < config->stages);
    double bytes = (double)config->keys * (config->depth + config->width) * dtype_size(problem->dtype);
    double step = card->l2_latency + bytes / WARP_BYTES_A_CYCLE / (config->warps_share_queries ? config->warps : 1);
    step = config->parts.mma ? step : step * config->queries / WARP_PART;
    step += config->stages < STREAMING_STAGES ? card->dram_latency / config->stages : 0;
    double merge = config->clustered     ? TRADE_LATENCY
                   : config->splits == 1 ? 0
                                         : SPLIT_LATENCY + config->splits * card->l2_latency;
    double ends = 4 * card->dram_latency + merge, steps = ceil(keys / config->keys);
    double waves = ceil(tiles * config->splits / (resident * tiler->sm_count));
    double chain = waves * (ends + ceil(steps / config->splits) * step);
    return hypot(chain, ends + tiles * steps * bytes / card->dram_rate);
}

// Only the capacity is known, and a server's batch is often far from full. So this is a mean over short and long rows,
// few and many, each weighed against the least that it could take.
static double estimate_streaming(const struct tiler *tiler, const struct attention *problem,
                                 const struct attention_config *config) {
    enum { SPREAD = 16, SHORT_ROW = 128 };
    const struct index *tiles = attention_tiles(problem, config);
    double many = fmax((double)index_typical(tiles), 1), few = fmax(many / SPREAD, fmax((double)tiles->low, 1));
    double longest = fmax((double)index_typical(axis_group_size(problem->keys)) / 2, 1), sum = 0;
    double bytes = (double)(axis_group_size(problem->depth)->high + axis_group_size(problem->width)->high) *
                   dtype_size(problem->dtype);
    for (int i = 0; i < 4; i++) {
        double count = i & 1 ? many : few, keys = i & 2 ? longest : fmin(longest, SHORT_ROW);
        double least = tiler->card->launch + count * keys * bytes / tiler->card->dram_rate;
        sum += streaming_cycles(tiler, problem, config, count, keys) * tiler->card->launch / least;
    }
    return sum / 4;
}

static double estimate_cycles(const struct tiler *tiler, const struct attention *problem,
                              const struct attention_config *config, double efficiency) {
    if (streams_keys(problem))
        return estimate_streaming(tiler, problem, config);
    double blocks = (double)index_typical(axis_group_size(problem->batch)) * config->splits *
                    ceil((double)index_typical(axis_group_size(problem->queries)) / config->queries);
    // A few tokens of a prompt may share their step with a full batch.
    if (problem->is_paged)
        blocks = sqrt(blocks * (double)attention_tiles(problem, config)->high * config->splits);
    // One block's products fill the gaps that another's softmax leaves.
    static const double company[MOST_RESIDENT] = {1, 1.42, 1.6};
    bool has_company = wants_company(problem, config) && config->warps == GROUP_WARPS;
    efficiency *= company[(has_company ? MOST_RESIDENT : resident_blocks(tiler, problem, config, config->stages)) - 1];
    double heads = config->depth + config->width, size = dtype_size(problem->dtype);
    // Bytes take no less time than halves, as the softmax bounds both and their weights pass through shared memory.
    static const double byte_efficiency = 0.4;
    efficiency *= size == 1 ? byte_efficiency : 1;
    double step = fmax(2 * heads * config->queries * config->keys /
                           (main_loop_rate(tiler->card, &config->parts, problem->dtype) * efficiency),
                       heads * config->keys * size / tiler->card->cache_rate);
    // Blocks of fewer than four warps leave room for one another.
    double waves = ceil(blocks * fmin(config->warps, 4) / 4 / tiler->sm_count);
    double steps = ceil((double)index_typical(attention_steps(problem, config)) / config->splits);
    steps *= config->sweeps_twice ? 2 : 1;
    // With one stage, nothing hides a load.
    step += config->stages > 1 ? 0 : 2 * STEP_LATENCY;
    double cycles = steps * fmax(waves * step + STEP_LATENCY / 4.0, STEP_LATENCY);
    if (config->clustered)
        return cycles + TRADE_LATENCY + waves * traded_words(config) * WORD_CYCLES;
    if (config->splits == 1)
        return cycles;
    // Each block's partial results go to memory and come back. SPLIT_LATENCY covers those of one wave.
    double round_trip = 2.0 * config->queries * config->width * dtype_size(DTYPE_F32) / tiler->card->cache_rate;
    return cycles + SPLIT_LATENCY + (waves + config->splits) * STEP_LATENCY / 2 + (waves - 1) * round_trip;
}

struct ir_schedule attention_summary(const struct attention_config *config) {
    return (struct ir_schedule){.kind = IR_SCHEDULE_ATTENTION,
                                .multiplier = config->parts.multiplier->kind,
                                .tma = config->parts.loader->is_tma,
                                .rows = config->queries / attention_blocks(config),
                                .columns = config->keys,
                                .depth = config->depth,
                                .width = config->width,
                                .warps = config->warps,
                                .stages = config->stages,
                                .splits = config->splits,
                                .clustered = config->clustered || config->is_paired};
}

static void offer(const struct tiler *tiler, struct attention_config config, double cycles, choices *all) {
    struct arena *arena = tiler->builder->arena;
    VECTOR_PUSH(
        arena, all,
        (struct choice){attention_summary(&config), cycles, ARENA_COPY(arena, struct attention_config, &config, 1)});
}

static void add_candidate(const struct tiler *tiler, const struct attention *problem, struct attention_config config,
                          double efficiency, choices *all) {
    choose_rings(tiler, problem, &config);
    if (config.stages)
        offer(tiler, config, estimate_cycles(tiler, problem, &config, efficiency), all);
}

static void add_splits(const struct tiler *tiler, const struct attention *problem, struct attention_config config,
                       double efficiency, choices *all) {
    enum { MOST_SPLITS = 16 };
    int most_splits = config.warps > GROUP_WARPS || reweighs(problem->attend) ? 1 : MOST_SPLITS;
    for (config.splits = 1; config.splits <= most_splits; config.splits *= 2) {
        if (!choice_can_split(typical_steps_of(problem, &config), config.splits))
            continue;
        add_candidate(tiler, problem, config, efficiency, all);
        struct attention_config clustered = config;
        clustered.clustered = true;
        if (config.splits > 1 && config.splits <= IR_LARGEST_CLUSTER && config.parts.mma &&
            traded_words(&clustered) <= MOST_TRADED_WORDS && ir_target_uses(tiler->target, IR_FEATURE(CLUSTERS)))
            add_candidate(tiler, problem, clustered, efficiency, all);
    }
}

static struct attention_config configure_for(const struct tiler *tiler, const struct attention *problem,
                                             const struct main_loop_parts *parts, const struct candidate *candidate) {
    struct attention_config config =
        configure(parts, candidate, axis_group_size(problem->depth), axis_group_size(problem->width));
    config.splits = 1;
    config.ping_pong =
        config.budgets && parts->multiplier->kind == IR_WGMMA && ir_target_uses(tiler->target, IR_FEATURE(PING_PONG));
    config.sweeps_twice = reweighs(problem->attend) && attention_steps(problem, &config)->high > 1;
    return config;
}

static bool has_its_budgets(const struct tiler *tiler, const struct attention_config *config) {
    return !config->budgets || ir_target_uses(tiler->target, IR_FEATURE(SETMAXNREG));
}

static void add_teams(const struct tiler *tiler, const struct attention *problem, struct main_loop_parts parts,
                      choices *all) {
    for (const struct candidate *candidate = candidates; candidate < candidates + COUNT_OF(candidates); candidate++) {
        if (candidate->multiplier != parts.multiplier->kind)
            continue;
        for (int blocks = 1; blocks <= 2; blocks++) {
            struct attention_config config = configure_for(tiler, problem, &parts, candidate);
            config.queries *= blocks;
            config.is_paired = blocks > 1;
            if (attention_fit_teams(tiler, problem, &config) && has_its_budgets(tiler, &config))
                offer(tiler, config, attention_team_cycles(tiler, problem, &config), all);
        }
    }
}

// Beside a producer the epilogue needs memory of its own, which must leave two stages. Where no registers can change
// hands, a ninth warp cuts every thread's share.
static bool fit_producer(const struct tiler *tiler, const struct attention *problem, struct attention_config *config) {
    enum { NINTH_WARP_REGISTERS = 112 };
    if (!config->overlaps && !has_its_budgets(tiler, config) &&
        registers_needed(problem, config) <= NINTH_WARP_REGISTERS)
        config->budgets = false;
    return has_its_budgets(tiler, config) && stages_that_fit(tiler->target, problem->dtype, config) >= 2;
}

// A tile takes the `fed` parts if it can. On the clock's b200, mma is a sixth or so slower with copies by threads.
static void add_tiles(const struct tiler *tiler, const struct attention *problem, struct main_loop_parts parts,
                      struct main_loop_parts fed, choices *all) {
    for (const struct candidate *candidate = candidates; candidate < candidates + COUNT_OF(candidates); candidate++) {
        if (candidate->multiplier != parts.multiplier->kind || ir_gpu_of(tiler->target)->features & candidate->lacks ||
            candidate->keys % main_loop_slice_depth(&parts))
            continue;
        struct attention_config config = configure_for(tiler, problem, &fed, candidate);
        if (!fit_producer(tiler, problem, &config))
            config = configure_for(tiler, problem, &parts, candidate);
        if (fits_registers(tiler->target, problem, &config) && has_its_budgets(tiler, &config))
            add_splits(tiler, problem, config, candidate->efficiency * (config.parts.loader == fed.loader ? 1 : 0.85),
                       all);
    }
}

const struct attention_config *attention_choose(const struct tiler *tiler, const struct attention *problem) {
    enum { FEWEST_TEAM_QUERIES = 33 };
    const struct index *queries = axis_group_size(problem->queries);
    bool is_forced = tiler->options->contract.loop == IR_TCGEN05;
    struct main_loop_needs needs = {problem->dtype, problem->dot->dot.tf32,
                                    problem->k.tma_eligible && problem->v.tma_eligible, .rows = queries};
    struct main_loop_parts parts = main_loop_choose(tiler, needs);
    // Threads copy only the live keys, where TMA takes whole tiles.
    needs.feeds_any = !streams_keys(problem);
    struct main_loop_parts fed = main_loop_choose(tiler, needs);
    needs.takes_tensor_memory = is_forced || queries->high >= FEWEST_TEAM_QUERIES;
    struct main_loop_parts best = main_loop_choose(tiler, needs);
    choices all = {0};
    if (best.multiplier->in_tensor_memory)
        add_teams(tiler, problem, best, &all);
    if (!is_forced || !all.count)
        add_tiles(tiler, problem, parts, fed, &all);
    return choice_pick(tiler, &all);
}
