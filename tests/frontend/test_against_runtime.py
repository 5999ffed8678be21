"""Operators with random attributes agree with ONNX Runtime, with fixed sizes and with every size a range."""

import numpy as np
import pytest

from tests.cases.arrays import eighths, f32, i64
from tests.cases.model import op
from tests.frontend.models import assemble
from tests.frontend.tool import assert_outputs, import_model
from tests.harness.oracle import run_oracle

LARGEST = 2**63 - 1


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def numbers(rng, low, high, count):
    return [int(n) for n in rng.integers(low, high + 1, count)]


def window(rng, rank, dilated=True):
    kernel = numbers(rng, 1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": numbers(rng, 1, 3, rank)}
    if rng.random() < 0.3:
        # ONNX Runtime crops where a stride outruns its kernel, and the specification pads by nothing.
        attributes["strides"] = [min(pair) for pair in zip(kernel, attributes["strides"], strict=True)]
        return attributes | {"auto_pad": pick(rng, ["SAME_UPPER", "SAME_LOWER", "VALID"])}
    attributes["pads"] = [int(rng.integers(size)) for size in kernel * 2]
    return attributes | ({"dilations": numbers(rng, 1, 2, rank)} if dilated else {})


# Each gives the shape of x, the axes that may be ranges, the nodes and the constants.


def convolution(rng):
    rank, groups, inputs, outputs = numbers(rng, 1, 3, 4)
    attributes = window(rng, rank)
    constants = {"w": f32(eighths(rng, groups * outputs, inputs, *attributes["kernel_shape"]))}
    constants["b"] = f32(eighths(rng, groups * outputs))
    nodes = [op("Conv", ["x", "w", "b"], "y", group=groups, **attributes)]
    return [2, groups * inputs, *numbers(rng, 5, 8, rank)], [0, *range(2, 2 + rank)], nodes, constants


def transposed_convolution(rng):
    rank, groups, inputs, outputs = numbers(rng, 1, 3, 4)
    attributes = window(rng, rank)
    if "pads" in attributes:
        attributes["output_padding"] = [int(rng.integers(stride)) for stride in attributes["strides"]]
    constants = {"w": f32(eighths(rng, groups * inputs, outputs, *attributes["kernel_shape"]))}
    nodes = [op("ConvTranspose", ["x", "w"], "y", group=groups, **attributes)]
    return [2, groups * inputs, *numbers(rng, 3, 5, rank)], [0, *range(2, 2 + rank)], nodes, constants


def pooling(rng):
    rank, kind = int(rng.integers(1, 4)), pick(rng, ["MaxPool", "AveragePool", "LpPool"])
    attributes = window(rng, rank)
    if "pads" in attributes:
        attributes["ceil_mode"] = int(rng.integers(2))
    if kind == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    return [2, 3, *numbers(rng, 5, 9, rank)], range(2 + rank), [op(kind, ["x"], "y", **attributes)], {}


def slicing(rng):
    bounds = [*range(-9, 10), 2**31, -LARGEST, -LARGEST - 1]
    steps = [pick(rng, [1, 1, 2, 3, -1, -2, 50]) for _ in range(2)]
    ends = [pick(rng, bounds + [LARGEST] * 4 * (step > 0)) for step in steps]
    constants = {"starts": i64([pick(rng, bounds) for _ in steps]), "ends": i64(ends)}
    constants |= {"axes": i64(pick(rng, [[0, 2], [-1, 1]])), "steps": i64(steps)}
    return numbers(rng, 1, 7, 3), range(3), [op("Slice", ["x", *constants], "y")], constants


def padding(rng):
    mode = pick(rng, ["constant", "reflect", "edge", "wrap"])
    constants = {"pads": i64(numbers(rng, -1 if mode != "wrap" else 0, 2, 4))}
    nodes = [op("ReduceMax", ["x"], "value", keepdims=0), op("Pad", ["x", "pads", "value"], "y", mode=mode)]
    return numbers(rng, 5, 7, 2), range(2), nodes, constants


def resizing(rng):
    attributes = {
        "mode": pick(rng, ["nearest", "linear", "cubic"]),
        "nearest_mode": pick(rng, ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "coordinate_transformation_mode": pick(rng, ["half_pixel", "pytorch_half_pixel", "asymmetric"]),
    }
    if rng.random() < 0.5:
        constants = {"scales": f32([1, 1, *(pick(rng, [0.5, 0.75, 1, 1.5, 2, 3]) for _ in range(2))])}
        nodes = [op("Resize", ["x", "", "scales"], "y", **attributes)]
    else:
        constants = {"size": i64(numbers(rng, 1, 16, 2))}
        nodes = [
            op("Shape", ["x"], "lead", end=2),
            op("Concat", ["lead", "size"], "sizes", axis=0),
            op("Resize", ["x", "", "", "sizes"], "y", **attributes),
        ]
    return [2, 2, *numbers(rng, 3, 8, 2)], range(4), nodes, constants


def reshaping(rng):
    """The new shape is products of the old sizes in another order, and perhaps -1."""
    order, cut = [int(axis) for axis in rng.permutation(4)], int(rng.integers(1, 4))
    constants = {"first": i64(order[:cut]), "rest": i64(order[cut:]), "inferred": i64([-1])}
    nodes = [
        op("Shape", ["x"], "shape"),
        op("Gather", ["shape", "first"], "merged"),
        op("ReduceProd", ["merged"], "product"),
        op("Gather", ["shape", "rest"], "kept"),
        op(
            "Concat",
            [str(name) for name in rng.permutation([pick(rng, ["product", "inferred"]), "kept"])],
            "new",
            axis=0,
        ),
        op("Transpose", ["x"], "turned", perm=[int(axis) for axis in rng.permutation(4)]),
        op("Reshape", ["turned", "new"], "y"),
    ]
    return numbers(rng, 1, 4, 4), range(4), nodes, constants


def einsum(rng):
    equation = pick(
        rng,
        [
            "abc,abc->",
            "abc,dbc->da",
            "abc,cde->edab",
            "...i,...j->...ij",
            "aab,bcc",
            "abc,ade,afg->gb",
            "iij->j",
            "cba",
        ],
    )
    nodes = [op("Einsum", ["x"] * (equation.count(",") + 1), "y", equation=equation)]
    return numbers(rng, 1, 4, 1) * 3, range(3), nodes, {}


def searching(rng):
    attributes = {"axis": int(rng.integers(-3, 3)), "keepdims": int(rng.integers(2))}
    nodes = [
        op("Round", ["x"], "ties"),
        op(pick(rng, ["ArgMax", "ArgMin"]), ["ties"], "y", select_last_index=int(rng.integers(2)), **attributes),
    ]
    return numbers(rng, 1, 6, 3), range(3), nodes, {}


FAMILIES = [convolution, transposed_convolution, pooling, slicing, padding, resizing, reshaping, einsum, searching]


def check(family, seed):
    rng = np.random.default_rng(seed)
    shape, open_axes, nodes, constants = family(rng)
    inputs = {"x": f32(eighths(rng, *shape))}
    named = [f"n{axis}" if axis in open_axes else size for axis, size in enumerate(shape)]
    model = assemble(nodes, {"x": named}, constants, opset=22)
    expected = run_oracle(model.SerializeToString(), inputs)
    for dims in ({}, {name: (1, 20) for name in named if isinstance(name, str)}):
        assert_outputs(import_model(model, inputs, dims).outputs, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("seed", [*range(30), *(pytest.param(n, marks=pytest.mark.full) for n in range(30, 400))])
@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, seed):
    check(family, seed)
