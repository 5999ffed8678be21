"""The libraries export their public functions and nothing else, and the runtime stays small."""

import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include" / "stair"


def output_of(*command):
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("library", "header"),
    [("libstair.so", "runtime.h"), ("libstair.a", "runtime.h"), ("libstair_compiler.so", "compiler.h")],
)
def test_exports(build, library, header):
    declared = set(re.findall(r"^STAIR_API [^(]*?(\w+)\(", (INCLUDE / header).read_text(), re.MULTILINE))
    scope = "--extern-only" if library.endswith(".a") else "--dynamic"
    symbols = output_of("nm", scope, "--defined-only", "--just-symbols", build / "lib" / library).split()
    assert len(declared) > 10
    assert {symbol for symbol in symbols if "asan" not in symbol} == declared


def test_the_runtime_is_small_and_needs_only_the_c_library(build, tmp_path):
    if re.search(r"^STAIR_SANITIZE:\w+=\w", (build / "CMakeCache.txt").read_text(), re.MULTILINE):
        pytest.skip("a sanitizer adds code and libraries")
    output_of("strip", "-o", tmp_path / "stripped", build / "lib" / "libstair.so")
    assert (tmp_path / "stripped").stat().st_size < 300_000
    needed = re.findall(r"NEEDED\s+(\S+)", output_of("objdump", "-p", tmp_path / "stripped"))
    assert "libc.so.6" in needed
    assert [name for name in needed if not re.match(r"lib(c|m|dl)\.so|ld-linux", name)] == []
