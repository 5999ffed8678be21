"""The compiler emits a layout-sensitive form only if a calibration kernel has it too.

Otherwise the compiler and the emulator could misread the hardware in the same way, and every test would pass.
"""

import json
from functools import cache, partial

import numpy as np
import pytest

from tests.calibration.cases import case_names, cases_folder
from tests.calibration.cutlass_convolution import run_convolution
from tests.calibration.cutlass_runner import BLACKWELL, looping_shape, run_gemm
from tests.calibration.cutlass_scaled import run_scaled
from tests.calibration.driver import emulator
from tests.calibration.runner import run_case
from tests.cases.model import write
from tests.cases.zoo.cache import NAMES, Export
from tests.emulator.models import attention
from tests.golden.test_blackwell import FORMS
from tests.golden.test_blackwell_attention import forced
from tests.golden.test_convolution import CONVOLUTIONS, maker
from tests.golden.test_gemm import OPERAND_ORDERS, PRODUCTS, product
from tests.golden.test_hopper import PROBLEMS
from tests.harness.golden import ARCHITECTURES, DATA_SET
from tests.harness.tensors import tensor_files, write_tensors
from tests.quantized import test_float8_attention as float8
from tests.quantized import test_microscaled as microscaled
from tests.quantized.test_fusion import Layers, full

CASES = {name: partial(product, **shape) for name, shape in (PRODUCTS | OPERAND_ORDERS).items() if "50257" not in name}
CASES |= {f"convolution_{name}": maker(*shape) for name, shape in CONVOLUTIONS.items()}
CASES |= {f"attention_{head}": partial(attention, head, queries=70, keys=130) for head in (16, 32, 64, 80, 256)}
PRECISIONS = ["tf32", "f16", "bf16"]


@cache
def calibrated_forms():
    kernels = [kernel for name in case_names() for kernel in run_case(emulator(), cases_folder() / name, stats=1)]
    return {form for kernel in kernels for form in kernel["forms"]}


@cache
def forms_of_cutlass():
    kernels = [kernel for row in BLACKWELL for kernel in run_gemm(emulator(), row, looping_shape(row), stats=1)]
    kernels += run_scaled(emulator(), stats=1) + run_convolution(emulator(), "same", stats=1)
    return {form for kernel in kernels for form in kernel["forms"]}


@cache
def forms_of_turing():
    # Importing that loads the emulator, which a process with no sanitizer cannot always do.
    from tests.calibration.test_chips import SHAPES, multiply, ptx_for

    forms = set()
    for dtype in SHAPES:
        is_right, kernels = multiply(ptx_for("sm_75"), dtype, stats=1)
        assert is_right
        forms |= {form for kernel in kernels for form in kernel["forms"]}
    return forms


def uncalibrated(forms):
    """CUTLASS's kernels take minutes to compile, so they are asked only about what the others lack."""
    left = forms - calibrated_forms()
    left = left and left - forms_of_turing()
    return left and left - forms_of_cutlass()


def forms_of(stair, folder, scratch, arch, *options):
    artifact, stats = scratch / "model.stair", scratch / "stats.json"
    stair("compile", folder / "model.onnx", "--arch", arch, *options, "--set", "codegen.cubin=0", "-o", artifact)
    stair("run", artifact, *tensor_files(folder / DATA_SET, "input"), "--device", "emu", "--stats", stats)
    return {form for kernel in json.loads(stats.read_text())["kernels"] for form in kernel["forms"]}


@pytest.mark.parametrize("name", CASES)
def test_contractions(stair, tmp_path, name):
    for dtype, arch, options in (
        (np.float32, "sm_80", ["--precision", "tf32"]),
        (np.float16, "sm_80", []),
        (np.float16, "sm_90", []),
        (np.float32, "sm_90", ["--precision", "bf16", "--set", "contract.loop=wgmma"]),
    ):
        folder = write(CASES[name](dtype=dtype), tmp_path / np.dtype(dtype).name)
        forms = forms_of(stair, folder, tmp_path, arch, *options)
        assert not uncalibrated(forms)
    assert any(form.startswith("wgmma") for form in forms)


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        full(problem, name) if (problem, name) == ("window", "pair") else (problem, name)
        for problem in ("dense", "transposed", "window")
        for name in ("persistent", "few_rows", "pair")
    ],
)
def test_tensor_memory(stair, tmp_path, problem, name):
    forms = forms_of(stair, write(PROBLEMS[problem](), tmp_path / "case"), tmp_path, "sm_100", *FORMS[name][0])
    assert any(form.startswith("tcgen05.mma") for form in forms)
    assert not uncalibrated(forms)


@microscaled.recipes
@pytest.mark.parametrize("name", ["persistent", full("pair")])
def test_block_scales(stair, tmp_path, recipe, name):
    graph, answer = microscaled.layer(recipe, columns=64, depth=256)
    microscaled.check(stair, tmp_path, graph, answer, *microscaled.FORMS[name], "--disable", "cubin")
    write_tensors(tmp_path / DATA_SET, "input", graph.inputs.items())
    forms = forms_of(stair, graph.save(tmp_path).parent, tmp_path, "sm_100", *microscaled.FORMS[name])
    assert any(form.startswith("tcgen05.cp") for form in forms)
    assert not uncalibrated(forms)


@pytest.mark.parametrize("head", [16, 64, 80, 256])
def test_attention_in_tensor_memory(stair, tmp_path, head):
    folder = write(CASES[f"attention_{head}"](dtype=np.float16), tmp_path / "case")
    forms = forms_of(stair, folder, tmp_path, "sm_100", "--set=contract.loop=tcgen05")
    assert any(form.startswith("tcgen05.st") for form in forms)
    assert not uncalibrated(forms)


@pytest.mark.full
@pytest.mark.parametrize("head", [32, 64, 128, 256])
def test_attention_in_pairs(stair, tmp_path, head):
    folder = write(attention(head, np.float16, queries=200, keys=130), tmp_path / "case")
    forms = forms_of(stair, folder, tmp_path, "sm_100", "--set=contract.loop=tcgen05", "--set=contract.cluster=2")
    assert any("cta_group::2" in form for form in forms)
    assert not uncalibrated(forms)


@pytest.mark.full
@pytest.mark.parametrize("tile", ["one_team", "pair"])
@pytest.mark.parametrize("head", [64, 128])
def test_attention_of_8_bit_floats(stair, tmp_path, head, tile):
    layers = Layers()
    graph = layers.graph(float8.inputs_for(layers, 1, 200, 130, head), float8.attention(layers))
    write_tensors(tmp_path / DATA_SET, "input", graph.inputs.items())
    forms = forms_of(stair, graph.save(tmp_path).parent, tmp_path, "sm_100", *forced(tile))
    assert any(form.startswith("tcgen05.mma") and "8-bit" in form for form in forms)
    assert not uncalibrated(forms)


@pytest.mark.full
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("name", NAMES)
def test_networks(stair, tmp_path, name, arch):
    for precision in PRECISIONS:
        assert not uncalibrated(forms_of(stair, Export(name).folder(), tmp_path, arch, "--precision", precision))
