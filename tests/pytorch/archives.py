"""Writes .pt2 archives without PyTorch, for the tests that need one which it would never write."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Json = Any
F32, I64 = 7, 5
MODEL = "models/model.json"
WEIGHTS, CONSTANTS = "data/weights/model_weights_config.json", "data/constants/model_constants_config.json"
WEIGHT = np.arange(400, dtype=np.float32) ** 0.5


def symbol(name: str) -> str:
    return f"Symbol('{name}', positive=True, integer=True)"


def size(value: int | str) -> Json:
    return {"as_int": value} if isinstance(value, int) else {"as_expr": {"expr_str": value, "hint": {"as_int": 4}}}


def meta(sizes: Sequence[int | str], strides: Sequence[int] | None = None, offset: int = 0, dtype: int = F32) -> Json:
    if strides is None:
        example = [value if isinstance(value, int) else 4 for value in sizes]
        strides = [int(np.prod(example[axis + 1 :])) for axis in range(len(sizes))]
    layout = {"strides": list(map(size, strides)), "storage_offset": size(offset), "layout": 7}
    return {"dtype": dtype, "sizes": list(map(size, sizes)), "device": {"type": "cpu"}, **layout}


def tensor(name: str) -> Json:
    return {"as_tensor": {"name": name}}


def node(target: str, result: str, module: str = "", **arguments: Json) -> Json:
    return {
        "target": f"torch.ops.{target}",
        "inputs": [{"name": name, "arg": value} for name, value in arguments.items()],
        "outputs": [tensor(result)],
        "metadata": {"nn_module_stack": f"L__self__,,Net;L__self__{module},{module},Layer"},
    }


def program(graph: Json, weights: Sequence[str] = ()) -> Json:
    """The graph's inputs that `weights` names are parameters."""

    def spec(argument: Json) -> Json:
        name = argument.get("as_tensor", {}).get("name")
        return {"parameter": {"parameter_name": name}} if name in weights else {"user_input": {}}

    specs = {
        "input_specs": list(map(spec, graph["inputs"])),
        "output_specs": [{"user_output": {}} for _ in graph["outputs"]],
    }
    return {"graph_module": {"graph": graph, "signature": specs}, "schema_version": {"major": 8}}


def sample(weight: Json = None) -> dict[str, Json]:
    """The entries of an archive that computes x + w, both of shape [20, 20]."""
    graph = {
        "inputs": [tensor("w"), tensor("x")],
        "outputs": [tensor("y")],
        "nodes": [node("aten.add.Tensor", "y", "block.sum", self=tensor("x"), other=tensor("w"))],
        "tensor_values": {name: meta([20, 20]) for name in "wxy"},
    }
    config = {"w": {"path_name": "weight_0", "use_pickle": False, "tensor_meta": weight or meta([20, 20])}}
    weights = {WEIGHTS: {"config": config}, CONSTANTS: {"config": {}}, "data/weights/weight_0": WEIGHT.tobytes()}
    return {MODEL: program(graph, ["w"]), **weights}


def graph_of(entries: Mapping[str, Json]) -> Json:
    return entries[MODEL]["graph_module"]["graph"]


def pack(entries: Mapping[str, Json], root: str = "net/", compression: int = zipfile.ZIP_STORED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            archive.writestr(zipfile.ZipInfo(root + name), data, compression)
    return buffer.getvalue()


def unpack(path: Path) -> dict[str, Json]:
    with zipfile.ZipFile(path) as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: json.loads(data) if name.endswith(".json") else data for name, data in entries.items()}


def write(folder: Path, content: bytes | Mapping[str, Json]) -> Path:
    path = folder / "model.pt2"
    path.write_bytes(content if isinstance(content, bytes) else pack(content))
    return path
