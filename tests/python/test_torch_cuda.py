"""PyTorch's streams and CUDA graphs. These need a GPU: scripts/gpu-check runs them, in its stage `python`."""

import pytest
import torch

from tests.harness.golden import ON_EMULATOR
from tests.python.models import dense_case
from tests.python.torch_support import PLACE, assert_close

pytestmark = [pytest.mark.full, pytest.mark.skipif(ON_EMULATOR, reason="PyTorch cannot use the emulator")]
A_SECOND_OF_CYCLES = 2_000_000_000


def case(batch):
    return [tuple(torch.from_numpy(array).to(PLACE) for array in arrays) for arrays in dense_case(batch)]


def test_a_call_is_queued_on_the_current_stream(model):
    (x, scale), expected = case(8)
    late, stream = torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        model(late, scale)
        late.copy_(late + 1)  # The first use of a kernel loads it, which may wait.
        torch.cuda._sleep(A_SECOND_OF_CYCLES)
        late.copy_(x)
        outputs = model(late, scale)
        assert not stream.query()
        assert_close(outputs, expected, 0)


def test_the_profiler_sees_no_copy(model):
    inputs, _ = case(8)
    model(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        model(*inputs)
        torch.cuda.synchronize()
    names = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert names
    assert [name for name in names if "memcpy" in name.lower()] == []


def test_a_call_in_a_cuda_graph(model):
    (inputs, _), (later, expected), graph = case(8), case(8), torch.cuda.CUDAGraph()
    model(*inputs)
    with torch.cuda.graph(graph):
        outputs = model(*inputs)
    model(*case(64)[0])
    torch._foreach_copy_(inputs, later)
    graph.replay()
    assert_close(outputs, expected, 0)
