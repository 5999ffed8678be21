"""A random graph, the answers that ONNX Runtime gives for it, and how far from them a right answer may lie."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from unittest import SkipTest

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.cases.model import Case, to_model
from tests.harness.oracle import load_oracle
from tests.harness.tensors import Array
from tests.random.control import YES, with_control

OPSET, IR_VERSION = 23, 11
# Constants named so are exponents, bounds and the like, which no precision may perturb.
SETTING = "setting"
# Values named so are masked scores and the like, which may be huge, not a number, or decided by rounding.
# They are never outputs.
EXTREME = "extreme"
TRIALS, MARGIN = 4, 8


@dataclass(frozen=True)
class Mode:
    """A precision: the model's floating-point type, the compiler's option, and the relative error of one step."""

    dtype: type
    option: str | None
    error: float


MODES = {
    "f32": Mode(np.float32, None, 2**-19),
    "tf32": Mode(np.float32, "tf32", 2**-11),
    "f16": Mode(np.float32, "f16", 2**-11),
    "bf16": Mode(np.float32, "bf16", 2**-8),
    "native_f16": Mode(np.float16, None, 2**-11),
    "native_bf16": Mode(ml_dtypes.bfloat16, None, 2**-8),
}


@dataclass(frozen=True)
class Dimension:
    """A ranged dimension: every axis of an input that has the size `marker`. The graph runs with `size` for it."""

    marker: int
    size: int
    low: int
    high: int
    typical: int

    @property
    def flag(self) -> str:
        return f"n={self.low}..{self.high}:{self.typical}"


def resized(value: Array, old: int, new: int) -> Array:
    """Crops, or repeats, every axis of one size."""
    for axis in np.flatnonzero(np.equal(value.shape, old)):
        value = np.take(value, np.arange(new), axis, mode="wrap")
    return value


class InvalidGraphError(Exception):
    """ONNX Runtime refuses a node, or its result is too large to compare in 16 bits."""


def is_float(value: Array) -> bool:
    return bool(value.dtype == np.float32)


@lru_cache(maxsize=2048)
def load_node(node: bytes, types: tuple[tuple[str, int], ...]) -> Callable[[Mapping[str, Array]], list[Array]]:
    proto = onnx.NodeProto.FromString(node)
    model = to_model(Case([proto], {}, [], opset=OPSET, ir_version=IR_VERSION))
    model.graph.input.extend(helper.make_tensor_value_info(name, kind, None) for name, kind in types)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output)
    return load_oracle(model.SerializeToString())


def run_node(node: onnx.NodeProto, values: Mapping[str, Array]) -> dict[str, Array]:
    # With names by position, equal nodes of different graphs share a session.
    operands = {f"in{i}": values[name] for i, name in enumerate(node.input) if name}
    inputs = [name and f"in{i}" for i, name in enumerate(node.input)]
    outputs = [f"out{i}" for i in range(len(node.output))]
    plain = onnx.NodeProto(op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute)
    types = tuple((name, helper.np_dtype_to_tensor_dtype(value.dtype)) for name, value in operands.items())
    try:
        results = load_node(plain.SerializeToString(), types)(operands)
    except SkipTest:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise InvalidGraphError(f"{node.op_type}: {error}") from error
    return dict(zip(node.output, results, strict=True))


def require_moderate(results: Mapping[str, Array]) -> None:
    checked = [value for name, value in results.items() if is_float(value) and not name.startswith(EXTREME)]
    if not all(np.abs(value).max(initial=0) <= 1000 for value in checked):
        raise InvalidGraphError("a value is too large, or not a number")


@dataclass(frozen=True)
class Graph:
    """Written in f32; the mode says in which type it is compiled."""

    nodes: Sequence[onnx.NodeProto]
    inputs: Mapping[str, Array]
    constants: Mapping[str, Array]
    outputs: Sequence[str]
    mode: str
    arch: str
    settings: Sequence[str] = ()  # for --set
    dimension: Dimension | None = None
    control: int | None = None  # the seed that puts some nodes into branches and loops

    def pruned(self) -> "Graph":
        """Without whatever no output depends on."""
        live, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if live.intersection(node.output):
                live.update(node.input)
                nodes.append(node)
        inputs, constants = ({n: v for n, v in d.items() if n in live} for d in (self.inputs, self.constants))
        ranged = self.dimension and any(self.dimension.marker in value.shape for value in inputs.values())
        dimension = self.dimension if ranged else None
        return replace(self, nodes=nodes[::-1], inputs=inputs, constants=constants, dimension=dimension)

    def narrow(self, value: Array) -> Array:
        with np.errstate(over="ignore"):  # a mask's penalty may become infinite
            return value.astype(MODES[self.mode].dtype) if is_float(value) else value

    def evaluate(self) -> dict[str, Array]:
        """Every value, in f32."""
        values = {n: self.narrow(v).astype(v.dtype) for n, v in {**self.inputs, **self.constants}.items()}
        if self.dimension:
            values |= {n: resized(values[n], self.dimension.marker, self.dimension.size) for n in self.inputs}
        for node in self.nodes:
            results = run_node(node, values)
            require_moderate(results)
            values |= results
        return values

    def tolerances(self, values: Mapping[str, Array], trials: int = TRIALS) -> list[float]:
        """The absolute error allowed in each output.

        A fixed bound would be blind on most graphs and raise false alarms on ill-conditioned ones. So the graph is run
        with every operand disturbed by the mode's rounding error, and the bound is a multiple of what that does.
        """
        rng, error = np.random.default_rng(0), MODES[self.mode].error

        def disturb(name: str, value: Array) -> Array:
            if not is_float(value) or name.startswith(SETTING):
                return value
            # The absolute part stands for approximations of tanh and erf, and for subnormal halves.
            noise = 2 * rng.random(value.shape, np.float32) - 1
            return np.asarray(value + (error * np.abs(np.where(np.isfinite(value), value, 0)) + 2**-22) * noise)

        moved = dict.fromkeys(self.outputs, 0.0)
        for trial in range(1 + trials):
            disturbed = dict(values)
            for node in self.nodes if trial else []:
                if is_float(values[node.output[0]]):  # the generator takes decisions only on exact values
                    disturbed |= run_node(node, {n: disturb(n, disturbed[n]) for n in node.input if n})
            for name in filter(lambda n: is_float(values[n]), self.outputs):
                distance = np.abs(disturbed[name] - values[name]) + error * np.abs(values[name]) / 2 + 2**-22
                moved[name] = max(moved[name], float(np.max(distance, initial=0)))
        return [MARGIN * moved[name] for name in self.outputs]

    def to_case(self, values: Mapping[str, Array]) -> Case:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(MODES[self.mode].dtype))
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in self.nodes]
        for attribute in (a for node in nodes if node.op_type == "Cast" for a in node.attribute):
            attribute.i = element_type if attribute.i == TensorProto.FLOAT else attribute.i
        inputs, constants = ({n: self.narrow(values[n]) for n in names} for names in (self.inputs, self.constants))
        outputs = [(name, self.narrow(values[name])) for name in self.outputs]
        if self.control is not None:
            nodes = with_control(nodes, self.outputs, lambda name: is_float(values[name]), element_type, self.control)
            inputs[YES] = np.array(True)
        return Case(nodes, inputs, outputs, constants, OPSET, IR_VERSION)

    def to_model(self, case: Case) -> onnx.ModelProto:
        model = to_model(case)
        if self.dimension:
            for declared, value in zip(model.graph.input, self.inputs.values(), strict=False):
                for axis in np.flatnonzero(np.equal(value.shape, self.dimension.marker)):
                    declared.type.tensor_type.shape.dim[axis].dim_param = "n"
            for axis in (axis for output in model.graph.output for axis in output.type.tensor_type.shape.dim):
                axis.Clear()
        return model

    def __str__(self) -> str:
        def leaf(kind: str, name: str, value: Array) -> str:
            content = f" = {value.tolist()}" if name.startswith(SETTING) else ""
            return f"{kind} {name}: {value.dtype}{list(value.shape)}{content}"

        lines = [" ".join([f"{self.mode} on {self.arch}", *self.settings, str(self.dimension or "")]).strip()]
        lines += [] if self.control is None else [f"partly in branches and loops, by seed {self.control}"]
        lines += [leaf("input", *item) for item in self.inputs.items()]
        lines += [leaf("constant", *item) for item in self.constants.items()]
        for node in self.nodes:
            arguments = [*node.input, *(f"{a.name}={helper.get_attribute_value(a)}" for a in node.attribute)]
            lines.append(f"{', '.join(node.output)} = {node.op_type}({', '.join(arguments)})")
        return "\n  ".join([*lines, f"return {', '.join(self.outputs)}"])
