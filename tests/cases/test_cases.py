"""The hand-written cases are valid ONNX, and another implementation agrees with their answers."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.cases.model import write
from tests.cases.neighbours import NEIGHBOURS
from tests.cases.pitfalls import PITFALLS
from tests.harness.oracle import run_oracle
from tests.harness.tensors import assert_close, assert_equal, assert_near

CASES = PITFALLS | NEIGHBOURS


@pytest.mark.parametrize("name", CASES)
def test_a_second_source_agrees(name, tmp_path):
    case = CASES[name]()
    model = write(case, tmp_path) / "model.onnx"
    onnx.checker.check_model(model, full_check=True)
    if "layer_norm_of_offset_rows" in name:  # ONNX Runtime's own kernel falls into this pitfall
        answers = ReferenceEvaluator(str(model)).run(None, case.inputs)
    else:
        answers = run_oracle(model, case.inputs)
    assert_close(answers, [value for _, value in case.outputs])


def test_every_pitfall_has_neighbours():
    assert len(PITFALLS) == 22
    assert {name.split("-")[0] for name in NEIGHBOURS} == set(PITFALLS)


ONES = np.ones(4, np.float32)


@pytest.mark.parametrize("compare", [assert_close, assert_equal, lambda a, b: assert_near(a, b, 1e-2)])
@pytest.mark.parametrize(
    "wrong", [[], [ONES, ONES], [ONES[:1]], [ONES.astype(np.float16)], [ONES * 1.1], [ONES * np.nan], [ONES * np.inf]]
)
def test_comparisons_can_fail(compare, wrong):
    compare([ONES], [ONES])
    with pytest.raises(AssertionError):
        compare(wrong, [ONES])
