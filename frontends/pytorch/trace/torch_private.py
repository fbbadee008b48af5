# pyright: reportAttributeAccessIssue=false, reportArgumentType=false
"""The private names of torch that the tracer needs, in one place."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from ....runtime.inference.torch_private import casts_off, modes_off, ops_arrive_whole
from ....runtime.torch_private import DispatchMode, OpOverload, has_autocast_kernel

__all__ = ["DispatchMode", "casts_off", "has_autocast_kernel", "modes_off", "ops_arrive_whole"]

_Key = torch._C.DispatchKey

COMPILER_FLAGS = ("_is_compiling_flag", "_is_exporting_flag")
"""In `torch.compiler`."""
SET_DATA = torch._C.TensorBase.data.__set__
is_outside_custom_function = torch._C._is_fwd_grad_enabled
"""Forward-mode gradients are off inside the `forward` of an `autograd.Function`, however it was reached."""

swap_contents = torch._C._swap_tensor_impl
function_modes_off = torch._C.DisableTorchFunction
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
dispatch_mode_count = torch._C._len_torch_dispatch_stack
innermost_transform = torch._C._functorch.peek_interpreter_stack
keys_of_the_caller = torch._C._RestorePythonTLSSnapshot
"""In a dispatch mode: dispatch as at the call that reached the mode, so with its autocast."""


@contextmanager
def lazy_bits_on() -> Iterator[None]:
    """Kernels honour conjugate and negative views again, which they need to give true values."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(_Key.Conjugate, False),
        torch._C._SetExcludeDispatchKeyGuard(_Key.Negative, False),
    ):
        yield


def module_call(module: torch.nn.Module) -> Callable[..., Any]:
    """What `nn.Module.__call__` hands its arguments to."""
    return module._compiled_call_impl or module._call_impl


def has_backward_hooks(modules: Iterable[torch.nn.Module], tensors: Iterable[Any]) -> bool:
    everywhere = torch.nn.modules.module
    with function_modes_off():
        return (
            bool(everywhere._global_backward_hooks or everywhere._global_backward_pre_hooks)
            or any(module._backward_hooks or module._backward_pre_hooks for module in modules)
            or any(getattr(tensor, "_backward_hooks", None) for tensor in tensors)
        )


def as_parameter(tensor: torch.Tensor) -> torch.Tensor:
    """Make `isinstance(tensor, nn.Parameter)` true."""
    tensor._is_param = True
    return tensor


def is_missing_mode(error: BaseException) -> bool:
    """Whether a tensor without data reached the dispatcher while no mode was there to take it."""
    return "dispatch_on_subclass called with NO overloaded args" in str(error)


def is_differentiating() -> bool:
    """Whether a transform of torch.func other than vmap is running."""
    vmap = torch._C._functorch.TransformType.Vmap
    return any(transform.key() != vmap for transform in torch._C._functorch.get_interpreter_stack() or ())


def eager_composite(operator: OpOverload) -> Callable[..., Any]:
    """The definition that eager runs; `decompose` would prefer a Python rewrite of it."""
    return lambda *args, **kwargs: operator._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def is_script_object_method(method: Any) -> bool:
    """Whether a ScriptMethod is a torchbind object's, and so has no graph."""
    return method.owner._type().qualified_name().startswith("__torch__.torch.classes.")


def calls_tolist(script: Any) -> bool:
    return script.inlined_graph.findNode("prim::tolist") is not None


def has_own_rules(cls: Any) -> bool:
    """Whether a subclass of Tensor changes what functions or ops do, as Parameter does not."""
    return (
        cls.__torch_function__ is not torch._C._disabled_torch_function_impl
        or cls.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl
    )


def without_python_source(script: Any) -> Any:
    """Under the exporting flag, torch calls a method's Python source instead, and with wrong arguments."""
    if isinstance(script, torch.ScriptMethod) and hasattr(script, "__wrapped__"):
        return script.owner._get_method(script.name)
    return script


def is_compiling_higher_order_op() -> bool:
    helpers = sys.modules.get("torch._higher_order_ops.utils")
    return helpers is not None and helpers._in_hop_compile()


def dynamo_kept_out() -> AbstractContextManager[Any]:
    """While the exporting flag is set too, a compiled function runs its Python, in this thread only."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    return torch._guards.tracing(torch._guards.TracingContext(None))
