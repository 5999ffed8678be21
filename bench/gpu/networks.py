"""The zoo's networks, in f16, against torch.compile."""

import copy
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from bench.gpu.contest import Arena, Contender, Goal, Tensors, relative_error
from bench.table import Row

LEAST_SPEED = {1: 1.3, 64: 1.0}  # by batch
CALLS = 4
# An answer may be this many times as far from the f32 one as eager PyTorch's in f16.
ERROR_FACTOR = 3


def compile_peer(model: nn.Module, inputs: Tensors, rehearsal: bool) -> Callable[..., Tensors]:
    """As one graph, since what falls out of it may wait for the device, and that cannot be captured."""
    from torch._inductor import config

    config.freezing = True  # weights are constants, as they are to Stair, so batch norms fold and projections merge
    torch.backends.cudnn.benchmark = True
    compile_whole = partial(torch.compile, fullgraph=True, dynamic=False, backend="eager" if rehearsal else "inductor")
    compiled: Callable[..., Tensors] = compile_whole(model)
    try:
        compiled(*inputs)
    except torch._dynamo.exc.TorchDynamoException as error:
        print(f"torch.compile does not take the module whole, so it gets the exported program: {error}")
        compiled = compile_whole(torch.export.export(model, tuple(inputs)).module())
    return compiled


def against_torch_compile(name: str, batch: int, arena: Arena) -> Row:
    # These take seconds to import, and may start CUDA, which must wait until the contest has its own process.
    from tests.cases.zoo import architectures
    from tests.cases.zoo.export import cast, narrow, write_model

    network = getattr(architectures, name)(arena.rehearsal)
    network.model.eval()
    architectures.randomise(network)
    narrow(network.model, torch.float16)
    samples = [network.sample(0) for _ in range(2 if arena.rehearsal and batch > 1 else batch)]
    inputs = cast(
        [torch.cat([tensor[:1] for tensor in tensors]) for tensors in zip(*samples, strict=True)], torch.float16
    )
    with warnings.catch_warnings(action="ignore"):
        write_model(network, "dynamo", [inputs], arena.scratch / "model.onnx")

    model, inputs = network.model.to(arena.place), tuple(tensor.to(arena.place) for tensor in inputs)
    expected = copy.deepcopy(model).float()(*cast(inputs, torch.float32))
    eager_error = relative_error(model(*inputs), expected)
    if not eager_error < 0.1:
        raise RuntimeError(f"eager PyTorch in f16 is off by {eager_error:.1e}, so no answer can be checked")
    ours = arena.enter(arena.scratch / "model.onnx", [inputs], expected)
    if any(isinstance(module, nn.Conv2d) for module in model.modules()):
        model.to(memory_format=torch.channels_last)
    peer = Contender("torch.compile", [partial(compile_peer(model, inputs, arena.rehearsal), *inputs)], expected)
    goal = Goal(f"{name}, batch {len(samples)}", LEAST_SPEED[batch], ERROR_FACTOR * eager_error, CALLS)
    return arena.hold(goal, ours, [peer])


def network(name: str, batches: Sequence[int]) -> dict[str, Callable[[Arena], Row]]:
    return {f"{name}, batch {batch}": partial(against_torch_compile, name, batch) for batch in batches}
