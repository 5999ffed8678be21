"""The `stair` commands in the manual's `sh` blocks work as they are written, on a small model."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.cli.models import FLOAT, save_model

ROOT = Path(__file__).parents[2]


def commands_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("stair ")]


@pytest.fixture(autouse=True)
def _the_files_that_the_manual_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x, w = random.normal(size=(1, 16)).astype(np.float32), random.normal(size=(16, 16)).astype(np.float32)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["product"]), helper.make_node("Relu", ["product"], ["y"])]
    save_model(Path("golden_folder/model.onnx"), nodes, {"x": (FLOAT, ["batch", 16])}, ["y"], {"w": w})
    for name in ("model.onnx", "net.onnx"):
        shutil.copy("golden_folder/model.onnx", name)
    np.save("input.npy", x)
    data = Path("golden_folder/test_data_set_0")
    data.mkdir()
    for name, array in [("input_0.pb", x), ("output_0.pb", np.maximum(x @ w, 0))]:
        (data / name).write_bytes(numpy_helper.from_array(array).SerializeToString())


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md", "docs/inspect.md", "docs/linking.md"])
def test_commands(stair, page):
    commands = commands_of(page)
    assert commands
    for words in commands:
        # Tuning alone refuses to work without a GPU.
        stair(*words, *["--rehearse", "--device", "emu"] * (words[0] == "tune"))
        for flag in {"-o", "--html", "--depfile"} & set(words):
            assert Path(words[words.index(flag) + 1]).exists()
