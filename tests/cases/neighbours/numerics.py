"""Neighbours of the pitfalls of arithmetic."""

from typing import Any

import numpy as np
from onnx import TensorProto

from tests.cases.arrays import Rng, eighths, f16, f32, i64, softmax
from tests.cases.model import Case, ask_oracle, op
from tests.cases.neighbours.registry import near
from tests.cases.pitfalls import numerics as pitfalls


@near(pitfalls.rmsnorm_f16_large_activations, (7,), (768,), (20001,))
def f16_sums_beyond_range(rng: Rng, width: int) -> Case:
    """Reductions of 16-bit values accumulate in f32."""
    x = f16(eighths(rng, 3, width, low=1) * 16384).astype(np.float64)
    unit = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    return Case(
        [op("ReduceMean", ["x"], "mean", axes=[-1]), op("LayerNormalization", ["x", "gain"], "unit")],
        {"x": f16(x)},
        [("mean", f16(x.mean(-1, keepdims=True))), ("unit", f16(unit))],
        {"gain": f16(np.ones(width))},
    )


@near(pitfalls.rmsnorm_f16_large_activations)
def written_casts_are_honoured(_rng: Rng) -> Case:
    x = f32([2049, 4099, -1025.25, 1e5, 3.75, -3.75])
    nodes = [
        op("Cast", ["x"], "half", to=TensorProto.FLOAT16),
        op("Cast", ["half"], "rounded", to=TensorProto.FLOAT),
        op("Sub", ["rounded", "x"], "lost"),
        op("Cast", ["x"], "whole", to=TensorProto.INT32),
        op("Cast", ["whole"], "truncated", to=TensorProto.FLOAT),
    ]
    return Case(nodes, {"x": x}, [("lost", f32([-1, 1, 0.25, np.inf, 0, 0])), ("truncated", np.trunc(x))])


@near(pitfalls.normalisation_large_mean, (6,), (198,), (4098,), (40000,))
def layer_norm_of_offset_rows(rng: Rng, width: int) -> Case:
    """The sum of a row is exact in f32 in any order, which leaves the variance as the only thing to get wrong."""
    half, offset = rng.integers(1, 4, (3, width // 2)), min(1000, 2**24 // width - 4)
    spread = rng.permuted(np.concatenate([half, -half], -1), axis=-1)
    return Case(
        [op("LayerNormalization", ["x", "gain"], "y")],
        {"x": f32(spread + np.array([[0], [offset], [-offset]]))},
        [("y", f32(spread / np.sqrt(spread.var(-1, keepdims=True) + 1e-5)))],
        {"gain": f32(np.ones(width))},
    )


@near(pitfalls.normalisation_large_mean, (5,), (197,), (50257,))
def softmax_of_offset_rows(rng: Rng, width: int) -> Case:
    """Neither a large maximum nor the padding lanes of a very negative row reach the sum."""
    x = eighths(rng, 3, width) + np.array([[0], [1000], [-1000]])
    nodes = [op("Softmax", ["x"], "p"), op("Mul", ["p", "width"], "y"), op("LogSoftmax", ["x"], "log")]
    outputs = [("y", f32(softmax(x) * width)), ("log", f32(np.log(softmax(x))))]
    return Case(nodes, {"x": f32(x)}, outputs, {"width": f32(width)})


@near(
    pitfalls.attention_fully_masked_row,
    *[(fill, guard) for fill in ("-inf", "-3.4028234e38", "-65504") for guard in (False, True)],
)
def masked_row_follows_the_graph(rng: Rng, fill: str, guard: bool) -> Case:
    """A row with no key is NaN, zero, uniform or unmasked, by the fill value and the guard."""
    nodes = [
        op("MatMul", ["q", "kt"], "scores"),
        op("Where", ["keep", "zero", "fill"], "bias"),
        op("Add", ["scores", "bias"], "masked"),
        op("Softmax", ["masked"], "p"),
    ]
    if guard:
        nodes += [op("IsNaN", ["p"], "undefined"), op("Where", ["undefined", "zero", "p"], "guarded")]
    nodes.append(op("MatMul", ["guarded" if guard else "p", "v"], "y"))
    q, kt, v = eighths(rng, 2, 4, 8), eighths(rng, 2, 8, 70), eighths(rng, 2, 70, 8, low=0.5)
    inputs = {"q": f32(q), "kt": f32(kt), "v": f32(v), "keep": np.arange(70) >= np.array([[0], [70], [65], [69]])}
    return ask_oracle(nodes, inputs, {"zero": f32(0), "fill": f32(float(fill))})


@near(pitfalls.attention_fully_masked_row)
def select_does_not_leak_nan(_rng: Rng) -> Case:
    nodes = [
        op("Sqrt", ["x"], "root"),
        op("GreaterOrEqual", ["x", "zero"], "valid"),
        op("Where", ["valid", "root", "zero"], "y"),
        op("Mul", ["root", "zero"], "nan_times_zero"),
        op("Equal", ["root", "root"], "ordered"),
    ]
    outputs = [
        ("y", f32([0, 0, 3])),
        ("nan_times_zero", f32([np.nan, 0, 0])),
        ("ordered", np.array([False, True, True])),
    ]
    return Case(nodes, {"x": f32([-4, 0, 9])}, outputs, {"zero": f32(0)})


@near(pitfalls.integer_div_mod_signs, *[(dtype, d) for dtype in (np.int32, np.int64) for d in (1, -1, 2, -8, 7)])
def constant_divisors(_rng: Rng, dtype: Any, divisor: int) -> Case:
    """Shifts and reciprocal multiplication keep the signs, at run time and when folded."""
    largest = np.iinfo(dtype).max
    x = np.array([-largest, -17, -8, -1, 0, 1, 8, 17, largest], dtype)
    quotient = np.sign(x) * int(np.sign(divisor)) * (np.abs(x) // abs(divisor))
    nodes = [
        op("Div", ["x", "d"], "quotient"),
        op("Mod", ["x", "d"], "remainder"),
        op("Div", ["c", "d"], "folded_quotient"),
        op("Mod", ["c", "d"], "folded_remainder"),
    ]
    outputs = [("quotient", quotient), ("remainder", x % divisor)]
    outputs += [(f"folded_{name}", value) for name, value in outputs]
    return Case(nodes, {"x": x}, outputs, {"d": np.array(divisor, dtype), "c": x})


@near(pitfalls.integer_div_mod_signs, (np.int32,), (np.float32,))
def fmod_takes_the_dividends_sign(_rng: Rng, dtype: Any) -> Case:
    a, b = np.array([11, -11, 11, -11], dtype), np.array([4, 4, -4, -4], dtype)
    return Case([op("Mod", ["a", "b"], "y", fmod=1)], {"a": a, "b": b}, [("y", np.array([3, -3, 3, -3], dtype))])


@near(pitfalls.pow_negative_base, (0,), (1,), (2,), (-1,), (-2,), (5,), (0.5,), (-0.5,), (2.5,))
def constant_exponents(_rng: Rng, exponent: float) -> Case:
    x = np.array([-3, -1, -0.25, 0, 0.5, 1, 7])
    with np.errstate(all="ignore"):
        return Case([op("Pow", ["x", "e"], "y")], {"x": f32(x)}, [("y", f32(x**exponent))], {"e": f32(exponent)})


@near(pitfalls.pow_negative_base)
def integer_powers(_rng: Rng) -> Case:
    x, e = i64([-3, -2, -1, 0, 7, 2]), i64([3, 4, 101, 0, 11, 40])
    return Case([op("Pow", ["x", "e"], "y")], {"x": x, "e": e}, [("y", x**e)])


@near(pitfalls.integer_div_mod_signs, ("Floor",), ("Ceil",), ("Cast",))
def whole_f16_quotients_stay_whole(_rng: Rng, kind: str) -> Case:
    quotient, divisor = np.mgrid[1:32, 1:64]
    last = op(kind, ["q"], "y", **({"to": TensorProto.INT32} if kind == "Cast" else {}))
    expected = quotient.astype(np.int32 if kind == "Cast" else np.float16)
    return Case(
        [op("Div", ["a", "b"], "q"), last], {"a": f16(quotient * divisor), "b": f16(divisor)}, [("y", expected)]
    )


@near(pitfalls.rmsnorm_f16_large_activations, ("Equal",), ("GreaterOrEqual",))
def f16_value_equals_its_stored_maximum(rng: Rng, kind: str) -> Case:
    """The maximum goes through memory, and the concat has the value computed again."""
    x = f16(rng.permuted(np.tile(np.arange(24) / 8, (40, 1)), axis=1) + eighths(rng, 40, 1) / 4)
    nodes = [
        op("Sigmoid", ["x"], "heat"),
        op("ReduceMax", ["heat"], "peak", axes=[1]),
        op("Concat", ["heat", "heat"], "twice", axis=1),
        op(kind, ["twice", "peak"], "y"),
    ]
    return Case(nodes, {"x": x}, [("y", np.tile(x == x.max(1, keepdims=True), 2))])
