"""PyTorch programs whose sizes come from values, or from arithmetic on ranges, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stair
from tests.python.torch_support import OPTIONS, PLACE, assert_close, random


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, k):
        return self.function(x, k)


def frames(x, k):
    count = k.sum().item()
    return torch.arange(count), x[:1, :1].expand(count, 2) + torch.ones(2 * count).view(count, 2)


def parts(x, k):
    first, _ = k.tolist()
    return x[first:], x[:, :-first], x.topk(first).values, F.pad(x, (first, 1)), x.narrow(0, first, 2)


PROGRAMS = {
    "frames": frames,
    "parts": parts,
    "repeats": lambda x, k: (x[:2].repeat_interleave(k, 0), k.bincount()),
    "zeros": lambda x, k: (torch.zeros(k.tolist()) + x.sum(),),
}


@pytest.mark.parametrize(
    "name", ["frames", *(pytest.param(name, marks=pytest.mark.full) for name in list(PROGRAMS)[1:])]
)
def test_sizes_from_values(name):
    module, x = Apply(PROGRAMS[name]), random(6, 5)
    with stair.compile(
        module, (x, torch.tensor([2, 3], device=PLACE)), dims={"data_size": (0, 32)}, **OPTIONS
    ) as model:
        for k in (torch.tensor([1, 9], device=PLACE), torch.tensor([4, 0], device=PLACE)):
            assert_close(model(x, k), module(x, k))


@pytest.mark.parametrize(
    ("mode", "scale"),
    [
        ("bilinear", 1.7),
        pytest.param("nearest", 0.29, marks=pytest.mark.full),
        pytest.param("bicubic", 2.3, marks=pytest.mark.full),
    ],
)
def test_any_factor_resizes_a_range(mode, scale):
    module = Apply(lambda x, _: (F.interpolate(x, scale_factor=scale, mode=mode),))
    with stair.compile(module, (random(1, 2, 10, 12), 0), dims={"x.2": (8, 32), "x.3": (8, 400)}, **OPTIONS) as model:
        for x in (random(1, 2, 10, 100), random(1, 2, 31, 300)):
            torch.testing.assert_close(model(x, 0), module(x, 0), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2.3, "mode": "bicubic"},
        {"size": (5, 2777), "mode": "bilinear"},
        {"size": (1, 2777), "mode": "bilinear", "align_corners": True},
        {"scale_factor": 0.7, "mode": "bilinear", "antialias": True},
    ],
    ids=["factor", "size", "corners", "antialias"],
)
def test_a_wide_image_is_sampled_where_pytorch_samples_it(options):
    module, x = Apply(lambda x, _: (F.interpolate(x, **options),)), random(1, 1, 4, 3840)
    with stair.compile(module, (x, 0), **OPTIONS) as model:
        torch.testing.assert_close(model(x, 0), module(x.cpu(), 0), atol=1e-5, rtol=0, check_device=False)
