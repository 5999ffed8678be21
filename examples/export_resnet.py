"""Writes a pretrained ResNet-18 and its labels into a folder, for classify_image.c."""

import sys
from pathlib import Path

import timm
import torch

MODEL = "hf_hub:timm/resnet18.a1_in1k"


def export(folder: Path) -> torch.nn.Module:
    model: torch.nn.Module = timm.create_model(MODEL, pretrained=True).eval()
    folder.mkdir(parents=True, exist_ok=True)
    image = torch.zeros(1, 3, 224, 224)
    torch.onnx.export(model, (image,), folder / "resnet18.onnx", input_names=["image"], verbose=False)
    labels = timm.data.ImageNetInfo().label_descriptions()
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels))
    return model


if __name__ == "__main__":
    export(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
