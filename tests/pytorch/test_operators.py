"""Operators give what PyTorch eager gives, in programs as saved and after `run_decompositions()`."""

import pytest

from tests.frontend.tool import import_model
from tests.harness.golden import compile_model
from tests.harness.tensors import read_tensors
from tests.pytorch.cases import COMPILED, EVALUATED
from tests.pytorch.programs import DECOMPOSED, SAVED, Program

# PyTorch's decomposition of this does not truncate the ends first, as eager does.
ONLY_AS_SAVED = "torch.linspace(0.5, 7.5, 4, dtype=i.dtype), "


def program_of(name, text, form):
    return Program(name, text if form == SAVED else text.replace(ONLY_AS_SAVED, ""), form)


def programs(groups, quick):
    """Every group in both forms, with all but the `quick` ones kept for the long run."""
    every = [program_of(name, text, form) for name, text in groups.items() for form in (SAVED, DECOMPOSED)]
    return [pytest.param(p, id=str(p), marks=[] if quick(p) else pytest.mark.full) for p in every]


@pytest.mark.parametrize("program", programs(EVALUATED, lambda p: p.form == SAVED or p.name == "aliasing"))
def test_graph(program):
    for data_set in program.data_sets():
        program.check(import_model(program.model(), read_tensors(data_set, "input")).outputs, data_set)


QUICK_KERNELS = {"aliasing", "recurrent", "data_dependent"}


@pytest.mark.parametrize(
    "program", programs(EVALUATED | COMPILED, lambda p: p.form == SAVED and p.name in QUICK_KERNELS)
)
def test_kernels(stair, tmp_path, program):
    compiled = compile_model(stair, program.model(), tmp_path / "model.stair", "--set", "codegen.cubin=0")
    for data_set in program.data_sets():
        program.check(compiled.run(data_set), data_set)
