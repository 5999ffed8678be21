"""Graphs of very many nodes, and tensors of more than 2^31 elements."""

import numpy as np
import pytest

from tests.cases.arrays import i64
from tests.cases.large import GRAPHS
from tests.cases.model import Case, op, to_model, write
from tests.golden.attention import NO_CUBIN
from tests.harness.golden import DATA_SET, DEVICE, Compiled, can_run
from tests.harness.tensors import assert_equal

# Thirteen bytes for each of 20,000 nodes, which no recursion over them fits in.
SMALL_STACK = ["sh", "-c", 'ulimit -s 256 && exec "$@"', "sh"]


@pytest.mark.parametrize("name", GRAPHS)
def test_20000_nodes_compile_on_a_small_stack(stair, tmp_path, name):
    model = tmp_path / "model.onnx"
    model.write_bytes(to_model(GRAPHS[name](20_000)).SerializeToString())
    stair("compile", model, "--arch", "sm_80", "--emit", "thread", "-o", tmp_path / "model.sir", wrapper=SMALL_STACK)
    assert "launch" in (tmp_path / "model.sir").read_text()


@pytest.mark.parametrize("count", [400, pytest.param(20_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", GRAPHS)
def test_long_graph_is_right(stair, tmp_path, name, count):
    if not can_run("sm_80"):
        pytest.skip("this GPU cannot run sm_80")
    case = GRAPHS[name](count)
    stair("compile", write(case, tmp_path) / "model.onnx", "--arch", "sm_80", *NO_CUBIN, "-o", tmp_path / "model.stair")
    assert_equal(Compiled(stair, tmp_path / "model.stair").run(tmp_path / DATA_SET), [v for _, v in case.outputs])


@pytest.mark.parametrize("options", [[], ["-O0"]])
@pytest.mark.parametrize("how", ["Slice", "Gather"])
def test_positions_beyond_32_bits(check_case, how, options):
    """The tensor of 10^10 elements is only a view, so a few of its elements can be read without storing it."""
    rows, columns, start, step = 100_003, 100_019, 2**31 - 5, 2**23 + 77
    x, positions = np.arange(rows, dtype=np.int32), np.arange(start, rows * columns, step)
    nodes = [op("Expand", ["x", "shape"], "wide"), op("Reshape", ["wide", "flat"], "line")]
    inputs, constants = {"x": x.reshape(-1, 1)}, {"shape": i64([rows, columns]), "flat": i64([-1])}
    if how == "Slice":
        constants |= {"start": i64([start]), "end": i64([rows * columns]), "axis": i64([0]), "step": i64([step])}
        nodes.append(op("Slice", ["line", "start", "end", "axis", "step"], "y"))
    else:
        inputs["at"] = np.where(positions % 2, positions, positions - rows * columns)
        nodes.append(op("Gather", ["line", "at"], "y"))
    check_case(
        Case(nodes, inputs, [("y", x[positions // columns])], constants), "sm_80", *options, compare=assert_equal
    )


def run_on_files(compile_for, stair, folder, case):
    """Through .npy files, since an ONNX tensor cannot exceed 2 GB. Returns the output, mapped."""
    (folder / "model.onnx").write_bytes(to_model(case).SerializeToString())
    compiled = compile_for("sm_80", folder / "model.onnx")
    stair("run", compiled.path, *(folder / f"{name}.npy" for name in case.inputs), "--device", DEVICE, "-o", folder)
    return np.load(folder / "output_0.npy", mmap_mode="r")


ROWS, COLUMNS = 2**15 + 3, 2**16


@pytest.mark.full
def test_reads_a_stored_tensor_of_more_than_2_31_elements(compile_for, stair, tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (ROWS, COLUMNS))
    expected = np.zeros(ROWS, np.uint8)
    for value, row in enumerate([0, 2**14, 2**15 - 1, 2**15, ROWS - 1], 1):
        x[row, -value] = expected[row] = value
    x.flush()
    case = Case([op("ReduceMax", ["x"], "y", axes=[1], keepdims=0)], {"x": x}, [("y", expected)])
    np.testing.assert_array_equal(run_on_files(compile_for, stair, tmp_path, case), expected)


@pytest.mark.full
def test_writes_a_tensor_of_more_than_2_31_elements(compile_for, stair, tmp_path):
    inputs = {"a": (np.arange(ROWS) % 251).astype(np.uint8)[:, None], "b": (np.arange(COLUMNS) % 241).astype(np.uint8)}
    for name, value in inputs.items():
        np.save(tmp_path / f"{name}.npy", value)
    case = Case([op("Add", ["a", "b"], "y")], inputs, [("y", np.broadcast_to(np.uint8(0), (ROWS, COLUMNS)))])
    y = run_on_files(compile_for, stair, tmp_path, case)
    for row in range(0, ROWS, 1024):
        assert np.array_equal(y[row : row + 1024], inputs["a"][row : row + 1024] + inputs["b"]), row
