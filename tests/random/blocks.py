"""Steps of many nodes, shaped like the parts of real networks that the compiler fuses."""

from math import prod

import numpy as np

from tests.random import steps
from tests.random.builder import Builder, require
from tests.random.steps import Step, step


def project(b: Builder, x: str, width: int, bias: float = 0.5) -> str:
    require(b.shape(x))
    depth = b.shape(x)[-1]
    product = b.add("MatMul", x, b.weights([depth, width], depth, constant=0.95))
    if not b.chance(bias):
        return product
    return b.add("Add", *(product, b.tensor([width], 0.95))[:: b.pick([1, -1])])


def norm(b: Builder, x: str) -> str:
    require(b.shape(x))
    if b.chance(0.4):
        kind = b.pick(["LayerNormalization", "RMSNormalization"])
        return b.add(kind, x, b.tensor(b.shape(x)[-1:], 0.9), epsilon=1 / 64)
    mean = b.add("ReduceMean", b.add("Mul", x, x), b.setting([-1]))
    return b.add("Div", x, b.add("Sqrt", b.add("Add", mean, b.setting(1 / 64, np.float32))))


def rotate(b: Builder, x: str) -> str:
    """Rotary positions, as exporters write them."""
    *_, length, width = b.shape(x)
    low, high = b.add_many("Split", [x, b.setting([width // 2, width - width // 2])], 2, axis=-1)
    turned = b.add("Concat", b.add("Neg", high), low, axis=-1)
    return b.add("Add", *(b.add("Mul", part, b.tensor([length, width], 0.8, scale=0.5)) for part in (x, turned)))


def positions(b: Builder, x: str, axis: int) -> str:
    return b.add("Range", b.setting(0), b.add("Gather", b.add("Shape", x), b.setting(axis)), b.setting(1))


def causal_mask(b: Builder, scores: str) -> str:
    *_, queries, keys = b.shape(scores)
    offset = b.pick([0, 0, 1, -1, max(keys - queries, 0), max(keys - queries, 0)])
    if b.chance(0.5):
        return b.leaf(np.tri(queries, keys, offset, bool), b.chance(0.9))
    rows = b.add("Unsqueeze", b.add("Add", positions(b, scores, -2), b.setting(offset)), b.setting([1]))
    return b.add("LessOrEqual", positions(b, scores, -1), rows)


def irregular_mask(b: Builder, scores: str) -> str:
    *batch, queries, keys = b.shape(scores)
    shape = [size if b.chance(0.5) else 1 for size in batch] + [b.pick([1, 1, queries]), keys]
    mask = b.leaf(b.rng.random(shape) < 0.7, b.chance(0.2))
    if b.chance(0.6):
        return mask
    places = b.pick([np.arange(keys), np.arange(keys)[::-1], np.arange(keys) // 2])
    return b.add("Gather", mask, positions(b, scores, -1) if b.chance(0.4) else b.setting(places), axis=-1)


def mask_scores(b: Builder, scores: str) -> tuple[str, bool]:
    """Also says whether a row has no key left."""
    mask = b.pick([causal_mask, causal_mask, irregular_mask])(b, scores)
    mask = b.add("And", mask, irregular_mask(b, scores)) if b.chance(0.2) else mask
    is_blind = not b.values[mask].any(-1).all()
    hidden = b.setting(-np.inf if is_blind else b.pick([-np.inf, -np.inf, -1e30, -65504, -512]), np.float32)
    if b.chance(0.5):
        return b.add("Where", mask, scores, hidden, extreme=True), is_blind
    bias = b.add("Where", mask, b.setting(0, np.float32), hidden, extreme=True)
    return b.add("Add", scores, bias, extreme=True), is_blind


def attend(b: Builder, q: str, k: str, v: str) -> str:
    rank, scale = len(b.shape(q)), b.setting(2.0 ** -(b.shape(q)[-1].bit_length() // 2), np.float32)
    k, early = b.add("Transpose", k, perm=[*range(rank - 2), rank - 1, rank - 2]), b.chance(0.4)
    scores = b.add("MatMul", b.add("Mul", q, scale), k) if early else b.add("Mul", b.add("MatMul", q, k), scale)
    if b.chance(0.15):
        scores = b.add("Mul", b.add("Tanh", scores), b.setting(4, np.float32))
    if b.chance(0.25):
        scores = b.add("Add", scores, b.partner(scores))
    scores, may_be_nan = mask_scores(b, scores) if b.chance(0.6) else (scores, False)
    weights = b.add("Softmax", scores, extreme=may_be_nan)
    if may_be_nan or b.chance(0.15):
        weights = b.add("Where", b.add("IsNaN", weights), b.setting(0, np.float32), weights)
    return b.add("MatMul", weights, v)


@step(2)
def attention(b: Builder, x: str) -> str:
    """`x` is the queries, and perhaps the keys and the values too."""
    require(len(b.shape(x)) >= 2)
    *batch, _, width = b.shape(x)
    batch = [size if b.chance(0.8) else 1 for size in batch]
    keys = b.pick([b.size(), b.size(), b.shape(x)[-2], 130, 260])
    k = x if b.chance(0.25) else b.tensor([*batch, keys, width], 0.1)
    v = k if b.chance(0.25) else b.tensor([*batch, b.shape(k)[-2], b.pick([width, b.size(65)])], 0.1)
    return attend(b, x, k, v)


@step(3)
def self_attention(b: Builder, x: str) -> str:
    """Projections into heads, which may share their keys and have a cache."""
    x = b.add("Unsqueeze", x, b.setting([0])) if len(b.shape(x)) == 2 else x
    require(len(b.shape(x)) == 3)
    groups, sharers, width = b.pick([1, 2, 3]), b.pick([1, 1, 2]), b.pick([2, 5, 8, 16, 16, 24, 32, 64])

    def heads(count: int) -> str:
        split = b.add("Reshape", project(b, x, count * width), b.setting([0, 0, count, width]))
        return b.add("Transpose", split, perm=[0, 2, 1, 3])

    def share(part: str) -> str:
        spread = b.add("Expand", b.add("Unsqueeze", part, b.setting([2])), b.setting([sharers, 1, 1]))
        batch, length = b.add("Shape", part, end=1), b.add("Shape", part, start=2)
        return b.add("Reshape", spread, b.add("Concat", batch, b.setting([groups * sharers]), length, axis=0))

    q, k, v = heads(groups * sharers), heads(groups), heads(groups)
    if b.chance(0.25):
        q, k = rotate(b, q), rotate(b, k)
    if b.chance(0.3):
        past = [b.shape(x)[0], groups, b.size(65), width]
        k, v = (b.add("Concat", b.tensor(past, 0), part, axis=2) for part in (k, v))
        b.wanted += [k, v] * b.chance(0.7)
    if sharers > 1:
        k, v = share(k), share(v)
    return b.add("Reshape", b.add("Transpose", attend(b, q, k, v), perm=[0, 2, 1, 3]), b.setting([0, 0, -1]))


@step(3)
def sibling_products(b: Builder, x: str) -> str:
    require(b.shape(x))
    width = b.size(65)
    gate, gated = project(b, x, width, 0.3), project(b, x, width, 0.3)
    if b.chance(0.3):
        b.pool.append(project(b, x, b.pick([width, b.size(65)])))
    if b.chance(0.3):
        b.pool.append(b.pick([steps.unary, steps.transpose, steps.reduce])(b, gate))
        return gated
    return b.add("Mul", steps.unary(b, gate), gated)


@step(3)
def vector_product(b: Builder, x: str) -> str:
    """One token of a decoder: a norm that feeds products of a matrix and a vector."""
    if b.values[x].size > 400:
        x = b.add("ReduceMean", x, b.setting(range(max(len(b.shape(x)) - 1, 1))), keepdims=0)
    x = b.add("Reshape", x, b.setting([*[1] * b.integer(0, 2), b.values[x].size]))
    vector = norm(b, steps.binary(b, x) if b.chance(0.3) else x)
    vector = steps.unary(b, vector) if b.chance(0.2) else vector
    if b.chance(0.4):
        return sibling_products(b, vector)
    return b.add("Add", x, project(b, vector, b.shape(x)[-1])) if b.chance(0.4) else project(b, vector, b.size())


@step(2)
def residual_norm(b: Builder, x: str) -> str:
    """A sum that both a reduction and later steps read."""
    require(b.shape(x))
    total = b.add("Add", x, b.tensor(b.shape(x), 0.1))
    total = b.pick([steps.binary, steps.unary, steps.gather, steps.concat])(b, total) if b.chance(0.5) else total
    result = b.pick([norm, norm, steps.softmax, steps.reduce])(b, total)
    if b.shape(total) and b.chance(0.4):
        return b.add("Add", total, project(b, result, b.shape(total)[-1]))
    b.pool.append(total)
    return result


@step(2)
def bottleneck(b: Builder, x: str) -> str:
    """An activation that both a product and a later sum read."""
    hidden = steps.unary(b, project(b, x, b.size(65)))
    total = b.add("Add", hidden, project(b, hidden, b.shape(hidden)[-1]))
    return project(b, total, b.size(33))


@step(4)
def branches(b: Builder, x: str) -> str:
    """A concat of computed values, which their kernels can write in place."""
    require(b.shape(x))

    def multiply(b: Builder, x: str) -> str:
        return project(b, x, b.size(33))

    def convolve(b: Builder, x: str) -> str:
        channels, kernel = b.shape(x)[1], [b.pick([1, 3])] * (len(b.shape(x)) - 2)
        weights = b.weights([b.size(33), channels, *kernel], channels * prod(kernel))
        return b.add("Conv", x, weights, kernel_shape=kernel, pads=[k // 2 for k in kernel * 2])

    kinds: list[tuple[int, Step]] = [(-1, multiply), (b.axis(x), norm), (b.axis(x), steps.softmax)]
    axis, branch = b.pick(kinds + [(1, convolve)] * 3 * (len(b.shape(x)) in (3, 4)))
    parts = [branch(b, x) for _ in range(b.integer(1, 2))]
    parts = [steps.unary(b, part) if b.chance(0.4) else part for part in parts]
    parts.insert(b.integer(0, len(parts)), b.pick([x, x, parts[0], branch(b, x)]))
    joined = b.add("Concat", *parts, axis=axis)
    if b.chance(0.25):
        b.pool.append(joined)
        joined = b.add("Concat", joined, branch(b, joined), axis=axis)
    return b.pick([convolve if branch is convolve else steps.matmul, steps.unary])(b, joined)


@step(2)
def find_the_peak(b: Builder, x: str) -> str:
    """Rounding may move the peak, but some element must be it, and its value barely changes."""
    axis = b.axis(x)
    if b.chance(0.3):
        place = b.add(b.pick(["ArgMax", "ArgMin"]), x, axis=axis, select_last_index=b.integer(0, 1), extreme=True)
        return b.add("GatherElements", x, place, axis=axis)
    peak = b.add("ReduceMax", x, b.setting([axis]))
    x = b.add("Concat", x, x, axis=axis) if b.chance(0.5) else x
    is_peak = b.add(b.pick(["Equal", "GreaterOrEqual"]), x, peak, extreme=True)
    kept = b.add("Where", is_peak, x, b.setting(-1024, np.float32), extreme=True)
    return b.add("ReduceMax", kept, b.setting([axis]))


@step(1)
def long_chain(b: Builder, x: str) -> str:
    """Enough loads and work to pass the limits on what is computed again."""
    require(b.values[x].size <= 2000)
    if b.shape(x) and b.chance(0.3):
        sources = [x, steps.unary(b, x), b.tensor(b.shape(x))]
        return b.add("Concat", *(b.pick(sources) for _ in range(b.integer(15, 35))), axis=b.axis(x))
    for _ in range(b.integer(4, 18)):
        x = b.add(b.pick(["Add", "Sub", "Max"]), x, b.tensor(b.shape(x), scale=0.25))
    return b.add("Erf", x)
