"""A small array library over the driver API, written from dlpack.h, to stand in for CuPy where there is no GPU.

Its work is asynchronous, and the emulator runs a stream only when something waits for it. So a missing wait shows.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from functools import cache
from types import SimpleNamespace

import numpy as np

from tests.calibration.driver import device_under_test

CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
NON_BLOCKING, LEGACY_STREAM = 1, 1
Deleter = ctypes.CFUNCTYPE(None, c_void_p)
driver = cache(device_under_test)
state = SimpleNamespace(stream=LEGACY_STREAM, lent=[])
cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=state.stream))


class Described(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (("tensor", Described), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", Described),
    )


def python_function(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
open_capsule = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)


def new_stream():
    return driver().create("cuStreamCreate", NON_BLOCKING).value


def wait(waiting, stream):
    event = driver().create("cuEventCreate", 0)
    driver().cuEventRecord(event, c_void_p(stream))
    driver().cuStreamWaitEvent(c_void_p(waiting), event, 0)
    driver().cuEventDestroy_v2(event)


class Array:
    """`like` is a NumPy array with the same type, shape and strides. Without `max_version` it is an old producer."""

    is_versioned = True

    def __init__(self, base, offset, like, owner=None):
        self.base, self.offset, self.like, self.owner, self.stream = base, offset, like, owner, state.stream

    @classmethod
    def of(cls, array, view=lambda array: array):
        """`view(array)` over a copy of `array` that is still on its way, on the current stream."""
        array = np.array(array, order="C")
        staged, base = (
            driver().upload(array.reshape(-1) if array.size else np.zeros(1)),
            driver().allocate(array.nbytes or 1),
        )
        driver().cuCtxSynchronize()
        driver().cuMemcpyDtoDAsync_v2(base, staged, c_size_t(array.nbytes), c_void_p(state.stream))
        return cls(base.value, view(array).ctypes.data - array.ctypes.data, view(array))

    def get(self):
        """Waits for the array's own stream alone."""
        host = np.empty(self.like.shape, self.like.dtype)
        if host.size:
            arguments = c_void_p(host.ctypes.data), c_uint64(self.base + self.offset), c_size_t(host.nbytes)
            driver().cuMemcpyDtoHAsync_v2(*arguments, c_void_p(self.stream))
        driver().cuStreamSynchronize(c_void_p(self.stream))
        return host

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **more):
        if more and not self.is_versioned:
            raise TypeError("unexpected keyword")
        assert stream not in (0, None), "DLPack forbids 0 as ambiguous"
        if stream != self.stream:
            wait(stream, self.stream)
        like, sizes = self.like, c_int64 * self.like.ndim
        shape, strides = sizes(*like.shape), sizes(*(stride // like.itemsize for stride in like.strides))
        kind = CODES[like.dtype.kind], 8 * like.itemsize, 1
        tensor = Described(self.base, self.__dlpack_device__(), like.ndim, *kind, shape, strides, self.offset)
        managed = Versioned((1, 0), tensor=tensor, flags=not like.flags.writeable) if more else Managed(tensor)
        state.lent.append((managed, shape, strides))
        return new_capsule(ctypes.addressof(managed), b"dltensor_versioned" if more else b"dltensor", None)


class OldArray(Array):
    is_versioned = False


def from_dlpack(source):
    assert source.__dlpack_device__() == (2, 0)
    capsule = source.__dlpack__(stream=state.stream)
    tensor = Managed.from_address(open_capsule(capsule, b"dltensor")).tensor
    assert tuple(tensor.device) == (2, 0)
    (kind,) = (kind for kind, code in CODES.items() if code == tensor.code)
    like = np.empty(tensor.shape[: tensor.ndim], f"{kind}{tensor.bits // 8}")
    return Array(tensor.data, tensor.byte_offset, like, capsule)
