"""Small models for the tests of the command."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT


def save_model(path, nodes, inputs, outputs, constants=None):
    """`inputs` maps a name to its element type and shape."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path


def save_difference(path, shape=(2, 3), names=("a", "b", "y"), element=FLOAT):
    """y = a - b, which tells its inputs apart."""
    a, b, y = names
    node = helper.make_node("Sub", [a, b], [y], name="subtract")
    return save_model(path, [node], {a: (element, shape), b: (element, shape)}, [y])


def save_arrays(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return [folder / f"{name}.npy" for name in arrays]


A = np.arange(6, dtype=np.float32).reshape(2, 3) ** 2
B = np.array([[5, -1, 0.5], [2, 8, -3]], np.float32)
