"""Running sums and products: every schedule, long and ranged rows, and what fuses with them."""

import numpy as np
import pytest

from tests.cases.model import ask_oracle, op
from tests.golden.ordered import PLAIN_PTX, all_constant, check_ranged, integers, running
from tests.golden.ranged import normal
from tests.harness.tensors import assert_equal, assert_near


def schedules(variant):
    return sorted(kernel["schedule"] for kernel in variant["kernels"])


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "arch", "expected"),
    [
        ((5, 2), 1, np.float32, "sm_80", ["scan.columns"]),
        ((37, 13), 1, np.int32, "sm_90", ["scan.resident"]),
        ((3, 1000), 1, np.float16, "sm_80", ["scan.resident"]),
        ((2, 3, 2047), 2, np.int64, "sm_90", ["scan.resident"]),
        ((2, 9001), 1, np.float64, "sm_80", ["scan.streamed"]),
        ((301, 44), 0, np.float32, "sm_75", ["scan.columns"]),
        ((3, 7, 130), 1, np.uint64, "sm_90", ["scan.columns"]),
        ((2, 50257), 1, np.float32, "sm_80", ["map", "scan.resident", "scan.resident"]),
        ((5000, 12), 0, np.uint32, "sm_90", ["map", "scan.columns", "scan.columns"]),
    ],
)
def test_each_schedule(check_case, shape, axis, dtype, arch, expected):
    x = integers(shape, -2 if np.dtype(dtype).kind != "u" else 0, 3, dtype)
    assert schedules(check_case(running(x, axis), arch, compare=assert_equal)) == expected


@pytest.mark.parametrize("options", [[], ["-O0"]])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_direction_and_exclusion(check_case, exclusive, reverse, options):
    x = integers((3, 77), 0, 2, np.float32) * 2 - 1
    for kind in "CumSum", "CumProd":
        check_case(running(x, -1, kind, exclusive, reverse), "sm_80", *options, *PLAIN_PTX, compare=assert_equal)


@pytest.mark.parametrize("length", [70, 20000])
def test_constants_are_scanned_at_compile_time(check_case, length):
    case = all_constant(running(integers((2, length), -9, 9, np.float32), 1, exclusive=1))
    assert schedules(check_case(case, "sm_80", *PLAIN_PTX, compare=assert_equal)) == ["map"]


def test_what_follows_a_nan_is_nan_and_what_precedes_it_is_not(check_case):
    x = integers((2, 20000), 0, 3, np.float32)
    x[0, 4100], x[1, 19999] = np.nan, np.inf
    check_case(running(x, 1), "sm_80", *PLAIN_PTX, compare=assert_equal)


def test_long_16_bit_sums_are_carried_in_f32(check_case):
    check_case(running(np.ones((1, 20000), np.float16), 1), "sm_90", *PLAIN_PTX, compare=assert_equal)


@pytest.mark.parametrize(
    ("dim", "options"), [("0..70000:40000", []), ("0..70000:9", []), ("0..4100", []), ("0..70000", ["-O0"])]
)
def test_a_ranged_axis(compile_for, tmp_path, dim, options):
    cases = [running(integers((2, n), -9, 9), 1) for n in (0, 1, 33, 2048, 4099)]
    check_ranged(compile_for, tmp_path, cases, "--dim", f"n={dim}", *options, x=[1])


def test_softmax_and_a_threshold_share_the_kernel(check_case):
    nodes = [
        op("Softmax", ["x"], "p"),
        op("CumSum", ["p", "axis"], "mass"),
        op("Min", ["mass", "limit"], "capped"),
        op("ReduceSum", ["capped", "axes"], "total"),
        op("Div", ["mass", "total"], "y"),
    ]
    constants = {"axis": np.array(1), "axes": np.array([1]), "limit": np.array(0.9, np.float32)}
    for length in 300, 9000:
        case = ask_oracle(nodes, {"x": normal(3, length)}, constants)
        assert check_case(case, "sm_80", compare=lambda a, b: assert_near(a, b, 1e-5))["launches"] == 1


def test_positions_from_a_mask_feed_an_embedding(check_case):
    nodes = [
        op("Cast", ["mask"], "ones", to=7),
        op("CumSum", ["ones", "axis"], "counts"),
        op("Mul", ["counts", "ones"], "positions"),
        op("Gather", ["table", "positions"], "y"),
    ]
    constants = {"axis": np.array(1), "table": normal(40, 16)}
    case = ask_oracle(nodes, {"mask": integers((3, 39), 0, 2, np.bool_)}, constants)
    assert check_case(case, "sm_90", *PLAIN_PTX, compare=assert_equal)["launches"] == 2


def test_more_scans_than_one_kernel_holds(check_case):
    nodes = [op("CumSum", [f"x{i}", "axis"], f"x{i + 1}") for i in range(5)]
    case = ask_oracle(nodes, {"x0": integers((2, 5000), -1, 2)}, {"axis": np.array(1)}, ["x2", "x5"])
    assert check_case(case, "sm_80", *PLAIN_PTX, compare=assert_equal)["launches"] == 2
