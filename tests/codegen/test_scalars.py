"""Runs every scalar op, in every element type, on edge values, and compares with NumPy and Python's integers."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.codegen.kernels import ARCHITECTURES, DTYPES, Kernel

FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = tuple(name for name in DTYPES if name[0] in "iu")
EDGES = 32
COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}

# sm_75 lacks the instructions that the others use for bf16, tf32, min and max. The full run also has ptxas read it all.
QUICK = ("--set", "codegen.cubin=0")
targets = pytest.mark.parametrize(
    ("sm", "options"),
    [
        *(pytest.param(sm, QUICK, id=f"sm_{sm}") for sm in (75, 80)),
        *(pytest.param(sm, (), id=f"sm_{sm}-cubin", marks=pytest.mark.full) for sm in ARCHITECTURES),
    ],
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def wrap(numbers, name):
    if name == "bool":
        return np.array([number != 0 for number in numbers])
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(DTYPES[name])


def round_once(number, name):
    """The nearest value of a floating-point type to an exact number, which NumPy's casts may round twice."""
    if number == 0 or not math.isfinite(number):
        return float(number)
    info = ml_dtypes.finfo(DTYPES[name])
    unit = Fraction(2) ** (max(math.frexp(number)[1] - 1, info.minexp) - info.nmant)
    rounded = abs(round(Fraction(number) / unit) * unit)
    return math.copysign(math.inf if rounded > Fraction(float(info.max)) else float(rounded), number)


def edges(name):
    if name == "bool":
        return np.arange(EDGES) % 2 == 1
    if name in INTEGERS:
        top = 2 ** (8 * DTYPES[name].itemsize - 1)
        small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 100, 257, 2049, 65520, -1, -2, -3, -7, -100]
        ties = [2**24 + 1, 2**24 + 2**16 + 1, 2**32, 2**32 + 1, 2**53 + 1]
        return wrap([*small, *ties, top - 1, top, top + 1, top // 2, top // 3], name)
    info = ml_dtypes.finfo(DTYPES[name])
    special = [0.0, -0.0, math.inf, -math.inf, math.nan, info.max, info.min, info.tiny, -info.smallest_subnormal]
    ordinary = [
        1,
        -1,
        0.5,
        -0.5,
        1.5,
        2.5,
        -3,
        2,
        0.1,
        -0.9,
        1e-4,
        7.3,
        -20.7,
        88.5,
        300.5,
        65519,
        2**31,
        -(2**33),
        2**63,
    ]
    ties = [1 + 2**-11, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 2**64]
    return np.array([float(value) for value in special + ordinary + ties]).astype(DTYPES[name])


def pairs(name):
    return np.repeat(edges(name), EDGES), np.tile(edges(name), EDGES)


def assert_same(label, actual, expected, operands, ulps=0, where=True):
    """With no tolerance, zeros must have the same sign."""
    assert actual.dtype == expected.dtype, label
    same = actual == expected
    if "float" in actual.dtype.name:
        info = ml_dtypes.finfo(actual.dtype)
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        unit = np.maximum(np.abs(expected) * float(info.eps), float(info.smallest_subnormal))
        near = np.isfinite(expected) & (np.abs(actual - expected) <= ulps * unit)
        same = (same | near) if ulps else same & (np.signbit(actual) == np.signbit(expected))
        same |= np.isnan(actual) & np.isnan(expected)
    wrong = np.flatnonzero(~same & where)[:4]
    assert not wrong.size, f"{label} of {[x[wrong] for x in operands]} gave {actual[wrong]}, not {expected[wrong]}"


def truncating_division(a, b):
    return (abs(a) // abs(b)) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def integer_ops(name):
    bitwise = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "min": min, "max": max, **COMPARISONS}
    if name == "bool":
        return {**bitwise, "not": lambda a, _: not a}
    return {
        **bitwise,
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "div": truncating_division,
        "rem": lambda a, b: a - b * truncating_division(a, b),
        "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
        "shr": lambda a, b: a >> (b if 0 <= b < 64 else 64),
        "not": lambda a, _: ~a,
        "neg": lambda a, _: -a,
        "abs": lambda a, _: abs(a),
    }


@targets
@pytest.mark.parametrize("name", ["bool", *INTEGERS])
def test_integer_ops(stair, tmp_path, name, sm, options):
    a, b = pairs(name)
    kernel = Kernel(sm, blocks=EDGES)
    left, right = kernel.load(a), kernel.load(b)
    cases = [(op, right, b) for op in integer_ops(name)]
    if name != "bool":
        bits = 8 * a.itemsize
        for known in wrap([0, 7, 8, -1, -3, bits - 1, bits, 2 ** (bits - 1)], name):
            cases += [(op, kernel.constant(name, known), np.full_like(a, known)) for op in ("div", "rem", "shl", "shr")]
    for op, operand, _ in cases:
        result = "bool" if op in COMPARISONS else name
        kernel.store(kernel.value(op, [left] if op in ("not", "neg", "abs") else [left, operand], result), result)
    for (op, _, values), actual in zip(cases, kernel.run(stair, tmp_path, *options), strict=True):
        expected = wrap(map(integer_ops(name)[op], a.tolist(), values.tolist()), "bool" if op in COMPARISONS else name)
        assert_same(op, actual, expected, [a, values], where=values != 0 if op in ("div", "rem") else True)


def extreme(pick, sign):
    """NumPy leaves the sign of the smaller of two zeros open."""
    return lambda a, b: np.where((a == 0) & (b == 0), np.where(np.signbit(a) == sign, a, b), pick(a, b))


# The operand count, the function in f64, and the error allowed in units of epsilon, from CUDA's documented bounds.
REAL_OPS = {
    **{op: (2, function, 0) for op, function in COMPARISONS.items()},
    "add": (2, np.add, 0),
    "sub": (2, np.subtract, 0),
    "mul": (2, np.multiply, 0),
    "div": (2, np.divide, 0),
    "rem": (2, np.fmod, 0),
    "min": (2, extreme(np.minimum, True), 0),
    "max": (2, extreme(np.maximum, False), 0),
    "pow": (2, np.power, 4),
    "neg": (1, np.negative, 0),
    "round": (1, np.rint, 0),
    "rsqrt": (1, lambda a: 1 / np.sqrt(a), 2),
    "erf": (1, np.vectorize(math.erf), 2),
    **{op: (1, getattr(np, op), 0) for op in ("abs", "floor", "ceil", "sqrt")},
    **{op: (1, getattr(np, op), 2) for op in ("exp", "expm1", "log", "log1p", "sin", "cos", "cosh", "tanh")},
    **{op: (1, getattr(np, op), 4) for op in ("tan", "sinh")},
    **{"a" + op: (1, getattr(np, "arc" + op), 4) for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


@targets
@pytest.mark.parametrize("name", FLOATS)
def test_float_ops(stair, tmp_path, name, sm, options):
    operands = pairs(name)
    kernel = Kernel(sm, blocks=EDGES)
    values = [kernel.load(operand) for operand in operands]
    for op, (count, _, _) in REAL_OPS.items():
        result = "bool" if op in COMPARISONS else name
        kernel.store(kernel.value(op, values[:count], result), result)
    outputs = kernel.run(stair, tmp_path, *options)
    for (op, (count, function, ulps)), actual in zip(REAL_OPS.items(), outputs, strict=True):
        expected = function(*(operand.astype(np.float64) for operand in operands[:count]))
        expected = expected if op in COMPARISONS else expected.astype(DTYPES[name])
        assert_same(op, actual, expected, operands[:count], min(ulps, 1) if actual.itemsize == 2 else ulps)


@pytest.mark.parametrize("sm", ARCHITECTURES)
@pytest.mark.parametrize("name", FLOATS)
def test_only_fma_rounds_once(stair, tmp_path, name, sm):
    a = np.linspace(1.01, 1.99, 32).astype(DTYPES[name])
    c = -(a * a)
    kernel = Kernel(sm)
    x, y = kernel.load(a), kernel.load(c)
    kernel.store(kernel.value("fma", [x, x, y], name), name)
    kernel.store(kernel.value("add", [kernel.value("mul", [x, x], name), y], name), name)
    fused, separate = kernel.run(stair, tmp_path, *QUICK)
    exact = [Fraction(float(p)) ** 2 + Fraction(float(q)) for p, q in zip(a, c, strict=True)]
    assert any(exact)
    assert_same("fma", fused, np.array([round_once(value, name) for value in exact]).astype(a.dtype), [a])
    assert_same("mul and add", separate, np.zeros_like(a), [a])


@targets
def test_single_precision_ops(stair, tmp_path, sm, options):
    a = edges("f32")
    kernel = Kernel(sm)
    x = kernel.load(a)
    for op in ("round_tf32", "fast_exp2", "fast_reciprocal"):
        kernel.store(kernel.value(op, [x], "f32"), "f32")
    rounded, power, reciprocal = kernel.run(stair, tmp_path, *options)
    fraction, exponent = np.frexp(a.astype(np.float64))
    nearest = np.ldexp(np.copysign(np.floor(np.abs(fraction) * 2048 + 0.5), fraction) / 2048, exponent)
    normal = ~(np.abs(a) < np.finfo(np.float32).tiny)
    assert_same("round_tf32", rounded, np.where(normal, nearest, a * 0).astype(np.float32), [a])
    assert_same("fast_exp2", power, np.exp2(a), [a], 2)
    inverse = 1 / np.where(normal, a, a * 0)
    assert_same("fast_reciprocal", reciprocal, np.where(np.abs(inverse) < 2.0**-126, inverse * 0, inverse), [a], 1)


def cast(values, name):
    numbers = values.astype(np.float64).tolist() if "float" in values.dtype.name else [int(value) for value in values]
    if name in FLOATS:
        return np.array([round_once(number, name) for number in numbers]).astype(DTYPES[name])
    if name != "bool" and "float" in values.dtype.name:
        limits = np.iinfo(DTYPES[name] if DTYPES[name].itemsize >= 4 else np.int32)
        numbers = [0 if math.isnan(number) else int(min(max(number, limits.min), limits.max)) for number in numbers]
    return wrap(numbers, name)


@targets
def test_casts(stair, tmp_path, sm, options):
    kernel = Kernel(sm)
    cases = []
    for source in DTYPES:
        x = kernel.load(edges(source))
        for name, dtype in DTYPES.items():
            kernel.store(kernel.value("cast", [x], name), name)
            cases.append((f"{source} to {name}", edges(source), cast(edges(source), name)))
            if dtype.itemsize == DTYPES[source].itemsize and "bool" not in (source, name):
                kernel.store(kernel.value("bitcast", [x], name), name)
                cases.append((f"bits of {source} to {name}", edges(source), edges(source).view(dtype)))
    for (label, values, expected), actual in zip(cases, kernel.run(stair, tmp_path, *options), strict=True):
        assert_same(label, actual, expected, [values])


@targets
@pytest.mark.parametrize("name", DTYPES)
def test_moving_scalars_and_vectors(stair, tmp_path, name, sm, options):
    """Each width goes through a predicated load, shared memory, a loop, a shuffle and a select."""
    kernel = Kernel(sm, settings=", shared_bytes = 512")
    chosen = np.arange(32) % 3 > 0
    predicate = kernel.load(chosen)
    slot = kernel.value("mul", [kernel.thread, kernel.constant("i32", 16)], "i32")
    slot = kernel.value("add", [kernel.value("shared_base", [], "i32"), slot], "i32")
    expected = []
    for lanes in (count for count in (1, 2, 4, 8, 16) if count * DTYPES[name].itemsize <= 16):
        type_ = name if lanes == 1 else f"vector<{name}, {lanes}>"
        data = np.random.default_rng(lanes).choice(edges(name), (32, lanes))
        kernel.statement("store_shared", [kernel.always, slot, kernel.load(data, lanes, predicate)])
        loaded = kernel.value("load_shared", [slot], type_)
        parts = [loaded] if lanes == 1 else kernel.extract(loaded, name, lanes)
        parts = [kernel.value("shuffle", [part], name, "{mask = 5}") for part in reversed(parts)]
        mirrored = parts[0] if lanes == 1 else kernel.value("pack", parts, type_)
        # The pair changes places as many times as the thread's number, which may be never.
        header = f"with (%i{lanes}: i32, %p{lanes}: {type_}, %q{lanes}: {type_}) {{\nyield %q{lanes}, %p{lanes}\n}}"
        pair = kernel.value("loop", [kernel.thread, loaded, mirrored], f"({type_} x 2)", header)
        result = kernel.value("select", [predicate, *kernel.extract(pair, type_, 2)], type_)
        kernel.store(result, name, lanes)
        data[~chosen] = 1
        kept = (np.arange(32) % 2 == 0) == chosen
        expected.append(np.where(kept[:, None], data, data[np.arange(32) ^ 5, ::-1]).ravel())
        if name != "bool":
            size = lanes * DTYPES[name].itemsize
            kernel.store(kernel.value("bitcast", [result], f"vector<u8, {size}>" if size > 1 else "u8"), "u8", size)
            expected.append(expected[-1].view(np.uint8))
    for i, (actual, wanted) in enumerate(zip(kernel.run(stair, tmp_path, *options), expected, strict=True)):
        assert_same(f"output {i}", actual, wanted, [])


@targets
def test_regrouping_words_and_pairs(stair, tmp_path, sm, options):
    a = np.resize(edges("f32"), 32 * 2)
    kernel = Kernel(sm)
    pair = kernel.load(a, 2)
    kernel.store(kernel.value("bitcast", [pair], "u64"), "u64")
    for name in ("f16", "bf16"):
        narrow = kernel.value("cast", [pair], f"vector<{name}, 2>")
        kernel.store(narrow, name, 2)
        wide = [kernel.value("cast", [lane], "f32") for lane in kernel.extract(narrow, name, 2)]
        kernel.store(kernel.value("pack", wide, "vector<f32, 2>"), "f32", 2)
    halves, brains = cast(a, "f16"), cast(a, "bf16")
    expected = [a.view(np.uint64), halves, halves.astype(np.float32), brains, brains.astype(np.float32)]
    for i, (actual, wanted) in enumerate(zip(kernel.run(stair, tmp_path, *options), expected, strict=True)):
        assert_same(f"output {i}", actual, wanted, [])
