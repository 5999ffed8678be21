"""Exports one network of the zoo, with PyTorch's answers.

The answers come from PyTorch eager in f32; for a model in f16, on the rounded weights and inputs, then rounded once.
"""

import copy
import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from unittest import SkipTest

import onnx
import torch
from torch import Tensor

from tests.cases.zoo import architectures
from tests.cases.zoo.architectures import Network, Tensors
from tests.cases.zoo.cache import TORCH_ERRORS, Export
from tests.harness.oracle import run_oracle
from tests.harness.tensors import Array, assert_near, relative_l2, write_tensors

DTYPES = {"f32": torch.float32, "f16": torch.float16}
MAX_EXPORT_ERROR = {"f32": 1e-4, "f16": 2e-2}  # relative L2 of the exported file against eager
MIN_SENSITIVITY = 0.1  # relative L2 between the outputs for two unrelated inputs


def cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensors:
    return tuple(t.to(dtype) if t.is_floating_point() else t for t in tensors)


def arrays(tensors: Sequence[Tensor]) -> list[Array]:
    return [t.numpy() for t in tensors]


def distances(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> list[float]:
    return [relative_l2(a, e) for a, e in zip(arrays(actual), arrays(expected), strict=True)]


def narrow(model: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Converts the weights in place, but not RoPE's frequencies, which stay f32."""
    for t in model.state_dict(keep_vars=True).values():
        t.data = cast([t.data], dtype)[0]
    return model


@torch.enable_grad()  # as users export
def write_model(network: Network, exporter: str, inputs: Sequence[Tensors], path: Path) -> None:
    model, names = network.model, list(network.inputs)
    to_onnx = partial(torch.onnx.export, model, f=path, input_names=names, output_names=network.outputs, verbose=False)
    if exporter == "pt2":
        torch.export.save(torch.export.export(model, inputs[0]), path)
        return
    if exporter == "dynamic":  # traced on data set 1, because an example axis of length 1 is taken to be a constant
        to_onnx(inputs[1], dynamo=True, dynamic_shapes=(tuple(network.inputs.values()),))
    elif exporter == "legacy":
        to_onnx(inputs[0], dynamo=False, opset_version=17)
    else:
        to_onnx(inputs[0], dynamo=True)
    onnx.checker.check_model(path, full_check=True)  # the legacy exporter can write ill-typed f16 graphs


def run_file(path: Path, names: Sequence[str], inputs: Tensors) -> list[Array]:
    if path.suffix == ".pt2":
        return arrays(torch.export.load(path).module()(*inputs))
    return run_oracle(path, dict(zip(names, arrays(inputs), strict=True)))


@torch.no_grad()
def generate(export: Export, folder: Path) -> None:
    """Fills `folder`. Raises if the test would be blind to its input, or the exporter wrote a wrong model."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network: Network = getattr(architectures, export.name)(export.size == "tiny")
    network.model.eval()
    architectures.randomise(network)
    dtype, names = DTYPES[export.dtype], list(network.inputs)
    reference = copy.deepcopy(narrow(network.model, dtype)).float()
    *inputs, other = (cast(network.sample(n), dtype) for n in (0, 1, 0))
    inputs = inputs if export.exporter == "dynamic" else inputs[:1]
    *expected, unrelated = (reference(*cast(x, torch.float32)) for x in (*inputs, other))
    sensitivity = min(distances(unrelated, expected[0]))
    if not MIN_SENSITIVITY < sensitivity < inf:
        raise ValueError(f"{export}: another input moves the output by {sensitivity:.2g}")

    path = folder / export.file_name
    with warnings.catch_warnings(action="ignore"):
        write_model(network, export.exporter, inputs, path)
    for n, data in enumerate(inputs):
        outputs = arrays(cast(expected[n], dtype))
        with suppress(SkipTest):
            assert_near(run_file(path, names, data), outputs, MAX_EXPORT_ERROR[export.dtype])
        write_tensors(folder / f"test_data_set_{n}", "input", zip(names, arrays(data), strict=True))
        write_tensors(folder / f"test_data_set_{n}", "output", zip(network.outputs, outputs, strict=True))
    if export.size == "full":
        in_half = narrow(reference, torch.float16)(*cast(inputs[0], torch.float16))
        (folder / TORCH_ERRORS).write_text(json.dumps({"f16": distances(in_half, expected[0])}))
