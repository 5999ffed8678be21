"""Each main loop multiplies matrices bit-exactly."""

import numpy as np
import pytest

from tests.cases.model import Case, op, write
from tests.golden.machine_code import disassemble
from tests.golden.main_loops import LOOPS, NATIVE_LOOPS, check_exact, integers


def product(left, right, dtype, transposed="", weights="b", epilogue=False):
    """A @ B for those shapes. Operands named in `transposed` are stored so, and those in `weights` are constants."""
    a, b = integers(1, left, right)
    y, nodes, stored = a @ b, [], {}
    for name, value in (("a", a), ("b", b)):
        if name in transposed:
            stored[f"{name}_stored"] = value.swapaxes(-1, -2).astype(dtype)
            order = [*range(value.ndim - 2), value.ndim - 1, value.ndim - 2]
            nodes.append(op("Transpose", [f"{name}_stored"], name, perm=order))
        else:
            stored[name] = value.astype(dtype)
    inputs = {name: value for name, value in stored.items() if name[0] not in weights}
    constants = {name: value for name, value in stored.items() if name[0] in weights}
    nodes.append(op("MatMul", ["a", "b"], "product" if epilogue else "y"))
    if epilogue:
        bias, residual = integers(2, y.shape[-1:], y.shape)
        constants["bias"], inputs["residual"] = bias.astype(dtype), residual.astype(dtype)
        nodes += [op("Add", ["product", "bias"], "z"), op("Relu", ["z"], "r"), op("Add", ["r", "residual"], "y")]
        y = np.maximum(y + bias, 0) + residual
    return Case(nodes, inputs, [("y", y.astype(dtype))], constants)


def matrices(m, n, k):
    return {"left": (m, k), "right": (k, n)}


PRODUCTS = {
    "one_tile": matrices(64, 64, 64),
    "several_tiles": matrices(256, 384, 128),
    "ring_wraps": matrices(64, 72, 1096),
    "m_1": matrices(1, 197, 72),
    "n_1": matrices(197, 1, 72),
    "k_1": matrices(72, 197, 1),
    "all_7": matrices(7, 7, 7),
    "all_197": matrices(197, 197, 197),
    "m_50257": matrices(50257, 7, 16),
    "n_50257": matrices(7, 50257, 16),
    "k_50257": matrices(7, 9, 50257),
    "epilogue": matrices(197, 136, 40) | {"epilogue": True},
    "ragged_epilogue": matrices(65, 197, 33) | {"epilogue": True},
    "transposed_weights": matrices(70, 136, 72) | {"transposed": "b"},
    "weights_on_the_left": matrices(136, 70, 72) | {"weights": "a"},
    "batch_of_shared_weights": {"left": (3, 37, 72), "right": (72, 40)},
    "batch": {"left": (2, 3, 70, 24), "right": (2, 3, 24, 197), "weights": ""},
    "broadcast_batch": {"left": (2, 1, 33, 40), "right": (3, 40, 24), "weights": "", "transposed": "b"},
}
OPERAND_ORDERS = {
    f"{name}_{transposed or 'neither'}_transposed": matrices(*sizes) | {"transposed": transposed, "weights": ""}
    for name, sizes in (("aligned", (136, 72, 88)), ("ragged", (67, 35, 197)))
    for transposed in ("", "a", "b", "ab")
}


@pytest.mark.parametrize("row", LOOPS)
@pytest.mark.parametrize("name", PRODUCTS | OPERAND_ORDERS)
def test_exact(check_case, name, row):
    check_exact(check_case, lambda dtype: product(dtype=dtype, **(PRODUCTS | OPERAND_ORDERS)[name]), row)


@pytest.mark.parametrize("row", NATIVE_LOOPS)
@pytest.mark.parametrize("name", OPERAND_ORDERS)
def test_exact_on_16_bit_inputs(check_case, name, row):
    check_exact(check_case, lambda dtype: product(dtype=dtype, **OPERAND_ORDERS[name]), row, native=True)


@pytest.mark.parametrize("row", NATIVE_LOOPS)
def test_accumulates_in_f32(check_case, row):
    """The running sum climbs to 4096 in steps of one, which no 16-bit accumulator can, before it falls to 2."""

    def climb(dtype):
        b = np.repeat([[1.0], [-1.0]], [4097, 4095], 0) * np.ones(16)
        inputs = {"a": np.ones((16, 8192), dtype), "b": b.astype(dtype)}
        return Case([op("MatMul", ["a", "b"], "y")], inputs, [("y", np.full((16, 16), 2, dtype))])

    check_exact(check_case, climb, row, native=True)


@pytest.mark.parametrize("weights", ["", "b"])
def test_tf32_operands_are_rounded(check_case, weights):
    """The instruction truncates, which would make both operands 1."""
    operands = {"a": np.eye(64, dtype=np.float32) * (1 + 3 / 4096), "b": np.full((64, 64), 1 + 3 / 4096, np.float32)}
    constants = {name: operands.pop(name) for name in weights}
    case = Case(
        [op("MatMul", ["a", "b"], "y")], operands, [("y", np.full((64, 64), (1 + 2**-10) ** 2, np.float32))], constants
    )
    check_exact(check_case, lambda _: case, ("mma", "sm_80", "tf32"))


@pytest.mark.parametrize(
    ("arch", "options", "present", "absent"),
    [
        ("sm_80", [], ["FFMA"], ["HMMA"]),
        ("sm_80", ["--precision", "tf32"], ["HMMA.1688.F32.TF32", "LDGSTS"], []),
        ("sm_80", ["--precision", "f16"], ["HMMA.16816.F32", "LDSM", "LDGSTS"], []),
        ("sm_80", ["--precision", "bf16"], ["HMMA.16816.F32.BF16", "LDSM", "LDGSTS"], []),
        ("sm_90", [], ["FFMA"], ["HMMA", "HGMMA"]),
        ("sm_90", ["--precision", "f16"], ["HGMMA", "UTMALDG", "SYNCS"], ["HMMA"]),
    ],
)
def test_default_machine_code(stair, tmp_path, arch, options, present, absent):
    model = write(product((1024, 512), (512, 1024), np.float32), tmp_path) / "model.onnx"
    code = "".join(disassemble(stair, model, tmp_path / "cubins", "--arch", arch, *options).values())
    assert [word for word in present + absent if word in code] == present
