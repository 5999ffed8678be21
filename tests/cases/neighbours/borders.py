"""Neighbours of the pitfalls at borders."""

import numpy as np

from tests.cases.arrays import Rng, eighths, f32, i64
from tests.cases.model import Case, ask_oracle, op
from tests.cases.neighbours.registry import near
from tests.cases.pitfalls import borders as pitfalls


@near(
    pitfalls.avgpool_border_divisors,
    ([3, 2], [2, 2], [0, 1, 2, 0], 0),
    ([3, 3], [2, 3], [1, 1, 1, 1], 1),
    ([2, 2], [2, 2], [1, 1, 1, 1], 1),
    ([4], [3], [2, 1], 1),
    ([2, 3, 2], [1, 2, 2], [1, 0, 1, 0, 1, 1], 0),
)
def pooling_windows(rng: Rng, kernel: list[int], strides: list[int], pads: list[int], ceil_mode: int) -> Case:
    pool = {"kernel_shape": kernel, "strides": strides, "pads": pads, "ceil_mode": ceil_mode}
    nodes = [
        op("AveragePool", ["x"], "counted", count_include_pad=1, **pool),
        op("AveragePool", ["x"], "uncounted", **pool),
        op("MaxPool", ["x"], "largest", **pool),
    ]
    x = f32(eighths(rng, 2, 3, *[8, 6, 4][: len(kernel)], low=-8, high=-1))
    return ask_oracle(nodes, {"x": x}, outputs=["counted", "uncounted", "largest"], opset=22)


@near(
    pitfalls.zero_pad_before_maxpool,
    *[(mode, kind) for mode in ("constant", "reflect", "edge") for kind in ("MaxPool", "AveragePool", "Conv")],
)
def pad_before_window(rng: Rng, mode: str, kind: str) -> Case:
    """Two paddings with different values do not merge."""
    nodes = [
        op("Pad", ["x", "pads", "value"], "padded", mode=mode),
        op(kind, ["padded", "w"] if kind == "Conv" else ["padded"], "y", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    ]
    constants = {"pads": i64([0, 0, 1, 2, 0, 0, 2, 0]), "value": f32(-0.5), "w": f32(eighths(rng, 4, 2, 3, 3))}
    return ask_oracle(nodes, {"x": f32(eighths(rng, 1, 2, 5, 6, low=-8, high=-1))}, constants)


@near(pitfalls.zero_pad_before_maxpool)
def arithmetic_before_padding(rng: Rng) -> Case:
    """A convolution pads the function's result with zeros, not its argument."""
    nodes = [op("Add", ["x", "three"], "shifted"), op("Conv", ["shifted", "w"], "y", pads=[1, 1, 1, 1])]
    constants = {"three": f32(3), "w": f32(eighths(rng, 4, 2, 3, 3))}
    return ask_oracle(nodes, {"x": f32(eighths(rng, 1, 2, 5, 6))}, constants)


@near(
    pitfalls.conv_same_lower_batchnorm,
    *[(kind, pad) for kind in ("Conv", "ConvTranspose") for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")],
)
def auto_pad_then_batchnorm(rng: Rng, kind: str, auto_pad: str) -> Case:
    statistics = {name: f32(eighths(rng, 4, low=0.25)) for name in ("scale", "shift", "mean", "variance")}
    nodes = [
        op(kind, ["x", "w"], "features", auto_pad=auto_pad, strides=[2, 3], group=2),
        op("BatchNormalization", ["features", *statistics], "y", epsilon=0.25),
    ]
    constants = statistics | {"w": f32(eighths(rng, 4, 2, 3, 4, low=-0.5, high=0.5))}
    return ask_oracle(nodes, {"x": f32(eighths(rng, 2, 4, 8, 7))}, constants)


@near(pitfalls.conv_same_lower_batchnorm)
def folding_keeps_shared_weights(rng: Rng) -> Case:
    """A scale folds into one user of the weights, and not into a result that is read unscaled too."""
    nodes = [
        op("Conv", ["x", "w"], "plain"),
        op("Mul", ["plain", "gain"], "scaled"),
        op("Conv", ["x", "w"], "other", pads=[1, 1, 1, 1]),
        op("Div", ["other", "gain"], "shrunk"),
    ]
    constants = {"w": f32(eighths(rng, 4, 3, 3, 3)), "gain": f32(eighths(rng, 4, 1, 1, low=2, high=4))}
    return ask_oracle(nodes, {"x": f32(eighths(rng, 1, 3, 6, 6))}, constants, ["plain", "scaled", "shrunk"])


@near(
    pitfalls.resize_linear_coordinate_modes,
    *[(mode, size) for mode in ("half_pixel", "pytorch_half_pixel", "align_corners") for size in ([1, 3], [9, 4])],
)
def linear_to_any_size(rng: Rng, mode: str, size: list[int]) -> Case:
    node = op("Resize", ["x", "", "", "sizes"], "y", mode="linear", coordinate_transformation_mode=mode)
    return ask_oracle([node], {"x": f32(eighths(rng, 1, 2, 4, 7, low=1, high=8))}, {"sizes": i64([1, 2, *size])})


@near(pitfalls.resize_linear_coordinate_modes, ("round_prefer_floor",), ("round_prefer_ceil",), ("floor",), ("ceil",))
def nearest_at_ties(_rng: Rng, rounding: str) -> Case:
    modes = ["asymmetric", "half_pixel"]
    nodes = [
        op("Resize", ["x", "", "scales"], mode, nearest_mode=rounding, coordinate_transformation_mode=mode)
        for mode in modes
    ]
    return ask_oracle(nodes, {"x": f32(np.arange(24).reshape(1, 1, 4, 6))}, {"scales": f32([1, 1, 2, 0.5])}, modes)
