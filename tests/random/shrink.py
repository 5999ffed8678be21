"""Shrinks a failing graph to a small one that still fails."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tests.harness.tensors import Array
from tests.random.graph import EXTREME, SETTING, Graph, InvalidGraphError


def fewer_outputs(graph: Graph) -> Iterator[Graph]:
    for name in (name for node in graph.nodes for name in node.output):
        if list(graph.outputs) != [name] and not name.startswith(EXTREME):
            yield replace(graph, outputs=[name])
    if len(graph.outputs) > 1:
        for name in graph.outputs:
            yield replace(graph, outputs=[other for other in graph.outputs if other != name])


def fewer_nodes(graph: Graph) -> Iterator[Graph]:
    """A node gives way to its results: as inputs, or as constants if they may be setting a shape."""
    values = replace(graph, dimension=None).evaluate()
    for node in reversed(graph.nodes):
        if not set(node.output) & set(graph.outputs):
            results = {name: values[name] for name in node.output}
            cut = replace(graph, nodes=[other for other in graph.nodes if other is not node])
            if values[node.output[0]].dtype == np.int64:
                yield replace(cut, constants={**graph.constants, **results})
            else:
                yield replace(cut, inputs={**graph.inputs, **results})


def cropped(graph: Graph, old: int, new: int) -> Graph:
    def crop(name: str, value: Array) -> Array:
        if name.startswith(SETTING):
            return value
        return np.array(value[tuple(slice(new if size == old else None) for size in value.shape)])

    inputs, constants = ({n: crop(n, v) for n, v in leaves.items()} for leaves in (graph.inputs, graph.constants))
    return replace(graph, inputs=inputs, constants=constants)


def smaller_tensors(graph: Graph) -> Iterator[Graph]:
    """Every axis of one size is cropped together. The graph is then often invalid, and is passed over."""
    leaves = {**graph.inputs, **graph.constants}
    sizes = {size for name, value in leaves.items() if not name.startswith(SETTING) for size in value.shape}
    # ONNX Runtime does not check that a window still fits.
    if not any(attribute.name == "kernel_shape" for node in graph.nodes for attribute in node.attribute):
        for old in sorted(sizes - {0, 1, graph.dimension and graph.dimension.marker}, reverse=True):
            yield from (cropped(graph, old, new) for new in sorted({1, (old + 1) // 2}))


def simpler_graphs(graph: Graph) -> Iterator[Graph]:
    if graph.dimension:
        yield replace(graph, dimension=None)
    if graph.control is not None:
        yield replace(graph, control=None)
    for setting in graph.settings:
        yield replace(graph, settings=[other for other in graph.settings if other != setting])
    yield from fewer_outputs(graph)
    yield from fewer_nodes(graph)
    if graph.mode != "f32":
        yield replace(graph, mode="f32")
    yield from smaller_tensors(graph)


def shrink(graph: Graph, still_fails: Callable[[Graph], bool]) -> Graph:
    while True:
        for candidate in map(Graph.pruned, simpler_graphs(graph)):
            with suppress(InvalidGraphError):
                candidate.evaluate()
                replace(candidate, dimension=None).evaluate()
                if still_fails(candidate):
                    graph = candidate
                    break
        else:
            return graph
