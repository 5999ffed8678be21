"""Hands out pretrained models in the model-zoo layout, downloading and exporting each on first use."""

from functools import partial
from pathlib import Path

from tests.cases.zoo.cache import cached, versioned_folder


def generate(name: str, folder: Path) -> None:
    from tests.cases.pretrained import tasks  # PyTorch takes seconds to import, and a warm cache needs none

    tasks.generate(name, folder)


def pretrained(name: str) -> Path:
    sources = [Path(__file__).parent / source for source in ("media.py", "tasks.py")]
    return cached(versioned_folder("pretrained", sources, ["timm", "scikit-image"]) / name, partial(generate, name))
