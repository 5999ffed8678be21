"""A private Wine, with conda-forge's Python for Windows and Microsoft's own C runtime, which comes with that."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.cases.zoo.cache import cached, versioned_folder
from tests.harness.command import ROOT, TIMEOUT

PROGRAMS = Path(__file__).parent / "programs"
WINE, SERVER = Path("/usr/lib/wine/wine64"), Path("/usr/lib/wine/wineserver64")
LLVM = Path("/usr/lib/llvm-22")
PYTHON_VERSION, PINS = "3.13", ROOT / "requirements" / "pins.txt"
# With these off, Wine never offers to download Mono or Gecko, nor adds to the desktop's menus.
OVERRIDES = "mscoree=;mshtml=;winemenubuilder.exe="
# Python asks WMI for the system's version, and Wine 8's ends the process.
NO_WMI = "wbemprox="
QUICK_BUILD, WHEEL_BUILD = ROOT / "build" / "windows-quick", ROOT / "build" / "windows-wheel"


def output_of(*command, **settings) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **settings)
    assert result.returncode == 0, f"{command}\n{result.stdout[-6000:]}{result.stderr[-6000:]}"
    return result.stdout


def cross(*options: str) -> None:
    output_of(ROOT / "scripts" / "cross", "windows", *options)


def imports_of(path: Path) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for block in output_of(LLVM / "bin/llvm-readobj", "--coff-imports", path).split("Import {")[1:]:
        found.setdefault(re.findall(r"Name: (\S+)", block)[0], set()).update(re.findall(r"Symbol: (\S+)", block))
    return found


def exports_of(path: Path) -> set[str]:
    return set(re.findall(r"Name: (\S+)", output_of(LLVM / "bin/llvm-readobj", "--coff-exports", path)))


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


@dataclass(frozen=True)
class Wine:
    prefix: Path
    overrides: str = OVERRIDES

    def environment(self, **more: object) -> dict[str, str]:
        """Nothing points at Stair, CUDA or LLVM, and Wine has a PATH of its own."""
        fixed = {"WINEPREFIX": self.prefix, "WINEDLLOVERRIDES": self.overrides, "WINESERVER": SERVER}
        fixed |= {"WINEDEBUG": "-all", "LANG": "C.UTF-8", "HOME": self.prefix, "OPENBLAS_NUM_THREADS": 1}
        return {name: str(value) for name, value in (fixed | more).items()}

    def __call__(self, *command, status=0, env=None, **settings) -> subprocess.CompletedProcess[bytes]:
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": TIMEOUT} | settings
        words = [str(WINE), *map(str, command)]
        result = subprocess.run(words, env=self.environment(**env or {}), check=False, **settings)
        assert result.returncode == status, f"{words} gave {result.returncode}:\n" + (
            (result.stdout or b"")[-2000:] + (result.stderr or b"")[-4000:]
        ).decode(errors="replace")
        return result

    @contextmanager
    def serving(self) -> Iterator["Wine"]:
        """Wine's services would keep the pipes of the first program open, so that one has none."""
        subprocess.run([SERVER, "-p600"], env=self.environment(), check=True)
        try:
            self("wineboot", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            yield self
        finally:
            for option in "-k", "-w":
                subprocess.run([SERVER, option], env=self.environment(), check=False)


def _create_python(folder: Path) -> None:
    create = ["micromamba", "create", "-qy", "--always-copy", "--platform", "win-64", "--override-channels"]
    packages = ["-c", "conda-forge", f"python={PYTHON_VERSION}", "pip", "ucrt"]
    output_of(*create, "-p", folder / "python", *packages, env=os.environ | {"CONDA_OVERRIDE_WIN": "10"})
    target = ["--platform", "win_amd64", "--python-version", PYTHON_VERSION, "--only-binary", ":all:"]
    install = [sys.executable, "-m", "pip", "install", "--no-compile", "-c", PINS, *target]
    output_of(*install, "--target", folder / "python/Lib/site-packages", "numpy", "nvidia-cuda-nvcc-cu12")


def _create_prefix(folder: Path) -> None:
    with Wine(folder).serving():
        pass


def _copy_of(name: str, sources: list[Path], fill, destination: Path) -> Path:
    """A copy that may be changed, of a folder that is made once."""
    output_of("cp", "-a", "--reflink=auto", cached(versioned_folder(name, sources), fill), destination)
    return destination


@contextmanager
def machine(folder: Path) -> Iterator[tuple[Wine, Path]]:
    """Gives the Wine, and the folder of a Python that has Stair's dependencies."""
    folder.mkdir()
    python = _copy_of(f"windows-python-{PYTHON_VERSION}", [PINS], _create_python, folder / "tools") / "python"
    prefix = _copy_of("wine-prefix", [SERVER], _create_prefix, folder / "prefix")
    shutil.copy(python / "ucrtbase.dll", prefix / "drive_c/windows/system32")
    try:
        with Wine(prefix, f"{OVERRIDES};{NO_WMI};ucrtbase=n").serving() as wine:
            wine("reg", "add", "HKCU\\Software\\Wine", "/f", "/v", "Version", "/d", "win10")
            # As under a user's name that no code page can spell.
            (folder / "temporary").mkdir()
            for name in "TMP", "TEMP":
                wine("reg", "add", "HKCU\\Environment", "/f", "/v", name, "/d", windows_path(folder / "temporary"))
            yield wine, python
    finally:
        shutil.rmtree(folder)


def build_llvm_bridge(folder: Path, without: str = "") -> Path:
    """See programs/llvm_bridge.c."""
    stubs = (WHEEL_BUILD / "generated/stair_llvm_imports.c").read_text()
    names = {"LLVMGetVersion", *re.findall(r'"(LLVM\w+)"', stubs)} - {without}
    forwarded = " ".join(f"FORWARD({name})" for name in names - {"LLVMConstReal", "LLVMContextSetDiagnosticHandler"})
    (folder / "LLVM-C.spec").write_text("".join(f"@ stdcall {name}() bridge_{name}\n" for name in sorted(names)))
    output_of("cc", "-c", "-fPIC", f"-DFUNCTIONS={forwarded}", PROGRAMS / "llvm_bridge.c", cwd=folder)
    link = ["winegcc-stable", "-shared", "LLVM-C.spec", "llvm_bridge.o", f"-L{LLVM}/lib", "-lLLVM-22"]
    output_of(*link, "-o", "LLVM-C.dll.so", cwd=folder)
    return (folder / "LLVM-C.dll.so").rename(folder / "LLVM-C.dll")
