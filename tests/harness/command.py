"""Runs the `stair` command and holds it to its contract on exit statuses."""

import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = float(os.environ.get("STAIR_TEST_TIMEOUT", "1800"))


def build_folder() -> Path:
    return Path(os.environ.get("STAIR_BUILD", ROOT / "build")).resolve()


class CommandError(AssertionError):
    """The command ended with another status than the one expected."""


@dataclass(frozen=True)
class Stair:
    path: Path

    def __call__(
        self,
        *arguments: object,
        status: int = 0,
        env: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
        wrapper: Sequence[str] = (),
    ) -> subprocess.CompletedProcess[str]:
        """Runs `stair ARGUMENTS` with `env` added to the environment, and requires that it exits with `status`."""
        command = [*wrapper, str(self.path), *map(str, arguments)]
        # These two are for a Python that loads sanitized libraries; the command is checked for leaks.
        inherited = {name: value for name, value in os.environ.items() if name not in ("LD_PRELOAD", "LSAN_OPTIONS")}
        result = subprocess.run(
            command,
            capture_output=True,
            errors="replace",
            env={**inherited, **(env or {})},
            timeout=timeout,
            check=False,
        )
        if result.returncode != status:
            raise CommandError(
                f"{shlex.join(command)}\nexited with {result.returncode}, not {status}:\n"
                f"{result.stdout[-2000:]}{result.stderr[-4000:]}"
            )
        return result

    def inspect(self, artifact: Path) -> Any:
        return json.loads(self("inspect", artifact, "--json").stdout)
