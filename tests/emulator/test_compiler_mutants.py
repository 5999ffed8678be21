"""The emulator fails Stair's own kernels when they have been broken on purpose."""

from functools import partial

import numpy as np
import pytest

from tests.calibration.driver import emulator
from tests.cases.model import ask_oracle, op, write
from tests.compiler.launcher import Launcher
from tests.emulator.models import attention
from tests.emulator.mutations import DATA, ORDERING
from tests.golden.test_convolution import CONVOLUTIONS, maker
from tests.golden.test_gemm import product
from tests.harness.tensors import relative_l2


def rows(kind, shape, **attributes):
    return ask_oracle([op(kind, ["x"], "y", **attributes)], {"x": np.random.default_rng(0).random(shape, np.float32)})


# Ragged, so that guards matter, and deep enough to go round a ring of stages.
MATMUL = partial(product, (197, 1096), (1096, 136), weights="")
CONVOLUTION = partial(maker(*CONVOLUTIONS["same"]), np.float32)
COPIES = {"no_barrier", "no_copy_wait", "late_copy_wait", "no_copy_commit"}
WGMMA = {"no_wgmma_wait", "no_wgmma_commit", "no_wgmma_fence", "flipped_swizzle"}
MBARRIERS = {"no_mbarrier_wait", "no_mbarrier_arrival", "flipped_parity"}
# The model, the architecture, the settings, and mutations that must apply.
KERNELS = {
    "fma": (
        partial(MATMUL, np.float32),
        "sm_80",
        ["contract.loop=fma", "contract.splits=1"],
        COPIES | {"unguarded_copy"},
    ),
    "mma": (
        partial(MATMUL, np.float16),
        "sm_80",
        ["contract.loop=mma", "contract.splits=1"],
        COPIES | {"no_transpose"},
    ),
    "split": (
        partial(MATMUL, np.float16),
        "sm_80",
        ["contract.loop=mma", "contract.splits=2"],
        {"no_release", "no_acquire"},
    ),
    "wgmma": (partial(MATMUL, np.float16), "sm_90", ["contract.loop=wgmma", "contract.splits=1"], WGMMA | MBARRIERS),
    "wgmma_convolution": (CONVOLUTION, "sm_90", ["contract.loop=wgmma"], WGMMA | {"no_proxy_fence"}),
    "attention_mma": (partial(attention, 64, np.float16), "sm_80", [], COPIES | {"no_transpose"}),
    "attention_wgmma": (partial(attention, 64, np.float16), "sm_90", [], WGMMA),
    "softmax": (partial(rows, "Softmax", (5, 4099)), "sm_80", [], {"no_barrier"}),
    "transpose": (partial(rows, "Transpose", (197, 131)), "sm_80", [], set()),
}
# With TMA alone the only proxy fence follows mbarrier.init, where Triton's kernels have none.
HARMLESS = {("wgmma", "no_proxy_fence")}


def outcome(folder, arch, case):
    driver = emulator()
    with driver.context(arch=arch, check=1):
        try:
            (result,) = Launcher(driver.library, folder).run(arch, list(case.inputs.values()))
        except AssertionError:
            report = driver.library.stair_emu_last_fault().decode()
            assert ", thread (" in report or "uninitialised" in report, report
            return "reported"
    return "right" if relative_l2(result, case.outputs[0][1]) < 2e-3 else "wrong"


@pytest.mark.parametrize("name", KERNELS)
def test_mutants_fail(stair, tmp_path, name):
    make_case, arch, settings, required = KERNELS[name]
    case, folder = make_case(), tmp_path / "ptx"
    options = [word for setting in settings for word in ("--set", setting)]
    options += ["--precision", "f16"] if name == "wgmma_convolution" else []
    stair("compile", write(case, tmp_path) / "model.onnx", "--arch", arch, *options, "--emit", "ptx", "-o", folder)
    assert outcome(folder, arch, case) == "right"

    sources, results = {path: path.read_text() for path in folder.rglob("*.ptx")}, {}
    for kind, mutation in (ORDERING | DATA).items():
        if any(map(mutation.sites, sources.values())) and (name, kind) not in HARMLESS:
            for path, ptx in sources.items():
                path.write_text(mutation.everywhere(ptx))
            results[kind] = outcome(folder, arch, case)
    assert results
    assert required <= set(results)
    for kind, result in results.items():
        assert result == "reported" or (result == "wrong" and kind in DATA), kind
