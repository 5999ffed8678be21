"""The reference of `stair compare` evaluates whatever the importer makes, and agrees with kernels that ONNX's own
expected values have shown to be right."""

import pytest

from tests.conformance import run
from tests.harness.golden import DATA_SET, DEVICE
from tests.harness.tensors import tensor_files

BATCHES = 32


@pytest.mark.parametrize("batch", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, BATCHES))])
def test_compare_passes(stair, batch):
    for name in sorted(run.read_passing() & set(run.SMALL_CASES))[batch::BATCHES]:
        folder = run.DATA / name
        stair("compare", folder / "model.onnx", *tensor_files(folder / DATA_SET, "input"), "--device", DEVICE)
