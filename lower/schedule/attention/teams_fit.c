// Fits attention's teams into a multiprocessor's tensor memory and shared memory, and counts their cycles roughly.
#include "ir/tensor_memory.h"
#include "lower/schedule/attention/attention.h"
#include "lower/schedule/choice.h"
#include "lower/schedule/epilogue.h"

#include <math.h>

enum { BARRIER_BYTES = 3 << 10, RESERVED_BYTES = 1 << 10, WANTED_STAGES = 3, SMALL_KEYS = 64 };

// The instruction steps evenly through values that are contiguous along the keys only if one box holds their width.
static bool suits(const struct attention *problem, const struct attention_config *config) {
    bool is_even = problem->v.axis == ROW || !(config->width & (config->width - 1));
    return is_even && axis_group_size(problem->keys)->low > 0 && (config->keys <= SMALL_KEYS || !problem->reads_sides);
}

static bool can_pair(const struct tiler *tiler, const struct attention *problem,
                     const struct attention_config *config) {
    enum { SHORTEST_LINE_BYTES = 32 };
    return (problem->v.axis == COLUMN || config->width / 2 * dtype_size(problem->dtype) % SHORTEST_LINE_BYTES == 0) &&
           ir_target_uses(tiler->target, IR_FEATURE(BLOCK_PAIRS) | IR_FEATURE(CLUSTERS) | IR_FEATURE(MULTICAST)) &&
           axis_group_size(problem->queries)->high > config->queries / 2;
}

// Of one block's keys and values.
static int step_bytes(const struct attention *problem, const struct attention_config *config) {
    return config->keys * (config->depth + config->width) * dtype_size(problem->dtype) / attention_blocks(config);
}

static int columns_needed(const struct attention *problem, const struct attention_config *config, int buffers) {
    int queries = config->fetches_queries ? 0 : config->depth * dtype_size(problem->dtype) / IR_TMEM_WORD_BYTES;
    return config->teams * (buffers * config->keys + config->width + queries);
}

// The epilogue trades a part of the totals through shared memory, in elements of `traded_size`.
static int stages_within(const struct attention *problem, const struct attention_config *config, int bytes,
                         int traded_size) {
    int size = dtype_size(problem->dtype), queries = (config->fetches_queries ? config->depth : TEAM_PART) * size;
    return (bytes - BARRIER_BYTES - config->teams * IR_TMEM_LANES * (queries + TEAM_PART * traded_size)) /
           step_bytes(problem, config);
}

// Those that each of two blocks on a multiprocessor could have, where there are enough tiles to want that. Their
// threads have too few registers for a large tile.
static int stages_in_company(const struct tiler *tiler, const struct attention *problem,
                             const struct attention_config *config) {
    if (config->teams > 1 || config->is_paired || config->keys > SMALL_KEYS ||
        columns_needed(problem, config, 1) > IR_TMEM_COLUMNS / 2 ||
        index_typical(attention_tiles(problem, config)) <= tiler->sm_count)
        return 0;
    struct epilogue_work work = epilogue_measure(tiler, (struct axis_group[]){problem->queries, problem->width});
    return stages_within(problem, config, (tiler->target.shared_bytes - RESERVED_BYTES) / 2,
                         work.loaded_bytes || work.stored_bytes != 2 ? dtype_size(DTYPE_F32) : 2);
}

static bool keys_fit_cache(const struct tiler *tiler, const struct attention *problem) {
    const struct index *keys = index_mul(axis_group_size(problem->batch), axis_group_size(problem->keys));
    double heads = (double)(axis_group_size(problem->depth)->high + axis_group_size(problem->width)->high);
    return (double)index_typical(keys) * heads * dtype_size(problem->dtype) < tiler->card->l2_megabytes * (1 << 20);
}

bool attention_fit_teams(const struct tiler *tiler, const struct attention *problem, struct attention_config *config) {
    config->teams = config->warps / IR_GROUP_WARPS;
    config->budgets = config->teams > 1 && config->keys > SMALL_KEYS;
    config->fetches_queries = problem->q.tma_eligible && problem->q.axis == COLUMN;
    int most = stages_within(problem, config, tiler->target.shared_bytes, dtype_size(DTYPE_F32));
    if (most < 1 || !suits(problem, config) || columns_needed(problem, config, 1) > IR_TMEM_COLUMNS ||
        (config->is_paired && !can_pair(tiler, problem, config)))
        return false;
    int shared = stages_in_company(tiler, problem, config);
    int64_t turns = attention_steps(problem, config)->high << config->sweeps_twice;
    config->resident = shared > 0 ? 2 : 1;
    config->buffers = turns > 1 && columns_needed(problem, config, 2) * config->resident <= IR_TMEM_COLUMNS ? 2 : 1;
    config->takes_longest_first = problem->causal.holds && keys_fit_cache(tiler, problem);
    int wanted = choice_tuned_stages(tiler, attention_summary(config));
    wanted = wanted ? wanted : tiler->options->contract.stages;
    wanted = wanted ? wanted : (int)fmin(fmin(WANTED_STAGES, (double)turns), shared > 0 ? shared : most);
    config->stages = wanted < most ? wanted : most;
    return true;
}

// A step is bound by a unit that the multiprocessor's teams share, or by one team's own chain of work. The figures are
// those of the clock's b200.
static double step_cycles(const struct tiler *tiler, const struct attention *problem,
                          const struct attention_config *config, double busy) {
    enum { SHARED_CYCLES_A_KEY = 9, OWN_CYCLES_A_KEY = 10, SIDE_CYCLES_A_KEY = 4, OWN_CYCLES = 290, HANDOVER = 110 };
    const struct ir_card *card = tiler->card;
    double heads = config->depth + config->width, sides = problem->reads_sides * SIDE_CYCLES_A_KEY;
    double products = 2 * heads * IR_TMEM_LANES * config->keys / main_loop_peak_rate(card, problem->dtype);
    double shared = fmax(products * fmax(busy / card->tensor_share, 1), (SHARED_CYCLES_A_KEY + sides) * config->keys);
    double own = (OWN_CYCLES_A_KEY + sides) * config->keys + OWN_CYCLES;
    own += config->buffers > 1 ? 0 : products + HANDOVER;
    double loads = step_bytes(problem, config) / card->link_rate;
    // A lone stage is refilled only once the products have read it.
    double refill = config->stages > 1 ? 0 : config->teams * products + card->l2_latency + loads;
    return fmax(config->resident * fmax(config->teams * shared, loads), fmax(own, refill));
}

// Like the other loops' counts, this leaves out a first trip to memory and a last, which every kernel makes.
double attention_team_cycles(const struct tiler *tiler, const struct attention *problem,
                             const struct attention_config *config) {
    enum { END_CYCLES = 1500, PAIR_CYCLES = 800, CYCLES_AN_ELEMENT = 8, COMMON_CYCLES = 1700 };
    double tiles = (double)index_typical(attention_tiles(problem, config)) * attention_blocks(config);
    double longest = (double)index_typical(attention_steps(problem, config)) * (1 + config->sweeps_twice);
    double hidden = (double)index_typical(axis_group_size(problem->queries)) - config->queries;
    double mean = problem->causal.holds ? fmax(longest - fmax(hidden, 0) / config->keys / 2, 1) : longest;
    double step = step_cycles(tiler, problem, config, fmin(tiles / tiler->sm_count, 1));
    double ends = END_CYCLES + PAIR_CYCLES * config->is_paired + CYCLES_AN_ELEMENT * config->teams * config->width;
    double waves = tiles / (tiler->sm_count * config->resident);
    waves = mean < longest || config->resident > 1 ? waves + 0.25 : ceil(waves);
    return fmax(waves * (ends + mean * step), ends + longest * step) - COMMON_CYCLES;
}
