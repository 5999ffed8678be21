"""With tensor memory, attention whose four factors are 8-bit floats multiplies them as they are."""

import numpy as np
import pytest

from tests.golden.test_blackwell_attention import TILES, forced
from tests.harness.golden import compile_model
from tests.harness.oracle import run_oracle
from tests.harness.tensors import assert_equal, assert_near, tensor_files
from tests.quantized.graphs import NO_CUBIN, schedules
from tests.quantized.test_fusion import ATTENTION_ERROR, E4M3, E5M2, F32, Layers, full

IN_TENSOR_MEMORY, BY_MMA = "kind::f8f6f4", "f32.e4m3.e4m3.f32"
SCALES = {"k": F32(0.031), "v": F32(0.029)}


def inputs_for(layers, heads, queries, keys, depth, width=None):
    shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, width or depth)}
    return {name: layers.normal(heads, *shape) for name, shape in shapes.items()}


def attention(layers, types=(E4M3,) * 4, mask=None, given=False):
    """With `given`, the keys and values arrive as codes, and keep the order of their axes."""
    q = layers.rounded("q", 0.03, types[0](0))
    k, v = (
        layers("DequantizeLinear", name, scale) if given else layers.rounded(name, scale, dtype(0))
        for (name, scale), dtype in zip(SCALES.items(), types[1:3], strict=True)
    )
    logits = layers("Mul", layers("MatMul", q, layers("Transpose", k, perm=[0, 2, 1])), F32(0.25))
    logits = logits if mask is None else layers("Add", logits, mask)
    return layers("MatMul", layers.rounded(layers("Softmax", logits), 1 / 1024, types[3](0)), v)


def check(stair, folder, shape, *options, causal=False, given=False, **form):
    """Returns the attention kernel's schedule, and the artifact, which holds its PTX as plain text."""
    layers, plain = Layers(), Layers()
    inputs, codes = inputs_for(layers, *shape), {}
    if given:
        codes = {name: (inputs[name] * 30).astype(E4M3) for name in SCALES}
        inputs |= {name: codes[name].astype(F32) * scale for name, scale in SCALES.items()}
    if causal:
        form["mask"] = np.triu(np.full(shape[1:3], -np.inf, F32), 1)
    graph = layers.graph(inputs | codes, attention(layers, given=given, **form))
    compiled = graph.compile(stair, folder, *options, "--strip", arch="sm_100")
    # ONNX Runtime cannot be handed 8-bit floats, so it quantises the numbers that they stand for.
    expected = run_oracle(plain.graph(inputs, attention(plain, **form)).model(), inputs)
    assert_near(graph.run(compiled), expected, ATTENTION_ERROR)
    (kernel,) = (kernel for kernel in compiled.variant()["kernels"] if not kernel["schedule"].startswith("map"))
    return kernel["schedule"], compiled.path.read_bytes().decode("latin-1")


@pytest.mark.parametrize("causal", [False, full(True)])
@pytest.mark.parametrize(
    ("tile", "given"),
    [
        (tile, given) if (tile, given) in (("one_team", False), ("pair", True)) else full(tile, given)
        for tile in TILES
        for given in (False, True)
    ],
)
def test_tile(stair, tmp_path, tile, given, causal):
    schedule, ptx = check(stair, tmp_path, (2, 270, 300, 64), *forced(tile), given=given, causal=causal)
    assert schedule.startswith("attention.tcgen05.tma {}x{}".format(*TILES[tile]))
    assert ("clustered" in schedule) == ("pair" in tile)
    assert IN_TENSOR_MEMORY in ptx
    assert "kind::f16" not in ptx


@pytest.mark.full
@pytest.mark.parametrize("tile", ["one_team", "pair"])
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("heads", [(16, 16), (40, 24), (80, 48), (128, 128), (192, 128), (256, 256)], ids=str)
def test_head_size(stair, tmp_path, heads, given, tile):
    _, ptx = check(stair, tmp_path, (1, 140, 150, *heads), *forced(tile), given=given)
    assert (BY_MMA if given and heads == (40, 24) else IN_TENSOR_MEMORY) in ptx


@pytest.mark.parametrize(
    ("shape", "given", "options"),
    [
        ((16, 1, 500, 64), True, []),
        full((16, 1, 500, 128), False, []),
        full((2, 20, 7, 16), False, []),
        full((2, 70, 300, 40), True, []),
        full((2, 140, 300, 64), False, ["--set=contract.loop=mma"]),
    ],
)
def test_what_suits_no_team_takes_mma(stair, tmp_path, shape, given, options):
    assert BY_MMA in check(stair, tmp_path, shape, *options, given=given)[1]


@pytest.mark.parametrize(
    ("form", "options", "wanted"),
    [
        full({"types": (E5M2,) * 4}, [], IN_TENSOR_MEMORY),
        ({"types": (E4M3, E5M2, E4M3, E4M3)}, [], "kind::f16"),
        full({"types": (E4M3, E4M3, E4M3, E5M2)}, [], "kind::f16"),
        full({"mask": np.linspace(0, 3, 300, dtype=F32) ** 2}, [], "kind::f16"),
        full({}, ["--disable", "fp8"], "kind::f16"),
        full({}, ["--disable", "tcgen05"], "f32.f16.f16.f32"),
    ],
)
def test_the_type_that_is_multiplied(stair, tmp_path, form, options, wanted):
    assert wanted in check(stair, tmp_path, (1, 140, 300, 64), *forced("one_team"), *options, *NO_CUBIN, **form)[1]


@pytest.mark.full
def test_ranges(stair, tmp_path):
    layers = Layers()
    shapes = {"q": [2, "m", 64], "k": [2, "n", 64], "v": [2, "n", 64]}
    graph = layers.graph(inputs_for(layers, 2, 1, 1, 64), attention(layers), shapes=shapes)
    for fewest in 1, 0:
        options = ["--dim=m=1..300", f"--dim=n={fewest}..400", "--set=sm_count=4", *NO_CUBIN]
        compiled = graph.compile(stair, tmp_path, *options, arch="sm_100")
        assert ("attention.tcgen05.tma" in schedules(compiled)) == bool(fewest)
        for queries, keys in (1, 1), (1, 400), (40, 64), (300, 257):
            inputs = inputs_for(layers, 2, queries, keys, 64)
            assert_near(graph.run(compiled, inputs), run_oracle(graph.model(), inputs), ATTENTION_ERROR)
    assert_equal(graph.run(compiled, inputs_for(layers, 2, 64, 0, 64)), [np.zeros((2, 64, 64), F32)])


def test_it_has_the_same_meaning_to_the_naive_schedule_and_to_compare(stair, tmp_path):
    layers = Layers()
    graph = layers.graph(inputs_for(layers, 1, 9, 40, 16), attention(layers))
    fused = tmp_path / "fused.sir"
    fused.write_text(stair("compile", graph.save(tmp_path), "--arch", "sm_100", "--emit", "loop").stdout)
    compiled = compile_model(stair, fused, tmp_path / "naive.stair", "--arch", "sm_100", "-O0", *NO_CUBIN)
    assert "attend" in fused.read_text()
    assert "f16" not in fused.read_text()
    assert_near(graph.run(compiled), run_oracle(graph.model(), graph.inputs), ATTENTION_ERROR)
    inputs = tensor_files(tmp_path / "data", "input")
    stair("compare", tmp_path / "model.onnx", *inputs, "--arch", "sm_100", "--device", "emu", *NO_CUBIN)
