"""Moves runs of a graph's nodes into branches and loops that change no result."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from random import Random

import onnx
from onnx import helper

from tests.cases.model import op

# An input that is true, which the compiler cannot know.
YES = "yes"


def body(nodes: Sequence[onnx.NodeProto], inputs: Sequence[str], outputs: Sequence[str]) -> onnx.GraphProto:
    taken, given = ([onnx.ValueInfoProto(name=name) for name in names] for names in (inputs, outputs))
    return helper.make_graph(nodes, "body", taken, given)


def in_branch(run: Sequence[onnx.NodeProto], results: Sequence[str], tag: str) -> list[onnx.NodeProto]:
    negated = [op("Neg", [name], name + tag) for name in results]
    wrong = body([*run, *negated], [], [name + tag for name in results])
    return [op("If", [YES], *results, then_branch=body(run, [], results), else_branch=wrong)]


def in_loop(run: Sequence[onnx.NodeProto], results: Sequence[str], tag: str) -> list[onnx.NodeProto]:
    """Stacks each result twice, and takes the second."""
    stacks, go = [name + tag for name in results], "go" + tag
    return [
        op("Constant", [], "one" + tag, value_int=1),
        op("Constant", [], "two" + tag, value_int=2),
        op("Loop", ["two" + tag, ""], *stacks, body=body(run, ["i" + tag, go], [go, *results])),
        *(op("Gather", [stack, "one" + tag], name) for stack, name in zip(stacks, results, strict=True)),
    ]


def with_control(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], may_leave: Callable[[str], bool], seed: int
) -> list[onnx.NodeProto]:
    """Cuts the nodes into runs, and wraps some of those whose results all `may_leave` a body."""
    rng = Random(seed)
    cuts = sorted({0, len(nodes), *(rng.randint(0, len(nodes)) for _ in range(4))})
    wrapped: list[onnx.NodeProto] = []
    for start, end in pairwise(cuts):
        run, wanted = nodes[start:end], {*outputs, *(name for node in nodes[end:] for name in node.input)}
        results = [name for node in run for name in node.output if name in wanted]
        wraps = results and all(map(may_leave, results)) and rng.random() < 0.6
        wrapped += rng.choice([in_branch, in_loop])(run, results, f"_{start}") if wraps else run
    return wrapped
