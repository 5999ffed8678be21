"""A ranged dimension may be 0 in a run. The generator avoids that, as ONNX Runtime errs on many empty operands."""

from functools import partial

import numpy as np
import pytest

from tests.cases.arrays import eighths, f32, i64
from tests.cases.model import op
from tests.random.check import find_failure, run_command
from tests.random.graph import Dimension, Graph

N = 11
ATTENTION = [op("MatMul", ["q", "k"], "scores"), op("Softmax", ["scores"], "p"), op("MatMul", ["p", "v"], "y")]
GRAPHS = {
    "sum_over_empty_inner_axis": ([op("ReduceSum", ["x", "setting_axes"], "y")], {"x": (3, 2, N)}),
    "product_over_empty_depth": ([op("MatMul", ["x", "w"], "y")], {"x": (40, N), "w": (N, 8)}),
    "attention_without_keys": (ATTENTION, {"q": (2, 40, 16), "k": (2, 16, N), "v": (2, N, 16)}),
    "attention_without_aligned_keys": (
        [op("Transpose", ["v"], "k", perm=[0, 2, 1]), *ATTENTION],
        {"q": (2, 40, 16), "v": (2, N, 16)},
    ),
    "attention_without_queries": (ATTENTION, {"q": (2, N, 16), "k": (2, 16, 40), "v": (2, 40, 16)}),
    "attention_with_empty_cache": (
        [op("Concat", ["past", "new"], "v", axis=1), op("Transpose", ["v"], "k", perm=[0, 2, 1]), *ATTENTION],
        {"q": (2, 40, 16), "past": (2, N, 16), "new": (2, 40, 16)},
    ),
}


@pytest.mark.parametrize("size", [0, 1, 5])
def test_a_slice_that_may_be_empty_broadcasts(stair, size):
    nodes = [op("Slice", ["x", "zero", "one"], "first"), op("Sub", ["x", "first"], "y")]
    inputs, constants = {"x": f32(eighths(np.random.default_rng(0), N, 3))}, {"zero": i64([0]), "one": i64([1])}
    graph = Graph(nodes, inputs, constants, ["y"], "f32", "sm_80", (), Dimension(N, size, 0, 128, 64))
    assert not find_failure(partial(run_command, stair), graph, options=["--set", "codegen.cubin=0"])


@pytest.mark.parametrize(("mode", "arch"), [("f32", "sm_80"), ("native_f16", "sm_90")])
@pytest.mark.parametrize("name", GRAPHS)
def test_empty(stair, name, mode, arch):
    nodes, shapes = GRAPHS[name]
    inputs = {name: f32(eighths(np.random.default_rng(0), *shape)) for name, shape in shapes.items()}
    graph = Graph(nodes, inputs, {"setting_axes": i64([1, 2])}, ["y"], mode, arch, (), Dimension(N, 0, 0, 128, 64))
    assert not find_failure(partial(run_command, stair), graph.pruned(), options=["--set", "codegen.cubin=0"])
