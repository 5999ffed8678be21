"""Reads another library's tensor through DLPack, and offers Stair's own the same way."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stair._driver import Driver
from stair._dtypes import DType, of_dlpack
from stair._errors import InputError

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
# DLPack names the legacy default stream as CUDA's own handle does, and keeps -1 for "do not wait".
LEGACY_STREAM, NO_STREAM = 1, -1
# What precedes the DLTensor in a DLManagedTensorVersioned, whose flags come last.
VERSIONED_HEADER_BYTES, READ_ONLY, PADDED = 32, 1, 4


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


# Prototypes of our own, since those of ctypes.pythonapi are shared with every other package.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: Any) -> tuple[DLTensor, int]:
    """The tensor inside a capsule, and its flags."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return DLTensor.from_address(address), 0
    if name != b"dltensor_versioned" or c_int32.from_address(address).value != 1:
        raise InputError("a tensor's __dlpack__ gave a capsule that is used up, or of a version after 1")
    address += VERSIONED_HEADER_BYTES
    return DLTensor.from_address(address), c_uint64.from_address(address - ctypes.sizeof(c_uint64)).value


@dataclass
class View:
    """Memory with a shape, which NumPy takes as unsigned integers. It keeps `owner` alive."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None if dense and row-major
    owner: object
    is_read_only: bool = False

    @property
    def __array_interface__(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"<u{self.dtype.bytes_for(())}"}
        return {"version": 3, "data": (self.address, False), **layout}


def borrow(value: Any, stream: int | None) -> View:
    """The capsule is left unconsumed, so that its own destructor hands the memory back when the view goes."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    dtype, shape = of_dlpack(tensor.code, tensor.bits, tensor.lanes), tuple(tensor.shape[: tensor.ndim])
    strides, dense = None, 1
    for axis in reversed(range(tensor.ndim if tensor.strides and 0 not in shape else 0)):
        if shape[axis] > 1 and tensor.strides[axis] != dense:
            strides = tuple(stride * dtype.bits // 8 for stride in tensor.strides[: tensor.ndim])
        dense *= shape[axis]
    if dtype.bits < 8 and (strides or flags & PADDED):
        raise InputError(f"a DLPack tensor of {dtype.name} must be dense and packed")
    return View((tensor.data or 0) + tensor.byte_offset, dtype, shape, strides, capsule, bool(flags & READ_ONLY))


class Tensor:
    """A result whose inputs came from a library that has no `from_dlpack`. Any DLPack consumer takes it."""

    def __init__(self, view: View, driver: Driver | None, stream: int) -> None:
        self._view, self._driver, self._stream = view, driver, stream or LEGACY_STREAM

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> str:
        return self._view.dtype.name

    def __repr__(self) -> str:
        return f"<stair.Tensor {self.dtype}{list(self.shape)} on the {'device' if self._driver else 'host'}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return (CUDA, self._driver.ordinal) if self._driver else (CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a stair.Tensor is only lent in place")
        if self._driver and stream != NO_STREAM and (stream or LEGACY_STREAM) != self._stream:
            self._driver.order(self._stream, stream or LEGACY_STREAM)
        # NumPy makes the capsule, since its deleter is C that any thread may call at any time, as one in ctypes is not.
        # It never reads the elements.
        array: NDArray[Any] = np.asarray(self._view)
        try:
            capsule = array.__dlpack__(max_version=max_version)
        except TypeError:
            capsule = array.__dlpack__()
        tensor, _ = _open(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code, tensor.bits = self._view.dtype.dlpack_code, self._view.dtype.bits
        return capsule
