"""Fixtures that every pytest folder shares."""

from pathlib import Path

import pytest

from tests.harness.command import Stair, build_folder


@pytest.fixture(scope="session")
def build() -> Path:
    """The build folder: STAIR_BUILD, else `build/` in the checkout."""
    return build_folder()


@pytest.fixture(scope="session")
def stair(build: Path) -> Stair:
    """The `stair` command of that build."""
    return Stair(build / "bin" / "stair")
