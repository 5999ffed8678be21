"""Compiles Triton's kernels, with no GPU, at the settings that Stair is held against."""

import tempfile
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from bench import sass, triton_kernels
from tests.calibration.case import SENTINEL, Buffer, Case, TensorMap, draw, output
from tests.calibration.driver import emulator
from tests.calibration.generate import write_case
from tests.calibration.runner import run_case

SIZE, HEAD = 4096, 64
NAME = f"Triton {triton.__version__}"
BOXES = {"a_map": ("BM", "BK"), "b_map": ("BK", "BN"), "k_map": ("BN", "HEAD"), "v_map": ("BN", "HEAD")}


@dataclass(frozen=True)
class Setting:
    kernel: Any
    tile: tuple[int, ...]
    warps: int
    stages: int
    more: dict[str, int] = field(default_factory=dict)

    @property
    def constants(self) -> dict[str, int]:
        return {"SIZE": SIZE, **dict(zip(("BM", "BN", "BK"), self.tile, strict=False)), **self.more}

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages}

    def box(self, argument: str) -> tuple[int, ...]:
        return tuple(self.constants[size] for size in BOXES[argument])

    def __str__(self) -> str:
        feed = ", TMA" if any(name.endswith("_map") for name in self.kernel.arg_names) else ""
        return f"{'x'.join(map(str, self.tile))}, {self.warps} warps, {self.stages} stages{feed}"


SETTINGS = {
    ("product", "sm_80"): [
        Setting(triton_kernels.product, (128, 256, 64), 8, 3),
        Setting(triton_kernels.product, (256, 128, 64), 8, 3),
        Setting(triton_kernels.product, (128, 128, 64), 4, 3),
        Setting(triton_kernels.product, (128, 256, 32), 8, 4),
    ],
    ("product", "sm_90"): [
        Setting(triton_kernels.product, (128, 256, 64), 8, 4),
        Setting(triton_kernels.product_tma, (128, 256, 64), 8, 4),
        Setting(triton_kernels.product_tma, (256, 128, 64), 8, 4),
        Setting(triton_kernels.product_tma, (128, 256, 128), 8, 2),
    ],
    ("attention", "sm_80"): [
        Setting(triton_kernels.attention, (128, 64), 4, 3, {"HEAD": HEAD}),
        Setting(triton_kernels.attention, (128, 32), 4, 3, {"HEAD": HEAD}),
        Setting(triton_kernels.attention, (128, 128), 8, 3, {"HEAD": HEAD}),
        Setting(triton_kernels.attention, (256, 64), 8, 3, {"HEAD": HEAD}),
    ],
    ("attention", "sm_90"): [
        Setting(triton_kernels.attention, (128, 64), 4, 3, {"HEAD": HEAD}),
        Setting(triton_kernels.attention, (128, 128), 8, 3, {"HEAD": HEAD}),
        Setting(triton_kernels.attention_tma, (128, 64), 4, 3, {"HEAD": HEAD}),
        Setting(triton_kernels.attention_tma, (128, 128), 8, 3, {"HEAD": HEAD}),
    ],
}


@dataclass(frozen=True)
class Compiled:
    setting: Setting
    loop: sass.Loop
    seconds: float


def compile_kernel(setting: Setting, arch: str) -> Any:
    sizes, names = setting.constants, setting.kernel.arg_names
    signature = dict.fromkeys(names, "constexpr")
    signature |= {name: "*fp16" for name in names if name.endswith("_ptr")}
    signature |= {name: f"tensordesc<fp16{list(setting.box(name))}>" for name in names if name in BOXES}
    aligned = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(names) if name.endswith("_ptr")}
    return triton.compile(
        ASTSource(setting.kernel, signature, sizes, aligned),
        GPUTarget("cuda", int(arch.removeprefix("sm_")), 32),
        setting.options,
    )


@cache
def compile_all(kind: str, arch: str, cached: bool) -> list[Compiled]:
    """The times are those of compiling only if Triton's cache is not used."""
    results = []
    with tempfile.TemporaryDirectory() as scratch, triton.knobs.cache.scope():
        if not cached:
            triton.knobs.cache.dir = scratch
        for setting in SETTINGS[kind, arch]:
            start = time.monotonic()
            kernel = compile_kernel(setting, arch)
            seconds = time.monotonic() - start
            cubin = Path(scratch) / "kernel.cubin"
            cubin.write_bytes(kernel.asm["cubin"])
            results.append(Compiled(setting, sass.main_loop(sass.disassemble(cubin)), seconds))
    return results


def best(kind: str, arch: str, cached: bool, least_stages: int = 1) -> Compiled:
    eligible = [one for one in compile_all(kind, arch, cached=cached) if one.setting.stages >= least_stages]
    return min(eligible, key=lambda compiled: compiled.loop.instructions_per(1))


def first_block(setting: Setting) -> Case:
    """The work of the grid's first block, with NumPy's answer. Every other block does the like."""
    random, (rows, columns, *depth) = np.random.default_rng(0), setting.tile
    if depth:
        values = [draw(random, "f16", rows, SIZE), draw(random, "f16", SIZE, SIZE)]
        expected = np.full((rows, SIZE), SENTINEL)
        expected[:, :columns] = values[0] @ values[1][:, :columns]
    else:
        values = [draw(random, "f16", length, HEAD) for length in (rows, SIZE, SIZE)]
        weights = np.exp(values[0] @ values[1].T / HEAD**0.5)
        expected = weights / weights.sum(1, keepdims=True) @ values[2]
    arguments: list[Buffer | TensorMap | int | float] = [
        TensorMap(Buffer("f16", value), value.shape, setting.box(name)) if name in BOXES else Buffer("f16", value)
        for name, value in zip(setting.kernel.arg_names, values, strict=False)
    ]
    arguments.append(output("f16", expected, atol=1e-2 * float(np.median(np.abs(expected[:, :HEAD])))))
    return Case(setting.kernel, (1, 1, 1), arguments, setting.constants, [], setting.options)


def count(setting: Setting, arch: str) -> dict[str, Any]:
    """The emulator's counts. The result is checked, so the peer is known to do the whole job."""
    with tempfile.TemporaryDirectory() as scratch:
        write_case(Path(scratch), first_block(setting), int(arch.removeprefix("sm_")))
        (counts,) = run_case(emulator(), Path(scratch), stats=1)
    return counts
