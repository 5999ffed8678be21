"""Stair as an `onnx.backend.base.Backend`. The module itself serves as one, for ONNX's test runner."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import stair
from stair._device import examine

MOST_VARIANTS = 8


class BackendRep(base.BackendRep):
    """ONNX's interface gives shapes, and the inputs that set them, only with a run. So a run compiles for them."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        given = {tensor.name for tensor in model.graph.initializer} | set(options.get("bind") or ())
        self._input_names = [value.name for value in model.graph.input if value.name not in given]
        self._result: Any = base.namedtupledict("Outputs", [value.name for value in model.graph.output])
        # Each with the inputs that became constants in it, the latest used last.
        self._variants: OrderedDict[stair.Model, dict[str, Any]] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a sequence in the model's order, or a dict by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._input_names):
                raise stair.InputError(f"the model takes {len(self._input_names)} inputs, but {len(values)} were given")
            inputs = dict(zip(self._input_names, values, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        if unknown := arrays.keys() - set(self._input_names):
            raise stair.InputError(f"the model has no input '{min(unknown)}' without an initializer")
        with self._lock:
            model = next((model for model in self._variants if self._fits(model, arrays)), None)
            model = model or self._compile(arrays)
            self._variants.move_to_end(model)
            bound = self._variants[model]
        return self._result(*model.run({name: arrays[name] for name in arrays if name not in bound}))  # type: ignore[no-any-return]

    def _fits(self, model: stair.Model, arrays: Mapping[str, Any]) -> bool:
        def fits(port: stair.TensorInfo, shape: tuple[int, ...]) -> bool:
            return len(shape) == len(port.shape) and all(
                isinstance(size, str) or size == given for size, given in zip(port.shape, shape, strict=True)
            )

        return all(
            name in arrays and np.array_equal(arrays[name], value) for name, value in self._variants[model].items()
        ) and all(fits(port, arrays[port.name].shape) for port in model.inputs if port.name in arrays)

    def _compile(self, arrays: Mapping[str, Any]) -> stair.Model:
        model = stair.compile(self._model, arrays, **self._options)
        kept = {port.name for port in model.inputs}
        self._variants[model] = {name: value.copy() for name, value in arrays.items() if name not in kept}
        if len(self._variants) > MOST_VARIANTS:
            self._variants.popitem(last=False)
        return model


def _device_name(device: str) -> str:
    """ONNX's CPU is the emulator, and its CUDA a GPU."""
    return "emu" if device.upper() == "CPU" else device.lower()


class Backend(base.Backend):
    """Keywords are those of `stair.compile`, beside the `rtol` and `atol` that ONNX's runner may pass."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            examine(_device_name(device))
        except stair.Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        examine(_device_name(device))
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(model, {"device": _device_name(device), **options})

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each of the node's inputs that is not left out. `opset_version` is a keyword."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
