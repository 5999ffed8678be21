"""Nine real architectures, each at full size and tiny, with seeded random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import transformers as hf
from torch import Tensor, nn
from torchvision import models as tv

Tensors = tuple[Tensor, ...]


@dataclass
class Network:
    model: nn.Module
    sample: Callable[[int], Tensors]  # data set number (0 or 1) -> fresh random inputs
    inputs: dict[str, dict[int, str]]  # name -> {dynamic axis: its name}
    outputs: list[str]


class Flat(nn.Module):
    """Gives a model a tensors-in, tensors-out signature."""

    def __init__(self, net: nn.Module, call: Callable[..., Tensors]) -> None:
        super().__init__()
        self.net, self.call = net, call

    def forward(self, *inputs: Tensor) -> Tensors:
        return self.call(self.net, *inputs)


def images(batch: int, height: int, width: int) -> Tensor:
    """Noise over a coarse pattern: pure noise looks the same to every pooled feature."""
    coarse: Tensor = nn.functional.interpolate(torch.randn(batch, 3, 3, 3), (height, width), mode="bilinear")
    return 0.5 * torch.randn(batch, 3, height, width) + coarse


def classifier(net: nn.Module, side: int) -> Network:
    return Network(
        Flat(net, lambda m, x: (m(x),)), lambda n: (images((1, 3)[n], side, side),), {"image": {0: "batch"}}, ["logits"]
    )


def resnet50(tiny: bool) -> Network:
    if not tiny:
        return classifier(tv.resnet50(), 224)
    net = tv.ResNet(tv.resnet.Bottleneck, [1, 1, 1, 1])  # its widths are fixed: rebuild them
    net.conv1, net.bn1, net.inplanes = nn.Conv2d(3, 16, 7, 2, 3, bias=False), nn.BatchNorm2d(16), 16
    for i, (width, blocks, stride) in enumerate([(8, 2, 1), (16, 2, 2), (32, 1, 2), (64, 1, 2)], 1):
        setattr(net, f"layer{i}", net._make_layer(tv.resnet.Bottleneck, width, blocks, stride))
    net.fc = nn.Linear(256, 100)
    return classifier(net, 64)


def mobilenet_v3(tiny: bool) -> Network:
    if not tiny:
        return classifier(tv.mobilenet_v3_large(), 224)
    blocks, last = tv.mobilenetv3._mobilenet_v3_conf("mobilenet_v3_large", width_mult=0.5)
    return classifier(tv.MobileNetV3(blocks[:8], last // 4, num_classes=100), 64)


def vit_b16(tiny: bool) -> Network:
    net = tv.VisionTransformer(64, 16, 2, 2, 128, 512, num_classes=100) if tiny else tv.vit_b_16()
    return classifier(net, net.image_size)


def bert_base(tiny: bool) -> Network:
    small = {
        "vocab_size": 1000,
        "hidden_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 512,
        "max_position_embeddings": 128,
    }
    config = hf.BertConfig(**(small if tiny else {}))

    def sample(n: int) -> Tensors:
        batch, seq = ((2, 24 if tiny else 128), (3, 19))[n]
        lengths = torch.tensor([seq, seq * 5 // 8, 3][:batch])
        mask = (torch.arange(seq) < lengths[:, None]).long()
        return torch.randint(1, config.vocab_size, mask.shape), mask, torch.randint(2, mask.shape)

    names = ["input_ids", "attention_mask", "token_type_ids"]
    model = Flat(hf.BertModel(config), lambda m, *xs: m(**dict(zip(names, xs, strict=True))).to_tuple())
    return Network(
        model, sample, {name: {0: "batch", 1: "seq"} for name in names}, ["last_hidden_state", "pooler_output"]
    )


def prefill(net: hf.PreTrainedModel, tiny: bool) -> Network:
    shapes = ((1, 24 if tiny else 128), (3, 19))

    def sample(n: int) -> Tensors:  # the second row of data set 1 is padded on the right
        mask = torch.ones(shapes[n], dtype=torch.long)
        mask[1:2, -7:] = 0
        return torch.randint(net.config.vocab_size, mask.shape), mask

    model = Flat(net, lambda m, ids, mask: (m(ids, attention_mask=mask, use_cache=False).logits,))
    axes = {0: "batch", 1: "seq"}
    return Network(model, sample, {"input_ids": axes, "attention_mask": axes}, ["logits"])


def gpt2(tiny: bool) -> Network:
    small = {
        "vocab_size": 1000,
        "n_embd": 128,
        "n_layer": 2,
        "n_head": 2,
        "n_positions": 128,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return prefill(hf.GPT2LMHeadModel(hf.GPT2Config(**(small if tiny else {}))), tiny)


def smollm2(tiny: bool) -> hf.LlamaForCausalLM:
    vocab, width, mlp, layers, heads = (1000, 192, 256, 2, 6) if tiny else (49152, 576, 1536, 30, 9)
    return hf.LlamaForCausalLM(
        hf.LlamaConfig(
            vocab_size=vocab,
            hidden_size=width,
            intermediate_size=mlp,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=heads // 3,
            max_position_embeddings=8192,
            rms_norm_eps=1e-5,
            tie_word_embeddings=True,
            rope_parameters={"rope_type": "default", "rope_theta": 100000.0},
        )
    )


def llama(tiny: bool) -> Network:
    return prefill(smollm2(tiny), tiny)


def llama_decode(tiny: bool) -> Network:
    net = smollm2(tiny)
    config = net.config
    slots = [f"{kind}_{i}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]

    def step(m: nn.Module, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Tensors:
        cache = hf.DynamicCache(config=config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        out = m(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    def sample(n: int) -> Tensors:
        batch, past = ((1, 23 if tiny else 127), (3, 18))[n]
        mask = (torch.arange(past + 1) >= torch.tensor([4, 0, 9][:batch])[:, None]).long()
        shape = (batch, config.num_key_value_heads, past, config.head_dim)
        return (
            torch.randint(config.vocab_size, (batch, 1)),
            mask,
            mask.sum(1, keepdim=True) - 1,
            *(torch.randn(shape) for _ in slots),
        )

    inputs = {
        "input_ids": {0: "batch"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch"},
        **{f"past_{s}": {0: "batch", 2: "past"} for s in slots},
    }
    return Network(Flat(net, step), sample, inputs, ["logits", *(f"present_{s}" for s in slots)])


def whisper_encoder(tiny: bool) -> Network:
    small = {
        "d_model": 128,
        "encoder_layers": 2,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 256,
        "max_source_positions": 50,
    }
    config = hf.WhisperConfig(**(small if tiny else {}))  # the defaults are whisper-tiny
    net = hf.models.whisper.modeling_whisper.WhisperEncoder(config)
    return Network(
        Flat(net, lambda m, x: (m(x).last_hidden_state,)),
        lambda n: (torch.randn((1, 3)[n], 80, 2 * config.max_source_positions),),
        {"input_features": {0: "batch"}},
        ["last_hidden_state"],
    )


class UNet(nn.Module):
    """Three levels; goes up once by ConvTranspose and once by Resize, with a bilinear side head."""

    def __init__(self, c: int) -> None:
        super().__init__()

        def block(cin: int, cout: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(cin, cout, 3, stride, 1),
                nn.GroupNorm(c // 2, cout),
                nn.SiLU(),
                nn.Conv2d(cout, cout, 3, 1, 1),
                nn.GroupNorm(c // 2, cout),
                nn.SiLU(),
            )

        self.down0, self.down1, self.down2 = block(3, c), block(c, 2 * c, 2), block(2 * c, 4 * c, 2)
        self.widen = nn.ConvTranspose2d(4 * c, 2 * c, 4, 2, 1)
        self.up1, self.up0 = block(4 * c, 2 * c), block(3 * c, c)
        self.head, self.side = nn.Conv2d(c, 3, 1), nn.Conv2d(2 * c, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        double = partial(nn.functional.interpolate, scale_factor=2.0)
        skip0 = self.down0(x)
        skip1 = self.down1(skip0)
        mid = self.up1(torch.cat([self.widen(self.down2(skip1)), skip1], 1))
        top = self.up0(torch.cat([double(mid, mode="nearest"), skip0], 1))
        output: Tensor = self.head(top) + double(self.side(mid), mode="bilinear")
        return output


def unet(tiny: bool) -> Network:
    shapes = ((1, 32, 32) if tiny else (1, 256, 256), (3, 24, 40))
    return Network(
        Flat(UNet(8 if tiny else 64), lambda m, x: (m(x),)),
        lambda n: (images(*shapes[n]),),
        {"image": {0: "batch", 2: "height", 3: "width"}},
        ["output"],
    )


@torch.no_grad()
def randomise(network: Network) -> None:
    """Makes every parameter matter while keeping activations near unit scale."""
    for name, p in network.model.named_parameters():
        owner = network.model.get_submodule(name.rpartition(".")[0])
        if p.ndim == 1 and name.endswith("bias"):
            p.normal_(0, 0.1)
        elif p.ndim == 1:  # a norm's scale; small at the end of a ResNet branch, or depth is chaotic
            p.uniform_(0.7, 1.3).mul_(0.25 if ".bn3." in name else 1)
        else:
            fan_in = len(p) if isinstance(owner, hf.pytorch_utils.Conv1D) else p[0].numel()
            p.normal_(0, fan_in**-0.5)
    norms = [m for m in network.model.modules() if isinstance(m, nn.BatchNorm2d)]
    if norms:  # measure the running statistics on random inputs, then perturb them
        for norm in norms:
            norm.train().momentum = None
        network.model(torch.cat([network.sample(0)[0] for _ in range(16)]))
        for norm in norms:
            assert norm.running_var is not None
            assert norm.running_mean is not None
            norm.eval()
            norm.running_var.mul_(torch.empty_like(norm.weight).uniform_(0.8, 1.25))
            norm.running_mean.add_(0.05 * norm.running_var.sqrt() * torch.randn_like(norm.weight))
