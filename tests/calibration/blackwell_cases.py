"""The cases for sm_100: tcgen05 with tensor memory, for one block and for pairs, and with block scales."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from triton.experimental.gluon.language import NVMMASharedLayout

from tests.calibration.blackwell_kernels import pair_product, scaled_product, tile_product
from tests.calibration.case import Array, Buffer, Case, Rng, TensorMap, convert, draw, output, pad
from tests.calibration.triton_cases import attention_case, matmul_tma_case

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
BITS = {"tf32": 32, "f16": 16, "bf16": 16, "e4m3": 8, "e5m2": 8}


def tile_case(
    rng: Rng, arch: int, dtype: str, rows: int, swizzle: int, major: str, c_shape: str, a_shape: str | None
) -> Case:
    """`dtype` may name A's and B's, as in "e4m3_e5m2"."""
    dtype, other = dtype.split("_")[0], dtype.split("_")[-1]
    n, k = (128, 128) if BITS[dtype] == 8 else (64, 64)
    k_major = major == "k"
    a, b, c = draw(rng, dtype, rows, k), draw(rng, other, k, n), rng.integers(-50, 50, (rows, n))
    result = replace(output("f32", a @ b + c, 1e-3), initial=c)
    args = [Buffer(dtype, a if k_major or a_shape else a.T), Buffer(other, b.T if k_major else b), result]
    constants = {"M": rows, "N": n, "K": k, "SWIZZLE": swizzle, "K_MAJOR": k_major}
    shapes = ["16x32bx2" if (rows, shape) == (64, "32x32b") else shape for shape in (a_shape, c_shape) if shape]
    covers = [r"tcgen05\.mma", *(rf"tcgen05\.st\S*\.{shape}" for shape in shapes)]
    return Case(tile_product, (1, 1, 1), [*args], constants | {"A_SHAPE": a_shape, "C_SHAPE": c_shape}, covers)


def pair_case(rng: Rng, arch: int, dtype: str, rows: int, major: str, stores_a: bool) -> Case:
    n, k, steps, k_major = 128, 1024 // BITS[dtype], 3, major == "k"
    a, b = draw(rng, dtype, rows, steps * k), draw(rng, dtype, steps * k, n)

    def tensor_map(values: Array, box: tuple[int, int], halved: list[int]) -> TensorMap:
        layout = NVMMASharedLayout(128, BITS[dtype], 2, cga_layout=[halved])
        return TensorMap(Buffer(dtype, pad(values)), values.shape, box, layout=layout)

    right = tensor_map(b.T, (n, k), [1, 0]) if k_major else tensor_map(b, (k, n), [0, 1])
    args = [tensor_map(a, (rows, k), [1, 0]), right, output("f32", a @ b, 1e-3)]
    covers = [r"tcgen05\.mma\.cta_group::2", r"cp\.async\.bulk\.tensor\S*cta_group::2", r"tcgen05\.commit\S*multicast"]
    return Case(
        pair_product, (2, 1, 1), [*args, steps], {"K_MAJOR": k_major, "STORES_A": stores_a}, covers, {"num_ctas": 2}
    )


def scaled_operand(rng: Rng, recipe: str, rows: int, steps: int, count: int) -> tuple[TensorMap, TensorMap, Array]:
    """The codes, the scales as `load_scales` reads them, and the numbers that they stand for."""
    if recipe == "mxfp8":
        values = draw(rng, "e4m3", rows, steps * 128)
        codes = Buffer("e4m3", pad(values))
    else:
        nibbles = rng.integers(0, 16, (rows, steps * 256))
        values, codes = E2M1[nibbles], Buffer("u8", pad(nibbles[:, ::2] + 16 * nibbles[:, 1::2]))
    if recipe == "nvfp4":
        scales = stored = convert(rng.uniform(0.05, 1, (rows, steps * count)), "e4m3")[1]
    else:
        stored = rng.integers(123, 128, (rows, steps * count))
        scales = 2.0 ** (stored - 127)
    blocks = stored.reshape(rows // 128, 4, 32, steps, count // 4, 4).transpose(3, 0, 4, 2, 1, 5)
    scaled = values * np.repeat(scales, values.shape[1] // scales.shape[1], 1)
    blocks = blocks.reshape(*blocks.shape[:3], 2, 256)
    scales_map = TensorMap(Buffer("e4m3" if recipe == "nvfp4" else "u8", blocks), blocks.shape, (1, *blocks.shape[1:]))
    return TensorMap(codes, (rows, steps * 128), (rows, 128)), scales_map, scaled


def scaled_case(rng: Rng, arch: int, recipe: str, n: int) -> Case:
    steps, (count, kind) = 5, {"mxfp8": (4, "mxf8f6f4"), "mxfp4": (8, "mxf4"), "nvfp4": (16, "mxf4nvf4")}[recipe]
    (a_map, a_scales, a), (b_map, b_scales, b) = (scaled_operand(rng, recipe, rows, steps, count) for rows in (128, n))
    c_map = TensorMap(output("f16", pad(a @ b.T), 1e-3), (128, n), (128, n))
    constants = {"N": n, "FORMAT": "e4m3" if recipe == "mxfp8" else "e2m1", "COUNT": count}
    covers = [rf"tcgen05\.mma\S*kind::{kind}\.block_scale", r"tcgen05\.cp"]
    return Case(scaled_product, (1, 1, 1), [a_map, b_map, a_scales, b_scales, c_map, steps], constants, covers)


def ported_case(rng: Rng, arch: int, build: Callable[..., Case], covers: str, rows: int, **settings: Any) -> Case:
    """A kernel that older chips run too, with `rows` to a block."""
    case = build(rng, arch, **settings)
    grid = (case.grid[0] * case.constants["BM"] // rows, *case.grid[1:])
    return replace(case, grid=grid, constants=case.constants | {"BM": rows}, covers=[covers])


def catalogue() -> dict[str, tuple[int, Callable[[Rng, int], Case]]]:
    cases: dict[str, tuple[int, Callable[[Rng, int], Case]]] = {}

    def add(name: str, case: Callable[..., Case], **settings: Any) -> None:
        cases[f"sm100_{name}"] = 100, partial(case, **settings)

    for dtype, rows, swizzle, major, c_shape, a_shape in (
        ("f16", 128, 128, "mn", "16x256b", None),
        ("bf16", 128, 64, "mn", "16x128b", None),
        ("f16", 64, 32, "mn", "16x256b", None),
        ("tf32", 128, 64, "k", "16x64b", None),
        ("bf16", 64, 32, "k", "32x32b", None),
        ("e4m3_e5m2", 128, 128, "mn", "32x32b", None),
        ("e4m3", 128, 64, "mn", "32x32b", None),
        ("e5m2", 128, 32, "mn", "32x32b", None),
        ("e5m2_e4m3", 128, 128, "k", "32x32b", "32x32b"),
        ("f16", 64, 128, "k", "16x256b", "16x128b"),
    ):
        name = f"tile_{dtype}_m{rows}_{major}_major_{swizzle}B{'_a_stored' * bool(a_shape)}"
        add(name, tile_case, dtype=dtype, rows=rows, swizzle=swizzle, major=major, c_shape=c_shape, a_shape=a_shape)
    for dtype, rows, major in (("bf16", 256, "mn"), ("e4m3", 256, "k"), ("f16", 128, "k")):
        add(f"pair_{dtype}_m{rows}_{major}_major", pair_case, dtype=dtype, rows=rows, major=major, stores_a=False)
    for dtype, major in (("f16", "mn"), ("e4m3", "k")):
        add(f"pair_{dtype}_m256_a_stored", pair_case, dtype=dtype, rows=256, major=major, stores_a=True)
    for recipe, n in (("mxfp8", 256), ("mxfp4", 128), ("nvfp4", 256)):
        add(f"scaled_{recipe}", scaled_case, recipe=recipe, n=n)
    matmul = partial(ported_case, build=matmul_tma_case, covers=r"tcgen05\.mma", rows=128)
    add("matmul_tma_e4m3_rc", matmul, dtype="e4m3", layout="rc", tile=(128, 32, 128))
    add("matmul_specialised_f16_rr", matmul, dtype="f16", layout="rr", tile=(128, 64, 64), specialise=True)
    stored = r"tcgen05\.mma\S* \[[^\]]*\], \["
    add("attention_bf16_causal", ported_case, build=attention_case, covers=stored, rows=128, dtype="bf16", causal=True)
    return cases
