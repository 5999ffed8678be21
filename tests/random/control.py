"""Moves runs of a graph's nodes into branches and loops that change no result."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from random import Random

import onnx
from onnx import helper

from tests.cases.model import op

# An input that is true, which the compiler cannot know.
YES = "yes"
LOOP_VALUES = {"step": onnx.TensorProto.INT64, "go": onnx.TensorProto.BOOL, "again": onnx.TensorProto.BOOL}


def tensors(names: Sequence[str], element_type: int) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(name, element_type, None) for name in names]


def in_branch(run: Sequence[onnx.NodeProto], results: Sequence[str], real: int, tag: str) -> list[onnx.NodeProto]:
    negated = [op("Neg", [name], name + tag) for name in results]
    right = helper.make_graph(run, "right", [], tensors(results, real))
    wrong = helper.make_graph([*run, *negated], "wrong", [], tensors([name + tag for name in results], real))
    return [op("If", [YES], *results, then_branch=right, else_branch=wrong)]


def in_loop(run: Sequence[onnx.NodeProto], results: Sequence[str], real: int, tag: str) -> list[onnx.NodeProto]:
    """Stacks each result twice, and takes the second."""
    stacks = [name + tag for name in results]
    step, go, again = (helper.make_tensor_value_info(name + tag, kind, []) for name, kind in LOOP_VALUES.items())
    nodes = [*run, op("Identity", [go.name], again.name)]
    body = helper.make_graph(nodes, "body", [step, go], [again, *tensors(results, real)])
    return [
        op("Constant", [], "one" + tag, value_int=1),
        op("Constant", [], "two" + tag, value_int=2),
        op("Loop", ["two" + tag, ""], *stacks, body=body),
        *(op("Gather", [stack, "one" + tag], name) for stack, name in zip(stacks, results, strict=True)),
    ]


def with_control(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], is_real: Callable[[str], bool], real: int, seed: int
) -> list[onnx.NodeProto]:
    """Cuts the nodes into runs, and wraps some of those whose results are all of the element type `real`."""
    rng = Random(seed)
    cuts = sorted({0, len(nodes), *(rng.randint(0, len(nodes)) for _ in range(4))})
    wrapped: list[onnx.NodeProto] = []
    for start, end in pairwise(cuts):
        run, wanted = nodes[start:end], {*outputs, *(name for node in nodes[end:] for name in node.input)}
        results = [name for node in run for name in node.output if name in wanted]
        wraps = results and all(map(is_real, results)) and rng.random() < 0.6
        wrapped += rng.choice([in_branch, in_loop])(run, results, real, f"_{start}") if wraps else run
    return wrapped
