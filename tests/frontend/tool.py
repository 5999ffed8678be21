"""Drives `import_tool`, which imports a model and runs it on the graph evaluator."""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from tests.harness.command import build_folder
from tests.harness.tensors import Array


class RefusedError(Exception):
    """The importer, or a requirement that it recorded, turned the model down."""


@dataclass
class Imported:
    text: str
    outputs: list[Array]

    def lines(self, op: str) -> list[str]:
        """The nodes of one op in the printed graph."""
        return [line for line in self.text.splitlines() if re.match(rf"\s*(%\S+ = )?{op}\b", line)]


def call(*arguments: object) -> str:
    tool = build_folder() / "tests" / "frontend" / "import_tool"
    result = subprocess.run(
        [tool, *map(str, arguments)], capture_output=True, errors="replace", check=False, timeout=300
    )
    assert result.returncode in (0, 1), f"status {result.returncode}: {result.stderr}"
    assert "internal error" not in result.stderr, result.stderr
    if result.returncode:
        raise RefusedError(result.stderr)
    return result.stdout


def _describe(flag: str, tensors: Iterable[tuple[str, Array]], folder: Path) -> list[object]:
    arguments: list[object] = []
    for position, (name, value) in enumerate(tensors):
        path = folder / f"{flag}{position}"
        path.write_bytes(value.tobytes())
        arguments += [flag, name, helper.np_dtype_to_tensor_dtype(value.dtype), ",".join(map(str, value.shape)), path]
    return arguments


def _read_output(path: Path) -> Array:
    dtype, *shape = map(int, path.with_suffix(".type").read_text().split())
    return np.frombuffer(path.read_bytes(), helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)


def import_model(
    model: Path | onnx.ModelProto | bytes,
    inputs: Mapping[str, Array] | Sequence[Array] | None = None,
    dims: Mapping[str, tuple[int, int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    bind: Mapping[str, Array] | None = None,
) -> Imported:
    """Import a model, and run it if there are `inputs`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = model if isinstance(model, Path) else folder / "model.onnx"
        if not isinstance(model, Path):
            path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        arguments = _describe("--bind", (bind or {}).items(), folder)
        for dimension, (low, high) in (dims or {}).items():
            arguments += ["--dim", dimension, low, high]
        for input_name, shape in (shapes or {}).items():
            arguments += ["--shape", input_name, 0, ",".join(map(str, shape)), ""]
        if inputs is not None:
            named = inputs.items() if isinstance(inputs, Mapping) else [("", value) for value in inputs]
            arguments += [*_describe("--example", named, folder), "--run", folder]
        text = call(path, *arguments)
        return Imported(text, [_read_output(folder / str(n)) for n in range(len(list(folder.glob("*.type"))))])


def assert_outputs(actual: Sequence[Array], expected: Sequence[Array], rtol: float = 1e-5, atol: float = 1e-6) -> None:
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol=rtol, atol=atol)
