"""Models with nodes of the domain `my`, and their data sets."""

import numpy as np
import onnx

from tests.harness.tensors import write_tensors
from tests.operators.trial import QUICK


def save(folder, graph, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "my": 1]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def check(stair, folder, function, inputs, *options):
    """Runs the folder's model on each of `inputs`, against what `function` makes of it."""
    for number, x in enumerate(inputs):
        write_tensors(folder / f"test_data_set_{number}", "input", [("x", x)])
        write_tensors(folder / f"test_data_set_{number}", "output", [("", value) for value in function(x)])
    stair("test", folder, *QUICK, "--set", "ir.paranoid=1", *options)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)
