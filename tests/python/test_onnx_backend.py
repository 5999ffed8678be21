"""`stair.onnx_backend` under ONNX's own runner, on a sample; tests/conformance runs every case through the command."""

import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import stair
from tests.harness.command import ROOT
from tests.harness.tensors import assert_equal
from tests.python.models import QUICK, dense, dense_case, parse

STEP = 25


def test_onnx_runner(monkeypatch):
    monkeypatch.setattr(
        stair.onnx_backend,
        "prepare",
        lambda *given, **more: stair.onnx_backend.Backend.prepare(*given, **more, **QUICK),
    )
    lines = (ROOT / "tests/conformance/passing.txt").read_text().splitlines()
    names = [line.split()[0].rpartition("/")[2] for line in lines if line and not line.startswith("#")][::STEP]
    with warnings.catch_warnings(action="ignore"):
        cases = onnx.backend.test.BackendTest(stair.onnx_backend, __name__).tests
    result = unittest.TestResult()
    unittest.TestSuite(cases(f"test_{name.removeprefix('test_')}_cpu") for name in names).run(result)
    assert [f"{case}: {text}" for case, text in result.errors + result.failures + result.skipped] == []
    assert result.testsRun == len(names) > 40


def test_shapes_and_shape_inputs_may_change_between_runs(monkeypatch):
    compiles, compile_model = [], stair.compile
    monkeypatch.setattr(stair, "compile", lambda *given, **more: compiles.append(1) or compile_model(*given, **more))
    model = parse("(float[n] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")
    prepared = stair.onnx_backend.prepare(model, **QUICK)
    for shape in [(2, 3), (3, 2), (4, 2)] * 2:
        x = np.random.default_rng().random(shape, np.float32)
        assert_equal(prepared.run([x.reshape(-1), np.array(shape)]), [x])
    assert len(compiles) == 3


def test_names_and_errors():
    (x, scale), expected = dense_case(2)
    prepared = stair.onnx_backend.prepare(dense(), **QUICK)
    assert_equal([prepared.run({"scale": scale, "x": x})["best"]], expected[1:])
    for inputs, words in ([x], "takes 2 inputs"), ({"x": x}, "'scale' has not been given"), ({"z": x}, "no input 'z'"):
        with pytest.raises(stair.InputError, match=words):
            prepared.run(inputs)
    assert stair.onnx_backend.supports_device("CPU")
    assert not stair.onnx_backend.supports_device("CUDA:99")


def test_one_node():
    x, top = np.arange(4, dtype=np.float32), np.float32(2)
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_equal(stair.onnx_backend.run_node(node, [x, top], opset_version=13, **QUICK), [np.minimum(x, top)])
