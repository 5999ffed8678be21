"""--state on the command line. tests/python and tests/runtime carry state from run to run."""

import json

import numpy as np
import pytest

from tests.harness.command import ROOT

DECODER = ROOT / "tests/runtime/inputs/decoder.sir"
OPTIONS = ["--state", "present_*=past_*", "--arch", "sm_80", "--set", "codegen.cubin=0"]


@pytest.fixture
def token(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 1, 32), np.float32))
    return tmp_path / "x.npy"


def test_inspect_run_and_bench(stair, token):
    stair("compile", DECODER, *OPTIONS)
    description = stair.inspect("decoder.stair")
    assert [port["name"] for port in description["inputs"] + description["outputs"]] == ["x", "y"]
    assert [state.get("capacity") for state in description["states"]] == [263, None]
    assert "past_keys: f32[2, past, 32], from present_keys" in stair("inspect", "decoder.stair").stdout

    # From an empty cache, a token attends to its own key alone.
    stair("run", "decoder.stair", token, "--device", "emu", "--check", "-o", "out")
    rows, columns = np.indices((32, 32))
    key = (0.02 * ((7 * rows + 3 * columns) % 11 - 5)).sum(1)
    np.testing.assert_allclose(np.load("out/output_0.npy"), np.broadcast_to(key, (2, 1, 32)), atol=1e-6)

    kernels = json.loads(stair("bench", "decoder.stair", token, "--device", "emu", "--json").stdout)["kernels"]
    (attention,) = [kernel for kernel in kernels if kernel["schedule"].startswith("attention")]
    assert attention["flops"] == 2 * 2 * (32 + 32) * 200  # after the typical past


def test_tune(stair, token, tmp_path):
    inputs = [f"x={token}", f"past_sum={token}"]
    result = stair("tune", DECODER, *inputs, *OPTIONS, "--rehearse", "--candidates", 2, "-o", "tuning.json")
    assert "the state 'past_sum' is unused" in result.stderr
    entries = json.loads((tmp_path / "tuning.json").read_text())["kernels"]
    assert [entry for entry in entries if entry["schedule"].startswith("attention")]


@pytest.mark.parametrize("level", ["graph", "loop", "thread"])
def test_each_level_holds_the_state(stair, tmp_path, level):
    stair("compile", DECODER, *OPTIONS, "--strip", "-o", "direct.stair")
    stair("compile", DECODER, *OPTIONS, "--emit", level, "-o", "text.sir")
    stair("compile", "text.sir", *OPTIONS[2:], "--strip", "-o", "resumed.stair")
    assert (tmp_path / "resumed.stair").read_bytes() == (tmp_path / "direct.stair").read_bytes()


def test_the_artifact_and_the_folder_say_so(stair, tmp_path):
    stair("compile", DECODER, *OPTIONS)
    assert (tmp_path / "decoder.stair").read_bytes()[12:21] == b"\x05\0\0\0state"
    stair("compile", DECODER, *OPTIONS, "--emit", "ptx", "-o", "kernels")
    plan = json.loads((tmp_path / "kernels/plan.json").read_text())
    assert plan["states"] == [{"axis": 1, "capacity": 263}, {"axis": 0, "capacity": 0}]


def test_a_flag_with_no_input_is_refused(stair):
    assert "--state OUTPUT=INPUT" in stair("compile", DECODER, "--state", "present_*", status=2).stderr
