"""The fixtures of the golden tests, which compile into the test's own folder."""

import itertools

import pytest

from tests.cases.model import write
from tests.golden.agreement import Agreement
from tests.harness.golden import DATA_SET, can_run, compile_model
from tests.harness.tensors import assert_close


@pytest.fixture
def compile_for(stair, tmp_path):
    """compile_for(arch, model, *options) compiles, or skips the test if the GPU under test cannot run `arch`."""
    numbers = itertools.count()

    def call(arch, model, *options):
        if not can_run(arch):
            pytest.skip(f"this GPU cannot run {arch}")
        return compile_model(stair, model, tmp_path / f"{next(numbers)}.stair", "--arch", arch, *options)

    return call


@pytest.fixture
def check_case(compile_for, tmp_path):
    """check_case(case, arch, *options) compiles, runs and compares a Case, and returns the variant's description."""
    numbers = itertools.count()

    def call(case, arch, *options, compare=assert_close):
        folder = write(case, tmp_path / f"case_{next(numbers)}")
        compiled = compile_for(arch, folder / "model.onnx", *options)
        compare(compiled.run(folder / DATA_SET), [value for _, value in case.outputs])
        return compiled.variant()

    return call


@pytest.fixture
def agree(compile_for, tmp_path):
    """agree(model, input_sets, *options) compiles once, and compares each run with ONNX Runtime's."""
    return Agreement(compile_for, tmp_path)
