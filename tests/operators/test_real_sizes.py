"""At the sizes of real models, and with a ranged batch, the composed operators stay small and are right.

The default run bounds the launches, the code and the workspace. The full run also checks the answers, and bounds the
instructions that the emulator counts.
"""

import json

import numpy as np
import onnx
import pytest

from tests.cases.arrays import f32, i64
from tests.harness.golden import ON_EMULATOR
from tests.harness.tensors import assert_near, read_tensors, tensor_files
from tests.operators.test_attributes import normal, trees
from tests.operators.trial import Trial, by_reference, write_trials


def warp(rng, n):
    return Trial("GridSample", {"x": normal(rng, n, 32, 96, 128), "grid": normal(rng, n, 96, 128, 2) / 2})


def cubic_warp(rng, n):
    inputs = {"x": normal(rng, n, 3, 224, 224), "grid": normal(rng, n, 224, 224, 2) / 2}
    return Trial("GridSample", inputs, {"mode": "cubic", "padding_mode": "reflection"})


def volume_warp(rng, n):
    return Trial("GridSample", {"x": normal(rng, n, 8, 16, 64, 64), "grid": normal(rng, n, 16, 64, 64, 3) / 2})


def proposals(rng, n):
    corner = rng.uniform(0, 700, (n, 2))
    return f32(np.hstack([corner, corner + rng.uniform(16, 224, (n, 2))]))


def region_align(samples):
    def build(rng, n):
        inputs = {"x": normal(rng, 1, 256, 100, 152), "rois": proposals(rng, 16 * n), "images": i64([0] * 16 * n)}
        attributes = {"output_height": 7, "output_width": 7, "spatial_scale": 1 / 8, "sampling_ratio": samples}
        return Trial("RoiAlign", inputs, attributes, opset=16)

    return build


def region_pool(rng, n):
    inputs = {"x": normal(rng, 1, 512, 38, 57), "rois": np.pad(proposals(rng, 16 * n), [(0, 0), (1, 0)])}
    return Trial("MaxRoiPool", inputs, {"pooled_shape": [7, 7], "spatial_scale": 1 / 16}, opset=21)


def deformable(rng, n):
    constants = {"w": normal(rng, 128, 128, 3, 3)}
    inputs = {"x": normal(rng, n, 128, 28, 28), "offset": normal(rng, n, 18, 28, 28), "mask": normal(rng, n, 9, 28, 28)}
    return Trial("DeformConv", inputs, {"pads": [1] * 4}, constants, ["x", "w", "offset", "", "mask"])


def patches_to_image(rng, n):
    constants = {"image": i64([224, 224]), "block": i64([16, 16])}
    return Trial("Col2Im", {"x": normal(rng, n, 768, 196)}, {"strides": [16, 16]}, constants)


def spectrogram(rng, n):
    constants = {"step": i64(160), "window": f32(np.hanning(400))}
    return Trial("STFT", {"x": normal(rng, n, 80000, 1)}, {}, constants, oracle=by_reference)


def fourier(length):
    return lambda rng, n: Trial("DFT", {"x": normal(rng, n, length, 2)}, oracle=by_reference)


def determinants(size, count):
    return lambda rng, n: Trial("Det", {"x": normal(rng, n, count, size, size) / f32((size / np.e) ** 0.5)})


def language_loss(rng, n):
    inputs = {"x": normal(rng, 32 * n, 50257), "targets": i64(rng.integers(50257, size=32 * n))}
    return Trial("SoftmaxCrossEntropyLoss", inputs, oracle=by_reference)


def delta_net(rng, n):
    inputs = {name: normal(rng, 1, 256 * n, 4 * 128) / 12 for name in "qkv"}
    inputs |= {"decay": -f32(rng.uniform(0, 0.1, (1, 256 * n, 4))), "rate": f32(rng.uniform(0, 1, (1, 256 * n, 4)))}
    operands, attributes = ["q", "k", "v", "", "decay", "rate"], {"q_num_heads": 4, "kv_num_heads": 4}
    return Trial("LinearAttention", inputs, attributes, {}, operands, opset=27, oracle=by_reference)


def forest(rng, n):
    return trees(rng, 64 * n, count=100, depth=8)


# The builder, the size of n at a batch of 8, and the most launches, KB of PTX, MB of workspace there, and millions of
# warp instructions at a batch of 1.
CASES = {
    "grid_sample": (warp, 8, 3, 50, 4, 1.5),
    "grid_sample_cubic": (cubic_warp, 8, 12, 120, 40, 2.5),
    "grid_sample_volume": (volume_warp, 8, 8, 100, 64, 3),
    "roi_align": (region_align(2), 128, 9, 60, 1, 3),
    "roi_align_adaptive": (region_align(0), 128, 14, 70, 16, 15),
    "roi_pool": (region_pool, 128, 9, 40, 1, 10),
    "deform_conv": (deformable, 8, 4, 150, 64, 16),
    "col2im": (patches_to_image, 8, 1, 10, 0, 0.05),
    "stft": (spectrogram, 8, 6, 200, 40, 5),
    "dft": (fourier(65536), 8, 4, 200, 32, 9),
    "dft_prime": (fourier(4099), 8, 14, 500, 12, 5),
    "det_3": (determinants(3, 10000), 8, 1, 10, 0, 0.02),
    "det_32": (determinants(32, 16), 8, 100, 120, 2, 1),
    "cross_entropy": (language_loss, 256, 4, 30, 1, 3),
    "linear_attention": (delta_net, 2048, 140, 400, 48, 12.5),
    "tree_ensemble": (forest, 512, 10, 80, 4, 0.2),
}


def compile_case(stair, folder, name):
    build, most = CASES[name][:2]
    trials = [build(np.random.default_rng(0), n) for n in (1, 2)]
    onnx.save(trials[0].model(trials[1]), folder / "model.onnx")
    options = ["--dim", f"n=1..{most}", "--set", "unforked=1", "--arch", "sm_80", "--set", "codegen.cubin=0"]
    stair("compile", folder / "model.onnx", *options, "-o", folder / "model.stair")
    return trials[0]


@pytest.mark.parametrize("name", CASES)
def test_size(stair, tmp_path, name):
    compile_case(stair, tmp_path, name)
    (variant,) = stair.inspect(tmp_path / "model.stair")["variants"]
    code = sum(kernel["ptx_bytes"] for kernel in variant["kernels"])
    found = variant["launches"], code / 1e3, variant["workspace_bytes"] / 1e6
    assert all(value <= most for value, most in zip(found, CASES[name][2:5], strict=True)), found
    # A resident row would be as long as the bound on a bin's samples.
    assert name not in ("roi_align_adaptive", "roi_pool") or variant["kernels"][-1]["schedule"] == "reduce.columns"


def test_a_ranged_axis_is_not_put_innermost_for_strided_reads(stair, tmp_path):
    """Each region's taps are computed from one of its four coordinates."""
    compile_case(stair, tmp_path, "roi_align")
    options = ["--dim", "n=1..128", "--set", "unforked=1", "--emit", "loop", "-o", "-"]
    lines = stair("compile", tmp_path / "model.onnx", "--arch", "sm_80", *options).stdout.splitlines()
    tables = [line for line in lines if "= allocate" in line]
    assert tables
    assert not [line for line in tables if "strides [1," in line]


@pytest.mark.full
@pytest.mark.skipif(not ON_EMULATOR, reason="only the emulator counts instructions")
@pytest.mark.parametrize("name", CASES)
def test_answer_and_work(stair, tmp_path, name):
    write_trials(tmp_path, [compile_case(stair, tmp_path, name)])
    inputs = tensor_files(tmp_path / "test_data_set_0", "input")
    options = ["--device", "emu", "--stats", tmp_path / "stats.json", "--format", "pb", "-o", tmp_path]
    stair("run", tmp_path / "model.stair", *inputs, *options)
    assert_near(read_tensors(tmp_path, "output"), read_tensors(tmp_path / "test_data_set_0", "output"), 1e-4)
    kernels = json.loads((tmp_path / "stats.json").read_text())["kernels"]
    assert sum(kernel["instructions"]["total"] for kernel in kernels) / 1e6 <= CASES[name][5]
