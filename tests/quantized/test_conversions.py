"""Conversions to and from the narrow types, against ml_dtypes and ONNX's own helpers."""

import ml_dtypes as ml
import numpy as np
import pytest
from onnx import numpy_helper

from tests.cases.model import op
from tests.quantized.graphs import NO_CUBIN, Graph, assert_same_bits, number

FLOAT8S = [ml.float8_e4m3fn, ml.float8_e4m3fnuz, ml.float8_e5m2, ml.float8_e5m2fnuz]
FLOATS = [*FLOAT8S, ml.float4_e2m1fn]
INTEGERS = [ml.int4, ml.uint4, ml.int2, ml.uint2]
NARROW = [*FLOATS, ml.float8_e8m0fnu, *INTEGERS]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    bits = (ml.iinfo if dtype in INTEGERS else ml.finfo)(dtype).bits
    return np.arange(1 << bits, dtype=np.uint8).view(dtype)


def around_every_boundary():
    """Each bf16, and the f32 on either side of it. That includes every tie between two narrow floats."""
    middle = np.arange(1 << 16, dtype=np.uint32) << 16
    return np.concatenate([middle - 1, middle, middle + 1]).view(np.float32)


@pytest.mark.parametrize("source", ["inputs", "constants"])
def test_every_code_decodes(stair, tmp_path, source):
    values = {f"x{i}": every_value(dtype) for i, dtype in enumerate(NARROW)}
    wide = [np.float32, np.float64, np.float16]
    casts = {f"{name}_{number(to)}": (name, to) for name in values for to in wide}
    nodes = [op("Cast", [name], output, to=number(to)) for output, (name, to) in casts.items()]
    graph = Graph(nodes, **{"inputs": {}, source: values}, outputs=list(casts))
    outputs = graph.run(graph.compile(stair, tmp_path, *NO_CUBIN, arch="sm_75"))
    for got, (name, to) in zip(outputs, casts.values(), strict=True):
        assert_same_bits(got, values[name].astype(np.float64).astype(to), f"{values[name].dtype} to {to}")


@pytest.mark.parametrize(("dtype", "arch"), [(np.float32, "sm_75"), (np.float16, "sm_90"), (ml.bfloat16, "sm_80")])
def test_floats_round_at_every_boundary(stair, tmp_path, dtype, arch):
    x = around_every_boundary() if dtype == np.float32 else np.arange(1 << 16, dtype=np.uint16).view(dtype)
    casts = [(to, saturate) for to in FLOATS for saturate in (0, 1)]
    nodes = [op("Cast", ["x"], f"y{i}", to=number(to), saturate=saturate) for i, (to, saturate) in enumerate(casts)]
    graph = Graph(nodes, {"x": x}, outputs=[node.output[0] for node in nodes])
    wide = np.where(np.isnan(x), np.nan, x).astype(np.float32)  # a GPU does not keep the sign of a NaN
    for got, (to, saturate) in zip(graph.run(graph.compile(stair, tmp_path, arch=arch)), casts, strict=True):
        wanted = numpy_helper.saturate_cast(wide, to) if saturate and to in FLOAT8S else wide.astype(to)
        assert_same_bits(got, wanted, f"{to}, saturate={saturate}")


@pytest.mark.parametrize("to", FLOATS)
def test_a_double_rounds_once(stair, tmp_path, to):
    values = np.unique(every_value(to).astype(np.float64))
    values = values[np.isfinite(values) & (values > 0)]
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e300, -1e300]])
    graph = Graph([op("Cast", ["x"], "y", to=number(to))], {"x": x})
    (got,) = graph.run(graph.compile(stair, tmp_path, *NO_CUBIN))
    assert_same_bits(got, np.concatenate([values[:-1], values[1:], [values[-1], -values[-1]]]).astype(to))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_follow_the_specification(stair, tmp_path, mode):
    x = around_every_boundary()
    x = x[~np.signbit(x)]
    nodes = [op("Cast", ["x"], f"y{i}", to=number(ml.float8_e8m0fnu), saturate=i, round_mode=mode) for i in (0, 1)]
    graph = Graph(nodes, {"x": x}, outputs=["y0", "y1"])
    plain, saturated = graph.run(graph.compile(stair, tmp_path, *NO_CUBIN))
    wide = x.astype(np.float64)
    floor = np.where(np.isfinite(wide) & (wide > 0), np.ldexp(0.5, np.frexp(wide)[1]), wide)
    power = np.where({"up": wide > floor, "down": False, "nearest": wide >= 1.5 * floor}[mode], 2 * floor, floor)
    assert_same_bits(saturated.astype(np.float64), np.clip(power, 2.0**-127, 2.0**127))
    assert_same_bits(plain.astype(np.float64), np.where((wide < 2.0**-127) | (power > 2.0**127), np.nan, power))


def test_small_integers_truncate_and_wrap(stair, tmp_path):
    inputs = {"whole": np.arange(-300, 301, dtype=np.int32), "real": np.arange(-40, 41, dtype=np.float32) / 4}
    casts = [(name, to) for name in inputs for to in INTEGERS]
    nodes = [op("Cast", [name], f"y{i}", to=number(to)) for i, (name, to) in enumerate(casts)]
    graph = Graph(nodes, inputs, outputs=[node.output[0] for node in nodes])
    for got, (name, to) in zip(graph.run(graph.compile(stair, tmp_path, *NO_CUBIN)), casts, strict=True):
        assert_same_bits(got, inputs[name].astype(np.int32).astype(to), f"{name} to {to}")


def test_bit_casts_keep_the_bits(stair, tmp_path):
    inputs = {"a": every_value(ml.float8_e5m2), "b": every_value(ml.int4), "c": every_value(ml.uint2)}
    casts = [("a", np.int8), ("a", ml.float8_e4m3fn), ("b", ml.float4_e2m1fn), ("c", ml.int2)]
    nodes = [op("BitCast", [name], f"y{i}", to=number(to)) for i, (name, to) in enumerate(casts)]
    graph = Graph(nodes, inputs, outputs=[node.output[0] for node in nodes], opset=26)
    for got, (name, to) in zip(graph.run(graph.compile(stair, tmp_path, *NO_CUBIN)), casts, strict=True):
        assert (got.dtype, got.tobytes()) == (to, inputs[name].tobytes())


def test_eight_bit_floats_know_nan_and_infinity(stair, tmp_path):
    inputs = {f"x{i}": every_value(dtype) for i, dtype in enumerate(FLOAT8S)}
    nodes = [op(kind, [name], name + kind) for name in inputs for kind in ("IsNaN", "IsInf")]
    graph = Graph(nodes, inputs, outputs=[node.output[0] for node in nodes])
    expected = [test(x.astype(np.float32)) for x in inputs.values() for test in (np.isnan, np.isinf)]
    np.testing.assert_array_equal(graph.run(graph.compile(stair, tmp_path, *NO_CUBIN)), expected)
