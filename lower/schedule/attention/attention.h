// What the parts of the attention schedule share. A block takes a tile of queries through the keys with an online
// softmax, so the scores never leave the chip. One that reweighs, as a quantised softmax does, must know each
// row's sum before it weighs a key. So unless one tile holds all the keys, it sweeps them twice.
#ifndef STAIR_LOWER_SCHEDULE_ATTENTION_ATTENTION_H
#define STAIR_LOWER_SCHEDULE_ATTENTION_ATTENTION_H

#include "ir/graph.h"
#include "lower/schedule/main_loop.h"
#include "lower/schedule/softmax.h"

// A `holds` of the form key <= query + `offset`, whose hidden keys can be left out.
struct causal_mask {
    const struct ir_node *holds; // Or NULL.
    const struct index *offset;
    bool needs_probe; // Only in the rows where other masks leave a key far above the `penalty`.
    double penalty;   // The most that is added to a hidden key's score.
};

enum { LANE_K, LANE_V };
enum { LARGEST_HEAD = 256, MOST_BOUNDS = 4, MOST_ENTRIES = 2 };

// A bool of the logit's formula, and a value for it.
struct assumption {
    const struct ir_node *node;
    bool value;
};

// Comparisons of a key's position, each of which hides the keys on one side of a bound that a query has.
struct key_bounds {
    int count;
    struct assumption tests[MOST_BOUNDS]; // As they are for a visible key.
    int moving[MOST_BOUNDS];              // The operand that has the position.
    bool is_lower[MOST_BOUNDS], has_lower, reads_data;
    bool needs_probe; // As in a causal mask.
    double penalty;
};

// How the address of a key or a value is found.
struct page_lookup {
    ir_nodes entries;                // Loads from a table.
    const struct ir_region *loading; // What makes those,
    const struct ir_region *binding; // and what checks them and makes variables of them.
};

// The parts of the scalar code, where the keys follow data.
struct attention_formulas {
    struct ir_region once;   // Scalars that are the same throughout a block.
    struct ir_region steady; // What the logits need that is the same for all keys.
    const struct ir_region *query, *tests, *whole_logit;
    const struct ir_node *logits, *clear_logits; // An `attend` with the rest; the second leaves out the bounds' tests.
    struct page_lookup lookups[2];               // By lane.
};

struct attention {
    const struct ir_node *attend, *dot;
    enum dtype dtype;
    struct axis_group batch, queries, keys, depth, width;
    struct operand q, k, v; // The queries are measured only if they are a bare load.
    bool reads_sides;       // The logits load masks or biases.
    struct causal_mask causal;
    bool is_paged;     // Keys or values are loaded from addresses that are loaded.
    bool follows_data; // It is that, or has a bound that is loaded. The rest applies only then, and `causal` does not.
    struct key_bounds bounds;
    struct attention_formulas formulas;
};

struct attention_config {
    struct main_loop_parts parts;
    int queries, keys; // In a tile.
    int depth, width;  // The head sizes, padded.
    int warps, stages, splits;
    bool sweeps_twice;
    // Few queries cannot be shared out, so each warp takes some of the keys, and then some of a value's elements.
    bool warps_share_queries;
    bool overlaps; // One step's softmax runs beside the last one's product with the values.
    bool budgets;
    bool clustered; // A tile's splits are a cluster.
    bool ping_pong; // The two warp groups take turns at starting their products, so one's softmax meets the other's.
    bool fetches_queries; // The producer brings those too.
    bool persists;        // A block takes tile after tile, and its producer runs on into the next.
    // Under a causal mask, all heads' last tiles start before any others, and not just each head's own.
    bool takes_longest_first;
    // With tensor memory, and else 0: the teams among which the queries and warps are divided, each one's buffers of
    // scores, and the blocks that should fit a multiprocessor.
    int teams, buffers, resident;
    // Two blocks share the tile. Each has teams for half of its queries, and loads half of the keys and the values.
    bool is_paired;
};

static inline int attention_blocks(const struct attention_config *config) {
    return 1 + config->is_paired;
}

// The parts into which a block divides its queries: one for each team, or else the whole.
static inline int attention_query_parts(const struct attention_config *config) {
    return config->teams ? config->teams : 1;
}

// A team moves its queries and totals so many columns at a time.
enum { QUERY_STAGES = 2, MOST_TEAMS = 2, TEAM_PART = 32 };

// Its loop carries the softmax's peak and sum, and then any sides that it has loaded.
enum { FIRST_SIDE = SOFTMAX_TOTAL };

// A team's tiles in tensor memory, and the handovers that say what has been written there.
struct attention_team {
    struct ir_node *queries, *asked; // Unless the producer fetches them.
    struct ir_node *scores, *scored, *weighed;
    struct ir_node *total, *summed;
};

// The keys from `start` to `end`, which are all that a block's queries see. They lie in so many `tiles`, of which the
// first few are `skipped` at first, and taken last.
struct live_keys {
    const struct index *start, *end, *first_tile, *tiles, *skipped, *split;
};

struct attention_schedule {
    struct tiler *tiler;
    struct attention problem;
    const struct attention_config *config;
    struct main_loop main_loop;  // Keys and values; when steps overlap, keys alone,
    struct main_loop values;     // so that each can be released as soon as it is read.
    struct main_loop query_ring; // If the producer fetches them.
    struct attention_team teams[MOST_TEAMS];
    int team;                 // The one being written,
    const struct index *rank; // and its block's place in a pair.
    // The loads of masks and biases that it makes a step ahead, and their tiles for the current step.
    ir_nodes early_sides;
    struct ir_node **sides;
    const struct index *item, *tile_count;
    const struct ir_type *scores_type, *total_type;
    // This block's tile of queries, and its run of key tiles, of which the first `clear_steps` need no masking.
    const struct index *query_tile, *first_step, *steps, *clear_steps;
    // `steps` is one of these. They differ only where a probe must choose.
    const struct index *visible_steps, *all_steps;
    const struct index *round; // The tiles that the block took before this one.
    const struct index *swept; // The steps of any first sweep, once it is over.
    struct softmax_rows rows;  // What that found.
    struct ir_node *queries;   // Shared.
    struct ir_node *scores;    // Of the current step.
    struct live_keys live;     // Where the keys follow data,
    struct ir_node **steady;   // and the tiles of the formulas' steady nodes.
};

// match.c
bool attention_match(const struct tiler *tiler, struct attention *problem);

// formulas.c
// The nodes of a body that are `roots`, or that those need; but for the `given` ones and what only they need.
struct ir_region *formula_slice(struct arena *arena, const struct ir_region *body, ir_nodes roots, ir_nodes given);
// A node, with all that it needs of its own region.
struct ir_region *formula_of(struct arena *arena, const struct ir_node *node);
// A copy of an `attend` that leaves some nodes of its body unevaluated.
const struct ir_node *formula_without(struct arena *arena, const struct ir_node *attend, ir_nodes given);
// A score counts as using every variable.
bool formula_uses(const struct ir_region *formula, struct axis_group group);
void attention_divide_formulas(struct arena *arena, struct attention *problem);

// causal.c
// Bounds on a logit, less a term that is made of the score alone.
struct logit_range {
    double least, most;
    bool tests_score; // So no one score can stand for all.
};

struct logit_range attention_bound_logit(struct arena *arena, const struct attention *problem, int count,
                                         const struct assumption *assumptions);
// How far below a row's best logit another must lie to weigh nothing.
double attention_safe_lead(const struct attention *problem);
// Whether a probe could find a visible key that far above a finite penalty.
bool attention_may_lead(const struct attention *problem, struct logit_range visible, double penalty);
// Moves the site to one column of the block's queries, all of which each warp holds. Spare rows repeat the last.
void attention_move_to_queries(const struct attention_schedule *self, int warps);
// There, whether neither of two keys has a logit that far above the penalty.
struct ir_node *attention_lacks_lead(struct tiler *tiler, const struct attention *problem,
                                     const struct ir_region *formula, const struct index *first,
                                     const struct index *last, double penalty);
void attention_find_causal_mask(const struct tiler *tiler, struct attention *problem);
// Whether each of the block's queries may weigh hidden keys. Each of the team's warps works out the whole tile.
struct ir_node *attention_probe(const struct attention_schedule *self, int warps);
// 1 if any of a warp's bools is true, and else 0.
const struct index *attention_any(struct ir_builder *builder, struct ir_node *tile);
// The steps that a probe's result calls for.
const struct index *attention_steps_needed(const struct attention_schedule *self, struct ir_node *doubts);

// bounds.c
// Returns why there are none, or NULL.
const char *attention_find_bounds(struct arena *arena, struct attention *problem);
// Works out the block's live keys and its steps, in each of a team's warps.
void attention_limit_keys(struct attention_schedule *self, int warps);
// The tile of keys that a step takes. Those past the last step hold no live key.
const struct index *attention_live_tile(const struct attention_schedule *self, const struct index *step);

// pages.c, for a ring that the block's own threads fill. `entries` are those of both lanes' lookups.
// Limits the keys and starts the copies that run ahead. Gives the entries for the next.
void attention_start_copies(struct attention_schedule *self, struct ir_node **entries);
void attention_load_entries(struct attention_schedule *self, const struct index *step, struct ir_node **entries);
void attention_copy_live_keys(struct attention_schedule *self, const struct index *step,
                              struct ir_node *const *entries);

// choose.c
// Returns NULL if no tile fits the target.
const struct attention_config *attention_choose(const struct tiler *tiler, const struct attention *problem);
// The tiles of queries in the whole problem, and the steps that one takes through all the keys.
const struct index *attention_tiles(const struct attention *problem, const struct attention_config *config);
const struct index *attention_steps(const struct attention *problem, const struct attention_config *config);
// Whether the softmax's weights go to the second product in registers, and not through shared memory.
bool attention_keeps_weights(const struct attention_config *config);
// Whether each of a tile's splits can take whole fragments of the values' elements.
bool attention_divides_values(const struct attention_config *config);
// Of the scores, and of the total.
struct layout attention_layout(const struct attention_config *config);
struct ir_schedule attention_summary(const struct attention_config *config);

// loops.c
// The TMA producer's side.
void attention_produce(struct attention_schedule *self);
// Runs the main loop, and gives the softmax's final state.
void attention_accumulate(struct attention_schedule *self, struct ir_node **result);
// The rest are its parts, for teams. This one works out `steps`, in each of a role's warps.
void attention_count_steps(struct attention_schedule *self, int warps);
const struct index *attention_tile_of(const struct attention_schedule *self, const struct index *step);
// The part of the tile of queries that one of this block's teams takes, numbered among all such parts.
const struct index *attention_team_tile(const struct attention_schedule *self, int team);
// Part `number` of the queries, where each has so many columns.
struct ir_node *attention_compute_queries(struct attention_schedule *self, int columns, int number);
// Evaluates what the logits need for each query alone, ahead of the loop.
void attention_hold_steady_values(struct attention_schedule *self);
// Also runs any first sweep.
void attention_begin_softmax(struct attention_schedule *self, struct ir_node **state);
bool attention_is_first_of_two(const struct attention_schedule *self);
// Steps from `first` on that need no masking, then the rest.
void attention_take_steps(struct attention_schedule *self, int first, struct ir_node **state);
struct ir_node *attention_logits(struct attention_schedule *self, struct ir_node *scores, const struct index *step,
                                 bool clear);
// The weights of one step's scores. The total so far must shrink by `decay`, unless that is NULL.
struct ir_node *attention_weigh(struct attention_schedule *self, struct ir_node *scores, const struct index *step,
                                bool clear, struct ir_node **state, struct ir_node **decay);

// sides.c. A team has no products of its own to wait for, so nothing else would hide the trip to memory for a mask.
void attention_choose_early_sides(struct attention_schedule *self);
// Loads them for a tile of keys, which may lie past the last.
void attention_load_sides(struct attention_schedule *self, const struct index *tile, struct ir_node **sides);
// Gives the current step's to the tiler, and returns the `attend` without their loads.
const struct ir_node *attention_use_sides(struct attention_schedule *self, const struct ir_node *attend);

// teams.c, for tensor memory.
void attention_declare_teams(struct attention_schedule *self);
// The side of the warp that multiplies, and that of a team, with its epilogue.
void attention_multiply(struct attention_schedule *self);
void attention_run_team(struct attention_schedule *self);
void attention_team_step(struct attention_schedule *self, const struct index *step, bool clear, struct ir_node **state);

// teams_fit.c
// Completes a configuration that has its tile, if that suits the problem and fits.
bool attention_fit_teams(const struct tiler *tiler, const struct attention *problem, struct attention_config *config);
double attention_team_cycles(const struct tiler *tiler, const struct attention *problem,
                             const struct attention_config *config);

#endif
