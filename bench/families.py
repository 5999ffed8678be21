"""Kernel launches in one run of each torchvision classification family, by kind of schedule."""

from collections import Counter

from bench.session import Session
from bench.table import markdown
from tests.cases.families.cache import FAMILIES, family

KINDS = ["contract", "attention", "reduce", "map"]


def report(session: Session) -> str:
    rows = []
    for name in FAMILIES:
        variant = session.compile(family(name) / "model.onnx", "sm_90", "--precision", "f16").variant
        launches: Counter[str] = Counter()
        for kernel in variant["kernels"]:
            launches[kernel["schedule"].split()[0].partition(".")[0]] += kernel["launches"]
        rows.append([f"`{name}`", variant["launches"], *(launches[kind] for kind in KINDS)])
    return markdown(["Model", "Launches", *(f"`{kind}`" for kind in KINDS)], rows)
