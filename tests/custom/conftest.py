"""Compiles the CUDA sources that the tests of custom operators use."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.harness.command import ROOT


@pytest.fixture(scope="session")
def nvcc():
    """nvcc(folder, *arguments) runs the toolkit's nvcc, or else that of NVIDIA's wheel."""
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda", Path(sysconfig.get_path("purelib"), "nvidia", "cu13")]
    path = os.pathsep.join([*(str(Path(home, "bin")) for home in homes if home), os.environ["PATH"]])
    program = shutil.which("nvcc", path=path)
    assert program, "there is no nvcc; scripts/setup installs one"
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return lambda folder, *arguments: subprocess.run([program, *arguments], cwd=folder, env=environment, check=True)


@pytest.fixture(scope="session")
def example(tmp_path_factory, nvcc):
    """A copy of examples/custom_operators, with its PTX."""
    folder = shutil.copytree(ROOT / "examples" / "custom_operators", tmp_path_factory.mktemp("example") / "copy")
    nvcc(folder, "--ptx", "-arch=sm_75", "hadamard.cu")
    return folder
