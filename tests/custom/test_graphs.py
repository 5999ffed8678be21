"""Custom operators that are IR text."""

import numpy as np
import pytest

from tests.custom.models import check, normal, save
from tests.harness.command import ROOT

SNAKE = ROOT / "examples" / "custom_operators" / "snake.sir"
# The weighted sums of `taps` neighbours, and the first column. Its symbol n is not the model's.
SMOOTH = """stair.ir 1
level graph
symbol m = 1..64
symbol n = 4..64
symbol taps = 1..4
main {
  %x = input : tensor<f32, [m, n]> {name = "x"}
  %taps = input : tensor<i64, []> {name = "@taps=2"}
  %weights = input : tensor<f32, [taps]> {name = "@weights"}
  require {guards = [m <= n], message = "it must be wide"}
  %near = view %x : tensor<f32, [m, n - taps + 1, taps]> {coordinates = [d0, (d1 + d2) % n]}
  %y = contract %near, %weights : tensor<f32, [m, n - taps + 1]> {depth = 1}
  %first = view %x : tensor<f32, [m]> {coordinates = [d0, 0]}
  output %y {name = "y"}
  output %first {name = "first"}
}
"""


def snake(x, alpha):
    return x + np.sin(alpha * x) ** 2 / alpha


def test_it_fuses_into_a_product(stair, tmp_path):
    w, options = normal(32, 48) / 6, ["--op", f"my.Snake={SNAKE}", "--dim", "n=1..40"]
    nodes = "a = MatMul(x, w)  b = my.Snake<alpha = 2.0>(a)  c = my.Snake(b)  y = Relu(c)"
    model = save(tmp_path, f"(float[n, 3, 32] x) => (float y) {{ {nodes} }}", w=w)
    inputs = [normal(1, 3, 32), normal(37, 3, 32)]
    check(stair, tmp_path, lambda x: [np.maximum(snake(snake(x @ w, 2), 1), 0)], inputs, *options)
    stair("compile", model, *options, "--set", "codegen.cubin=0", "-o", tmp_path / "model.stair")
    assert stair.inspect(tmp_path / "model.stair")["variants"][0]["launches"] == 1


def test_attributes_set_sizes(stair, tmp_path):
    (tmp_path / "smooth.sir").write_text(SMOOTH)
    node = "y, first = my.Smooth<taps = 3, weights = [1.0, 2.0, -4.0]>(x)"
    save(tmp_path, f"(float[n, m] x) => (float y, float first) {{ {node} }}")
    options = ["--op", f"my.Smooth={tmp_path / 'smooth.sir'}", "--dim", "n=4..64", "--dim", "m=1..64"]
    inputs = [normal(4, 9), normal(11, 64)]
    check(stair, tmp_path, lambda x: [x[:, :-2] + 2 * x[:, 1:-1] - 4 * x[:, 2:], x[:, 0]], inputs, *options)


def test_the_operands_choose_among_definitions(stair, tmp_path):
    (tmp_path / "wide.sir").write_text(SNAKE.read_text().replace("f32", "f64").replace("= add", "= sub"))
    save(tmp_path, "(float[5] x) => (float a, double b) { a = my.Snake(x)  w = Cast<to = 11>(x)  b = my.Snake(w) }")
    options = ["--op", f"my.Snake={tmp_path / 'wide.sir'}", "--op", f"my.Snake={SNAKE}"]
    check(stair, tmp_path, lambda x: [snake(x, 1), x - np.sin(np.float64(x)) ** 2], [normal(5)], *options)


def test_a_standard_operator_can_be_replaced(stair, tmp_path):
    save(tmp_path, "(float[2, 5] x) => (float y) { y = Elu<alpha = 3.0>(x) }")
    check(stair, tmp_path, lambda x: [snake(x, 3)], [normal(2, 5)], "--op", f"Elu={SNAKE}")


def centre(x):
    product = x @ x.T
    return [np.tanh(product - product.mean(axis=1, keepdims=True))]


@pytest.mark.parametrize("level", ["loop", "tile", "thread"])
def test_kernels_of_a_lower_level(stair, tmp_path, level):
    """The definition has two launches and an intermediate, and is used twice with other sizes."""
    nodes = "t = Transpose(x)  p = MatMul(x, t)  m = ReduceMean(p, last)  c = Sub(p, m)  y = Tanh(c)"
    model = save(tmp_path, f"(float[rows, width] x) => (float y) {{ {nodes} }}", last=np.int64([1]))
    options = ["--dim", "rows=1..50", "--dim", "width=1..50", "--set", "unforked=1", "--set", "contract.splits=1"]
    stair("compile", model, *options, "--arch", "sm_80", "--emit", level, "-o", tmp_path / "op.sir")
    save(tmp_path, "(float[n, 7] x) => (float y) { a = my.Centre(x)  b = Neg(a)  y = my.Centre(b) }")
    options = ["--op", f"my.Centre={tmp_path / 'op.sir'}", "--dim", "n=1..40"]
    check(stair, tmp_path, lambda x: centre(-centre(x)[0]), [normal(3, 7), normal(37, 7) / 8], *options)
    assert "no code that runs on sm_75" in stair("compile", model, *options, "--arch", "sm_75", status=1).stderr


def test_a_host_function_with_weights_is_refused(stair, tmp_path):
    model = save(tmp_path, "(float[3] x) => (float y) { y = Mul(x, w) }", w=normal(3))
    stair("compile", model, "--emit", "loop", "-o", tmp_path / "op.sir")
    result = stair("compile", model, "--op", f"my.Scale={tmp_path / 'op.sir'}", status=1)
    assert "op.sir: the host op `weight` is not supported" in result.stderr


GOOD = "y = my.Smooth<weights = [1.0, 2.0]>(x)"


@pytest.mark.parametrize(
    ("x", "node", "edit", "message"),
    [
        ("double[2, 8]", GOOD, None, "its operands are (f64[2, 8]), but\n  op.sir takes (f32[m, n])"),
        ("float[8]", GOOD, None, "its operands are (f32[8]), but"),
        ("float[2, 8]", GOOD.replace("(x)", "(x, x)"), None, "its operands are (f32[2, 8], f32[2, 8]), but"),
        ("float[2, 65]", GOOD, None, 'the symbol "n" must be in 4..64, and is 65'),
        ("float[9, 8]", GOOD, None, "it must be wide"),
        ("float[2, 8]", "y = my.Smooth(x)", None, 'lacks the attribute "weights", which has no default'),
        ("float[2, 8]", GOOD.replace("<", "<tap = 1, "), None, '"tap", which the definition does not declare'),
        ("float[2, 8]", GOOD.replace("<", "<taps = 2.0, "), None, '"taps" must be i64[], but the node\'s is f32[]'),
        ("float[2, 8]", GOOD.replace("<", "<taps = 3, "), None, "`taps`, must be equal, but are 2 and 3"),
        ("float[2, 8]", GOOD.replace("y", "y, b, c", 1), None, "it has 3 outputs, but its definition has 2"),
        ("float[2, 8]", GOOD.replace("Smooth", "Smoth"), None, "--op NAME=FILE"),
        ("float[2, 8]", GOOD, ("taps=2", "taps=two"), 'the default of "taps" must be one number'),
        ("float[2, 8]", GOOD, ("main", "symbol k = 0..9\nmain"), '"k" is neither an operand\'s size nor an integer'),
        ("float[2, 8]", GOOD, ("depth = 1", "depth = 2"), "op.sir:12:"),
        ("float[2, 8]", GOOD, ("  output", "//"), "needs an output"),
    ],
)
def test_refusals(stair, tmp_path, monkeypatch, x, node, edit, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "op.sir").write_text(SMOOTH.replace(*edit) if edit else SMOOTH)
    model = save(tmp_path, f"({x} x) => (float y) {{ {node} }}")
    assert message in stair("compile", model, "--op", "my.Smooth=op.sir", status=1).stderr


def test_the_option(stair, tmp_path):
    model = save(tmp_path, "(float[2] x) => (float y) { y = my.Snake(x) }")
    assert "write it as --op" in stair("compile", model, "--op", SNAKE, status=2).stderr
    assert "absent.sir" in stair("compile", model, "--op", "my.Snake=absent.sir", status=1).stderr
