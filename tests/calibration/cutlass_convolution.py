"""Runs CUTLASS's convolution for a pair of blocks, which loads windows in im2col mode, and compares it with NumPy."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np

from tests.calibration.case import RTOL, convert, draw
from tests.calibration.cutlass_launch import Kernel, compile_kernel
from tests.calibration.driver import Driver
from tests.calibration.nvcc_cases import Convolution, unfold
from tests.calibration.runner import numbers, require_close

FILTERS = 136
# Their tiles cross rows and images, and the last pair's second block has no pixels.
CONVOLUTIONS = {
    "same": Convolution((3, 9, 11, 128), (3, 3), (1, 1), (1, 1), (1, 1), (1, 1), 1, 128),
    "strided": Convolution((5, 17, 23, 64), (3, 2), (2, 0), (1, 2), (2, 3), (2, 1), 1, 64),
}


def compiled() -> Path:
    return compile_kernel(Path(__file__).with_suffix(".cu"), "sm100_convolution", 100, {})


def run_convolution(driver: Driver, name: str, ptx: str | None = None, **settings: object) -> list[dict[str, Any]]:
    """Runs the kernel, or `ptx` in its place. Returns the emulator's counts if `stats` is set."""
    rng, c = np.random.default_rng(0), CONVOLUTIONS[name]
    images, filters = draw(rng, "f16", *c.shape), draw(rng, "f16", FILTERS, *c.filter, c.channels)
    windows = unfold(images, c)
    want = windows.reshape(len(windows), -1) @ filters.reshape(FILTERS, -1).T
    sizes = (ctypes.c_int * 16)(*images.shape, *filters.shape, *c.before, *c.after, *c.steps, *c.dilations)
    with driver.context(**{"arch": "sm_100", **settings}):
        kernel, result = Kernel(driver, compiled(), "cutlass_convolution", ptx), driver.allocate(2 * want.size)
        kernel.cluster = (2, 1)
        operands = [driver.upload(convert(values, "f16")[0]) for values in (images, filters)]
        plan = kernel.plan_for(driver.library.cuTensorMapEncodeIm2col, *operands, result, sizes)
        assert plan, "CUTLASS refuses the problem"
        kernel.launch(plan)
        driver.cuStreamSynchronize(None)
        got = numbers(driver.download(result, want.size, "<f2"), "f16")
        require_close(name, got, want.ravel(), atol=filters[0].size * 2.0**-20, rtol=RTOL["f16"] / 2)
        return driver.stats() if driver.emulated and settings.get("stats") else []
