"""Products that are summed in tensor memory are bit-exact, in every form and with all that a kernel fuses."""

import numpy as np
import pytest

from tests.golden.main_loops import NATIVE_TYPES, integers
from tests.golden.ranged import run_on, save_model
from tests.golden.test_candidates import settings
from tests.golden.test_gemm import product
from tests.golden.test_hopper import IM2COL, PROBLEMS, STORE, SUM, check_ranged_windows, window
from tests.harness.command import SKIP_PTXAS
from tests.harness.tensors import assert_equal

ALONE, PAIR = "tcgen05.mma.cta_group::1", "tcgen05.mma.cta_group::2"


def form(rows, columns, splits=1, cluster=1, teams=1, sm_count=2):
    """So few multiprocessors give each block several tiles."""
    chosen = {"rows": rows, "columns": columns, "splits": splits, "cluster": cluster, "teams": teams, "loop": "tcgen05"}
    return settings(sm_count=sm_count, **{f"contract__{key}": value for key, value in chosen.items()})


# The settings, and what they must put in the PTX.
FORMS = {
    "plain": (form(128, 64, sm_count=148), [ALONE]),
    "persistent": (form(128, 128), [ALONE]),
    "one_buffer": (form(256, 128), [ALONE]),
    "two_teams": (form(128, 128, teams=2), [ALONE]),
    "two_teams_split": (form(128, 64, splits=2, cluster=2, teams=2, sm_count=148), [ALONE, SUM]),
    "few_rows": (form(32, 128), [ALONE]),
    "split_in_memory": (form(128, 32, splits=4), [ALONE, "atom."]),
    "few_rows_split_in_memory": (form(16, 128, splits=2), [ALONE, "atom."]),
    "cluster_of_2": (form(128, 64, splits=2, cluster=2, sm_count=148), [ALONE, SUM]),
    "few_rows_cluster_of_4": (form(64, 128, splits=4, cluster=4, sm_count=148), [ALONE, SUM]),
    "pair_once": (form(128, 64, cluster=2, sm_count=148), [PAIR]),
    "pair": (form(128, 128, cluster=2), [PAIR]),
    "tall_pair": (form(256, 64, cluster=2), [PAIR]),
    "pair_of_two_teams": (form(128, 64, cluster=2, teams=2), [PAIR]),
}
WINDOWS = ("window", "one_image")


@pytest.fixture
def check(check_case, tmp_path):
    """Runs a case, and returns the artifact, which holds its PTX as plain text. ptxas must not spill."""

    def call(case, *options, arch="sm_100"):
        check_case(case, arch, *options, "--strip", compare=assert_equal)
        return max(tmp_path.glob("*.stair"), key=lambda path: path.stat().st_mtime_ns).read_bytes().decode("latin-1")

    return call


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        pytest.param(problem, name, marks=[] if (i - j) % len(PROBLEMS) == 0 else [pytest.mark.full])
        for i, problem in enumerate(PROBLEMS)
        for j, name in enumerate(FORMS)
    ],
)
def test_form(check, problem, name):
    options, wanted = FORMS[name]
    ptx = check(PROBLEMS[problem](), *options)
    assert [mark for mark in wanted if mark not in ptx] == []
    assert (IM2COL in ptx) == (problem in WINDOWS)


TILES = [(128, 256), (128, 192), (128, 160), (128, 96), (256, 256), (256, 192), (256, 128)]


@pytest.mark.parametrize(
    ("rows", "columns", "cluster", "teams"),
    [
        pytest.param(*tile, cluster, teams, marks=[pytest.mark.full] * (tile != TILES[0] or cluster != 2))
        for tile in TILES
        for cluster in (1, 2)
        for teams in ((1, 2) if tile[1] % 128 == 0 else (1,))
    ],
)
def test_large_tiles(check, rows, columns, cluster, teams):
    case = product((600, 136), (136, 520), NATIVE_TYPES["bf16"], epilogue=cluster != teams)
    ptx = check(case, *form(rows, columns, cluster=cluster, teams=teams))
    assert f"contract.tcgen05.tma {rows}x{columns}x64, {4 * teams} warps" in ptx
    assert (PAIR in ptx) == (cluster == 2)
    # Two teams have no registers for both a residual and a store by TMA.
    assert (STORE in ptx) == (columns % 64 == 0 and (cluster, teams) != (1, 2))


@pytest.mark.parametrize(
    ("feature", "name", "mark"),
    [
        ("tcgen05", "persistent", "tcgen05."),
        ("block-pairs", "pair", "cta_group::2"),
        pytest.param("tma", "persistent", "cp.async.bulk", marks=pytest.mark.full),
        pytest.param("clusters", "pair", "barrier.cluster", marks=pytest.mark.full),
        pytest.param("multicast", "pair", "multicast::", marks=pytest.mark.full),
        pytest.param("tma-store", "persistent", STORE, marks=pytest.mark.full),
    ],
)
def test_it_can_be_disabled(check, feature, name, mark):
    case = product((600, 136), (136, 256), np.float16)
    assert mark in check(case, *FORMS[name][0])
    assert mark not in check(case, *FORMS[name][0], "--disable", feature)


@pytest.mark.parametrize("arch", ["sm_103", "sm_110"])
def test_the_other_chips(check, arch):
    ptx = check(PROBLEMS["residual"](), *FORMS["pair"][0], arch=arch)
    assert PAIR in ptx
    assert f".target {arch}f" in ptx


@pytest.mark.parametrize("name", ["persistent", pytest.param("few_rows_cluster_of_4", marks=pytest.mark.full)])
def test_channels_may_fill_half_a_line(check, name):
    ptx = check(window((2, 96, 9, 9), 136, (3, 3), pads=[1] * 4), *FORMS[name][0])
    assert "128x32, 4 warps" in ptx
    assert IM2COL in ptx


def test_a_shallow_product_takes_half_a_line(check):
    assert "128x32, 4 warps" in check(
        product((600, 24), (24, 200), np.float16, transposed="a", weights=""), *FORMS["pair"][0]
    )


def test_what_tma_cannot_load_falls_back(check):
    ptx = check(window((2, 72, 9, 9), 136, (3, 3), pads=[1] * 4), *form(128, 128))
    assert "mma.sync" in ptx
    assert ALONE not in ptx


@pytest.mark.parametrize(
    "name", ["two_teams", *(pytest.param(name, marks=pytest.mark.full) for name in ("few_rows_cluster_of_4", "pair"))]
)
def test_ranged_windows(compile_for, stair, tmp_path, name):
    check_ranged_windows(compile_for, stair, tmp_path, "sm_100", FORMS[name][0])


@pytest.mark.parametrize("name", ["pair", pytest.param("one_buffer", marks=pytest.mark.full)])
def test_every_side_may_range(compile_for, tmp_path, name):
    """Two launches overlap, and each block has anything from one tile to many."""
    text = """(float[m, k] a, float[k, 64] b, float[n, 64] c) => (float[m, n] y) {
        x = MatMul(a, b)
        y = Gemm<transB = 1>(x, c)
    }"""
    options = ["--dim=m=1..900:900", "--dim=k=1..200:200", "--dim=n=1..300:300", "--precision=f16", "--set=unforked=1"]
    compiled = compile_for("sm_100", save_model(tmp_path / "model.onnx", text), *options, *FORMS[name][0], *SKIP_PTXAS)
    assert sum(kernel["schedule"].startswith("contract.tcgen05") for kernel in compiled.variant()["kernels"]) == 2
    for m, k, n in (900, 70, 300), (1, 1, 1), (257, 200, 129):
        a, b, c = (value.astype(np.float32) for value in integers(m, (m, k), (k, 64), (n, 64)))
        assert_equal(run_on(compiled, {"a": a, "b": b, "c": c}), [a @ b @ c.T])
