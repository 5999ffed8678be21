"""Runs the tools that a user of the installed package would."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Wcast-qual", "-Werror"]


def run(*command, status=0, env=None, cwd=None):
    """Returns all that the command printed."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("LD_", "STAIR_BUILD"))}
    result = subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**inherited, **(env or {})},
        cwd=cwd,
        check=False,
    )
    assert result.returncode == status, result.stdout
    return result.stdout
