"""Pitfalls of shapes and indices."""

import numpy as np

from tests.cases.arrays import Rng, eighths, f32, i32, i64, softmax
from tests.cases.model import Case, op
from tests.cases.pitfalls.registry import case


@case
def attention_batch_over_65535(rng: Rng) -> Case:
    """All 66000 batch entries are computed, though a grid's y and z stop at 65535."""
    a = eighths(rng, 264, 1, 2, 4, low=0.125, high=1)
    b = eighths(rng, 1, 250, 2, 4, low=0.125, high=1)
    x = (a + b).reshape(66000, 2, 4)
    y = softmax(x @ x.swapaxes(1, 2)) @ x
    picks = [0, 1, 65534, 65535, 65536, 65999]
    return Case(
        nodes=[
            op("Add", ["a", "b"], "pairs"),
            op("Reshape", ["pairs", "batched"], "x"),
            op("Transpose", ["x"], "xt", perm=[0, 2, 1]),
            op("MatMul", ["x", "xt"], "scores"),
            op("Softmax", ["scores"], "weights", axis=-1),
            op("MatMul", ["weights", "x"], "y"),
            op("Gather", ["y", "picks"], "samples"),
            op("Reshape", ["y", "grouped"], "groups"),
            op("ReduceMean", ["groups"], "means", axes=[1], keepdims=0),
        ],
        inputs={"a": f32(a), "b": f32(b)},
        constants={
            "batched": i64([66000, 2, 4]),
            "grouped": i64([264, 250, 8]),
            "picks": i64(picks),
        },
        outputs=[
            ("samples", f32(y[picks])),
            ("means", f32(y.reshape(264, 250, 8).mean(1))),
        ],
    )


@case
def slice_int64_max_end(rng: Rng) -> Case:
    """Huge starts and ends are clamped to the axis before any narrowing or stepping."""
    x = eighths(rng, 3, 7, 10)
    largest = np.iinfo(np.int64).max
    return Case(
        nodes=[
            op("Slice", ["x", "starts", "ends", "axes", "steps"], "strided"),
            op("Slice", ["x", "far_start", "far_end"], "whole"),
        ],
        inputs={"x": f32(x)},
        constants={
            "starts": i64([1, -5]),
            "ends": i64([largest, largest]),
            "axes": i64([-1, 1]),
            "steps": i64([3, 2]),
            "far_start": i64([-(2**32) + 1]),
            "far_end": i64([2**32 + 1]),
        },
        outputs=[("strided", f32(x[:, -5::2, 1::3])), ("whole", f32(x))],
    )


@case
def gather_negative_indices(rng: Rng) -> Case:
    """Negative indices count from the end, both as constants and at run time."""
    table = rng.permutation(35).reshape(7, 5)
    rows = np.array([[-1, 0, -7], [3, -2, 6]])
    columns = np.array([[-1, 0], [-5, 4], [2, -3], [-2, -2], [1, -4], [0, -1], [3, -5]])
    return Case(
        nodes=[
            op("Gather", ["table", "rows"], "by_row"),
            op("Gather", ["table", "tail"], "by_constant", axis=-1),
            op("GatherElements", ["table", "columns"], "by_element", axis=1),
        ],
        inputs={"table": f32(table), "rows": i64(rows), "columns": i32(columns)},
        constants={"tail": i64([-1, -4])},
        outputs=[
            ("by_row", f32(table[rows])),
            ("by_constant", f32(table[:, [-1, -4]])),
            ("by_element", f32(np.take_along_axis(table, columns, 1))),
        ],
    )


@case
def softmax_opset11_flattens(rng: Rng) -> Case:
    """Before opset 13, Softmax spans every axis from `axis` on, and `axis` is 1."""
    x = eighths(rng, 2, 3, 4, 5)
    by_default = softmax(x.reshape(2, 60)).reshape(x.shape)
    from_axis_2 = np.log(softmax(x.reshape(6, 20))).reshape(x.shape)
    return Case(
        nodes=[
            op("Softmax", ["x"], "by_default"),
            op("LogSoftmax", ["x"], "from_axis_2", axis=2),
        ],
        inputs={"x": f32(x)},
        outputs=[("by_default", f32(by_default)), ("from_axis_2", f32(from_axis_2))],
        opset=11,
        ir_version=6,
    )


@case
def reshape_zero_copies_dimension(rng: Rng) -> Case:
    """A 0 in a shape copies that axis of the Reshape's own input, chained or not."""
    x, offsets = eighths(rng, 2, 6, 4), eighths(rng, 3, 4)
    y = x.reshape(4, 3, 2, 2) + offsets.reshape(3, 2, 2)
    return Case(
        nodes=[
            op("Reshape", ["x", "first"], "regrouped"),
            op("Reshape", ["regrouped", "second"], "heads"),
            op("Reshape", ["offsets", "third"], "folded"),
            op("Add", ["heads", "folded"], "y"),
        ],
        inputs={"x": f32(x)},
        constants={
            "first": i64([4, -1, 0]),
            "second": i64([0, 0, 2, -1]),
            "third": i64([0, 2, 2]),
            "offsets": f32(offsets),
        },
        outputs=[("y", f32(y))],
    )


@case
def zero_size_tensors(rng: Rng) -> Case:
    """Empty tensors add nothing to Concat, sum to zero and are valid outputs."""
    past, new = np.zeros((2, 0, 4)), eighths(rng, 2, 3, 4)
    return Case(
        nodes=[
            op("Concat", ["past", "new"], "present", axis=1),
            op("Concat", ["flat", "no_dimensions"], "shape", axis=0),
            op("Reshape", ["present", "shape"], "joined"),
            op("ReduceSum", ["past", "one"], "total", keepdims=0),
            op("Slice", ["new", "one", "one", "one"], "nothing"),
            op("Neg", ["nothing"], "empty"),
        ],
        inputs={"past": f32(past), "new": f32(new)},
        constants={"flat": i64([6, 4]), "no_dimensions": i64([]), "one": i64([1])},
        outputs=[
            ("joined", f32(new.reshape(6, 4))),
            ("total", f32(np.zeros((2, 4)))),
            ("empty", f32(past)),
        ],
    )


@case
def matmul_vectors_and_batch_broadcast(rng: Rng) -> Case:
    """1-D operands lose their axis, and batch axes broadcast in both directions."""
    a, b, v = eighths(rng, 2, 1, 5, 5), eighths(rng, 3, 5, 4), eighths(rng, 5)
    return Case(
        nodes=[
            op("MatMul", ["a", "b"], "batched"),
            op("MatMul", ["a", "v"], "times_vector"),
            op("MatMul", ["v", "b"], "vector_times"),
            op("MatMul", ["v", "v"], "dot"),
        ],
        inputs={"a": f32(a), "b": f32(b), "v": f32(v)},
        outputs=[
            ("batched", f32(a @ b)),
            ("times_vector", f32(a @ v)),
            ("vector_times", f32(v @ b)),
            ("dot", f32(v @ v)),
        ],
    )
