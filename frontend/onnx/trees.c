// TreeEnsemble: every row walks every tree at once, one level at a time, through tables of the nodes.
#include "frontend/onnx/importer.h"
#include "frontend/tensor/layers.h"

#include <math.h>

enum { DEEPEST_TREE = 256, MOST_MEMBERS = 1 << 24 };
// How a feature compares with a node's split. A node holds the set of outcomes that take its true branch.
enum outcome { BELOW = 1, EQUAL = 2, ABOVE = 4, MISSING = 8 };
enum { MODE_MEMBER = 6 };

// Leaves are numbered after the interior nodes, and both their branches lead back to them.
struct forest {
    struct onnx_node *node;
    int64_t interior, total;
    int64_t *branches[2], *features, *outcomes, *sets;
    int64_t set_count;
    int *heights;
};

// The attribute's `count` integers, each in [0, limit).
static const int64_t *read_column(struct onnx_node *node, const char *name, int64_t count, int64_t limit) {
    const Onnx__AttributeProto *column = ONNX_ATTRIBUTE(node, name, INTS);
    if (!column || (count >= 0 && column->n_ints != (size_t)count))
        tensor_fail(node->builder, "the attribute %s is missing, or has the wrong length", name);
    for (size_t i = 0; i < column->n_ints; i++)
        if (column->ints[i] < 0 || column->ints[i] >= limit)
            tensor_fail(node->builder, "element %zu of the attribute %s is out of range", i, name);
    return column->ints;
}

static struct tensor *read_vector(struct onnx_node *node, const char *name) {
    const Onnx__AttributeProto *stored = ONNX_ATTRIBUTE(node, name, TENSOR);
    if (!stored)
        tensor_fail(node->builder, "the attribute %s is missing", name);
    return onnx_vector(node, name);
}

static void read_branches(struct forest *forest) {
    static const char *const names[2][2] = {{"nodes_falsenodeids", "nodes_falseleafs"},
                                            {"nodes_truenodeids", "nodes_trueleafs"}};
    struct onnx_node *node = forest->node;
    for (int side = 0; side < 2; side++) {
        const int64_t *next = read_column(node, names[side][0], forest->interior, forest->total);
        const int64_t *is_leaf = read_column(node, names[side][1], forest->interior, 2);
        int64_t *branch = forest->branches[side] = ARENA_ARRAY(node->builder->arena, int64_t, forest->total);
        for (int64_t i = 0; i < forest->total; i++) {
            branch[i] = i < forest->interior ? next[i] + is_leaf[i] * forest->interior : i;
            if (i < forest->interior && branch[i] >= (is_leaf[i] ? forest->total : forest->interior))
                tensor_fail(node->builder, "the attribute %s names a node that does not exist", names[side][0]);
        }
    }
}

static void read_tests(struct forest *forest, const struct index *feature_count) {
    static const int outcomes[] = {BELOW | EQUAL, BELOW, ABOVE | EQUAL, ABOVE, EQUAL, BELOW | ABOVE | MISSING, EQUAL};
    struct onnx_node *node = forest->node;
    struct arena *arena = node->builder->arena;
    const char *tracks_name = "nodes_missing_value_tracks_true";
    const int64_t *features = read_column(node, "nodes_featureids", forest->interior, feature_count->low);
    const int64_t *tracks =
        ONNX_ATTRIBUTE(node, tracks_name, INTS) ? read_column(node, tracks_name, forest->interior, 2) : NULL;
    const int64_t *modes = tensor_evaluate(tensor_cast(read_vector(node, "nodes_modes"), DTYPE_I64));
    forest->features = ARENA_ARRAY(arena, int64_t, forest->total);
    forest->outcomes = ARENA_ARRAY(arena, int64_t, forest->total);
    forest->sets = ARENA_ARRAY(arena, int64_t, forest->total);
    for (int64_t i = 0; i < forest->interior; i++) {
        if (modes[i] < 0 || modes[i] > MODE_MEMBER)
            tensor_fail(node->builder, "the attribute nodes_modes has a mode that does not exist");
        forest->features[i] = features[i];
        forest->outcomes[i] = outcomes[modes[i]] | (tracks && tracks[i] ? MISSING : 0);
        forest->sets[i] = modes[i] == MODE_MEMBER ? ++forest->set_count : 0;
    }
}

// A cycle shows as too great a depth.
static int height_of(struct forest *forest, int64_t at, int depth) {
    if (at < forest->interior && !forest->heights[at] && depth < DEEPEST_TREE) {
        int one = height_of(forest, forest->branches[0][at], depth + 1);
        int other = height_of(forest, forest->branches[1][at], depth + 1);
        forest->heights[at] = 1 + (one > other ? one : other);
    }
    if (at < forest->interior && (!forest->heights[at] || depth + forest->heights[at] > DEEPEST_TREE))
        tensor_fail(forest->node->builder, "a tree with a cycle, or deeper than %d, is not supported", DEEPEST_TREE);
    return forest->heights[at];
}

// [1 + sets, members], padded with NaN. The first set is empty. The attribute ends each set with a NaN.
static struct tensor *read_sets(const struct forest *forest, enum dtype dtype) {
    struct tensor_builder *builder = forest->node->builder;
    struct tensor *stored = read_vector(forest->node, "membership_values");
    const double *members = tensor_evaluate(tensor_cast(stored, DTYPE_F64));
    int64_t count = stored->sizes[0]->constant, sizes[] = {forest->set_count + 1, 1};
    for (int64_t i = 0, run = 0; i < count; i++) {
        run = isnan(members[i]) ? 0 : run + 1;
        sizes[1] = run > sizes[1] ? run : sizes[1];
    }
    if (sizes[0] * sizes[1] > MOST_MEMBERS)
        tensor_fail(builder, "sets that take over %d members when padded alike are not supported", MOST_MEMBERS);
    double *table = ARENA_ARRAY(builder->arena, double, sizes[0] * sizes[1]);
    for (int64_t i = 0, next = 0; i < sizes[0] * sizes[1]; i++) {
        next += i > sizes[1] && i % sizes[1] == 0;
        table[i] = i >= sizes[1] && next < count && !isnan(members[next]) ? members[next++] : NAN;
    }
    return tensor_cast(
        tensor_of_data(builder, DTYPE_F64, index_list_of_numbers(builder->pool, 2, sizes), table, NULL, 0), dtype);
}

// Unsigned, so that nothing has to be counted from the end.
static struct tensor *table_of(struct tensor_builder *builder, const int64_t *numbers, int64_t count) {
    const struct index_list *shape = index_list_of_numbers(builder->pool, 1, &count);
    return tensor_cast(tensor_of_data(builder, DTYPE_I64, shape, numbers, NULL, 0), DTYPE_U32);
}

static struct tensor *look_up(const struct forest *forest, const int64_t *column, struct tensor *at) {
    return tensor_take(table_of(at->builder, column, forest->total), at, 0);
}

static struct tensor *descend(const struct forest *forest, struct tensor *x, struct tensor *splits, struct tensor *sets,
                              struct tensor *at) {
    struct tensor *value = tensor_take_along(x, look_up(forest, forest->features, at), 1);
    struct tensor *split = tensor_take(splits, at, 0), *is_equal = tensor_binary(OP_EQ, value, split);
    if (sets) {
        struct tensor *set = look_up(forest, forest->sets, at);
        struct tensor *found = tensor_binary(OP_EQ, tensor_unsqueeze(value, 1U << 2), tensor_take(sets, set, 0));
        is_equal = tensor_where(tensor_with(OP_EQ, set, 0), is_equal,
                                tensor_squeeze(tensor_reduce(OP_MAX, found, 1U << 2), 1U << 2));
    }
    struct tensor *outcome =
        tensor_where(tensor_binary(OP_LT, value, split), tensor_number(at, BELOW), tensor_number(at, ABOVE));
    outcome = tensor_where(is_equal, tensor_number(at, EQUAL), outcome);
    outcome = tensor_where(tensor_binary(OP_NE, value, value), tensor_number(at, MISSING), outcome);
    struct tensor *is_false =
        tensor_with(OP_EQ, tensor_binary(OP_AND, look_up(forest, forest->outcomes, at), outcome), 0);
    return tensor_where(is_false, look_up(forest, forest->branches[0], at), look_up(forest, forest->branches[1], at));
}

// From the leaf that each row reaches in each tree to [rows, targets].
static struct tensor *aggregate(struct onnx_node *node, struct tensor *leaves, struct tensor *weights) {
    enum { AVERAGE, SUM, SMALLEST, LARGEST };
    enum { NONE, SOFTMAX, LOGISTIC };
    struct tensor_builder *builder = node->builder;
    int64_t count = onnx_required_integer(node, "n_targets"), leaf_count = weights->sizes[0]->constant;
    int64_t function = onnx_integer(node, "aggregate_function", SUM),
            after = onnx_integer(node, "post_transform", NONE);
    if (function < AVERAGE || function > LARGEST || after < NONE || after > LOGISTIC)
        tensor_fail(builder, "its aggregate_function or post_transform is not supported");
    struct tensor *targets = table_of(builder, read_column(node, "leaf_targetids", leaf_count, count), leaf_count);
    leaves = tensor_unsqueeze(leaves, 1U << 1);
    const struct index_list *shape = index_list_replace(leaves->shape, 1, index_constant(builder->pool, count));
    struct tensor *counts =
        tensor_binary(OP_EQ, tensor_take(targets, leaves, 0), tensor_iota(builder, DTYPE_U32, shape, 1));
    weights = tensor_widen(tensor_take(weights, leaves, 0));
    double nothing = function == SMALLEST ? INFINITY : function == LARGEST ? -INFINITY : 0;
    struct tensor *result = tensor_reduce(function == SMALLEST  ? OP_MIN
                                          : function == LARGEST ? OP_MAX
                                                                : OP_ADD,
                                          tensor_where(counts, weights, tensor_number(weights, nothing)), 1U << 2);
    if (function >= SMALLEST)
        result = tensor_where(tensor_reduce(OP_MAX, counts, 1U << 2), result, tensor_number(result, 0));
    if (function == AVERAGE)
        result = tensor_with(OP_DIV, result, (double)leaves->sizes[2]->constant);
    result = tensor_squeeze(result, 1U << 2);
    return after == SOFTMAX    ? tensor_softmax(result, 1U << 1, false)
           : after == LOGISTIC ? tensor_sigmoid(result)
                               : result;
}

struct tensor *onnx_import_trees(struct onnx_node *node) {
    struct tensor_builder *builder = node->builder;
    struct tensor *x = node->inputs[0];
    tensor_require_float(x);
    tensor_require_rank(x, 2, 2, "its input");
    struct tensor *splits = read_vector(node, "nodes_splits"), *weights = read_vector(node, "leaf_weights");
    tensor_require_equal(builder, read_vector(node, "nodes_modes")->sizes[0], splits->sizes[0],
                         "the numbers of modes and of splits");
    struct forest forest = {node, splits->sizes[0]->constant, splits->sizes[0]->constant + weights->sizes[0]->constant};
    const int64_t *roots = read_column(node, "tree_roots", -1, forest.interior);
    int64_t tree_count = (int64_t)ONNX_ATTRIBUTE(node, "tree_roots", INTS)->n_ints;
    read_branches(&forest);
    read_tests(&forest, x->sizes[1]);
    forest.heights = ARENA_ARRAY(builder->arena, int, forest.total);
    int depth = 0;
    for (int64_t i = 0; i < tree_count; i++)
        depth = height_of(&forest, roots[i], 0) > depth ? forest.heights[roots[i]] : depth;
    struct tensor *sets = forest.set_count ? read_sets(&forest, x->dtype) : NULL;
    splits = tensor_concat(2, (struct tensor *[]){splits, tensor_cast(tensor_number(weights, 0), splits->dtype)}, 0);
    struct tensor *at = table_of(builder, roots, tree_count);
    at = tensor_broadcast(at, index_list_replace(x->shape, 1, at->sizes[0]));
    for (int level = 0; level < depth; level++)
        at = descend(&forest, x, splits, sets, at);
    return tensor_cast(aggregate(node, tensor_with(OP_SUB, at, (double)forest.interior), weights), x->dtype);
}
