"""The same model and options give the same bytes, and the same artifact and inputs the same bits.

Where STAIR_OTHER_BUILD names a build by another C compiler, the second compilation is that one's.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.cases.zoo.cache import NAMES, Export
from tests.harness.command import Stair
from tests.harness.golden import DATA_SET, MAX_ERROR, compile_model, precision_options
from tests.harness.tensors import assert_equal, assert_near, read_tensors

SETTINGS = [("sm_80", "f16"), ("sm_90", "bf16"), ("sm_80", "f32"), ("sm_90", "tf32")]


@pytest.mark.parametrize("name", [*NAMES[::2], *(pytest.param(name, marks=pytest.mark.full) for name in NAMES[1::2])])
def test_same_bytes(stair, build, compile_for, tmp_path, name):
    arch, precision = SETTINGS[NAMES.index(name) % len(SETTINGS)]
    folder, options = Export(name).folder(), precision_options(precision)
    first = compile_for(arch, folder / "model.onnx", *options)
    other = Stair(Path(os.environ.get("STAIR_OTHER_BUILD", build)) / "bin" / "stair")
    # From a copy, since where the model lies must not matter either.
    copy = shutil.copytree(folder, tmp_path / "elsewhere") / "model.onnx"
    second = compile_model(other, copy, tmp_path / "second.stair", "--arch", arch, *options)
    identical = first.path.read_bytes() == second.path.read_bytes()
    assert identical

    outputs = first.run(folder / DATA_SET)
    assert_near(outputs, read_tensors(folder / DATA_SET, "output"), MAX_ERROR[precision])
    assert_equal(second.run(folder / DATA_SET, check=False), outputs)
