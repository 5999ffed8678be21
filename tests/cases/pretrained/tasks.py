"""Pretrained models from the Hugging Face hub, each with a real input, exported with PyTorch's answers.

A generator is given the tokens that transformers' greedy search chose. If the largest logit at each position is then
the next of those tokens, a greedy search with the compiled model would have chosen the same.
"""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import transformers as hf
from PIL import Image
from torch import Tensor, nn

from tests.cases.pretrained import media
from tests.cases.zoo.architectures import Flat, Network, Tensors
from tests.cases.zoo.export import arrays, write_model
from tests.harness.tensors import write_tensors

WHISPER = "openai/whisper-tiny"


@dataclass
class Task:
    model: nn.Module
    call: Callable[..., Tensors]  # (model, inputs...) -> outputs
    inputs: dict[str, Tensor]
    outputs: list[str]
    facts: dict[str, Any]  # what turns outputs into an answer: `labels`, or the `tokens` chosen and their `text`


def picture(name: str) -> Image.Image:
    return Image.open(media.photograph(name)).convert("RGB")


def labels(net: hf.PreTrainedModel) -> dict[str, Any]:
    return {"labels": [net.config.id2label[i] for i in range(net.config.num_labels)]}


def chosen(tokenizer: hf.PreTrainedTokenizerBase, tokens: Tensor) -> dict[str, Any]:
    return {"tokens": tokens.tolist(), "text": tokenizer.decode(tokens, skip_special_tokens=True)}


def resnet18() -> Task:
    net = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    image = torch.stack([transform(picture(name)) for name in ("chelsea", "coffee")])
    names = timm.data.ImageNetInfo().label_descriptions()
    return Task(net, lambda m, x: (m(x),), {"image": image}, ["logits"], {"labels": names})


def distilbert() -> Task:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net = hf.AutoModelForSequenceClassification.from_pretrained(name)
    reviews = [
        "A warm, funny film that I would gladly see again.",
        "Dull.",
        "The actors try hard, but nothing can save a script this lazy.",
        "Not bad at all.",
    ]
    text = hf.AutoTokenizer.from_pretrained(name)(reviews, padding=True, return_tensors="pt")
    inputs = {key: text[key] for key in ("input_ids", "attention_mask")}
    return Task(net, lambda m, ids, mask: (m(ids, attention_mask=mask).logits,), inputs, ["logits"], labels(net))


def distilgpt2() -> Task:
    name = "distilbert/distilgpt2"
    net, tokenizer = hf.AutoModelForCausalLM.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The days of the week are Monday, Tuesday, Wednesday,", return_tensors="pt")
    ids = net.generate(**prompt, max_new_tokens=8, do_sample=False)
    return Task(
        net,
        lambda m, ids, mask: (m(ids, attention_mask=mask, use_cache=False).logits,),
        {"input_ids": ids[:, :-1], "attention_mask": torch.ones_like(ids[:, :-1])},
        ["logits"],
        chosen(tokenizer, ids[0, prompt.input_ids.shape[1] :]),
    )


def vit() -> Task:
    name = "google/vit-base-patch16-224"
    net = hf.AutoModelForImageClassification.from_pretrained(name)
    pixels = hf.AutoImageProcessor.from_pretrained(name)(picture("coffee"), return_tensors="pt").pixel_values
    return Task(net, lambda m, x: (m(x).logits,), {"pixel_values": pixels}, ["logits"], labels(net))


def hear() -> tuple[hf.WhisperForConditionalGeneration, hf.WhisperProcessor, Tensor]:
    processor = hf.AutoProcessor.from_pretrained(WHISPER)
    features = processor(media.speech(), sampling_rate=media.SAMPLE_RATE, return_tensors="pt").input_features
    return hf.WhisperForConditionalGeneration.from_pretrained(WHISPER), processor, features


def whisper_encoder() -> Task:
    net, _, features = hear()
    return Task(net.model.encoder, lambda m, x: (m(x).last_hidden_state,), {"input_features": features}, ["heard"], {})


def whisper_decoder() -> Task:
    net, processor, features = hear()
    ids = net.generate(features, language="en", task="transcribe", return_dict_in_generate=True).sequences
    prompt_length = 4  # the start, the language, the task, and "no timestamps"
    return Task(
        net,
        lambda m, ids, heard: (m(encoder_outputs=(heard,), decoder_input_ids=ids, use_cache=False).logits,),
        {"input_ids": ids[:, :-1], "heard": net.model.encoder(features).last_hidden_state},
        ["logits"],
        chosen(processor.tokenizer, ids[0, prompt_length:]),
    )


def flan_t5() -> Task:
    name = "google/flan-t5-small"
    # PyTorch's exporter fails on this model with the default, scaled_dot_product_attention.
    net = hf.AutoModelForSeq2SeqLM.from_pretrained(name, attn_implementation="eager")
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    text = tokenizer("Translate English to German: The house is wonderful and very old.", return_tensors="pt")
    ids = net.generate(**text, max_new_tokens=16, do_sample=False)
    return Task(
        net,
        lambda m, ids, mask, decoded: (m(ids, mask, decoded, use_cache=False).logits,),
        {"input_ids": text.input_ids, "attention_mask": text.attention_mask, "decoder_input_ids": ids[:, :-1]},
        ["logits"],
        chosen(tokenizer, ids[0, 1:]),
    )


def detr() -> Task:
    name = "facebook/detr-resnet-50"
    net = hf.AutoModelForObjectDetection.from_pretrained(name)
    size = {"shortest_edge": 256, "longest_edge": 384}
    image = hf.AutoImageProcessor.from_pretrained(name, size=size)(picture("coffee"), return_tensors="pt")

    def detect(m: nn.Module, pixels: Tensor, mask: Tensor) -> Tensors:
        found = m(pixels, mask)
        return found.logits, found.pred_boxes

    inputs = {key: image[key] for key in ("pixel_values", "pixel_mask")}
    return Task(net, detect, inputs, ["logits", "boxes"], labels(net))


@torch.no_grad()
def generate(name: str, folder: Path) -> None:
    task: Task = globals()[name]()
    model, inputs = Flat(task.model, task.call).eval(), tuple(task.inputs.values())
    expected = model(*inputs)
    network = Network(model, lambda _: inputs, {key: {} for key in task.inputs}, task.outputs)
    with warnings.catch_warnings(action="ignore"):
        write_model(network, "dynamo", [inputs], folder / "model.onnx")
    write_tensors(folder / "test_data_set_0", "input", zip(task.inputs, arrays(inputs), strict=True))
    write_tensors(folder / "test_data_set_0", "output", zip(task.outputs, arrays(expected), strict=True))
    (folder / "facts.json").write_text(json.dumps(task.facts))
