"""A host function's checks, branches and loops reach the artifact and plan.json."""

from pathlib import Path

import numpy as np
import pytest

from tests.compiler.launcher import launch

HOST = Path(__file__).parent / "inputs" / "host.sir"


@pytest.fixture(scope="module")
def compiled(stair, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    stair("compile", HOST, "-o", folder / "host.stair")
    stair("compile", HOST, "--emit", "ptx", "-o", folder)
    return folder


def run(stair, compiled, x, status=0):
    np.save(compiled / "x.npy", x)
    options = ["--device", "emu", "--check", "-o", compiled]
    return stair("run", compiled / "host.stair", compiled / "x.npy", *options, status=status)


@pytest.mark.parametrize(("size", "doublings"), [(9, 2), (15, 2), (16, 4), (99, 14), (100, 2)])
def test_control_flow(stair, build, compiled, size, doublings):
    x = np.arange(size, dtype=np.int32) + 1
    run(stair, compiled, x)
    np.testing.assert_array_equal(np.load(compiled / "output_0.npy"), x << doublings)
    np.testing.assert_array_equal(launch(build, compiled, "sm_80", [x]), [x << doublings])


@pytest.mark.parametrize("size", [21, 200])
def test_requirement(stair, compiled, size):
    error = run(stair, compiled, np.zeros(size, np.int32), status=1).stderr
    assert f"no multiple of 7, and below 200 (with n = {size})" in error


def test_counts_are_for_the_typical_size(stair, compiled):
    (variant,) = stair.inspect(compiled / "host.stair")["variants"]
    assert variant["launches"] == 6
    assert [source for kernel in variant["kernels"] for source in kernel["sources"]] == ["last", "of all"]
