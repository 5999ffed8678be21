"""Neighbours of the pitfalls of shapes and indices."""

import numpy as np

from tests.cases.arrays import Rng, eighths, f32, i32, i64
from tests.cases.model import Case, ask_oracle, op
from tests.cases.neighbours.registry import near
from tests.cases.pitfalls import indexing as pitfalls

LARGEST, SMALLEST = 2**63 - 1, -(2**63)


@near(pitfalls.attention_batch_over_65535, ("Softmax",), ("Transpose",), ("ReduceMean",), ("Conv",), ("MaxPool",))
def long_leading_axis(rng: Rng, kind: str) -> Case:
    node = {
        "Softmax": op(kind, ["x"], "y"),
        "Transpose": op(kind, ["x"], "y", perm=[0, 2, 1]),
        "ReduceMean": op(kind, ["x"], "y", axes=[1]),
        "Conv": op(kind, ["x", "w"], "y"),
        "MaxPool": op(kind, ["x"], "y", kernel_shape=[2]),
    }[kind]
    return ask_oracle([node], {"x": f32(eighths(rng, 66000, 2, 3))}, {"w": f32(eighths(rng, 2, 2, 2))}, opset=17)


@near(
    pitfalls.slice_int64_max_end,
    (-1, SMALLEST, -1),
    (LARGEST, SMALLEST, -3),
    (SMALLEST, LARGEST, 4),
    (2, LARGEST, 2**40),
    (8, 2, -2),
    (-1, -(2**31) - 1, -(2**32)),
    (2**32, LARGEST, 1),
    (7, 3, 1),
)
def slice_bounds(rng: Rng, start: int, end: int, step: int) -> Case:
    x = f32(eighths(rng, 3, 10))
    constants = {"start": i64([start]), "end": i64([end]), "axis": i64([1]), "step": i64([step])}
    return Case([op("Slice", ["x", *constants], "y")], {"x": x}, [("y", x[:, start:end:step])], constants)


@near(pitfalls.gather_negative_indices, (0,), (1,), (-1,))
def gather_on_each_axis(rng: Rng, axis: int) -> Case:
    x, rows = f32(rng.permutation(60).reshape(3, 4, 5)), i32([[-3, 2], [-1, 0]])
    nodes = [op("Gather", ["x", "rows"], "y", axis=axis), op("Gather", ["x", "last"], "z", axis=axis)]
    outputs = [("y", np.take(x, rows, axis)), ("z", np.take(x, -1, axis))]
    return Case(nodes, {"x": x, "rows": rows}, outputs, {"last": i64(-1)})


@near(pitfalls.gather_negative_indices, (0,), (1,))
def gather_nd(rng: Rng, batch_dims: int) -> Case:
    inputs = {"x": f32(rng.permutation(60).reshape(3, 4, 5)), "at": i64([[-1, -4], [0, -1], [-3, 3]])}
    return ask_oracle([op("GatherND", ["x", "at"], "y", batch_dims=batch_dims)], inputs)


@near(pitfalls.gather_negative_indices)
def gather_from_a_shape(rng: Rng) -> Case:
    nodes = [op("Shape", ["x"], "shape"), op("Gather", ["shape", "at"], "new"), op("Reshape", ["x", "new"], "y")]
    x = f32(eighths(rng, 2, 3, 4))
    return Case(nodes, {"x": x}, [("y", x.reshape(4, 2, 3))], {"at": i64([-1, 0, -2])})


@near(pitfalls.softmax_opset11_flattens, (9, 0), (11, -2), (12, 1), (13, 0), (13, 1), (13, -2))
def softmax_axis_by_opset(rng: Rng, opset: int, axis: int) -> Case:
    return ask_oracle([op("Softmax", ["x"], "y", axis=axis)], {"x": f32(eighths(rng, 2, 3, 4, 5))}, opset=opset)


@near(pitfalls.softmax_opset11_flattens)
def attributes_that_became_inputs(rng: Rng) -> Case:
    nodes = [
        op("Clip", ["x"], "clipped", min=-1.0, max=0.5),
        op("Pad", ["clipped"], "padded", pads=[0, 1, 0, 2], value=3.0),
        op("Slice", ["padded"], "sliced", starts=[1], ends=[100], axes=[0]),
        op("Unsqueeze", ["sliced"], "lifted", axes=[0, 3]),
        op("Split", ["lifted"], "left", "right", axis=2, split=[3, 5]),
        op("Squeeze", ["left"], "y", axes=[3]),
        op("ReduceSum", ["right"], "z", axes=[2]),
    ]
    return ask_oracle(nodes, {"x": f32(eighths(rng, 4, 5))}, outputs=["y", "z"], opset=9)


@near(pitfalls.reshape_zero_copies_dimension, ([0, -1],), ([-1, 0],), ([0, 0, 0, 1],), ([3, -1, 0],), ([-1],))
def reshape_after_transpose(rng: Rng, shape: list[int]) -> Case:
    nodes = [op("Transpose", ["x"], "turned", perm=[2, 0, 1]), op("Reshape", ["turned", "shape"], "y")]
    return ask_oracle(nodes, {"x": f32(eighths(rng, 2, 6, 3))}, {"shape": i64(shape)})


@near(pitfalls.reshape_zero_copies_dimension)
def allowzero_means_zero(_rng: Rng) -> Case:
    nodes = [op("Reshape", ["x", "shape"], "y", allowzero=1)]
    return Case(nodes, {"x": f32(np.zeros((0, 3, 4)))}, [("y", f32(np.zeros((3, 4, 0))))], {"shape": i64([3, 4, 0])})


@near(pitfalls.zero_size_tensors, (0, 5, 4), (3, 0, 4), (3, 5, 0))
def empty_products(rng: Rng, m: int, n: int, k: int) -> Case:
    a, b, bias = eighths(rng, m, k), eighths(rng, k, n), eighths(rng, n, low=1)
    nodes = [op("MatMul", ["a", "b"], "product"), op("Add", ["product", "bias"], "y")]
    return Case(nodes, {"a": f32(a), "b": f32(b)}, [("y", f32(a @ b + bias))], {"bias": f32(bias)})


@near(pitfalls.zero_size_tensors)
def empty_operands(rng: Rng) -> Case:
    x, empty = f32(eighths(rng, 1, 4)), f32(np.zeros((0, 4)))
    nodes = [
        op("Add", ["x", "empty"], "broadcast"),
        op("Softmax", ["empty"], "weights"),
        op("Gather", ["x", "no_rows"], "gathered"),
        op("Concat", ["empty", "x", "empty"], "joined", axis=0),
        op("Pad", ["empty", "pads"], "padded"),
    ]
    outputs = [("broadcast", empty), ("weights", empty), ("gathered", empty), ("joined", x)]
    outputs.append(("padded", f32(np.zeros((2, 4)))))
    return Case(nodes, {"x": x, "empty": empty, "no_rows": i64([])}, outputs, {"pads": i64([1, 0, 1, 0])})


@near(
    pitfalls.matmul_vectors_and_batch_broadcast,
    ([3, 1, 2, 9], [1, 4, 9, 5]),
    ([2, 9], [3, 2, 9, 5]),
    ([3, 2, 2, 9], [9, 1]),
    ([1], [4, 1, 6]),
    ([2, 3, 1], [1]),
    ([1, 1, 33], [5, 33, 1]),
    ([4099], [4099]),
)
def matmul_shapes(rng: Rng, left: list[int], right: list[int]) -> Case:
    a, b = eighths(rng, *left), eighths(rng, *right)
    nodes = [op("MatMul", ["a", "b"], "y"), op("MatMul", ["a", "w"], "z")]
    return Case(nodes, {"a": f32(a), "b": f32(b)}, [("y", f32(a @ b)), ("z", f32(a @ -b))], {"w": f32(-b)})


@near(pitfalls.matmul_vectors_and_batch_broadcast, ([],), ([5],), ([3, 1],), ([3, 5],))
def gemm_bias_shapes(rng: Rng, shape: list[int]) -> Case:
    a, b, c = eighths(rng, 4, 3), eighths(rng, 5, 4), eighths(rng, *shape)
    node = op("Gemm", ["a", "b", "c"], "y", transA=1, transB=1, alpha=0.5, beta=-2.0)
    return Case([node], {"a": f32(a)}, [("y", f32(0.5 * a.T @ b.T - 2 * c))], {"b": f32(b), "c": f32(c)})
