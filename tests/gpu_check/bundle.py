"""Packs the built product and its tests for a GPU machine that has no LLVM, no protobuf-c and no network."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from tests.calibration.cases import cases_folder
from tests.examples.models import MODELS, example_model
from tests.harness.command import ROOT, build_folder

MAX_BYTES = 40_000_000
SOURCES = ["pyproject.toml", "scripts/common.sh", "scripts/gpu-check", "tests/conftest.py"]
PROGRAMS = ["stair", "classify_image"]
TEST_FOLDERS = ["calibration", "cases", "examples", "golden", "gpu_check", "harness", "python", "quantized", "random"]
# All pure Python, so they suit whichever Python is there.
TEST_RUNNER = ["pytest", "pytest-xdist", "execnet", "iniconfig", "packaging", "pluggy", "pygments"]
SYSTEM_LIBRARIES = re.compile(r"(ld-linux.*|lib(c|dl|m|pthread|rt))\.so\.\d+")


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination, follow_symlinks=False)


def add_binaries(folder: Path) -> None:
    build = build_folder()
    binaries = [*(build / "bin" / name for name in PROGRAMS), *(build / "lib").glob("libstair*.so*")]
    for binary in binaries:
        carried = folder / "build" / binary.relative_to(build)
        copy(binary, carried)
        if binary.is_symlink():
            continue
        subprocess.run(["strip", carried], check=True)
        dynamic = subprocess.check_output(["readelf", "--dynamic", carried], text=True)
        for needed in re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic):
            if not SYSTEM_LIBRARIES.fullmatch(needed) and build / "lib" / needed not in binaries:
                sys.exit(f"error: {binary} needs {needed}, which a GPU machine may lack")


def add_tests(folder: Path) -> None:
    sources = [ROOT / name for name in SOURCES]
    sources += [path for name in TEST_FOLDERS for path in (ROOT / "tests" / name).rglob("*.py")]
    sources += [path for name in ("bench", "examples", "python") for path in (ROOT / name).rglob("*.py")]
    for source in sources:
        copy(source, folder / source.relative_to(ROOT))
    for name in TEST_RUNNER:
        for file in distribution(name).files or []:
            if ".." not in file.parts and file.suffix != ".pyc":
                copy(Path(file.locate()), folder / "site" / file)
    # The very kernels that the emulator was calibrated on, whichever Triton is there.
    shutil.copytree(cases_folder(), folder / "calibration")


def write_models(path: Path) -> None:
    """The examples' pretrained models are larger than all the rest, and only one stage needs them."""
    with tarfile.open(path, "w", dereference=True) as tar:
        for name in MODELS:
            tar.add(example_model(name), f"gpu-check/models/{name}")
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


def write_bundle(path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, archive = Path(scratch) / "gpu-check", Path(scratch) / "bundle.tar.gz"
        add_binaries(folder)
        add_tests(folder)
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            tar.add(folder, folder.name)
        if (size := archive.stat().st_size) >= MAX_BYTES:
            sys.exit(f"error: the bundle takes {size / 1e6:.1f} MB, and must stay under {MAX_BYTES / 1e6:.0f}")
        copy(archive, path)
    print(f"{path}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    write_bundle(Path(sys.argv[1]))
    write_models(Path(sys.argv[1]).with_name("gpu-check-models.tar"))
