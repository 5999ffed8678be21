"""Compiles Triton's kernels, with no GPU, at the settings that Stair is held against."""

import tempfile
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from bench import sass, triton_kernels

SIZE, HEAD = 4096, 64
NAME = f"Triton {triton.__version__}"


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
    boxes = {"a_map": ("BM", "BK"), "b_map": ("BK", "BN"), "k_map": ("BN", "HEAD"), "v_map": ("BN", "HEAD")}
    signature = dict.fromkeys(names, "constexpr")
    signature |= {name: "*fp16" for name in names if name.endswith("_ptr")}
    signature |= {name: f"tensordesc<fp16{[sizes[size] for size in boxes[name]]}>" for name in names if name in boxes}
    aligned = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(names) if name.endswith("_ptr")}
    return triton.compile(
        ASTSource(setting.kernel, signature, sizes, aligned),
        GPUTarget("cuda", int(arch.removeprefix("sm_")), 32),
        {"num_warps": setting.warps, "num_stages": setting.stages},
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
