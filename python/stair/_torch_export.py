"""Takes a module to an ExportedProgram, and that to the `.pt2` file that the compiler reads."""

import copy
import inspect
import operator
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from stair._errors import InputError
from stair._options import bounds


def _open_axes(options: Mapping[str, Any]) -> dict[str, set[int]]:
    """The axes that `shapes` or `dims` give a range, by input. A program's dimensions are called INPUT.AXIS."""
    axes: dict[str, set[int]] = {}
    sizes = {
        f"{name}.{i}": size for name, shape in (options.get("shapes") or {}).items() for i, size in enumerate(shape)
    }
    for dimension, size in {**sizes, **(options.get("dims") or {})}.items():
        name, _, axis = dimension.rpartition(".")
        if axis.isdecimal() and bounds(size)[0] < bounds(size)[1]:
            axes.setdefault(name, set()).add(int(axis))
    return axes


def export(
    module: torch.nn.Module, examples: Any, dynamic_shapes: Any, options: Mapping[str, Any]
) -> torch.export.ExportedProgram:
    if examples is None:
        raise TypeError("a torch.nn.Module needs example inputs: stair.compile(module, (x,))")
    if isinstance(examples, Mapping):
        arguments, keywords = (), dict(examples)
    else:
        arguments, keywords = tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}
    if dynamic_shapes is None and (axes := _open_axes(options)):
        dynamic_shapes = torch.export.ShapesCollection()
        named = inspect.signature(module.forward).bind(*arguments, **keywords).arguments | keywords
        for name in axes:
            if not isinstance(tensor := named.get(name), torch.Tensor) or max(axes[name]) >= tensor.ndim:
                raise InputError(f"the module is given no tensor '{name}' with an axis {max(axes[name])}")
            if any(tensor.shape[axis] < 2 for axis in axes[name]):
                raise InputError(f"the example of '{name}' needs a size of 2 or more on each axis that has a range")
            dynamic_shapes[tensor] = dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC)
    with torch.no_grad():
        return torch.export.export(module, arguments, keywords, dynamic_shapes=dynamic_shapes, strict=False)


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
