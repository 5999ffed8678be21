"""Runs a compiled model in place on PyTorch's tensors, and on its current stream."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from tests.harness.package import stair


class Executor:
    """A model with its own copy of the weights, bound to inputs and to the outputs of its first run."""

    def __init__(self, device: str, artifact: Path, inputs: Sequence[Tensor]) -> None:
        self.model, self.inputs = stair.load(artifact, device), [tensor.contiguous() for tensor in inputs]
        self.outputs: list[Tensor] | None = None

    def __call__(self) -> list[Tensor]:
        self.outputs = list(self.model.run(self.inputs, outputs=self.outputs))
        return self.outputs
