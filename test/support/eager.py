"""Compares programs with eager PyTorch."""

import re

import torch
from torch.utils._pytree import tree_flatten, tree_leaves

import scopeir

# These passes store a changed weight under a new name, and drop the old one.
REPLACES_WEIGHTS = re.compile("inference|fuse-batch-norm|fold-constants")


def assert_same(actual, expected, **tolerances):
    """Equal nesting, dtypes and values; NaNs count as equal."""
    (actual_leaves, actual_spec), (expected_leaves, expected_spec) = (
        tree_flatten(actual),
        tree_flatten(expected),
    )
    assert actual_spec == expected_spec
    for found, wanted in zip(actual_leaves, expected_leaves):
        if isinstance(wanted, torch.Tensor):
            torch.testing.assert_close(found, wanted.detach(), equal_nan=True, **tolerances)
        else:
            assert repr(found) == repr(wanted)


def through_files(program, folder):
    """The program, saved and loaded again."""
    program.save(folder / "program.mlir")
    return scopeir.load(folder / "program.mlir")


def assert_matches_eager(make_case, passes="", *, folder=None, calls=2, tolerances=None, **capture_options):
    """Capture a fresh case, run the passes, and compare outputs, inputs and state over consecutive calls.

    `make_case()` returns (model, args) or (model, args, kwargs), the same each time. With `folder`, the program
    goes through its files first. Returns the program.
    """

    def fresh():
        torch.manual_seed(0)
        model, args, *rest = make_case()
        return model, args, rest[0] if rest else {}

    program = scopeir.from_torch(*fresh(), **capture_options).run_passes(passes)
    module = (through_files(program, folder) if folder else program).to_module()
    (model, eager_args, eager_kwargs), (_, args, kwargs) = fresh(), fresh()
    tolerances = tolerances or {}
    for call in range(calls):
        torch.manual_seed(call)
        with torch.no_grad():
            expected = model(*eager_args, **eager_kwargs)
        torch.manual_seed(call)
        assert_same(module(*args, **kwargs), expected, **tolerances)
        assert_same(tree_leaves((args, kwargs)), tree_leaves((eager_args, eager_kwargs)), **tolerances)
        if isinstance(model, torch.nn.Module):
            state = module.state_dict()
            for name, tensor in model.state_dict().items():
                if name in state or not REPLACES_WEIGHTS.search(str(passes)):
                    assert_same(state[name], tensor, **tolerances)
    return program
