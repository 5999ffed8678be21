"""The steps that random graphs are made of. Each builds on a floating-point value and returns another."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tests.random.builder import MAX_ELEMENTS, Builder, require

Step = Callable[[Builder, str], str]

# Each step stands here as many times as its weight.
STEPS: list[Step] = []
# Every step that is not listed here is spared empty operands, on which ONNX Runtime is unreliable.
TAKES_EMPTY: set[Step] = set()


def step(weight: int, empty: bool = False) -> Callable[[Step], Step]:
    def register(function: Step) -> Step:
        STEPS.extend([function] * weight)
        if empty:
            TAKES_EMPTY.add(function)
        return function

    return register


def positive(b: Builder, x: str) -> str:
    if np.all(b.values[x] >= 0.25):
        return x
    return b.add("Add", b.add("Mul", x, x), b.tensor([], 1, low=0.5))


@step(8, empty=True)
def unary(b: Builder, x: str) -> str:
    kinds = ["Cos", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Neg", "Relu", "Relu", "Sigmoid", "Sin", "Tanh"]
    kind = b.pick([*kinds, "Abs", "Exp", "Identity", "LeakyRelu", "Log", "Reciprocal", "Sqrt"])
    kind = b.pick(["Atan", "Elu", "Mish", "Softplus", "Softsign"]) if b.chance(0.1) else kind
    if kind == "Gelu":
        return b.add(kind, x, approximate=b.pick(["none", "tanh"]))
    return b.add(kind, positive(b, x) if kind in ("Log", "Reciprocal", "Sqrt") else x)


@step(2, empty=True)
def clip_or_power(b: Builder, x: str) -> str:
    if b.chance(0.5):
        return b.add("Clip", x, b.setting(-0.5, np.float32) if b.chance(0.7) else "", b.setting(1.5, np.float32))
    exponent = b.pick([2, 3, 0.5, -1, 1.5])
    return b.add("Pow", x if exponent in (2, 3) else positive(b, x), b.setting(exponent, np.float32))


@step(14, empty=True)
def binary(b: Builder, x: str) -> str:
    kind, other = b.pick(["Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min"]), b.partner(x)
    left, right = (x, other) if b.chance(0.7) else (other, x)
    return b.add(kind, left, positive(b, right) if kind == "Div" else right)


def condition(b: Builder, x: str) -> str:
    if b.chance(0.1):
        return b.add("IsNaN", x)
    if x not in b.exact and b.chance(0.5):
        return b.leaf(np.asarray(b.rng.random(b.shape(x)[-2:]) < 0.5), b.chance(0.3))
    left = x if x in b.exact else b.partner(x, exact=True)
    return b.add(b.pick(["Equal", "GreaterOrEqual", "LessOrEqual", "Less"]), left, b.partner(left, exact=True))


@step(3, empty=True)
def select(b: Builder, x: str) -> str:
    mask = condition(b, x)
    if b.chance(0.3):
        mask = b.add("And", mask, condition(b, x))
    if b.chance(0.2):
        return b.add("Mul", x, b.add("Cast", mask, to=TensorProto.FLOAT))
    other = b.partner(x)
    return b.add("Where", mask, *((x, other) if b.chance(0.5) else (other, x)))


@step(2)
def through_integers(b: Builder, x: str) -> str:
    if x in b.exact and b.chance(0.5):
        whole = b.add("Cast", x, to=TensorProto.INT64)
    else:
        size = b.add("Gather", b.add("Shape", x), b.setting(-1))
        whole = b.add("Range", b.setting(0), size, b.setting(1))
    whole = b.add(b.pick(["Add", "Sub", "Mul"]), whole, b.setting(b.integer(-3, 3)))
    whole = b.add(b.pick(["Div", "Mod"]), whole, b.setting(b.pick([-4, -3, 2, 5, 8])))
    require(np.all(np.abs(b.values[whole]) <= 256))
    return b.add("Add", x, b.add("Cast", whole, to=TensorProto.FLOAT))


@step(1)
def in_another_type(b: Builder, x: str) -> str:
    """Sums and products of exact values, in a type that holds them."""
    require(b.shape(x))
    x, kind = b.partner(x, exact=True), b.pick([TensorProto.INT32, TensorProto.INT64, TensorProto.DOUBLE])
    require(b.shape(x))
    cast = b.add("Cast", x, to=kind)
    if b.chance(0.5):
        result = b.add("MatMul", cast, b.add("Cast", b.tensor([b.shape(x)[-1], b.size(33)]), to=kind))
    else:
        result = b.add(b.pick(["ReduceSum", "ReduceMin"]), cast, b.setting([b.axis(x) % len(b.shape(x))]))
    result = b.add("Cast", result, to=TensorProto.FLOAT)
    b.exact.discard(result)
    return result


@step(7, empty=True)
def transpose(b: Builder, x: str) -> str:
    require(len(b.shape(x)) >= 2)
    return b.add("Transpose", x, perm=b.rng.permutation(len(b.shape(x))).tolist())


def factors(b: Builder, count: int, rank: int) -> list[int]:
    shape = []
    for _ in range(rank - 1):
        shape.append(b.pick([d for d in range(1, min(count, 200) + 1) if count % d == 0]))
        count //= shape[-1]
    return [int(size) for size in b.rng.permutation([*shape, count])]


@step(7)
def reshape(b: Builder, x: str) -> str:
    """Regroups a run of neighbouring axes."""
    shape = b.shape(x)
    first, last = sorted(b.integer(0, len(shape)) for _ in range(2))
    new = shape[:first] + factors(b, prod(shape[first:last]), b.integer(1, 3)) + shape[last:]
    if b.chance(0.4):
        new[b.integer(first, len(new) - 1)] = -1
    if first and b.chance(0.4):
        return b.add("Reshape", x, b.add("Concat", b.add("Shape", x, end=first), b.setting(new[first:]), axis=0))
    return b.add("Reshape", x, b.setting([0] * first + new[first:] if b.chance(0.3) else new))


@step(3, empty=True)
def change_rank(b: Builder, x: str) -> str:
    shape = b.shape(x)
    if 1 in shape and b.chance(0.6):
        return b.add("Squeeze", x, b.setting([b.pick([i for i, size in enumerate(shape) if size == 1])]))
    if b.chance(0.3):
        return b.add("Flatten", x, axis=b.axis(x))
    return b.add("Unsqueeze", x, b.setting([b.integer(-len(shape) - 1, len(shape))]))


@step(5)
def slice_axis(b: Builder, x: str) -> str:
    axis, stride = b.axis(x), b.pick([1, 1, 1, 2, 3, -1, -2])
    size = b.shape(x)[axis]
    start, end = sorted((b.integer(0, size - 1), b.integer(0, size)), reverse=stride < 0)
    if b.chance(0.5) or (start == end and b.chance(0.8)):
        end = 2**63 - 1 if stride > 0 else -(2**63)
    if start < size and b.chance(0.3):
        start -= size
    return b.add("Slice", x, *(b.setting([value]) for value in (start, end, axis, stride)))


@step(2, empty=True)
def expand(b: Builder, x: str) -> str:
    shape = [b.size(8) if size == 1 else b.pick([1, size]) for size in [*[1] * b.integer(0, 1), *b.shape(x)]]
    require(shape)
    if b.chance(0.3):
        twos = b.add("ConstantOfShape", b.setting(shape), value=helper.make_tensor("", TensorProto.INT32, [1], [2]))
        return b.add("Sub", x, b.add("Cast", twos, to=TensorProto.FLOAT))
    return b.add("Expand", x, b.setting(shape))


@step(2)
def rearrange(b: Builder, x: str) -> str:
    require(b.shape(x))
    if len(b.shape(x)) == 4 and b.chance(0.7):
        if b.shape(x)[1] % 4:
            return b.add("SpaceToDepth", x, blocksize=2)
        return b.add("DepthToSpace", x, blocksize=2, mode=b.pick(["DCR", "CRD"]))
    return b.add("Tile", x, b.setting([b.pick([1, 1, 2, 3]) for _ in b.shape(x)]))


@step(2)
def einsum(b: Builder, x: str) -> str:
    """Any axes are summed or shared, and the result comes in any order."""
    require(b.shape(x))
    sizes = dict(zip("abcdefg", b.shape(x), strict=False))
    left, right = "".join(sizes), [axis for axis in sizes if b.chance(0.6)] + ["n"]
    summed = [axis for axis in right[:-1] if b.chance(0.6)]
    sizes["n"], right = b.size(33), list(b.rng.permutation(right))
    result = b.rng.permutation([axis for axis in sizes if axis not in summed])
    other = b.weights([sizes[axis] for axis in right], prod(sizes[axis] for axis in summed))
    return b.add("Einsum", x, other, equation=f"{left},{''.join(right)}->{''.join(result)}")


@step(2)
def running_sum(b: Builder, x: str) -> str:
    return b.add("CumSum", x, b.setting(b.axis(x)), exclusive=b.integer(0, 1), reverse=b.integer(0, 1))


@step(2)
def top(b: Builder, x: str) -> str:
    """Rounding may swap the positions of two inexact values, but not the sorted values."""
    axis = b.axis(x)
    k, largest = b.setting([b.pick([b.size(b.shape(x)[axis]), b.shape(x)[axis]])]), b.integer(0, 1)
    if x in b.exact and b.chance(0.5):
        positions = b.add_many("TopK", [b.add("Cast", x, to=TensorProto.INT32), k], 2, axis=axis, largest=largest)[1]
        return b.add("GatherElements", x, positions, axis=axis)
    return b.add("Identity", b.add_many("TopK", [x, k], 2, extreme=True, axis=axis, largest=largest)[0])


@step(3)
def scatter(b: Builder, x: str) -> str:
    axis, shape = b.axis(x), b.shape(x)
    reduction = b.pick(["none", "none", "add", "add", "max", "min"])
    if b.chance(0.5):
        count = [size if b.chance(0.9) else b.size(size) for size in shape]
        count[axis] = b.pick([shape[axis], b.size(33)])
        indices = b.indices(count, shape[axis], b.pick([np.int32, np.int64]))
        kind, settings = "ScatterElements", {"axis": axis}
    else:
        depth, points = b.integer(1, len(shape)), [b.size(7) for _ in range(b.integer(0, 2))]
        if b.chance(0.3):
            cuts = tuple(slice(b.integer(0, size - 1), None, b.pick([1, 1, 2, -1])) for size in shape[:depth])
            indices = b.leaf(np.moveaxis(np.indices(shape[:depth]), 0, -1)[cuts].copy(), True)
        else:
            indices = b.indices([*points, depth], shape[:depth])
        kind, settings, count = "ScatterND", {}, [*b.shape(indices)[:-1], *shape[depth:]]
    earlier = [name for name in b.pool if b.shape(name) == count]
    updates = b.pick(earlier) if earlier and b.chance(0.7) else b.tensor(count)
    return b.add(kind, x, indices, updates, reduction=reduction, **settings)


@step(3)
def pad(b: Builder, x: str) -> str:
    mode, shape = b.pick(["constant", "constant", "reflect", "edge"]), b.shape(x)
    require(shape)
    pads = [b.integer(0, min(3, size - 1) if mode == "reflect" else 3) * b.chance(0.4) for size in shape * 2]
    value = [b.setting(b.pick([0, -1.5]), np.float32)] if mode == "constant" else []
    return b.add("Pad", x, b.setting(pads), *value, mode=mode)


@step(4, empty=True)
def concat(b: Builder, x: str) -> str:
    axis, parts = b.axis(x), [x]

    def across(name: str) -> tuple[int, list[int]]:
        return len(b.shape(name)), [size for i, size in enumerate(b.shape(name)) if i != axis % len(b.shape(x))]

    for _ in range(b.integer(1, 2)):
        shape = b.shape(x)
        shape[axis] = b.size(33) * b.chance(0.9)
        part = b.pick([name for name in b.pool if across(name) == across(x)]) if b.chance(0.5) else b.tensor(shape)
        parts.insert(b.integer(0, len(parts)), part)
    return b.add("Concat", *parts, axis=axis)


@step(2)
def split(b: Builder, x: str) -> str:
    axis = b.axis(x)
    size = b.shape(x)[axis]
    cut = size // 2 if b.chance(0.5) else b.integer(0, size)
    first, second = b.add_many("Split", [x, b.setting([cut, size - cut])], 2, axis=axis)
    b.pool.append(first)
    return b.add("Mul", b.add("Sigmoid", first), second) if 2 * cut == size and b.chance(0.5) else second


@step(3)
def gather(b: Builder, x: str) -> str:
    axis, shape = b.axis(x), b.shape(x)
    kind, count = (
        b.pick(["Gather", "Gather", "GatherElements", "GatherND"]),
        [b.size(7) for _ in range(b.integer(0, 2))],
    )
    if kind == "GatherND":
        depth = b.integer(1, len(shape))
        return b.add(kind, x, b.indices([*count, depth], shape[:depth]))
    if kind == "GatherElements":
        count = list(shape)
        count[axis] = b.size(7)
    return b.add(kind, x, b.indices(count, shape[axis], b.pick([np.int32, np.int64])), axis=axis)


@step(1)
def triangle(b: Builder, x: str) -> str:
    require(len(b.shape(x)) >= 2)
    return b.add("Trilu", x, b.setting(b.integer(-2, 2)), upper=b.integer(0, 1))


@step(7, empty=True)
def reduce(b: Builder, x: str) -> str:
    shape = b.shape(x)
    kind = b.pick(["ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"]) if prod(shape) else "ReduceSum"
    axes = sorted({b.axis(x) % len(shape) for _ in range(b.pick([1, 1, 2, 3]))})
    if b.chance(0.4):
        return b.add(b.pick(["Sub", "Mul"]), x, b.add(kind, x, b.setting(axes)))
    return b.add(kind, x, b.setting(axes), keepdims=b.integer(0, 1))


@step(3)
def softmax(b: Builder, x: str) -> str:
    return b.add(b.pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=b.pick([-1, b.axis(x)]))


@step(4)
def normalise(b: Builder, x: str) -> str:
    kind, shape = b.pick(["Layer", "Layer", "RMS", "Instance", "Batch"]) + "Normalization", b.shape(x)
    if kind.startswith(("Layer", "RMS")):
        axis = b.pick([-1, b.axis(x)])
        parameters = [b.tensor(shape[axis:], 0.9) for _ in range(1 + (kind.startswith("Layer") and b.chance(0.7)))]
        return b.add(kind, x, *parameters, axis=axis, epsilon=1 / 64)
    require(len(shape) >= 3)
    parameters = [b.tensor(shape[1:2], 0.9), b.tensor(shape[1:2], 0.9)]
    if kind.startswith("Batch"):
        parameters += [b.tensor(shape[1:2], 0.9), b.tensor(shape[1:2], 0.9, low=0.25)]
    return b.add(kind, x, *parameters, epsilon=1 / 64)


@step(9, empty=True)
def matmul(b: Builder, x: str) -> str:
    shape = b.shape(x)
    require(shape and (prod(shape) or len(shape) == 2))
    earlier = [name for name in b.pool if b.shape(name)[:-2] == shape[:-2] and b.shape(name)[-2:-1] == shape[-1:]]
    if earlier and b.chance(0.5):
        return b.add("MatMul", x, b.pick(earlier))
    batch = [size if b.chance(0.7) else 1 for size in shape[:-2]] if b.chance(0.4) else []
    if len(shape) >= 2 and b.chance(0.15):
        return b.add("MatMul", b.weights([*batch, b.size(), shape[-2]], shape[-2]), x)
    if prod(shape) and b.chance(0.1):
        return b.add("MatMul", x, b.weights(shape[-1:], shape[-1]))
    return b.add("MatMul", x, b.weights([*batch, shape[-1], b.size()], shape[-1]))


@step(4)
def gemm(b: Builder, x: str) -> str:
    x = x if len(b.shape(x)) == 2 else b.add("Flatten", x, axis=b.axis(x))
    turn_a, turn_b, n = b.integer(0, 1), b.integer(0, 1), b.size()
    m, k = b.shape(x)[:: -1 if turn_a else 1]
    operands = [x, b.weights([n, k] if turn_b else [k, n], k)]
    if b.chance(0.7):
        operands.append(b.tensor(b.pick([[], [n], [n], [m, 1], [m, n]])))
    scales = {"alpha": b.pick([1.0, 1.0, -0.75]), "beta": b.pick([1.0, 1.0, 0.5])}
    return b.add("Gemm", *operands, transA=turn_a, transB=turn_b, **scales)


def image(b: Builder, x: str) -> str:
    shape = b.shape(x)
    if len(shape) == 4 or (len(shape) in (3, 5) and b.chance(0.5)):
        return x
    return b.add("Reshape", x, b.setting(factors(b, prod(shape), 4)))


def window(b: Builder, x: str, dilate: bool) -> dict[str, Any]:
    sizes = b.shape(x)[2:]
    kernel = [b.pick([k for k in (1, 2, 3, 3, 5) if k <= size + 2]) for size in sizes]
    dilations = [b.pick([1, 1, 1, 2]) if dilate else 1 for _ in sizes]
    pads = [b.integer(0, k - 1) for k in kernel * 2]
    for i, size in enumerate(sizes):
        require((kernel[i] - 1) * dilations[i] < size + pads[i] + pads[i + len(sizes)])
    return {"kernel_shape": kernel, "strides": [b.pick([1, 1, 2, 3]) for _ in sizes], "pads": pads} | (
        {"dilations": dilations} if dilate else {}
    )


@step(10)
def convolution(b: Builder, x: str) -> str:
    x = image(b, x)
    channels, attributes = b.shape(x)[1], window(b, x, dilate=True)
    group = b.pick([1, 1, channels, b.pick([g for g in (1, 2, 3, 4) if channels % g == 0])])
    filters = b.size(min(MAX_ELEMENTS * channels // b.values[x].size, 130) // group)
    kernel, transposed = attributes["kernel_shape"], b.chance(0.2)
    shape = [channels, filters, *kernel] if transposed else [filters * group, channels // group, *kernel]
    operands = [x, b.weights(shape, channels // group * prod(kernel))]
    if b.chance(0.6):
        operands.append(b.tensor([filters * group], 0.9))
    if transposed:
        attributes["output_padding"] = [b.integer(0, stride - 1) for stride in attributes["strides"]]
    return b.add("ConvTranspose" if transposed else "Conv", *operands, group=group, **attributes)


@step(4)
def pool(b: Builder, x: str) -> str:
    x, kind = image(b, x), b.pick(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool"])
    attributes = {} if kind.startswith("Global") else window(b, x, dilate=False)
    if kind == "AveragePool":
        attributes["count_include_pad"] = b.integer(0, 1)
    return b.add(kind, x, **attributes)


@step(2)
def resize(b: Builder, x: str) -> str:
    shape = b.shape(x)
    require(len(shape) == 4)
    if b.chance(0.5):  # powers of two, so that no rounding decides which neighbour is the nearest
        sizes = [size * b.pick([1, 2, 4]) for size in shape[2:]]
        attributes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        sizes = [b.integer(2, 12) for _ in shape[2:]]
        transformation = b.pick(["half_pixel", "align_corners", "asymmetric"])
        attributes = {"mode": "linear", "coordinate_transformation_mode": transformation}
    return b.add("Resize", x, "", "", b.setting(shape[:2] + sizes), **attributes)
