"""Compiles a model once and compares it with ONNX Runtime on several sets of inputs."""

import onnx

from tests.harness.oracle import load_oracle
from tests.harness.tensors import assert_close, write_tensors


def parse(text, constants=None, opset=20):
    """A model from the graph in ONNX's own text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, n) for n, v in (constants or {}).items())
    return model


class Agreement:
    def __init__(self, compile_for, folder):
        self.compile_for, self.folder = compile_for, folder

    def compile(self, model, *options, arch="sm_80"):
        onnx.save(model, self.folder / "model.onnx")
        return self.compile_for(arch, self.folder / "model.onnx", *options)

    def run(self, compiled, inputs):
        write_tensors(self.folder / "data", "input", inputs.items())
        return compiled.run(self.folder / "data")

    def __call__(self, model, input_sets, *options, arch="sm_80", compare=assert_close):
        compiled, oracle = self.compile(model, *options, arch=arch), load_oracle(model.SerializeToString())
        for inputs in input_sets:
            compare(self.run(compiled, inputs), oracle(inputs))
        return compiled
