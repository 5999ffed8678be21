"""Random graphs give ONNX Runtime's answers, optimised and not."""

import subprocess
import sys
from functools import partial

import onnx
import pytest

from tests.harness.command import ROOT
from tests.harness.golden import VERIFY_EACH_PASS
from tests.random.check import find_failure, run_command
from tests.random.generate import generate

QUICK, FULL = 120, 2000


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(s, marks=pytest.mark.full) for s in range(QUICK, FULL))]
)
def test_graph(stair, seed):
    graph = generate(seed)
    failure = find_failure(partial(run_command, stair), graph, options=VERIFY_EACH_PASS)
    assert not failure, f"{failure}\n{graph}\nShrink it with: python -m tests.random --seed {seed}"


def test_the_tool_shrinks_and_writes_a_failure(tmp_path):
    """An option that the compiler refuses makes every graph fail."""
    command = [sys.executable, "-m", "tests.random", "--count=2", "--jobs=1", "--shrink=1", f"--out={tmp_path}"]
    result = subprocess.run([*command, "--", "--no-such-flag"], cwd=ROOT, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "0 passed, 2 failed")
    assert len(onnx.load(tmp_path / "0" / "model.onnx").graph.node) == 1
