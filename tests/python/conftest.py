import pytest

import stair
from tests.harness.golden import DEVICE
from tests.python.models import QUICK, dense


@pytest.fixture(autouse=True)
def compile_cache(tmp_path, monkeypatch):
    """Each test has a cache of its own."""
    monkeypatch.setenv("STAIR_COMPILE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def dense_artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("dense") / "dense.stair"
    stair.compile(dense(), dims={"batch": (0, 64)}, device=DEVICE, cache=False, **QUICK).save(path)
    return path


@pytest.fixture
def model(dense_artifact):
    with stair.load(dense_artifact, DEVICE) as loaded:
        yield loaded
