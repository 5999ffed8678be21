"""The variations on each pitfall are right, optimised and not."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.cases.arrays import eighths, f32
from tests.cases.model import Case, op
from tests.cases.neighbours import NEIGHBOURS


@pytest.mark.parametrize(
    "options", [["sm_90"], pytest.param(["sm_80", "-O0"], marks=pytest.mark.full)], ids=["optimised", "O0"]
)
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_neighbour(check_case, name, options):
    check_case(NEIGHBOURS[name](), *options)


def test_a_narrowed_activation_reaches_its_own_maximum(check_case):
    """The product is an output, so it is stored in f32; its maximum must not be rounded up on the way to memory."""
    rng = np.random.default_rng(0)
    x, w = f32(eighths(rng, 40, 16, low=-16, high=16)), f32(eighths(rng, 16, 24, low=-16, high=16))
    nodes = [
        op("MatMul", ["x", "w"], "product"),
        op("ReduceMax", ["product"], "peak", axes=[1]),
        op("Concat", ["product", "product"], "twice", axis=1),
        op("GreaterOrEqual", ["twice", "peak"], "is_peak"),
        op("Cast", ["is_peak"], "chosen", to=TensorProto.FLOAT),
        op("MatMul", ["chosen", "table"], "y"),
    ]
    product, table = x @ w, f32(eighths(rng, 48, 8))
    outputs = [("product", product), ("y", np.tile(product == product.max(1, keepdims=True), 2) @ table)]
    check_case(Case(nodes, {"x": x}, outputs, {"w": w, "table": table}), "sm_80", "--precision", "f16")
