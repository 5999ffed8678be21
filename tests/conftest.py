"""Fixtures and options that every pytest folder shares."""

import random
import sys
from pathlib import Path

import pytest

from tests.harness.command import NEEDLESS_PTX, ON_EMULATOR, Stair, build_folder


def pytest_addoption(parser):
    parser.addoption(
        "--sample", type=int, metavar="N", help="run only N of the selected tests, the same ones each time"
    )


def pytest_configure(config):
    if not ON_EMULATOR:
        config.addinivalue_line("filterwarnings", f"error:{NEEDLESS_PTX}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    count = config.getoption("sample")
    if count is not None and count < len(items):
        items[:] = [items[i] for i in sorted(random.Random(0).sample(range(len(items)), count))]


@pytest.fixture(autouse=True)
def same_draws():
    """A test's tensors are the same in every run and every order. PyTorch is too slow to import for all."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def build() -> Path:
    """The build folder: STAIR_BUILD, else `build/` in the checkout."""
    return build_folder()


@pytest.fixture(scope="session")
def stair(build: Path) -> Stair:
    """The `stair` command of that build."""
    return Stair(build / "bin" / "stair")
