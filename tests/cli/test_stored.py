"""Artifacts of every format version keep running.

Never make these files again: add a folder for each new version. The expected values are NumPy's. `product` is
relu(x) @ w on small integers, with an open row count, in f16 for sm_80 and sm_90 (which has tensor maps). `control` has
a shape check, a branch, a loop and a cubin.
"""

from pathlib import Path

import numpy as np
import pytest

STORED = Path(__file__).parent / "inputs"


@pytest.mark.parametrize("device", ["emu:sm_80", "emu:sm_90"])
@pytest.mark.parametrize("name", ["version_1_control", "version_1_product"])
def test_stored_artifact(stair, name, device):
    stair("run", STORED / name / "model.stair", STORED / name / "input.npy", "--device", device, "--check", "-o", ".")
    np.testing.assert_array_equal(np.load("output_0.npy"), np.load(STORED / name / "expected.npy"), strict=True)
