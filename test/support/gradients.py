"""Compares a program's gradients with autograd's."""

import copy

import torch
from eager import assert_same

import scopeir


def eager_step(model, args, kwargs):
    model.zero_grad()
    outputs = model(*args, **kwargs)
    loss = getattr(outputs, "loss", outputs)
    loss.backward()
    return loss, {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


def assert_matches_autograd(build, calls, passes="", *, then=None, tolerances=None, **options):
    """`build()` gives the model, the same each time. Each call is args, or a dict of kwargs. Returns the program."""
    calls = [((), call) if isinstance(call, dict) else (call, {}) for call in calls]
    torch.manual_seed(0)
    model = build()
    program = scopeir.from_torch(model, *calls[0], gradients=True, **options).run_passes(passes)
    assert all(each.grad is None for each in model.parameters())
    module = (then(program) if then else program).to_module()
    for seed, call in enumerate(calls):
        torch.manual_seed(seed)
        expected = eager_step(model, *copy.deepcopy(call))
        torch.manual_seed(seed)
        args, kwargs = copy.deepcopy(call)
        assert_same(module(*args, **kwargs), expected, **tolerances or {})
        assert_same(dict(module.state_dict()), dict(model.state_dict()), **tolerances or {})
    return program
