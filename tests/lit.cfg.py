"""Configures lit for the `.sir` tests: RUN lines may call `stair`, `FileCheck`, `not` and `split-file`."""

import os
from pathlib import Path

import lit.formats

tests = Path(__file__).parent
build = Path(os.environ.get("STAIR_BUILD", tests.parent / "build")).resolve()

config.name = "stair"
config.test_format = lit.formats.ShTest()
config.suffixes = [".sir"]
config.excludes = ["inputs"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "lit")
config.environment["PATH"] = os.pathsep.join([str(build / "bin"), config.environment["PATH"], "/usr/lib/llvm-22/bin"])
config.environment |= {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("STAIR_", "CUDA_", "ASAN_", "UBSAN_")) or name == "HOME"
}
