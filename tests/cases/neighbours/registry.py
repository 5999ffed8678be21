"""The table of neighbours."""

import re
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from tests.cases.model import Case

Builder = Callable[..., Case]

# The keys are PITFALL-FUNCTION-ARGUMENTS.
NEIGHBOURS: dict[str, Callable[[], Case]] = {}


def seeded(build: Builder, name: str, arguments: tuple[object, ...]) -> Case:
    return build(np.random.default_rng(zlib.crc32(name.encode())), *arguments)


def near(pitfall: Builder, *variants: tuple[object, ...]) -> Callable[[Builder], Builder]:
    """Registers `build(rng, *arguments)` as a neighbour of `pitfall`, for each tuple of arguments."""

    def register(build: Builder) -> Builder:
        for arguments in variants or [()]:
            words = re.findall(r"-?[\w.]+", re.sub(r"<class 'numpy\.", "", repr(arguments)))
            name = f"{pitfall.__name__}-{build.__name__}-{'_'.join(words)}".rstrip("-")
            assert name not in NEIGHBOURS
            NEIGHBOURS[name] = partial(seeded, build, name, arguments)
        return build

    return register
