# pyright: reportAttributeAccessIssue=false
"""The private names of Dynamo and AOTAutograd, in one place."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx._lazy_graph_module import _LazyGraphModule

outside_dynamo = torch._guards.tracing
casts_off = torch._C._DisableAutocast
SET_GRAD_MODE = torch._C._set_grad_enabled


def compiled_frame_self() -> Any:
    """The `self` of the function that Dynamo is compiling, if it has one."""
    return InstructionTranslator.current_tx().f_locals.get("self")


def source_of(node: fx.Node) -> str:
    """Where Dynamo found an input, such as `L['self']._modules['fc']._parameters['weight']`."""
    return getattr(getattr(node, "_dynamo_source", None), "name", node.name)


def with_code(graph: fx.GraphModule) -> fx.GraphModule:
    _LazyGraphModule.force_recompile(graph)
    return graph


def split_for_autograd(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    compile_graph: Callable[[fx.GraphModule, bool], Callable[..., Any]],
) -> Callable[..., Any]:
    """`compile_graph` gets the forward graph, and later the backward one with True."""
    return aot_autograd(
        fw_compiler=lambda part, _: make_boxed_func(compile_graph(part, False)),
        bw_compiler=lambda part, _: make_boxed_func(compile_graph(part, True)),
    )(graph, inputs)
