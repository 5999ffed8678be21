"""Writes an ExportedProgram as the `.pt2` file that the compiler reads, leaving the caller's as it was."""

import copy
import operator
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch


def _whole(weights: Mapping[str, Any]) -> dict[str, Any]:
    """torch.export.save writes storages, and warns that it may be wrong about a tensor that is not all of its own."""

    def whole(value: Any) -> Any:
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout is not torch.strided:
            return value
        if value.is_contiguous() and value.nbytes == value.untyped_storage().nbytes():
            return value
        dense = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return torch.nn.Parameter(dense, value.requires_grad) if type(value) is torch.nn.Parameter else dense

    return {name: whole(value) for name, value in weights.items()}


@contextmanager
def _sums_spelt_out(root: torch.fx.GraphModule) -> Iterator[None]:
    """torch.export traces a sum of sizes, such as a cache's length, as `sym_sum`, and then cannot save that."""
    graphs = [module.graph for module in root.modules() if isinstance(module, torch.fx.GraphModule)]
    with ExitStack() as undo:
        for graph in graphs:
            for node in graph.find_nodes(op="call_function", target=torch.sym_sum):
                terms = node.args[0] if isinstance(node.args[0], list | tuple) else node.args
                total: Any = 0
                value: Any = 0
                for term in terms:
                    value += term.meta["val"] if isinstance(term, torch.fx.Node) else term
                    if isinstance(value, int):
                        total = value
                        continue
                    with graph.inserting_before(node):
                        total = graph.call_function(operator.add, (total, term))
                    total.meta = {**node.meta, "val": value}
                    undo.callback(graph.erase_node, total)
                undo.callback(setattr, node, "target", node.target)
                undo.callback(setattr, node, "args", node.args)
                node.target, node.args = operator.add, (total, 0)
        yield


def save(program: torch.export.ExportedProgram, path: Path) -> None:
    # The compiler reads neither the examples nor the nesting of inputs and outputs, and saving either can fail on
    # classes that were not registered for it.
    bare = copy.copy(program)
    bare._example_inputs, bare._module_call_graph = None, []
    bare._state_dict, bare._constants = _whole(program.state_dict), _whole(program.constants)
    with _sums_spelt_out(program.graph_module), path.open("wb") as file:
        torch.export.save(bare, file)
