"""Scalar instructions against exact rational arithmetic, and against values worked out from the PTX ISA."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

from tests.emulator.kernel import run

# Exponent and fraction bits.
FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
REGISTERS = {16: "%h", 32: "%r", 64: "%d"}
COUNT = 512


def width(name):
    return int(name.lstrip("bfsu"))


def evaluate(instruction, widths, rows):
    """Runs an instruction, whose result and sources have `widths`, on each row of sources."""
    names = [f"{REGISTERS[bits]}{index + 1}" for index, bits in enumerate(widths)]
    loads = [f"ld.global.b{widths[i]} {names[i]}, [%gt+{8 * i}]" for i in range(1, len(widths))]
    steps = [*loads, f"{instruction} {', '.join(names)}", f"st.global.b{widths[0]} [%gt], {names[0]};"]
    data = np.zeros((len(rows), 5), np.uint64)
    data[:, 1 : len(widths)] = np.array(rows, np.uint64)
    return run("; ".join(["mad.wide.u32 %gt, %t, 40, %g", *steps]), len(rows), data=data)[:, 0].tolist()


def exact(bits, name):
    exponent_bits, fraction_bits = FORMATS[name]
    rest, fraction = divmod(bits, 1 << fraction_bits)
    sign, exponent = divmod(rest, 1 << exponent_bits)
    scale = Fraction(2) ** (max(exponent, 1) - (1 << exponent_bits - 1) + 1 - fraction_bits)
    return (-1) ** sign * (fraction + (bool(exponent) << fraction_bits)) * scale


def rounded(value, name, mode):
    """The nearest multiple of the format's spacing there, or None if that is infinite."""
    exponent_bits, fraction_bits = FORMATS[name]
    bias = (1 << exponent_bits - 1) - 1
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, 1 - bias) - fraction_bits)
    result, largest = MODES[mode](value / spacing) * spacing, (2 - Fraction(1, 1 << fraction_bits)) * 2**bias
    if abs(result) <= largest:
        return result
    inward = mode in ("rz", "rm" if value > 0 else "rp")
    return (largest if value > 0 else -largest) if inward else None


def check_reals(results, values, name, mode):
    exponent_bits, fraction_bits = FORMATS[name]
    infinity = (1 << exponent_bits) - 1 << fraction_bits
    for result, value in zip(results, values, strict=True):
        want = rounded(value, name, mode)
        assert result == infinity | (value < 0) << width(name) - 1 if want is None else exact(result, name) == want


def finite(rng, name):
    """Often short of digits, so that ties are common, and often near 1, so that sums cancel."""
    exponent_bits, fraction_bits = FORMATS[name]
    bias = (1 << exponent_bits - 1) - 1
    exponent = rng.choice([rng.randint(0, 2 * bias), bias + rng.randint(-13, 13), bias + rng.randint(-2, 2), 0])
    dropped = rng.choice([0, rng.randint(0, fraction_bits - 1)])
    fraction = (rng.getrandbits(fraction_bits) >> dropped | 1) << dropped
    return (rng.getrandbits(1) << exponent_bits | exponent) << fraction_bits | fraction


OPERATIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "rcp": lambda a: 1 / a,
    "fma": lambda a, b, c: a * b + c,
}
ARITHMETIC = [(op, mode, name) for op in OPERATIONS for mode in MODES for name in ("f32", "f64")] + [
    (op, "rn", name) for op in ("add", "sub", "mul", "fma") for name in ("f16", "bf16")
]


@pytest.mark.parametrize(("operation", "mode", "name"), ARITHMETIC)
def test_arithmetic_rounds_exactly(operation, mode, name):
    rng, function = random.Random(0), OPERATIONS[operation]
    arity = function.__code__.co_argcount
    rows = [[finite(rng, name) for _ in range(arity)] for _ in range(COUNT)]
    results = evaluate(f"{operation}.{mode}.{name}", [width(name)] * (1 + arity), rows)
    check_reals(results, [function(*(exact(bits, name) for bits in row)) for row in rows], name, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("to", "source"), [("f16", "f32"), ("bf16", "f32"), ("f16", "f64"), ("bf16", "f64"), ("f32", "f64")]
)
def test_narrowing_rounds_exactly(to, source, mode):
    rng = random.Random(1)
    rows = [[finite(rng, source)] for _ in range(COUNT)]
    results = evaluate(f"cvt.{mode}.{to}.{source}", [width(to), width(source)], rows)
    check_reals(results, [exact(bits, source) for (bits,) in rows], to, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("real", FORMATS)
@pytest.mark.parametrize("integer", ["s16", "u32", "s32", "u64", "s64"])
def test_integer_conversions_round_exactly(integer, real, mode):
    rng, bits = random.Random(2), width(integer)
    low = -(1 << bits - 1) if integer[0] == "s" else 0
    values = [rng.randrange(low, low + (1 << bits)) >> rng.randrange(bits) for _ in range(COUNT // 4)]
    results = evaluate(f"cvt.{mode}.{real}.{integer}", [width(real), bits], [[v % (1 << bits)] for v in values])
    check_reals(results, map(Fraction, values), real, mode)

    rows = [[finite(rng, real)] for _ in range(COUNT // 4)]
    clamped = [min(max(MODES[mode](exact(x, real)), low), low + (1 << bits) - 1) % (1 << bits) for (x,) in rows]
    assert evaluate(f"cvt.{mode}i.{integer}.{real}", [bits, width(real)], rows) == clamped


ONE, TWO, NAN, INFINITY, MINUS = 0x3F800000, 0x40000000, 0x7FFFFFFF, 0x7F800000, 0x80000000
# The instruction, the widths of its result and sources, the sources, and the result.
EXAMPLES = [
    # The product is exactly halfway between two bf16, and only the tiny addend decides.
    ("fma.rn.bf16", [16] * 4, [0x3F88, 0x3F88, 0x0D80], 0x3F91),
    ("fma.rn.f16x2", [32] * 4, [0x4000_3C00, 0x4200_4400, 0x3C00_BC00], 0x4700_4200),
    ("fma.rn.relu.f16", [16] * 4, [0xC000, 0x3C00, 0x3C00], 0),
    ("add.f32", [32] * 3, [INFINITY, INFINITY | MINUS], NAN),
    ("add.rm.f32", [32] * 3, [ONE, ONE | MINUS], MINUS),
    ("add.sat.f32", [32] * 3, [ONE, ONE], ONE),
    ("add.ftz.f32", [32] * 3, [0x00400000, 0x00400000], 0),
    ("min.f32", [32] * 3, [0x7FC00001, TWO], TWO),
    ("min.NaN.f32", [32] * 3, [TWO, 0x7FC00001], NAN),
    ("min.f32", [32] * 3, [0, MINUS], MINUS),
    ("max.NaN.bf16x2", [32] * 3, [0x7FC0_3F80, 0x3F80_4000], 0x7FFF_4000),
    ("max.xorsign.abs.f32", [32] * 3, [ONE | MINUS, TWO], TWO | MINUS),
    ("copysign.f32", [32] * 3, [ONE | MINUS, TWO], TWO | MINUS),
    ("div.approx.f32", [32] * 3, [0x7F000000, 0x7F000000], 0),
    ("sqrt.rp.f32", [32] * 2, [TWO], 0x3FB504F4),
    ("sqrt.rz.f32", [32] * 2, [TWO], 0x3FB504F3),
    ("cvt.rna.tf32.f32", [32] * 2, [0x3F801000], 0x3F802000),
    ("cvt.rn.tf32.f32", [32] * 2, [0x3F801000], ONE),
    ("cvt.rn.f16x2.f32", [32] * 3, [ONE, TWO], 0x3C00_4000),
    ("cvt.rn.satfinite.f16.f32", [16, 32], [INFINITY], 0x7BFF),
    ("cvt.rn.relu.bf16.f32", [16, 32], [ONE | MINUS], 0),
    ("cvt.rn.satfinite.e4m3x2.f32", [16, 32, 32], [0x44000000, ONE], 0x7E38),
    ("cvt.rn.f16x2.e5m2x2", [32, 16], [0x3CC1], 0x3C00_C100),
    ("cvt.rzi.s32.f32", [32] * 2, [NAN], 0),
    ("cvt.rzi.s64.f32", [64, 32], [NAN], 1 << 63),
    ("cvt.rni.f32.f32", [32] * 2, [0x40200000], TWO),
    ("cvt.sat.u8.s32", [32] * 2, [300], 255),
    ("cvt.s8.s32", [32] * 2, [0x180], 0xFFFFFF80),
    ("cvt.s64.s8", [64, 16], [0x180], 2**64 - 128),
    ("set.gt.u32.f16x2", [32] * 3, [0x4000_3C00, 0x3C00_3C00], 0xFFFF_0000),
    ("add.sat.s32", [32] * 3, [0x7FFFFFF0, 100], 0x7FFFFFFF),
    ("mul.hi.s64", [64] * 3, [2**64 - 2, 2**62], 2**64 - 1),
    ("mul24.hi.u32", [32] * 3, [0xFFFFFFFF, 0xFFFFFF], 0xFFFFFE00),
    ("div.s32", [32] * 3, [MINUS, 0xFFFFFFFF], MINUS),
    ("rem.s64", [64] * 3, [2**64 - 7, 4], 2**64 - 3),
    ("dp4a.s32.u32", [32] * 4, [0xFF02_0304, 0x8001_0101, 200], 81),
    ("sad.s32", [32] * 4, [0xFFFFFFFE, 3, 10], 15),
    ("shl.b32", [32] * 3, [1, 32], 0),
    ("shr.s16", [16, 16, 32], [0x8000, 99], 0xFFFF),
    ("shf.l.wrap.b32", [32] * 4, [0xF0000000, 1, 36], 0x1F),
    ("shf.r.clamp.b32", [32] * 4, [5, 7, 36], 7),
    ("bfe.s32", [32] * 4, [0xF0, 4, 4], 0xFFFFFFFF),
    ("bfe.s32", [32] * 4, [MINUS, 28, 8], 0xFFFFFFF8),
    ("bfe.u64", [64, 64, 32, 32], [0xAB << 56, 60, 40], 0xA),
    ("bfi.b32", [32] * 5, [0xFF, 0x12345678, 28, 8], 0xF2345678),
    ("bfind.s32", [32] * 2, [0xFFFFFF00], 7),
    ("bfind.shiftamt.u32", [32] * 2, [0x100], 23),
    ("bmsk.clamp.b32", [32] * 3, [1, 2], 6),
    ("prmt.b32", [32] * 4, [0x33221100, 0x77665584, 0xC471], 0xFF847711),
    ("prmt.b32.b4e", [32] * 4, [0x33221100, 0x77665544, 1], 0x66770011),
]


@pytest.mark.parametrize(("instruction", "widths", "sources", "result"), EXAMPLES, ids=[row[0] for row in EXAMPLES])
def test_example(instruction, widths, sources, result):
    assert hex(evaluate(instruction, widths, [sources])[0]) == hex(result)


@pytest.mark.parametrize(
    ("statements", "result"),
    [
        ("lop3.b32 %r1, 0xF0, 0xCC, 0xAA, 0x96;", 0xF0 ^ 0xCC ^ 0xAA),
        ("sub.cc.u32 %r2, 1, 2; subc.u32 %r1, 10, 3;", 6),
        ("mad.lo.cc.u32 %r2, -1, 3, 5; madc.hi.u32 %r1, -1, 3, 0;", 3),
        ("testp.subnormal.f32 %p1, 0f00000001; selp.u32 %r1, 1, 0, %p1;", 1),
        ("setp.eq.u32 %p3, 0, 0; setp.ltu.and.f32 %p1|%p2, 0f7FFFFFFF, 1.5, !%p3; selp.u32 %r1, 1, 2, %p1;", 2),
        ("setp.lt.f16x2 %p1|%p2, 0x3C004000, 0x40004000; selp.u32 %r1, 1, 0, %p2; @%p1 mov.u32 %r1, 9;", 1),
        ("mov.b32 {_, %h1}, 0x12345678; mov.b32 %r1, {%h1, 1};", 0x11234),
        ("st.global.u8 [%g], 0x80; ld.global.s8 %r1, [%g];", 0xFFFFFF80),
    ],
)
def test_sequence(statements, result):
    assert run(statements + " st.global.u32 [%g], %r1;", threads=1)[0] == result
