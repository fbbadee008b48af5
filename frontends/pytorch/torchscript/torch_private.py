# pyright: reportAttributeAccessIssue=false
"""The private names of TorchScript that its interpreter needs, in one place."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.jit._recursive import wrap_cpp_module

MODULE_CALL = "scopeir::call"
FUNCTION_CALL_SITE = "scopeir::call_site"


def as_loaded(module: torch.jit.ScriptModule) -> torch.jit.ScriptModule:
    """The same module behind new Python wrappers, alike for every way in which it was made."""
    return wrap_cpp_module(module._c)


def script_attribute(module: torch.jit.ScriptModule, name: str) -> Any:
    return module._c.getattr(name)


def attribute_names(module: torch.jit.ScriptModule) -> list[str]:
    """Without the children."""
    described = torch._C.ConcreteModuleType.from_jit_type(module._c._type())
    return list(described.get_attributes())


def script_method(module: torch.jit.ScriptModule, name: str) -> Any:
    return module._c._get_method(name) if module._c._has_method(name) else None


def script_type_name(module: torch.jit.ScriptModule) -> str:
    return module._c._type().qualified_name()


def is_frozen(module: torch.jit.ScriptModule) -> bool:
    return not module._c.hasattr("training")


def has_hooks(module: torch.jit.ScriptModule) -> bool:
    return bool(module._c._get_forward_hooks() or module._c._get_forward_pre_hooks())


def traced_inputs(module: torch.jit.ScriptModule) -> list[Any] | None:
    """Only a module that was traced in this process has them."""
    return dict(module._c._retrieve_traced_inputs().items()).get("forward")


def parsed_schema(text: str) -> Any:
    return torch._C.parse_schema(text)


def all_nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)


def with_functions_inlined(graph: Any, module_types: Collection[str]) -> Any:
    """A copy in which only the calls of modules remain. Python cannot reach the graph of a called function."""
    graph = graph.copy()
    for node in list(all_nodes(graph)):
        if node.kind() == "prim::CallFunction":
            graph.create(FUNCTION_CALL_SITE, [], 0).insertBefore(node).copyMetadata(node)
        elif node.kind() == "prim::CallMethod":
            receiver = node.inputsAt(0).type()
            if receiver.kind() == "InterfaceType" or str(receiver) in module_types:
                call = graph.create(MODULE_CALL, list(node.inputs()), 1).insertBefore(node)
                call.s_("name", node.s("name")).copyMetadata(node)
                call.output().setType(node.output().type())
                node.replaceAllUsesWith(call)
                node.destroy()
    torch._C._jit_pass_inline(graph)
    return graph
