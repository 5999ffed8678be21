"""The package's own tests, under the oldest and the newest Python, PyTorch, onnx and NumPy that it supports."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.cases.zoo.cache import cached, versioned_folder
from tests.harness.command import ROOT

HOME = versioned_folder("versions", []).parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PROMISED = [*PROJECT["dependencies"], *(line for lines in PROJECT["optional-dependencies"].values() for line in lines)]
OLDEST = [line.replace(">=", "==") for line in PROMISED if Requirement(line).name in ("numpy", "onnx", "torch")]
TORCH_TESTS = ["test_torch.py", "test_torch_sizes.py", "test_torch_backend.py"]
EVERY_TEST = ["test_api.py", "test_state.py", *TORCH_TESTS]
# The oldest onnx cannot write the models of the others.
WRITABLE = "not (narrow_types or bfloat16 or an_lstm_carries)"
TRANSFORMERS = "transformers==5.17.0"  # A test of the back end compiles its BERT.
# Python's version, the packages, and pytest's arguments.
ENVIRONMENTS = {
    "oldest": (PROJECT["requires-python"].removeprefix(">="), [*OLDEST, TRANSFORMERS], [*EVERY_TEST, "-k", WRITABLE]),
    # It traces recurrent layers unlike the releases on either side.
    "torch_2.11": ("3.11", ["torch==2.11.0", "onnx==1.22.0"], ["test_torch.py"]),
    "newest": ("3.15", ["torch==2.16.0", "onnx==1.24.0", TRANSFORMERS], EVERY_TEST),
}


def run(*command, **settings):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **settings)
    assert result.returncode == 0, f"{command}\n{result.stdout[-20000:]}{result.stderr[-4000:]}"


def interpreter(version):
    # A version manager puts names on the PATH that do not run.
    found = shutil.which(f"python{version}")
    if found and not subprocess.run([found, "--version"], capture_output=True, check=False).returncode:
        return found
    if not shutil.which("micromamba"):
        pytest.skip(f"it needs python{version} on the PATH, or micromamba to install it")
    # Such an environment cannot be moved, so it does not go through `cached`.
    if not (python := HOME / f"python{version}" / "bin" / "python").exists():
        run("micromamba", "create", "-y", "-p", python.parents[1], "-c", "conda-forge", f"python={version}")
    return python


def environment(version, packages):
    def install(folder):
        # uv is several times quicker, but does not read pip's settings for mirrors and certificates.
        uv, wanted = Path(sys.executable).with_name("uv"), [*packages, "pytest", "ml-dtypes"]
        run(uv, "venv", "--python", interpreter(version), folder)
        if subprocess.run([uv, "pip", "install", "-q", "-p", folder, *wanted], check=False).returncode:
            run(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--no-compile", *wanted)

    return cached(HOME / re.sub(r"==|\.", "_", "-".join([version, *packages])), install) / "bin" / "python"


@pytest.mark.full
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_the_package(name, build):
    version, packages, arguments = ENVIRONMENTS[name]
    command = environment(version, packages), "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments
    run(*command, cwd=ROOT / "tests" / "python", env=os.environ | {"STAIR_BUILD": str(build)})
