"""One C function, compiled by clang for the host and for NVPTX, gives the same answers."""

import ctypes
import os
import subprocess

import numpy as np
import pytest

from tests.calibration.driver import emulator

SOURCE = """
typedef unsigned long long u64;
typedef unsigned u32;
#define APART __attribute__((noinline)) static
struct pair { u32 small; u64 large; };
static const short table[7] = {3, -1, 4, -1, 5, -9, 2};

APART struct pair split(struct pair p, unsigned char by) {
    return (struct pair){p.large >> (by & 31), p.small * p.large};
}
APART void bump(u32 *anywhere, u32 by) { *anywhere += by; }
APART u32 collatz(u64 n) {
    u32 steps = 0;
    for (; n > 1 && steps < 60; steps++)
        n = n & 1 ? 3 * n + 1 : n / 2;
    return steps;
}
APART u64 twice(u64 n) { return collatz(n % 1000) * 100 + collatz(n >> 54); }

static u64 compute(u64 a, u64 b, u32 *outside) {
    u32 x = a, y = b, local[9];
    switch (a >> 20 & 15) {
    case 0: return (unsigned __int128)a * b + ((unsigned __int128)b << 64 | a) >> (x & 127);
    case 1: return (long long)a / (long long)(b >> 40 | 1) + a % (b >> 13 | 1);
    case 2: return (int)x / (short)(y | 1) + (u64)(x % 7) + (unsigned short)x / ((unsigned char)y | 1);
    case 3: return __builtin_popcountll(a) | __builtin_clz(x | 1) << 8 | __builtin_ctzll(b | 1ULL << 63) << 16;
    case 4: return __builtin_bswap64(a) ^ __builtin_bitreverse32(y) ^ __builtin_rotateleft64(b, x);
    case 5: return (u64)(signed char)x * (short)y + __builtin_rotateright32(x, y);
    case 6: return table[x % 7] * table[y % 7];
    case 7: {
        struct pair p = split((struct pair){x, b}, y);
        return p.small + p.large;
    }
    case 8:
        for (int i = 0; i < 9; i++)
            local[i] = x * i;
        bump(y & 1 ? outside : &local[y % 9], 77);
        return local[x % 9] + *outside;
    case 9: return twice(b);
    case 10: return (long long)((double)(long long)a / 3 + (float)y);
    case 11: return __builtin_elementwise_add_sat((int)x, (int)y) + __builtin_elementwise_sub_sat(a, b);
    case 12: return (int)(__builtin_floorf((float)(int)x / 777) + __builtin_sqrtf(y) + (float)(_Float16)(int)(y % 999));
    default: return (long long)a < (long long)b ? a >> (y & 63) : (long long)a >> (y & 63);
    }
}

#ifdef __NVPTX__
__attribute__((nvptx_kernel)) void entry(u64 *rows) {
    int i = __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x();
    rows[3 * i] = compute(rows[3 * i], rows[3 * i + 1], (u32 *)&rows[3 * i + 2]);
}
#else
void entry(u64 *rows, int count) {
    for (int i = 0; i < count; i++)
        rows[3 * i] = compute(rows[3 * i], rows[3 * i + 1], (u32 *)&rows[3 * i + 2]);
}
#endif
"""
BLOCKS, THREADS = 10, 100
ROWS = np.random.default_rng(0).integers(0, 2**64, (BLOCKS * THREADS, 3), np.uint64)


def clang(*options):
    command = ["clang-22", "-xc", "-", "-w", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", *options]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.run(command, input=SOURCE, stdout=subprocess.PIPE, text=True, env=environment, check=True).stdout


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    library, rows = tmp_path_factory.mktemp("host") / "entry.so", ROWS.copy()
    clang("-O1", "-shared", "-fPIC", "-o", library, "-lm")
    ctypes.CDLL(str(library)).entry(ctypes.c_void_p(rows.ctypes.data), len(rows))
    return rows


@pytest.mark.parametrize(
    ("arch", "version", "level"), [("sm_75", 80, 2), ("sm_80", 80, 0), ("sm_90a", 80, 2), ("sm_120", 87, 3)]
)
def test_same_as_the_host(expected, arch, version, level):
    target = ["--target=nvptx64-nvidia-cuda", f"-march={arch}", f"--cuda-feature=+ptx{version}"]
    ptx = clang(*target, f"-O{level}", "-S", "-o", "-")
    assert all(word in ptx for word in ("brx.idx", "call", ".local"))
    driver = emulator()
    with driver.context(arch=arch, check=1):
        rows = driver.upload(ROWS)
        driver.launch(driver.function(ptx, "entry"), [BLOCKS], [THREADS], [rows])
        np.testing.assert_array_equal(driver.download(rows, ROWS.size, np.uint64).reshape(ROWS.shape), expected)
