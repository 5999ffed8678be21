"""The table of pitfalls."""

import zlib
from collections.abc import Callable

import numpy as np

from tests.cases.arrays import Rng
from tests.cases.model import Case

PITFALLS: dict[str, Callable[[], Case]] = {}


def case(build: Callable[[Rng], Case]) -> Callable[[Rng], Case]:
    """Register a case under its function's name, which also seeds it."""
    PITFALLS[build.__name__] = lambda: build(np.random.default_rng(zlib.crc32(build.__name__.encode())))
    return build
