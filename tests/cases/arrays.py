"""NumPy shorthands and reference operators for writing test cases."""

import numpy as np
from numpy.typing import ArrayLike

from tests.harness.tensors import Array

Rng = np.random.Generator


def f16(values: ArrayLike) -> Array:
    """Convert to float16."""
    return np.asarray(values, dtype=np.float16)


def f32(values: ArrayLike) -> Array:
    """Convert to float32."""
    return np.asarray(values, dtype=np.float32)


def i32(values: ArrayLike) -> Array:
    """Convert to int32."""
    return np.asarray(values, dtype=np.int32)


def i64(values: ArrayLike) -> Array:
    """Convert to int64."""
    return np.asarray(values, dtype=np.int64)


def eighths(rng: Rng, *shape: int, low: float = -2, high: float = 2) -> Array:
    """Draw multiples of 1/8, whose short dot products are exact in any order."""
    return np.asarray(rng.integers(int(low * 8), int(high * 8), shape, endpoint=True) / 8)


def softmax(x: Array) -> Array:
    """Softmax over the last axis."""
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def windows(x: Array, kernel: int, stride: int) -> Array:
    """View NCHW data as [N, C, out_h, out_w, kernel, kernel] sliding windows."""
    view = np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), (2, 3))
    return view[:, :, ::stride, ::stride]


def pad_hw(x: Array, before: int, after: int, value: float = 0) -> Array:
    """Pad both spatial axes of NCHW data."""
    widths = [(0, 0), (0, 0), (before, after), (before, after)]
    return np.pad(x, widths, constant_values=value)


def conv(x: Array, w: Array, stride: int = 1) -> Array:
    """Unpadded 2-D convolution with a square kernel."""
    return np.asarray(np.einsum("nchwij,ocij->nohw", windows(x, w.shape[-1], stride), w))


def per_channel(values: Array) -> Array:
    """Shape a vector to broadcast along the channel axis of NCHW data."""
    return values.reshape(-1, 1, 1)
