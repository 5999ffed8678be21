"""Finds the generated calibration cases, and generates them if they are not cached."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
GENERATOR = ["case.py", "generate.py", "gluon_cases.py", "kernels.py", "triton_cases.py"]


@cache
def cases_folder() -> Path:
    """The folder in STAIR_CALIBRATION, or else one in the cache that this generator and this Triton wrote."""
    if carried := os.environ.get("STAIR_CALIBRATION"):
        return Path(carried)
    digest = hashlib.sha256(version("triton").encode() + b"".join((HERE / name).read_bytes() for name in GENERATOR))
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("STAIR_CACHE") or caches / "stair") / "calibration"
    folder, unfinished = root / digest.hexdigest()[:16], root / "unfinished"
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            shutil.rmtree(unfinished, ignore_errors=True)
            # A sanitizer's runtime is for our own libraries, not for Triton's compilers.
            environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
            command = [sys.executable, "-m", "tests.calibration.generate", str(unfinished)]
            subprocess.run(command, cwd=HERE.parents[1], env=environment, stdout=subprocess.DEVNULL, check=True)
            unfinished.rename(folder)
    return folder


def case_names() -> list[str]:
    return sorted(path.name for path in cases_folder().iterdir())
