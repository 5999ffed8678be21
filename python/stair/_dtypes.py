"""The element types, under the names and numbers that Stair, NumPy, PyTorch and DLPack give them."""

import importlib
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stair._errors import InputError


@dataclass(frozen=True, eq=False)
class DType:
    number: int  # stair_dtype
    name: str
    python_name: str  # in NumPy, ml_dtypes and PyTorch alike
    dlpack_code: int
    bits: int

    def bytes_for(self, shape: tuple[int, ...]) -> int:
        return -(-math.prod(shape) * self.bits // 8)


DTYPES = [
    DType(1, "f32", "float32", 2, 32),
    DType(2, "u8", "uint8", 1, 8),
    DType(3, "i8", "int8", 0, 8),
    DType(4, "u16", "uint16", 1, 16),
    DType(5, "i16", "int16", 0, 16),
    DType(6, "i32", "int32", 0, 32),
    DType(7, "i64", "int64", 0, 64),
    DType(9, "bool", "bool", 6, 8),
    DType(10, "f16", "float16", 2, 16),
    DType(11, "f64", "float64", 2, 64),
    DType(12, "u32", "uint32", 1, 32),
    DType(13, "u64", "uint64", 1, 64),
    DType(16, "bf16", "bfloat16", 4, 16),
    DType(17, "f8e4m3fn", "float8_e4m3fn", 10, 8),
    DType(18, "f8e4m3fnuz", "float8_e4m3fnuz", 11, 8),
    DType(19, "f8e5m2", "float8_e5m2", 12, 8),
    DType(20, "f8e5m2fnuz", "float8_e5m2fnuz", 13, 8),
    DType(21, "u4", "uint4", 1, 4),
    DType(22, "i4", "int4", 0, 4),
    DType(23, "f4e2m1", "float4_e2m1fn", 17, 4),
    DType(24, "f8e8m0", "float8_e8m0fnu", 14, 8),
    DType(25, "u2", "uint2", 1, 2),
    DType(26, "i2", "int2", 0, 2),
]
BY_NAME = {dtype.name: dtype for dtype in DTYPES}


@cache
def of_python(foreign: Any) -> DType:
    """From a NumPy or PyTorch type."""
    for dtype in DTYPES:
        if dtype.python_name == str(foreign).removeprefix("torch."):
            return dtype
    raise InputError(f"Stair has no element type {foreign}")


@cache
def of_dlpack(code: int, bits: int, lanes: int) -> DType:
    for dtype in DTYPES:
        if (dtype.dlpack_code, dtype.bits, 1) == (code, bits, lanes):
            return dtype
    raise InputError(f"Stair has no element type for DLPack's code {code} with {bits} bits and {lanes} lanes")


@cache
def to_numpy(dtype: DType) -> "np.dtype[Any]":
    if dtype.python_name in np.sctypeDict:
        return np.dtype(dtype.python_name)
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), dtype.python_name)
        return np.dtype(scalar)
    except (AttributeError, ImportError):
        raise InputError(
            f"NumPy has no {dtype.python_name}; `pip install ml_dtypes`, or pass PyTorch tensors"
        ) from None


def pack(array: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """ml_dtypes gives each element a byte. Stair, as ONNX does, shares a byte between them, low bits first."""
    codes = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(codes, bitorder="little")


def unpack(packed: NDArray[np.uint8], dtype: DType, shape: tuple[int, ...]) -> NDArray[Any]:
    codes = np.unpackbits(packed, count=math.prod(shape) * dtype.bits, bitorder="little").reshape(-1, dtype.bits)
    return np.packbits(codes, axis=1, bitorder="little").view(to_numpy(dtype)).reshape(shape)
