"""examples/classify_image.c, on the real model and real photographs."""

import json
import re

import pytest

from tests.examples.models import example_model
from tests.harness.command import Stair
from tests.harness.golden import DEVICE


@pytest.fixture(scope="module")
def classify(stair, build, tmp_path_factory):
    folder, artifact = example_model("resnet18"), tmp_path_factory.mktemp("resnet") / "resnet18.stair"
    stair("compile", folder / "resnet18.onnx", "--precision", "f16", "-o", artifact)

    def call(photo, labels=folder / "labels.txt", status=0):
        return Stair(build / "bin" / "classify_image")(artifact, labels, photo, DEVICE, status=status)

    return call


@pytest.mark.parametrize(("photo", "label"), [("chelsea", "Egyptian cat"), ("coffee", "espresso")])
def test_agrees_with_pytorch(classify, photo, label):
    folder = example_model("resnet18")
    found = re.findall(r"^ *([\d.]+)%  (.*)$", classify(folder / f"{photo}.ppm").stdout, re.MULTILINE)
    labels, chances = (
        (folder / "labels.txt").read_text().splitlines(),
        json.loads((folder / f"{photo}.json").read_text()),
    )
    expected = sorted(zip(chances, labels, strict=True), reverse=True)
    assert len(found) == 5
    assert found[0][1] == expected[0][1] == label
    # The program resizes for itself, so near ties among the unlikely classes may fall either way.
    assert {name for _, name in found} <= {name for _, name in expected[:7]}
    for percent, name in found:
        assert float(percent) == pytest.approx(100 * chances[labels.index(name)], abs=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89PNG\r\n", "not a binary PPM"),
        (b"P6 2 2 65535\n" + bytes(24), "8 bits"),
        (b"P6 99999999999 1 255\n", "not a binary PPM"),
        (b"P6\n# a comment\n2 2\n255\n" + bytes(11), "cut short"),
    ],
)
def test_refuses_a_bad_image(classify, tmp_path, content, message):
    (tmp_path / "photo.ppm").write_bytes(content)
    assert message in classify(tmp_path / "photo.ppm", status=1).stderr
