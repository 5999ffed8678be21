"""A small ONNX model with its inputs and expected outputs, and how it is written in the model-zoo layout."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.harness.golden import DATA_SET
from tests.harness.oracle import run_oracle
from tests.harness.tensors import Array, write_tensors


@dataclass
class Case:
    """A graph, the values fed to it and the values it must produce."""

    nodes: list[onnx.NodeProto]
    inputs: dict[str, Array]
    outputs: list[tuple[str, Array]]
    constants: dict[str, Array] = field(default_factory=dict)
    opset: int = 17
    ir_version: int = 8
    stored: list[TensorProto] = field(default_factory=list)  # pre-encoded constants
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # written beside the model


def op(kind: str, inputs: Sequence[str], *outputs: str, **attributes: Any) -> onnx.NodeProto:
    """Make one node."""
    return helper.make_node(kind, inputs, outputs, **attributes)


def describe(name: str, value: Array) -> onnx.ValueInfoProto:
    """Declare a tensor with the static shape and type of `value`."""
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element_type, value.shape)


def to_model(spec: Case) -> onnx.ModelProto:
    """Assemble the model of one case."""
    constants = [numpy_helper.from_array(v, n) for n, v in spec.constants.items()]
    graph = helper.make_graph(
        spec.nodes,
        "case",
        [describe(n, v) for n, v in spec.inputs.items()],
        [describe(n, v) for n, v in spec.outputs],
        constants + spec.stored,
    )
    versions = {"": spec.opset} | {function.domain: 1 for function in spec.functions}
    return helper.make_model(
        graph,
        ir_version=spec.ir_version,
        opset_imports=[helper.make_opsetid(d, v) for d, v in versions.items()],
        functions=spec.functions,
    )


def write(spec: Case, folder: Path) -> Path:
    """Write one case in the model-zoo layout, and return its folder."""
    write_tensors(folder / DATA_SET, "input", spec.inputs.items())
    write_tensors(folder / DATA_SET, "output", spec.outputs)
    (folder / "model.onnx").write_bytes(to_model(spec).SerializeToString())
    for name, content in spec.files.items():
        (folder / name).write_bytes(content)
    return folder


def ask_oracle(
    nodes: Sequence[onnx.NodeProto],
    inputs: dict[str, Array],
    constants: dict[str, Array] | None = None,
    outputs: Sequence[str] = ("y",),
    opset: int = 20,
) -> Case:
    """Make the case whose expected outputs are ONNX Runtime's."""
    spec = Case(list(nodes), inputs, [], constants or {}, opset, ir_version=10)
    model = to_model(spec)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    spec.outputs = list(zip(outputs, run_oracle(model.SerializeToString(), inputs), strict=True))
    return spec
