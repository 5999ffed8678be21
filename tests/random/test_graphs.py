"""Random graphs give ONNX Runtime's answers, optimised and not."""

from functools import partial

import pytest

from tests.harness.golden import VERIFY_EACH_PASS
from tests.random.check import find_failure, run_command
from tests.random.generate import generate

QUICK, FULL = 50, 2000


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(s, marks=pytest.mark.full) for s in range(QUICK, FULL))]
)
def test_graph(stair, seed):
    graph = generate(seed)
    failure = find_failure(partial(run_command, stair), graph, options=VERIFY_EACH_PASS)
    assert not failure, f"{failure}\n{graph}\nShrink it with: python -m tests.random --seed {seed}"
