"""Kernels from compilers that are proven on GPUs give NumPy's answers, on the emulator and on a GPU."""

import shutil
import subprocess
import sys

import pytest

from tests.calibration.cases import case_names, cases_folder
from tests.calibration.driver import device_under_test
from tests.calibration.runner import describe, run_case
from tests.harness.command import ROOT

# A correct kernel raises no alarm in any order, and the plain routines agree with the vector ones.
SETTINGS = [{"check": 0}, {"check": 1}, {"check": 1, "seed": 1}, {"check": 1, "seed": 2, "vectors": 0}]


@pytest.mark.parametrize("name", case_names())
def test_kernel(name):
    driver, folder = device_under_test(), cases_folder() / name
    if driver.emulated:
        for settings in SETTINGS:
            run_case(driver, folder, **settings)
        return
    target, gpu = describe(folder)["target"], driver.architecture()
    wanted = int(target.removeprefix("sm_").removesuffix("a"))
    if gpu < wanted or (target.endswith("a") and gpu != wanted):
        pytest.skip(f"sm_{gpu} cannot run {target}")
    run_apart(folder)


def run_apart(folder):
    """A fault on a GPU spoils the whole process, and a kernel that hangs can only be killed with it."""
    command = [sys.executable, "-m", "tests.calibration.runner", str(folder)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 0, result.stderr[-2000:]


def test_a_case_runs_apart(tmp_path):
    folder = shutil.copytree(cases_folder() / "sm80_softmax_f32", tmp_path / "case")
    run_apart(folder)
    answer = folder / "out_ptr.expected.bin"
    answer.write_bytes(bytes(4) + answer.read_bytes()[4:])
    with pytest.raises(AssertionError, match="1 of 4000 elements are wrong"):
        run_apart(folder)
