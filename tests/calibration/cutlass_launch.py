"""Compiles a kernel over CUTLASS's headers, and launches it with the parameters that CUTLASS's host code builds."""

import ctypes
import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int, c_uint32, c_void_p
from importlib.metadata import distribution, version
from pathlib import Path

from tests.calibration.cache import cached_folder, run_compiler
from tests.calibration.driver import MAX_DYNAMIC_SHARED_SIZE_BYTES, MULTIPROCESSOR_COUNT, Driver

HEADER = Path(__file__).with_suffix(".cuh")
WHEELS = ("nvidia-cutlass", "nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-cccl", "nvidia-cuda-runtime")
INCLUDED = ("include", "tools/util/include", "examples/88_hopper_fmha")


def nvcc_command() -> list[str]:
    """With the paths of its libraries and of CUTLASS's headers."""
    toolkit = Path(str(distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")))
    headers = [f"-I{distribution('nvidia-cutlass').locate_file(f'cutlass_library/source/{name}')}" for name in INCLUDED]
    return [str(toolkit / "bin" / "nvcc"), *headers, f"-L{toolkit / 'lib'}"]


def run_nvcc(source: Path, options: list[str], folder: Path) -> None:
    with tempfile.TemporaryDirectory() as kept:
        paths = [f"--keep-dir={kept}", "-o", str(folder / "host.so")]
        run_compiler([*nvcc_command(), *options, "--keep", *paths, source])
        shutil.move(Path(kept, source.stem + ".ptx"), folder / "kernel.ptx")


def compile_kernel(source: Path, name: str, arch: int, macros: Mapping[str, object]) -> Path:
    """The folder that holds kernel.ptx, and host.so to build its parameters: in STAIR_CUTLASS, or else in the cache."""
    if carried := os.environ.get("STAIR_CUTLASS"):
        return Path(carried, name)
    target = f"compute_{arch}a" if arch >= 90 else "compute_80"
    options = [f"-D{macro}={value}" for macro, value in macros.items()]
    options += [f"-gencode=arch={target},code={target}", "-std=c++17", "--expt-relaxed-constexpr", "-DNDEBUG"]
    options += ["--shared", "--no-device-link", "-Xcompiler=-fPIC,-fvisibility=hidden", "-Xlinker=-Bsymbolic"]
    recipe = source.read_bytes() + HEADER.read_bytes() + " ".join([*options, *map(version, WHEELS)]).encode()
    name = f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    return cached_folder("cutlass", name, lambda folder: run_nvcc(source, options, folder))


class Plan(ctypes.Structure):
    _fields_ = (
        ("encode", c_void_p),
        ("multiprocessors", c_int),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("parameter_bytes", c_uint32),
        ("parameters", ctypes.c_ubyte * 4096),
    )


class Kernel:
    """A compiled kernel, loaded in the driver's current context. `ptx` takes the place of CUTLASS's own."""

    cluster: Sequence[int] | None = None

    def __init__(self, driver: Driver, folder: Path, entry: str, ptx: str | None = None) -> None:
        self.driver, self.ptx = driver, ptx or (folder / "kernel.ptx").read_text()
        self.function = driver.function(self.ptx, entry)
        self.host = ctypes.CDLL(str(folder / "host.so"))
        self.host.plan_launch.restype = ctypes.c_bool

    def plan_for(self, *problem: object) -> Plan | None:
        """Has CUTLASS's host code choose the grid for this device, and build the parameters. None if it refuses."""
        encode = ctypes.cast(self.driver.library.cuTensorMapEncodeTiled, c_void_p)
        plan = Plan(encode, self.driver.attribute(MULTIPROCESSOR_COUNT))
        if not self.host.plan_launch(byref(plan), *problem):
            return None
        self.driver.cuFuncSetAttribute(self.function, MAX_DYNAMIC_SHARED_SIZE_BYTES, plan.shared_bytes)
        return plan

    def launch(self, plan: Plan, stream: c_void_p | None = None, programmatic: bool = False) -> None:
        shape = plan.grid, plan.block
        self.driver.launch(
            self.function, *shape, [plan.parameters], plan.shared_bytes, stream, self.cluster, programmatic
        )
