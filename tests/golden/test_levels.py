"""The text of each level is the whole truth: it prints back unchanged, and compiles on to the same bits."""

import pytest

from tests.cases.model import write
from tests.cases.pitfalls import PITFALLS
from tests.cases.zoo.cache import Export
from tests.harness.golden import DATA_SET, MAX_ERROR, precision_options
from tests.harness.tensors import assert_equal, assert_near, read_tensors

LEVELS = ["graph", "loop", "tile", "thread"]


def check_levels(stair, compile_for, tmp_path, folder, arch, *options):
    """Returns the outputs, which are the same by every route."""
    model, data_set = folder / "model.onnx", folder / DATA_SET
    direct = compile_for(arch, model, *options).run(data_set, check=False)
    for level in LEVELS:
        text, again = tmp_path / f"{level}.sir", tmp_path / f"{level}_again.sir"
        stair("compile", model, "--arch", arch, *options, "--emit", level, "-o", text)
        stair("opt", text, "-o", again)
        assert again.read_bytes() == text.read_bytes(), level
        assert_equal(compile_for(arch, text, *options).run(data_set, check=False), direct)
    return direct


@pytest.mark.parametrize(
    ("name", "arch", "precision"),
    [
        ("resnet50", "sm_80", "f16"),
        ("bert_base", "sm_90", "bf16"),
        ("llama_decode", "sm_80", "f32"),
        ("unet", "sm_90", "tf32"),
    ],
)
def test_network(stair, compile_for, tmp_path, name, arch, precision):
    folder = Export(name).folder()
    outputs = check_levels(stair, compile_for, tmp_path, folder, arch, *precision_options(precision))
    assert_near(outputs, read_tensors(folder / DATA_SET, "output"), MAX_ERROR[precision])


@pytest.mark.parametrize("options", [[], ["-O0"]], ids=["optimised", "O0"])
@pytest.mark.parametrize(
    "name",
    [
        "awkward_tensor_names",
        "attention_fully_masked_row",
        "external_data_offsets",
        "typed_data_fields",
        "zero_size_tensors",
    ],
)
def test_unusual_content(stair, compile_for, tmp_path, name, options):
    check_levels(
        stair, compile_for, tmp_path, write(PITFALLS[name](), tmp_path / "the café's model"), "sm_80", *options
    )
