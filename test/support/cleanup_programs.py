"""Random programs full of what the clean-up passes look for: repeats, copies, view chains, constants, layouts."""

import itertools
import random

import torch
from eager import assert_same
from torch import nn

import scopeir

SHAPE = (2, 3, 2, 2)


def _formatted(method, memory_format):
    return lambda x, y: getattr(x, method)(memory_format=memory_format)


READS = [
    *(lambda x, y: x.sin(), lambda x, y: x * 1, lambda x, y: x + y, lambda x, y: x.clone()),
    *(lambda x, y: x.contiguous(), lambda x, y: x.detach(), lambda x, y: x[:], lambda x, y: x[1:]),
    *(lambda x, y: x.transpose(0, -1), lambda x, y: x.permute(0, 2, 3, 1), lambda x, y: x.mT),
    *(lambda x, y: x.view(-1), lambda x, y: x.view(SHAPE), lambda x, y: x.view(2, -1), lambda x, y: x[None]),
    *(lambda x, y: x.reshape(-1), lambda x, y: x.reshape(SHAPE), lambda x, y: x.reshape(x.shape)),
    *(lambda x, y: x.flatten(1), lambda x, y: x.squeeze(), lambda x, y: x.expand(x.shape)),
    *(lambda x, y: x.double().float(), lambda x, y: x.float(), lambda x, y: torch.cat([x])),
    *(lambda x, y: x.as_strided((3,), (2,)), lambda x, y: x.as_strided((2, 2), (1, 2), 1)),
    *(lambda x, y: torch.ones(SHAPE), lambda x, y: torch.zeros_like(x), lambda x, y: torch.rand_like(x)),
    *(lambda x, y: nn.functional.dropout(x, training=False), lambda x, y: x.cumsum(0)),
    *(_formatted(method, torch.channels_last) for method in ("clone", "contiguous", "to")),
    _formatted("clone", torch.contiguous_format),
]
WRITES = [lambda x, y: x.add_(1), lambda x, y: x.mul_(y.max()), lambda x, y: x[0].fill_(3)]


class RandomProgram(nn.Module):
    def __init__(self, seed):
        super().__init__()
        rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
        formats = rng.choices([torch.contiguous_format, torch.channels_last], [2, 1], k=3)
        weight, buffer, self.example = (
            torch.randn(SHAPE, generator=generator).to(memory_format=each) for each in formats
        )
        self.weight, self.buffer = nn.Parameter(weight, requires_grad=False), nn.Buffer(buffer)
        self.steps = []
        values = [tensor.clone() for tensor in (self.example, weight, buffer)]
        write_rate = rng.choice([0, 0, 0.1, 0.2])
        while len(self.steps) < 12:
            if self.steps and rng.random() < 0.25:
                step = rng.choice(self.steps)
            else:
                first = rng.choice([len(values) - 1, rng.randrange(len(values))])
                step = (
                    rng.choice(WRITES if rng.random() < write_rate else READS),
                    first,
                    rng.randrange(len(values)),
                )
            try:
                result = step[0](values[step[1]], values[step[2]])
            except (RuntimeError, IndexError):
                continue
            if result.numel():
                values.append(result)
                self.steps.append(step)
        self.returned = [len(values) - 1, *rng.sample(range(3, len(values)), 2)]
        self.summed = rng.sample(range(len(values)), 5)

    def forward(self, x):
        values = [x, self.weight, self.buffer]
        for function, first, second in self.steps:
            values.append(function(values[first], values[second]))
        return [values[index] for index in self.returned] + [values[index].neg() for index in self.summed]


def _sharing(outputs, others):
    tensors = [*outputs, *others]
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return {(i, j) for i, j in itertools.combinations(range(len(tensors)), 2) if storages[i] == storages[j]}


def _observe(module, x):
    """Over two calls: the values, and which outputs share memory with each other, the input or the state."""
    values, outputs = [], []
    for call in range(2):
        torch.manual_seed(call)
        outputs += module(x)
        values.append([tensor.clone() for tensor in (x, *outputs)])
    state = [getattr(module, name, torch.empty(1)) for name in ("weight", "buffer")]
    return values, _sharing(outputs, [x, *state])


def check_program(seed, pipelines, capture="auto"):
    """Each pipeline must give eager's values, and no sharing that eager lacks. Returns those that refuse."""
    model = RandomProgram(seed)
    program = scopeir.from_torch(model, (model.example,), capture=capture)
    expected, expected_sharing = _observe(RandomProgram(seed), model.example.clone())
    refused = []
    for passes in pipelines:
        try:
            module = program.clone().run_passes(passes, "verify-provenance").to_module()
            found, sharing = _observe(module, RandomProgram(seed).example)
        except scopeir.ScopeIRError as error:
            if "the pass '" in error.diagnostics[0].message:
                raise
            refused.append((passes, error.diagnostics[0].message))
            continue
        wanted = expected
        if (
            "make-contiguous" in passes
        ):  # An output may become a copy, which the second call no longer changes.
            count = len(expected[0]) - 1
            found, wanted = ([first, second[0], second[-count:]] for first, second in (found, expected))
        assert_same(found, wanted, msg=lambda text, passes=passes: f"{passes}: {text}")
        assert sharing <= expected_sharing, f"{passes}: new sharing {sharing - expected_sharing}"
    return refused
