"""TopK: rows in one block, the best few of a long row, merged long rows, and ties, NaN and zeros in each."""

import ml_dtypes
import numpy as np
import pytest

from tests.cases.model import Case, ask_oracle, op, write
from tests.golden.ordered import PLAIN_PTX, all_constant, case_of, check_ranged, integers, top
from tests.golden.ranged import normal
from tests.harness.tensors import assert_near, assert_same_types


def same_bits(actual, expected):
    assert_same_types(actual, expected)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), wanted.view(f"u{got.itemsize}"))


def awkward(shape, dtype):
    """Many ties, among them of the values that padding takes."""
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        special = np.array([limits.min, limits.max, limits.max - 1, limits.max // 2 + 1, 0], dtype)
    else:
        special = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0], dtype)
    plain = integers(shape, -100, 100).astype(dtype)
    return np.where(integers(shape, 0, 4, seed=1) == 0, special[integers(shape, 0, len(special), seed=2)], plain)


TYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64]


@pytest.mark.parametrize("dtype", [*TYPES, np.uint8, np.uint16, np.uint32, np.uint64])
def test_every_type(check_case, dtype):
    for largest in 0, 1:
        check_case(top(awkward((3, 27), dtype), 27, largest=largest), "sm_80", *PLAIN_PTX, compare=same_bits)


@pytest.mark.parametrize(
    ("shape", "k", "axis", "dtype", "arch"),
    [
        ((200, 8), 2, 1, np.float16, "sm_90"),
        ((5, 2), 1, 1, np.float32, "sm_80"),
        ((3, 1000), 5, 1, np.float32, "sm_90"),
        ((2, 300, 3), 100, 1, np.int32, "sm_80"),
        pytest.param((2, 4096), 4096, 1, np.float64, "sm_75", marks=pytest.mark.full),
        pytest.param((2, 3000), 1000, 1, np.int64, "sm_90", marks=pytest.mark.full),
        pytest.param((2, 4000), 128, 1, np.int64, "sm_80", marks=pytest.mark.full),
    ],
)
def test_a_row_that_fits_a_block_takes_one_launch(check_case, shape, k, axis, dtype, arch):
    variant = check_case(top(awkward(shape, dtype), k, axis), arch, compare=same_bits)
    assert [kernel["schedule"] for kernel in variant["kernels"]] == ["sort"]
    assert variant["launches"] == 1


@pytest.mark.parametrize(
    ("length", "k", "dtype", "largest", "launches"),
    [
        (50257, 1, np.float32, 1, 2),
        (50257, 10, np.float16, 1, 2),
        (9000, 9000, np.int16, 0, 6),
        pytest.param(151936, 50, np.float32, 1, 2, marks=pytest.mark.full),
        pytest.param(300000, 1000, np.float32, 1, 5, marks=pytest.mark.full),
        pytest.param(50257, 50257, np.float32, 1, 10, marks=pytest.mark.full),
        pytest.param(300000, 6000, np.float64, 0, 16, marks=pytest.mark.full),
    ],
)
def test_a_long_row(request, check_case, length, k, dtype, largest, launches):
    options = [] if request.node.get_closest_marker("full") else PLAIN_PTX
    case = top(awkward((2, length), dtype), k, largest=largest)
    assert check_case(case, "sm_90", *options, compare=same_bits)["launches"] == launches


@pytest.mark.parametrize(("length", "k"), [(70, 70), (2500, 3), pytest.param(2500, 2500, marks=pytest.mark.full)])
def test_the_naive_lowering(check_case, length, k):
    check_case(top(awkward((2, length), np.float32), k), "sm_80", "-O0", *PLAIN_PTX, compare=same_bits)


@pytest.mark.parametrize(("length", "dtype"), [(70, np.float32), (5000, np.uint64)])
def test_constants_are_sorted_at_compile_time(check_case, length, dtype):
    variant = check_case(all_constant(top(awkward((2, length), dtype), 60)), "sm_80", *PLAIN_PTX, compare=same_bits)
    assert {kernel["schedule"] for kernel in variant["kernels"]} == {"map"}


def top_of_any_length(n, most):
    """K is the smaller of the row's length and `most`, as detection models have it."""
    x = awkward((2, n), np.int16)
    nodes = [op("Shape", ["x"], "length", start=1), op("Min", ["length", "most"], "k"), *top(x, 0).nodes]
    return case_of(nodes, {"x": x}, dict(top(x, min(n, most)).outputs), most=[most])


@pytest.mark.parametrize(
    ("high", "most", "sizes"),
    [
        (100, 100, [0, 1, 37, 100]),
        (20000, 7, [0, 3, 4097, 20000]),
        pytest.param(20000, 20000, [0, 1, 1025, 4097, 12289, 20000], marks=pytest.mark.full),
    ],
)
def test_a_ranged_axis_and_k(compile_for, tmp_path, high, most, sizes):
    check_ranged(compile_for, tmp_path, [top_of_any_length(n, most) for n in sizes], "--dim", f"n=0..{high}", x=[1])


def test_the_first_opset_has_k_as_an_attribute(check_case):
    x = normal(4, 9)
    case = Case([op("TopK", ["x"], "values", "positions", k=3, axis=0)], {"x": x}, top(x, 3, 0).outputs, opset=9)
    check_case(case, "sm_80", *PLAIN_PTX, compare=same_bits)


def test_sampling_after_the_sort_shares_its_kernel(check_case):
    nodes = [
        op("Div", ["x", "temperature"], "scaled"),
        op("TopK", ["scaled", "k"], "best", "tokens"),
        op("Softmax", ["best"], "p"),
        op("CumSum", ["p", "axis"], "mass"),
    ]
    constants = {"temperature": np.array(0.7, np.float32), "k": np.array([6]), "axis": np.array(1)}
    case = ask_oracle(nodes, {"x": normal(9, 200)}, constants, ["mass", "tokens"])
    assert check_case(case, "sm_80", compare=lambda a, b: assert_near(a, b, [1e-5, 0]))["launches"] == 1


def test_k_beyond_the_axis_is_refused(stair, tmp_path):
    case = top(normal(2, 5), 5)
    case.constants["k"] = np.array([6])
    model = write(case, tmp_path) / "model.onnx"
    assert "must not exceed the axis" in stair("compile", model, "-o", tmp_path / "m.stair", status=1).stderr


def test_keys_are_not_narrowed_with_the_product_that_makes_them(check_case):
    """The scores are exact in f32, and all round to one f16. The slice has them stored."""
    nodes = [op("MatMul", ["x", "w"], "product"), op("Add", ["product", "offset"], "scores")]
    nodes += [op("Slice", ["scores", "one", "end", "one"], "rest"), op("TopK", ["rest", "k"], "best", "y")]
    constants = {
        "w": integers((16, 40), -2, 3, np.float32) / 64,
        "offset": np.array(20000, np.float32),
        "k": np.array([5]),
    }
    constants |= {"one": np.array([1]), "end": np.array([40])}
    case = ask_oracle(nodes, {"x": integers((20, 16), -2, 3, np.float32)}, constants)
    check_case(case, "sm_80", "--precision", "f16", *PLAIN_PTX, compare=same_bits)
