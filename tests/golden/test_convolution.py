"""Each main loop convolves bit-exactly."""

import numpy as np
import pytest

from tests.cases.model import Case, op
from tests.golden.main_loops import LOOPS, NATIVE_LOOPS, check_exact, integers
from tests.harness.golden import precision_options
from tests.harness.tensors import assert_equal


def convolve(x, w, strides=None, pads=None, dilations=None, group=1):
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in strides + dilations)]
    axes = ([1, *range(x.ndim, windows.ndim)], list(range(1, w.ndim)))
    parts = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(a, b, axes) for a, b in parts], -1), -1, 1)


def convolution(dtype, x_shape, channels, kernel, epilogue=False, **attributes):
    x, w = integers(1, x_shape, (channels, x_shape[1] // attributes.get("group", 1), *kernel))
    y = convolve(x, w, **attributes)
    inputs, constants = {"x": x.astype(dtype)}, {"w": w.astype(dtype)}
    nodes = [op("Conv", ["x", "w"], "y", **attributes)]
    if epilogue:
        bias, residual = integers(2, channels, y.shape)
        constants["bias"], inputs["residual"] = bias.astype(dtype), residual.astype(dtype)
        nodes = [op("Conv", ["x", "w", "bias"], "c", **attributes), op("Add", ["c", "residual"], "z")]
        nodes.append(op("Relu", ["z"], "y"))
        y = np.maximum(y + bias[:, None, None] + residual, 0)
    return Case(nodes, inputs, [("y", y.astype(dtype))], constants, opset=22, ir_version=10)


# The input's shape, the output channels, the kernel, and the attributes.
CONVOLUTIONS = {
    "pointwise": ((2, 64, 9, 9), 72, (1, 1), {}),
    "strided_pointwise": ((1, 40, 15, 14), 64, (1, 1), {"strides": [2, 2]}),
    "same": ((2, 32, 14, 14), 64, (3, 3), {"pads": [1, 1, 1, 1]}),
    "epilogue": ((3, 16, 7, 7), 136, (3, 3), {"pads": [1, 1, 1, 1], "epilogue": True}),
    "stem": ((1, 3, 33, 31), 64, (7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    "patches": ((2, 3, 32, 48), 40, (16, 16), {"strides": [16, 16]}),
    "ragged_channels": ((1, 197, 5, 7), 7, (3, 3), {"pads": [1, 1, 1, 1]}),
    "one_input_channel": ((2, 1, 12, 12), 197, (5, 5), {}),
    "one_output_pixel": ((1, 24, 3, 3), 40, (3, 3), {}),
    "lopsided": ((2, 7, 11, 13), 20, (2, 3), {"strides": [3, 2], "pads": [0, 2, 1, 0]}),
    "padding_beyond_the_kernel": ((1, 16, 4, 4), 16, (2, 2), {"pads": [3, 3, 3, 3]}),
    "dilated": ((1, 16, 17, 15), 24, (3, 3), {"dilations": [2, 3], "strides": [1, 2], "pads": [2, 3, 2, 3]}),
    "groups": ((2, 64, 8, 8), 96, (3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
    "ragged_groups": ((1, 21, 9, 9), 33, (3, 3), {"group": 3, "strides": [2, 2]}),
    "one_dimension": ((2, 24, 197), 40, (3,), {"strides": [2], "pads": [1, 1]}),
    "three_dimensions": ((1, 8, 5, 6, 7), 16, (3, 2, 3), {"pads": [1, 0, 1, 1, 1, 1]}),
}


def maker(x_shape, channels, kernel, attributes):
    return lambda dtype: convolution(dtype, x_shape, channels, kernel, **attributes)


@pytest.mark.parametrize("row", LOOPS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_exact(check_case, name, row):
    check_exact(check_case, maker(*CONVOLUTIONS[name]), row)


@pytest.mark.parametrize("row", NATIVE_LOOPS)
@pytest.mark.parametrize("name", ["pointwise", "stem", "lopsided"])
def test_exact_on_16_bit_inputs(check_case, name, row):
    check_exact(check_case, maker(*CONVOLUTIONS[name]), row, native=True)


def depthwise(multiplier, stride):
    return convolution(
        np.float32, (2, 20, 13, 9), 20 * multiplier, (5, 3), group=20, strides=[stride] * 2, pads=[2, 1] * 2
    )


def transposed(kernel, stride):
    """A convolution, with the kernel reversed, over an input that has been spread out with zeros."""
    x, w = integers(1, (2, 16, 5, 7), (16, 24, kernel, kernel))
    spread = np.zeros((2, 16, 4 * stride + 1, 6 * stride + 1))
    spread[:, :, ::stride, ::stride] = x
    y = convolve(spread, w.swapaxes(0, 1)[:, :, ::-1, ::-1], pads=[kernel - 2] * 2 + [kernel - 1] * 2)
    node = op("ConvTranspose", ["x", "w"], "y", strides=[stride] * 2, pads=[1] * 4, output_padding=[1, 1])
    return Case([node], {"x": x.astype(np.float32)}, [("y", y.astype(np.float32))], {"w": w.astype(np.float32)})


@pytest.mark.parametrize(("arch", "precision"), [("sm_80", "f32"), ("sm_80", "f16"), ("sm_90", "bf16")])
@pytest.mark.parametrize(
    ("make", "sizes"), [(depthwise, (1, 1)), (depthwise, (2, 2)), (transposed, (4, 2)), (transposed, (2, 3))]
)
def test_exact_on_the_default_schedule(check_case, make, sizes, arch, precision):
    check_case(make(*sizes), arch, *precision_options(precision), compare=assert_equal)


@pytest.mark.parametrize(("arch", "precision"), [("sm_80", "f16"), ("sm_90", "bf16")])
@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(16, 4, 4), (12, 3, 5), (6, 16, 8), (8, 1, 2)])
def test_small_groups_share_a_tile(check_case, groups, inputs, outputs, arch, precision):
    case = convolution(np.float32, (2, groups * inputs, 7, 6), groups * outputs, (3, 3), group=groups, pads=[1] * 4)
    check_case(case, arch, *precision_options(precision), compare=assert_equal)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (5, 2)])
def test_depthwise_windows_in_pairs(check_case, side, stride):
    """With work to spare, which one multiprocessor makes of this size, a thread takes two neighbouring pixels."""
    attributes = {"group": 24, "strides": [stride] * 2, "pads": [side // 2] * 4}
    case = convolution(np.float32, (3, 24, 13 * stride, 14 * stride), 24, (side, side), **attributes)
    check_case(case, "sm_80", "--precision", "f16", "--set", "sm_count=1", compare=assert_equal)
