"""The backward ops that torch has no rule for, through `core-aten`, against autograd."""

import pytest
import torch
from gradients import assert_matches_autograd
from torch import nn
from torch.nn import functional as F

OF_SUMS = {"rtol": 1e-4, "atol": 1e-4}
"""Each gradient is a sum of hundreds of terms, taken in another order."""


class Loss(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.gain = function, nn.Parameter(torch.randn(1, 4, 1, 1))

    def forward(self, x):
        y = self.function(x * self.gain + x.flip(2) * self.gain.flip(1))
        return (y.flatten() * torch.arange(y.numel()).cos()).sum()


def volume(x):
    return x.unflatten(1, (1, 4))


def attend(x):
    mask = x[:, :1, :, :1].detach().expand(-1, -1, -1, x.shape[2]).mT.sin()
    causal = F.scaled_dot_product_attention(x, x[:, :2].cos(), x[:, 2:], is_causal=True, enable_gqa=True)
    return causal + F.scaled_dot_product_attention(x, x.sin(), x, mask, scale=0.3)


def bags(x, mode):
    indices, offsets = torch.tensor([1, 2, 4, 2, 0, 2]), torch.tensor([0, 3, 3, 5])
    weights = x[1, 0, 0] if mode == "sum" else None
    return F.embedding_bag(indices, x[0, 0], offsets, mode=mode, per_sample_weights=weights, padding_idx=4)


CASES = {
    "nearest": lambda x: F.interpolate(x, scale_factor=2) + F.interpolate(x, scale_factor=1.7).sum(),
    "nearest-exact": lambda x: F.interpolate(x, scale_factor=3, mode="nearest-exact"),
    "linear": lambda x: F.interpolate(x[:, 0], scale_factor=1.1, mode="linear"),
    "bilinear": lambda x: F.interpolate(x, (4, 9), mode="bilinear", align_corners=True),
    "trilinear": lambda x: F.interpolate(volume(x), scale_factor=1.5, mode="trilinear"),
    "bicubic": lambda x: F.interpolate(x, (7, 3), mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, (2, 3), mode="bicubic", antialias=True),
    "adaptive max pooling": lambda x: F.adaptive_max_pool2d(x, (2, 3)),
    "max pooling of volumes": lambda x: F.max_pool3d(volume(x), 2, 1),
    "adaptive average of volumes": lambda x: F.adaptive_avg_pool3d(volume(x), (3, 2, 4)),
    "average of volumes": lambda x: F.avg_pool3d(volume(x), 3, 2, 1, True, count_include_pad=False),
    "average with padding": lambda x: F.avg_pool3d(volume(x), (2, 3, 3), 2, 1, True),
    "replication": lambda x: F.pad(x, (2, -1, 0, 3), "replicate"),
    "shrinking": lambda x: F.hardshrink(x) + F.softshrink(x),
    "masked scatter": lambda x: x.masked_scatter(x > 0, x.sin()),
    "weight norm": lambda x: torch._weight_norm(x, x.amax((1, 2, 3), True), 0),
    "distances": lambda x: torch.cdist(x, x.sin(), 3) + torch.cdist(x, x.cos(), 1),
    "attention": attend,
    "pairwise distances": lambda x: F.pdist(x[0, :, 0]),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True) * x,
    "frozen batch norm": lambda x: F.batch_norm(x, torch.zeros(4), torch.ones(4), x[0, :, 0, 0]),
    "bilinear layer": lambda x: F.bilinear(x[0, 0, :, :5], x[1, 1], x[0]),
    "take": lambda x: x.take(torch.tensor([3, -1, 3, 40])),
    "bags": lambda x: torch.cat([bags(x, mode) for mode in ("sum", "mean", "max")]),
    "sampling": lambda x: torch.cat(
        [
            F.grid_sample(x, x[..., 4:].sin() * 2.5, mode, padding, mode == "bicubic")
            for mode in ("bilinear", "nearest", "bicubic")
            for padding in ("zeros", "border", "reflection")
        ]
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_static(name):
    assert_matches_autograd(
        lambda: Loss(CASES[name]), [(torch.randn(2, 4, 5, 6),)], "core-aten", tolerances=OF_SUMS
    )


@pytest.mark.parametrize("name", ["adaptive max pooling", "replication", "attention"])
def test_dynamic(name):
    calls = [(torch.randn(batch, 4, height, 6),) for batch, height in ((2, 5), (1, 8))]
    shapes = [{0: "batch", 2: "2 <= height <= 64"}]
    assert_matches_autograd(
        lambda: Loss(CASES[name]), calls, "core-aten", tolerances=OF_SUMS, dynamic_shapes=shapes
    )
