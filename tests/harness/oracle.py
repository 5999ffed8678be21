"""ONNX Runtime as an independent source of expected values."""

from collections.abc import Callable, Mapping
from pathlib import Path
from unittest import SkipTest

import numpy as np

from tests.harness.tensors import Array


def load_oracle(model: Path | bytes) -> Callable[[Mapping[str, Array]], list[Array]]:
    try:
        import onnxruntime as ort
    except ModuleNotFoundError as error:  # a GPU machine may lack it, and can still run most golden tests
        raise SkipTest("onnxruntime is not installed") from error
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Several pitfalls are traps for graph rewrites, and ONNX Runtime's own fall into two of them.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda inputs: [np.asarray(output) for output in session.run(None, dict(inputs))]


def run_oracle(model: Path | bytes, inputs: Mapping[str, Array]) -> list[Array]:
    return load_oracle(model)(inputs)
