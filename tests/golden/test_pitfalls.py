"""Every pitfall is right on both main architectures, optimised and not."""

import pytest

from tests.cases.pitfalls import PITFALLS

# The naive lowering is the same on every architecture.
BUILDS = ["sm_80", "sm_90", "sm_80 -O0", pytest.param("sm_90 -O0", marks=pytest.mark.full)]


@pytest.mark.parametrize("options", BUILDS)
@pytest.mark.parametrize("name", PITFALLS)
def test_pitfall(check_case, name, options):
    check_case(PITFALLS[name](), *options.split())
