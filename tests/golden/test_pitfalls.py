"""Every pitfall is right on both main architectures, optimised and not."""

import pytest

from tests.cases.pitfalls import PITFALLS
from tests.harness.golden import MAIN_ARCHITECTURES


@pytest.mark.parametrize("options", [[], ["-O0"]], ids=["optimised", "O0"])
@pytest.mark.parametrize("arch", MAIN_ARCHITECTURES)
@pytest.mark.parametrize("name", PITFALLS)
def test_pitfall(check_case, name, arch, options):
    check_case(PITFALLS[name](), arch, *options)
