"""The emulator fails CUTLASS's kernels when a wait, a barrier or a multicast mask is damaged."""

from functools import partial

import pytest

from tests.calibration import cutlass_convolution
from tests.calibration.cutlass_gemm import kernel_ptx
from tests.calibration.cutlass_runner import QUICK, run_looping
from tests.calibration.driver import emulator
from tests.calibration.test_cutlass import every_kernel
from tests.emulator.mutations import CLUSTER, DATA, ORDERING, TENSOR_ORDERING, applicable, outcome_of

# CUTLASS's own kernels for pairs have an init with no fence, so only the strict level asks for one.
FORGIVEN = {("two_sm", "no_init_fence"), ("convolution", "no_init_fence")}
FORGIVEN |= {("one_sm", "release_to_self")}  # Only the unused pipeline of the dynamic scheduler maps an address.
# Its blocks take one tile each, so only the release follows their loads. Only the strict level asks for a wait there.
FORGIVEN |= {("convolution", "no_tensor_load_wait")}


def outcome(config, ptx, **settings):
    return outcome_of(lambda: run_looping(config, ptx, **settings))


@every_kernel
def test_mutants_fail(config):
    ptx = kernel_ptx(config)
    for kind, mutation in applicable(ptx, config.cluster != (1, 1)).items():
        for seed in range(3) if (config.schedule, kind) not in FORGIVEN else ():
            result = outcome(config, mutation.everywhere(ptx), check=1, seed=seed)
            assert result == "reported" or (result == "wrong" and kind in DATA), (kind, seed)


@pytest.mark.full
def test_mutants_of_the_convolution_fail():
    ptx = (cutlass_convolution.compiled() / "kernel.ptx").read_text()
    mutations = applicable(ptx, clustered=True)
    assert mutations.keys() >= {"no_tensor_allocation", "no_tensor_commit", "no_mbarrier_wait", "no_release_to_peer"}
    for kind, mutation in mutations.items():
        for seed in range(3) if ("convolution", kind) not in FORGIVEN else ():
            run = partial(cutlass_convolution.run_convolution, emulator(), "same", mutation.everywhere(ptx))
            result = outcome_of(partial(run, check=1, seed=seed, sms=2))
            assert result == "reported" or (result == "wrong" and kind in DATA), (kind, seed)


def test_every_mutation_applies_somewhere():
    kinds = {kind for config in QUICK for kind in applicable(kernel_ptx(config), config.cluster != (1, 1))}
    assert kinds >= {*ORDERING, *CLUSTER} - {"no_release", "no_acquire", *TENSOR_ORDERING}


@every_kernel
def test_one_checked_run_finds_what_any_order_shows(config):
    """A few of CUTLASS's waits and fences are implied by the next, or serve an operand that these kernels lack."""
    ptx = kernel_ptx(config)
    for kind, mutation in applicable(ptx, config.cluster != (1, 1)).items():
        for mutant in mutation.one_at_a_time(ptx) if kind not in DATA else []:
            if outcome(config, mutant, check=1) != "reported":
                assert {outcome(config, mutant, seed=seed) for seed in range(4)} == {"right"}, kind
