"""Times Stair and its peers in one way, as replays of a CUDA graph, and checks what the replays wrote."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from bench.gpu.runtime import Executor
from bench.table import Row
from tests.harness.command import Stair

Tensors = Sequence[Tensor]
WARM_UPS, ROUNDS, MOST_COPIES = 3, 25, 32


@dataclass
class Contender:
    """Each of `runs` has data of its own, so that taking turns keeps it out of the cache. The first is checked."""

    name: str
    runs: Sequence[Callable[[], Tensors]]
    expected: Tensors
    results: dict[int, Tensors] = field(default_factory=dict)
    microseconds: list[float] = field(default_factory=list)

    def run(self, calls: int) -> None:
        # Results are kept, or PyTorch would write them all to one buffer, which would stay in the cache.
        for i in range(calls):
            self.results[i % len(self.runs)] = self.runs[i % len(self.runs)]()

    @property
    def median(self) -> float:
        return statistics.median(self.microseconds)

    def describe_time(self) -> str:
        low, _, high = statistics.quantiles(self.microseconds)
        return f"{self.median:.1f} µs ± {(high - low) / 2 / self.median:.1%}"


def relative_error(actual: Tensors, expected: Tensors) -> float:
    """The largest relative L2 error of any output; infinite for a wrong shape or a NaN."""
    worst = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape:
            return math.inf
        error = float((got.float() - wanted.float()).norm() / wanted.float().norm())
        worst = max(worst, error if math.isfinite(error) else math.inf)
    return worst


def capture(contender: Contender, calls: int) -> torch.cuda.CUDAGraph:
    contender.run(WARM_UPS * len(contender.runs))
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        contender.run(calls)
    for tensor in contender.results[0]:
        tensor.fill_(math.nan)
    return graph


def time_replays(contenders: Sequence[Contender], calls: int) -> None:
    """The contenders alternate, so that a drifting clock costs them alike; the host never waits in between."""
    graphs = [capture(contender, calls) for contender in contenders]
    for graph in graphs * WARM_UPS:
        graph.replay()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS * len(graphs) + 1)]
    marks[0].record()
    for graph, mark in zip(graphs * ROUNDS, marks[1:], strict=True):
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    for i in range(len(marks) - 1):
        contenders[i % len(graphs)].microseconds.append(1000 * marks[i].elapsed_time(marks[i + 1]) / calls)


@dataclass(frozen=True)
class Goal:
    measure: str
    least: float  # of the fastest peer's time over Stair's
    most_error: float
    calls: int  # in one graph


@dataclass(frozen=True)
class Arena:
    """Where one contest is held. On the emulator PyTorch uses the CPU, and nothing is timed."""

    stair: Stair
    device: str
    scratch: Path
    tuning: Path | None  # the file that `stair tune` is to write

    @property
    def rehearsal(self) -> bool:
        return self.device.startswith("emu")

    @property
    def place(self) -> torch.device:
        return torch.device("cpu" if self.rehearsal else self.device)

    @property
    def arch(self) -> str:
        if self.rehearsal:
            return self.device.partition(":")[2] or "sm_90"
        return "sm_{}{}".format(*torch.cuda.get_device_capability())

    def open(self) -> None:
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32 = False  # the answers are computed in true f32
        if not self.rehearsal:
            torch.cuda.set_device(self.place.index or 0)
            torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured

    def copies(self, size: int) -> int:
        """How many sets of data, of `size` bytes each, it takes to overflow the L2 cache twice."""
        if self.rehearsal:
            return 2
        return min(MOST_COPIES, math.ceil(2 * torch.cuda.get_device_properties(self.place).L2_cache_size / size) + 1)

    def enter(self, model: Path, input_sets: Sequence[Tensors], expected: Tensors) -> Contender:
        """Stair's contender."""
        options: list[object] = ["--arch", self.arch]
        if self.tuning:
            trial = ["--rehearse", "--candidates", 2] if self.rehearsal else []
            self.stair("tune", model, *options, *trial, "--device", self.device, "-o", self.tuning)
            options += ["--tuning", self.tuning]
        artifact = self.scratch / "model.stair"
        self.stair("compile", model, *options, "-o", artifact)
        return Contender("Stair", [Executor(self.device, artifact, inputs) for inputs in input_sets], expected)

    def hold(self, goal: Goal, ours: Contender, peers: Sequence[Contender]) -> Row:
        """Raises if anyone's answer is wrong."""
        if self.rehearsal:
            for contender in (ours, *peers):
                contender.run(len(contender.runs))
        else:
            time_replays([ours, *peers], goal.calls)
        for contender in (ours, *peers):
            if (error := relative_error(contender.results[0], contender.expected)) > goal.most_error:
                raise AssertionError(f"{contender.name}'s relative error is {error:.1e}, over {goal.most_error:.1e}")
        target = f"{goal.least:g} times the peer's speed"
        if self.rehearsal:
            return Row(goal.measure, target, "right; not timed", "PyTorch on the CPU: right; not timed", None)
        best = min(peers, key=lambda peer: peer.median)
        speed = best.median / ours.median
        figure, beside = f"{speed:.2f} ({ours.describe_time()})", f"{best.name}: {best.describe_time()}"
        return Row(goal.measure, target, figure, beside, speed >= goal.least)
