"""PyTorch's OpInfo and ModuleInfo databases as models with example inputs.

Importing the databases freezes the flags of `torch.backends`, so do it in a process of its own.
"""

import copy
import itertools
import random
import zlib
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

SCOPE = "layer"
_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool, torch.float64)
_CANDIDATES = 60

# The database reseeds inside each random op. The sweep seeds around each call instead, as a user would.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class Case(NamedTuple):
    entry: str
    variant: str
    index: int
    make: Callable
    """Returns a fresh (model, args), the same each time."""
    has_defined_values: bool = True


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Model(nn.Module):
    """Calls one layer. The tensors among its arguments are the model's inputs; all else is fixed."""

    def __init__(self, layer, arguments):
        super().__init__()
        self.layer = layer
        leaves, spec = tree_flatten(arguments, lambda leaf: isinstance(leaf, torch.Size))
        fixed = [... if isinstance(leaf, torch.Tensor) else (leaf,) for leaf in leaves]
        self.fill = lambda rest: tree_unflatten([next(rest) if f is ... else f[0] for f in fixed], spec)

    def forward(self, *tensors):
        args, kwargs = self.fill(iter(tensors))
        return self.layer(*args, **kwargs)


def _tensors(arguments):
    return [leaf for leaf in tree_flatten(arguments)[0] if isinstance(leaf, torch.Tensor)]


def _maker(layer, args, kwargs):
    def make():
        # A deep copy keeps strides, offsets and shared memory.
        tensors = copy.deepcopy([tensor.detach() for tensor in _tensors((args, kwargs))])
        return Model(layer if isinstance(layer, Call) else copy.deepcopy(layer), (args, kwargs)), tensors

    return make


def _chosen(name, samples, count, arguments_of):
    """Seeded by the entry's name. Samples with several elements come first."""
    torch.manual_seed(zlib.crc32(name.encode()))
    candidates = list(itertools.islice(samples(), _CANDIDATES))
    random.Random(name).shuffle(candidates)
    candidates.sort(key=lambda each: not all(t.numel() > 1 for t in _tensors(arguments_of(each))[:1]))
    return candidates[:count]


def _op_cases(name, info, count, dtype):
    supported = info.supported_dtypes("cpu")
    dtype = next((each for each in ([dtype] if dtype else _DTYPES) if each in supported), None)
    if dtype is None:
        return
    samples = _chosen(
        name, lambda: info.sample_inputs("cpu", dtype, set_seed=False), count, lambda s: s.input
    )
    for index, sample in enumerate(samples):
        is_dense = all(t.layout is torch.strided for t in _tensors((sample.input, sample.args)))
        if index == 2 and is_dense and "as_strided" not in name:
            sample = sample.noncontiguous()
        args, kwargs = (sample.input, *sample.args), sample.kwargs
        calls = {"plain": (info.op, kwargs)}
        if info.inplace_variant is not None and not sample.broadcasts_input:
            calls["inplace"] = (info.inplace_variant, kwargs)
        if info.supports_out and (out := _out_for(info.op, args, kwargs)) is not None:
            calls["out"] = (info.op, {**kwargs, "out": out})
        for variant, (function, keywords) in calls.items():
            make = _maker(Call(function), args, keywords)
            yield Case(name, variant, index, make, not info.has_nondeterministic_output)


def _out_for(function, args, kwargs):
    try:
        model, tensors = _maker(Call(function), args, kwargs)()
        result = model(*tensors)
    except Exception:
        return None
    result = tuple(result) if isinstance(result, list | tuple) else result
    return tree_map_only(torch.Tensor, torch.ones_like, result) if _tensors(result) else None


def _module_cases(name, info, count, dtype):
    for variant in ("eval", "train") if info.train_and_eval_differ else ("eval",):
        options = {"device": "cpu", "dtype": dtype or torch.float32, "requires_grad": False}
        options["training"] = variant == "train"
        samples = _chosen(
            name,
            lambda options=options: (s for s in info.module_inputs_func(info, **options) if s.forward_input),
            count,
            lambda sample: sample.forward_input.args,
        )
        for index, sample in enumerate(samples):
            layer = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            args, kwargs = sample.forward_input.args, sample.forward_input.kwargs
            if info.is_lazy:
                layer(*copy.deepcopy(args), **kwargs)
            layer = layer.to(options["dtype"]).train(options["training"])
            yield Case(name, variant, index, _maker(layer, args, kwargs))


def entries():
    """By name, a function from a count of samples and an optional dtype to the entry's cases."""
    found = {}
    for info in common_methods_invocations.op_db:
        found[info.full_name] = lambda count, dtype, i=info: _op_cases(i.full_name, i, count, dtype)
    for info in module_db:
        found[info.name] = lambda count, dtype, i=info: _module_cases(i.name, i, count, dtype)
    return found
