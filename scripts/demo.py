"""Compiles a pretrained sentence encoder, embeds sentences with it, and checks the answer against ONNX Runtime."""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

Array = NDArray[Any]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
MAX_ERROR = 1e-2
SENTENCES = [
    "A man is playing a guitar on the street.",
    "A musician performs outdoors for passers-by.",
    "The compiler fuses operators into fast kernels.",
    "Merging operations makes GPU code run more quickly.",
]


def download(file: str) -> Path:
    try:
        return Path(hf_hub_download(REPOSITORY, file))
    except Exception as error:  # the hub's client raises many unrelated types
        sys.exit(f"error: could not download {file} of {REPOSITORY} from huggingface.co: {error}")


def tokenise(sentences: list[str]) -> dict[str, Array]:
    tokenizer = Tokenizer.from_file(str(download("tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    rows = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in rows], np.int64) for name, field in fields.items()}


def stair(program: Path, *arguments: object) -> None:
    words = list(map(str, arguments))
    print("$ stair", shlex.join(words), flush=True)
    start = time.monotonic()
    if subprocess.run([program, *words], check=False).returncode:
        sys.exit(f"error: stair {words[0]} failed")
    print(f"  {time.monotonic() - start:.1f} s\n", flush=True)


def describe(program: Path, artifact: Path) -> None:
    report = json.loads(subprocess.check_output([program, "inspect", artifact, "--json"]))
    for variant in report["variants"]:
        print(f"{artifact.name}: {artifact.stat().st_size / 1e6:.0f} MB; on {variant['arch']}, ", end="")
        print(f"{variant['launches']} launches of {len(variant['kernels'])} kernels\n")


def embed(hidden: Array, mask: Array) -> Array:
    """The model's own recipe: the mean over real tokens, scaled to unit length."""
    total = (hidden * mask[..., None]).sum(1)
    return np.asarray(total / np.linalg.norm(total, axis=1, keepdims=True))


def print_similarities(sentences: list[str], embeddings: Array) -> None:
    print("Cosine similarities, from Stair's kernels:\n")
    print("   " + "".join(f"{i:6}" for i in range(len(sentences))))
    for i, row in enumerate(embeddings @ embeddings.T):
        print(f"{i:3}" + "".join(f"{value:6.2f}" for value in row), "", sentences[i])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--stair", type=Path, required=True, help="the command to use")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the artifact, PTX and cubins")
    parser.add_argument("--arch", help="default: the GPU present, else sm_80")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    model, inputs = download("onnx/model.onnx"), tokenise(args.sentences)
    args.out.mkdir(parents=True, exist_ok=True)
    options = ["--precision", "f16", *(["--arch", args.arch] if args.arch else [])]
    for name, value in inputs.items():
        options += ["--shape", f"{name}={'x'.join(map(str, value.shape))}"]
        np.save(args.out / f"{name}.npy", value)

    artifact = args.out / "minilm.stair"
    stair(args.stair, "compile", model, *options, "-o", artifact)
    describe(args.stair, artifact)
    for form in ("ptx", "cubin"):
        shutil.rmtree(args.out / form, ignore_errors=True)
        stair(args.stair, "compile", model, *options, "--emit", form, "-o", args.out / form)
    files = [f"{name}={args.out / name}.npy" for name in inputs]
    stair(args.stair, "run", artifact, *files, "--device", args.device, "-o", args.out)

    hidden = np.load(args.out / "output_0.npy")
    print_similarities(args.sentences, embed(hidden, inputs["attention_mask"]))
    expected = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)[0]
    error = np.linalg.norm(hidden - expected) / np.linalg.norm(expected)
    passed = bool(error <= MAX_ERROR)
    print(f"\nRelative L2 error against ONNX Runtime in f32: {error:.1e}", end=" ")
    print(f"({'within' if passed else 'FAILED: beyond'} the limit of {MAX_ERROR:.0e})")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
