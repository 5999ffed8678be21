"""Hands out the smallest model of each torchvision classification family, exporting each on first use."""

from functools import partial
from pathlib import Path

from tests.cases.zoo.cache import cached, versioned_folder

FAMILIES = [
    "alexnet",
    "convnext_tiny",
    "densenet121",
    "efficientnet_b0",
    "efficientnet_v2_s",
    "googlenet",
    "inception_v3",
    "maxvit_t",
    "mnasnet0_5",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "regnet_y_400mf",
    "resnet18",
    "resnext50_32x4d",
    "shufflenet_v2_x0_5",
    "squeezenet1_1",
    "swin_t",
    "swin_v2_t",
    "vgg11",
    "vit_b_32",
    "wide_resnet50_2",
]


def generate(name: str, folder: Path) -> None:
    from tests.cases.families import export  # PyTorch takes seconds to import, and a warm cache needs none

    export.generate(name, folder)


def family(name: str) -> Path:
    cases = Path(__file__).parents[1]
    sources = [cases / "families" / "export.py", cases / "zoo" / "architectures.py"]
    return cached(versioned_folder("families", sources) / name, partial(generate, name))
