"""Work that is saved across nodes: prologues, merged projections, concats in place and shared workspace."""

import math
import re

import numpy as np
import pytest

from tests.cases.arrays import f32
from tests.cases.model import ask_oracle, op
from tests.cases.zoo.cache import NAMES, Export
from tests.golden import attention
from tests.golden.attention import FMA, MMA, NO_CUBIN, WGMMA, spread
from tests.golden.tracer import Tracer
from tests.harness.golden import MAX_ERROR
from tests.harness.tensors import assert_equal, assert_near, read_tensors

LOOPS = [FMA, MMA, WGMMA]


def near(target):
    return lambda actual, expected: assert_near(actual, expected, MAX_ERROR[target.precision])


def launches_of(variant, prefix):
    return sum(kernel["launches"] for kernel in variant["kernels"] if kernel["schedule"].startswith(prefix))


def rms_norm(graph, x):
    power = graph("ReduceMean", graph("Mul", x, x), [-1])
    return graph("Mul", graph("Div", x, graph("Sqrt", graph("Add", power, 1e-5))), graph.normal(x.shape[-1]))


def layer_norm(graph, x):
    return graph("Add", rms_norm(graph, graph("Sub", x, graph("ReduceMean", x, [-1]))), graph.normal(x.shape[-1]))


@pytest.mark.parametrize(("width", "target"), spread([7, 576, 1001, 4096], LOOPS))
@pytest.mark.parametrize("norm", [rms_norm, layer_norm])
def test_matrix_vector_product_takes_a_norm_and_a_gate(check_case, norm, width, target):
    graph = Tracer()
    x = norm(graph, graph.input(3 * graph.normal(1, 1, width) + 1))
    gate, up = (graph("MatMul", x, graph.normal(width, 100) / width**0.5) for _ in range(2))
    case = graph.case(graph("Mul", graph("Mul", gate, graph("Sigmoid", gate)), up))
    variant = check_case(case, target.arch, *target.options, compare=near(target))
    assert variant["launches"] == launches_of(variant, "reduce.") == 1


@pytest.mark.parametrize(("biased", "target"), spread(["qkv", "qv", "k", "", "q", "kv"], LOOPS))
def test_projections_are_merged(check_case, biased, target):
    graph = Tracer()
    x, parts = graph.input(graph.normal(2, 40, 48)), []
    for name, heads in (("q", 4), ("k", 2), ("v", 2)):
        part = graph("MatMul", x, graph.normal(48, heads * 16) / 7)
        part = graph("Add", graph.normal(heads * 16), part) if name in biased else part
        parts.append(graph("Transpose", graph("Reshape", part, [2, 40, heads, 16]), perm=[0, 2, 1, 3]))
    q, k, v = parts
    # A bias on the keys cannot change the softmax, so they are an output too.
    case = graph.case(attention.weigh(graph, attention.scores_of(graph, q, k), v), k)
    variant = check_case(case, target.arch, *target.options, *NO_CUBIN, compare=near(target))
    assert launches_of(variant, "contract") == launches_of(variant, "attention") == 1


def branches(graph, x):
    return [graph("Relu", graph("Conv", x, graph.integers(n, 8, 3, 3, most=1), pads=[1] * 4)) for n in (24, 7, 17)]


@pytest.mark.parametrize("target", LOOPS, ids=str)
@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("convolved", [False, True])
def test_concat_is_written_in_place(check_case, convolved, copied, target):
    graph = Tracer()
    parts = branches(graph, graph.input(graph.integers(2, 8, 9, 7, most=1)))
    if copied:
        parts.insert(1, graph.input(graph.integers(2, 5, 9, 7)))
    y = graph("Concat", *parts, axis=1)
    if convolved:
        y = graph("Conv", y, graph.integers(16, y.shape[1], 3, 3, most=1), pads=[1] * 4)
    variant = check_case(graph.case(y), target.arch, *target.options, *NO_CUBIN, compare=assert_equal)
    assert launches_of(variant, "contract") == 3 + convolved
    # One launch may bring the model's input into the type and order that the convolutions read.
    assert launches_of(variant, "map") <= copied + (target != FMA)


@pytest.mark.parametrize("target", [MMA, WGMMA], ids=str)
@pytest.mark.parametrize("kind", ["ArgMax", "ArgMin", "MaxPool"])
def test_positions_of_extremes_survive_narrow_storage(check_case, kind, target):
    """The operands fit f16, but the sums, which differ by ones around 4,096, do not."""
    graph = Tracer()
    x, w = graph.integers(1, 16, 12, 12), graph.integers(40, 16, 1, 1)
    x[:, 0], w[:, 0] = 64, 64
    last = (
        op(kind, ["sums"], "unused", "y", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        if kind == "MaxPool"
        else op(kind, ["sums"], "y", axis=1)
    )
    case = ask_oracle([op("Conv", ["x", "w"], "sums"), last], {"x": f32(x)}, {"w": f32(w)})
    check_case(case, target.arch, *target.options, *NO_CUBIN, compare=assert_equal)


TRANSPOSES = [
    ((64, 128), [1, 0], np.float32),
    ((67, 131), [1, 0], np.float32),
    ((72, 136), [1, 0], np.float16),
    ((66, 35), [1, 0], np.float16),
    ((48, 80), [1, 0], np.uint8),
    ((33, 18), [1, 0], np.int64),
    ((2, 3, 20, 28), [0, 2, 3, 1], np.float32),
    ((2, 20, 28, 3), [0, 3, 1, 2], np.float16),
    ((5, 6, 7, 40), [3, 1, 0, 2], np.float32),
]


@pytest.mark.parametrize(("shape", "order", "dtype"), TRANSPOSES)
def test_transpose(check_case, shape, order, dtype):
    graph = Tracer(dtype)
    x = graph.input(graph.rng.integers(0, 256, shape).astype(dtype))
    variant = check_case(graph.case(graph("Transpose", x, perm=order)), "sm_80", compare=assert_equal)
    assert [kernel["schedule"] for kernel in variant["kernels"]] == ["map.transpose"]


REDUCTIONS = [
    ("resident", (37, 10), 1),
    ("resident", (37, 197), 1),
    ("resident", (3, 4096), 1),
    ("streamed", (3, 50257), 1),
    ("streamed", (2, 40000), 1),
    ("columns", (197, 5), 1),
    ("columns", (11, 200), 0),
    ("columns", (29, 131), 0),
    ("columns", (2, 1001, 24), 1),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("schedule", "shape", "axis"), REDUCTIONS)
def test_reduce_schedule(check_case, schedule, shape, axis, dtype):
    """Every element is negative, so a padding lane that held 0 would win the maximum, and change the second sum."""
    graph = Tracer(dtype)
    x = graph.input(graph.integers(*shape, most=1) - 2)
    peak = graph("ReduceMax", x, [axis])
    below = graph("Sub", x, peak)
    case = graph.case(peak, graph("ReduceSum", below, [axis]), below)
    variant = check_case(case, "sm_80", compare=assert_equal)
    assert {kernel["schedule"].split()[0] for kernel in variant["kernels"]} == {f"reduce.{schedule}"}


@pytest.mark.parametrize(("shape", "axis"), [((2, 70001), 1), ((70001, 3), 0)])
def test_few_long_rows_are_reduced_in_pieces(check_case, shape, axis):
    graph = Tracer()
    x = graph.input(graph.integers(*shape, most=1) - 2)
    variant = check_case(
        graph.case(graph("ReduceMax", x, [axis]), graph("ReduceSum", x, [axis])), "sm_80", compare=assert_equal
    )
    assert variant["launches"] > 2


def peak_live_bytes(text):
    """From the host function: the most bytes of intermediates that are between their first and last launch at once."""
    host, sizes, uses = text[text.index("\nmain {") :], {}, {}
    for name, bits, *lists in re.findall(
        r"(%\d+) = allocate : buffer<[a-z]+?(\d*), \[([^]]*)\](?:, strides \[([^]]*)\])?", host
    ):
        shape, strides = ([int(n) for n in re.findall(r"\d+", numbers)] for numbers in lists)
        span = 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) if strides else math.prod(shape)
        sizes[name] = span * int(bits or 8) // 8
    launches = re.findall(r"launch ([^{]*)", host)
    for time, operands in enumerate(launches):
        for name in sizes.keys() & re.findall(r"%\d+", operands):
            uses.setdefault(name, []).append(time)
    return max(sum(sizes[n] for n, times in uses.items() if times[0] <= t <= times[-1]) for t in range(len(launches)))


@pytest.mark.parametrize("target", [FMA, WGMMA], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_workspace_is_within_a_tenth_of_the_peak(compile_for, stair, name, target):
    model = Export(name).folder() / "model.onnx"
    peak = peak_live_bytes(stair("compile", model, "--arch", target.arch, *target.options, "--emit", "tile").stdout)
    assert (
        peak <= compile_for(target.arch, model, *target.options, *NO_CUBIN).variant()["workspace_bytes"] <= 1.1 * peak
    )


RANGES = {name: ["batch=1..4"] for name in NAMES}
RANGES |= {name: ["batch=1..4", "seq=1..64"] for name in ("bert_base", "gpt2", "llama")}
RANGES |= {
    "llama_decode": ["batch=1..4", "past=1..63", "total=2..64"],
    "unet": ["batch=1..4", "height=8..64", "width=8..64"],
}
QUICK_RANGES = {("bert_base", WGMMA), ("bert_base", FMA), ("llama_decode", MMA), ("unet", MMA)}


@pytest.mark.parametrize(
    ("name", "target"),
    [
        pytest.param(
            name, target, id=f"{name}-{target}", marks=[] if (name, target) in QUICK_RANGES else pytest.mark.full
        )
        for name in RANGES
        for target in LOOPS
    ],
)
def test_one_artifact_serves_a_range_of_sizes(compile_for, name, target):
    folder = Export(name, "dynamic").folder()
    ranges = [word for bounds in RANGES[name] for word in ("--dim", bounds)]
    compiled = compile_for(target.arch, folder / "model.onnx", *ranges, *target.options, *NO_CUBIN)
    for data_set in (folder / "test_data_set_0", folder / "test_data_set_1"):
        near(target)(compiled.run(data_set), read_tensors(data_set, "output"))
