"""A model with gigabytes of external weights is never in memory twice."""

import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from tests.harness.tensors import assert_near

GB = 10**9
WIDTH = 4096


def external(name, shape, offset):
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", "weights.bin"), ("offset", offset), ("length", 4 * shape[0] * shape[1])):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_model(folder, shapes):
    """An embedding table, then a chain of products. Returns the weights, mapped from their file."""
    rng = np.random.default_rng(0)
    block = (rng.standard_normal((1021, WIDTH)) / np.sqrt(WIDTH)).astype(np.float32)
    weights, tensors = [], []
    with (folder / "weights.bin").open("wb") as file:
        for number, shape in enumerate(shapes):
            tensors.append(external(f"w{number}", shape, offset := file.tell()))
            for first in range(0, shape[0], len(block)):
                np.roll(block[: shape[0] - first], rng.integers(WIDTH), axis=1).tofile(file)
            weights.append((offset, shape))
    products = "  ".join(f"h{n} = MatMul(h{n - 1}, w{n})" for n in range(1, len(shapes)))
    text = f"(int64[1] ids) => (float h{len(shapes) - 1}) {{ h0 = Gather(w0, ids)  {products} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> model {text}')
    model.graph.initializer.extend(tensors)
    onnx.save(model, folder / "model.onnx")
    return [np.memmap(folder / "weights.bin", np.float32, "r", offset, shape) for offset, shape in weights]


def peak_bytes(*command):
    """A child starts with this process's peak, so run the test in one that has not loaded a large model."""
    process = subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return usage.ru_maxrss * 1024


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # after a failure too


@pytest.mark.full
def test_two_gigabytes_of_weights(stair, folder):
    """Most of them are one tensor, which is the hardest case. The emulator's device memory is the load's one copy."""
    table, *layers = write_model(folder, [(125_000, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH)])
    size = (folder / "weights.bin").stat().st_size
    assert size > 2**31
    compiling = peak_bytes(stair.path, "compile", folder / "model.onnx", "--arch", "sm_80", "-o", folder / "big.stair")
    assert compiling < size + GB
    assert peak_bytes(stair.path, "inspect", folder / "big.stair") < GB / 4

    np.save(folder / "ids.npy", ids := np.array([len(table) - 7]))
    running = peak_bytes(stair.path, "run", folder / "big.stair", folder / "ids.npy", "--device", "emu", "-o", folder)
    assert running < size + GB / 4
    assert_near([np.load(folder / "output_0.npy")], [np.asarray(table[ids] @ layers[0] @ layers[1])], 1e-4)
    print(f"weights {size / GB:.2f} GB; compiling {compiling / GB:.2f} GB; running {running / GB:.2f} GB")
