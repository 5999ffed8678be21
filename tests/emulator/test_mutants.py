"""The emulator fails every calibration kernel that has been broken on purpose."""

import pytest

from tests.calibration.cases import case_names, cases_folder
from tests.calibration.driver import emulator
from tests.calibration.runner import run_case
from tests.emulator.mutations import DATA, NUMBERS, ORDERING, TENSOR_FENCES, outcome_of, with_tensor_fences

# Its guard only keeps several warps from storing the same values.
HARMLESS = {("sm90_tma_window_load_1d", "unguarded_store")}
# Only reads come before this kernel's fence.
HARMLESS |= {(f"sm100_pair_{dtype}_m256_a_stored", "no_proxy_fence") for dtype in ("f16", "e4m3")}
SOURCES = {name: (cases_folder() / name / "kernel.ptx").read_text() for name in case_names()}
MUTANTS = [
    (name, kind)
    for name, ptx in SOURCES.items()
    for kind, mutation in (ORDERING | DATA | NUMBERS).items()
    if mutation.sites(ptx) and (name, kind) not in HARMLESS
]


def outcome(name, ptx, **settings):
    """Blackwell's kernels are held to the strict level, so they get the fences that they lack."""
    if name.startswith("sm100") and "strict" not in settings:
        ptx, settings = with_tensor_fences(ptx), {**settings, "strict": 1}
    return outcome_of(lambda: run_case(emulator(), cases_folder() / name, ptx, **settings))


@pytest.mark.parametrize(("name", "kind"), MUTANTS)
def test_mutant_fails(name, kind):
    result = outcome(name, (ORDERING | DATA | NUMBERS)[kind].everywhere(SOURCES[name]), check=1)
    assert result == "reported" or (result == "wrong" and kind not in ORDERING)


@pytest.mark.parametrize("name", [name for name in SOURCES if name.startswith("sm100")])
def test_the_strict_level_asks_for_both_tensor_fences(name):
    fenced = with_tensor_fences(SOURCES[name])
    assert outcome(name, fenced, check=1, strict=1) == "right"
    for side, mutation in TENSOR_FENCES.items():
        assert outcome(name, mutation.everywhere(fenced), check=1, strict=1) == "reported", side


def test_every_mutation_applies_somewhere():
    """Only Stair's own kernels hand data from block to block."""
    assert {kind for _, kind in MUTANTS} == {*ORDERING, *DATA, *NUMBERS} - {"no_release", "no_acquire"}


QUICK = ["sm80_softmax_f32", "sm80_matmul_f16_rr_64x64x64", "sm90_matmul_specialised_f16_rc_64x128x64"]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in SOURCES]
)
def test_one_checked_run_finds_what_any_order_shows(name):
    """Triton synchronises more than it must, so a single change is harmful only if some order gives a wrong answer."""
    for mutation in ORDERING.values():
        for ptx in mutation.one_at_a_time(SOURCES[name]):
            if outcome(name, ptx, check=1) != "reported":
                assert {outcome(name, ptx, seed=seed) for seed in range(8)} == {"right"}
