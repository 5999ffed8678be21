"""Neighbours of the pitfalls of structure and encoding."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.cases.arrays import Rng, eighths, f32, i64
from tests.cases.model import Case, ask_oracle, op
from tests.cases.neighbours.registry import near
from tests.cases.pitfalls import structure as pitfalls


@near(pitfalls.output_is_input_or_initializer)
def outputs_that_are_only_views(rng: Rng) -> Case:
    x = f32(eighths(rng, 3, 4))
    nodes = [
        op("Identity", ["x"], "same"),
        op("Reshape", ["x", "flat"], "reshaped"),
        op("Neg", ["x"], "first"),
        op("Neg", ["x"], "second"),
        op("Identity", ["first"], "third"),
        op("Shape", ["x"], "shape"),
    ]
    outputs = [("same", x), ("reshaped", x.ravel()), ("first", -x), ("second", -x), ("third", -x)]
    return Case(nodes, {"unused": -x, "x": x}, [*outputs, ("shape", i64([3, 4]))], {"flat": i64([-1])})


@near(pitfalls.output_is_input_or_initializer)
def model_without_inputs(_rng: Rng) -> Case:
    fill = numpy_helper.from_array(f32([1.5]))
    nodes = [op("ConstantOfShape", ["shape"], "filled", value=fill), op("Range", ["start", "end", "step"], "range")]
    constants = {"shape": i64([70, 33]), "start": i64(9), "end": i64(-1), "step": i64(-3)}
    return Case(nodes, {}, [("filled", f32(np.full((70, 33), 1.5))), ("range", i64([9, 6, 3, 0]))], constants)


@near(pitfalls.intermediate_is_output, ("Conv",), ("Softmax",), ("LayerNormalization",), ("Concat",))
def every_link_is_an_output(rng: Rng, kind: str) -> Case:
    middle = {
        "Conv": op(kind, ["before", "w"], "middle"),
        "Softmax": op(kind, ["before"], "middle"),
        "LayerNormalization": op(kind, ["before", "gain"], "middle"),
        "Concat": op(kind, ["before", "x", "before"], "middle", axis=1),
    }[kind]
    nodes = [
        op("Relu", ["x"], "before"),
        middle,
        op("Sigmoid", ["middle"], "after"),
        op("Transpose", ["after"], "turned", perm=[0, 2, 3, 1]),
    ]
    constants = {"w": f32(eighths(rng, 8, 3, 3, 3)), "gain": f32(eighths(rng, 9, low=1))}
    inputs = {"x": f32(eighths(rng, 2, 3, 5, 9))}
    return ask_oracle(nodes, inputs, constants, ["turned", "before", "after", "middle"])


@near(pitfalls.external_data_offsets, (np.float16, 1), (np.float32, 4093), (np.int64, 4))
def overlapping_external_weights(rng: Rng, dtype: Any, offset: int) -> Case:
    """Two weights share bytes, start off their alignment, and end where the file does."""
    x, w = rng.integers(-9, 9, (2, 8)).astype(dtype)
    stored = []
    for name, first in (("whole", 0), ("tail", 7)):
        tensor = TensorProto(name=name, dims=[8 - first], data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(w.dtype)
        span = {"location": "my wéights.bin", "offset": offset + first * w.itemsize, "length": w[first:].nbytes}
        for key, value in span.items():
            tensor.external_data.add(key=key, value=str(value))
        stored.append(tensor)
    nodes = [op("Mul", ["x", "whole"], "product"), op("Add", ["product", "tail"], "y")]
    files = {"my wéights.bin": b"\x7f" * offset + w.tobytes()}
    return Case(nodes, {"x": x}, [("y", x * w + w[7])], stored=stored, files=files)


@near(pitfalls.typed_data_fields, (np.int16,), (np.uint16,), (np.uint32,), (np.uint64,), (np.float64,))
def other_typed_fields(_rng: Rng, dtype: Any) -> Case:
    limits = np.finfo(dtype) if dtype is np.float64 else np.iinfo(dtype)
    x, w = np.array([1, 2], dtype), np.array([limits.min, limits.max, 3], dtype)
    stored = [helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(w.dtype), [3], w)]
    return Case([op("Concat", ["x", "w"], "y", axis=0)], {"x": x}, [("y", np.concatenate([x, w]))], stored=stored)


@near(pitfalls.typed_data_fields)
def constant_attributes(rng: Rng) -> Case:
    x = f32(eighths(rng, 2, 3))
    nodes = [
        op("Constant", [], "scale", value_float=1.5),
        op("Constant", [], "shift", value_floats=[1.0, -2.0, 4.0]),
        op("Constant", [], "shape", value_ints=[3, 2]),
        op("Constant", [], "row", value_int=-1),
        op("Mul", ["x", "scale"], "scaled"),
        op("Add", ["scaled", "shift"], "shifted"),
        op("Reshape", ["shifted", "shape"], "reshaped"),
        op("Gather", ["reshaped", "row"], "y"),
    ]
    return Case(nodes, {"x": x}, [("y", f32(x * 1.5 + [1, -2, 4]).reshape(3, 2)[-1])])


AWKWARD_NAMES = {
    "formats": ["%s%n", "{0}", "$x", "\\u0041"],
    "paths": ["../a", "/b", "c=d", "--check"],
    "long": ["n" * 5000 + end for end in "abcd"],
    "controls": ["a\r\n", "\t", "\x1b[2J", "</script>"],
}


@near(pitfalls.awkward_tensor_names, *[(kind,) for kind in AWKWARD_NAMES])
def names_stay_text(rng: Rng, kind: str) -> Case:
    (a, b, w, y), (first, second, weight) = AWKWARD_NAMES[kind], f32(eighths(rng, 3, 4, 4))
    nodes = [op("Sub", [a, b], "difference", name=a), op("MatMul", ["difference", w], y, name=b)]
    return Case(nodes, {a: first, b: second}, [(y, (first - second) @ weight)], {w: weight})


@near(pitfalls.nested_local_functions)
def default_attributes_and_two_results(rng: Rng) -> Case:
    leaky = op("LeakyRelu", ["x"], "y")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    body, default = [leaky, op("Neg", ["x"], "z")], helper.make_attribute("slope", 0.5)
    pair = helper.make_function("local", "Pair", ["x"], ["y", "z"], body, [helper.make_opsetid("", 17)], [], [default])
    nodes = [op("Pair", ["x"], "z", "y", domain="local"), op("Pair", ["y"], "u", "v", domain="local", slope=3.0)]
    x = f32(eighths(rng, 3, 8))
    outputs = [("z", np.where(x < 0, x / 2, x)), ("u", np.where(x > 0, -3 * x, -x)), ("v", x)]
    return Case(nodes, {"x": x}, outputs, functions=[pair], ir_version=9)
