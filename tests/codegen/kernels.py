"""Writes thread-level IR text for tests whose kernels are too long to write out."""

from collections.abc import Sequence
from pathlib import Path

import ml_dtypes
import numpy as np

from tests.harness.command import Stair
from tests.harness.tensors import Array, read_tensors, write_tensors

DTYPES: dict[str, np.dtype[np.generic]] = {
    "bool": np.dtype(np.bool_),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)


class Kernel:
    """One kernel, and a host function that launches it on the model's inputs and outputs."""

    def __init__(self, sm: int, threads: int = 32, blocks: int = 1, settings: str = "") -> None:
        self.sm, self.threads, self.blocks, self.settings = sm, threads, blocks, settings
        self.lines: list[str] = []
        self.buffers: list[tuple[str, str, str]] = []
        self.inputs: list[tuple[str, Array]] = []
        self.always = self.constant("bool", "true")
        self.thread = self.value("thread_id", [], "i32")
        start = self.value("mul", [self.value("block_id", [], "i32"), self.constant("i32", threads)], "i32")
        self.position = self.value("add", [start, self.thread], "i32")

    def statement(self, op: str, operands: Sequence[str] = (), suffix: str = "") -> None:
        self.lines.append(f"{op} {', '.join(operands)} {suffix}")

    def value(self, op: str, operands: Sequence[str], type_: str, suffix: str = "") -> str:
        name = f"%v{len(self.lines)}"
        self.statement(f"{name} = {op}", operands, f": {type_} {suffix}")
        return name

    def constant(self, type_: str, value: object) -> str:
        return self.value("constant", [], type_, f"{{value = {value}}}")

    def extract(self, source: str, type_: str, count: int) -> list[str]:
        return [self.value("extract", [source], type_, f"{{position = {i}}}") for i in range(count)]

    def buffer(self, op: str, dtype: str, lanes: int) -> tuple[str, str, str]:
        """Returns the buffer, and the offset and the type of each thread's part of it."""
        name = f"b{len(self.buffers)}"
        self.buffers.append((name, op, f"{dtype}, [{self.threads * self.blocks * lanes}]"))
        offset = self.value("mul", [self.position, self.constant("i32", lanes)], "i32")
        return f"%{name}", offset, dtype if lanes == 1 else f"vector<{dtype}, {lanes}>"

    def load(self, data: Array, lanes: int = 1, predicate: str | None = None) -> str:
        """Where the predicate fails, each lane is 1."""
        buffer, offset, type_ = self.buffer("input", NAMES[data.dtype], lanes)
        self.inputs.append((buffer[1:], data.ravel()))
        one = self.constant(type_, "true" if data.dtype == bool else 1)
        return self.value("load_global", [predicate or self.always, buffer, offset, one], type_)

    def store(self, value: str, dtype: str, lanes: int = 1) -> None:
        buffer, offset, _ = self.buffer("result", dtype, lanes)
        self.statement("store_global", [self.always, buffer, offset, value])

    def write(self, folder: Path) -> Path:
        parameters = [f"%{name}: buffer<{body}{', constant' * (op == 'input')}>" for name, op, body in self.buffers]
        arguments = ", ".join(f"%{name}" for name, _, _ in self.buffers)
        lines = [
            f"stair.ir 1\nlevel thread\ntarget sm_{self.sm} {{shared_bytes = 65536}}",
            f"kernel tested({', '.join(parameters)}) {{threads = {self.threads}{self.settings}}} {{",
            *self.lines,
            "}\nmain {",
            *(f'%{name} = {op} : buffer<{body}> {{name = "{name}"}}' for name, op, body in self.buffers),
            f'launch {arguments} {{kernel = "tested", blocks = {self.blocks}}}\n}}\n',
        ]
        (folder / "kernel.sir").write_text("\n".join(lines))
        return folder / "kernel.sir"

    def compile(self, stair: Stair, folder: Path, *options: str) -> Path:
        stair("compile", self.write(folder), "-o", folder / "kernel.stair", *options)
        return folder / "kernel.stair"

    def run(self, stair: Stair, folder: Path, *options: str) -> list[Array]:
        artifact = self.compile(stair, folder, *options)
        write_tensors(folder, "input", self.inputs)
        files = [folder / f"input_{i}.pb" for i in range(len(self.inputs))]
        stair("run", artifact, *files, "--device", "emu", "--check", "--format", "pb", "-o", folder)
        return read_tensors(folder, "output")
