"""Compiles and runs models through the C libraries, in one long-lived process that is replaced when it crashes.

Starting `stair` and loading LLVM takes longer than a small graph does.
"""

import ctypes
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from tests.harness.tensors import Array

DEVICE_CHECK, HOST = 1, 0
TIMEOUT = 120


class StageError(Exception):
    """Its arguments are the stage that failed, and the message."""


def compile_model(library: ctypes.CDLL, model: Path, options: Sequence[str], artifact: Path) -> None:
    compiler, words = c_void_p(), iter(options)
    library.stair_compiler_error.restype = c_char_p

    def call(name: str, *arguments: Any) -> None:
        encoded = [os.fsencode(a) if isinstance(a, str | Path) else a for a in arguments]
        if getattr(library, f"stair_compiler_{name}")(compiler, *encoded):
            raise StageError("compile", library.stair_compiler_error(compiler).decode())

    def apply(flag: str, words: Iterator[str]) -> None:
        if flag == "-O0":
            call("set_optimization", 0)
        elif flag in ("--arch", "--precision"):
            call(f"set_{flag[2:]}", next(words))
        elif flag == "--set":
            call("set_option", *next(words).split("="))
        elif flag == "--dim":
            name, *bounds = next(words).replace("..", "=").replace(":", "=").split("=")
            call("set_dimension", name, *(c_int64(int(bound)) for bound in bounds))
        else:
            raise StageError("compile", f"{flag} is not an option that random graphs take")

    library.stair_compiler_create(byref(compiler))
    try:
        for flag in words:
            apply(flag, words)
        call("compile", model, artifact)
    finally:
        library.stair_compiler_destroy(compiler)


def run_model(library: ctypes.CDLL, artifact: Path, inputs: Mapping[str, Array]) -> list[Array]:
    library.stair_last_error.restype, library.stair_model_output.restype = c_char_p, c_void_p
    device, model, executor = c_void_p(), c_void_p(), c_void_p()

    def call(name: str, *arguments: Any) -> None:
        if getattr(library, f"stair_{name}")(*arguments):
            raise StageError("run", library.stair_last_error().decode())

    def make_output(index: int) -> Array:
        info, shape = c_void_p(library.stair_model_output(model, index)), POINTER(c_int64)()
        call("executor_output_shape", executor, index, byref(shape), None)
        dtype = helper.tensor_dtype_to_np_dtype(library.stair_tensor_dtype(info))
        output = np.empty([shape[axis] for axis in range(library.stair_tensor_rank(info))], dtype)
        call("executor_set_output", executor, index, c_void_p(output.ctypes.data), c_size_t(output.nbytes), HOST)
        return output

    with ExitStack() as stack:
        for name, handle in ("device", device), ("model", model), ("executor", executor):
            stack.callback(getattr(library, f"stair_{name}_destroy"), handle)
        call("device_create", b"emu", DEVICE_CHECK, byref(device))
        call("model_load", device, os.fsencode(artifact), byref(model))
        call("executor_create", model, byref(executor))
        dense = {name: np.array(value, order="C") for name, value in inputs.items()}
        for name, value in dense.items():
            index, dtype = library.stair_model_find_input(model, name.encode()), value.dtype
            layout = helper.np_dtype_to_tensor_dtype(dtype), value.ndim, (c_int64 * value.ndim)(*value.shape)
            call("executor_set_input", executor, index, *layout, c_void_p(value.ctypes.data), HOST)
        outputs = [make_output(index) for index in range(library.stair_model_output_count(model))]
        call("executor_run", executor)
        return outputs


def serve(build: Path, connection: Connection, log: Path) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    compiler, runtime = (ctypes.CDLL(str(build / "lib" / name)) for name in ("libstair_compiler.so", "libstair.so"))
    while True:
        model, options, inputs = connection.recv()
        try:
            compile_model(compiler, model, options, model.with_suffix(".stair"))
            connection.send(run_model(runtime, model.with_suffix(".stair"), inputs))
        except StageError as error:
            connection.send(error)


class Libraries:
    def __init__(self, build: Path) -> None:
        self.build, self.scratch = build, tempfile.TemporaryDirectory()
        self.server: tuple[BaseProcess, Connection] | None = None

    def __call__(self, model: bytes, options: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]:
        path, log = Path(self.scratch.name, "model.onnx"), Path(self.scratch.name, "log")
        if not self.server:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self.server = context.Process(target=serve, args=(self.build, theirs, log), daemon=True), ours
            self.server[0].start()
            theirs.close()
        process, connection = self.server
        path.write_bytes(model)
        try:
            connection.send((path, options, inputs))
            if not connection.poll(TIMEOUT):
                process.kill()
            answer: list[Array] | StageError = connection.recv()
        except (EOFError, ConnectionError):
            process.join()
            self.server = None
            answer = StageError("crash", f"exited with {process.exitcode}: {log.read_text(errors='replace')[-2000:]}")
        if isinstance(answer, StageError):
            raise StageError(answer.args[0], answer.args[1].replace(f"{self.scratch.name}/", ""))
        return answer
