"""Each of ONNX's backend tests passes as compiled kernels, or is refused. None is wrong, and none drops out."""

import numpy as np
import onnx
import pytest

from tests.conformance import run
from tests.conformance.binding import may_bind
from tests.conformance.run import Result, Verdict

BATCHES = 32
FEWEST_PASSING = 1720


def check(names, options):
    faults = run.faults(run.run_cases(names, options), run.read_passing(), run.read_rounding())
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_cases(batch):
    check(run.SMALL_CASES[batch::BATCHES], run.QUICK)


@pytest.mark.full
@pytest.mark.parametrize("batch", range(BATCHES))
def test_cases_with_ptxas_and_checks(batch):
    check(run.SMALL_CASES[batch::BATCHES], run.THOROUGH)


@pytest.mark.full
@pytest.mark.parametrize("name", run.NETWORKS)
def test_networks(name):
    check([name], [])


def test_the_lists():
    passing, rounding = run.read_passing(), run.read_rounding()
    assert passing | rounding <= set(run.CASES)
    assert not passing & rounding
    assert len(passing & set(run.SMALL_CASES)) >= FEWEST_PASSING


def test_what_counts_as_a_fault():
    results = {f"{kind} {verdict.name}": Result(verdict) for kind in "abc" for verdict in Verdict}
    listed = [{name for name in results if name[0] == kind} for kind in "ab"]
    tolerated = set(results) - {fault.split(":")[0] for fault in run.faults(results, *listed)}
    assert tolerated == {"a PASSED", "b PASSED", "b ROUNDING", "c PASSED", "c REFUSED", "c BOUND"}


@pytest.mark.parametrize(
    ("got", "verdict"),
    [([100.05, 0], Verdict.PASSED), ([100, 1e-5], Verdict.ROUNDING), ([100, 1e-3], Verdict.WRONG)],
)
def test_comparison(got, verdict):
    assert run.compare(np.float32(got), np.float32([100, 0]), 1e-3, 1e-7).verdict == verdict


def test_only_what_sets_a_shape_may_be_bound():
    graph = onnx.parser.parse_graph("""g (float[4] x, float[2] like, int64[1] n, int64[2] at) => (float[] y) {
        size = Shape(like)  shape = Concat<axis = 0>(size, n)  rows = Reshape(x, shape)  y = Gather(rows, at) }""")
    assert [name for name in ("x", "like", "n", "at") if may_bind(graph, name, 1)] == ["n"]


def test_the_run_sees_what_is_bound(monkeypatch):
    name = "node/test_reshape_one_dim"
    monkeypatch.setattr(run, "may_bind", lambda *_: False)
    assert run.run_cases([name], run.QUICK) == {name: Result(Verdict.BOUND, "shape")}
