"""The manual's excerpts and links are current."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def unnumbered(line):
    return re.sub(r"%\d+", "%", line.strip())


@pytest.mark.parametrize("level", ["graph", "loop", "tile", "thread"])
def test_architecture_excerpts(stair, tmp_path, level):
    section = (ROOT / "docs/architecture.md").read_text().split(f"### {level}\n")[1].split("\n##")[0]
    quoted = [unnumbered(line) for block in section.split("```")[1::2] for line in block.strip().splitlines()]
    stair("compile", ROOT / "examples/dense.sir", "--arch", "sm_90", "--emit", level, "-o", tmp_path / "level.sir")
    emitted = map(unnumbered, (tmp_path / "level.sir").read_text().splitlines())
    assert quoted
    assert [line for line in quoted if line != "..." and line not in emitted] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
