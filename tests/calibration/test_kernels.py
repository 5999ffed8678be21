"""Kernels from compilers that are proven on GPUs give NumPy's answers, on the emulator and on a GPU."""

import pytest

from tests.calibration.cases import case_names, cases_folder
from tests.calibration.driver import device_under_test
from tests.calibration.runner import describe, run_case

# A correct kernel raises no alarm in any order, and the plain routines agree with the vector ones.
SETTINGS = [{"check": 0}, {"check": 1}, {"check": 1, "seed": 1}, {"check": 1, "seed": 2, "vectors": 0}]


@pytest.mark.parametrize("name", case_names())
def test_kernel(name):
    driver, folder = device_under_test(), cases_folder() / name
    if not driver.emulated:
        target, gpu = describe(folder)["target"], driver.architecture()
        wanted = int(target.removeprefix("sm_").removesuffix("a"))
        if gpu < wanted or (target.endswith("a") and gpu != wanted):
            pytest.skip(f"sm_{gpu} cannot run {target}")
    for settings in SETTINGS if driver.emulated else [{}]:
        run_case(driver, folder, **settings)
