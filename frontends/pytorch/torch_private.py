# pyright: reportAttributeAccessIssue=false
"""The private names of torch.export that the export route needs, in one place."""

from __future__ import annotations

import collections
import dataclasses
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from ...dialects.model.trees import Tree
from ...runtime.trees import open_container, registered_node


def guard_code(exported: ExportedProgram) -> list[str]:
    return list(getattr(exported, "_guards_code", ()))


def declared_dim_names(sizes: Iterable[torch.SymInt]) -> dict[str, str]:
    """The names that the user's Dims gave to the symbols in these sizes, by symbol."""
    names: dict[str, str] = {}
    for size in sizes:
        if (environment := size.node.shape_env) is None or len(size.node.expr.free_symbols) != 1:
            continue
        (symbol,) = size.node.expr.free_symbols
        # A derived size has a symbol of its own, which export replaced and named like `2*batch + 1`.
        for each in (symbol, size.node._expr):
            for source in environment.var_to_sources.get(each, ()):
                text = environment.source_name_to_debug_name.get(source.name) or getattr(
                    source, "source_name", ""
                )
                if len(found := re.findall(r"[^\W\d]\w*", text)) == 1:
                    names.setdefault(str(symbol), found[0])
    return names


def example_of(value: Any) -> Any:
    """A meta tensor with the sizes and strides that a fake tensor stands for. Its device is lost."""
    if not isinstance(value, torch.Tensor) or all(
        type(size) is int for size in (*value.shape, *value.stride())
    ):
        return value

    def hint(size: Any) -> int:
        return (
            size if type(size) is int else size.node.shape_env.optimization_hint(size.node.expr, fallback=2)
        )

    with value.fake_mode:
        sizes, strides = ([hint(each) for each in group] for group in (value.shape, value.stride()))
        return torch.empty_strided(sizes, strides, dtype=value.dtype, device=value.device)


def tree_of_spec(spec: Any, leaves: Iterator[Tree]) -> Tree:
    if spec.is_leaf():
        return next(leaves)
    items = tuple(tree_of_spec(child, leaves) for child in spec.children())
    blanks = [None] * len(items)
    if spec.type is collections.namedtuple:
        example = spec.context(*blanks)
    elif issubclass(spec.type, dict) and spec.type.__module__.startswith(
        ("builtins", "collections", "torch.fx")
    ):
        keys = spec.context[1] if spec.type is collections.defaultdict else spec.context
        example = (collections.OrderedDict if spec.type is collections.OrderedDict else dict).fromkeys(keys)
    elif spec.type is tuple or issubclass(spec.type, list):
        example = tuple(blanks) if spec.type is tuple else blanks
    else:
        return dataclasses.replace(registered_node(spec.type, spec.context, len(items)), items=items)
    opened = open_container(example)
    assert opened is not None
    return dataclasses.replace(opened[0], items=items)


# torch.export keeps its state in globals, so only one thread may run it at a time.
EXPORT_LOCK = threading.RLock()


@contextmanager
def nodes_observed(observe: Callable[[fx.Node, Mapping[int, nn.Module]], None]) -> Iterator[None]:
    """Calls `observe` as this thread's export creates each call, with the stand-ins for shared modules by id."""
    from torch.fx.experimental.proxy_tensor import PythonKeyTracer

    thread = threading.get_ident()
    own = vars(PythonKeyTracer).get("create_node")
    create_node = PythonKeyTracer.create_node
    tracers: list[Any] = []

    class StandIns(dict[int, nn.Module]):
        def __missing__(self, identity: int) -> Any:
            proxies = getattr(tracers[0], "proxy_modules", ()) if tracers else ()
            return next((proxy for proxy in proxies if id(proxy) == identity), None)

    def observed_create_node(self: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = create_node(self, *args, **kwargs)
        if threading.get_ident() == thread:
            if not tracers:
                tracers.append(self)
            if node.op == "call_function":
                observe(node, StandIns())
        return node

    with EXPORT_LOCK:
        PythonKeyTracer.create_node = observed_create_node
        try:
            yield
        finally:
            if own is None:
                del PythonKeyTracer.create_node
            else:
                PythonKeyTracer.create_node = own


def replayed_node(frame: Any) -> tuple[Any, fx.Node] | None:
    """If the innermost generated code on the stack is a graph's, its frame and the node that it is running."""
    while frame is not None:
        if frame.f_code.co_filename.startswith("<eval_with_key>"):
            module = frame.f_locals.get("self")
            lines = getattr(module, "_lineno_map", None) or {}
            index = lines.get(frame.f_lineno - getattr(module, "_prologue_start", 0))
            return None if index is None else (frame, list(module.graph.nodes)[index])
        frame = frame.f_back
    return None
