"""Generates text with a language model from Hugging Face, compiled into one artifact for the prompt and every step.

    python examples/generate_text.py "What is the capital of France?" --tokens 20 --check

The key/value cache is the artifact's state: it stays on the device, and each step writes one position of it.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import stair

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):
    """(new tokens, each layer's past keys and values) -> (the last token's logits, the longer keys and values)"""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        cache: Any = transformers.DynamicCache(config=self.network.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.network(input_ids=tokens, past_key_values=cache, logits_to_keep=1).logits
        return logits[:, 0], *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export(network: Any, path: Path) -> None:
    # An example size of 0 or 1 would be taken for a constant.
    with torch.no_grad():
        cache = network(torch.zeros(1, 5, dtype=torch.long), use_cache=True).past_key_values
    past = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
    names = [f"{kind}_{layer}" for layer in range(len(cache.layers)) for kind in ("keys", "values")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Step(network).eval(),
            (torch.zeros(1, 3, dtype=torch.long), past),
            path,
            input_names=["tokens", *(f"past_{name}" for name in names)],
            output_names=["logits", *(f"present_{name}" for name in names)],
            dynamic_shapes=({1: "new"}, [{2: "past"}] * len(past)),
            verbose=False,
        )


def compile_step(path: Path, context: int, **options: Any) -> stair.Model:
    """`context` bounds both the tokens of one call and those before them."""
    dims = {"new": (1, context), "past": (0, context)}
    return stair.compile(path, dims=dims, state={"present_*": "past_*"}, **options)


def generate(session: stair.Session, prompt: Sequence[int], stop: Collection[int] = ()) -> Iterator[int]:
    """Yields the likeliest token, again and again, until it is one of `stop`."""
    tokens = list(prompt)
    while True:
        (logits,) = session(np.array([tokens], np.int64))
        tokens = [int(logits.argmax())]
        yield tokens[0]
        if tokens[0] in stop:
            return


def generate_with_transformers(network: Any, prompt: Sequence[int], count: int) -> list[int]:
    tokens = torch.tensor([prompt])
    result = network.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False)
    return list(result[0, len(prompt) :].tolist())


def encode(tokenizer: Any, text: str) -> list[int]:
    if tokenizer.chat_template is None:
        return list(tokenizer.encode(text))
    messages = [{"role": "user", "content": text}]
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False))


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on huggingface.co, or a folder (%(default)s)")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate (%(default)s)")
    parser.add_argument("--context", type=int, default=1024, help="the room in the cache, in tokens (%(default)s)")
    parser.add_argument("--precision", choices=["f32", "tf32", "f16", "bf16"], default="f32")
    parser.add_argument("--device", default="auto", help="cuda, cuda:N, emu or auto")
    parser.add_argument("--artifact", type=Path, help="keep the compiled model in this file, or load it if it is there")
    parser.add_argument("--check", action="store_true", help="compare the tokens with those of transformers")
    return parser.parse_args(words)


def load_or_compile(network: Any, arguments: argparse.Namespace) -> stair.Model:
    if arguments.artifact and arguments.artifact.exists():
        return stair.load(arguments.artifact, arguments.device)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        print("exporting and compiling", file=sys.stderr)
        export(network, path)
        model = compile_step(
            path, arguments.context, precision=arguments.precision, device=arguments.device, cache=False
        )
    if arguments.artifact:
        model.save(arguments.artifact)
    return model


def main(words: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(words)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    network: Any = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).eval()
    prompt = encode(tokenizer, arguments.prompt)
    if not prompt or len(prompt) + arguments.tokens > arguments.context:
        sys.exit(f"error: the prompt has {len(prompt)} tokens; it needs from 1 to --context less --tokens")
    stop = np.atleast_1d(network.generation_config.eos_token_id).tolist()
    tokens: list[int] = []
    shown = ""
    with load_or_compile(network, arguments) as model, model.session() as session:
        for token in islice(generate(session, prompt, stop), arguments.tokens):
            tokens.append(token)
            # A character may span tokens.
            text = tokenizer.decode(tokens, skip_special_tokens=True).rstrip("\N{REPLACEMENT CHARACTER}")
            print(text[len(shown) :], end="", flush=True)
            shown = text
    print()
    if arguments.check:
        expected = generate_with_transformers(network, prompt, arguments.tokens)
        if tokens != expected:
            sys.exit(f"error: the tokens are {tokens}, but transformers gives {expected}")
        print(f"transformers gives the same {len(tokens)} tokens", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
