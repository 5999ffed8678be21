"""Rehearses scripts/gpu-check from its bundle, away from the checkout, with the emulator for a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu_check.bundle import write_bundle, write_models
from tests.gpu_check.stages import TESTS, TIMINGS
from tests.harness.command import ROOT

# Stands in for compute-sanitizer, which needs a GPU: notes the tool, and runs the command that follows the options.
SANITIZER = """#!/bin/sh
echo "$2" >>"$(dirname "$0")/tools"
while [ "${1#--}" != "$1" ]; do shift 2; done
exec "$@"
"""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("GPU machine")
    write_bundle(folder / "bundle.tar.gz")
    write_models(folder / "models.tar")
    for archive in ("bundle.tar.gz", "models.tar"):
        subprocess.run(["tar", "xf", archive], cwd=folder, check=True)
    return folder / "gpu-check"


@pytest.fixture
def gpu_check(unpacked, tmp_path):
    """gpu_check(*arguments, sanitizer=script) returns the exit status, the report, and each stage's counts."""

    def call(*arguments, sanitizer=SANITIZER):
        (tmp_path / "compute-sanitizer").write_text(sanitizer)
        (tmp_path / "compute-sanitizer").chmod(0o755)
        environment = {name: value for name, value in os.environ.items() if name not in ("STAIR_BUILD", "PYTHONPATH")}
        environment["PATH"] = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
        command = [unpacked / "scripts" / "gpu-check", "--device", "emu", "--out", "out", "--jobs", "1", *arguments]
        status = subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode
        report = (tmp_path / "out" / "report.md").read_text()
        counts = re.findall(r"^## (\w+): (\d+) passed, (\d+) failed", report, re.MULTILINE)
        return status, report, {name: (int(passed), int(failed)) for name, passed, failed in counts}

    return call


def test_the_bundle_holds_every_golden_test_that_needs_no_network_or_huge_file(unpacked):
    paths = {word for stage in TESTS.values() for word in stage.selection.split() if (ROOT / "tests" / word).exists()}
    left_out = {path.name for path in (ROOT / "tests" / "golden").glob("test_*") if f"golden/{path.name}" not in paths}
    assert left_out == {"test_big.py", "test_pretrained.py", "test_scale.py"}
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *(f"tests/{path}" for path in sorted(paths))]
    environment = {**os.environ, "PYTHONPATH": str(unpacked), "STAIR_BUILD": str(unpacked / "build")}
    result = subprocess.run(command, cwd=unpacked, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-3000:]


EVERY_QUICK_STAGE = pytest.param([name for name in TESTS if name not in ("full", "vision")], marks=pytest.mark.full)


@pytest.mark.parametrize("stages", [["shapes", "memcheck", "racecheck"], EVERY_QUICK_STAGE])
def test_stages(gpu_check, tmp_path, stages):
    status, report, counts = gpu_check(*stages, "--pytest=--sample 2 -m 'not full'")
    assert (status, counts) == (0, dict.fromkeys(stages, (2, 0))), report
    assert "says nothing about a GPU" in report
    assert set((tmp_path / "tools").read_text().split()) == {"memcheck", "racecheck"}


@pytest.mark.full
@pytest.mark.parametrize("stage", ["full", "vision"])
def test_a_full_size_stage(gpu_check, stage):
    status, report, counts = gpu_check(stage, "--pytest=--sample 1")
    assert (status, counts) == (0, {stage: (1, 0)}), report


def assert_untimed(report, rows):
    lines = [line for line in report.splitlines() if line.startswith("| ") and not line.startswith("| Measure")]
    assert len(lines) == rows, report
    assert all(line.count("right; not timed") == 2 for line in lines), report
    assert not re.search(r"µs|\bmet\b|missed", report)


def test_timing_stages(gpu_check, tmp_path):
    only = "--only=64x96x64|heads of 64.*causal|layer norm"
    status, report, counts = gpu_check("tuned_gemm", "time_attention", "time_memory", only)
    assert (status, counts) == (0, {"tuned_gemm": (1, 0), "time_attention": (1, 0), "time_memory": (1, 0)}), report
    assert_untimed(report, 3)
    assert len(list((tmp_path / "out" / "tuning").iterdir())) == 1


@pytest.mark.full
def test_timing_a_network(gpu_check):
    status, report, counts = gpu_check("time_resnet50", "--only=batch 1")
    assert (status, counts) == (0, {"time_resnet50": (1, 0)}), report
    assert_untimed(report, 1)


@pytest.mark.full
@pytest.mark.parametrize("stage", TIMINGS)
def test_every_timing_stage(gpu_check, stage):
    status, report, counts = gpu_check(stage)
    assert status == 0, report
    assert_untimed(report, counts[stage][0])


def test_carries_on_past_a_failure(gpu_check):
    finding = "#!/bin/sh\necho Invalid __global__ read\nexit 99\n"
    status, report, counts = gpu_check("memcheck", "calibration", "--pytest=--sample 1", sanitizer=finding)
    assert (status, counts) == (1, {"memcheck": (0, 1), "calibration": (1, 0)}), report
    assert "Invalid __global__ read" in report


def test_a_stage_that_overruns_is_stopped(gpu_check):
    status, report, _ = gpu_check("contractions", "--seconds", "0.1")
    assert status == 1
    assert "stopped after 0.1 s" in report


def test_a_stage_that_runs_nothing_fails(gpu_check):
    assert gpu_check("zoo", "--pytest=-k no_such_test")[0] == 1
