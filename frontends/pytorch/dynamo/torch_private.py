# pyright: reportAttributeAccessIssue=false
"""The private names of Dynamo and AOTAutograd, in one place."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import default_partition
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
    """And with an ATen op for each cast that torch adds for a Python float that changes."""
    for node in graph.graph.find_nodes(
        op="call_function", target=torch.ops.prims.convert_element_type.default
    ):
        with graph.graph.inserting_after(node):
            cast = graph.graph.call_function(
                torch.ops.aten._to_copy.default, node.args[:1], {"dtype": node.args[1]}
            )
        node.replace_all_uses_with(cast, propagate_meta=True)
        graph.graph.erase_node(node)
    graph.recompile()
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
        partition_fn=_partition,
    )(graph, inputs)


def _partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """A program cannot set the random state, so a graph whose checkpoints draw saves its values instead."""
    checkpointed = [node for node in joint.graph.nodes if "recompute" in node.meta]
    if any(torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) for node in checkpointed):
        for node in checkpointed:
            del node.meta["recompute"]
    return default_partition(joint, *args, **kwargs)
