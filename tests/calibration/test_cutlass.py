"""CUTLASS's GEMMs and its convolution give NumPy's answers, on the emulator and on a GPU."""

import itertools
import math
from ctypes import byref, c_uint64, c_void_p
from dataclasses import replace

import numpy as np
import pytest

from tests.calibration.cutlass_convolution import CONVOLUTIONS, run_convolution
from tests.calibration.cutlass_gemm import Gemm, kernel_ptx
from tests.calibration.cutlass_runner import KERNELS, QUICK, looping_shape, run_gemm
from tests.calibration.cutlass_scaled import run_scaled
from tests.calibration.driver import device_under_test, emulator
from tests.calibration.runner import SETTINGS, WrongAnswerError, can_run, run_apart

every_kernel = pytest.mark.parametrize(
    "config",
    [pytest.param(config, id=config.name, marks=() if config in QUICK else pytest.mark.full) for config in KERNELS],
)
quick_kernels = pytest.mark.parametrize("config", QUICK, ids=lambda config: config.name)


@every_kernel
def test_answers(config):
    driver, (m, n, k) = device_under_test(), config.tile
    shapes = [looping_shape(config), (1, 8, config.line), (2 * m, 2 * n, 2 * k), (m - 1, 5 * n + 8, k - config.line)]
    if driver.emulated:
        for shape, settings in itertools.product(shapes, SETTINGS):
            run_gemm(driver, config, shape, sms=math.prod(config.cluster), **settings)
        return
    if not can_run(driver, f"sm_{config.arch}a" if config.arch >= 90 else "sm_80"):
        pytest.skip(f"sm_{driver.architecture()} cannot run it")
    kernel_ptx(config)  # Compiles it, outside the time limit.
    for shape in shapes:
        run_apart("cutlass_runner", config.name, *shape)


@every_kernel
def test_every_tile_order(config):
    m, n, k = config.tile
    for raster in ("along_m", "along_n") if config.arch >= 90 else ("heuristic",):
        for swizzle in (1, 2, 4, 8):
            ordered = replace(config, raster=raster, swizzle=swizzle)
            run_gemm(emulator(), ordered, (6 * m + 1, 6 * n + 8, k), check=1, sms=12, seed=swizzle)


@quick_kernels
def test_the_grid_follows_the_device_and_the_order(config):
    def grid(sms, **order):
        driver = emulator()
        with driver.context(arch=config.arch, sms=sms):
            buffer = driver.allocate(16)
            return list(Gemm(driver, replace(config, **order)).plan(4096, 4096, 64, buffer, buffer, buffer).grid)

    if config.arch == 90:
        assert [grid(132, raster="along_m"), grid(114, raster="along_n")] == [[132, 1, 1], [2, 57, 1]]
    else:
        assert [grid(108), grid(108, swizzle=4)] == [[32, 32, 1], [128, 8, 1]]


@quick_kernels
def test_a_captured_launch_keeps_its_cluster_and_its_buffers(config):
    driver, (m, n, k) = emulator(), (200, 136, 64)
    with driver.context(arch=config.arch, check=1):
        gemm, stream = Gemm(driver, config), driver.create("cuStreamCreate", 1)
        # In bf16 these are 1 and 2, so the sums are 64 and 128.
        one, two = (driver.upload(np.full(m * k, bits, np.uint16)) for bits in (0x3F80, 0x4000))
        results = [driver.allocate(2 * m * n) for _ in range(2)]
        driver.cuCtxSynchronize()
        driver.cuStreamBeginCapture_v2(stream, 0)
        for a, d in zip((one, two), results, strict=True):
            gemm.launch(gemm.plan(m, n, k, a, one, d), stream)
        graph = c_void_p()
        driver.cuStreamEndCapture(stream, byref(graph))
        driver.cuGraphLaunch(driver.create("cuGraphInstantiateWithFlags", graph, c_uint64(0)), stream)
        driver.cuStreamSynchronize(stream)
        assert [set(driver.download(d, m * n, np.uint16)) for d in results] == [{0x4280}, {0x4300}]


def test_multicast_reads_a_tile_once_for_the_cluster():
    (counts,) = run_gemm(emulator(), QUICK[0], (256, 128, 512), stats=1)
    assert (counts["global_load_bytes"], counts["global_store_bytes"]) == (2 * (256 + 128) * 512, 2 * 256 * 128)
    assert {"TMA multicast", "mbarrier.arrive in another block", "TMA store, rank 3"} <= set(counts["forms"])


@pytest.mark.full
def test_block_scales_in_a_pair():
    for settings in SETTINGS:
        run_scaled(emulator(), **settings)
    (counts,) = run_scaled(emulator(), stats=1)
    assert {"tcgen05.mma.cta_group::2, block scales", "tcgen05.cp.cta_group::2.32x128b, swizzle 0"} <= set(
        counts["forms"]
    )


@pytest.mark.full
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_windows_in_a_pair(name):
    for settings in SETTINGS:
        run_convolution(emulator(), name, **settings)
    (counts,) = run_convolution(emulator(), name, stats=1)
    assert "TMA.cta_group::2, im2col" in counts["forms"]


def test_it_runs_on_sm_89():
    run_gemm(emulator(), QUICK[1], (130, 136, 72), arch="sm_89")


@quick_kernels
def test_misaligned_rows_are_refused(config):
    with pytest.raises(ValueError, match="16 bytes"):
        run_gemm(emulator(), config, (8, 8, 12))


def test_a_wrong_answer_is_noticed():
    config = QUICK[1]
    ptx = kernel_ptx(config)
    run_apart("cutlass_runner", config.name, 8, 8, 8)
    with pytest.raises(WrongAnswerError):
        run_gemm(emulator(), config, (8, 8, 8), ptx.replace("cvt.rn.bf16x2", "cvt.rn.relu.bf16x2"))
