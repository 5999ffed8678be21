"""Custom operators that are PTX or cubins from nvcc."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.custom.models import check, normal, save
from tests.harness.golden import ON_EMULATOR

BLEND = {
    "entry": "blend",
    "inputs": {"x": "f32[rows, columns]", "weights": "f32[columns]"},
    "attributes": {"bias": "f64 = -0.5", "shifts": "i64[2]", "negates": "bool = false"},
    "outputs": {"signs": "i32[columns, rows]", "sum": "f32[max(rows, 0), columns]"},
    "grid": ["(columns + 31) / 32", "(rows + 2) / 3", 3],
    "block": [8, 4],
    "arguments": ["i64 rows", "sum", "x", "i32 columns", "weights", "bias", "shifts", "signs", "negates"],
}
NODE = "signs, y = my.Blend<shifts = [1, -1]>(x, w)"
PLAIN = f"(float[n, 40] x) => (int32 signs, float y) {{ {NODE} }}"
W = normal(40)


def blend(x, bias=-0.5):
    return x * W + np.float32(bias) + np.float32([1, -1] * 20)


def signs(x):
    return np.int32(x.T > 0)


@pytest.fixture(scope="module")
def code(tmp_path_factory, nvcc):
    folder = tmp_path_factory.mktemp("code")
    nvcc(folder, "--ptx", "-arch=sm_80", Path(__file__).with_name("kernels.cu"))
    for arch in ("sm_80", "sm_90"):
        nvcc(folder, "--cubin", f"-arch={arch}", "kernels.ptx", "-o", f"{arch}.cubin")
    (folder / "cut.cubin").write_bytes((folder / "sm_80.cubin").read_bytes()[:600])
    return folder


@pytest.fixture
def describe(code, tmp_path):
    """describe(**changes) writes BLEND, less what is changed to None, and returns the options that use it."""

    def call(files=("kernels.ptx",), **changes):
        description = BLEND | {"code": [str(code / name) for name in files]} | changes
        (tmp_path / "op.json").write_text(json.dumps({k: v for k, v in description.items() if v is not None}))
        return ["--op", f"my.Blend={tmp_path / 'op.json'}", "--dim", "n=0..100"]

    return call


def kernels_of(stair, model, *options):
    stair("compile", model, *options, "-o", model.with_suffix(".stair"))
    return [variant["kernels"] for variant in stair.inspect(model.with_suffix(".stair"))["variants"]]


def test_alone_it_is_the_only_launch(stair, tmp_path, describe):
    """The weights are stored, and the outputs are written in place."""
    model = save(tmp_path, PLAIN, w=W)
    check(stair, tmp_path, lambda x: [signs(blend(x)), blend(x)], [normal(n, 40) for n in (0, 1, 50)], *describe())
    ((kernel,),) = kernels_of(stair, model, *describe())
    assert (kernel["name"], kernel["schedule"], kernel["sources"]) == ("blend", "external", ["Blend:signs"])
    assert kernel["cubin_bytes"] > 0


@pytest.mark.parametrize("options", [[], ["-O0"], ["--precision", "f16"]], ids=str)
def test_among_other_kernels(stair, tmp_path, describe, options):
    """Its operands are a product's result, a transposed view of its own, and a broadcast."""
    nodes = """a = MatMul(x, m)
        s, b = my.Blend<shifts = [1, -1], bias = 0.25, negates = 1>(a, w)
        t = Transpose(s)  f = Cast<to = 1>(t)  three = Expand(one, width)
        unused, c = my.Blend<shifts = [0, 0], bias = 0.0>(f, three)
        d = Add(b, c)  y = Add(d, a)"""
    m = np.round(normal(16, 40))
    save(tmp_path, f"(float[n, 16] x) => (float y) {{ {nodes} }}", m=m, w=W, one=np.float32(3), width=np.int64([40]))

    def function(x):
        b = blend(x @ m, 0.25)
        return [-b + 3 * np.float32(b > 0) + x @ m]

    check(stair, tmp_path, function, [np.round(normal(n, 16)) for n in (1, 33)], *describe(), *options)


def test_in_a_loop(stair, tmp_path, describe):
    body = f"body (int64 i, bool on, float[n, 40] x0) => (bool go, float[n, 40] y) {{ go = Identity(on)  {NODE} }}"
    graph = f'(float[n, 40] x) => (float z) {{ z = Loop<body = {body.replace("(x, w)", "(x0, w)")}>(trips, "", x) }}'
    save(tmp_path, graph, w=W, trips=np.int64(3))
    check(stair, tmp_path, lambda x: [blend(blend(blend(x)))], [normal(7, 40)], *describe())


def test_each_level_compiles_on(stair, tmp_path, describe):
    model = save(tmp_path, PLAIN, w=W)
    stair("compile", model, *describe(), "-o", tmp_path / "direct.stair")
    for level in ("graph", "thread"):
        stair("compile", model, *describe(), "--emit", level, "-o", tmp_path / "level.sir")
        stair("compile", tmp_path / "level.sir", "-o", tmp_path / "level.stair")
        assert (
            stair.inspect(tmp_path / "level.stair")["variants"] == stair.inspect(tmp_path / "direct.stair")["variants"]
        )


def test_code_that_has_changed_is_refused(stair, tmp_path, describe, code):
    (tmp_path / "own.ptx").write_text((code / "kernels.ptx").read_text())
    options = describe([tmp_path / "own.ptx"])
    stair("compile", save(tmp_path, PLAIN, w=W), *options, "--emit", "graph", "-o", tmp_path / "graph.sir")
    (tmp_path / "own.ptx").write_text((code / "kernels.ptx").read_text() + "\n")
    assert "has changed" in stair("compile", tmp_path / "graph.sir", "-o", tmp_path / "out", status=1).stderr


def test_each_architecture_takes_its_cubin(stair, tmp_path, describe, code):
    model, options = save(tmp_path, PLAIN, w=W), describe(["sm_90.cubin", "sm_80.cubin"])
    stair("compile", model, *options, "--arch", "sm_86,sm_90", "--emit", "cubin", "-o", tmp_path / "out")
    for arch, given in ("sm_86", "sm_80"), ("sm_90", "sm_90"):
        assert (tmp_path / "out" / f"blend.{arch}.cubin").read_bytes() == (code / f"{given}.cubin").read_bytes()
    assert "only as a cubin" in stair("compile", model, *options, "--emit", "ptx", "-o", tmp_path, status=1).stderr


@pytest.mark.skipif(not ON_EMULATOR, reason="a GPU runs cubins")
def test_the_emulator_needs_ptx(stair, tmp_path, describe):
    save(tmp_path, PLAIN, w=W)
    check(
        stair,
        tmp_path,
        lambda x: [signs(blend(x)), blend(x)],
        [normal(5, 40)],
        *describe(["sm_80.cubin", "kernels.ptx"]),
    )
    assert "given no PTX" in stair("test", tmp_path, *describe(["sm_80.cubin"]), "--device", "emu", status=1).stderr


def replaced(old, new):
    return {"arguments": [new if item == old else item for item in BLEND["arguments"] if new or item != old]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"files": ["absent.ptx"]}, "there is no file"),
        ({"files": ["cut.cubin"]}, "neither PTX nor a whole cubin"),
        ({"files": ["sm_90.cubin"]}, "no code that runs on sm_80"),
        ({"entry": "mangled"}, "no kernel named mangled, only: blend, _Z7mangledPf"),
        ({"entry": "mangled", "files": ["sm_80.cubin"]}, "_Z7mangledPf"),
        (replaced("negates", None), "blend has 9 parameters, but is passed 8"),
        (replaced("negates", None) | {"files": ["sm_80.cubin"]}, "blend has 9 parameters, but is passed 8"),
        (replaced("i64 rows", "i32 rows"), "parameter 0 of blend (from 0) is an integer or pointer of 8 bytes"),
        (replaced("i64 rows", "i32 rows") | {"files": ["sm_80.cubin"]}, "of 8 bytes, but is passed i32"),
        (replaced("bias", "i64 1"), "is a float of 8 bytes, but is passed i64"),
        (replaced("sum", "x"), 'the output "sum" is not among the arguments'),
        (replaced("x", "sum"), "passed to the kernel twice"),
        (replaced("i32 columns", "columns"), "or be a typed formula"),
        (replaced("i32 columns", "u8 columns * 7"), "must be in 0..255, and is 280"),
        ({"grid": "rows / (columns - 40)"}, "a divisor in the custom operator's definition must be positive"),
        ({"grid": "(rows + 1"}, "a parenthesis is not closed"),
        ({"grid": "rows columns"}, "an operator is missing"),
        ({"grid": "row"}, '"row" is neither an operand\'s size nor an integer attribute'),
        ({"grid": [1, 70000]}, "the grid's y must be in 0..65535"),
        ({"grid": [1, 1, 1, 1]}, '"grid" must be a whole number or a formula'),
        ({"grid": None}, 'the key "grid" is missing'),
        ({"grids": 1}, 'the key "grids" is unknown'),
        ({"block": "rows"}, "the block must be known at compile time, but varies as n"),
        ({"block": [64, 32]}, "threads in a block must be in 1..1024, and is 2048"),
        ({"shared_bytes": "2000 * rows"}, "wants 200000 bytes of shared memory, and sm_80 allows"),
        ({"inputs": {"x": "f32[rows, columns]", "weights": "f32[2*columns]"}}, "must be equal, but are 40 and 80"),
        ({"inputs": {"x": "float[rows]"}}, 'cannot read the type of "x"'),
        ({"outputs": {"x": "f32[rows]"}}, 'the name "x" is used twice'),
    ],
)
def test_refusals(stair, tmp_path, describe, changes, message):
    options = [*describe(**changes), "--arch", "sm_80", "-o", tmp_path / "out"]
    assert message in stair("compile", save(tmp_path, PLAIN, w=W), *options, status=1).stderr


def test_a_run_checks_what_the_ranges_leave_open(stair, tmp_path, describe):
    options = describe(grid=[2, "1000 * rows"])
    stair("compile", save(tmp_path, PLAIN, w=W), *options, "-o", tmp_path / "model.stair")
    np.save(tmp_path / "x.npy", normal(70, 40))
    result = stair("run", tmp_path / "model.stair", tmp_path / "x.npy", status=1)
    assert "the grid's y must be in 0..65535" in result.stderr


def test_code_in_place_of_its_description(stair, tmp_path, code):
    result = stair("compile", save(tmp_path, PLAIN, w=W), "--op", f"my.Blend={code / 'kernels.ptx'}", status=1)
    assert "name the launch description" in result.stderr
