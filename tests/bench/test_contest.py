"""A contest's checks and arithmetic. A stand-in for CUDA's graphs and events keeps a clock that the contenders move."""

import math
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from bench.gpu.contest import Arena, Contender, Goal

GOAL = Goal("sum", least=0.95, most_error=1e-3, calls=4)
ANSWER = torch.arange(8.0)


class Device:
    def __init__(self):
        self.milliseconds, self.captured = 0.0, None

    def contender(self, name, microseconds, value=ANSWER, capturable=True):
        result = torch.zeros(8)

        def kernel():
            self.milliseconds += microseconds / 1000
            result.copy_(value)

        def run():
            if self.captured is not None and capturable:
                self.captured.append(kernel)
            else:
                kernel()
            return [result]

        return Contender(name, [run], [ANSWER])

    def new_graph(self):
        kernels = []
        return SimpleNamespace(kernels=kernels, replay=lambda: [kernel() for kernel in kernels])

    @contextmanager
    def capture(self, graph, stream):
        self.captured = graph.kernels
        yield
        self.captured = None

    def new_event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda later: later.time - event.time)
        event.record = lambda: setattr(event, "time", self.milliseconds)
        return event


@pytest.fixture
def device(monkeypatch):
    fake = Device()
    calls = {"CUDAGraph": fake.new_graph, "graph": fake.capture, "Event": fake.new_event}
    for name, function in (calls | dict.fromkeys(["synchronize", "current_stream"], lambda: None)).items():
        monkeypatch.setattr(torch.cuda, name, function)
    return fake


def hold(ours, *peers):
    return Arena(None, "cuda", None, None).hold(GOAL, ours, peers)


@pytest.mark.parametrize(("time", "figure", "met"), [(8, "1.25 (8.0 µs ± 0.0%)", True), (20, "0.50 (20.0", False)])
def test_the_fastest_peer_sets_the_ratio(device, time, figure, met):
    row = hold(device.contender("Stair", time), device.contender("slow", 40), device.contender("fast", 10))
    assert row.figure.startswith(figure)
    assert (row.beside, row.met) == ("fast: 10.0 µs ± 0.0%", met)


@pytest.mark.parametrize("value", [ANSWER * 1.01, ANSWER * math.nan])
def test_a_wrong_answer_gets_no_time(device, value):
    with pytest.raises(AssertionError, match="Stair's relative error"):
        hold(device.contender("Stair", 1, value), device.contender("peer", 1))


def test_work_that_escapes_the_graph_gets_no_time(device):
    with pytest.raises(AssertionError, match="peer's relative error is inf"):
        hold(device.contender("Stair", 1), device.contender("peer", 1, capturable=False))
