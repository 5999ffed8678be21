"""Attention becomes one kernel, however it is spelled, and matches NumPy in float64."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.cases.model import Case, op, to_model, write
from tests.golden.attention import (
    FMA,
    LOWEST,
    MMA,
    NO_CUBIN,
    PENALTIES,
    TARGETS,
    TURING_F32,
    WGMMA,
    Target,
    check_fused,
    compare_rows,
    operands,
    penalise,
    plain,
    scores_of,
    spread,
    turn,
    weigh,
)
from tests.golden.tracer import Tracer
from tests.harness.golden import DATA_SET, ON_EMULATOR
from tests.harness.tensors import tensor_files

LOOPS = [FMA, MMA, WGMMA]


def split_heads(graph, x, heads=2):
    return graph("Transpose", graph("Reshape", x, [*x.shape[:2], heads, -1]), perm=[0, 2, 1, 3])


def scale_split(graph):
    q, k, v = operands(graph)
    return [weigh(graph, graph("MatMul", graph("Mul", q, 64**-0.25), graph("Mul", turn(graph, k), 64**-0.25)), v, True)]


def scale_before_heads(graph):
    q, k, v = (graph.input(graph.normal(2, 70, 128)) for _ in range(3))
    scores = graph("MatMul", split_heads(graph, graph("Mul", q, 0.125)), turn(graph, split_heads(graph, k)))
    mixed = graph("Transpose", weigh(graph, scores, split_heads(graph, v)), perm=[0, 2, 1, 3])
    return [graph("Reshape", mixed, [2, 70, 128])]


def scale_divides(graph):
    q, k, v = operands(graph)
    return [weigh(graph, graph("Div", graph("MatMul", q, turn(graph, k)), 8.0), v)]


def scale_is_negative(graph):
    q, k, v = operands(graph)
    return [weigh(graph, graph("Mul", graph("MatMul", q, turn(graph, k)), -0.125), v)]


def keys_turned_in_three_steps(graph):
    q, k, v = operands(graph, keys=88)
    turned = graph("Reshape", graph("Transpose", graph("Reshape", k, [4, 88, 64]), perm=[0, 2, 1]), [2, 2, 64, 88])
    return [weigh(graph, graph("Mul", graph("MatMul", q, turned), 0.125), v)]


def keys_stored_turned(graph):
    q, _, v = operands(graph, keys=88)
    return [weigh(graph, graph("MatMul", q, graph.input(graph.normal(2, 2, 64, 88) / 8)), v)]


def heads_folded_into_the_batch(graph):
    q, k, v = (graph("Reshape", x, [4, -1, 64]) for x in operands(graph))
    scores = graph("Reshape", graph("MatMul", q, graph("Transpose", k, perm=[0, 2, 1])), [2, 2, 70, 83])
    biased = graph("Add", graph("Mul", scores, 0.125), graph.input(graph.normal(2, 1, 70, 83)))
    return [graph("MatMul", graph("Softmax", graph("Reshape", biased, [4, 70, 83]), axis=-1), v)]


def sequence_first_and_packed(graph):
    packed = graph("Reshape", graph.input(graph.normal(70, 2, 3 * 64)), [70, 2, 3, 2, 32])
    q, k, v = (graph("Transpose", graph("Gather", packed, i, axis=2), perm=[1, 2, 0, 3]) for i in range(3))
    return [graph("Transpose", weigh(graph, scores_of(graph, q, k), v), perm=[2, 0, 1, 3])]


def cache(graph):
    q, k, v = operands(graph, queries=40, keys=40, heads=4, key_heads=2)
    k, v = (graph("Concat", graph.input(graph.normal(2, 2, 51, 64)), new, axis=2) for new in (k, v))
    return [weigh(graph, scores_of(graph, q, k), v), k, v]


def softmax_in_f32(graph):
    q, k, v = operands(graph)
    weights = graph("Softmax", graph("Cast", scores_of(graph, q, k), to=TensorProto.FLOAT), axis=-1)
    return [graph("MatMul", graph("Cast", weights, to=helper.np_dtype_to_tensor_dtype(np.dtype(graph.dtype))), v)]


def no_batch(graph):
    q, k, v = (graph.input(graph.normal(*shape) / 2) for shape in ((70, 32), (32, 90), (90, 48)))
    return [graph("MatMul", graph("Softmax", graph("MatMul", q, k), axis=-1), v)]


def constant_keys(graph):
    q, k, v = graph.input(graph.normal(2, 2, 70, 32)), *(graph.constant(graph.normal(1, 2, 77, 32)) for _ in "kv")
    return [weigh(graph, scores_of(graph, q, k), v)]


def broadcast_keys(graph):
    q, k, v = operands(graph, heads=3, key_heads=1)
    scores = graph("Mul", graph("MatMul", q, turn(graph, k)), 0.125)
    return [graph("MatMul", graph("Softmax", scores, axis=-1), v)]


def broadcast_queries(graph):
    _, k, v = operands(graph)
    return [weigh(graph, scores_of(graph, graph.constant(graph.normal(1, 2, 24, 64)), k), v)]


def rotated(graph):
    def rotate(x):
        low, high = (graph("Slice", x, [start], [start + 32], [3]) for start in (0, 32))
        angles = graph.normal(x.shape[2], 64)
        turned = graph("Concat", graph("Neg", high), low, axis=3)
        return graph("Add", graph("Mul", x, np.cos(angles)), graph("Mul", turned, np.sin(angles)))

    q, k, v = operands(graph)
    return [weigh(graph, scores_of(graph, rotate(q), rotate(k)), v)]


def one_tensor(graph):
    x = graph.input(graph.normal(2, 2, 70, 32) / 2)
    return [weigh(graph, scores_of(graph, x, x), x)]


def gated_residual(graph):
    mixed = plain(graph)
    gate, residual = (graph.input(graph.normal(*mixed.shape)) for _ in range(2))
    return [graph("Add", graph("Mul", mixed, graph("Sigmoid", gate)), residual), mixed]


def modified(change):
    def build(graph):
        q, k, v = operands(graph)
        return [weigh(graph, change(graph, scores_of(graph, q, k)), v)]

    return build


def linear_bias(graph, scores):
    distance = graph("Sub", graph("Range", 0, 83, 1), graph("Unsqueeze", graph("Range", 0, 70, 1), [1]))
    distance = graph("Cast", distance, to=helper.np_dtype_to_tensor_dtype(np.dtype(graph.dtype)))
    return graph("Add", scores, graph("Mul", distance, np.reshape([1 / 16, 1 / 64], (2, 1, 1))))


def window(graph, scores):
    return penalise(graph, scores, np.tri(70, 83, 13, bool) & ~np.tri(70, 83, -20, bool), -np.inf)


FORMS = {
    build.__name__: build
    for build in (
        scale_split,
        scale_before_heads,
        scale_divides,
        scale_is_negative,
        keys_turned_in_three_steps,
        keys_stored_turned,
        heads_folded_into_the_batch,
        sequence_first_and_packed,
        cache,
        softmax_in_f32,
        no_batch,
        constant_keys,
        broadcast_keys,
        broadcast_queries,
        rotated,
        one_tensor,
        gated_residual,
    )
} | {
    "bias": modified(lambda g, s: g("Add", s, g.input(g.normal(*s.shape)))),
    "stored_bias": modified(lambda g, s: g("Add", g.normal(1, 2, 70, 83), s)),
    "gathered_bias": modified(
        lambda g, s: g("Add", s, g("Gather", g.input(g.normal(9)), g.rng.integers(0, 9, (70, 83))))
    ),
    "linear_bias": modified(linear_bias),
    "soft_cap": modified(lambda g, s: g("Mul", g("Tanh", g("Div", s, 2.0)), 2.0)),
    "scale_by_head": modified(lambda g, s: g("Mul", s, g.input(g.normal(2, 1, 1)))),
    "sliding_window": modified(window),
    "mask_replaces_scores": modified(lambda g, s: g("Where", g.input(g.normal(2, 1, 70, 83) > 0), s, -np.inf)),
}


@pytest.mark.parametrize(("name", "target"), spread(FORMS, each=2))
def test_form(check_case, name, target):
    graph = target.graph()
    check_fused(check_case, graph.case(*FORMS[name](graph)), target, *NO_CUBIN)


HEADS = {
    **{str(size): {"depth": size} for size in (16, 32, 64, 80, 96, 128, 256, 7, 33, 40, 200)},
    "64_and_128": {"depth": 64, "width": 128},
    "192_and_128": {"depth": 192, "width": 128},
    "72_and_5": {"depth": 72, "width": 5},
}


@pytest.mark.parametrize(("depth", "fused"), [(160, True), (161, False), (256, False)])
def test_f32_heads_too_large_for_turing_stay_two_products(check_case, depth, fused):
    graph = Tracer()
    case = graph.case(plain(graph, queries=20, depth=depth, batch=1))
    variant = check_case(case, "sm_75", *NO_CUBIN, compare=compare_rows("f32"))
    families = {kernel["schedule"].split(".")[0] for kernel in variant["kernels"]}
    assert families == ({"attention"} if fused else {"contract", "reduce"})
    assert ("do not fit the GPU's shared memory" in str(variant["notes"])) != fused


@pytest.mark.parametrize(("name", "target"), spread(HEADS, each=2))
def test_head_size_without_spills(check_case, name, target):
    if target == TURING_F32 and name in ("200", "256"):
        pytest.skip("these heads do not fit")
    graph = target.graph()
    check_fused(check_case, graph.case(plain(graph, queries=130, batch=1, **HEADS[name])), target)


LENGTHS = {
    "whole_tiles": {"queries": 128, "keys": 256},
    "197": {"queries": 197, "keys": 197},
    "few_keys": {"queries": 300, "keys": 3},
    "many_keys": {"queries": 17, "keys": 1001},
    "one_past_a_tile": {"queries": 129, "keys": 129},
    "grouped": {"queries": 70, "heads": 6, "key_heads": 2},
    "grouped_and_short": {"queries": 9, "keys": 100, "heads": 6, "key_heads": 2},
    "one_key_head": {"queries": 33, "heads": 3, "key_heads": 1},
}


@pytest.mark.parametrize(("name", "target"), spread(LENGTHS, each=2))
def test_lengths(check_case, name, target):
    graph = target.graph()
    check_fused(check_case, graph.case(plain(graph, batch=1, depth=32, **LENGTHS[name])), target, *NO_CUBIN)


@pytest.mark.parametrize(("name", "target"), spread(["plain", "grouped"], each=3))
def test_workspace_holds_no_scores_or_repeated_keys(check_case, name, target):
    graph = target.graph()
    case = graph.case(
        plain(graph, queries=256, keys=256, depth=16, batch=1, heads=4, key_heads=1 + 3 * (name == "plain"))
    )
    variant, _ = check_fused(check_case, case, target, "--set", "contract.splits=1", *NO_CUBIN)
    converts = not target.native and target.precision in ("f16", "bf16")
    assert variant["workspace_bytes"] <= converts * sum(2 * x.size for x in case.inputs.values()) < 256 * 256 * 2


@pytest.mark.parametrize(("name", "target"), spread(["whole", "ragged", "first_splits_hidden"], each=3))
def test_decoding_splits_the_keys(check_case, name, target):
    graph = target.graph()
    keys = 2048 if name == "whole" else 1999
    q, k, v = operands(graph, queries=1, keys=keys, batch=1, heads=6, key_heads=2)
    scores = scores_of(graph, q, k)
    if name == "first_splits_hidden":
        scores = penalise(graph, scores, graph.input(np.arange(keys) > 1200), -np.inf)
    loop = "fma" if target.loop == "fma" else "mma"
    _, schedule = check_fused(check_case, graph.case(weigh(graph, scores, v)), target, loop=loop)
    assert "splits" in schedule


@pytest.mark.parametrize(("target", "heads", "queries", "keys"), [(MMA, 8, 512, 512), (WGMMA, 12, 128, 4096)])
def test_a_prompt_does_not_send_waves_of_partial_results_through_memory(
    compile_for, tmp_path, target, heads, queries, keys
):
    """Many splits would fill the last wave a little better, and the clock puts them at twice the time."""
    graph = target.graph()
    folder = write(graph.case(plain(graph, queries=queries, keys=keys, depth=128, batch=1, heads=heads)), tmp_path)
    kernels = compile_for(target.arch, folder / "model.onnx", *target.options, *NO_CUBIN).variant()["kernels"]
    (schedule,) = [kernel["schedule"] for kernel in kernels if kernel["schedule"].startswith("attention")]
    assert "splits" not in schedule or "clustered" in schedule


FEW_QUERIES = {
    "one": {"queries": 1, "keys": 300, "heads": 6, "key_heads": 2},
    "one_key": {"queries": 1, "keys": 2, "heads": 4, "key_heads": 1},
    "odd_heads": {"queries": 3, "keys": 131, "depth": 40, "width": 80},
    "wide_heads": {"queries": 2, "keys": 200, "depth": 128},
}


@pytest.mark.parametrize(("name", "target"), spread(FEW_QUERIES, [t for t in TARGETS if t.loop != "fma"], each=2))
def test_warps_share_a_few_queries(check_case, name, target):
    graph = target.graph()
    q, k, v = operands(graph, **FEW_QUERIES[name])
    # The first warp's keys are hidden, so it has no peak of its own.
    visible = graph.input(np.arange(k.shape[2]) >= min(16, k.shape[2] - 1))
    case = graph.case(weigh(graph, penalise(graph, scores_of(graph, q, k), visible, -np.inf), v))
    _, schedule = check_fused(
        check_case, case, target, "--set=contract.rows=16", "--set=contract.columns=64", loop="mma"
    )
    assert schedule.startswith("attention.mma 16x64")
    assert "4 warps" in schedule


@pytest.mark.parametrize(("name", "target"), spread(["rising", "all_negative"], each=3))
def test_huge_scores(check_case, name, target):
    """Scores reach tens of thousands, yet the best few keys of a row lie close enough to share its weight."""
    graph = target.graph()
    q, k = graph.integers(1, 1, 70, 32, most=1), graph.integers(1, 1, 200, 32, most=1)
    q[..., 0], k[..., 0] = 512, np.arange(200) // 10 * 32 if name == "rising" else -640
    q, k, v = (graph.input(x) for x in (q, k, graph.normal(1, 1, 200, 32)))
    scores = graph("MatMul", graph("Mul", q, 0.125), turn(graph, k))
    check_fused(check_case, graph.case(weigh(graph, scores, v)), target, *NO_CUBIN)


MASKS = [
    f"{kind}-{penalty}{guard}"
    for kind in ("bool", "additive", "left_padding")
    for penalty in PENALTIES
    for guard in ("", "-guarded")
]


@pytest.mark.parametrize(("name", "target"), spread(MASKS))
def test_fully_masked_rows_follow_the_graph(check_case, name, target):
    """Such a row is NaN or zero under -inf, even under the lowest float, and as if unmasked under -65504."""
    kind, penalty, *guard = name.split("-")
    graph = target.graph()
    penalty = max(PENALTIES[penalty], -65504.0) if target.native and penalty == "lowest" else PENALTIES[penalty]
    q, k, v = operands(graph, queries=150, keys=150, heads=1, exact=True)
    visible = graph.normal(2, 1, 150, 150) > 0
    visible[0, 0, [0, 77, 149]] = False
    scores = scores_of(graph, q, k)
    if kind == "additive":
        logits = graph("Add", scores, graph.input(np.where(visible, 0, penalty)))
    elif kind == "bool":
        logits = penalise(graph, scores, graph.input(visible), penalty)
    else:
        padding = graph.input(np.arange(150) >= np.reshape([70, 0], (2, 1, 1, 1)))
        logits = penalise(graph, scores, graph("And", np.tri(150, dtype=bool), padding), penalty)
    check_fused(check_case, graph.case(weigh(graph, logits, v, bool(guard))), target, *NO_CUBIN)


def stored(graph, scores, past, penalty=-np.inf):
    return graph("Add", scores, np.where(np.tri(*scores.shape[2:], past), 0, penalty))


def compared(graph, scores, past):
    rows = graph("Unsqueeze", graph("Range", past, past + scores.shape[2], 1), [1])
    return graph("LessOrEqual", graph("Range", 0, scores.shape[3], 1), rows)


def padded(graph, scores, past, penalty, keeps=np.greater_equal):
    padding = graph.input(keeps(np.arange(scores.shape[3]), past + 40))
    return penalise(graph, scores, graph("And", compared(graph, scores, past), padding), penalty)


def sliced(graph, scores, past):
    visible = graph("Slice", np.tri(512, dtype=bool), [past, 0], [scores.shape[3]] * 2, [0, 1])
    return graph("Where", visible, scores, LOWEST)


def holed(graph, scores, past):
    visible = np.tri(*scores.shape[2:], past, bool)
    visible[3, -2] = True
    return penalise(graph, scores, visible, -np.inf)


def thresholded(graph, scores, past):
    """A score of zero would pass, but no real one does."""
    small = graph("LessOrEqual", graph("Mul", scores, scores), 1e-30)
    return graph("Where", graph("And", compared(graph, scores, past), small), scores, LOWEST)


SKIPPED = {
    "stored": stored,
    "stored_lowest": lambda g, s, past: stored(g, s, past, LOWEST),
    "stored_bool": lambda g, s, past: penalise(g, s, np.tri(*s.shape[2:], past, bool), -np.inf),
    "sliced": sliced,
    "compared": lambda g, s, past: penalise(g, s, compared(g, s, past), LOWEST),
    "padded": lambda g, s, past: padded(g, s, past, -np.inf),
    "padded_lowest": lambda g, s, past: padded(g, s, past, LOWEST, np.less),
    "biased": lambda g, s, past: stored(g, g("Add", s, g.input(g.normal(*s.shape))), past),
    "shifted": lambda g, s, past: stored(g, g("Add", s, 1.5), past),
}
# In each of these, a key above the diagonal has weight in some row.
KEPT = {
    "biased_lowest": lambda g, s, past: stored(
        g, g("Add", s, g.input(np.full(s.shape, LOWEST) * np.tri(*s.shape[2:], past))), past, LOWEST
    ),
    "thresholded": thresholded,
    "mild_penalty": lambda g, s, past: stored(g, s, past, -2.0),
    "capped_after_masking": lambda g, s, past: g("Tanh", stored(g, s, past)),
    "all_penalised": lambda g, s, past: g("Add", s, np.where(np.tri(*s.shape[2:], past), LOWEST, LOWEST / 2)),
    "holed": holed,
}
CAUSAL = [f"{name}{past}" for name in SKIPPED | KEPT for past in ("", "-past")]


@pytest.mark.skipif(not ON_EMULATOR, reason="needs the emulator's counts")
@pytest.mark.parametrize(("name", "target"), spread(CAUSAL, LOOPS))
def test_causal_blocks_are_skipped_where_the_result_is_the_same(check_case, stair, tmp_path, name, target):
    name, *past = name.split("-")
    past, queries = 37 * len(past), 384
    graph = target.graph()
    q, k, v = operands(graph, queries=queries, keys=queries + past, depth=32, batch=1, heads=1)
    case = graph.case(weigh(graph, (SKIPPED | KEPT)[name](graph, scores_of(graph, q, k), past), v, guarded=True))
    check_fused(check_case, case, target, "--set", "contract.splits=1", *NO_CUBIN)
    inputs = tensor_files(tmp_path / "case_0" / DATA_SET, "input")
    stair("run", tmp_path / "0.stair", *inputs, "--device", "emu", "--stats", tmp_path / "counts.json")
    kernels = json.loads((tmp_path / "counts.json").read_text())["kernels"]
    (counts,) = [kernel["instructions"] for kernel in kernels if kernel["name"].startswith("attention")]
    # A score takes one exponential, and an instruction serves a warp. The cap's tanh only adds to a count that is full.
    share = counts["special"] * 32 / (queries * (queries + past))
    assert share < 0.9 if name in SKIPPED else share >= 1


DIAGONALS = {
    "more_queries": (200, 90, 0),
    "unseen_keys": (90, 300, 0),
    "first_rows_see_nothing": (200, 130, -70),
    "few_queries": (20, 300, 280),
    "tile_edge": (129, 192, 63),
}


@pytest.mark.parametrize(("name", "target"), spread(DIAGONALS, LOOPS))
def test_causal_diagonal(check_case, name, target):
    queries, keys, offset = DIAGONALS[name]
    graph = target.graph()
    q, k, v = operands(graph, queries=queries, keys=keys, depth=32, batch=1, heads=2, key_heads=1)
    check_fused(
        check_case, graph.case(weigh(graph, stored(graph, scores_of(graph, q, k), offset), v)), target, *NO_CUBIN
    )


@pytest.mark.parametrize("target", [*LOOPS, TARGETS[5], Target("tcgen05", "sm_100", "f16")], ids=str)
def test_one_artifact_serves_every_length(compile_for, tmp_path, target):
    def sized(queries, past):
        graph = target.graph()
        q, k, v = operands(graph, queries=queries, keys=queries + past, depth=32, batch=1, heads=2, key_heads=1)
        y = graph.case(weigh(graph, stored(graph, scores_of(graph, q, k), past), v)).outputs[0][1]
        q, k, v = graph.inputs.values()
        inputs = {"q": q, "k": k[:, :, past:], "v": v[:, :, past:], "past_k": k[:, :, :past], "past_v": v[:, :, :past]}
        node = op("Attention", ["q", "k", "v", "", "past_k", "past_v"], "y", "all_k", "all_v", is_causal=1)
        return Case([node], inputs, [("y", y), ("all_k", k), ("all_v", v)], opset=23, ir_version=10)

    model = to_model(sized(2, 3))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[2].dim_param = {"past": "past", "all": "all"}.get(
            value.name.split("_")[0], "new"
        )
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    ranges = [
        "--dim",
        "new=1..300",
        "--dim",
        "past=0..300",
        *["--set=contract.loop=tcgen05"] * (target.loop == "tcgen05"),
    ]
    compiled = compile_for(target.arch, tmp_path / "model.onnx", *target.options, *ranges)
    assert [k for k in compiled.variant()["kernels"] if k["schedule"].startswith(f"attention.{target.loop}")]
    for queries, past in ((1, 0), (1, 300), (130, 0), (64, 64), (300, 7)):
        case = sized(queries, past)
        actual = compiled.run(write(case, tmp_path / f"{queries}_{past}") / DATA_SET)
        compare_rows(target.precision)(actual, [value for _, value in case.outputs])


PERSISTENT = {
    "one_step": {"queries": 128, "keys": 64},
    "ragged": {"queries": 130, "keys": 197, "depth": 40},
    "more_steps_than_stages": {"queries": 70, "keys": 650, "key_heads": 1},
}


@pytest.mark.skipif(not ON_EMULATOR, reason="needs the emulator's counts")
@pytest.mark.parametrize(("name", "target"), spread(PERSISTENT, [t for t in TARGETS if t.loop == "wgmma" and t.native]))
def test_a_block_takes_tile_after_tile(check_case, stair, tmp_path, name, target):
    graph = target.graph()
    q, k, v = operands(graph, batch=1, heads=5, **{"depth": 32} | PERSISTENT[name])
    logits = penalise(graph, scores_of(graph, q, k), graph.input(graph.normal(k.shape[2]) > 0), -np.inf)
    options = ["--set=sm_count=2", "--set=contract.rows=128", *NO_CUBIN]
    check_fused(check_case, graph.case(weigh(graph, logits, v)), target, *options)
    inputs = tensor_files(tmp_path / "case_0" / DATA_SET, "input")
    stair("run", tmp_path / "0.stair", *inputs, "--device", "emu", "--stats", tmp_path / "counts.json")
    kernels = json.loads((tmp_path / "counts.json").read_text())["kernels"]
    assert [kernel["blocks"] for kernel in kernels if kernel["name"].startswith("attention")] == [2]


def test_short_sequences_leave_room_for_other_blocks(compile_for, tmp_path):
    graph = WGMMA.graph()
    folder = write(graph.case(plain(graph, queries=64, keys=128)), tmp_path)
    options = ["--set=contract.rows=64", "--set=contract.columns=64", *NO_CUBIN]
    kernels = compile_for(WGMMA.arch, folder / "model.onnx", *WGMMA.options, *options).variant()["kernels"]
    (kernel,) = [kernel for kernel in kernels if kernel["schedule"].startswith("attention")]
    assert "2 stages" in kernel["schedule"]


def test_a_finite_penalty_does_not_hide_a_larger_score(check_case):
    graph = Tracer()
    q, k = np.ones((1, 1, 200, 16)), graph.integers(1, 1, 200, 16)
    k[0, 0, -1, 0] = 400_000
    q, k, v = (graph.input(x) for x in (q, k, graph.normal(1, 1, 200, 16)))
    check_fused(check_case, graph.case(weigh(graph, stored(graph, scores_of(graph, q, k), 0, -65504.0), v)), FMA)


OPERATOR = {
    "plain": {},
    "causal": {"is_causal": 1},
    "capped": {"softcap": 2.0, "scale": 0.25},
    "bool_mask": {},
    "float_mask": {},
    "three_axes": {"q_num_heads": 4, "kv_num_heads": 2},
    "past": {"is_causal": 1},
}


@pytest.mark.parametrize(("name", "target"), spread(OPERATOR, each=2))
def test_attention_operator(check_case, name, target):
    graph, attributes, past = target.graph(), OPERATOR[name], 30 * (name == "past")
    q, k, v = operands(graph, queries=70, keys=70 + past, depth=32, width=48, heads=4, key_heads=2)
    inputs = {"q": q.array, "k": k.array[:, :, past:], "v": v.array[:, :, past:]}
    logits = graph("Mul", scores_of(graph, q, k), attributes.get("scale", 32**-0.5) * 32**0.5)
    if name == "capped":
        logits = graph("Mul", graph("Tanh", graph("Div", logits, 2.0)), 2.0)
    if "is_causal" in attributes:
        logits = stored(graph, logits, past)
    if name.endswith("mask"):
        mask = inputs["mask"] = graph.integers(70, 70) > 0 if name == "bool_mask" else graph.integers(70, 70)
        logits = penalise(graph, logits, mask, -np.inf) if name == "bool_mask" else graph("Add", logits, mask)
    outputs, names = {"y": weigh(graph, logits, v).array}, list(inputs)
    if past:
        inputs |= {"past_k": k.array[:, :, :past], "past_v": v.array[:, :, :past]}
        outputs |= {"all_k": k.array, "all_v": v.array}
        names += ["", "past_k", "past_v"]
    if name == "three_axes":
        inputs, outputs = ({n: x.swapaxes(1, 2).reshape(2, 70, -1) for n, x in d.items()} for d in (inputs, outputs))
    inputs, outputs = (
        {n: x if x.dtype == bool else x.astype(graph.dtype) for n, x in d.items()} for d in (inputs, outputs)
    )
    case = Case(
        [op("Attention", names, *outputs, **attributes)], inputs, list(outputs.items()), opset=23, ir_version=10
    )
    check_fused(check_case, case, target, *NO_CUBIN)


def weights_are_an_output(graph):
    q, k, v = operands(graph, queries=20, depth=16)
    weights = graph("Softmax", scores_of(graph, q, k), axis=-1)
    return [graph("MatMul", weights, v), weights]


def softmax_over_queries(graph):
    q, k, v = operands(graph, queries=20, keys=20, depth=16)
    return [graph("MatMul", graph("Softmax", scores_of(graph, q, k), axis=-2), v)]


def no_maximum(graph):
    q, k, v = operands(graph, queries=20, depth=16)
    powers = graph("Exp", scores_of(graph, q, k))
    return [graph("MatMul", graph("Div", powers, graph("ReduceSum", powers, [-1])), v)]


def many_biases(graph, scores):
    for _ in range(9):
        scores = graph("Add", scores, graph.input(graph.normal(70, 83) / 3))
    return scores


def mixed_types(graph):
    q, k, v = operands(graph, queries=20, depth=16, exact=True)
    q, k = (graph("Cast", x, to=TensorProto.DOUBLE) for x in (q, k))
    return [weigh(graph, graph("Cast", graph("MatMul", q, turn(graph, k)), to=TensorProto.FLOAT), v)]


def values_are_a_vector(graph):
    q, k, v = (graph.input(graph.normal(*shape) / 2) for shape in ((20, 16), (16, 33), (33,)))
    return [graph("MatMul", graph("Softmax", graph("MatMul", q, k), axis=-1), v)]


def rotate(graph, scores):
    return graph("Concat", graph("Slice", scores, [9], [83], [3]), graph("Slice", scores, [0], [9], [3]), axis=3)


NEAR_MISSES = {
    "the attention weights are also used elsewhere": weights_are_an_output,
    "the softmax does not run along the axis that the second product sums over": softmax_over_queries,
    "the softmax does not subtract each row's maximum": no_maximum,
    "the softmax's input is not a pointwise function of a product": modified(rotate),
    "the scores are combined with more than 8 other tensors": modified(many_biases),
    "queries, keys and values are not all f32, all f16 or all bf16": mixed_types,
    "the values do not have exactly one axis of their own": values_are_a_vector,
    "a head is larger than 256": lambda g: [plain(g, queries=20, depth=257, width=16)],
}


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_near_miss_is_reported_and_right(check_case, stair, tmp_path, reason):
    graph = Tracer()
    case = graph.case(*NEAR_MISSES[reason](graph))
    variant = check_case(case, "sm_80", *NO_CUBIN, compare=compare_rows("f32"))
    assert not [kernel for kernel in variant["kernels"] if kernel["schedule"].startswith("attention")]
    text = stair("compile", write(case, tmp_path) / "model.onnx", "--arch", "sm_80", "--emit", "loop").stdout
    assert f"is not fused as attention: {reason}" in text


@pytest.mark.parametrize("target", [FMA, WGMMA], ids=str)
def test_tma_feeds_hopper_and_nothing_is_noted(check_case, stair, tmp_path, target):
    graph = target.graph()
    case = graph.case(plain(graph, keys=128))
    _, schedule = check_fused(check_case, case, target, *NO_CUBIN)
    assert schedule.startswith("attention.wgmma.tma ") == (target == WGMMA)
    text = stair("compile", write(case, tmp_path) / "model.onnx", "--arch", "sm_80", "--emit", "loop").stdout
    # Fusion's reasons, which every model has, carry a topic.
    assert not [line for line in text.splitlines() if "note {" in line and "topic = " not in line]
