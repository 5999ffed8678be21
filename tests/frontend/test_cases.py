"""The pitfalls, their neighbours and the zoo, through the importer and the evaluator alone."""

import onnx
import pytest

from tests.cases.model import write
from tests.cases.neighbours import NEIGHBOURS
from tests.cases.pitfalls import PITFALLS
from tests.cases.zoo.cache import NAMES, Export
from tests.frontend.tool import import_model
from tests.harness.tensors import assert_close, assert_near, read_tensors

CASES = PITFALLS | NEIGHBOURS


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]()
    result = import_model(write(case, tmp_path) / "model.onnx", case.inputs)
    assert_close(result.outputs, [value for _, value in case.outputs])


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_zoo_with_ranges(name):
    folder = Export(name, "dynamic").folder()
    inputs = onnx.load(folder / "model.onnx", load_external_data=False).graph.input
    dims = {size.dim_param: (1, 64) for value in inputs for size in value.type.tensor_type.shape.dim if size.dim_param}
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert len(data_sets) == 2
    for data in data_sets:
        result = import_model(folder / "model.onnx", read_tensors(data, "input"), dims)
        assert_near(result.outputs, read_tensors(data, "output"), 1e-4)
