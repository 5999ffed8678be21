"""Each network of the zoo, as torch.export saves it, matches PyTorch with no more launches than its ONNX twin."""

from pathlib import Path

import pytest

from tests.cases.zoo import cache
from tests.cases.zoo.cache import NAMES, Export, cached, versioned_folder
from tests.harness.golden import MAX_ERROR, compile_model, precision_options
from tests.harness.tensors import assert_near, read_tensors

NO_CUBIN = ["--set", "codegen.cubin=0"]
# The ONNX twin's ranges, which the .pt2 file has for itself.
RANGES = {name: ["batch=1..4:3"] for name in NAMES}
RANGES |= {name: ["batch=1..4:3", "seq=1..64:19"] for name in ("bert_base", "gpt2", "llama")}
RANGES |= {
    "llama_decode": ["batch=1..4:3", "past=1..63:18", "total=2..64:19"],
    "unet": ["batch=1..4:3", "height=8..64:24", "width=8..64:40"],
}


def folder_of(name, form):
    def generate(folder):
        from tests.pytorch.zoo_export import generate  # PyTorch takes seconds to import

        generate(name, form, folder)

    here, zoo = Path(__file__).parent, Path(cache.__file__).parent
    sources = [here / "zoo_export.py", zoo / "architectures.py", zoo / "export.py"]
    return cached(versioned_folder("pt2", sources) / f"{name}-{form}", generate)


def cases(forms, precisions, quick):
    every = [(name, form, precision) for name in NAMES for form in forms for precision in precisions]
    return [pytest.param(*case, marks=[] if quick(*case) else pytest.mark.full) for case in every]


def is_quick(name, form, precision):
    others = {("llama", "decomposed"), ("llama_decode", "dynamic")}
    return precision == "f32" and (form == "saved" or (name, form) in others)


FORMS = ["saved", "decomposed", "dynamic", "dynamic_decomposed"]


@pytest.mark.parametrize(("name", "form", "precision"), cases(FORMS, ["f32", "f16"], is_quick))
def test_like_its_twin(stair, tmp_path, name, form, precision):
    folder, options = folder_of(name, form), ["--arch", "sm_80", *precision_options(precision), *NO_CUBIN]
    compiled = compile_model(stair, folder / "model.pt2", tmp_path / "model.stair", *options)
    for data_set in sorted(folder.glob("test_data_set_*")):
        assert_near(compiled.run(data_set, check=False), read_tensors(data_set, "output"), MAX_ERROR[precision])

    twin = Export(name, "dynamic" if "dynamic" in form else "dynamo").folder() / "model.onnx"
    options += [word for bounds in RANGES[name] for word in ("--dim", bounds) if "dynamic" in form]
    own, other = compiled.variant(), compile_model(stair, twin, tmp_path / "twin.stair", *options).variant()
    assert own["launches"] <= other["launches"]
    assert has_attention(own) == has_attention(other)


def has_attention(variant):
    return any("attention" in kernel["schedule"] for kernel in variant["kernels"])


@pytest.mark.parametrize(("name", "form", "precision"), cases(["bf16"], ["bf16"], lambda name, *_: name == "gpt2"))
def test_model_in_bf16(stair, name, form, precision):
    result = stair("test", folder_of(name, form), "--rel-l2", MAX_ERROR[precision], "--device", "emu", *NO_CUBIN)
    assert result.stdout.startswith("PASS")
