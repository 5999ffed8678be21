"""Compiles a random graph, optimised and not, and compares both with ONNX Runtime."""

import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.cases.model import write
from tests.harness.command import CommandError, Stair
from tests.harness.golden import DATA_SET, VERIFY_EACH_PASS, Compiled, precision_options
from tests.harness.tensors import Array, assert_same_types
from tests.random.graph import MODES, Graph

LOWERINGS = {"optimised": [], "-O0": ["-O0"]}


@dataclass(frozen=True)
class Failure:
    lowering: str
    stage: str  # compile, run or compare
    message: str


def compile_options(graph: Graph, lowering: str) -> list[str]:
    return ["--arch", graph.arch, *precision_options(MODES[graph.mode].option or "f32"), *LOWERINGS[lowering]]


def compare(graph: Graph, actual: Sequence[Array], expected: Sequence[Array], tolerances: Sequence[float]) -> None:
    assert_same_types(actual, expected)
    for name, got, wanted, tolerance in zip(graph.outputs, actual, expected, tolerances, strict=True):
        distance = np.nan_to_num(np.abs(got.astype(np.float64) - wanted.astype(np.float64)), nan=np.inf)
        if wrong := np.count_nonzero(distance > tolerance):
            worst = tuple(map(int, np.unravel_index(np.argmax(distance), got.shape)))
            raise AssertionError(
                f"{wrong} of {got.size} elements of {name} are off by more than {tolerance:.1e}; "
                f"{list(worst)} is {got[worst]}, not {wanted[worst]}"
            )


def find_failure(
    stair: Stair, graph: Graph, lowerings: Sequence[str] = tuple(LOWERINGS), options: Sequence[str] = ()
) -> Failure | None:
    values = graph.evaluate()
    case, tolerances = graph.to_case(values), graph.tolerances(values)
    with tempfile.TemporaryDirectory() as scratch:
        folder = write(case, Path(scratch))
        artifact = folder / "model.stair"
        for lowering in lowerings:
            stage = "compile"
            try:
                arguments = [*compile_options(graph, lowering), *VERIFY_EACH_PASS, *options, "-o", artifact]
                stair("compile", folder / "model.onnx", *arguments, timeout=120)
                stage = "run"
                outputs = Compiled(stair, artifact).run(folder / DATA_SET)
                stage = "compare"
                compare(graph, outputs, [value for _, value in case.outputs], tolerances)
            except (AssertionError, subprocess.TimeoutExpired) as error:
                message = str(error).partition("\n")[2] if isinstance(error, CommandError) else str(error)
                return Failure(lowering, stage, message.replace(f"{scratch}/", "").strip())
    return None
