"""The arithmetic of strides, against torch's kernels."""

import itertools
import random

import torch

from scopeir.analysis.geometry import Geometry, memory_order
from scopeir.core.strides import same_strides


def scattered(shape, chance):
    """A tensor of this shape, permuted, with some gaps and some repeats."""
    order = chance.sample(range(len(shape)), len(shape))
    steps = [chance.choice((0, 1, 1, 1, 2)) for _ in shape]
    base = torch.empty_permuted([size * step or 1 for size, step in zip(shape, steps)], order)
    return base[tuple(slice(None, None, step or 1) for step in steps)].expand(shape)


def layout_of(tensor):
    return Geometry(tuple(tensor.shape), tensor.stride())


def test_a_view_is_possible_exactly_when_torch_says_so():
    chance = random.Random(0)
    shapes = [s for rank in (1, 2, 3, 4) for s in itertools.product((1, 2, 3, 4, 6, 12), repeat=rank)]
    shapes = [shape for shape in shapes if torch.Size(shape).numel() == 12]
    for _ in range(2000):
        tensor, shape = scattered(chance.choice(shapes), chance), chance.choice(shapes)
        found = layout_of(tensor).viewed(shape)
        try:
            assert same_strides(shape, tensor.view(shape).stride(), found.strides)
        except RuntimeError:
            assert found is None
            assert Geometry.unknown(tensor.shape).viewed(shape) is None


def test_elementwise_results_are_laid_out_as_torch_does():
    chance = random.Random(0)
    for _ in range(2000):
        shape = [chance.choice((1, 2, 3)) for _ in range(chance.randint(1, 4))]
        first, second = (
            scattered([chance.choice((1, size, size)) for size in shape[chance.choice((0, 0, 1)) :]], chance)
            for _ in range(2)
        )
        result = first + second
        found = Geometry.dense(
            result.shape, memory_order([layout_of(first), layout_of(second)], tuple(result.shape))
        )
        assert same_strides(result.shape, result.stride(), found.strides), (
            layout_of(first),
            layout_of(second),
        )
