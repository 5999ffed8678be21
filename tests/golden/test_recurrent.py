"""LSTM, GRU and RNN with each of their inputs and attributes, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from tests.cases.arrays import f32
from tests.cases.model import op
from tests.harness.golden import MAX_ERROR
from tests.harness.oracle import run_oracle
from tests.harness.tensors import assert_near

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
RNG = np.random.default_rng(9)
RANGES = ["--dim", "steps=1..9", "--dim", "batch=1..40"]


def normal(*shape):
    return f32(RNG.standard_normal(shape) * 0.3)


class Layer:
    def __init__(self, kind, extras="", features=10, units=12, **attributes):
        """`extras` names optional inputs by letter: bias, lengths, hidden and cell states, peepholes."""
        self.directions, self.extras = 1 + (attributes.get("direction") == "bidirectional"), extras
        self.features, self.units, rows = features, units, GATES[kind] * units
        shapes = {"W": (rows, features), "R": (rows, units), "B": (2 * rows,), "P": (3 * units,)}
        names = ["X", "W", "R", *(name if name in extras else "" for name in "BLHCP"[: 5 if kind == "LSTM" else 3])]
        constants = [onnx.numpy_helper.from_array(normal(self.directions, *shapes[n]), n) for n in names if n in shapes]
        state = (1, [self.directions, "batch", units])
        types = {"X": (1, ["steps", "batch", features]), "L": (6, ["batch"]), "H": state, "C": state}
        inputs = [onnx.helper.make_tensor_value_info(name, *types[name]) for name in names if name in types]
        outputs = ["Y", "last_hidden", "last_cell"][: 3 if kind == "LSTM" else 2]
        node = op(kind, names, *outputs, hidden_size=units, **attributes)
        graph = onnx.helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=n) for n in outputs], constants)
        self.model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 20)])

    def inputs(self, steps, batch):
        values = {"X": normal(steps, batch, self.features), "L": RNG.integers(1, steps + 1, batch, dtype=np.int32)}
        values |= {name: normal(self.directions, batch, self.units) for name in "HC"}
        return {value.name: values[value.name] for value in self.model.graph.input}


def near(precision):
    return lambda actual, expected: assert_near(actual, expected, MAX_ERROR[precision])


BOTH = {"direction": "bidirectional"}
LAYERS = {
    "rnn": lambda: Layer("RNN", "BLH", **BOTH, activations=["Relu", "Softsign"]),
    "gru": lambda: Layer("GRU", "BLH", **BOTH),
    "gru_of_pytorch": lambda: Layer("GRU", "BH", direction="reverse", linear_before_reset=1),
    "lstm": lambda: Layer("LSTM", "BLHCP", **BOTH),
    "lstm_coupled": lambda: Layer("LSTM", "B", input_forget=1, clip=0.4),
    "lstm_functions": lambda: Layer(
        "LSTM",
        "C",
        **BOTH,
        activations=["HardSigmoid", "Elu", "ScaledTanh", "Sigmoid", "LeakyRelu", "Affine"],
        activation_alpha=[0.3, 0.7, 1.2, 0.1, 0.9],
        activation_beta=[0.4, 0.8, 0.05],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_one_artifact_takes_any_length_and_batch(agree, name):
    layer = LAYERS[name]()
    agree(layer.model, [layer.inputs(1, 1), layer.inputs(6, 5)], *RANGES, compare=near("f32"))


def test_the_batch_may_come_first(agree):
    layer = Layer("LSTM", "BHC", **BOTH)
    inputs = layer.inputs(4, 3)
    y, *states = run_oracle(layer.model.SerializeToString(), inputs)
    layer.model.graph.node[0].attribute.append(onnx.helper.make_attribute("layout", 1))
    for value in layer.model.graph.input:
        value.type.tensor_type.ClearField("shape")
    swapped = {name: np.ascontiguousarray(value.swapaxes(0, 1)) for name, value in inputs.items()}
    shapes = [f"--shape={name}={'x'.join(map(str, value.shape))}" for name, value in swapped.items()]
    actual = agree.run(agree.compile(layer.model, *shapes), swapped)
    near("f32")(actual, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])


@pytest.mark.parametrize(("arch", "precision", "most"), [("sm_80", "f32", 2), ("sm_90", "f16", 3)])
def test_both_directions_of_a_step_take_one_product_and_one_map(agree, arch, precision, most):
    layer, launches = Layer("LSTM", "B", 64, 64, **BOTH), []
    for steps in (3, 4):
        options = ["--dim", f"steps={steps}", "--dim", "batch=32", "--precision", precision]
        compiled = agree(layer.model, [layer.inputs(steps, 32)], *options, arch=arch, compare=near(precision))
        launches.append(compiled.variant()["launches"])
    assert launches[1] - launches[0] <= most


def test_one_sequence_and_a_large_batch_get_their_own_schedules_and_share_the_weights(agree):
    layer, options = Layer("LSTM", "B", 64, 64), ["--dim", "steps=1..9", "--set", "codegen.cubin=0"]
    sets = [layer.inputs(3, batch) for batch in (1, 5, 200)]
    forked = agree(layer.model, sets, *options, "--dim", "batch=1..512", compare=near("f32")).variant()
    fixed = agree.compile(layer.model, *options, "--dim", "batch=512").variant()
    schedules = {kernel["name"]: kernel["schedule"] for kernel in forked["kernels"]}
    first, *_, last = ({schedules[name].split(".")[0] for name in arm["kernels"]} for arm in forked["arms"])
    assert "reduce" in first
    assert "reduce" not in last
    assert forked["weight_bytes"] == fixed["weight_bytes"]
