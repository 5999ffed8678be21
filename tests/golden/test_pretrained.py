"""Pretrained models give PyTorch's numbers, and the right answer to their task, on real inputs."""

import json

import numpy as np
import onnx
import pytest

from tests.cases.pretrained.cache import pretrained
from tests.harness.golden import DATA_SET, DEVICE, MAX_ERROR, precision_options
from tests.harness.tensors import assert_near, read_tensors, relative_l2, tensor_files, write_tensors

pytestmark = pytest.mark.full
# Each precision runs on the architecture that has the most to get wrong in it.
ARCHITECTURES = {"f32": "sm_80", "f16": "sm_90"}


def facts(name):
    return json.loads((pretrained(name) / "facts.json").read_text())


def launches_of(variant, prefix):
    return sum(kernel["launches"] for kernel in variant["kernels"] if kernel["schedule"].startswith(prefix))


@pytest.fixture(params=ARCHITECTURES)
def run(request, compile_for):
    """run(name, attentions) checks the kernels and the numbers, and returns the outputs."""
    precision = request.param

    def call(name, attentions, data_set=None):
        folder = pretrained(name)
        compiled = compile_for(ARCHITECTURES[precision], folder / "model.onnx", *precision_options(precision))
        variant = compiled.variant()
        assert launches_of(variant, "naive") == 0
        assert launches_of(variant, "attention") == attentions
        outputs = compiled.run(data_set or folder / DATA_SET, check=False)
        assert_near(outputs, read_tensors(folder / DATA_SET, "output"), MAX_ERROR[precision])
        return outputs

    return call


def labels(name, logits):
    return [facts(name)["labels"][best].partition(",")[0] for best in logits.argmax(-1)]


def assert_writes(name, logits, text):
    """Every token is the one that transformers' greedy search chose, which together say `text`."""
    tokens = facts(name)["tokens"]
    assert logits[0, -len(tokens) :].argmax(-1).tolist() == tokens
    assert text in facts(name)["text"]


def test_resnet18_sees_a_cat_and_a_coffee(run):
    assert labels("resnet18", *run("resnet18", 0)) == ["Egyptian cat", "espresso"]


def test_vit_sees_a_coffee(run):
    assert labels("vit", *run("vit", 12)) == ["espresso"]


def test_distilbert_judges_reviews(run):
    assert labels("distilbert", *run("distilbert", 6)) == ["POSITIVE", "NEGATIVE", "NEGATIVE", "POSITIVE"]


def test_distilgpt2_continues_a_list(run):
    assert_writes("distilgpt2", *run("distilgpt2", 6), "Thursday")


def test_whisper_transcribes_from_its_own_encoder(run, tmp_path):
    (heard,) = run("whisper_encoder", 4)
    tokens = read_tensors(pretrained("whisper_decoder") / DATA_SET, "input")[0]
    write_tensors(tmp_path / "heard", "input", [("input_ids", tokens), ("heard", heard)])
    (logits,) = run("whisper_decoder", 8, tmp_path / "heard")
    assert_writes("whisper_decoder", logits, "rather cold-hearted and rather selfish")


def test_flan_t5_translates(run):
    assert_writes("flan_t5", *run("flan_t5", 24), "Das Haus ist")


def detections(logits, boxes):
    """The label and the box of each query that is sure of an object. The last class is none."""
    weights = np.exp(logits[0] - logits[0].max(-1, keepdims=True))
    scores = (weights / weights.sum(-1, keepdims=True))[:, :-1]
    sure = scores.max(-1) > 0.9
    return labels("detr", scores[sure]), boxes[0, sure]


def test_detr_finds_a_cup_and_a_spoon(run):
    names, boxes = detections(*run("detr", 18))
    expected_names, expected_boxes = detections(*read_tensors(pretrained("detr") / DATA_SET, "output"))
    assert names == expected_names
    assert {"cup", "spoon"} <= set(names)
    np.testing.assert_allclose(boxes, expected_boxes, atol=1 / 384)  # a pixel


def test_flan_t5_converted_to_f16_overflows_and_compare_finds_the_cure(stair, compile_for, tmp_path):
    """Under --precision f16 its residual stream stays f32. A converter narrows that, and its mean square, too."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    data, model = pretrained("flan_t5") / DATA_SET, tmp_path / "half.onnx"
    whole = onnx.load(pretrained("flan_t5") / "model.onnx")
    onnx.save(convert_float_to_float16(whole, keep_io_types=True, disable_shape_infer=True), model)
    (expected,) = read_tensors(data, "output")
    assert relative_l2(compile_for("sm_90", model).run(data, check=False)[0], expected) > 0.5

    arguments = [model, *tensor_files(data, "input"), "--arch", "sm_90", "--device", DEVICE, "--json"]
    report = json.loads(stair("compare", *arguments, status=1).stdout)
    first = report["findings"][0]
    assert (first["kind"], first["dtype"]) == ("overflow", "f16")
    assert first["module"].startswith("net.encoder.block.")
    assert first["largest"] > 65504

    for patterns in (report["suggestion"]["keep_f32"], ["*layer_norm"]):
        kept = compile_for("sm_90", model, *(word for pattern in patterns for word in ("--keep-f32", pattern)))
        (logits,) = kept.run(data, check=False)
        assert relative_l2(logits, expected) < MAX_ERROR["f16"]
        assert_writes("flan_t5", logits, "Das Haus ist")
