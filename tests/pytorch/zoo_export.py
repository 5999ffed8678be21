"""Exports one network of the zoo with torch.export, in one of its forms, with PyTorch's answers."""

import copy
import warnings
from contextlib import nullcontext
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.cases.zoo import architectures
from tests.cases.zoo.architectures import Network
from tests.cases.zoo.export import cast, narrow
from tests.harness.tensors import write_tensors
from tests.pytorch.export import as_array

# The bounds that the file gives each kind of dimension.
LARGEST = {"batch": 4, "seq": 64, "past": 63, "total": 64, "height": 64, "width": 64}


def generate(name: str, form: str, folder: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network: Network = getattr(architectures, name)(True)
    network.model.eval()
    dtype = torch.bfloat16 if "bf16" in form else torch.float32
    with torch.no_grad():
        architectures.randomise(network)
        reference = copy.deepcopy(narrow(network.model, dtype)).float()
        inputs = [cast(network.sample(n), dtype) for n in range(2 if "dynamic" in form else 1)]
        for n, data in enumerate(inputs):
            outputs = cast(reference(*cast(data, torch.float32)), dtype)
            write_tensors(folder / f"test_data_set_{n}", "input", [("", as_array(x)) for x in data])
            write_tensors(folder / f"test_data_set_{n}", "output", [("", as_array(x)) for x in outputs])
    shapes = tuple(
        {axis: torch.export.Dim.DYNAMIC(max=LARGEST[kind]) for axis, kind in axes.items()}
        for axes in network.inputs.values()
    )
    # PyTorch cannot decompose a GPT-2 of open sizes whose attention was traced with the strides of its flash kernel.
    plain = sdpa_kernel(SDPBackend.MATH) if (name, form) == ("gpt2", "dynamic_decomposed") else nullcontext()
    with warnings.catch_warnings(action="ignore"), plain:
        # Data set 1 is traced, because an example axis of length 1 is taken to be a constant.
        program = torch.export.export(
            network.model, inputs[-1], dynamic_shapes=(shapes,) if "dynamic" in form else None
        )
        torch.export.save(program.run_decompositions() if "decomposed" in form else program, folder / "model.pt2")
