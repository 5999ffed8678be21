"""Attention in tensor memory, and on an `mma` loop that TMA feeds, matches NumPy in float64 with all that it fuses."""

import numpy as np
import pytest

from tests.golden.attention import (
    LOWEST,
    NO_CUBIN,
    Target,
    check_fused,
    operands,
    penalise,
    plain,
    scores_of,
    spread,
    turn,
    weigh,
)
from tests.golden.test_attention import DIAGONALS, FEW_QUERIES, FORMS, HEADS, KEPT, LENGTHS, SKIPPED, stored
from tests.golden.test_candidates import settings

F16, BF16 = Target("tcgen05", "sm_100", "f16"), Target("tcgen05", "sm_100", "bf16", native=True)
# A block's queries, the keys, the multiprocessors and the cluster. With one multiprocessor, two blocks share it, and
# each has fewer buffers and stages.
TILES = {
    "two_teams": (256, 128, 148, 1),
    "two_teams_two_buffers": (256, 64, 148, 1),
    "one_team": (128, 128, 148, 1),
    "one_small_team": (128, 64, 148, 1),
    "in_company": (128, 64, 1, 1),
    "pair": (128, 128, 148, 2),
    "pair_of_two_teams": (256, 64, 148, 2),
}


def forced(tile):
    queries, keys, sm_count, cluster = TILES[tile]
    chosen = {"loop": "tcgen05", "rows": queries, "columns": keys, "cluster": cluster}
    return settings(sm_count=sm_count, **{f"contract__{key}": value for key, value in chosen.items()})


def thinly(names):
    """Every name on every tile, but the short run takes only every third name."""
    few = list(names)[::3]
    return spread(few, TILES) + spread([name for name in names if name not in few], TILES, each=0)


def check(check_case, graph, outputs, tile, *options, target=F16):
    return check_fused(check_case, graph.case(*outputs), target, *forced(tile), *options)[1]


@pytest.mark.parametrize(("name", "tile"), thinly(FORMS))
def test_form(check_case, name, tile):
    graph = F16.graph()
    check(check_case, graph, FORMS[name](graph), tile, *NO_CUBIN)


@pytest.mark.parametrize(("name", "tile"), spread(["16", "64", "80", "128", "200", "256", "192_and_128"], TILES))
def test_head_size_without_spills(check_case, name, tile):
    graph = BF16.graph()
    y = plain(graph, queries=270, keys=400, batch=1, heads=1, **HEADS[name])
    schedule = check(check_case, graph, [y], tile, target=BF16)
    if y.shape[-1] <= 128 and name != "192_and_128":
        assert "{}x{}".format(*TILES[tile]) in schedule
        assert ("clustered" in schedule) == ("pair" in tile)


@pytest.mark.parametrize(("name", "tile"), thinly(LENGTHS))
def test_lengths(check_case, name, tile):
    graph = F16.graph()
    check(check_case, graph, [plain(graph, batch=1, depth=32, **LENGTHS[name])], tile, *NO_CUBIN)


@pytest.mark.parametrize(("name", "tile"), thinly(SKIPPED | KEPT))
def test_causal(check_case, name, tile):
    graph = F16.graph()
    q, k, v = operands(graph, queries=384, keys=421, depth=32, batch=1, heads=1)
    y = weigh(graph, (SKIPPED | KEPT)[name](graph, scores_of(graph, q, k), 37), v, guarded=True)
    check(check_case, graph, [y], tile, *NO_CUBIN)


@pytest.mark.parametrize(("name", "tile"), spread(DIAGONALS, TILES))
def test_causal_diagonal(check_case, name, tile):
    queries, keys, offset = DIAGONALS[name]
    graph = F16.graph()
    q, k, v = operands(graph, queries=queries, keys=keys, depth=32, batch=1, heads=2, key_heads=1)
    check(check_case, graph, [weigh(graph, stored(graph, scores_of(graph, q, k), offset), v)], tile, *NO_CUBIN)


@pytest.mark.parametrize(("name", "tile"), spread(["inf", "lowest"], TILES))
def test_bounds_from_data(check_case, name, tile):
    """Each sequence has its own window of keys, and the last one's is empty."""
    graph = F16.graph()
    q, k, v = operands(graph, queries=150, keys=500, depth=32, batch=3, heads=1, exact=True)
    starts, ends = (graph.input(np.reshape(x, (3, 1, 1, 1))) for x in ([0, 140, 9], [300, 498, 8]))
    keys = graph("Range", 0, 500, 1)
    visible = graph("And", graph("LessOrEqual", starts, keys), graph("LessOrEqual", keys, ends))
    logits = penalise(graph, scores_of(graph, q, k), visible, LOWEST if name == "lowest" else -np.inf)
    check(check_case, graph, [weigh(graph, logits, v)], tile, *NO_CUBIN)


@pytest.mark.parametrize(("slope", "tile"), spread([1, 3, 16], TILES))
def test_totals_shrink_as_peaks_rise(check_case, slope, tile):
    """Logits climb by `slope` over 64 keys in a few rows, fall in others, and stay level in whole warps."""
    graph = F16.graph()
    q, k = graph.integers(1, 1, 260, 32, most=1), graph.integers(1, 1, 600, 32, most=1)
    q[..., 0], k[..., 0] = 0, np.arange(600) / 8
    q[0, 0, [3, 70, 71, 200, 259], 0], q[0, 0, [4, 130], 0] = slope, -slope
    q, k, v = (graph.input(x) for x in (q, k, graph.normal(1, 1, 600, 64)))
    scores = graph("Mul", graph("MatMul", q, turn(graph, k)), 0.125)
    check(check_case, graph, [weigh(graph, scores, v)], tile, *NO_CUBIN)


@pytest.mark.parametrize(("head", "tile"), spread([64, 128], TILES))
def test_computed_queries_without_spills(check_case, head, tile):
    graph = F16.graph()
    q, k, v = operands(graph, queries=270, keys=300, depth=head, batch=1, heads=1)
    q = graph("Mul", q, graph.input(graph.normal(270, head)))
    check(check_case, graph, [weigh(graph, stored(graph, scores_of(graph, q, k), 30), v)], tile)


@pytest.mark.parametrize("arch", ["sm_103", "sm_110"])
def test_other_chips(check_case, arch):
    target = Target("tcgen05", arch, "f16", native=True)
    graph = target.graph()
    check(check_case, graph, [plain(graph, batch=1, heads=1)], "one_team", target=target)


@pytest.mark.parametrize(
    ("queries", "options", "loop"), [(256, [], "tcgen05"), (256, ["--disable", "tcgen05"], "mma"), (1, [], "mma")]
)
def test_choice(check_case, queries, options, loop):
    graph = F16.graph()
    case = graph.case(plain(graph, queries=queries, keys=256, batch=1))
    check_fused(check_case, case, F16, "--set=sm_count=2", *options, *NO_CUBIN, loop=loop)


@pytest.mark.parametrize(("head", "is_paired"), [(64, False), (256, True)])
def test_a_pair_is_chosen_where_one_block_has_room_for_one_stage(check_case, head, is_paired):
    graph = F16.graph()
    case = graph.case(plain(graph, queries=256, keys=640, depth=head, batch=1, heads=1))
    options = settings(sm_count=2, contract__loop="tcgen05", contract__rows=128, contract__columns=128)
    schedule = check_fused(check_case, case, F16, *options, *NO_CUBIN)[1]
    assert ("clustered" in schedule) == is_paired


@pytest.mark.parametrize(("sides", "tile"), spread(["keys", "two_of_keys", "all", "both"], TILES))
def test_biases_without_spills(check_case, sides, tile):
    graph = BF16.graph()
    q, k, v = operands(graph, queries=200, keys=330, depth=128, batch=2, heads=1)
    logits = scores_of(graph, q, k)
    for rows in {"keys": [1], "two_of_keys": [1, 1], "all": [200], "both": [1, 200]}[sides]:
        logits = graph("Add", logits, graph.input(graph.normal(2, 1, rows, 330)))
    check(check_case, graph, [weigh(graph, logits, v)], tile, target=BF16)


# A producer feeds mma

FED = [Target("mma", "sm_120", "f16"), Target("mma", "sm_121", "bf16"), Target("mma", "sm_100", "f16")]


def check_fed(check_case, graph, outputs, target, *options):
    schedule = check_fused(check_case, graph.case(*outputs), target, "--set=contract.loop=mma", *options)[1]
    assert schedule.startswith("attention.mma.tma ")
    return schedule


@pytest.mark.parametrize(("name", "target"), spread(["rotated", "bias", "keys_stored_turned", "gated_residual"], FED))
def test_fed_form(check_case, name, target):
    graph = target.graph()
    check_fed(check_case, graph, FORMS[name](graph), target, *NO_CUBIN)


@pytest.mark.parametrize(("name", "target"), spread(["16", "64", "80", "128"], FED))
@pytest.mark.parametrize("causal", [False, True])
def test_fed_blocks_with_many_tiles_do_not_spill(check_case, causal, name, target):
    graph = target.graph()
    q, k, v = operands(graph, queries=256, keys=300, batch=1, **HEADS[name])
    scores = scores_of(graph, q, k)
    logits = SKIPPED["padded_lowest"](graph, scores, 44) if causal else scores
    check_fed(check_case, graph, [weigh(graph, logits, v)], target, "--set=sm_count=1")


@pytest.mark.parametrize(("name", "target"), spread(["one", "one_key", "odd_heads", "wide_heads"], FED))
def test_fed_decoding(check_case, name, target):
    graph = target.graph()
    check_fed(check_case, graph, [plain(graph, **FEW_QUERIES[name])], target)


@pytest.mark.parametrize(("cluster", "target"), spread([1, 4], FED))
def test_fed_splits(check_case, cluster, target):
    graph = target.graph()
    y = plain(graph, queries=20, keys=1000, depth=32, batch=1, heads=1)
    options = settings(contract__splits=4, contract__cluster=cluster)
    assert "4 splits" in check_fed(check_case, graph, [y], target, *options, *NO_CUBIN)
