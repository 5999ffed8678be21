"""An `--emit ptx` folder is enough to run the model without Stair's runtime."""

import json

import numpy as np
import pytest
from onnx import helper

from tests.cli.models import FLOAT, save_model
from tests.compiler.launcher import Launcher, launch
from tests.harness.tensors import assert_near

RNG = np.random.default_rng(0)
FIRST, SECOND = (RNG.standard_normal(shape, np.float32) / 8 for shape in [(64, 128), (128, 72)])
X = RNG.standard_normal((200, 64), np.float32)


@pytest.fixture
def model(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("MatMul", ["active", "second"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["y"]),
    ]
    inputs = {"x": (FLOAT, ["rows", 64])}
    return save_model(tmp_path / "model.onnx", nodes, inputs, ["y"], {"first": FIRST, "second": SECOND})


def expected(x):
    powers = np.exp(np.maximum(x.astype(np.float64) @ FIRST, 0) @ SECOND)
    return (powers / powers.sum(-1, keepdims=True)).astype(np.float32)


def test_two_architectures_in_f16(stair, build, model, tmp_path):
    folder = tmp_path / "kernels"
    options = ["--dim", "rows=200", "--arch", "sm_80,sm_90", "--precision", "f16"]
    stair("compile", model, *options, "--emit", "ptx", "-o", folder)
    model.unlink()
    assert '"tensor_map"' in (folder / "plan.json").read_text()
    for arch in ("sm_80", "sm_90"):
        assert_near(launch(build, folder, arch, [X]), [expected(X)], 1e-2)


def test_a_range_of_sizes(stair, build, model, tmp_path):
    stair("compile", model, "--dim", "rows=1..200", "--arch", "sm_80", "--emit", "ptx", "-o", tmp_path / "kernels")
    for x in (X[:1], X[:131]):
        assert_near(launch(build, tmp_path / "kernels", "sm_80", [x]), [expected(x)], 1e-5)


def test_cubins(stair, model, tmp_path):
    folder = tmp_path / "kernels"
    stair("compile", model, "--dim", "rows=8", "--arch", "sm_86", "--emit", "cubin", "-o", folder)
    (variant,) = json.loads((folder / "plan.json").read_text())["variants"]
    files = {kernel["file"] for kernel in variant["kernels"]}
    assert {path.name for path in folder.iterdir()} == files | {"plan.json", "weights.bin"}
    assert {(folder / file).read_bytes()[:4] for file in files} == {b"\x7fELF"}


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_a_new_emit_removes_only_the_old_kernels(stair, model, tmp_path):
    folder, outside = tmp_path / "kernels", tmp_path / "outside.ptx"
    stair("compile", model, "--dim", "rows=8", "--arch", "sm_80,sm_90", "--emit", "ptx", "-o", folder)
    plan = json.loads((folder / "plan.json").read_text())
    plan["variants"][0]["kernels"] += [{"file": "../outside.ptx"}, {"file": "notes.txt"}]
    (folder / "plan.json").write_text(json.dumps(plan))
    for path in (outside, folder / "mine.ptx", folder / "notes.txt"):
        path.write_text("kept")
    stair("compile", model, "--dim", "rows=9", "--arch", "sm_80", "--emit", "ptx", "-o", folder)
    (variant,) = json.loads((folder / "plan.json").read_text())["variants"]
    files = {kernel["file"] for kernel in variant["kernels"]}
    assert set(contents(folder)) == files | {"plan.json", "weights.bin", "mine.ptx", "notes.txt"}
    assert outside.exists()


def test_a_failed_emit_leaves_the_folder_as_it_was(stair, model, tmp_path):
    folder = tmp_path / "kernels"
    command = ["compile", model, "--dim", "rows=200", "--emit", "ptx", "-o", folder]
    stair(*command, "--arch", "sm_80")
    last = folder / json.loads((folder / "plan.json").read_text())["variants"][0]["kernels"][-1]["file"]
    last.unlink()
    last.mkdir()
    before = contents(folder)
    assert last.name in stair(*command, "--arch", "sm_86", status=1).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("dimensions", [{"batch": 1, "rows": 300}, {"batch": 8, "rows": 40}])
def test_a_workspace_for_some_shapes_suits_all_smaller_ones(stair, tmp_path, dimensions):
    """An arm for few rows splits its sums, and so needs scratch memory that the arm for many does not."""
    inputs = {"x": (FLOAT, ["batch", "rows", 4096]), "w": (FLOAT, [4096, 4096])}
    model = save_model(tmp_path / "model.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])], inputs, ["y"])
    ranges = [f"--dim={name}=1..{most}" for name, most in dimensions.items()]
    stair("compile", model, *ranges, "--arch", "sm_80", "--emit", "ptx", "-o", tmp_path / "kernels")
    launcher = Launcher(None, tmp_path / "kernels")
    sizes = np.zeros(list(dimensions.values()), np.int64)
    for place in np.ndindex(sizes.shape):
        launcher.symbols = [place[symbol["axis"]] + 1 for symbol in launcher.plan["symbols"]]
        sizes[place] = launcher.value(launcher.plan["variants"][0]["workspace_bytes"])
    assert 0 < sizes.max() <= 16 << 20
    assert all((np.diff(sizes, axis=axis) >= 0).all() for axis in range(2))
