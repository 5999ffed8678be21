// Linear attention by chunks of steps. What a chunk does to the state is worked out for all chunks at once, as matrix
// products, so that only two products for each chunk have to wait for the chunk before.
//
// With G the running sum of the decay in a chunk, and S the state before it, the state after step t is
//     exp(G[t]) S + the sum, over j <= t, of exp(G[t] - G[j]) k[j] u[j]'.
// u[j] is what step j writes: its value, or by the delta rule rate[j] * (v[j] - what k[j] reads), a triangular system.
#include "frontend/tensor/linear_attention.h"

#include "frontend/tensor/control.h"

// A decay for each element of a key takes an exponential for each pair of steps and element, so its chunks are short.
enum { LONGEST_CHUNK = 64, LONGEST_FINE_CHUNK = 16 };
// exp of this is 0 in f32. A lower decay would only cost the running sum its precision.
enum { LOWEST_DECAY = -104 };
// Every tensor is [batch, head, member of the head's group, chunk, row, column].
enum { GROUP = 2, CHUNK, ROWS, COLUMNS, RANK };

// A chunk writes `writes` - `reads` * state. The state becomes `kept` * state + `keys`' * what is written.
struct chunks {
    struct tensor *writes, *reads, *kept, *keys;
};

static struct tensor *transposed(struct tensor *x) {
    return tensor_move_axis(x, ROWS, COLUMNS);
}

// Steps past the end are zeros, which leave the state as it is.
static struct tensor *in_chunks(struct tensor *x, const struct index *heads, int64_t length) {
    x = tensor_split_axis(x, 1, heads);
    const struct index *sizes[] = {index_ceil_div_by(x->sizes[CHUNK], length), index_constant(heads->pool, length),
                                   x->sizes[CHUNK + 1]};
    const struct index_list *shape =
        index_list_join(index_list_slice(x->shape, 0, CHUNK), index_list_of(heads->pool, 3, sizes));
    const struct index_list *at = tensor_coordinates(x->builder, shape);
    const struct index *step = index_add(index_mul_by(at->items[CHUNK], length), at->items[ROWS]);
    at = index_list_append(index_list_append(index_list_slice(at, 0, CHUNK), step), at->items[COLUMNS]);
    return tensor_padded_view(x, shape, at, NULL, (union scalar){0});
}

// Zeros the elements of `x` whose coordinate on `axis` + 1 is over that on `axis`, less `gap`.
static struct tensor *lower_part(struct tensor *x, int axis, int gap) {
    const struct index_list *at = index_identity(x->shape);
    const struct index *lead = index_add_by(index_sub(at->items[axis], at->items[axis + 1]), -gap);
    return tensor_where(tensor_holds(x->builder, x->shape, lead), x, tensor_number(x, 0));
}

static struct tensor *running_sum(struct tensor *x) {
    struct tensor *pairs = tensor_unsqueeze(x, 1U << ROWS);
    pairs = tensor_broadcast(pairs, index_list_replace(pairs->shape, ROWS, x->sizes[ROWS]));
    return tensor_squeeze(tensor_reduce(OP_ADD, lower_part(pairs, ROWS, 0), 1U << COLUMNS), 1U << COLUMNS);
}

// How much row t of `x` reads of what step j <= t - gap wrote.
static struct tensor *overlaps(struct tensor *x, struct tensor *keys, struct tensor *total, int gap) {
    struct tensor *fading =
        tensor_unary(OP_EXP, tensor_sub(tensor_unsqueeze(total, 1U << COLUMNS), tensor_unsqueeze(total, 1U << ROWS)));
    if (index_is(total->sizes[COLUMNS], 1))
        return lower_part(tensor_mul(tensor_matmul(x, transposed(keys)), tensor_component(fading, 0)), ROWS, gap);
    struct tensor *terms = tensor_mul(tensor_unsqueeze(x, 1U << COLUMNS), tensor_unsqueeze(keys, 1U << ROWS));
    return lower_part(tensor_component(tensor_reduce(OP_ADD, tensor_mul(terms, fading), 1U << RANK), 0), ROWS, gap);
}

// The inverse of I + `below`, which is zero from the diagonal up. Each round joins pairs of inverted diagonal blocks.
static struct tensor *invert(struct tensor *below) {
    struct tensor_builder *builder = below->builder;
    const struct index_list *at = index_identity(below->shape);
    struct tensor *apart = tensor_binary(OP_XOR, tensor_formula(builder, DTYPE_I32, below->shape, at->items[ROWS]),
                                         tensor_formula(builder, DTYPE_I32, below->shape, at->items[COLUMNS]));
    struct tensor *inverse = tensor_cast(tensor_with(OP_EQ, apart, 0), below->dtype);
    for (int level = 0; (int64_t)1 << level < below->sizes[ROWS]->constant; level++) {
        struct tensor *links =
            tensor_where(tensor_with(OP_EQ, tensor_with(OP_SHR, apart, level), 1), below, tensor_number(below, 0));
        inverse = tensor_sub(inverse, level ? tensor_matmul(inverse, tensor_matmul(links, inverse)) : links);
    }
    return inverse;
}

static struct tensor *at_chunk(struct tensor *x, const struct index *chunk) {
    return tensor_narrow(x, CHUNK, chunk, index_constant(chunk->pool, 1));
}

// The results are the next state, this one, and what is written if the state decides that.
static struct tensor *run_chunk(void *state, const struct index *chunk, struct tensor *const *carried,
                                struct tensor **results) {
    const struct chunks *chunks = state;
    struct tensor *written = at_chunk(chunks->writes, chunk);
    if (chunks->reads)
        written = results[2] = tensor_sub(written, tensor_matmul(at_chunk(chunks->reads, chunk), carried[0]));
    results[0] = tensor_add(tensor_mul(at_chunk(chunks->kept, chunk), carried[0]),
                            tensor_matmul(transposed(at_chunk(chunks->keys, chunk)), written));
    results[1] = carried[0];
    return NULL;
}

static struct tensor **run_chunks(struct chunks *chunks, struct tensor *state) {
    struct tensor_builder *builder = state->builder;
    struct tensor_loop loop = {chunks->keys->sizes[CHUNK],
                               .carried_count = 1,
                               .stacked_count = chunks->reads ? 2 : 1,
                               &state,
                               run_chunk,
                               chunks};
    if (index_is(loop.count, 1)) {
        struct tensor **results = ARENA_ARRAY(builder->arena, struct tensor *, 3);
        run_chunk(chunks, index_constant(builder->pool, 0), &state, results);
        return results;
    }
    struct tensor **results = tensor_loop(builder, &loop);
    for (int i = 1; i <= loop.stacked_count; i++)
        results[i] = tensor_move_axis(tensor_squeeze(results[i], 1U << (CHUNK + 1)), 0, CHUNK);
    return results;
}

struct tensor *tensor_linear_attention(struct linear_attention *layer) {
    const struct index *heads = layer->keys->sizes[1], *steps = layer->keys->sizes[2];
    struct tensor *decay = layer->decay;
    if (!decay)
        decay = tensor_number(tensor_unsqueeze(tensor_component(layer->keys, 0), 1U << 3), 0);
    int64_t length = 1;
    while (length < steps->high && length < (index_is(decay->sizes[3], 1) ? LONGEST_CHUNK : LONGEST_FINE_CHUNK))
        length *= 2;
    struct tensor *queries = in_chunks(layer->queries, heads, length), *keys = in_chunks(layer->keys, heads, length);
    struct tensor *total = in_chunks(tensor_with(OP_MAX, decay, LOWEST_DECAY), heads, length);
    total = layer->decay ? running_sum(total) : tensor_number(total, 0);
    struct tensor *last =
        tensor_narrow(total, ROWS, index_constant(heads->pool, length - 1), index_constant(heads->pool, 1));
    struct tensor *faded = tensor_unary(OP_EXP, total);
    struct chunks chunks = {in_chunks(layer->values, heads, length), NULL, transposed(tensor_unary(OP_EXP, last)),
                            tensor_mul(keys, tensor_unary(OP_EXP, tensor_sub(last, total)))};
    if (layer->rate) {
        struct tensor *rate = in_chunks(layer->rate, heads, length);
        struct tensor *solver = tensor_mul(invert(tensor_mul(overlaps(keys, keys, total, 1), rate)), transposed(rate));
        chunks.writes = tensor_matmul(solver, chunks.writes);
        chunks.reads = tensor_matmul(solver, tensor_mul(keys, faded));
    }
    struct tensor **results = run_chunks(&chunks, tensor_unsqueeze(layer->state, 1U << GROUP | 1U << CHUNK));
    layer->state = tensor_squeeze(results[0], 1U << GROUP | 1U << CHUNK);
    struct tensor *read =
        tensor_add(tensor_matmul(tensor_mul(queries, faded), results[1]),
                   tensor_matmul(overlaps(queries, keys, total, 0), layer->rate ? results[2] : chunks.writes));
    read = tensor_narrow(tensor_merge_axes(read, CHUNK, 2), CHUNK, index_constant(heads->pool, 0), steps);
    return tensor_merge_axes(read, 1, 2);
}
