"""Exports one of torchvision's classifiers at its own size, with seeded random weights and PyTorch's answers."""

import json
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision import models

from tests.cases.zoo.architectures import classifier, randomise
from tests.cases.zoo.cache import TORCH_ERRORS
from tests.cases.zoo.export import arrays, distances, narrow, write_model
from tests.harness.tensors import write_tensors

SIDES = {"inception_v3": 299, "swin_v2_t": 256}
OPTIONS = {name: {"aux_logits": False, "init_weights": False} for name in ("googlenet", "inception_v3")}


def round_like_f16(model: nn.Module) -> nn.Module:
    """Rounds the weights, and what each layer takes and gives. PyTorch's real f16 is very slow on most CPUs."""

    def rounded(value: object) -> object:
        return value.half().float() if isinstance(value, Tensor) else value

    for layer in narrow(model, torch.float16).float().modules():
        layer.register_forward_pre_hook(lambda _, inputs: tuple(map(rounded, inputs)))
        layer.register_forward_hook(lambda _, __, output: rounded(output))
    return model


@torch.no_grad()
def generate(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    network = classifier(models.get_model(name, **OPTIONS.get(name, {})).eval(), SIDES.get(name, 224))
    randomise(network)
    if not any(isinstance(layer, nn.BatchNorm2d | nn.LayerNorm) for layer in network.model.modules()):
        for weights in network.model.parameters():  # or each ReLU would halve the input's share, and leave the biases
            weights.mul_(2**0.5 if weights.ndim > 1 else 1)
    inputs = network.sample(0)
    expected = network.model.eval()(*inputs)
    with warnings.catch_warnings(action="ignore"):
        write_model(network, "dynamo", [inputs], folder / "model.onnx")
    write_tensors(folder / "test_data_set_0", "input", zip(network.inputs, arrays(inputs), strict=True))
    write_tensors(folder / "test_data_set_0", "output", zip(network.outputs, arrays(expected), strict=True))
    errors = {
        "other_input": distances(network.model(*network.sample(0)), expected),
        "f16": distances(round_like_f16(network.model)(*inputs), expected),
    }
    (folder / TORCH_ERRORS).write_text(json.dumps(errors))
