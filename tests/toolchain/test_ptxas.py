"""Golden tests under the ptxas and libdevice of CUDA 12.9 and of CUDA 13, each from NVIDIA's wheels."""

import sysconfig
from pathlib import Path

import pytest

from tests.cases.zoo.cache import Export
from tests.harness.golden import DATA_SET, MAX_ERROR, compile_model
from tests.harness.tensors import assert_near, read_tensors

WHEELS = Path(sysconfig.get_path("purelib"), "nvidia")


@pytest.mark.parametrize(("folder", "version"), [("cuda_nvcc", "12.9"), ("cu13", "13.")])
def test_a_network(stair, tmp_path, monkeypatch, folder, version):
    for name, value in {"STAIR_TOOLKITS": str(WHEELS / folder), "STAIR_PTXAS": "", "STAIR_LIBDEVICE": ""}.items():
        monkeypatch.setenv(name, value)
    assert f"{WHEELS / folder}/bin/ptxas, version {version}" in stair("doctor").stdout
    case = Export("bert_base").folder()
    options = ["--arch", "sm_80,sm_90,sm_120", "--precision", "f16"]
    compiled = compile_model(stair, case / "model.onnx", tmp_path / "model.stair", *options)
    for variant in stair.inspect(compiled.path)["variants"]:
        assert all(kernel["cubin_bytes"] and kernel["registers"] for kernel in variant["kernels"])
        outputs = compiled.run(case / DATA_SET, f"emu:{variant['arch']}")
        assert_near(outputs, read_tensors(case / DATA_SET, "output"), MAX_ERROR["f16"])
    # A cubin notes the release that made it.
    assert f"release {version}".encode() in compiled.path.read_bytes()
