"""A user's script: a pretrained timm model from a `.pt2` file and through torch.compile, beside PyTorch's answer."""

import sys
import warnings

import numpy as np
import timm
import torch

import stair

warnings.simplefilter("error", stair.StairWarning)
torch.manual_seed(0)
torch.set_grad_enabled(False)
model, x = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), torch.randn(1, 3, 96, 96)
torch.export.save(torch.export.export(model, (x,)), "model.pt2")
(from_file,) = stair.compile("model.pt2")(x)
runs, run = [], stair.Model._run
stair.Model._run = lambda *given: runs.append(1) or run(*given)
from_backend = torch.compile(model, backend="stair")(x)
assert runs == [1]
np.savez("answers.npz", eager=model(x), from_file=from_file, from_backend=from_backend)
print(stair.__file__, *(name for name in ("onnx", "onnxruntime") if name in sys.modules))
