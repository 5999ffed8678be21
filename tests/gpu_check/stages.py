"""Runs the tests and timings on a GPU in stages, carrying on past a failure, and adds each to report.md and log.txt."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from xml.etree import ElementTree

from bench.gpu.groups import SUMMARIES
from bench.table import Row, targets
from tests.harness.command import ROOT

STAGE_SECONDS, GRACE_SECONDS, COMMAND_SECONDS = 500, 20, 180
MAX_WORKERS = 12  # each holds a CUDA context, and perhaps PyTorch
QUICK = " -m 'not full'"


@dataclass(frozen=True)
class Stage:
    summary: str
    selection: str  # pytest's arguments
    wrapper: str = ""


@dataclass(frozen=True)
class Timing:
    summary: str
    group: str  # of bench.gpu
    tuned: bool = False


def golden(*names: str) -> str:
    return " ".join(f"golden/test_{name}.py" for name in names)


def sanitizer(tool: str, count: int) -> Stage:
    # A cubin that does not load is an API error, and the runtime's ordinary way to the PTX.
    wrapper = f"compute-sanitizer --tool {tool} --report-api-errors no --error-exitcode 99"
    files = golden("gemm", "convolution", "fusion", "pitfalls", "scan", "sort", "scatter")
    selection = f"{files} -k 'not 50257 and not 65535 and not machine_code' --sample {count}"
    return Stage(f"a sample of the kernels under compute-sanitizer's {tool}", selection, wrapper)


# In the order of what they are worth: whether the emulator was right, then whether the compiler is.
TESTS = {
    "calibration": Stage("the emulator's calibration kernels", "calibration/test_kernels.py"),
    "contractions": Stage("bit-exact GEMM and convolution", golden("gemm", "convolution")),
    "attention": Stage("attention, and every schedule's candidates", golden("attention", "candidates") + QUICK),
    "pitfalls": Stage("the pitfalls, their neighbours, and fusion", golden("pitfalls", "neighbours", "fusion")),
    "graphs": Stage("whole graphs and their blocks", golden("whole_graph", "blocks", "keep_f32") + QUICK),
    "order": Stage("scans, sorts and scatters", golden("scan", "sort", "scatter")),
    "shapes": Stage("ranges and control flow", golden("ranges", "arms", "control", "recurrent", "selection") + QUICK),
    "quantized": Stage("narrow types and integer products", "quantized" + QUICK),
    "export": Stage("exporting the zoo, which later stages otherwise do as they go", "cases/test_exports.py"),
    "zoo": Stage("the tiny networks", "golden/test_zoo.py -k 'not full_size'"),
    "full": Stage("full-size ResNet-50 and BERT-base", "golden/test_zoo.py -k full_size"),
    "artifacts": Stage("architectures, levels and reproducibility", golden("architectures", "levels", "reproducible")),
    "python": Stage(
        "PyTorch's CUDA tensors with no copy, on its streams and in its graphs; DLPack; torch.compile",
        "python/test_torch_cuda.py python/test_torch.py python/test_torch_backend.py python/test_dlpack.py",
    ),
    "examples": Stage("the examples, on pretrained models", "examples"),
    "vision": Stage("torchvision's classifiers and detectors", golden("families", "detectors")),
    "random": Stage("random graphs", "random/test_graphs.py --sample 500"),
    "memcheck": sanitizer("memcheck", 200),
    "racecheck": sanitizer("racecheck", 100),
}
TIMINGS = {f"time_{group}": Timing(summary, group) for group, summary in SUMMARIES.items()} | {
    f"tuned_{group}": Timing(f"time_{group} again, after `stair tune`", group, tuned=True)
    for group in SUMMARIES
    if group != "memory"  # its schedules have no candidates to choose from
}
STAGES: dict[str, Stage | Timing] = {**TESTS, **TIMINGS}


@dataclass
class Outcome:
    passed: int = 0
    skipped: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failures)} failed, {self.skipped} skipped"


def output_of(command: str) -> str:
    try:
        return subprocess.check_output(shlex.split(command), text=True, timeout=60).strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def gpu_architecture(device: str) -> str:
    index = device.partition(":")[2] or "0"
    capability = output_of(f"nvidia-smi --id={index} --query-gpu=compute_cap --format=csv,noheader")
    if not capability.replace(".", "").isdigit():
        sys.exit("error: nvidia-smi finds no GPU. To rehearse without one, add --device emu.")
    return "sm_" + capability.replace(".", "")


def describe_machine(device: str) -> str:
    wanted = {"torch", "triton", "transformers", "onnx", "onnxscript", "onnxruntime", "numpy"}
    facts = {
        "Device": "the emulator: a rehearsal, which says nothing about a GPU"
        if device.startswith("emu")
        else output_of("nvidia-smi --query-gpu=name,driver_version --format=csv,noheader"),
        "ptxas": output_of("ptxas --version").rpartition("\n")[2] or "not on the PATH",
        "Python": ", ".join(
            [sys.version.split()[0], *sorted({f"{d.name} {d.version}" for d in distributions() if d.name in wanted})]
        ),
    }
    return f"# gpu-check, {time.strftime('%F %T')}\n\n" + "".join(f"- {k}: {v}\n" for k, v in facts.items()) + "\n"


def test_environment(device: str) -> dict[str, str]:
    environment = {
        **os.environ,
        "STAIR_TEST_DEVICE": device,
        "STAIR_TEST_TIMEOUT": str(COMMAND_SECONDS),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
    }
    if not device.startswith("emu"):
        environment["STAIR_TEST_GPU"] = gpu_architecture(device)
    if (ROOT / "site").is_dir():  # in a bundle
        environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "site"), str(ROOT)])
        environment |= {"STAIR_CALIBRATION": str(ROOT / "calibration"), "STAIR_BUILD": str(ROOT / "build")}
        environment["HF_HUB_OFFLINE"] = "1"
        environment.setdefault("STAIR_MODELS", str(ROOT / "models"))
    return environment


def run_limited(command: list[str], environment: Mapping[str, str], log: Path, seconds: float) -> int | None:
    """Returns the exit status, or None if time ran out. Nothing that the command started outlives it."""
    with log.open("a") as out:
        process = subprocess.Popen(
            command, cwd=ROOT / "tests", env=environment, stdout=out, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then reports what it has finished
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def read_results(path: Path) -> Outcome:
    outcome = Outcome()
    with suppress(OSError, ElementTree.ParseError):
        for test in ElementTree.parse(path).iterfind(".//testcase[@name]"):
            if problems := test.findall("failure") + test.findall("error"):
                outcome.failures[f"{test.get('classname')}::{test.get('name')}"] = problems[0].text or ""
            elif test.find("skipped") is not None:
                outcome.skipped += 1
            else:
                outcome.passed += 1
    return outcome


def run_tests(stage: Stage, args: argparse.Namespace, environment: Mapping[str, str]) -> tuple[int | None, Outcome]:
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch) / "results.xml"
        command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", f"--junitxml={results}"]
        command += ["-p", "xdist.plugin", f"--numprocesses={args.jobs}", "--dist=worksteal", "--max-worker-restart=50"]
        command += [f"--basetemp={scratch}/tests", *shlex.split(stage.selection), *shlex.split(args.pytest)]
        wrapped = {**environment, "STAIR_TEST_WRAPPER": stage.wrapper}
        return run_limited(command, wrapped, args.out / "log.txt", args.seconds), read_results(results)


def run_timing(stage: Timing, args: argparse.Namespace, environment: Mapping[str, str]) -> tuple[int | None, Outcome]:
    """A contest passes if its answers are right. A missed target is in its row, and fails nothing."""
    with tempfile.NamedTemporaryFile("r") as results:
        command = [sys.executable, "-m", "bench.gpu", stage.group, "--device", args.device, "--results", results.name]
        command += [f"--only={args.only}", *(["--tune", str(args.out.resolve() / "tuning")] if stage.tuned else [])]
        status = run_limited(command, environment, args.out / "log.txt", args.seconds)
        contests = [json.loads(line) for line in results]
    rows = [Row(**contest["row"]) for contest in contests if "row" in contest]
    failures = {contest["name"]: contest["failure"] for contest in contests if "failure" in contest}
    return status, Outcome(len(rows), 0, failures, rows)


def run_stage(stage: Stage | Timing, args: argparse.Namespace, environment: Mapping[str, str]) -> Outcome:
    if isinstance(stage, Timing):
        status, outcome = run_timing(stage, args, environment)
    else:
        status, outcome = run_tests(stage, args, environment)
    if status is None:
        outcome.failures["the stage"] = f"stopped after {args.seconds:g} s"
    elif not outcome.failures and (status or not outcome.passed):
        outcome.failures["the stage"] = f"it exited with {status} after {outcome.passed} passed; see log.txt"
    return outcome


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="default: all")
    parser.add_argument("--list", action="store_true", help="name the stages")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-report", help="the folder for the report")
    parser.add_argument("--device", default="cuda", help="`emu` rehearses")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), MAX_WORKERS))
    parser.add_argument("--seconds", type=float, default=STAGE_SECONDS, help="the limit for one stage")
    parser.add_argument("--pytest", default="", help="more arguments for pytest, such as --pytest='-k wgmma'")
    parser.add_argument("--only", default="", metavar="REGEX", help="time only the contests whose names match")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.stages if name not in STAGES]:
        parser.error(f"no stage is named {unknown[0]}; there are {', '.join(STAGES)}")
    return args


def main() -> int:
    args = parse_arguments()
    if args.list:
        print(*(f"{name:17}{stage.summary}" for name, stage in STAGES.items()), sep="\n")
        return 0
    environment, status = test_environment(args.device), 0
    args.out.mkdir(parents=True, exist_ok=True)
    with (args.out / "report.md").open("a", buffering=1) as report:
        report.write(describe_machine(args.device))
        for name in args.stages or STAGES:
            start = time.monotonic()
            outcome = run_stage(STAGES[name], args, environment)
            heading = f"{name}: {outcome} in {time.monotonic() - start:.0f} s"
            report.write(f"## {heading}\n\n")
            table = targets(outcome.rows, "Fastest peer") + "\n" if outcome.rows else ""
            report.write(table)
            for test, message in outcome.failures.items():
                report.write(f"{test}\n\n```\n{message[-2500:]}\n```\n\n")
            print(heading, *list(outcome.failures)[:10], sep="\n  ", flush=True)
            print(table, end="", flush=True)
            status |= bool(outcome.failures)
    print(f"The report is {args.out / 'report.md'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
