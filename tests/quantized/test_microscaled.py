"""MXFP8 and NVFP4 give the right answer on every target, and run on tcgen05 with block scales where it is."""

import numpy as np
import pytest
from onnx import ValueInfoProto, helper

from tests.cases.model import op
from tests.golden.test_blackwell import form
from tests.harness.golden import ARCHITECTURES, precision_options
from tests.harness.tensors import assert_near
from tests.quantized.graphs import NO_CUBIN, Graph, assert_same_bits, number, schedules
from tests.quantized.microscaled import BLOCKS, E2M1, E4M3, E8M0, Network, dequantize, quantize

TCGEN05 = "contract.tcgen05.tma"
# A result in f16 is rounded once. The units are powers of two, so a factor is exact in 16 bits.
LIMIT = 4e-4
full = pytest.mark.full
recipes = pytest.mark.parametrize("recipe", BLOCKS)


def draw(*shape, seed=0, dtype=np.float16):
    """Neighbouring blocks have very different scales."""
    random = np.random.default_rng([seed, *shape])
    sizes = 2.0 ** random.integers(-3, 2, (*shape[:-1], shape[-1] // 16))
    return (random.normal(size=shape) * sizes.repeat(16, -1) / 2).astype(dtype)


def layer(recipe, rows=(200,), columns=328, depth=640, dtype=np.float16, **graph):
    """A product with a bias and a ReLU, and the function that gives its answer."""
    weights, bias = draw(columns, depth, seed=1) / 4, draw(columns * 16)[:columns].astype(dtype)

    def build(x):
        network = Network(recipe, dtype)
        name, product = network.times(*network.rounded("x", x), weights)
        name = network.add("Relu", network.add("Add", name, bias))
        answer = np.maximum(product + bias.astype(np.float64), 0).astype(dtype)
        return Graph(network.nodes, {"x": x}, network.constants, [name], **graph), answer

    graph_of_example = build(draw(*rows, depth, dtype=dtype))[0]
    return graph_of_example, lambda x: [build(x)[1]]


def kinds(compiled):
    return ["reduce" if name.startswith("reduce") else name for name in schedules(compiled)]


def products(compiled):
    return [name for name in schedules(compiled) if name.startswith("contract")]


def is_scaled(compiled):
    return b".block_scale" in compiled.path.read_bytes()


def check(stair, folder, graph, answer, *options, arch="sm_100"):
    compiled = graph.compile(stair, folder, "--strip", *options, arch=arch)
    assert_near(graph.run(compiled), answer(graph.inputs["x"]), LIMIT)
    return compiled


@recipes
def test_the_quantisers_round_as_numpy_does(stair, tmp_path, recipe):
    x = draw(8, 256, dtype=np.float32)
    x[0], x[1], x[2] = 0, x[1] * 1e-38, x[2] * 1e30
    # Peaks on each side of a step of the scale, and every tie between two codes.
    x[3, ::32] = np.repeat([448, np.nextafter(np.float32(448), np.inf), 224, np.nextafter(np.float32(224), 0)], 2)
    x[4] = np.tile([6, *(np.arange(-7, 8) / 4)], 16) * np.repeat([1, 2], 128)
    x[5] = np.tile([6, *(np.arange(5, 20) / 4), -6, *(np.arange(9, 24) / -4)], 8)
    network, unit = Network(recipe), 0.25
    graph = Graph(network.nodes, {"x": x}, network.constants, network.encode("x", unit))
    codes, scales = quantize(x, recipe, unit)
    outputs = graph.run(graph.compile(stair, tmp_path, *NO_CUBIN))
    assert_same_bits(outputs[1], scales)
    np.testing.assert_array_equal(outputs[0].astype(np.float32), codes.astype(np.float32))


@recipes
@pytest.mark.parametrize(
    "arch", [pytest.param(arch, marks=[] if arch in ("sm_89", "sm_100") else [full]) for arch in ARCHITECTURES]
)
def test_every_target(stair, tmp_path, recipe, arch):
    has_scales = arch in ("sm_100", "sm_103", "sm_110")
    graph, answer = layer(recipe, (2, 36), 256, 256)
    compiled = check(stair, tmp_path, graph, answer, arch=arch)
    assert compiled.variant()["weight_bytes"] < 256 * 256 * {"mxfp8": 1.15, "nvfp4": 0.6}[recipe]
    assert ("is not multiplied with block scales: that needs sm_100" in str(compiled.variant())) != has_scales
    assert not has_scales or kinds(compiled) == ["reduce", TCGEN05]


FORMS = {
    "one_tile_each": form(128, 128, sm_count=148),
    "persistent": form(128, 128),
    "halves_of_atoms": form(128, 64),
    "across_atoms": form(128, 192),
    "one_buffer": form(128, 256),
    "split_in_memory": form(128, 64, splits=2),
    "split_in_a_cluster": form(128, 128, splits=2, cluster=2, sm_count=148),
    "two_teams": form(128, 256, teams=2),
    "pair": form(128, 192, cluster=2),
    "pair_once": form(128, 256, cluster=2, sm_count=148),
}


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        pytest.param(recipe, name, marks=[] if (i + j) % 2 and name != "persistent" else [full])
        for i, recipe in enumerate(BLOCKS)
        for j, name in enumerate(FORMS)
    ],
)
def test_form(stair, tmp_path, recipe, name):
    compiled = check(stair, tmp_path, *layer(recipe), *FORMS[name], "--disable", "cubin")
    assert is_scaled(compiled)
    tile = dict(option.split("=") for option in FORMS[name] if "=" in option)["contract.columns"]
    assert f" 128x{tile}x128," in compiled.variant()["kernels"][-1]["schedule"]
    assert (b".cta_group::2" in compiled.path.read_bytes()) == ("pair" in name)


@recipes
@pytest.mark.parametrize(("rows", "columns", "depth"), [(1, 136, 96), pytest.param(130, 7, 32 * 9, marks=full)])
def test_ragged_sizes(stair, tmp_path, recipe, rows, columns, depth):
    assert is_scaled(check(stair, tmp_path, *layer(recipe, (rows,), columns, depth), "--disable", "cubin"))


@pytest.mark.parametrize("recipe", ["nvfp4", pytest.param("mxfp8", marks=full)])
def test_ranged_rows(stair, tmp_path, recipe):
    graph, answer = layer(recipe, (2, 3), 128, 128, shapes={"x": ["batch", "tokens", 128]})
    compiled = graph.compile(stair, tmp_path, "--dim", "batch=1..2", "--dim", "tokens=1..300", *NO_CUBIN, arch="sm_100")
    assert set(kinds(compiled)) == {"reduce", TCGEN05}
    assert compiled.variant()["weight_bytes"] < 128 * 128 * {"mxfp8": 1.1, "nvfp4": 0.6}[recipe]
    for rows in (1, 1), (2, 64), (2, 135):
        x = draw(*rows, 128)
        assert_near(graph.run(compiled, {"x": x}), answer(x), LIMIT)


@recipes
def test_a_gated_layer(stair, tmp_path, recipe):
    network, x = Network(recipe), draw(72, 128)
    rounded = network.rounded("x", x)
    gate, up = (network.times(*rounded, draw(256, 128, seed=i) / 4) for i in (4, 5))
    hidden = network.add("Mul", network.add("Relu", gate[0]), up[0])
    values = np.maximum(gate[1], 0).astype(np.float16) * up[1].astype(np.float16)
    name, answer = network.times(*network.rounded(hidden, values), draw(128, 256, seed=6) / 4)
    graph = Graph(network.nodes, {"x": x}, network.constants, [name])
    compiled = graph.compile(stair, tmp_path, *NO_CUBIN, arch="sm_100")
    # A hidden value that is not rounded to f16 on its way may fall on the other side of a step.
    assert_near(graph.run(compiled), [answer.astype(np.float16)], 0.02)
    assert kinds(compiled) == ["reduce", TCGEN05, TCGEN05, "reduce", TCGEN05]


@recipes
@pytest.mark.parametrize("arch", ["sm_100", pytest.param("sm_90", marks=full)])
def test_projections_are_merged_though_each_has_its_own_unit(stair, tmp_path, recipe, arch):
    network, x = Network(recipe), draw(1, 72, 128)
    rounded = network.rounded("x", x)
    names, (q, k, v) = zip(
        *(network.times(*rounded, draw(128, 128, seed=i) / 4, 2.0 ** -(8 + i)) for i in range(1, 4)), strict=True
    )
    name = network.add("Attention", *names, q_num_heads=1, kv_num_heads=1)
    weights = np.exp(q @ k.transpose(0, 2, 1) / np.sqrt(128))
    graph = Graph(network.nodes, {"x": x}, network.constants, [name])
    compiled = graph.compile(stair, tmp_path, *NO_CUBIN, arch=arch)
    assert_near(graph.run(compiled), [(weights / weights.sum(-1, keepdims=True) @ v).astype(np.float16)], 2e-3)
    assert len(products(compiled)) == 1
    assert arch != "sm_100" or kinds(compiled)[:2] == ["reduce", TCGEN05]
    assert compiled.variant()["weight_bytes"] < 3 * 128 * 128 * {"mxfp8": 1.15, "nvfp4": 0.7}[recipe]


@pytest.mark.parametrize(
    ("codes", "scales", "block"),
    [(E2M1, E4M3, 16), (E4M3, E8M0, 32), pytest.param(E2M1, E8M0, 64, marks=full)],
)
def test_standard_operators(stair, tmp_path, codes, scales, block):
    """The rows arrive quantised. An f8e4m3fn scale may be negative."""
    network, names, values, inputs = Network("", np.float32), [], [], {}
    for side, rows in enumerate((130, 192)):
        own = (draw(rows, 256) * 4).astype(codes)
        steps = draw(rows, 256, seed=1)[:, ::block].astype(np.float32)
        steps = (abs(steps) + 0.1 if scales is E8M0 else steps).astype(scales)
        inputs |= {} if side else {"x": own, "steps": steps}
        wide = steps if side else "steps"
        wide = wide if scales is E8M0 else network.add("DequantizeLinear", wide, np.float32([0.37]).reshape(()))
        attributes = {"axis": 1, "block_size": block, "output_dtype": number(np.float32)}
        names.append(network.add("DequantizeLinear", own if side else "x", wide, **attributes))
        values.append(dequantize(own, steps, 1 if scales is E8M0 else 0.37))
    graph = Graph(network.nodes, inputs, network.constants, [network.add("Gemm", *names, transB=1)])
    compiled = graph.compile(stair, tmp_path, *NO_CUBIN, arch="sm_100")
    assert_near(graph.run(compiled), [(values[0] @ values[1].T).astype(np.float32)], 1e-6)
    assert products(compiled) == [TCGEN05]


@pytest.mark.parametrize(
    "options",
    [("--disable", "block-scales"), *(pytest.param(o, marks=full) for o in [("--disable", "tma"), ("-O0",)])],
)
def test_it_can_be_switched_off(stair, tmp_path, options):
    assert not is_scaled(check(stair, tmp_path, *layer("nvfp4", (20,), 64, 64), *options, "--disable", "cubin"))


@recipes
@pytest.mark.parametrize("size", [128, pytest.param(1024, marks=full)])
def test_weights_that_are_still_unrounded(stair, tmp_path, recipe, size):
    network, x, weights = Network(recipe), draw(16, size), draw(size, size, seed=1)
    weights[0, 0] = 6 * 448 / 256
    unit, blocks = network.unit(1 / 256), {"domain": "trt", "block_size": BLOCKS[recipe]}
    if recipe == "nvfp4":
        wide = network.add("TRT_FP4QDQ", weights, **blocks)
    else:
        wide = network.decode(weights, np.ones((), np.float16), unit)
    name, values = network.rounded("x", x)
    graph = Graph(network.nodes, {"x": x}, network.constants, [network.add("Gemm", name, wide, transB=1)])
    answer = values @ dequantize(*quantize(weights, recipe, unit, 2**-9), unit).T
    compiled = check(stair, tmp_path, graph, lambda _: [answer.astype(np.float16)], *NO_CUBIN)
    assert kinds(compiled) == ["reduce", TCGEN05]
    assert compiled.variant()["weight_bytes"] < weights.size * {"mxfp8": 1.1, "nvfp4": 0.6}[recipe]


def test_weights_whose_scales_are_all_the_same(stair, tmp_path):
    network, x, weights = Network("mxfp8"), draw(16, 128), draw(128, 128, seed=1).clip(-1, 1)
    weights[:, ::32] = 1
    name, answer = network.times(*network.rounded("x", x), weights)
    graph = Graph(network.nodes, {"x": x}, network.constants, [name])
    compiled = check(stair, tmp_path, graph, lambda _: [answer.astype(np.float16)], "--disable", "cubin")
    assert is_scaled(compiled)
    assert kinds(compiled) == ["reduce", TCGEN05]


def test_a_block_that_does_not_divide_the_axis(stair, tmp_path):
    network = Network("mxfp8")
    graph = Graph(network.nodes, {"x": draw(2, 48)}, network.constants, network.encode("x", 1))
    refusal = stair("compile", graph.save(tmp_path), "--arch", "sm_100", status=1).stderr
    assert "its block size, 32, must be even and divide the axis of 48" in refusal


@recipes
@pytest.mark.parametrize("precision", ["f16", pytest.param("tf32", marks=full), pytest.param("f32", marks=full)])
def test_an_f32_model_at_any_precision(stair, tmp_path, recipe, precision):
    graph, answer = layer(recipe, (40,), 128, 128, np.float32)
    assert is_scaled(check(stair, tmp_path, graph, answer, *precision_options(precision), "--disable", "cubin"))


@pytest.mark.full
@recipes
def test_heads_that_the_epilogue_rearranges(stair, tmp_path, recipe):
    network, x = Network(recipe), draw(3, 50, 128)
    name, product = network.times(*network.rounded("x", x), draw(192, 128, seed=1) / 4)
    name = network.add("Transpose", network.add("Reshape", name, np.array([3, 50, 4, 48])), perm=[0, 2, 1, 3])
    answer = product.reshape(3, 50, 4, 48).transpose(0, 2, 1, 3).astype(np.float16)
    graph = Graph(network.nodes, {"x": x}, network.constants, [name])
    assert kinds(check(stair, tmp_path, graph, lambda _: [answer], *NO_CUBIN)) == ["reduce", TCGEN05]


@pytest.mark.full
@recipes
def test_a_layer_in_a_branch(stair, tmp_path, recipe):
    graph, answer = layer(recipe, (40,), 128, 128)
    bodies = {
        "then_branch": helper.make_graph(graph.nodes, "then", [], [ValueInfoProto(name=graph.outputs[0])]),
        "else_branch": helper.make_graph([op("Neg", ["x"], "other")], "else", [], [ValueInfoProto(name="other")]),
    }
    graph = Graph([op("If", ["taken"], "y", **bodies)], {**graph.inputs, "taken": np.array(True)}, graph.constants)
    assert is_scaled(check(stair, tmp_path, graph, answer, "--disable", "cubin"))
