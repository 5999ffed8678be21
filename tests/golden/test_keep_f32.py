"""--keep-f32 holds the nodes that match in f32, and only those."""

import numpy as np
import pytest

from tests.cases.model import write
from tests.cases.zoo.cache import Export
from tests.golden.attention import NO_CUBIN
from tests.golden.faults import cancellation, in_half, offset_keys, overflow
from tests.harness.golden import DATA_SET, MAX_ERROR
from tests.harness.tensors import assert_near, read_tensors, relative_l2

F16 = ["--precision", "f16"]


def keeping(*patterns):
    return [word for pattern in patterns for word in ("--keep-f32", pattern)]


@pytest.fixture
def outcome(compile_for, tmp_path):
    """outcome(case, *options) returns the relative L2 error and the schedule of each launch."""

    def call(case, *options, arch="sm_80"):
        folder = write(case, tmp_path / "case")
        compiled = compile_for(arch, folder / "model.onnx", *options, *NO_CUBIN)
        kernels = compiled.variant()["kernels"]
        schedules = sorted(kernel["schedule"].split()[0] for kernel in kernels for _ in range(kernel["launches"]))
        return relative_l2(compiled.run(folder / DATA_SET)[0], case.outputs[0][1]), schedules

    return call


@pytest.mark.parametrize("pattern", ["node_down", "*_d?wn", "net.mlp.down", "net.*.down"])
def test_a_kept_product_survives_an_overflow_and_the_others_keep_their_tensor_cores(outcome, pattern):
    error, schedules = outcome(overflow(), *F16, *keeping(pattern))
    assert error < 2e-3
    assert [name for name in schedules if name != "map"] == [
        "contract.fma",
        "contract.mma",
        "contract.mma",
        "contract.mma",
    ]


def test_without_the_flag_it_overflows(outcome):
    assert outcome(overflow(), *F16)[0] == np.inf
    assert outcome(in_half(overflow()))[0] == np.inf


def test_a_module_takes_in_all_that_it_holds_but_not_a_longer_name(outcome, stair, tmp_path):
    assert outcome(overflow(), *F16, *keeping("net.mlp"))[1].count("contract.fma") == 2
    message = stair("compile", tmp_path / "case" / "model.onnx", *keeping("net.ml"), "--emit", "graph", status=1).stderr
    assert "'net.ml' matches no node" in message
    assert "'node_stem', or a module, such as 'net.stem'" in message


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
def test_keeping_everything_is_true_f32(outcome, precision):
    assert outcome(cancellation(), "--precision", precision)[0] > 0.02
    assert outcome(cancellation(), "--precision", precision, *keeping("*"))[0] < 2e-4


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_16_bit_model_is_widened(outcome, arch):
    error, schedules = outcome(in_half(overflow()), *keeping("node_down"), arch=arch)
    assert error < 3e-3
    assert schedules.count("contract.fma") == 1
    assert len(schedules) == 4  # the weights were widened when they were packed


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("resnet50", "net.layer2"), ("resnet50", "*"), ("bert_base", "*.attention.self"), ("llama_decode", "*.mlp")],
)
def test_part_of_a_16_bit_network(compile_for, name, pattern):
    folder = Export(name, dtype="f16").folder()
    plain, kept = (compile_for("sm_80", folder / "model.onnx", *more, *NO_CUBIN) for more in ([], keeping(pattern)))
    assert_near(kept.run(folder / DATA_SET), read_tensors(folder / DATA_SET, "output"), MAX_ERROR["f16"])
    assert kept.variant()["workspace_bytes"] > plain.variant()["workspace_bytes"]
    assert kept.variant()["launches"] <= plain.variant()["launches"] + 2


def test_a_kept_product_of_16_bit_operands_stays_on_tensor_cores(outcome):
    error, schedules = outcome(in_half(cancellation(stem=False)), *keeping("node_left"))
    assert error < 2e-3 < outcome(in_half(cancellation(stem=False)))[0]
    assert "contract.fma" not in schedules


@pytest.mark.parametrize("part", ["node_scores", "node_softmax", "node_mix"])
def test_attention_stays_fused_and_is_kept_whole(outcome, part):
    error, schedules = outcome(offset_keys(), *F16, *keeping(part))
    assert error < 2e-3
    assert outcome(offset_keys(), *F16)[0] > 0.02
    assert [name for name in schedules if name != "map"] == ["attention.fma", "contract.mma"]


@pytest.mark.parametrize("projection", ["node_q", "node_v"])
def test_a_kept_projection_is_not_merged_with_its_narrow_siblings(outcome, projection):
    schedules = outcome(offset_keys(), *F16, *keeping(projection))[1]
    assert (schedules.count("contract.fma"), schedules.count("contract.mma")) == (1, 1)


@pytest.mark.parametrize("level", ["graph", "loop"])
def test_it_survives_as_text(stair, compile_for, tmp_path, level):
    model, text = write(overflow(), tmp_path) / "model.onnx", tmp_path / "model.sir"
    stair("compile", model, "--arch", "sm_80", *F16, *keeping("net.mlp.down"), "--emit", level, "-o", text)
    direct = compile_for("sm_80", model, *F16, *keeping("net.mlp.down"), *NO_CUBIN, "--strip")
    assert compile_for("sm_80", text, *F16, *NO_CUBIN, "--strip").path.read_bytes() == direct.path.read_bytes()


def test_graph_text_takes_patterns_and_lower_text_refuses_them(stair, tmp_path):
    model = write(overflow(), tmp_path) / "model.onnx"
    for level in ("graph", "loop"):
        stair("compile", model, "--arch", "sm_80", "--emit", level, "-o", tmp_path / level)
    kept = stair("opt", tmp_path / "graph", *keeping("net.mlp.down")).stdout
    assert 'loc("node_down" in "net.mlp.down", keep_f32)' in kept
    assert 'loc("node_up" in "net.mlp.up")' in kept
    assert "already has its types" in stair("opt", tmp_path / "loop", *keeping("*"), status=1).stderr
