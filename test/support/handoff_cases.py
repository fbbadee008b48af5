"""Small models for the hand-off. Each function returns (model, args), and may carry its `dynamic_shapes`."""

import torch
from torch import nn


class Stateful(nn.Module):
    """A tied weight, a non-persistent buffer, a mask, mutated state and a mutated input, at a dynamic size."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
        self.layers[2].weight = self.layers[0].weight
        self.register_buffer("scale", torch.arange(8.0)[1::2], persistent=False)
        self.register_buffer("mask", torch.tensor([True, False, False, True]))
        self.register_buffer("order", torch.tensor([3, 1, 0, 2]))
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        x[:, 0] += 1
        y = (self.layers(x) * self.scale)[:, self.order]
        self.total.add_(y.sum(0))
        return {"y": y.masked_fill(self.mask, float("-inf")).softmax(-1), "mean": self.total / x.shape[0]}


def stateful():
    return Stateful().eval(), (torch.randn(3, 4),)


stateful.dynamic_shapes = ({0: torch.export.Dim("batch", min=2, max=64)},)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda v: v * self.weight, lambda v: v - 1, (x,))
        count, y = torch.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * 2 + i), (torch.tensor(0), y))
        total, rows = torch._higher_order_ops.scan(lambda sum, row: (sum + row, sum * row), torch.zeros(4), y)
        return count, total, rows


def branching():
    return Branching().eval(), (torch.randn(3, 4),)


class Sizes(nn.Module):
    def forward(self, x):
        n = x.shape[1]
        first, second = x.chunk(2, dim=0)
        head, tail = x.split([1, n - 1], dim=1)
        ramp = torch.arange(n) * (n**0.5) + n // 2 + n % 3
        return (first * second).reshape(-1) / x.numel(), head + tail, 1 - ramp, max(n * 2, 3), n / 2


def sizes():
    return Sizes(), (torch.randn(2, 5),)


sizes.dynamic_shapes = ({1: torch.export.Dim("n", min=3, max=64)},)


class Odd(nn.Module):
    """Ops that torch-mlir lacks, other dtypes, and names that are no identifiers."""

    def __init__(self):
        super().__init__()
        self.add_module('größe "1"', nn.Conv2d(2, 2, 1).to(memory_format=torch.channels_last))
        self.main = nn.Parameter(torch.randn(4, 3).t())
        self.register_buffer("bytes", torch.tensor([1, 200, 255], dtype=torch.uint8))
        self.register_buffer("half_", torch.randn(4).bfloat16())
        self.register_buffer("empty", torch.zeros(0, 4))

    def forward(self, x, flags):
        y = getattr(self, 'größe "1"')(x[None])[0] @ self.main
        a, b = y.unbind(0)
        windows = (x * 2).as_strided((2, 2), (3, 1), 1)
        b = b.clone()
        b[b > 0] = 5
        squeezed = a[None, :, None].squeeze((0, 2))
        return (
            torch.cat([squeezed - b, self.empty]),
            windows,
            (flags | 4) ^ 1,
            self.bytes.float(),
            self.half_ * 2,
        )


def odd():
    return Odd().eval(), (torch.randn(2, 3, 3), torch.tensor([1, 2, 7]))
