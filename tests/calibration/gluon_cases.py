"""Cases in Gluon, Triton's dialect with explicit layouts, for forms that Triton does not choose by itself.

The source names only which layout to use. Triton still derives every address, descriptor and fragment.
"""

from collections.abc import Callable
from functools import partial

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy, mbarrier

from tests.calibration.case import Buffer, Case, Rng, draw, output


@gluon.jit
def offsets(ROWS: gl.constexpr, COLS: gl.constexpr, layout: gl.constexpr, COL_MAJOR: gl.constexpr):
    row = gl.arange(0, ROWS, gl.SliceLayout(1, layout))[:, None]
    col = gl.arange(0, COLS, gl.SliceLayout(0, layout))[None, :]
    return row + col * ROWS if COL_MAJOR else row * COLS + col


@gluon.jit
def start_tile(ptr, SWIZZLE: gl.constexpr, COL_MAJOR: gl.constexpr):
    blocked: gl.constexpr = (
        gl.BlockedLayout([8, 1], [8, 4], [1, 4], [0, 1])
        if COL_MAJOR
        else gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    )
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], gl.NVMMASharedLayout(SWIZZLE, 16, 2, transposed=COL_MAJOR))
    async_copy.async_copy_global_to_shared(tile, ptr + offsets(64, 64, blocked, COL_MAJOR))
    return tile


@gluon.jit
def wgmma_tile(a_ptr, b_ptr, c_ptr, SWIZZLE: gl.constexpr, K_MAJOR: gl.constexpr, INCREMENT: gl.constexpr):
    """One 64-cube product of operands that cp.async brings, signalled through an mbarrier."""
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=1 if INCREMENT else 128)
    gl.barrier()
    a = start_tile(a_ptr, SWIZZLE, not K_MAJOR)
    b = start_tile(b_ptr, SWIZZLE, K_MAJOR)
    async_copy.mbarrier_arrive(landed, increment_count=INCREMENT)
    if INCREMENT:
        gl.barrier()
        hopper.mbarrier.arrive(landed)
    mbarrier.wait(landed, 0)
    hopper.fence_async_shared()
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    c = hopper.warpgroup_mma(a, b, gl.zeros([64, 64], gl.float32, layout))
    gl.store(c_ptr + offsets(64, 64, layout, False), c)


@gluon.jit
def store_fragments(x_ptr, out_ptr, COLS: gl.constexpr, COL_MAJOR: gl.constexpr):
    """Copy an array through an accumulator's layout and stmatrix, and read it back with plain loads."""
    fragments: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, COLS, 16])
    single: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0])
    shared: gl.constexpr = gl.SwizzledSharedLayout(8, 1, 1, [0, 1] if COL_MAJOR else [1, 0])
    tile = gl.allocate_shared_memory(gl.float16, [64, COLS], shared)
    tile.store(gl.load(x_ptr + offsets(64, COLS, fragments, False)))
    gl.store(out_ptr + offsets(64, COLS, single, False), tile.load(single))


def wgmma_tile_case(rng: Rng, arch: int, swizzle: int, k_major: bool) -> Case:
    a, b = draw(rng, "f16", 64, 64), draw(rng, "f16", 64, 64)
    increment = swizzle == 32
    args = [Buffer("f16", a if k_major else a.T), Buffer("f16", b.T if k_major else b), output("f32", a @ b, 1e-3)]
    flags = "0, 0" if k_major else "1, 1"
    covers = [rf"wgmma.mma_async.*, {flags};", "cp.async.mbarrier.arrive" + (".shared" if increment else ".noinc")]
    return Case(wgmma_tile, (1, 1, 1), args, {"SWIZZLE": swizzle, "K_MAJOR": k_major, "INCREMENT": increment}, covers)


def store_fragments_case(rng: Rng, arch: int, cols: int, col_major: bool) -> Case:
    x = draw(rng, "f16", 64, cols)
    covers = [rf"stmatrix\S*\.x{cols // 4}\.{'trans' if col_major else 'shared'}", "ld.shared"]
    args = [Buffer("f16", x), output("f16", x, 0.0)]
    return Case(store_fragments, (1, 1, 1), args, {"COLS": cols, "COL_MAJOR": col_major}, covers)


def catalogue() -> dict[str, tuple[int, Callable[[Rng, int], Case]]]:
    cases: dict[str, tuple[int, Callable[[Rng, int], Case]]] = {}
    for swizzle in (32, 64, 128):  # Triton cannot compile wgmma on unswizzled operands.
        for major in ("k", "mn"):
            build = partial(wgmma_tile_case, swizzle=swizzle, k_major=major == "k")
            cases[f"sm90_wgmma_{major}_major_{swizzle}B"] = 90, build
    for cols, col_major in ((8, False), (8, True), (16, True)):
        build = partial(store_fragments_case, cols=cols, col_major=col_major)
        cases[f"sm90_stmatrix_x{cols // 4}{'_trans' * col_major}"] = 90, build
    return cases
