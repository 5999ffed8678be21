"""The variations on each pitfall are right, optimised and not."""

import pytest

from tests.cases.neighbours import NEIGHBOURS


@pytest.mark.parametrize("options", [["sm_90"], ["sm_80", "-O0"]], ids=["optimised", "O0"])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_neighbour(check_case, name, options):
    check_case(NEIGHBOURS[name](), *options)
