// Control flow, sizes that the data decides, and the operators that are built on them.
#ifndef STAIR_FRONTEND_TENSOR_CONTROL_H
#define STAIR_FRONTEND_TENSOR_CONTROL_H

#include "frontend/tensor/tensor.h"

// control.c

// The value of an integer or bool scalar, which lies in 0..`most`. Unless it follows from shapes, a run waits for it.
// `what` is one word for its symbol's name.
const struct index *tensor_measure(struct tensor *x, const struct index *most, const char *what);

// Builds the branch that runs if the condition is `taken`, and returns its results.
typedef struct tensor **tensor_branch(void *state, bool taken);
// The `count` results of one branch. A branch that cannot run is not built. The results' sizes may differ.
struct tensor **tensor_if(struct tensor *condition, int count, tensor_branch *build, void *state);

struct tensor_loop {
    // The most trips, as a size or else as a scalar, and whether the first starts. NULL sets no limit.
    const struct index *count;
    struct tensor *count_value, *starts;
    int carried_count, stacked_count;
    struct tensor *const *initial;
    // Fills `results` with the next carried values, then those to stack. Returns whether to go on, or NULL for yes. It
    // is called again if a carried value turns out to grow by a fixed amount on each trip.
    struct tensor *(*build)(void *state, const struct index *step, struct tensor *const *carried,
                            struct tensor **results);
    void *state;
};

// The last carried values, then the stacked ones, which have the trips for their first axis.
struct tensor **tensor_loop(struct tensor_builder *builder, const struct tensor_loop *loop);
// x[..., step, ...], for a step that is known to be in range.
struct tensor *tensor_at_step(struct tensor *x, int axis, const struct index *step);

// recurrent.c

enum recurrent_cell { CELL_PLAIN, CELL_GRU, CELL_LSTM };
enum recurrent_direction { RECURRENT_FORWARD, RECURRENT_REVERSE, RECURRENT_BOTH };

// One layer, with D directions and G gates of H units. The gates are in PyTorch's order: reset, update, new; or input,
// forget, cell, output. All but `x` and the two weights may be NULL.
struct recurrent {
    enum recurrent_cell cell;
    enum recurrent_direction direction;
    struct tensor *x;                              // [steps, batch, features]
    struct tensor *input_weights, *hidden_weights; // [D, G * H, features] and [D, G * H, H]
    struct tensor *input_bias, *hidden_bias;       // [D, G * H]
    struct tensor *first_hidden, *first_cell;      // [D, batch, H]
    struct tensor *lengths;                        // [batch]. Later steps keep the state, and give zero.
    struct tensor *peepholes;                      // [D, 3 * H]: input, forget, output.
    struct tensor *projection;                     // [D, P, H]. An LSTM's hidden state then has P units.
    bool resets_before_product;                    // A GRU's reset gate scales the state, not its product.
    bool couples_gates;                            // An LSTM's forget gate is 1 - its input gate.
    double clip;                                   // Bounds what is activated, unless it is 0.
    // Applies one direction's nth function: a gate's, then the new state's, then an LSTM's output's. A plain cell has
    // only the first. NULL means sigmoid for gates, and otherwise tanh.
    struct tensor *(*activate)(void *state, int direction, int nth, struct tensor *x);
    void *state;
};

struct recurrent_result {
    struct tensor *all;           // [steps, D, batch, H]
    struct tensor *hidden, *cell; // [D, batch, H]
};

struct recurrent_result tensor_recurrent(const struct recurrent *layer);

// selection.c: positions are i64.

// [rank, count]: the coordinates of the elements that are not zero, in row-major order.
struct tensor *tensor_nonzero(struct tensor *x);
// The slices along `axis` for which the vector `keep`, which may be shorter than the axis, is true.
struct tensor *tensor_compress(struct tensor *x, struct tensor *keep, int axis);

struct unique {
    struct tensor *values, *firsts, *inverse, *counts;
};

// The distinct slices along `axis`, in ascending order or else in that of their first occurrences.
struct unique tensor_unique(struct tensor *x, int axis, bool sorted);

struct suppression {
    struct tensor *boxes;  // [batch, boxes, 4]: two opposite corners, or with `centred` a centre and two sides.
    struct tensor *scores; // [batch, classes, boxes]
    // Scalars. A box must score above the last, which like the first may be NULL for no limit.
    struct tensor *most_per_class, *overlap_threshold, *score_threshold;
    bool centred;
};

// Greedy non-maximum suppression. Gives [count, 3]: batch, class and box, and within a class by falling score.
struct tensor *tensor_suppress(const struct suppression *suppression);

#endif
