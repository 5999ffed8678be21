"""The generator makes valid and varied graphs, its tolerances are tight enough to matter, and the shrinker shrinks."""

import numpy as np
import onnx
import pytest

from tests.cases.model import to_model
from tests.harness.oracle import run_oracle
from tests.random.check import compare
from tests.random.generate import generate
from tests.random.graph import EXTREME, MODES
from tests.random.shrink import shrink

EXPORTED_OPERATORS = """
    Add And AveragePool BatchNormalization Cast Clip Concat ConstantOfShape Conv ConvTranspose Cos Div Equal Erf Expand
    Flatten Gather GatherND Gelu Gemm GlobalAveragePool GreaterOrEqual HardSigmoid HardSwish Identity
    InstanceNormalization IsNaN LayerNormalization LessOrEqual MatMul Max MaxPool Mod Mul Neg Pad Pow Range Reciprocal
    ReduceMean Relu Reshape Resize RMSNormalization Shape Sigmoid Sin Slice Softmax Split Sqrt Squeeze Sub Tanh
    Transpose Trilu Unsqueeze Where"""


@pytest.fixture(scope="module")
def graphs():
    return [generate(seed) for seed in range(400)]


def test_a_seed_decides_the_graph(graphs):
    again = generate(7)
    assert to_model(again.to_case(again.evaluate())) == to_model(graphs[7].to_case(graphs[7].evaluate()))


def test_graphs_are_valid(graphs):
    for graph in graphs:
        onnx.checker.check_model(to_model(graph.to_case(graph.evaluate())), full_check=True)


def test_graphs_are_varied(graphs):
    assert {node.op_type for graph in graphs for node in graph.nodes} >= set(EXPORTED_OPERATORS.split())
    assert {graph.mode for graph in graphs} == set(MODES)
    assert {graph.arch for graph in graphs} == {"sm_75", "sm_80", "sm_90"}
    assert any(graph.dimension and graph.dimension.size != graph.dimension.marker for graph in graphs)
    assert any(len(graph.outputs) > 2 for graph in graphs)
    assert any(value.size == 0 for graph in graphs for value in graph.inputs.values())


def test_tolerances_pass_right_answers_and_catch_shifted_ones(graphs):
    varied = caught = 0
    for graph in graphs[:150]:
        values = graph.evaluate()
        case, tolerances = graph.to_case(values), graph.tolerances(values)
        expected = [value for _, value in case.outputs]
        if MODES[graph.mode].dtype is np.float32:
            compare(graph, run_oracle(to_model(case).SerializeToString(), case.inputs), expected, tolerances)
        shifted = [np.roll(value, 1) for value in expected]
        varied += not all(map(np.array_equal, shifted, expected))
        try:
            compare(graph, shifted, expected, tolerances)
        except AssertionError:
            caught += 1
    assert caught >= 0.95 * varied > 100


def test_shrinks_to_the_node_at_fault(graphs):
    def has_fault(graph):
        # Masked scores cannot be cropped to one, which might be -inf.
        return any(node.op_type == "Softmax" and not node.input[0].startswith(EXTREME) for node in graph.nodes)

    small = shrink(max(filter(has_fault, graphs), key=lambda graph: len(graph.nodes)), has_fault)
    assert [node.op_type for node in small.nodes] == ["Softmax"]
    assert [value.size for value in small.inputs.values()] == [1], str(small)
    assert small.mode == "f32"
