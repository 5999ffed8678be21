"""Compiles and runs models through the Python package, in one long-lived process that is replaced when it crashes.

Starting `stair` and loading LLVM takes longer than a small graph does.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from tests.harness.package import stair
from tests.harness.tensors import Array

TIMEOUT = 120


class StageError(Exception):
    """Its arguments are the stage that failed, and the message."""


def keywords(options: Sequence[str]) -> dict[str, Any]:
    """The command's flags as the package's options."""
    found: dict[str, Any] = {"settings": {}, "dims": {}}
    words = iter(options)
    for flag in words:
        if flag == "-O0":
            found["optimize"] = False
        elif flag in ("--arch", "--precision"):
            found[flag[2:]] = next(words)
        elif flag == "--set":
            key, _, found["settings"][key] = next(words).partition("=")
        elif flag == "--dim":
            name, *bounds = next(words).replace("..", "=").replace(":", "=").split("=")
            found["dims"][name] = tuple(map(int, bounds))
        else:
            raise StageError("compile", f"{flag} is not an option that random graphs take")
    return found


def compile_and_run(model: Path, options: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]:
    stage = "compile"
    try:
        with stair.compile(model, device="emu", check=True, cache=False, **keywords(options)) as compiled:
            stage = "run"
            return list(compiled.run(inputs))
    except stair.Error as error:
        raise StageError(stage, str(error)) from None


def serve(build: Path, connection: Connection, log: Path) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    os.environ["STAIR_BUILD"] = str(build)
    while True:
        try:
            connection.send(compile_and_run(*connection.recv()))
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
