"""Ops whose kernels go by the layout of their operands find eager's after any pass."""

import functools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import scopeir

PIPELINES = ("make-contiguous", "decompose", "decompose,make-contiguous", "fuse-batch-norm", "inference")


@torch.library.custom_op("layouts::in_memory_order", mutates_args=())
def in_memory_order(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided([x.numel()], [1]).clone()


in_memory_order.register_fake(lambda x: x.new_empty(x.numel()))

READERS = {
    "group norm": lambda x: F.group_norm(x + 3000, 2),  # Its kernel for channels-last loses the variance.
    "exact resizing": lambda x: F.interpolate(x, size=(141, 47), mode="nearest-exact"),
    "custom op": in_memory_order,
}


class Net(nn.Module):
    def __init__(self, source, reader):
        super().__init__()
        self.conv, self.source, self.reader = nn.Conv2d(4, 4, 1, bias=False), source, reader
        self.conv.weight.data = torch.eye(4).view(4, 4, 1, 1)

    def forward(self, x):
        sources = {"input": x, "convolution": self.conv(x), "contiguous again": x.masked_fill(x > 1, 0)}
        return self.reader(sources[self.source])


@pytest.mark.parametrize("source", ["input", "convolution", "contiguous again"])
@pytest.mark.parametrize("reader", READERS)
def test_a_kernel_finds_the_format_that_it_had_in_eager(source, reader):
    torch.manual_seed(0)
    model, x = (
        Net(source, READERS[reader]).eval(),
        torch.randn(2, 4, 2, 2).to(memory_format=torch.channels_last),
    )
    with torch.no_grad():
        assert not torch.allclose(model.reader(x), model.reader(x.contiguous()), atol=1e-3, equal_nan=True)
        for passes in PIPELINES:
            program = scopeir.from_torch(model, (x,))
            program.run_passes(passes)
            torch.testing.assert_close(program.to_module()(x), model(x), equal_nan=True, msg=passes)


def test_a_custom_op_finds_the_layout_of_a_value_that_was_replaced():
    def negate_in_another_layout(editor):
        for node in editor.nodes("aten.neg"):
            editor.replace(node, editor.call(lambda x: (x.t().contiguous() * -1).t(), node.operands[0]))

    model, x = Net("input", lambda x: in_memory_order(-x[0, 0])), torch.randn(2, 4, 3, 5)
    program = scopeir.from_torch(model, (x,))
    program.run_passes(negate_in_another_layout)
    assert "aten.neg" not in str(program)
    torch.testing.assert_close(program.to_module()(x), model(x))


def scatter_from_start(x):
    return torch.as_strided_scatter(x, x[:2] * 10, [2], [2], 3)


def write_and_read_from_start(x):
    x.as_strided([2], [2]).add_(10)
    return x.as_strided([3], [1], 3) * 1


@pytest.mark.parametrize("passes", ["decompose", "lower-as-strided"])
@pytest.mark.parametrize("function", [scatter_from_start, write_and_read_from_start])
def test_an_offset_counts_from_the_start_of_an_input_s_storage(function, passes):
    model = nn.Module()
    model.forward = function
    program = scopeir.from_torch(model, (torch.arange(12.0)[2:8],))
    program.run_passes(passes)
    torch.testing.assert_close(
        program.to_module()(torch.arange(12.0)[2:8]), function(torch.arange(12.0)[2:8])
    )


class Flattened(nn.Module):
    def __init__(self, conv, prepare):
        super().__init__()
        self.conv, self.prepare = conv, prepare

    def forward(self, x):
        features = self.conv(self.prepare(x))
        return features.flatten(1), features.transpose(1, 2).flatten(1)


@pytest.mark.parametrize("shape", [(2, 8, 1), (2, 1, 4)])
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
@pytest.mark.parametrize("where", ["model", "model, with a copy", "model, scaled", "example", "later call"])
def test_a_transposed_sequence_with_one_channel_or_one_step(shape, kind, where):
    """It counts as contiguous, and yet makes the result of a convolution channels-last."""
    prepare = {
        "model": lambda x: x.mT,
        "model, scaled": lambda x: x.mT.flip(0) / 255,
        "model, with a copy": lambda x: x.mT.clone(memory_format=torch.contiguous_format),
    }
    model = Flattened(
        kind(shape[2], 4, 3, padding=1 if kind is nn.Conv1d else 0), prepare.get(where, nn.Identity())
    )
    x = torch.randn(shape) if where in prepare else torch.randn(shape).mT
    example = torch.randn(x.shape) if where == "later call" else x
    for passes in ("decompose", "core-aten", "core-aten,fold-views"):
        torch.testing.assert_close(
            scopeir.from_torch(model, (example,)).run_passes(passes).to_module()(x), model(x)
        )


def test_a_grey_image_may_come_with_its_channel_last():
    model, x = Flattened(nn.Conv2d(1, 4, 3), nn.Identity()), torch.randn(2, 8, 8, 1).permute(0, 3, 1, 2)
    module = scopeir.from_torch(model, (torch.randn(x.shape),)).run_passes("core-aten").to_module()
    torch.testing.assert_close(module(x), model(x))


def test_a_grey_image_that_the_model_permutes_and_scales():
    model = Flattened(nn.Conv2d(1, 4, 3), lambda x: x.permute(0, 3, 1, 2) / 255)
    x = torch.randn(2, 8, 8, 1)
    torch.testing.assert_close(
        scopeir.from_torch(model, (x,)).run_passes("core-aten").to_module()(x), model(x)
    )


def convolved(x):
    weight = torch.arange(3.0 * x.shape[1]).view(3, -1, *[1] * (x.dim() - 2))
    return F.conv1d(x, weight) if x.dim() == 3 else F.conv2d(x, weight)


STEPS = [
    lambda x: x.mT,
    lambda x: x.movedim(-1, 1),
    lambda x: x / 3,
    lambda x: x.flip(-1),
    lambda x: x[:, :1],
    lambda x: x.mean(-1, keepdim=True),
    lambda x: x.clone(),
    lambda x: x.reshape(x.shape),
    lambda x: torch.where(x > 0, x, 0.0),
    lambda x: x.unsqueeze(-1) if x.dim() == 3 else x[..., 0],
    convolved,
]


def test_random_steps_on_sizes_of_one_before_a_convolution():
    for seed in range(150):
        draw = random.Random(seed)
        x = torch.randn(2, *draw.choices([1, 1, 3, 4], k=draw.choice([2, 3])))
        steps = draw.choices(STEPS, k=draw.randint(1, 4))
        model = Flattened(
            convolved, lambda x, steps=steps: functools.reduce(lambda y, step: step(y), steps, x)
        )
        passes = draw.choice(["core-aten", "fold-views,core-aten,fold-views"])
        found = scopeir.from_torch(model, (x,)).run_passes(passes).to_module()(x)
        torch.testing.assert_close(found, model(x), msg=f"seed {seed}")
