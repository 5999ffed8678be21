// The NumPy-like tensor builder that importers share. It checks types and shapes, makes broadcasts explicit, and tracks
// small tensors element by element, so that shape arithmetic leaves no trace in the graph.
//
// A function that is given something invalid does not return: it records a message and jumps to `on_failure`. Arenas
// own all memory, so importers need no check after any call.
//
// A poison value would save the same checks, but every helper would then have to survive a tensor of the wrong rank.
// Calls may be nested: tensor_finish puts the graph in order, so C's order of evaluating arguments cannot show.
//
// The lowering relies on the forms that the builder gives:
//   a stored tensor  `constant` if uniform, `index` if its integers are linear in its coordinates, `source` above 1 KB,
//                    and else `literal`
//   positions        `index` and `holds`, for Range, Trilu and comparisons of positions
//   rearranging      one `view`, for Reshape, Transpose, Slice, Expand, Pad, Tile, Gather by positions, and nearest
//                    Resize by a whole ratio
//   products         `contract`; an axis that one operand lacks or broadcasts is in the other's M or N group
//   Conv             `contract` of [group, batch, out..., taps..., channel] and [group, filter, taps..., channel]
//   ConvTranspose    the same with the stride's phases as further N axes, so no zeros are inserted in the image. Phases
//                    with unequal numbers of taps are batch axes, and the image is masked where they have no weight.
//   pooling          `reduce` of a window view, filled with the identity
//   softmax, norms   max, sub, exp, add, div; and mean, sub, mean of squares, rsqrt. Both are in f32 for 16-bit inputs.
//   batch norm       x * scale + shift, both from constant subgraphs
//   a scatter        if its indices form a slice, transpose or diagonal, a `select` of the data and a view of the
//                    updates
//   ArgMax, ArgMin   a `reduce` of the positions at which the input equals its own extreme
#ifndef STAIR_FRONTEND_TENSOR_TENSOR_H
#define STAIR_FRONTEND_TENSOR_TENSOR_H

#include "ir/builder.h"
#include "support/error.h"

struct tensor_element;

// Immutable, and one for each node.
struct tensor {
    struct tensor_builder *builder;
    struct ir_node *node;
    enum dtype dtype;
    int rank;
    const struct index_list *shape;
    const struct index *const *sizes;      // The items of `shape`.
    const struct tensor_element *elements; // NULL unless the tensor is small and known.
};

typedef VECTOR(struct tensor *) tensors;

// The names under which --dim limits loops, and sizes that come from values.
#define TENSOR_TRIPS_DIMENSION "loop_trips"
#define TENSOR_DATA_DIMENSION "data_size"

// Bit N stands for axis N.
typedef uint32_t axis_set;

// Where the next random numbers come from. See random.h.
struct tensor_draws {
    uint64_t stream, count;
    const struct index_list *trips; // The counters of the loops that are being built, or NULL.
};

struct tensor_builder {
    struct ir_builder ir;
    struct index_pool *pool;
    struct arena *arena; // Released with the draft module that `ir` builds.
    struct error *error;
    jmp_buf on_failure;
    tensors by_id;
    ir_nodes steps;
    struct map required; // The region in which each guard was required.
    // The symbols that a run decides, and the user's limits on loops and sizes that have none of their own (or NULL).
    VECTOR(const struct index *) inner_symbols;
    const struct index *most_trips, *most_data;
    struct readings *readings;
    int rebuilt_bodies, unrolled_trips;
    bool skips_index_checks;
    struct tensor_draws draws;
    const char *training_node; // The first dropout that is in training mode, of which the user is warned.
    bool has_examples;         // So an input that sets a shape can be made a constant.
    // Two failures ask for another attempt: a symbol turned out to equal an expression of the others, or the values of
    // some inputs were needed.
    struct index_binding equation;
    ir_nodes needed_inputs;
};

// builder.c

_Noreturn void tensor_fail(struct tensor_builder *builder, const char *format, ...) PRINTF_LIKE(2, 3);
// For messages: a name in quotes, shortened and with control characters escaped; a size; a shape.
const char *tensor_quote(struct tensor_builder *builder, const char *name);
const char *tensor_size_text(struct tensor_builder *builder, const struct index *size);
const char *tensor_shape_text(struct tensor_builder *builder, const struct index_list *shape);
// Names the model's node that the following calls stand for.
void tensor_locate(struct tensor_builder *builder, const char *name, const char *path);
// Has `guard` checked now if possible, else before each run. `claim` says what must hold.
void tensor_require(struct tensor_builder *builder, const struct index *guard, const char *claim);
// The same for two sizes; returns the simpler. `what` names them, in the plural.
const struct index *tensor_require_equal(struct tensor_builder *builder, const struct index *a, const struct index *b,
                                         const char *what);
bool tensor_is_decided_by_run(const struct tensor_builder *builder, const struct index *size);
void tensor_require_rank(const struct tensor *x, int fewest, int most, const char *what);
// Turns an axis in [-rank, rank) into one in [0, rank).
int tensor_axis(struct tensor_builder *builder, int64_t axis, int rank);
// [d0, d1, ...] over a shape, which is first checked against the limits.
const struct index_list *tensor_coordinates(struct tensor_builder *builder, const struct index_list *shape);
struct tensor *tensor_emit(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape,
                           struct ir_node node);
// The tensor of a node that the builder has made.
struct tensor *tensor_of_node(struct tensor_builder *builder, struct ir_node *node);
struct tensor *tensor_input(struct tensor_builder *builder, const char *name, enum dtype dtype,
                            const struct index_list *shape);
struct ir_node *tensor_output(struct tensor *x, const char *name);
// Marks the result of one of the model's nodes. The finished module computes them in the order of these calls.
void tensor_step(struct tensor *x);

// finish.c

// Copies what the outputs need to a new module, in an order that does not depend on how C orders arguments.
struct ir_module *tensor_finish(struct tensor_builder *builder);
// Drops the requirements and the model's order of nodes, so that two drafts that compute the same finish alike.
void tensor_keep_only_values(struct tensor_builder *builder);

// constants.c

struct tensor *tensor_splat(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape,
                            union scalar value);
// A number with the type and shape of `like`.
struct tensor *tensor_number(const struct tensor *like, double value);
// Each element is `value` at its coordinates.
struct tensor *tensor_formula(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape,
                              const struct index *value);
// A scalar that holds a size.
struct tensor *tensor_of_size(struct tensor_builder *builder, enum dtype dtype, const struct index *size);
// Each element is its coordinate on `axis`.
struct tensor *tensor_iota(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape, int axis);
// Python's range(start, end, step).
struct tensor *tensor_range(struct tensor_builder *builder, enum dtype dtype, const struct index *start,
                            const struct index *end, int64_t step);
// Whether `guard` is not negative at each element's coordinates.
struct tensor *tensor_holds(struct tensor_builder *builder, const struct index_list *shape, const struct index *guard);
// A vector of i64.
struct tensor *tensor_of_list(struct tensor_builder *builder, const struct index_list *list);
// Dense elements. If they also lie at `offset` in `file` (else NULL) and are large, they stay there.
struct tensor *tensor_of_data(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape,
                              const void *bytes, const char *file, int64_t offset);
// The bytes of a dense tensor of constant shape, which is first checked against the limits.
int64_t tensor_dense_bytes(struct tensor_builder *builder, enum dtype dtype, const struct index_list *shape);

// values.c: values that are needed at compile time. `what` names the tensor, for the message when they are unknown.

// Whether the functions below will find the elements of a small tensor. This never asks for an input to be bound.
bool tensor_is_known(struct tensor *x);
// An input that a tensor depends on, if it would be quick to evaluate with its inputs bound; else NULL.
const char *tensor_bindable_input(struct tensor *x);
// Where test data could make the tensor a constant, and the user has set no limit in its place, asks for that.
void tensor_bind_if_possible(struct tensor *x, const char *what);
// The elements of an integer tensor, which may be symbolic.
const struct index_list *tensor_to_list(struct tensor *x, const char *what);
const struct index *tensor_to_index(struct tensor *x, const char *what);
// Constant elements; *count receives how many.
const double *tensor_to_reals(struct tensor *x, const char *what, int *count);
int64_t tensor_to_integer(struct tensor *x, const char *what);
double tensor_to_real(struct tensor *x, const char *what);
// A size that must not be a range.
int64_t tensor_fixed(struct tensor_builder *builder, const struct index *value, const char *what);
// Whether a tensor depends on no input, and is small enough for tensor_evaluate to be quick.
bool tensor_is_constant(struct tensor *x);
// The dense elements of a tensor of any fixed size that depends on no input.
const void *tensor_evaluate(struct tensor *x);

// pointwise.c: operands broadcast, and must have one type.

struct tensor *tensor_unary(enum ir_op op, struct tensor *x);
struct tensor *tensor_binary(enum ir_op op, struct tensor *a, struct tensor *b);
struct tensor *tensor_add(struct tensor *a, struct tensor *b);
struct tensor *tensor_sub(struct tensor *a, struct tensor *b);
struct tensor *tensor_mul(struct tensor *a, struct tensor *b);
struct tensor *tensor_div(struct tensor *a, struct tensor *b);
// `x` op a number.
struct tensor *tensor_with(enum ir_op op, struct tensor *x, double number);
// x * scale + shift, rounded once. The other two take the type and shape of `x`.
struct tensor *tensor_fma(struct tensor *x, struct tensor *scale, struct tensor *shift);
struct tensor *tensor_where(struct tensor *condition, struct tensor *a, struct tensor *b);
struct tensor *tensor_cast(struct tensor *x, enum dtype dtype);
// f16 and bf16 become f32; other types stay.
struct tensor *tensor_widen(struct tensor *x);
void tensor_require_float(const struct tensor *x);
void tensor_require_same_type(const struct tensor *a, const struct tensor *b);
struct tensor *tensor_clamp(struct tensor *x, double low, double high);
// The exponent may have any type. The result has the base's.
struct tensor *tensor_pow(struct tensor *base, struct tensor *exponent);
// The remainder that has the divisor's sign.
struct tensor *tensor_floor_mod(struct tensor *a, struct tensor *b);

// views.c

// result[d] = x[coordinates(d)]
struct tensor *tensor_view(struct tensor *x, const struct index_list *shape, const struct index_list *coordinates);
// The same with `fill` wherever the coordinates fall outside `x` or `guards` (which may be NULL) fail.
struct tensor *tensor_padded_view(struct tensor *x, const struct index_list *shape,
                                  const struct index_list *coordinates, const struct index_list *guards,
                                  union scalar fill);
// The shape that two shapes broadcast to. Sizes that may differ at run time must be equal there.
const struct index_list *tensor_broadcast_shape(struct tensor_builder *builder, const struct index_list *a,
                                                const struct index_list *b);
struct tensor *tensor_broadcast(struct tensor *x, const struct index_list *shape);
// Broadcasts `x` to `shape` with its first axis at `axis`.
struct tensor *tensor_broadcast_at(struct tensor *x, const struct index_list *shape, int axis);
// One size may be the constant -1, and is then inferred.
struct tensor *tensor_reshape(struct tensor *x, const struct index_list *shape);
// Replaces `count` axes, from `first`, by `sizes`.
struct tensor *tensor_regroup(struct tensor *x, int first, int count, const struct index_list *sizes);
// Splits an axis into `outer` parts, or merges `count` axes.
struct tensor *tensor_split_axis(struct tensor *x, int axis, const struct index *outer);
struct tensor *tensor_merge_axes(struct tensor *x, int first, int count);
struct tensor *tensor_flatten(struct tensor *x);
// The one element of `x`, with no axes. `what` names it, for the message if it has more or none.
struct tensor *tensor_scalar(struct tensor *x, const char *what);
// Axis i of the result is axis order[i] of `x`.
struct tensor *tensor_permute(struct tensor *x, const int *order);
struct tensor *tensor_move_axis(struct tensor *x, int from, int to);
// `axes` counts in the result.
struct tensor *tensor_unsqueeze(struct tensor *x, axis_set axes);
struct tensor *tensor_squeeze(struct tensor *x, axis_set axes);
// `size` elements from `start`, which are known to be in range.
struct tensor *tensor_narrow(struct tensor *x, int axis, const struct index *start, const struct index *size);
// x[..., position], which is known to be in range.
struct tensor *tensor_component(struct tensor *x, int position);
// Python's x[start:end:step]. The bounds may come from values.
struct tensor *tensor_slice(struct tensor *x, int axis, const struct index *start, const struct index *end,
                            int64_t step);
struct tensor *tensor_flip(struct tensor *x, axis_set axes);
// x[..., i + by, ...], or `fill` beyond the ends of the axis.
struct tensor *tensor_shift(struct tensor *x, int axis, int by, union scalar fill);
struct tensor *tensor_tile(struct tensor *x, const struct index_list *repeats);
struct tensor *tensor_concat(int count, struct tensor *const *parts, int axis);
enum pad_mode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };
// Negative amounts crop. `value` is a scalar, or NULL for zero.
struct tensor *tensor_pad(struct tensor *x, const struct index_list *before, const struct index_list *after,
                          enum pad_mode mode, struct tensor *value);

// bounds.c

// Whether a negative index counts from the end of its axis.
enum index_origin { FROM_START, FROM_EITHER_END };
// The same indices. One that is outside an axis of `size` fails the compile, or else the run. An operator passes the
// model's own indices through this, unless its definition gives such an index a meaning.
struct tensor *tensor_checked(struct tensor *indices, const struct index *size, enum index_origin origin);

// gather.c: negative indices count from the end, and those out of range are clamped.

// NumPy's take and take_along_axis.
struct tensor *tensor_take(struct tensor *x, struct tensor *indices, int axis);
struct tensor *tensor_take_along(struct tensor *x, struct tensor *indices, int axis);
// The rows of a table. The indices are checked, and must not be negative.
struct tensor *tensor_look_up(struct tensor *table, struct tensor *indices);
// The last axis of `indices` holds coordinates, for the axes of `x` that follow `batch` shared ones. They are checked.
struct tensor *tensor_take_points(struct tensor *x, struct tensor *indices, int batch);

// reductions.c

// The axes from `first` to the last.
axis_set tensor_axes_from(const struct tensor *x, int first);
// How many elements a reduction over `axes` combines into each.
const struct index *tensor_reduced_count(const struct tensor *x, axis_set axes);
// These keep the reduced axes, with size 1. `combine` is add, mul, min or max.
struct tensor *tensor_reduce(enum ir_op combine, struct tensor *x, axis_set axes);
struct tensor *tensor_mean(struct tensor *x, axis_set axes);
struct tensor *tensor_log_sum_exp(struct tensor *x, axis_set axes);
// The first or last position of the min or max.
struct tensor *tensor_arg_extreme(enum ir_op combine, struct tensor *x, int axis, bool last);
struct tensor *tensor_softmax(struct tensor *x, axis_set axes, bool logarithm);
// A row of nothing but -inf gives zeros.
struct tensor *tensor_masked_softmax(struct tensor *x, axis_set axes);
// All are f32 or f64. Without `centre` this is the root mean square norm, and `mean` is NULL.
struct normalized {
    struct tensor *value, *mean, *inverse_deviation;
};
struct normalized tensor_normalize(struct tensor *x, axis_set axes, double epsilon, bool centre);
// x * scale + shift in the type of `x`, with the first axis of each at `axis` (-1 aligns the last). `shift` may be
// NULL.
struct tensor *tensor_affine(struct tensor *x, struct tensor *scale, struct tensor *shift, int axis);

// products.c

struct tensor *tensor_matmul(struct tensor *a, struct tensor *b);
struct tensor *tensor_einsum(const char *equation, int count, struct tensor *const *operands);
// [batch, M, K] x [batch, N, K], for operands whose shapes are known to agree.
struct tensor *tensor_contract(struct tensor *a, struct tensor *b, int batch, int depth);

// determinant.c

// Of the matrices in the last two axes.
struct tensor *tensor_determinant(struct tensor *x);
// The logarithm of its magnitude, which does not overflow. *sign receives -1, 0 or 1.
struct tensor *tensor_log_determinant(struct tensor *x, struct tensor **sign);

#endif
