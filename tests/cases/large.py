"""Graphs of any number of nodes, each in a shape that strains another part of the compiler."""

from collections.abc import Callable

import numpy as np

from tests.cases.arrays import f32, i64
from tests.cases.model import Case, op
from tests.harness.tensors import Array

SIDE = 8


class Graph:
    """Values are small integers and stay so, which makes the expected outputs exact however long the graph is."""

    def __init__(self) -> None:
        self.x = f32(np.random.default_rng(0).integers(-9, 9, (SIDE, SIDE)))
        self.case = Case([], {"x": self.x}, [], {"one": f32(1), "last": i64([-1])}, opset=18)

    def add(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(self.case.nodes)}"
        self.case.nodes.append(op(kind, inputs, name, **attributes))
        return name

    def constant(self, value: Array) -> str:
        name = f"c{len(self.case.constants)}"
        self.case.constants[name] = value
        return name

    def finish(self, *outputs: tuple[str, Array]) -> Case:
        self.case.outputs = list(outputs)
        return self.case


def chain(count: int) -> Case:
    graph, name = Graph(), "x"
    value = graph.x
    for _ in range(count // 2):
        name, value = graph.add("Sub", graph.add("Abs", name), "one"), abs(value) - 1
    return graph.finish((name, value))


def constant_chain(count: int) -> Case:
    graph = Graph()
    name, value = graph.constant(graph.x), graph.x
    for _ in range(count // 2):
        name, value = graph.add("Sub", graph.add("Abs", name), "one"), abs(value) - 1
    return graph.finish((graph.add("Add", name, "x"), value + graph.x))


def diamonds(count: int) -> Case:
    """Each value is read twice, at different coordinates, so following every path would take exponential time."""
    graph, name = Graph(), "x"
    value = graph.x
    for _ in range(count // 4):
        name = graph.add("Max", graph.add("Transpose", name), graph.add("Sub", graph.add("Neg", name), "one"))
        value = np.maximum(value.T, -value - 1)
    return graph.finish((name, value))


def views(count: int) -> Case:
    """Reshapes and transposes that never cancel."""
    graph, name = Graph(), "x"
    name, value = graph.add("Slice", "x", *(graph.constant(i64(v)) for v in ([0, 0], [5, 6]))), graph.x[:5, :6]
    shapes = [(graph.constant(i64(shape)), shape) for shape in ((2, 15), (3, 10), (5, 6))]
    for i in range(count // 2):
        constant, shape = shapes[i % 3]
        name, value = graph.add("Transpose", graph.add("Reshape", name, constant)), value.reshape(shape).T
    return graph.finish((name, value))


def outputs(count: int) -> Case:
    graph, name, results = Graph(), "x", []
    for i in range(count):
        name = graph.add("Add", name, "one")
        results.append((name, graph.x + i + 1))
    return graph.finish(*results)


def products(graph: Graph, count: int) -> list[tuple[str, Array]]:
    shift = f32(np.roll(np.eye(SIDE), 1, 1))
    weights, results = graph.constant(shift), [("x", graph.x)]
    for _ in range(count):
        results.append((graph.add("MatMul", results[-1][0], weights), results[-1][1] @ shift))
    return results


def live_values(count: int) -> Case:
    """Nothing is used until everything has been made, as in a deep U-Net or a backward pass."""
    graph = Graph()
    *rest, (name, value) = products(graph, count // 2)
    for other, other_value in reversed(rest):
        name, value = graph.add("Sub", other, name), other_value - value
    return graph.finish((name, value))


def wide_concat(count: int) -> Case:
    graph = Graph()
    names, values = zip(*products(graph, count), strict=True)
    return graph.finish((graph.add("Concat", *names, axis=0), np.concatenate(values)))


def distinct_kernels(count: int) -> Case:
    """Every twenty nodes make a kernel with a constant of its own."""
    graph, name = Graph(), "x"
    value, first = graph.x, graph.constant(i64([0]))
    for i in range(count // 20):
        name, value = graph.add("Add", name, graph.constant(f32(i))), value + i
        for _ in range(17):
            name, value = graph.add("Sub", "one", name), 1 - value
        name = graph.add("Sub", graph.add("ReduceMax", name, first if i % 2 else "last"), name)
        value = value.max(0 if i % 2 else -1, keepdims=True) - value
    return graph.finish((name, value))


GRAPHS: dict[str, Callable[[int], Case]] = {
    build.__name__: build
    for build in (chain, constant_chain, diamonds, views, outputs, live_values, wide_concat, distinct_kernels)
}
