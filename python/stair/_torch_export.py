"""Takes a module to an ExportedProgram, and that to the `.pt2` file that the compiler reads."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch


def export(module: torch.nn.Module, examples: Any, dynamic_shapes: Any) -> torch.export.ExportedProgram:
    if examples is None:
        raise TypeError("a torch.nn.Module needs example inputs: stair.compile(module, (x,))")
    if isinstance(examples, Mapping):
        arguments, keywords = (), dict(examples)
    else:
        arguments, keywords = tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}
    with torch.no_grad():
        return torch.export.export(module, arguments, keywords, dynamic_shapes=dynamic_shapes, strict=False)


def save(program: torch.export.ExportedProgram, path: Path) -> None:
    # The compiler reads neither the examples nor the nesting of inputs and outputs, and saving either can fail on
    # classes that were not registered for it.
    bare = copy.copy(program)
    bare._example_inputs, bare._module_call_graph = None, []
    with path.open("wb") as file:
        torch.export.save(bare, file)
