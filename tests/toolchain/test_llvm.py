"""With any other LLVM than 22, or a package missing, configuring stops and says what to install."""

import subprocess
import sys

import pytest

from tests.harness.command import ROOT


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        ("[ $1 = --version ] && echo 18.1.8 || echo X86 NVPTX", "is version 18.1.8"),
        ("[ $1 = --version ] && echo 220.1.0 || echo X86 NVPTX", "is version 220.1.0"),
        ("[ $1 = --version ] && echo 22.1.0 || echo X86", "was built without that target"),
        ("exit 1", "--version` failed"),
    ],
)
def test_another_llvm_is_refused(tmp_path, script, finding):
    (config := tmp_path / "llvm-config").write_text(f"#!/bin/sh\n{script}\n")
    config.chmod(0o755)
    options = [f"-DSTAIR_LLVM_CONFIG={config}", f"-DSTAIR_PYTHON={sys.executable}", "-DBUILD_TESTING=OFF"]
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    message = " ".join(result.stderr.split())
    assert result.returncode != 0
    for words in (finding, "apt-get install llvm-22-dev", "conda install -c conda-forge llvmdev=22"):
        assert words in message
    # Or installing the right one would not help.
    assert str(config) not in (tmp_path / "build" / "CMakeCache.txt").read_text()


def test_a_wheel_build_names_the_packages_that_are_missing(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", "-DSKBUILD=2", *hidden]
    message = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "apt-get install libprotobuf-c-dev libjson-c-dev libminizip-dev libzstd-dev zlib1g-dev\n" in message
