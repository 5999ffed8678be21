"""Operators whose sizes the data decides, and what follows them, against ONNX Runtime."""

import numpy as np
import pytest

from tests.cases.arrays import f32, i64
from tests.golden.agreement import parse
from tests.harness.tensors import assert_equal, assert_near

RNG = np.random.default_rng(3)
LEVELS = pytest.mark.parametrize("options", [[], ["-O0"]], ids=["fused", "naive"])


def sparse(density, *shape):
    return f32(RNG.standard_normal(shape) * (RNG.random(shape) < density))


@LEVELS
def test_nonzero(agree, options):
    model = parse("g (float[n, 7, m] x) => (int64[3, ?] y) { y = NonZero(x) }")
    sets = [{"x": sparse(density, n, 7, m)} for density, n, m in [(0, 3, 2), (1, 2, 3), (0.3, 40, 33), (1, 0, 5)]]
    agree(model, sets, "--dim", "n=0..40", "--dim", "m=1..33", *options, compare=assert_equal)


def test_a_constant_mask_needs_no_waiting(agree):
    model = parse("g (float[100] x) => (float[1, ?] y) { i = NonZero(m)  y = Gather(x, i) }", {"m": sparse(0.5, 100)})
    compiled = agree(model, [{"x": sparse(1, 100)}])
    assert compiled.variant()["launches"] == 1
    assert b"measure" not in compiled.path.read_bytes()[:64]


@pytest.mark.parametrize(("arch", "precision", "limit"), [("sm_80", "f32", 1e-5), ("sm_90", "f16", 1e-2)])
def test_selected_rows_go_through_a_layer_and_back(agree, arch, precision, limit):
    model = parse(
        """g (float[200, 64] x, bool[200] keep) => (float[?, 64] rows, float[200, 64] y, float[?, 64] again) {
          picked = Compress<axis = 0>(x, keep)  product = MatMul(picked, w)  rows = Softmax(product)
          places = NonZero(keep)  points = Transpose(places)  y = ScatterND(x, points, rows)
          zero = Constant<value_int = 0>()  level = Constant<value_float = 0.0>()
          first = Gather<axis = 1>(picked, zero)  positive = Greater(first, level)
          again = Compress<axis = 0>(rows, positive)
        }""",
        {"w": sparse(1, 64, 64) / 8},
    )
    sets = [{"x": sparse(1, 200, 64), "keep": RNG.random(200) < density} for density in (0, 0.4, 1)]
    agree(model, sets, "--precision", precision, arch=arch, compare=lambda a, b: assert_near(a, b, limit))


@pytest.mark.parametrize("attributes", ["sorted = 1", "sorted = 0", "axis = 0, sorted = 0", "axis = -1"])
def test_unique(agree, attributes):
    model = parse(f"""g (int64[n, 3] x) => (int64 y, int64[?] firsts, int64[?] inverse, int64[?] counts) {{
      y, firsts, inverse, counts = Unique<{attributes}>(x) }}""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    sets = [{"x": RNG.integers(-top, top + 1, (n, 3))} for n, top in [(1, 0), (5, 0), (60, 1), (300, 200)]]
    agree(model, sets, "--dim", "n=1..300", compare=assert_equal)


def crowd(batch, classes, count, centred):
    """Boxes so dense that suppressions form long chains."""
    middles, sides = RNG.random((batch, count, 2)) * 6, 1 + RNG.random((batch, count, 2))
    boxes = (middles, sides) if centred else (middles + sides / 2 * [1, -1], middles - sides / 2 * [1, -1])
    return {"boxes": f32(np.concatenate(boxes, -1)), "scores": f32(RNG.random((batch, classes, count)))}


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_with_thresholds_from_the_data(agree, centred):
    model = parse(f"""g (float[b, n, 4] boxes, float[b, 3, n] scores, int64[1] most, float[1] overlap, float[1] least)
      => (int64[?, 3] y)
      {{ y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least) }}""")
    sets = [
        crowd(batch, 3, count, centred) | {"most": i64([most]), "overlap": f32([overlap]), "least": f32([least])}
        for batch, count, most, overlap, least in [
            (2, 150, 2**63 - 1, 0.2, 0.3),
            (1, 90, 5, 0.5, 0),
            (2, 9, 9, 0, 2),
            (1, 1, 0, 0.5, 0),
        ]
    ]
    agree(model, sets, "--dim", "b=1..2", "--dim", "n=1..150", compare=assert_equal)


def test_suppression_stores_nothing_for_each_pair_of_boxes(agree):
    model = parse(
        "g (float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[?, 3] y) "
        "{ y = NonMaxSuppression(boxes, scores, most, overlap) }",
        {"most": i64([100]), "overlap": f32([0.3])},
    )
    compiled = agree(model, [crowd(1, 1, 200, 0)], "--dim", "n=1..20000", compare=assert_equal)
    assert compiled.variant()["workspace_bytes"] < 200 * 20000


def test_each_arm_measures_for_itself(agree):
    model = parse(
        """g (float[n, 64] x, bool[n] keep) => (float[?, 64] y, float[64] first) {
          product = MatMul(x, w)  y = Compress<axis = 0>(product, keep)
          zero = Constant<value_int = 0>()  first = Gather(y, zero)
        }""",
        {"w": sparse(1, 64, 64)},
    )
    sets = [{"x": sparse(1, n, 64), "keep": np.arange(n) % 3 == 0} for n in (1, 7, 900)]
    options = ["--dim", "n=1..4096", "--set", "codegen.cubin=0"]
    compiled = agree(model, sets, *options, compare=lambda a, b: assert_near(a, b, 1e-5))
    assert len(compiled.variant()["arms"]) > 1
    with pytest.raises(AssertionError, match="the inputs do not fit the model"):
        agree.run(compiled, {"x": sparse(1, 7, 64), "keep": np.zeros(7, bool)})
