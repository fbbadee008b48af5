"""Runs a graph's code through torch's Python bindings, which take half the time per call that `torch.ops` does."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torch import fx

from .torch_private import OpOverload


def _view(tensor: torch.Tensor, size: list[int]) -> torch.Tensor:
    """torch reads separate numbers faster than a list."""
    return tensor.view(*size) if size else tensor.view(size)


_FUNCTIONS = """add.Tensor sub.Tensor mul.Tensor div.Tensor pow.Tensor_Scalar neg rsqrt sigmoid relu mean.dim cat
    transpose.int permute unsqueeze reshape select.int mm bmm addmm clone where.self logical_not eq.Scalar any.dim
    _softmax full full_like scalar_tensor"""
BINDINGS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.partition(".")[0]) for name in _FUNCTIONS.split()},
    "linear": torch.nn.functional.linear,
    "view": _view,
    "expand": torch.Tensor.expand,
    "sym_size.int": torch.Tensor.size,
}
"""Given an overload's arguments, each calls that very overload."""


def quick_forward(module: fx.GraphModule) -> Callable[..., Any]:
    """The module's own code, in which `torch.ops` is a table of the quickest way to call each op."""
    ops = SimpleNamespace()
    for target in {node.target for node in module.graph.nodes if isinstance(node.target, OpOverload)}:
        namespace, name, overload = str(target).split(".")
        packet = vars(vars(ops).setdefault(namespace, SimpleNamespace())).setdefault(name, SimpleNamespace())
        key = f"{name}.{overload}".removesuffix(".default") if namespace == "aten" else ""
        setattr(packet, overload, BINDINGS.get(key, target))
    code = type(module).forward
    names = code.__globals__ | {"torch": SimpleNamespace(**vars(torch) | {"ops": ops})}
    return MethodType(FunctionType(code.__code__, names), module)
