"""Random graphs give ONNX Runtime's answers, optimised and not."""

import pytest

from tests.random.check import find_failure
from tests.random.generate import generate

QUICK, FULL = 120, 2000


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(s, marks=pytest.mark.full) for s in range(QUICK, FULL))]
)
def test_graph(stair, seed):
    graph = generate(seed)
    failure = find_failure(stair, graph)
    assert not failure, f"{failure}\n{graph}\nShrink it with: python -m tests.random --first {seed} --count 1"
