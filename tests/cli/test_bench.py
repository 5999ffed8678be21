"""`stair bench` gives the emulator's counts, and on a mock GPU the times that were put into it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.cli.mock_gpu import GRAPH_LAUNCH, HIDDEN, ROWS, WIDTH, X, kernels_of, mock_gpu, mock_time, save_products
from tests.cli.models import save_arrays, save_difference

STORED = Path(__file__).parent / "inputs"


def bench(stair, *arguments, env=None):
    return json.loads(stair("bench", *arguments, "--json", env=env).stdout)


@pytest.fixture
def products(stair, tmp_path):
    model = save_products(tmp_path / "model.onnx", "rows")
    stair("compile", model, "--dim", f"rows=1..200:{ROWS}", "--arch", "sm_90", "--precision", "f16")
    return "model.stair"


def test_the_emulator_gives_counts_and_no_times(stair, difference):
    report = bench(stair, difference, "--device", "emu")
    (kernel,) = report["kernels"]
    assert (report["emulated"], kernel["launches"], kernel["bytes"], kernel["flops"]) == (True, 1, 3 * 24, 0)
    assert (kernel["counts"]["launches"], kernel["counts"]["global_store_bytes"]) == (1, 24)
    assert not re.search("_ns|per_second", json.dumps(report))
    text = stair("bench", difference, "--device", "emu").stdout
    assert re.search(rf"{kernel['name']} +1 +{kernel['counts']['instructions']['total']} +0 +72 ", text)
    assert not re.search(r"\bus\b|GB/s", text)


def test_work_follows_the_inputs(stair, products, tmp_path):
    for rows, inputs in [(ROWS, []), (7, save_arrays(tmp_path, x=X[:7]))]:
        kernels = bench(stair, products, *inputs, "--device", "emu")["kernels"]
        assert [(k["flops"], k["unit"]) for k in kernels if k["flops"]] == [(2 * rows * WIDTH * HIDDEN, "f16")] * 2


def test_a_buffer_counts_once(stair, tmp_path):
    stair("compile", save_difference(tmp_path / "model.onnx", names=("a", "a", "y")), "--arch", "sm_80")
    assert bench(stair, "model.stair", "--device", "emu")["kernels"][0]["bytes"] == 2 * 24


def test_times_are_the_kernels_own(stair, build, products):
    report = bench(stair, products, "--runs", 50, env=mock_gpu(build, "sm_90"))
    kernels = kernels_of(stair, products)
    times = {name: mock_time(kernel) * kernel["launches"] for name, kernel in kernels.items() if kernel["launches"]}
    assert (report["device"], report["emulated"], report["runs"]) == ("Mock GPU", False, 50)
    assert {kernel["name"]: kernel["time_ns"] for kernel in report["kernels"]} == pytest.approx(times, rel=0.01)
    latency = report["latency_ns"]
    assert latency.pop("back_to_back") == pytest.approx(sum(times.values()), rel=0.01)
    assert latency == dict.fromkeys(["min", "p50", "p90", "p99", "max"], sum(times.values()) + GRAPH_LAUNCH)
    # An H100 SXM's data sheet has 3.35 TB/s and 67 TFLOP/s, and 989 TFLOP/s at the 1830 MHz of its tensor figures.
    peaks = report["peaks"]
    rates = {unit: rate * 132 / peaks["multiprocessors"] for unit, rate in peaks["flops_per_second"].items()}
    actual = peaks["bytes_per_second"], rates["f32"], rates["f16"] * 1830 / 1980
    assert actual == pytest.approx((3.35e12, 67e12, 989e12), rel=0.01)


def test_a_kernel_shorter_than_a_call_to_the_driver(stair, build, difference):
    (kernel,) = kernels_of(stair, difference).values()
    report = bench(stair, difference, env=mock_gpu(build))
    assert report["kernels"][0]["time_ns"] == pytest.approx(mock_time(kernel), rel=0.01)
    assert report["latency_ns"]["max"] == mock_time(kernel) + GRAPH_LAUNCH


def test_the_roofline_table(stair, build, tmp_path):
    stair("compile", save_difference(tmp_path / "model.onnx", (256, 1024)), "--arch", "sm_80")
    (kernel,) = kernels_of(stair, "model.stair").values()
    text = stair("bench", "model.stair", env=mock_gpu(build)).stdout
    row = next(line.split() for line in text.splitlines() if kernel["name"] in line)
    bandwidth = 3 * 2**20 / mock_time(kernel)
    shown = [float(cell.rstrip("%")) for cell in (row[2], row[4], row[6])]
    assert shown == pytest.approx([mock_time(kernel) / 1e3, bandwidth, 100 * bandwidth / 3352], rel=0.03)
    assert "3352 = 2 x 2619 MHz x 5120 bits / 8" in text
    assert "upper bound" in text
    unknown = stair("bench", "model.stair", env=mock_gpu(build, MOCK_NO_CLOCKS=1)).stdout
    assert re.search(rf"{kernel['name']} .* - +- +-\n", unknown)


@pytest.mark.parametrize("name", ["version_1_control", "version_1_product"])
def test_stored_artifacts(stair, build, name):
    report = bench(stair, STORED / name / "model.stair", STORED / name / "input.npy", env=mock_gpu(build))
    total = sum(kernel["time_ns"] for kernel in report["kernels"])
    assert total == pytest.approx(report["latency_ns"]["back_to_back"], rel=0.01)


def test_nothing_to_launch(stair, build, tmp_path):
    stair("compile", save_difference(tmp_path / "model.onnx", ("n",)), "--dim", "n=0..4", "--arch", "sm_80")
    inputs = save_arrays(tmp_path, a=np.zeros(0, np.float32), b=np.zeros(0, np.float32))
    assert "launches nothing" in stair("bench", "model.stair", *inputs, env=mock_gpu(build)).stdout


def test_bad_arguments(stair, difference, tmp_path):
    assert "whole number" in stair("bench", difference, "--runs", "0", status=2).stderr
    assert "'b' is missing" in stair("bench", difference, *save_arrays(tmp_path, a=X), status=1).stderr
