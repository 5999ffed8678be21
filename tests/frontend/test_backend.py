"""Each of ONNX's own backend tests passes, or is refused for a documented reason. None is ever wrong."""

import json
import re
from pathlib import Path

import onnx
import pytest

from tests.frontend.tool import RefusedError, assert_outputs, import_model
from tests.harness.tensors import read_tensors

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
CASES = sorted(str(model.parent.relative_to(DATA)) for model in DATA.glob("*/*/model.onnx"))
DOCUMENTED = re.compile(
    r"unsupported operator|has the element type \w+, which is not supported|is not declared as a tensor"
    r"|training mode is not supported|it uses opset [1-5],"
)


def import_or_skip(folder):
    model = onnx.load(folder / "model.onnx")
    types = {value.type.tensor_type.elem_type for value in model.graph.input}
    readable = types <= {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}
    inputs = read_tensors(folder / "test_data_set_0", "input") if readable else None
    try:
        return import_model(folder / "model.onnx", inputs)
    except RefusedError as refusal:
        reason = str(refusal)
    assert DOCUMENTED.search(reason), reason
    pytest.skip(reason)


def test_the_wheel_has_the_cases():
    assert len(CASES) > 1800


@pytest.mark.parametrize("name", CASES)
def test_on_the_evaluator(name):
    folder = DATA / name
    result, expected = import_or_skip(folder), read_tensors(folder / "test_data_set_0", "output")
    limits = json.loads((folder / "data.json").read_text()) if (folder / "data.json").exists() else {}
    # The reference rounds every step of a 16-bit operator, and Stair only the last.
    rtol = {"float16": 4e-3, "bfloat16": 2**-6}.get(expected[0].dtype.name, limits.get("rtol", 1e-3))
    assert_outputs(result.outputs, expected, rtol, limits.get("atol", 1e-7))


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_compiled(name, stair):
    import_or_skip(DATA / name)
    stair("test", DATA / name, "--device", "emu", "--check", "--set", "codegen.cubin=0")
