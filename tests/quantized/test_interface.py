"""Narrow tensors as a model's inputs, outputs and constants, in files, and through the operators that move elements."""

import ml_dtypes as ml
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.cases.model import op
from tests.harness.golden import DATA_SET, DEVICE
from tests.harness.tensors import write_tensors
from tests.quantized.graphs import NO_CUBIN, Graph, assert_same_bits, number

BITS = {ml.int4: 4, ml.uint2: 2, ml.float4_e2m1fn: 4, ml.float8_e4m3fn: 6, ml.float8_e5m2: 6}


def draw(dtype, *shape):
    return np.random.default_rng(sum(shape)).integers(0, 1 << BITS[dtype], shape, np.uint8).view(dtype)


@pytest.mark.parametrize("dtype", [ml.int4, ml.uint2, ml.float8_e4m3fn])
@pytest.mark.parametrize("shape", [(5, 7), (33, 64)])
def test_elements_move(stair, tmp_path, dtype, shape):
    x, table, fill = draw(dtype, *shape), draw(dtype, 70, shape[1]), np.array(3, np.uint8).view(dtype)
    rows, choice = np.array([69, 0, -2]), np.arange(shape[1]) % 3 == 0
    nodes = [
        op("Transpose", ["x"], "turned"),
        op("Gather", ["table", "rows"], "taken"),
        op("Concat", ["x", "taken"], "joined", axis=0),
        op("Pad", ["x", "pads", "fill"], "padded"),
        op("Where", ["choice", "x", "fill"], "chosen"),
        op("Identity", ["table"], "stored"),
        op("Identity", ["fill"], "single"),
    ]
    constants = {"table": table, "pads": np.array([1, 0, 0, 1]), "fill": fill}
    graph = Graph(nodes, {"x": x, "rows": rows, "choice": choice}, constants, [node.output[0] for node in nodes])
    padded = np.pad(x.view(np.uint8), [(1, 0), (0, 1)], constant_values=3).view(dtype)
    expected = [x.T, table[rows], np.concatenate([x, table[rows]]), padded, np.where(choice, x, fill), table, fill]
    outputs = graph.run(graph.compile(stair, tmp_path, *NO_CUBIN))
    for name, got, wanted in zip(graph.outputs, outputs, expected, strict=True):
        assert_same_bits(got, wanted, name)


@pytest.mark.parametrize("dtype", [ml.int4, ml.uint2])
def test_packed_tensors_take_ranges(stair, tmp_path, dtype):
    graph = Graph([op("Transpose", ["x"], "y")], {"x": draw(dtype, 1, 1)}, shapes={"x": ["m", "n"]})
    compiled = graph.compile(stair, tmp_path, "--dim", "m=0..40", "--dim", "n=1..40", *NO_CUBIN)
    assert stair.inspect(compiled.path)["outputs"][0]["shape"] == ["n", "m"]
    for shape in [(0, 3), (1, 1), (3, 5), (39, 40)]:
        x = draw(dtype, *shape)
        assert_same_bits(graph.run(compiled, {"x": x})[0], x.T)


def test_control_flow_carries_narrow_tensors(stair, tmp_path):
    def body(nodes, inputs, outputs):
        return helper.make_graph(nodes, "body", *([onnx.ValueInfoProto(name=n) for n in v] for v in (inputs, outputs)))

    x = draw(ml.int4, 5, 5)
    turn, keep = (body([op(kind, ["x"], kind)], [], [kind]) for kind in ("Transpose", "Identity"))
    step = body(
        [op("Transpose", ["now"], "next"), op("Identity", ["now"], "seen")], ["i", "go", "now"], ["go", "next", "seen"]
    )
    nodes = [
        op("If", ["c"], "y", then_branch=turn, else_branch=keep),
        op("Loop", ["n", "", "y"], "z", "all", body=step),
    ]
    graph = Graph(nodes, {"x": x, "c": np.array(True)}, {"n": np.array(41)}, ["y", "z", "all"])
    outputs = graph.run(graph.compile(stair, tmp_path, *NO_CUBIN))
    for got, wanted in zip(outputs, [x.T, x, np.stack([x.T, x] * 20 + [x.T])], strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize("dtype", [ml.int4, ml.uint2, ml.float8_e4m3fn, ml.float8_e5m2])
def test_npy_files_are_those_of_ml_dtypes(stair, tmp_path, dtype):
    x = draw(dtype, 3, 5)
    compiled = Graph([op("Transpose", ["x"], "y")], {"x": x}).compile(stair, tmp_path, *NO_CUBIN)
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    stair("run", compiled.path, tmp_path / "x.npy", "--device", DEVICE, "-o", tmp_path)
    assert_same_bits(np.load(tmp_path / "output_0.npy").view(dtype), x.T)


def test_an_untyped_file_is_not_taken_for_bytes(stair, tmp_path):
    compiled = Graph([op("Neg", ["x"], "y")], {"x": np.zeros(4, np.uint8)}).compile(stair, tmp_path, *NO_CUBIN)
    np.save(tmp_path / "x.npy", draw(ml.int4, 4))
    assert "which input 'x' does not take" in stair("run", compiled.path, tmp_path / "x.npy", status=1).stderr


def test_typed_fields_and_bound_inputs(stair, tmp_path):
    x, stored = draw(ml.int4, 7), draw(ml.int4, 5)
    model = onnx.load_from_string(Graph([op("Concat", ["x", "w"], "y", axis=0)], {"x": x}).model())
    model.graph.initializer.append(helper.make_tensor("w", number(ml.int4), [5], stored))
    onnx.save(model, tmp_path / "model.onnx")
    onnx.save_tensor(helper.make_tensor("x", number(ml.int4), [7], x), tmp_path / "x.pb")
    stair("compile", tmp_path / "model.onnx", "--bind", f"x={tmp_path / 'x.pb'}", *NO_CUBIN, "-o", tmp_path / "a")
    stair("run", tmp_path / "a", "--device", DEVICE, "--format", "pb", "-o", tmp_path)
    assert_same_bits(numpy_helper.to_array(onnx.load_tensor(tmp_path / "output_0.pb")), np.concatenate([x, stored]))


@pytest.mark.parametrize("dtype", [ml.int4, ml.float4_e2m1fn, ml.float8_e5m2])
def test_a_golden_test_sees_the_last_bit(stair, tmp_path, dtype):
    x = draw(dtype, 3, 3)
    Graph([op("Identity", ["x"], "y")], {"x": x}).save(tmp_path)
    write_tensors(tmp_path / DATA_SET, "input", [("x", x)])
    write_tensors(tmp_path / DATA_SET, "output", [("y", x)])
    stair("test", tmp_path, "--device", DEVICE, *NO_CUBIN)
    x.view(np.uint8)[2, 1] ^= 1
    write_tensors(tmp_path / DATA_SET, "output", [("y", x)])
    result = stair("test", tmp_path, "--device", DEVICE, *NO_CUBIN, status=1)
    assert "1 of 9 elements differ" in result.stdout + result.stderr
    assert "[2, 1]" in result.stdout + result.stderr


def test_only_a_narrow_interface_needs_a_newer_runtime(stair, tmp_path):
    x, cast = draw(ml.int4, 8), [op("Cast", ["x"], "y", to=number(np.float32))]
    for graph, features in ((Graph(cast, {"x": x}), b"narrow-types"), (Graph(cast, {}, {"x": x}), b"")):
        artifact = graph.compile(stair, tmp_path, *NO_CUBIN).path.read_bytes()
        assert artifact[16 : 16 + int.from_bytes(artifact[12:16], "little")] == features


@pytest.mark.parametrize("dtype", [ml.int4, ml.float8_e4m3fn])
@pytest.mark.parametrize("kind", ["Add", "Less", "MatMul", "Exp", "ReduceMax", "ArgMax", "Softmax"])
def test_arithmetic_is_refused(stair, tmp_path, kind, dtype):
    graph = Graph([op(kind, ["x"] * (1 + (kind in ("Add", "Less", "MatMul"))), "y")], {"x": draw(dtype, 4, 4)})
    message = stair("compile", graph.save(tmp_path), "--emit", "graph", status=1).stderr
    assert f"({kind})" in message
    assert ("i4" if dtype == ml.int4 else "f8e4m3fn") in message
