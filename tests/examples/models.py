"""The pretrained models that the examples need: from the folder STAIR_MODELS if that is set, else exported once."""

import json
import os
from pathlib import Path

from tests.cases.zoo.cache import cached, versioned_folder
from tests.harness.command import ROOT

PHOTOGRAPHS = ["chelsea", "coffee"]


def export_resnet(folder: Path) -> None:
    """What the example's script writes, with photographs, and what PyTorch and timm's own preparation make of them."""
    import timm
    from PIL import Image

    from examples.export_resnet import export
    from tests.cases.pretrained.media import photograph

    model = export(folder)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for name in PHOTOGRAPHS:
        image = Image.open(photograph(name)).convert("RGB")
        image.save(folder / f"{name}.ppm")
        (folder / f"{name}.json").write_text(json.dumps(model(prepare(image)[None])[0].softmax(0).tolist()))


# Each model's exporter, and the script that it runs.
MODELS = {"resnet18": (export_resnet, "export_resnet.py")}


def example_model(name: str) -> Path:
    if given := os.environ.get("STAIR_MODELS"):
        if not (Path(given) / name).is_dir():
            raise FileNotFoundError(f"{given} has no {name}; unpack gpu-check-models.tar beside the bundle")
        return Path(given) / name
    export, script = MODELS[name]
    sources = [Path(__file__), ROOT / "examples" / script]
    return cached(versioned_folder("examples", sources, ["timm", "scikit-image"]) / name, export)
