"""A graph from torch.compile as a program. Its weights are inputs, since they change, and other layers reuse it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from ....core.document import Document
from ....core.provenance import make_location, origin_of
from ....dialects.structure import computing_ops
from ....runtime.torch_private import pytree
from ....runtime.values import flat_results
from ..capture import capture_model
from ..live.dynamic_shapes import IfPossible
from ..trace.refusal import UntraceableError
from .names import name_layers
from .torch_private import SET_GRAD_MODE, casts_off, outside_dynamo, split_for_autograd, with_code

Build = Callable[[Document, bool], Callable[..., Any]]
"""Makes a program callable. It is told whether that is a backward pass."""


def compile_graph(graph: fx.GraphModule, inputs: Sequence[Any], build: Build) -> Callable[..., Any]:
    names = name_layers(graph, inputs)
    if not any(map(_needs_autograd, graph.graph.nodes)):
        return _captured_at_first_call(graph, names, build, False)

    def compile_part(part: fx.GraphModule, is_backward: bool) -> Callable[..., Any]:
        # Torch numbers the inputs from 1, and passes on to the backward graph those that it needs.
        own = [
            names[int(match[1]) - 1] if (match := re.fullmatch(r"primals_(\d+)", node.name)) else node.name
            for node in part.graph.find_nodes(op="placeholder")
        ]
        for node in part.graph.nodes:
            node.meta["nn_module_stack"] = node.meta.get("fwd_nn_module_stack") or node.meta.get(
                "nn_module_stack"
            )
        return _captured_at_first_call(part, own, build, is_backward)

    return split_for_autograd(graph, inputs, compile_part)


def _needs_autograd(node: fx.Node) -> bool:
    results = () if node.op == "placeholder" else flat_results(node.meta.get("example_value"))
    return node.target is SET_GRAD_MODE or any(getattr(result, "requires_grad", False) for result in results)


def _captured_at_first_call(
    graph: fx.GraphModule, names: Sequence[str], build: Build, is_backward: bool
) -> Callable[..., Any]:
    """Only a call has real tensors; those that torch gives a compiler may be fake."""
    examples = [
        node.meta.get("example_value", node.meta.get("val"))
        for node in graph.graph.find_nodes(op="placeholder")
    ]
    shapes = tuple(map(_dynamic_sizes, examples))
    leaf_names: list[str] = []
    for name, example, shape in zip(names, examples, shapes):
        if isinstance(example, torch.Tensor) or shape is not None:
            leaf_names.append(f"{name}_{len(leaf_names)}" if name in leaf_names else name)
    compiled = None

    def run(*args: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            with outside_dynamo(None):
                document = _capture(with_code(graph), args, shapes if any(shapes) else None, leaf_names)
                for op in computing_ops(document.module) if is_backward else ():
                    if (origin := origin_of(op)) is not None:
                        op.location = make_location(origin.call, origin.file, origin.line, True)
                compiled = build(document, is_backward)
        with torch.no_grad(), casts_off():  # The program has its own casts.
            return compiled(*args)

    return run


def _capture(graph: fx.GraphModule, args: Sequence[Any], shapes: Any, names: Sequence[str]) -> Document:
    try:
        return capture_model(graph, args, None, shapes, names, "trace")
    except UntraceableError:
        shapes = pytree.tree_map_only(str, lambda _: torch.export.Dim.AUTO, shapes)
        return capture_model(graph, args, None, shapes, names, "export")


def _dynamic_sizes(example: Any) -> Any:
    """Dynamo makes another graph for the sizes 0 and 1."""

    def size(number: Any, least: str) -> IfPossible | None:
        if not isinstance(number, torch.SymInt) or str(number).isdecimal():
            return None
        text = str(number)
        return IfPossible(f"{text}{least}" if re.fullmatch(r"s\d+", text) else "size_" + _as_name(text))

    if not isinstance(example, torch.Tensor):
        return size(example, "")
    return {
        dim: found for dim, number in enumerate(example.shape) if (found := size(number, " >= 2"))
    } or None


def _as_name(text: str) -> str:
    return re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", text.replace(" ", ""))
