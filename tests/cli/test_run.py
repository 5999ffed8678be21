"""`stair run` and `stair inspect`: tensor files, inputs, and damaged artifacts."""

import io
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.cli.models import A, B, save_arrays, save_difference, save_model

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "float32", "float64"]
BFLOAT16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


def run(stair, artifact, *arguments):
    stair("run", artifact, *arguments, "--device", "emu", "-o", "out/deeper")
    return np.load("out/deeper/output_0.npy")


@pytest.mark.parametrize(
    "inputs", [["a.npy", "b.npy"], ["b=b.npy", "a=a.npy"], ["b=b.npy", "a.npy"], ["b.npy", "a=a.npy"]], ids=" ".join
)
def test_inputs_by_name_or_order(stair, difference, tmp_path, inputs):
    save_arrays(tmp_path, a=A, b=B)
    np.testing.assert_array_equal(run(stair, difference, *inputs), A - B)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("element", ["<f4", ">f4"])
def test_npy_variety(stair, difference, tmp_path, version, order, element):
    with open("a.npy", "wb") as file:
        np.lib.format.write_array(file, np.array(A, element, order=order), version)
    np.testing.assert_array_equal(run(stair, difference, "a.npy", *save_arrays(tmp_path, b=B)), A - B)


def test_every_type_and_odd_shapes_in_both_formats(stair, tmp_path):
    arrays = [(np.arange(-11, 13).reshape(2, 3, 4) * 9).astype(kind) for kind in [*TYPES, BFLOAT16]]
    arrays += [np.array(2.5, np.float32), np.zeros((3, 0), np.int64), np.array([7], np.uint8)]
    kinds = {f"x{i}": (helper.np_dtype_to_tensor_dtype(array.dtype), array.shape) for i, array in enumerate(arrays)}
    nodes = [helper.make_node("Identity", [name], [f"y{name}"]) for name in kinds]
    stair("compile", save_model(tmp_path / "copy.onnx", nodes, kinds, [f"y{name}" for name in kinds]))
    for (name, (element, shape)), array in zip(kinds.items(), arrays, strict=True):
        np.save(name, np.array(array, order="F"))
        onnx.save_tensor(helper.make_tensor(name, element, shape, array.ravel()), f"{name}.pb")

    stair("run", "copy.stair", *(f"{name}.npy" for name in kinds), "--device", "emu", "-o", ".", "--format", "pb")
    stair("run", "copy.stair", *(f"{name}.pb" for name in kinds), "--device", "emu", "-o", ".", "--check")
    for i, array in enumerate(arrays):
        tensor, loaded = onnx.load_tensor(f"output_{i}.pb"), np.load(f"output_{i}.npy")
        assert tensor.name == f"yx{i}"
        np.testing.assert_array_equal(numpy_helper.to_array(tensor), array, strict=True)
        np.testing.assert_array_equal(loaded.view(BFLOAT16) if array.dtype == BFLOAT16 else loaded, array, strict=True)


def test_summary_and_stats(stair, difference, tmp_path):
    result = stair("run", difference, *save_arrays(tmp_path, a=A, b=B), "--device", "emu", "--stats", "counts.json")
    assert result.stdout == "y: f32[2, 3] {-5, 2, 3.5, 7, 8, 28}\n"
    assert result.stderr == ""
    (kernel,) = stair.inspect(difference)["variants"][0]["kernels"]
    assert kernel["name"] in json.dumps(json.loads(Path("counts.json").read_text()))


def test_auto_says_what_it_took(stair, difference, tmp_path):
    assert "running on" in stair("run", difference, *save_arrays(tmp_path, a=A, b=B)).stderr


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


BAD_TENSORS = {
    "is empty": b"",
    "truncated: f32[2, 3] needs 24 bytes, but it holds 23": npy_bytes(A)[:-1],
    "is truncated": npy_bytes(A)[:40],
    "version 4": npy_bytes(A).replace(b"NUMPY\x01", b"NUMPY\x04"),
    "header is malformed": npy_bytes(A).replace(b"shape", b"shope"),
    "too large": npy_bytes(A).replace(b"(2, 3), }" + b" " * 18, b"(9999999999, 9999999999), }"),
    "'<c8' is not supported": npy_bytes(A.astype(np.complex64)),
    "'|O' is not supported": npy_bytes(np.array([None])),
    "'structured' is not supported": npy_bytes(np.zeros(2, [("x", "f4")])),
    "zip file": b"PK\x03\x04" + bytes(40),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "neither a .npy file nor": b"1.0, 2.0, 3.0\n",
    "but the file holds 8": onnx.TensorProto(data_type=1, dims=[2, 3], float_data=[1, 2]).SerializeToString(),
    "negative size": onnx.TensorProto(data_type=1, dims=[-2]).SerializeToString(),
    "type 8 is not supported": helper.make_tensor("s", 8, [1], [b"text"]).SerializeToString(),
}


@pytest.mark.parametrize("message", BAD_TENSORS)
def test_bad_tensor(stair, difference, tmp_path, message):
    Path("bad").write_bytes(BAD_TENSORS[message])
    error = stair(
        "run", difference, "bad", *save_arrays(tmp_path, b=B), "--device", "emu", "-o", "out", status=1
    ).stderr
    assert "bad: " in error
    assert message in error
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["a.npy"], "input 'b' is missing; the model takes 2: 'a', 'b'"),
        (["a.npy"] * 3, "3 inputs were given, but the model takes 2"),
        (["a=a.npy", "a=a.npy"], "input 'a' is given twice"),
        (["a.npy", "c=a.npy"], "'c=a.npy' names neither an input nor a file"),
        (["a.npy", "gone.npy"], "cannot open 'gone.npy'"),
        (["a.npy", "."], "Is a directory"),
        (["a.npy", "wide.npy"], "input 'b' has type f64, but the model takes f32"),
        (["a.npy", "flat.npy"], "input 'b' has rank 1"),
        (["a.npy", "turned.npy"], "input 'b' has shape [3, 2], but axis 0 was compiled as 2"),
    ],
)
def test_wrong_inputs(stair, difference, tmp_path, inputs, message):
    save_arrays(tmp_path, a=A, wide=A.astype(np.float64), flat=A.ravel(), turned=A.T)
    assert message in stair("run", difference, *inputs, "--device", "emu", status=1).stderr


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:], "checksum"),
        (lambda data: data[:8] + b"\x02" + data[9:], "from a newer Stair"),
        (lambda data: b"\x08\x0a\x12\x07pytorch" * 9, "`stair compile` makes one"),
    ],
)
def test_damaged_artifact(stair, difference, damage, message):
    Path("bad.stair").write_bytes(damage(difference.read_bytes()))
    for command in (["inspect"], ["run", "--device", "emu"]):
        error = stair(*command, "bad.stair", status=1).stderr
        assert "bad.stair: " in error
        assert message in error


def test_no_code_for_the_device(stair, difference):
    assert "compile the model with --arch sm_75" in stair("run", difference, "--device", "emu:sm_75", status=1).stderr


def test_awkward_names_and_paths_stay_text(stair, tmp_path):
    names = ['a=b "q"\\', "../x\n\x1b[2J", "é/%s%n"]
    model = save_difference(tmp_path / "mon modèle" / "le café.onnx", names=names)
    stair("compile", model)
    description = stair.inspect("le café.stair")
    assert [tensor["name"] for tensor in description["inputs"] + description["outputs"]] == names
    assert "\x1b" not in stair("inspect", "le café.stair").stdout
    a, b = save_arrays(model.parent, **{"k=v": A, "ü b": B})
    np.testing.assert_array_equal(run(stair, "le café.stair", f"{names[1]}={b}", f"{names[0]}={a}"), A - B)


def test_inspect(stair, difference):
    description = stair.inspect(difference)
    assert description["inputs"][1] == {"name": "b", "dtype": "f32", "shape": [2, 3]}
    (variant,) = description["variants"]
    (kernel,) = variant["kernels"]
    assert (variant["arch"], variant["launches"], variant["workspace_bytes"]) == ("sm_80", 1, 0)
    assert kernel["registers"] > 0
    assert any("subtract" in source for source in kernel["sources"])
    table = stair("inspect", difference).stdout
    assert "input   a: f32[2, 3]" in table
    assert kernel["name"] in table


def test_full_standard_output(stair, difference):
    with open("/dev/full", "w") as full:
        result = subprocess.run([stair.path, "inspect", difference], stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 1
    assert b"cannot write to standard output" in result.stderr


def test_c_example(build, difference):
    A.tofile("a.bin")
    B.tofile("b.bin")
    output = subprocess.check_output([build / "bin" / "run_model", difference, "a.bin", "b.bin"], text=True)
    assert output == "y: element 5 of 6 is the largest, 28\n"
