"""The Triton kernels that Stair's are held against. Sizes are constants that the tiles divide, so nothing is masked."""

# An annotation changes what Triton compiles, so only constants have one.
# ruff: noqa: ANN001, ANN201
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def product(a_ptr, b_ptr, y_ptr, SIZE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row = tl.program_id(0) * BM + tl.arange(0, BM)
    column = tl.program_id(1) * BN + tl.arange(0, BN)
    inner = tl.arange(0, BK)
    a = a_ptr + row[:, None] * SIZE + inner[None, :]
    b = b_ptr + inner[:, None] * SIZE + column[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(SIZE // BK):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += BK
        b += BK * SIZE
    tl.store(y_ptr + row[:, None] * SIZE + column[None, :], total)


@triton.jit
def product_tma(a_map, b_map, y_ptr, SIZE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(SIZE // BK):
        total = tl.dot(a_map.load([row, step * BK]), b_map.load([step * BK, column]), total)
    tl.store(y_ptr + (row + tl.arange(0, BM))[:, None] * SIZE + column + tl.arange(0, BN)[None, :], total)


@triton.jit
def attend(q, k, v, peak, total, output, HEAD: tl.constexpr):
    """One step of the online softmax, in base 2 and with the scale folded into the exponent's multiply-add."""
    scale: tl.constexpr = 1.4426950408889634 / HEAD**0.5
    score = tl.dot(q, k.T)
    new_peak = tl.maximum(peak, tl.max(score, 1) * scale)
    weight, decay = tl.exp2(score * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
    return new_peak, total * decay + tl.sum(weight, 1), tl.dot(weight.to(v.dtype), v, output * decay[:, None])


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, y_ptr, SIZE: tl.constexpr, HEAD: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    first = tl.program_id(1) * SIZE
    queries = (first + tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    keys = (first + tl.arange(0, BN))[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    q, k, v = tl.load(q_ptr + queries), k_ptr + keys, v_ptr + keys
    peak, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    output = tl.zeros((BM, HEAD), tl.float32)
    for _ in range(SIZE // BN):
        peak, total, output = attend(q, tl.load(k), tl.load(v), peak, total, output, HEAD)
        k += BN * HEAD
        v += BN * HEAD
    tl.store(y_ptr + queries, output / total[:, None])


@triton.jit
def attention_tma(
    q_ptr, k_map, v_map, y_ptr, SIZE: tl.constexpr, HEAD: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    first = tl.program_id(1) * SIZE
    queries = (first + tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    q = tl.load(q_ptr + queries)
    peak, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    output = tl.zeros((BM, HEAD), tl.float32)
    for step in range(SIZE // BN):
        key = first + step * BN
        peak, total, output = attend(q, k_map.load([key, 0]), v_map.load([key, 0]), peak, total, output, HEAD)
    tl.store(y_ptr + queries, output / total[:, None])
