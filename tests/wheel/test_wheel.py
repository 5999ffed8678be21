"""The wheel, installed with pip into a clean virtual environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.harness.command import ROOT
from tests.harness.golden import MAX_ERROR
from tests.harness.tensors import assert_near

HERE, PINS = Path(__file__).parent, ROOT / "requirements" / "pins.txt"


def output_of(*command, **settings):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **settings)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}{result.stderr[-6000:]}"
    return result.stdout


@dataclass
class Environment:
    """It is not activated, and no variable points at Stair or at a CUDA toolkit."""

    folder: Path

    def __post_init__(self):
        self.python = self.folder / "venv" / "bin" / "python"
        output_of(sys.executable, "-m", "venv", "--without-pip", self.folder / "venv")

    def run(self, program, *arguments):
        hidden = ("STAIR_", "CUDA_", "PYTHON", "VIRTUAL_ENV", "CONDA_")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        variables |= {"PATH": "/usr/bin:/bin", "XDG_CACHE_HOME": str(self.folder / "cache"), "OMP_NUM_THREADS": "1"}
        variables.setdefault(
            "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
        )
        return output_of(self.python.with_name(program), *arguments, cwd=self.folder, env=variables)

    def pip_install(self, requirement):
        output_of(
            sys.executable, "-m", "pip", "--python", self.python, "install", "--no-compile", "-c", PINS, requirement
        )

    def packages(self):
        return sorted(path.name.split("-")[0] for path in self.folder.glob("venv/lib/*/site-packages/*.dist-info"))

    def add_timm(self):
        """Installing PyTorch again takes gigabytes and minutes, so this links the copy that the tests have."""
        (site,), pending, seen = self.folder.glob("venv/lib/*/site-packages"), [Requirement("timm")], set()
        while pending:
            wanted = pending.pop()
            if (key := (wanted.name, *sorted(wanted.extras))) in seen:
                continue
            seen.add(key)
            found = distribution(wanted.name)
            for needed in map(Requirement, found.requires or ()):
                if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                    pending.append(needed)
            # NVIDIA's wheels share one folder, where the tests have more of them than PyTorch needs.
            for path in {Path(*file.parts[: None if file.parts[0] == "nvidia" else 1]) for file in found.files}:
                if path.name not in ("..", "__pycache__") and not (site / path).exists():
                    (site / path).parent.mkdir(parents=True, exist_ok=True)
                    (site / path).symlink_to(found.locate_file(path))


@pytest.fixture(scope="module")
def wheel(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    settings = f"cmake.source-dir={HERE / 'prebuilt'}", f"cmake.define.STAIR_BUILD={build}"
    command = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "-w", folder, ROOT]
    output_of(*command, *(f"--config-settings={setting}" for setting in settings))
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("a user"))
    environment.pip_install(wheel)
    shutil.copy(ROOT / "examples" / "dense.sir", environment.folder)
    check_alone(environment)
    environment.add_timm()
    return environment


def check_alone(environment):
    """Before anything else is installed."""
    assert environment.packages() == ["numpy", "nvidia_cuda_nvcc_cu12", "stair"]
    report = environment.run("stair", "doctor")
    assert (
        len(re.findall(rf"^(ptxas|libdevice) +{re.escape(str(environment.folder))}/venv/", report, re.MULTILINE)) == 2
    )
    assert "ran right" in report


def check_pretrained(environment):
    (path,) = environment.run("python", shutil.copy(HERE / "pretrained.py", environment.folder)).splitlines()
    assert path.startswith(str(environment.folder))
    assert path.endswith("__init__.py")
    answers = np.load(environment.folder / "answers.npz")
    assert_near([answers["from_file"], answers["from_backend"]], [answers["eager"]] * 2, MAX_ERROR["f32"])


def test_contents(wheel, tmp_path):
    assert re.fullmatch(r"stair-[\d.]+-py3-none-linux_x86_64\.whl", wheel.name)
    assert wheel.stat().st_size < 30_000_000
    zipfile.ZipFile(wheel).extractall(tmp_path)
    for name in "py.typed", "bin/stair", "include/stair/runtime.h", "include/stair/compiler.h", "lib/libstair.a":
        assert (tmp_path / "stair" / name).is_file()
    assert "Requires-Python: >=3.10\n" in next(tmp_path.glob("*.dist-info/METADATA")).read_text()
    for library in "libstair.so.0", "libstair_compiler.so.0", "libstair_emu.so":
        needed = re.findall(r"NEEDED\s+(\S+)", output_of("objdump", "-p", tmp_path / "stair/lib" / library))
        assert [name for name in needed if not re.match(r"lib(c|m|dl|pthread)\.so|ld-linux", name)] == []
        symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", tmp_path / "stair/lib" / library)
        assert [symbol for symbol in symbols.split() if not re.match(r"stair_|cu[A-Z]", symbol)] == []


def test_a_pretrained_model(installed):
    check_pretrained(installed)


@pytest.mark.parametrize("order", ["stair triton", "triton stair"])
def test_beside_torch_and_triton(installed, order):
    installed.run("python", shutil.copy(HERE / "beside.py", installed.folder), *order.split())


def test_a_c_program_builds_against_it(installed):
    (package,) = installed.folder.glob("venv/lib/*/site-packages/stair")
    flags = [f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lstair", "-lstair_compiler"]
    source = """#include <stair/compiler.h>
        #include <stdio.h>
        int main(void) {
            stair_compiler *compiler;
            const char *path;
            return stair_compiler_create(&compiler) || stair_compiler_find_tool(compiler, "ptxas", &path) ||
                   printf("%s %s", stair_version(), path) < 0;
        }"""
    output_of("cc", "-xc", "-", "-o", installed.python.with_name("program"), *flags, input=source)
    version = installed.run("python", "-c", "import stair; print(stair.__version__, end='')")
    assert (package.parent / f"stair-{version}.dist-info").is_dir()
    assert installed.run("program") == f"{version} {package.parent}/nvidia/cuda_nvcc/bin/ptxas"


@pytest.mark.full
def test_the_readme(installed):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    installed.run("python", "-c", f"{example}assert torch.dist(logits, model(x)) < 1e-2 * logits.norm()")
    assert "f32[1, 1000]" in installed.run("stair", "inspect", "resnet18.stair")


@pytest.mark.full
def test_pip_install_from_git(tmp_path):
    """This builds the last commit, in pip's own isolated environment."""
    environment = Environment(tmp_path)
    environment.pip_install(f"git+file://{ROOT}")
    check_alone(environment)
    environment.add_timm()
    check_pretrained(environment)
