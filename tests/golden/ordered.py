"""What the tests of scans, sorts and scatters share: one-node models, and their answers by NumPy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tests.cases.model import Case, op, to_model
from tests.golden.ranged import run_on
from tests.harness.tensors import Array, assert_equal

# Some models of each kind go through ptxas, to show that nothing spills. The rest need only their answers.
PLAIN_PTX = ["--set", "codegen.cubin=0"]
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def integers(shape: Sequence[int], low: int, high: int, dtype: Any = np.int64, seed: int = 0) -> Array:
    """Floats too hold whole numbers, whose sums are exact in any order."""
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(dtype)


def case_of(nodes: Sequence[Any], inputs: Mapping[str, Array], outputs: Mapping[str, Array], **constants: Any) -> Case:
    stored = {name: np.asarray(value) for name, value in constants.items()}
    return Case(list(nodes), dict(inputs), list(outputs.items()), stored, opset=26, ir_version=13)


def running(x: Array, axis: int, kind: str = "CumSum", exclusive: int = 0, reverse: int = 0) -> Case:
    ufunc = np.add if kind == "CumSum" else np.multiply
    y = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        y = np.concatenate([np.full_like(y[:1], ufunc.identity), y[:-1]])
    y = ufunc.accumulate(y, dtype=x.dtype if x.dtype.kind in "iu" else np.float64).astype(x.dtype)
    y = np.moveaxis(y[:: -1 if reverse else 1], 0, axis)
    return case_of([op(kind, ["x", "axis"], "y", exclusive=exclusive, reverse=reverse)], {"x": x}, {"y": y}, axis=axis)


def top(x: Array, k: int, axis: int = -1, largest: int = 1) -> Case:
    """np.unique numbers the values in order, with one NaN last and one zero."""
    ranks = np.unique(x if x.dtype.kind in "iu" else x.astype(np.float64), return_inverse=True)[1].reshape(x.shape)
    positions = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(np.arange(k), axis)
    outputs = {"values": np.take_along_axis(x, positions, axis), "positions": positions}
    return case_of([op("TopK", ["x", "k"], *outputs, axis=axis, largest=largest)], {"x": x}, outputs, k=[k])


def assign(x: Array, at: Sequence[Array], updates: Array, reduction: str) -> Array:
    """`at` indexes the first axes. Updates out of range are dropped, and the last to be stored wins."""
    inside = np.logical_and.reduce([(-size <= i) & (i < size) for i, size in zip(at, x.shape, strict=False)])
    y, points, updates = x.copy(), tuple(i[inside] for i in at), updates[inside]
    if reduction != "none":
        UFUNCS[reduction].at(y, points, updates)
    elif len(updates):
        flat = np.ravel_multi_index(points, x.shape[: len(at)], mode="wrap")
        last = len(flat) - 1 - np.unique(flat[::-1], return_index=True)[1]
        y[tuple(i[last] for i in points)] = updates[last]
    return y


def scatter_elements(x: Array, indices: Array, updates: Array, axis: int, reduction: str = "none") -> Case:
    at = list(np.indices(indices.shape))
    at[axis] = indices
    inputs = {"x": x, "indices": indices, "updates": updates}
    node = op("ScatterElements", list(inputs), "y", axis=axis, reduction=reduction)
    return case_of([node], inputs, {"y": assign(x, at, updates, reduction)})


def scatter_points(x: Array, indices: Array, updates: Array, reduction: str = "none") -> Case:
    inputs = {"x": x, "indices": indices, "updates": updates}
    y = assign(x, list(np.moveaxis(indices, -1, 0)), updates, reduction)
    return case_of([op("ScatterND", list(inputs), "y", reduction=reduction)], inputs, {"y": y})


def check_ranged(compile_for: Any, folder: Path, cases: Sequence[Case], *options: str, **axes: Sequence[int]) -> Any:
    """Runs every case on one artifact. `axes` names, for each input, the axes that have the ranged size n."""
    model = to_model(cases[0])
    for port in model.graph.input:
        for axis in axes.get(port.name, ()):
            port.type.tensor_type.shape.dim[axis].dim_param = "n"
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    onnx.save(model, folder / "ranged.onnx")
    compiled = compile_for("sm_80", folder / "ranged.onnx", *options, *PLAIN_PTX)
    for case in cases:
        assert_equal(run_on(compiled, case.inputs), [value for _, value in case.outputs])
    return compiled.variant()


def all_constant(case: Case) -> Case:
    """The compiler's evaluator computes such a model, and kernels only copy its outputs."""
    return replace(case, inputs={}, constants=case.constants | case.inputs)
