"""Makes the README's picture of the page: python -m tests.page.screenshot"""

import io
import tempfile
from pathlib import Path

from PIL import Image

from tests.cases.zoo.cache import Export
from tests.harness.command import ROOT, Stair, build_folder
from tests.page.browser import chromium


def take(stair, browser, folder, output):
    artifact, path = folder / "bert.stair", folder / "bert.html"
    model = Export("bert_base", "dynamic").folder() / "model.onnx"
    options = ["--arch", "sm_90", "--precision", "f16", "--dim", "batch=8", "--dim", "seq=64"]
    stair("compile", model, *options, "-o", artifact)
    stair("inspect", artifact, "--html", path)
    page = browser.new_page(viewport={"width": 1360, "height": 760})
    page.goto(path.as_uri())
    page.locator("#graph .attention").first.click()
    Image.open(io.BytesIO(page.screenshot())).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        output, optimize=True
    )
    page.close()


if __name__ == "__main__":
    with chromium() as opened, tempfile.TemporaryDirectory() as scratch:
        take(Stair(build_folder() / "bin/stair"), opened, Path(scratch), ROOT / "docs/inspect.png")
