"""Small models that between them use every part of the .pt2 format.

Each case returns (model, args, kwargs, dynamic_shapes, other calls).
"""

import collections

import torch
from eager import assert_same
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

Pair = collections.namedtuple("Pair", "first second")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="exported_cases.Pair")


@torch.library.custom_op("cases::shift_", mutates_args=["x", "others"])
def shift_(x: torch.Tensor, others: list[torch.Tensor], by: float = 2.0, scale: int = 1) -> torch.Tensor:
    x.add_(by * scale)
    others[0].mul_(3)
    return x * 2


@shift_.register_fake
def _(x, others, by=2.0, scale=1):
    return torch.empty_like(x)


class Stateful(nn.Module):
    """Tied weights, views of one storage, and state of every kind."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 4, bias=False)
        self.head.weight = self.embed.weight
        table = torch.randn(4, 6)
        self.register_buffer("table", table)
        self.register_buffer("corner", table[1:3, 2:].t())
        self.register_buffer("steps", torch.zeros(()), persistent=False)
        self.register_buffer("nothing", torch.zeros(0, 3))
        self.scale = torch.tensor([1.0, 2, 3, 4], dtype=torch.bfloat16)

    def forward(self, x):
        self.steps += 1
        x.mul_(0.5)
        y = self.head(self.norm(self.embed(x))) * self.scale + torch.tensor([4.0, 3, 2, 1])
        return y @ self.corner + self.steps + self.table.sum() + self.nothing.sum()


class Constants(nn.Module):
    def forward(self, x, index, mode, *, gain):
        masked = x.masked_fill(x > 0, float("-inf")).clamp(min=-1e30) + torch.full((2,), float("nan")).isnan()
        picked = x[:, index].to(torch.float64, memory_format=torch.contiguous_format)
        values, places = x.max(dim=0)
        wide = torch.zeros(2, dtype=torch.int16, device="cpu", layout=torch.strided)
        parts = (x * (1 + 2j)).split(1)
        rounded = torch.div(x, gain, rounding_mode=mode)
        return Pair(masked, {"picked": picked, 3: None, "count": 2}), [
            values,
            places,
            wide,
            parts[1],
            rounded,
        ]


class Sizes(nn.Module):
    def forward(self, x, y, n):
        if y.shape[0] % 2:
            raise NotImplementedError
        flat = x.reshape(x.shape[0] * 2, 2)[: y.shape[0] // 2]
        return flat + n, y[y > 0].sum(), x.shape[0] / 2, torch.sym_max(x.shape[0], 7)


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.left(x).relu(), lambda x: self.right(x), (x,))
        _, y = while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sin()), (torch.tensor(0), y))
        last, rows = scan(lambda total, row: (total + row, total * row), torch.ones(3), x)
        with torch.autocast("cpu", torch.bfloat16):
            half = self.left(rows)
        with torch.no_grad():
            return y, last, map_rows(lambda row: row.cos(), rows), half


class CustomWrites(nn.Module):
    def forward(self, x, y):
        z = x.clone()
        first = shift_(z[1:], [y], scale=3)
        return first, shift_(y, [z.t()[:1]], 0.5), z


def stateful():
    return Stateful().train(), (torch.randn(3, 4),), {}, None, []


def constants():
    return Constants(), (torch.randn(2, 2), torch.tensor([1, 0, 1]), "floor"), {"gain": 0.3}, None, []


def sizes():
    shapes = {"x": {0: Dim.DYNAMIC(max=50)}, "y": {0: Dim.DYNAMIC}, "n": Dim.DYNAMIC}
    other = (torch.randn(21, 4), torch.randn(10), 7)
    return Sizes(), (torch.randn(9, 4), torch.randn(6), 3), {}, shapes, [other]


def flow():
    return Flow(), (torch.rand(2, 3),), {}, None, [(-torch.rand(2, 3),)]


def custom_writes():
    return CustomWrites(), (torch.randn(3, 4), torch.randn(4)), {}, None, []


CASES = [stateful, constants, sizes, flow, custom_writes]


def fresh(case):
    torch.manual_seed(0)
    return case()


def exported(case, strict=False):
    model, args, kwargs, shapes, _ = fresh(case)
    return torch.export.export(model, args, kwargs, dynamic_shapes=shapes, strict=strict)


def assert_runs_like_eager(case, module):
    """Outputs and inputs, over two calls with the example and then the other calls."""
    model, example, kwargs, _, others = fresh(case)
    _, own_example, _, _, own_others = fresh(case)
    for args, own_args in zip([example, example, *others], [own_example, own_example, *own_others]):
        assert_same(module(*own_args, **kwargs), model(*args, **kwargs))
        assert_same(own_args, args)
