"""examples/generate_text.py gives the tokens that transformers does."""

import os
from itertools import islice

import pytest

import stair
from tests.harness.golden import DEVICE


@pytest.fixture(scope="module")
def example():
    from examples import generate_text  # PyTorch takes seconds to import

    return generate_text


def save_tiny_llama(folder):
    """With random weights, large enough that each token depends on those before, and a word for each token."""
    import tokenizers
    import torch
    import transformers as hf

    torch.manual_seed(0)
    config = hf.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        eos_token_id=None,
    )
    hf.LlamaForCausalLM(config).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(256)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def test_a_tiny_llama(example, tmp_path, capsys):
    save_tiny_llama(tmp_path)
    prompt, artifact = list(range(3, 23)), tmp_path / "model.stair"
    options = ["--model", str(tmp_path), "--device", DEVICE, "--context", "128", "--artifact", str(artifact), "--check"]
    assert example.main([" ".join(f"w{token}" for token in prompt), "--tokens", "100", *options]) == 0
    shown = capsys.readouterr()
    assert "transformers gives the same 100 tokens" in shown.err
    tokens = [int(word[1:]) for word in shown.out.split()]
    assert len(tokens) == 100
    assert len(set(tokens)) > 50

    with stair.load(artifact, DEVICE) as model, model.session() as session:
        description = model.describe()
        assert [state["capacity"] for state in description["states"]] == [256] * 4
        decoding, *others = description["variants"][0]["arms"]
        assert decoding["range"] == "new = 1"
        assert decoding["launches"] < min(arm["launches"] for arm in others)
        # A prompt may come in parts.
        session([prompt[:7]])
        assert list(islice(example.generate(session, prompt[7:]), 5)) == tokens[:5]


@pytest.mark.full
def test_the_pretrained_model(example, capsys):
    """STAIR_LANGUAGE_MODEL may name a folder that holds it, for a machine with no network."""
    model = os.environ.get("STAIR_LANGUAGE_MODEL")
    if not model and os.environ.get("HF_HUB_OFFLINE") == "1":
        pytest.skip("there is no network, and STAIR_LANGUAGE_MODEL is not set")
    options = ["--model", model or example.DEFAULT_MODEL, "--device", DEVICE, "--check"]
    assert example.main(["What is the capital of France?", "--tokens", "8", *options]) == 0
    shown = capsys.readouterr()
    assert "transformers gives the same" in shown.err
    assert "Paris" in shown.out
