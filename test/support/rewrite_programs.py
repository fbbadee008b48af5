"""Seeded random functions with views, writes and random draws, into which the steps of patterns are shuffled."""

import random
import warnings

import torch
import torch.nn.functional as F
from eager import assert_same

import scopeir

# Each rule's two sides are equal, but the second has other ops, strides or aliasing.
RULES = [
    (lambda x: x * x.sigmoid(), F.silu),
    (lambda x, y: (x - y).tanh(), lambda x, y: -(y.t() - x.t()).contiguous().t().tanh()),
    (lambda x: x.neg().neg(), lambda x: x),
    (lambda x: x.t().cos(), lambda x: x.cos().t()),
    (lambda x: (x.sin(), x.cos()), lambda x: torch.stack([x.sin(), x.cos()]).unbind()),
    (lambda x: F.dropout(x, 0.5).sin(), lambda x: -F.dropout(x, 0.5).neg().sin()),
    (lambda x: x.t(), lambda x: x.t().clone()),
]
RECIPES = [
    [lambda x, y, _: x.sigmoid(), lambda x, y, last: last * x],
    [lambda x, y, _: x - y, lambda x, y, last: last.tanh()],
    [lambda x, y, _: x.neg(), lambda x, y, last: last.neg()],
    [lambda x, y, _: x.neg(), lambda x, y, last: last.neg_()],
    [lambda x, y, _: x.clone(), lambda x, y, last: last.sub_(y), lambda x, y, last: last.tanh_()],
    [lambda x, y, _: x.t(), lambda x, y, last: last.cos()],
    [lambda x, y, _: x.cos(), lambda x, y, _: x.sin()],
    [lambda x, y, _: F.dropout(x, 0.5), lambda x, y, last: last.clone(), lambda x, y, last: last.sin()],
    [lambda x, y, _: x.reshape(9).view(3, 3)],
    [lambda x, y, _: x.contiguous()],
    [lambda x, y, _: x.detach()],
    [lambda x, y, _: torch.rand_like(x)],
    [lambda x, y, _: x.add_(1)],
    [lambda x, y, _: (x[1].mul_(-0.5), x)[1]],
    [lambda x, y, _: x.copy_(y * 0.5)],
]


def random_function(seed):
    def function(a, b):
        choices, values, running = random.Random(seed), [a, b], []
        for _ in range(18):
            if not running or choices.random() < 0.5:
                running.append([list(choices.choice(RECIPES)), *choices.choices(values[-5:], k=2), None])
            steps, *operands = state = choices.choice(running)
            state[3] = steps.pop(0)(*operands)
            values.append(state[3])
            running = [other for other in running if other[0]]
        return tuple(choices.sample(values, 4))

    return function


def sharing(tensors):
    addresses = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return {(i, j) for i, a in enumerate(addresses) for j, b in enumerate(addresses) if a == b}


def check_seed(seed):
    """Compares outputs and inputs with eager's, and returns the number of matches."""

    def run(function):
        torch.manual_seed(seed)
        args = torch.randn(3, 3), torch.randn(3, 3)
        return *function(*args), *args

    function, choices = random_function(seed), random.Random(seed)
    rules = [scopeir.Replace(*rule) for rule in choices.sample(RULES, 4)]
    first = choices.choice(["", "", "", "functionalize", "decompose"])
    program = scopeir.from_torch(function, (torch.ones(3, 3), torch.ones(3, 3))).run_passes(first)
    before = run(program.to_module())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", scopeir.ScopeIRWarning)
        found = run(program.run_passes(rules, "verify-provenance").to_module())
    assert_same(found, run(function))
    assert sharing(found) <= sharing(before)
    return sum(len(rule.report.matches) for rule in rules)
