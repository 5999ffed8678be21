"""Makes the random graph of a seed."""

from contextlib import suppress
from dataclasses import replace

from tests.random.builder import Builder
from tests.random.graph import MODES, Graph, InvalidGraphError
from tests.random.steps import STEPS, TAKES_EMPTY

CONTRACTIONS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def generate(seed: int, max_steps: int = 7) -> Graph:
    b = Builder(seed)
    shape = b.random_shape(b.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5]))
    if shape and b.chance(0.04):
        shape[b.integer(0, len(shape) - 1)] = 0
    b.pool.append(b.tensor(shape, constant=0))
    remaining = b.integer(2, max_steps)
    while remaining:
        x, step = b.pool[-1] if b.chance(0.75) else b.pick(b.pool), b.pick(STEPS)
        # The nodes of an abandoned step stay behind, unused, until the graph is pruned.
        with suppress(InvalidGraphError):
            if b.values[x].size or step in TAKES_EMPTY:
                b.pool.append(step(b, x))
                remaining -= 1

    graph = Graph(b.nodes, b.inputs, b.constants, b.pool[1:], "f32", b.pick(["sm_80", "sm_90"])).pruned()
    used = {name for node in graph.nodes for name in node.input}
    produced = [name for node in graph.nodes for name in node.output]
    outputs = [name for name in produced if (name in b.pool and name not in used) or b.chance(0.07)]
    contracts = any(node.op_type in CONTRACTIONS for node in graph.nodes)
    mode = b.pick(["f32", *MODES] if contracts else ["f32"] * 4 + ["native_f16", "native_bf16", "f16"])
    return replace(graph, outputs=[outputs[i] for i in b.rng.permutation(len(outputs))], mode=mode)
