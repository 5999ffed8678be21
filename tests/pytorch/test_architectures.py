"""Small configurations of architectures from torchvision, timm and transformers import, and match PyTorch."""

import warnings

import pytest

from tests.frontend.tool import import_model
from tests.harness.tensors import assert_near

TEXT = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
GROUPED = TEXT | {"num_key_value_heads": 1, "use_cache": False}
SMALL_VIT = {"img_size": 32, "embed_dim": 32, "depth": 1, "num_heads": 2}
STAGES = {"img_size": 32, "embed_dim": 8, "depths": (2, 1), "num_heads": (1, 2), "window_size": 4}
# name: (library, settings)
ARCHITECTURES = {
    "shufflenet_v2_x0_5": ("torchvision", {}),
    "squeezenet1_1": ("torchvision", {}),
    "lraspp_mobilenet_v3_large": ("torchvision", {"weights_backbone": None}),
    "SwinTransformer": (
        "torchvision",
        {"patch_size": [4, 4], "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": [3, 3]},
    ),
    "test_convnext": ("timm", {}),
    "test_efficientnet_evos": ("timm", {}),
    "test_nfnet": ("timm", {}),
    "test_mambaout": ("timm", {}),
    "swinv2_tiny_window8_256": ("timm", STAGES),
    "eva02_tiny_patch14_224": ("timm", SMALL_VIT | {"img_size": 28}),
    "xcit_nano_12_p16_224": ("timm", SMALL_VIT),
    "beit_base_patch16_224": ("timm", SMALL_VIT),
    "T5EncoderModel": ("transformers", {"vocab_size": 50, "d_model": 32, "d_ff": 48, "num_layers": 1, "num_heads": 2}),
    "RobertaModel": ("transformers", TEXT),
    "DebertaV2Model": (
        "transformers",
        TEXT | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["c2p", "p2c"]},
    ),
    "ModernBertModel": ("transformers", TEXT | {"num_hidden_layers": 2, "pad_token_id": 0, "local_attention": 4}),
    "CLIPTextModel": ("transformers", TEXT),
    "BloomModel": (
        "transformers",
        {"vocab_size": 50, "hidden_size": 32, "n_layer": 1, "n_head": 2, "use_cache": False},
    ),
    "Gemma2ForCausalLM": ("transformers", GROUPED | {"head_dim": 16, "sliding_window": 4}),
    "Qwen3ForCausalLM": ("transformers", GROUPED | {"head_dim": 16}),
    "MixtralModel": ("transformers", GROUPED | {"num_local_experts": 4, "experts_implementation": "batched_mm"}),
    "MambaModel": ("transformers", {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "use_cache": False}),
}


def build(name):
    """The model and its inputs. Each library takes seconds to import, so the default run imports none."""
    import torch

    library, settings = ARCHITECTURES[name]
    torch.manual_seed(0)
    if library == "transformers":
        import transformers

        kind = getattr(transformers, name)
        return kind(kind.config_class(**settings)), torch.randint(1, 50, (2, 9))
    if library == "timm":
        import timm

        model = timm.create_model(name, **settings)
    else:
        from torchvision import models

        model = getattr(models, name)(**settings) if name[0].isupper() else models.get_model(name, **settings)
    return model, torch.randn(2, 3, settings.get("img_size", 32), settings.get("img_size", 32))


@pytest.mark.full
@pytest.mark.parametrize("decomposes", [False, True], ids=["saved", "decomposed"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(tmp_path, name, decomposes):
    import torch
    from torch.utils._pytree import tree_leaves

    with warnings.catch_warnings(action="ignore"):
        model, x = build(name)
        expected = [output.detach().numpy() for output in tree_leaves(model.eval()(x))]
        program = torch.export.export(model, (x,))
        torch.export.save(program.run_decompositions() if decomposes else program, tmp_path / "model.pt2")
    assert_near(import_model(tmp_path / "model.pt2", [x.numpy()]).outputs, expected, 1e-4)
