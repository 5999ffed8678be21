"""Pitfalls of arithmetic: range, cancellation, signs and masks."""

import numpy as np
from onnx import TensorProto

from tests.cases.arrays import Rng, eighths, f16, f32, i32, i64
from tests.cases.model import Case, op
from tests.cases.pitfalls.registry import case


@case
def rmsnorm_f16_large_activations(rng: Rng) -> Case:
    """Squares beyond the float16 range stay finite, as the graph casts to float32."""
    x, gain = eighths(rng, 4, 96), eighths(rng, 96, low=0.5)
    x[1] *= 512
    x[2, 17] = 24576
    y = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain
    return Case(
        nodes=[
            op("Cast", ["x"], "wide", to=TensorProto.FLOAT),
            op("Pow", ["wide", "two"], "square"),
            op("ReduceMean", ["square"], "power", axes=[-1]),
            op("Add", ["power", "epsilon"], "shifted"),
            op("Sqrt", ["shifted"], "rms"),
            op("Div", ["wide", "rms"], "unit"),
            op("Cast", ["unit"], "narrow", to=TensorProto.FLOAT16),
            op("Mul", ["gain", "narrow"], "y"),
        ],
        inputs={"x": f16(x)},
        constants={"two": f32(2), "epsilon": f32(1e-6), "gain": f16(gain)},
        outputs=[("y", f16(y))],
    )


@case
def normalisation_large_mean(rng: Rng) -> Case:
    """The variance is taken about the mean, so a large offset changes nothing."""
    # Values keep away from their mean, so the relative tolerance covers its rounding.
    half = rng.integers(256, 512, (1, 6, 16)) / 256
    spread = rng.permuted(np.concatenate([half, -half], -1), axis=-1)
    x = spread + np.array([[0], [700], [-800], [900], [-950], [1000]])
    unit = spread / np.sqrt(spread.var(-1, keepdims=True) + 1e-5)
    gain, scale = eighths(rng, 32, low=1), eighths(rng, 6, low=1)
    return Case(
        nodes=[
            op("ReduceMean", ["x"], "mean", axes=[-1]),
            op("Sub", ["x", "mean"], "centred"),
            op("Pow", ["centred", "two"], "square"),
            op("ReduceMean", ["square"], "variance", axes=[-1]),
            op("Add", ["variance", "epsilon"], "shifted"),
            op("Sqrt", ["shifted"], "deviation"),
            op("Div", ["centred", "deviation"], "unit"),
            op("Mul", ["unit", "gain"], "scaled"),
            op("Add", ["scaled", "shift"], "layer"),
            op("InstanceNormalization", ["x", "scale", "bias"], "instance"),
        ],
        inputs={"x": f32(x)},
        constants={
            "two": f32(2),
            "epsilon": f32(1e-5),
            "gain": f32(gain),
            "shift": f32(np.full(32, 0.125)),
            "scale": f32(scale),
            "bias": f32(np.full(6, 0.125)),
        },
        outputs=[
            ("layer", f32(unit * gain + 0.125)),
            ("instance", f32(unit * scale[:, None] + 0.125)),
        ],
    )


@case
def attention_fully_masked_row(rng: Rng) -> Case:
    """The IsNaN guard zeroes a row with no key; a long masked prefix is harmless."""
    q, k = eighths(rng, 1, 2, 4, 16), eighths(rng, 1, 2, 160, 16)
    v = eighths(rng, 1, 2, 160, 16, low=0.5, high=4)
    first_visible = np.array([[0], [160], [130], [159]])
    keep = np.arange(160) >= first_visible
    weights = np.exp(q @ k.swapaxes(2, 3) / 4) * keep
    total = weights.sum(-1, keepdims=True)
    y = weights / np.where(total == 0, 1, total) @ v
    return Case(
        nodes=[
            op("Transpose", ["k"], "kt", perm=[0, 1, 3, 2]),
            op("MatMul", ["q", "kt"], "dots"),
            op("Mul", ["dots", "scale"], "scores"),
            op("Where", ["keep", "zero", "minus_inf"], "bias"),
            op("Add", ["scores", "bias"], "masked"),
            op("Softmax", ["masked"], "weights", axis=-1),
            op("IsNaN", ["weights"], "undefined"),
            op("Where", ["undefined", "zero", "weights"], "guarded"),
            op("MatMul", ["guarded", "v"], "y"),
        ],
        inputs={"q": f32(q), "k": f32(k), "v": f32(v), "keep": keep},
        constants={"scale": f32(0.25), "zero": f32(0), "minus_inf": f32(-np.inf)},
        outputs=[("y", f32(y))],
    )


@case
def integer_div_mod_signs(_rng: Rng) -> Case:
    """Div truncates, Mod takes the divisor's sign, and int64 keeps all its bits."""
    a = i64([11, -11, 11, -11, -12, 0, -1, 2**60 + 7, -(2**60) - 7])
    b = i64([4, 4, -4, -4, 3, -5, 6, 3, 10])
    small = i32([-17, -16, -9, -1, 0, 1, 9, 2**31 - 1])
    return Case(
        nodes=[
            op("Div", ["a", "b"], "quotient"),
            op("Mod", ["a", "b"], "remainder"),
            op("Div", ["small", "eight"], "eighth"),
            op("Mod", ["small", "eight"], "residue"),
        ],
        inputs={"a": a, "b": b, "small": small},
        constants={"eight": i32(8)},
        outputs=[
            ("quotient", np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))),
            ("remainder", a % b),
            ("eighth", np.sign(small) * (np.abs(small) // 8)),
            ("residue", small % 8),
        ],
    )


@case
def pow_negative_base(_rng: Rng) -> Case:
    """A negative base with a whole exponent gives a finite, correctly signed power."""
    x = np.array([-3, -1.5, -1, -0.25, -2, -7, 0, 2.5])
    exponent = np.array([2, 3, 101, -2, -3, 0, 4, 1.5])
    return Case(
        nodes=[
            op("Pow", ["x", "three"], "cube"),
            op("Pow", ["x", "six"], "sixth"),
            op("Pow", ["x", "exponent"], "mixed"),
        ],
        inputs={"x": f32(x), "exponent": f32(exponent)},
        constants={"three": f32(3), "six": i64(6)},
        outputs=[
            ("cube", f32(x**3)),
            ("sixth", f32(x**6)),
            ("mixed", f32(x**exponent)),
        ],
    )
