"""The counts, on kernels small enough to count by hand."""

import pytest

from tests.calibration.cases import cases_folder
from tests.calibration.driver import emulator
from tests.calibration.runner import run_case
from tests.emulator.kernel import launch

PROLOGUE_INSTRUCTIONS = 7


def count(body, **shape):
    driver = emulator()
    with driver.context(arch="sm_90a", stats=1):
        launch(driver, body, **{"threads": 32, **shape})
        (kernel,) = driver.stats()
    return kernel


def test_instructions_are_counted_by_warp_and_class():
    loop = "mov.u32 %r1, 0; A: fma.rn.f32 %r2, %r2, %r2, %r2; fma.rn.f32 %r3, %r3, %r3, %r3; add.u32 %r1, %r1, 1; "
    kernel = count(loop + "setp.lt.u32 %p1, %r1, 10; @%p1 bra A; bar.sync 0;", threads=64, blocks=300)
    assert (kernel["name"], kernel["launches"], kernel["blocks"]) == ("probe", 1, 300)
    per_warp = {name: number / 600 for name, number in kernel["instructions"].items()}
    assert (per_warp["float"], per_warp["control"], per_warp["sync"]) == (20, 11, 1)
    assert per_warp["total"] == PROLOGUE_INSTRUCTIONS + 53


@pytest.mark.parametrize(("stride", "offset", "sectors"), [(4, 0, 4), (4, 4, 5), (8, 0, 8), (64, 0, 32), (0, 0, 1)])
def test_global_sectors(stride, offset, sectors):
    kernel = count(f"mad.wide.u32 %d1, %t, {stride}, %g; ld.global.u32 %r1, [%d1+{offset}]; st.global.u16 [%gt], 1;")
    assert (kernel["global_load_bytes"], kernel["global_load_sectors"]) == (128, sectors)
    assert (kernel["global_store_bytes"], kernel["global_store_sectors"]) == (64, 4)


WORD, LINE = "ld.shared.u32 %r2, [%r1];", "ld.shared.v4.u32 {%r2, %r3, %r4, %r5}, [%r1];"
MATRIX = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];"


@pytest.mark.parametrize(
    ("access", "stride", "wavefronts", "ideal"),
    [
        (WORD, 4, 1, 1),
        (WORD, 0, 1, 1),
        (WORD, 8, 2, 1),
        (WORD, 128, 32, 1),
        (WORD, 132, 1, 1),
        (LINE, 16, 4, 4),
        (LINE, 32, 8, 4),
        (MATRIX, 128, 16, 2),
        (MATRIX, 144, 2, 2),
    ],
)
def test_shared_wavefronts(access, stride, wavefronts, ideal):
    kernel = count(f"mad.lo.u32 %r1, %t, {stride}, %s; {access}", shared=8192)
    assert (kernel["shared_wavefronts"], kernel["shared_ideal_wavefronts"]) == (wavefronts, ideal)


MMA = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r4, %r5}, {%r2, %r3}, {%r2}, {%r2, %r3};"
STORE = "st.global.u16 [%gt], 1;"


@pytest.mark.parametrize(
    ("steps", "conflicts"),
    [([MATRIX, MMA, MMA], 14), ([MMA, MATRIX, STORE, MMA], 0), ([MATRIX, MMA, MATRIX, MMA, MATRIX], 28)],
)
def test_main_loop_conflicts_leave_out_the_epilogue(steps, conflicts):
    kernel = count(f"mad.lo.u32 %r1, %t, 128, %s; {' '.join(steps)}", shared=8192)
    assert kernel["main_loop_conflicts"] == conflicts


def test_tensor_work_and_overlap():
    """Four blocks take five steps of 64 by 64 by 64, through a ring of three stages."""
    (kernel,) = run_case(emulator(), cases_folder() / "sm90_matmul_tma_f16_rc_64x64x64", stats=1)
    assert kernel["tensor_multiply_adds"] == 4 * 5 * 64**3
    # Each step but the last has one later load in flight, and each but the first has one unfinished group.
    assert (kernel["loads_in_flight"], kernel["wgmma_groups_in_flight"]) == (0.8, 0.8)
    assert {"TMA load, swizzle 128", "wgmma B K-major, swizzle 128"} <= set(kernel["forms"])
