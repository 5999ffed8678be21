"""Loads Stair and Triton, each with its own LLVM, in the order given, and then has both generate code."""

import ctypes
import sys


def use_stair():
    import stair

    return stair.compile("dense.sir", cache=False).describe()["variants"][0]["kernels"][0]["cubin_bytes"]


def use_triton():
    import torch  # noqa: F401
    from triton._C import libtriton

    # The worst case: its symbols are there for any later library to bind to.
    ctypes.CDLL(libtriton.__file__, ctypes.RTLD_GLOBAL)
    libtriton.llvm.init_targets()
    source = "define ptx_kernel void @nothing() {\n ret void\n}"
    return ".entry nothing" in libtriton.llvm.translate_to_asm(
        source, "nvptx64-nvidia-cuda", "sm_80", "", [], True, False
    )


for name in sys.argv[1:] * 2:
    assert {"stair": use_stair, "triton": use_triton}[name]()
