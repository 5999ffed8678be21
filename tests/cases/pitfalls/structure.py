"""Pitfalls of a model's structure and encoding: outputs, names, functions and stored weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.cases.arrays import Rng, eighths, f16, f32, i32, i64
from tests.cases.model import Case, op
from tests.cases.pitfalls.registry import case
from tests.harness.tensors import Array


@case
def output_is_input_or_initializer(rng: Rng) -> Case:
    """An output that no node computes still gets its input's or initializer's value."""
    x, state, anchors = eighths(rng, 3, 3, 5, low=1, high=8)
    return Case(
        nodes=[op("Mul", ["x", "anchors"], "y")],
        inputs={"x": f32(x), "state": f32(state)},
        constants={"anchors": f32(anchors)},
        outputs=[
            ("state", f32(state)),
            ("y", f32(x * anchors)),
            ("anchors", f32(anchors)),
            ("x", f32(x)),
        ],
    )


@case
def intermediate_is_output(rng: Rng) -> Case:
    """Values inside a fusable chain are stored unchanged if they are also outputs."""
    x, w, bias = eighths(rng, 5, 8), eighths(rng, 8, 12), eighths(rng, 12)
    biased = x @ w + bias
    gate = 1 / (1 + np.exp(-biased))
    return Case(
        nodes=[
            op("MatMul", ["x", "w"], "product"),
            op("Add", ["product", "bias"], "biased"),
            op("Sigmoid", ["biased"], "gate"),
            op("Mul", ["biased", "gate"], "y"),
        ],
        inputs={"x": f32(x)},
        constants={"w": f32(w), "bias": f32(bias)},
        outputs=[
            ("y", f32(biased * gate)),
            ("product", f32(x @ w)),
            ("gate", f32(gate)),
        ],
    )


@case
def external_data_offsets(rng: Rng) -> Case:
    """Each weight comes from its own location and offset, aligned or not."""
    x, w = eighths(rng, 3, 6), eighths(rng, 6, 5)
    bias, gain, levels = eighths(rng, 5), eighths(rng, 5, low=1), np.arange(3, 8)

    def external(name: str, value: Array, location: str, **span: int) -> TensorProto:
        tensor = numpy_helper.from_array(value, name)
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, entry in {"location": location, **span}.items():
            tensor.external_data.add(key=key, value=str(entry))
        return tensor

    bytes_of_levels = levels.astype(np.uint8)
    pieces = [f32(bias).tobytes(), bytes_of_levels.tobytes(), f32(w).tobytes()]
    return Case(
        nodes=[
            op("Gemm", ["x", "w", "bias"], "affine"),
            op("Mul", ["affine", "gain"], "scaled"),
            op("Cast", ["levels"], "floor", to=TensorProto.FLOAT),
            op("Add", ["scaled", "floor"], "y"),
        ],
        inputs={"x": f32(x)},
        stored=[
            external("w", f32(w), "packed.bin", offset=89, length=120),
            external("gain", f32(gain), "gain.bin"),
            external("bias", f32(bias), "packed.bin", offset=64, length=20),
            external("levels", bytes_of_levels, "packed.bin", offset=84, length=5),
        ],
        files={
            "packed.bin": b"\x7f" * 64 + b"".join(pieces) + b"\x7f" * 7,
            "gain.bin": f32(gain).tobytes(),
        },
        outputs=[("y", f32((x @ w + bias) * gain + levels))],
    )


@case
def typed_data_fields(rng: Rng) -> Case:
    """Weights outside raw_data load too; int32_data holds float16 as bit patterns."""
    x = eighths(rng, 4)
    weights = {
        "single": f32([0.5, -1.25, 3, 100]),
        "half": f16([1.5, -2.25, 0.125, 48]),
        "signed": np.array([-128, -1, 5, 127], np.int8),
        "unsigned": np.array([0, 200, 255, 7], np.uint8),
        "flags": np.array([True, False, False, True]),
        "word": i32([-70000, 3, -1, 65536]),
    }
    long = i64([-(2**40) - 3, -1, 2**53 + 1, 9])
    nodes = [op("Add", ["n", "long"], "long_sum")]
    outputs = [("long_sum", long + 2)]
    for name, value in weights.items():
        nodes.append(op("Cast", [name], f"{name}_f32", to=TensorProto.FLOAT))
        nodes.append(op("Add", ["x", f"{name}_f32"], f"{name}_sum"))
        outputs.append((f"{name}_sum", f32(x + value)))
    return Case(
        nodes=nodes,
        inputs={"x": f32(x), "n": i64([2, 2, 2, 2])},
        stored=[
            helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(v.dtype), [4], v)
            for name, v in (weights | {"long": long}).items()
        ],
        outputs=outputs,
    )


@case
def awkward_tensor_names(rng: Rng) -> Case:
    """Names are opaque: none collides once sanitised or breaks the generated code."""
    a, b, c, w, bias = eighths(rng, 5, 2, 6, low=0.5, high=4)
    weight, quoted = "größe.权重", 'the "scaled" one\\'
    return Case(
        nodes=[
            op("Sub", ["net/in:0", "net_in_0"], "%r1", name="/net/block.0/Sub"),
            op("Mul", ["%r1", weight], quoted, name="two\nlines */ é"),
            op("Add", [quoted, "Net.In-0"], "0", name=".entry"),
            op("Sub", ["0", "größe.偏置"], "out[0]; {y}", name="0"),
            op("Neg", ["%r1"], "out[0], {y}"),
        ],
        inputs={"net/in:0": f32(a), "net_in_0": f32(b), "Net.In-0": f32(c)},
        constants={weight: f32(w), "größe.偏置": f32(bias)},
        outputs=[
            ("out[0]; {y}", f32((a - b) * w + c - bias)),
            ("out[0], {y}", f32(b - a)),
        ],
    )


@case
def nested_local_functions(rng: Rng) -> Case:
    """Attributes pass through nested calls, and every call has its own local names."""
    x = eighths(rng, 3, 8, low=-4, high=4)

    def forward(node: onnx.NodeProto, name: str, source: str) -> onnx.NodeProto:
        kind = onnx.AttributeProto.FLOAT
        node.attribute.add(name=name, ref_attr_name=source, type=kind)
        return node

    def block(value: Array, leak: float) -> Array:
        return np.asarray(value - 2 * np.where(value < 0, leak * value, value))

    imports = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    inner = [
        forward(op("LeakyRelu", ["x"], "t"), "alpha", "slope"),
        op("Add", ["t", "t"], "y"),
    ]
    outer = [
        forward(op("Twice", ["x"], "t", domain="local"), "slope", "leak"),
        op("Sub", ["x", "t"], "y"),
    ]
    return Case(
        nodes=[
            op("Block", ["x"], "t", domain="local", leak=0.25),
            op("Block", ["t"], "u", domain="local", leak=1.5),
            op("Mul", ["t", "u"], "y"),
        ],
        functions=[
            helper.make_function("local", "Twice", ["x"], ["y"], inner, imports, ["slope"]),
            helper.make_function("local", "Block", ["x"], ["y"], outer, imports, ["leak"]),
        ],
        inputs={"x": f32(x)},
        outputs=[("y", f32(block(x, 0.25) * block(block(x, 0.25), 1.5)))],
    )
