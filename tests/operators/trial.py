"""Lays out a model with a ranged batch, and the answers of an independent implementation, for `stair test`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.harness.golden import DEVICE, ON_EMULATOR
from tests.harness.oracle import run_oracle
from tests.harness.tensors import Array, write_tensors

QUICK = ["--device", DEVICE, "--set", "codegen.cubin=0", *(["--check"] if ON_EMULATOR else [])]


def by_runtime(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Array]:
    return run_oracle(model.SerializeToString(), inputs)


def by_reference(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Array]:
    return list(ReferenceEvaluator(model).run(None, inputs))


@dataclass
class Trial:
    """One node. It reads the inputs and constants in the order of `operands`, or else in their own."""

    kind: str
    inputs: dict[str, Array]
    attributes: dict[str, object] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    operands: Sequence[str] = ()
    outputs: Sequence[str] = ("y",)
    opset: int = 22
    oracle: Callable[[onnx.ModelProto, dict[str, Array]], list[Array]] = by_runtime

    def model(self, other: "Trial") -> onnx.ModelProto:
        """Each axis whose size differs in `other` is the dimension n."""
        domain, _, kind = self.kind.rpartition(".")
        operands = self.operands or [*self.inputs, *self.constants]
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(value.dtype),
                [a if a == b else "n" for a, b in zip(value.shape, other.inputs[name].shape, strict=True)],
            )
            for name, value in self.inputs.items()
        ]
        graph = helper.make_graph(
            [helper.make_node(kind, operands, self.outputs, domain=domain, **self.attributes)],
            "trial",
            inputs,
            [onnx.ValueInfoProto(name=name) for name in self.outputs],
            [numpy_helper.from_array(value, name) for name, value in self.constants.items()],
        )
        versions = {"": self.opset} | ({domain: 5 if domain == "ai.onnx.ml" else 1} if domain else {})
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid(*v) for v in versions.items()]
        )


def write_trials(folder: Path, trials: Sequence[Trial]) -> None:
    model = trials[0].model(trials[-1])
    for number, trial in enumerate(trials):
        data_set = folder / f"test_data_set_{number}"
        write_tensors(data_set, "input", trial.inputs.items())
        write_tensors(data_set, "output", zip(trial.outputs, trial.oracle(model, trial.inputs), strict=True))
    onnx.save(model, folder / "model.onnx")
