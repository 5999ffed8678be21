"""`bench` and `tune` follow the way that the data leads a model, and not the way that `inspect` assumes."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import parser, save

from tests.cli.mock_gpu import kernels_of, mock_gpu, mock_time
from tests.cli.models import save_arrays

OPTIONS = ["--arch", "sm_80", "--set", "codegen.cubin=0"]
TRIPS, SIZE = 3, 64
MODEL = """<ir_version: 10, opset_import: ["": 20]>
    powers (float[64, 64] x, bool negates, int64 trips) => (float[64, 64] y) {
        y = If(negates) <
            then_branch = negate () => (float[64, 64] negative) { negative = Neg(x) },
            else_branch = multiply () => (float[64, 64] power) {
                power = Loop(trips, "", x) <
                    body = trip (int64 i, bool on, float[64, 64] old) => (bool again, float[64, 64] new) {
                        again = Identity(on)  new = MatMul(old, x) }> }> }"""


@pytest.fixture
def inputs(tmp_path):
    save(parser.parse_model(MODEL), "model.onnx")
    return save_arrays(tmp_path, x=np.eye(SIZE, dtype=np.float32), negates=np.array(False), trips=np.array(TRIPS))


def test_bench(stair, build, inputs):
    stair("compile", "model.onnx", *OPTIONS)
    report = json.loads(stair("bench", "model.stair", *inputs, "--json", "--runs", 2, env=mock_gpu(build)).stdout)
    (product,) = [kernel for kernel in report["kernels"] if kernel["flops"]]
    assert (product["launches"], product["flops"]) == (TRIPS, TRIPS * 2 * SIZE**3)
    each = mock_time(kernels_of(stair, "model.stair")[product["name"]])
    assert product["time_ns"] == pytest.approx(TRIPS * each, rel=0.01)


def test_tune(stair, inputs):
    stair("tune", "model.onnx", *inputs, *OPTIONS, "--rehearse", "--candidates", 2)
    (entry,) = json.loads(Path("model.tuning.json").read_text())["kernels"]
    assert entry["schedule"].startswith("contract")
