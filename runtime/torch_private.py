# pyright: reportAttributeAccessIssue=false
"""The private names of torch that the runtime needs, in one place."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.errors import warnings_ignored

__all__ = ["HigherOrderOperator", "OpOverload", "pytree"]

_LOGGERS = ("_subclasses.fake_tensor", "fx.experimental.symbolic_shapes", "fx.experimental.recording")
_KEPT_TAGS = {
    "core": "core",
    "data_dependent_output": "data_dependent",
    "dynamic_output_shape": "dynamic_shape",
    "inplace": "inplace",
    "inplace_view": "inplace_view",
    "nondeterministic_seeded": "random",
    "out": "out",
    "pointwise": "pointwise",
    "reduction": "reduction",
    "view_copy": "view_copy",
}
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA", "xpu": "AutocastXPU", "mps": "AutocastMPS"}


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that touches no process-wide flag and does not import dynamo."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __enter__(self) -> Any:
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        torch._C._pop_torch_dispatch_stack(None)


def has_autocast_kernel(operator: OpOverload, device_type: str) -> bool:
    key = _AUTOCAST_KEYS.get(device_type)
    return key is not None and torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)


def aten_operators() -> list[OpOverload]:
    names = [
        name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name[:6] == "aten::"
    ]
    return [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]


def find_operator(namespace: str, name: str, overload: str) -> OpOverload | None:
    """A dispatcher operator. TorchScript's own operators, some of which touch files, are never returned."""
    if not torch._C._dispatch_has_kernel(f"{namespace}::{name}" + (f".{overload}" if overload else "")):
        return None
    packet = getattr(getattr(torch.ops, namespace), name, None)
    operator = getattr(packet, overload or "default", None)
    return operator if isinstance(operator, OpOverload) else None


def operator_schema(operator: OpOverload) -> str:
    return str(operator._schema)


def operator_tags(operator: OpOverload) -> tuple[str, ...]:
    """The tags of an operator, in the words of our schema table."""
    tags = {_KEPT_TAGS[tag.name] for tag in operator.tags if tag.name in _KEPT_TAGS}
    name = operator.name()
    if torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, "CompositeImplicitAutograd"
    ):
        tags.add("composite")
    if operator.namespace == "aten" and torch._C._should_allow_numbers_as_tensors(name[6:].partition(".")[0]):
        tags.add("numbers")
    return tuple(sorted(tags))


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for two live tensors exactly when they share a storage; meta and fake tensors too."""
    return tensor.untyped_storage()._cdata


def _as_bytes(untyped: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=untyped.device).set_(untyped)


def copy_on_write(untyped: torch.UntypedStorage) -> torch.UntypedStorage:
    """Only for a resizable storage: torch crashes at the first write to any other, such as `torch.load` gives."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return torch._lazy_clone(_as_bytes(untyped)).untyped_storage()


def copy_at_once(untyped: torch.UntypedStorage) -> torch.UntypedStorage:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return untyped.clone()


def make_resizable(untyped: torch.UntypedStorage) -> None:
    """Move memory that `torch.load` allocated into an ordinary storage, if one tensor alone can see it."""
    is_private = torch._C._storage_Use_Count(untyped._cdata) == 2 and threading.active_count() == 1
    if is_private and not untyped.resizable():
        with suppress(RuntimeError):
            copy_on_write(untyped)  # It fails for memory that is not torch's, such as an array's.
            untyped._swap_data_ptr_(untyped.clone())


def data_address(untyped: torch.UntypedStorage) -> int:
    """`data_ptr()` counts as a write, and copies a storage that is shared."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return _as_bytes(untyped).const_data_ptr()


def own_parameters(module: torch.nn.Module) -> dict[str, Any]:
    return module._parameters


def own_buffers(module: torch.nn.Module) -> dict[str, Any]:
    return module._buffers


def own_children(module: torch.nn.Module) -> dict[str, Any]:
    """With repeats and None entries, which `named_children` leaves out."""
    return module._modules


def transient_buffer_names(module: torch.nn.Module) -> set[str]:
    return module._non_persistent_buffers_set


def control_flow_operator(name: str) -> HigherOrderOperator:
    import torch._higher_order_ops  # Registers them.

    return getattr(torch.ops.higher_order, name)


def script_class_name(value: object) -> str | None:
    """The class of a torchbind object, real or fake, such as `demo.Foo`; None for any other value."""
    if isinstance(value, torch.ScriptObject):
        name = value._type().qualified_name()
    elif type(value).__module__.startswith("torch."):  # A user's __getattr__ may raise anything.
        name = getattr(value, "class_fqn", None) or getattr(value, "script_class_name", None)
    else:
        return None
    return name.removeprefix("__torch__.torch.classes.") if isinstance(name, str) else None


@contextmanager
def attempts_unlogged() -> Iterator[None]:
    """A failed attempt is no news to the user, but torch logs it."""
    thread = threading.get_ident()
    loggers = [logging.getLogger(f"torch.{name}") for name in _LOGGERS]

    def is_foreign(record: logging.LogRecord) -> bool:
        return record.thread != thread

    for logger in loggers:
        logger.addFilter(is_foreign)
    try:
        with warnings_ignored():
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_foreign)
