"""The tool reports what fails, and outlives a crash of the libraries."""

import subprocess
import sys

import onnx

from tests.harness.command import ROOT
from tests.random.check import find_failure
from tests.random.generate import generate
from tests.random.library import Libraries


def test_the_tool_shrinks_and_writes_a_failure(tmp_path):
    """An option that the compiler refuses makes every graph fail."""
    command = [sys.executable, "-m", "tests.random", "--count=2", "--jobs=1", "--shrink=1", f"--out={tmp_path}"]
    result = subprocess.run([*command, "--", "--no-such-flag"], cwd=ROOT, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "0 passed, 2 failed")
    assert len(onnx.load(tmp_path / "0" / "model.onnx").graph.node) == 1


def test_a_crash_fails_one_graph(build):
    libraries, graph, options = Libraries(build), generate(0), ["--set", "codegen.cubin=0"]
    assert not find_failure(libraries, graph, options=options)
    libraries.server[0].kill()
    assert find_failure(libraries, graph, options=options).stage == "crash"
    assert not find_failure(libraries, graph, options=options)
