"""Pitfalls at the borders of pooling, convolution and resizing."""

from collections.abc import Callable

import numpy as np

from tests.cases.arrays import Rng, conv, eighths, f32, i64, pad_hw, per_channel, windows
from tests.cases.model import Case, op
from tests.cases.pitfalls.registry import case
from tests.harness.tensors import Array


@case
def avgpool_border_divisors(rng: Rng) -> Case:
    """Border windows count padding only if asked; ceil_mode adds a partial window."""
    x = eighths(rng, 1, 2, 6, 8, low=1, high=4)
    counted = windows(pad_hw(x, 1, 1), 3, 2).mean((-2, -1))
    partial = np.nanmean(windows(pad_hw(x, 1, 2, np.nan), 3, 2), (-2, -1))
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    return Case(
        nodes=[
            op("AveragePool", ["x"], "counted", count_include_pad=1, **pool),
            op("AveragePool", ["x"], "partial", ceil_mode=1, **pool),
        ],
        inputs={"x": f32(x)},
        outputs=[("counted", f32(counted)), ("partial", f32(partial))],
    )


@case
def zero_pad_before_maxpool(rng: Rng) -> Case:
    """Zeros from Pad take part in the maximum; MaxPool's own padding does not."""
    x = eighths(rng, 1, 2, 7, 7, low=-8, high=-1)
    pool = {"kernel_shape": [3, 3], "strides": [2, 2]}
    return Case(
        nodes=[
            op("Pad", ["x", "pads"], "padded"),
            op("MaxPool", ["padded"], "explicit", **pool),
            op("MaxPool", ["x"], "implicit", pads=[1, 1, 1, 1], **pool),
        ],
        inputs={"x": f32(x)},
        constants={"pads": i64([0, 0, 1, 1, 0, 0, 1, 1])},
        outputs=[
            ("explicit", f32(windows(pad_hw(x, 1, 1), 3, 2).max((-2, -1)))),
            ("implicit", f32(windows(pad_hw(x, 1, 1, -np.inf), 3, 2).max((-2, -1)))),
        ],
    )


@case
def conv_same_lower_batchnorm(rng: Rng) -> Case:
    """SAME_LOWER pads the start more; folding scales the bias and honours epsilon."""
    x, w = eighths(rng, 1, 3, 8, 6), eighths(rng, 4, 3, 3, 3, low=-0.5, high=0.5)
    bias, mean, shift = eighths(rng, 3, 4)
    scale = np.array([0.125, -0.25, 0.5, -1.5])
    variance = np.array([1 / 64, 0.25, 1, 2])
    gain = scale / np.sqrt(variance + 1 / 128)
    features = conv(pad_hw(x, 1, 0), w, stride=2) + per_channel(bias)
    y = (features - per_channel(mean)) * per_channel(gain) + per_channel(shift)
    statistics = {"scale": scale, "shift": shift, "mean": mean, "variance": variance}
    return Case(
        nodes=[
            op("Conv", ["x", "w", "bias"], "c", auto_pad="SAME_LOWER", strides=[2, 2]),
            op("BatchNormalization", ["c", *statistics], "y", epsilon=1 / 128),
        ],
        inputs={"x": f32(x)},
        constants={"w": f32(w), "bias": f32(bias)} | {name: f32(value) for name, value in statistics.items()},
        outputs=[("y", f32(y))],
    )


@case
def resize_linear_coordinate_modes(rng: Rng) -> Case:
    """half_pixel, align_corners and asymmetric each sample different positions."""
    x = eighths(rng, 1, 2, 4, 5, low=1, high=8)
    sources: dict[str, Callable[[Array, int, int], Array]] = {
        "half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5,
        "align_corners": lambda i, old, new: i * (old - 1) / (new - 1),
        "asymmetric": lambda i, old, new: i * old / new,
    }

    def blend(mode: str, old: int, new: int) -> Array:
        position = sources[mode](np.arange(new), old, new).clip(0, old - 1)
        return np.asarray(np.maximum(0, 1 - np.abs(position[:, None] - np.arange(old))))

    return Case(
        nodes=[
            op(
                "Resize",
                ["x", "", "", "sizes"],
                mode,
                mode="linear",
                coordinate_transformation_mode=mode,
            )
            for mode in sources
        ],
        inputs={"x": f32(x)},
        constants={"sizes": i64([1, 2, 7, 12])},
        outputs=[(mode, f32(blend(mode, 4, 7) @ x @ blend(mode, 5, 12).T)) for mode in sources],
    )
