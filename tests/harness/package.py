"""The checkout's `stair` package, for tools that run outside pytest, which has python/ on its path already."""

import sys

from tests.harness.command import ROOT

if str(ROOT / "python") not in sys.path:
    sys.path.insert(0, str(ROOT / "python"))

import stair

__all__ = ["stair"]
