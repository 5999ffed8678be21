"""Runs a compiled model through libstair, in place on PyTorch's tensors and on its current stream."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tests.harness.command import build_folder

DTYPES = {torch.float32: 1, torch.int32: 6, torch.int64: 7, torch.bool: 9, torch.float16: 10, torch.bfloat16: 16}


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(build_folder() / "lib" / "libstair.so"))
    loaded.stair_last_error.restype = c_char_p
    loaded.stair_model_output.restype = loaded.stair_model_input.restype = c_void_p
    return loaded


def call(name: str, *arguments: Any) -> None:
    if getattr(library(), name)(*arguments):
        raise RuntimeError(f"{name}: {library().stair_last_error().decode()}")


def create(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


@cache
def open_device(name: str) -> c_void_p:
    return create("stair_device_create", name.encode(), 0)


class Executor:
    """A model with its own copy of the weights, bound to inputs and outputs. It lasts as long as the process."""

    def __init__(self, device: str, artifact: Path, inputs: Sequence[Tensor]) -> None:
        self.model = create("stair_model_load", open_device(device), bytes(artifact))
        self.handle = create("stair_executor_create", self.model)
        self.inputs = [tensor.contiguous() for tensor in inputs]
        self.place = self.inputs[0].device
        on_device = self.place.type == "cuda"
        for i, tensor in enumerate(self.inputs):
            shape, data = (c_int64 * tensor.ndim)(*tensor.shape), c_void_p(tensor.data_ptr())
            call("stair_executor_set_input", self.handle, i, DTYPES[tensor.dtype], tensor.ndim, shape, data, on_device)
        self.outputs = [self.allocate_output(i) for i in range(library().stair_model_output_count(self.model))]
        for i, tensor in enumerate(self.outputs):
            data, size = c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes)
            call("stair_executor_set_output", self.handle, i, data, size, on_device)
        if on_device:
            call("stair_executor_set_stream", self.handle, c_void_p(torch.cuda.current_stream().cuda_stream))
        call("stair_executor_prepare", self.handle)

    def allocate_output(self, index: int) -> Tensor:
        info, shape = c_void_p(library().stair_model_output(self.model, c_int(index))), POINTER(c_int64)()
        call("stair_executor_output_shape", self.handle, index, byref(shape), None)
        (dtype,) = (dtype for dtype, number in DTYPES.items() if number == library().stair_tensor_dtype(info))
        return torch.empty(shape[: library().stair_tensor_rank(info)], dtype=dtype, device=self.place)

    def __call__(self) -> list[Tensor]:
        call("stair_executor_run", self.handle)
        return self.outputs
