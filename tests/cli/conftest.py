import pytest

from tests.cli.models import save_difference


@pytest.fixture(scope="session")
def difference(stair, tmp_path_factory):
    """An artifact for y = a - b on f32[2, 3]."""
    folder = tmp_path_factory.mktemp("difference")
    stair("compile", save_difference(folder / "model.onnx"), "--arch", "sm_80", "-o", folder / "model.stair")
    return folder / "model.stair"


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
