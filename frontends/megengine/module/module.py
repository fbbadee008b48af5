"""`Module`, with MegEngine's rules for naming submodules and tensors."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from ....core.errors import ScopeIRError, warn
from ....core.provenance import join_path
from ..tensor import Parameter, Tensor
from ..tracing.recording import active_recording


class StateMismatch(ScopeIRError, KeyError, ValueError):
    """Also the builtin errors that MegEngine raises."""


def members_of(key: str, value: Any) -> Iterator[tuple[str, Tensor | Module]]:
    """The tensors and modules in an attribute, through lists, tuples and dicts, with keys such as `d.k.1`."""
    if isinstance(value, Tensor | Module):
        yield key, value
    elif isinstance(value, dict | list | tuple):
        items = (
            sorted(value.items(), key=lambda item: str(item[0]))
            if isinstance(value, dict)
            else enumerate(value)
        )
        for inner, item in items:
            yield from members_of(f"{key}.{inner}", item)


def adopt(member: Tensor | Module, prefix: str, key: str) -> None:
    """A member keeps its first key. Stored again under that key, it takes the new parent's path."""
    if isinstance(member, Tensor):
        key = member.name or key
    if member._key and member._key != key:
        return
    member._key, member._prefix = key, prefix
    if isinstance(member, Module):
        for inner, child in member._members():
            adopt(child, join_path(prefix, key), inner)


class _Hook:
    def __init__(self, hooks: dict[_Hook, Callable[..., Any]], function: Callable[..., Any]) -> None:
        self._hooks = hooks
        hooks[self] = function

    def remove(self) -> None:
        self._hooks.pop(self, None)


class Module:
    """A layer or a model. While it runs, its `name`, or else its key in its parent, is part of the scope."""

    name: str | None = None
    training = True
    quantize_disabled = False
    _key = ""
    _prefix = ""
    _has_flat_state = False
    """Whether `state_dict` flattens its tensors, as MegEngine does for normalizations."""

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise ScopeIRError(f"a module's name must be a string that is not blank, not {name!r}")
        self.name = name
        self._pre_hooks: dict[_Hook, Callable[..., Any]] = {}
        self._hooks: dict[_Hook, Callable[..., Any]] = {}

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise ScopeIRError(f"{type(self).__name__} does not define `forward`")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if "_hooks" not in vars(self):
            raise ScopeIRError(f"{type(self).__name__}.__init__ must call `super().__init__()`")
        recording, name = active_recording(), self.name or self._key
        with recording.scope(name, type(self)) if recording is not None and name else nullcontext():
            for hook in list(self._pre_hooks.values()):
                if (changed := hook(self, inputs)) is not None:
                    inputs = changed if isinstance(changed, tuple) else (changed,)
            outputs = self.forward(*inputs, **kwargs)
            for hook in list(self._hooks.values()):
                if (changed := hook(self, inputs, outputs)) is not None:
                    outputs = changed
            return outputs

    def __setattr__(self, name: str, value: Any) -> None:
        for key, member in members_of(name, value):
            adopt(member, join_path(self._prefix, self._key) or self.name or "", key)
        super().__setattr__(name, value)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> _Hook:
        return _Hook(self._pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> _Hook:
        return _Hook(self._hooks, hook)

    def _members(self) -> Iterator[tuple[str, Tensor | Module]]:
        """By key, and each once."""
        seen = {id(self)}
        for attribute, value in sorted(vars(self).items()):
            for key, member in members_of(attribute, value):
                if id(member) not in seen:
                    seen.add(id(member))
                    yield key, member

    def _walk(
        self, prefix: str | None, recursive: bool, seen: set[int] | None = None
    ) -> Iterator[tuple[str, Any]]:
        seen = seen or {id(self)}
        for key, member in self._members():
            if id(member) not in seen:
                seen.add(id(member))
                yield join_path(prefix, key), member
                if recursive and isinstance(member, Module):
                    yield from member._walk(join_path(prefix, key), recursive, seen)

    def named_tensors(
        self, prefix: str | None = None, recursive: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return (pair for pair in self._walk(prefix, recursive) if isinstance(pair[1], Tensor))

    def named_parameters(
        self, prefix: str | None = None, recursive: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return (pair for pair in self.named_tensors(prefix, recursive) if isinstance(pair[1], Parameter))

    def named_buffers(
        self, prefix: str | None = None, recursive: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return (pair for pair in self.named_tensors(prefix, recursive) if not isinstance(pair[1], Parameter))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return (pair for pair in self._walk(None, False) if isinstance(pair[1], Module))

    def named_modules(self, prefix: str | None = None) -> Iterator[tuple[str, Module]]:
        yield prefix or "", self
        yield from (pair for pair in self._walk(prefix, True) if isinstance(pair[1], Module))

    def tensors(self, recursive: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_tensors(None, recursive))

    def parameters(self, recursive: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_parameters(None, recursive))

    def buffers(self, recursive: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers(None, recursive))

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def apply(self, fn: Callable[[Module], Any]) -> None:
        for module in self.modules():
            fn(module)

    def train(self, mode: bool = True, recursive: bool = True) -> None:
        if recursive:
            self.apply(lambda module: module.train(mode, recursive=False))
        else:
            self.training = mode

    def eval(self) -> None:
        self.train(False)

    def disable_quantize(self, value: bool = True) -> None:
        self.apply(lambda module: setattr(module, "quantize_disabled", value))

    def _state(self, prefix: str = "") -> Iterator[tuple[str, Tensor, bool]]:
        members = list(self._members())
        for key, member in members:
            if isinstance(member, Tensor):
                yield prefix + key, member, self._has_flat_state
        for key, member in members:
            if isinstance(member, Module):
                yield from member._state(f"{prefix}{key}.")

    def state_dict(self, rst: None = None, prefix: str = "", keep_var: bool = False) -> OrderedDict[str, Any]:
        """Arrays by attribute path, or the tensors themselves with `keep_var`."""
        state: OrderedDict[str, Any] = OrderedDict()
        for key, tensor, is_flat in self._state(prefix):
            value = tensor if keep_var else tensor.numpy()
            state[key] = value.reshape(-1) if is_flat else value
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any] | Callable[[str, Tensor], Any], strict: bool = True
    ) -> None:
        """Takes arrays by key, or a function from a key and its tensor to an array."""
        state = list(self._state())
        if not isinstance(state_dict, Mapping):
            state_dict = {
                key: value for key, tensor, _ in state if (value := state_dict(key, tensor)) is not None
            }
        keys = {key for key, _, _ in state}
        listed = {"missing": sorted(keys.difference(state_dict)), "unused": sorted(set(state_dict) - keys)}
        if faults := "; ".join(f"{what}: {', '.join(found)}" for what, found in listed.items() if found):
            if strict:
                raise StateMismatch(
                    f"the state does not fit the model ({faults}); `strict=False` loads the rest"
                )
            warn(f"the state fits the model only in part ({faults})")
        loaded: list[tuple[Tensor, Tensor]] = []
        for key, tensor, is_flat in state:
            if key in state_dict:
                array = np.asarray(state_dict[key])
                if array.shape != tensor.shape and not (is_flat and array.size == tensor.size):
                    raise StateMismatch(
                        f"{key} has the shape {tensor.shape}, but the state has {array.shape}"
                    )
                loaded.append((tensor, Tensor(array.reshape(tensor.shape))))
        for tensor, value in loaded:
            tensor._reset(value)

    def __repr__(self) -> str:
        lines = [f"  ({key}): {child!r}".replace("\n", "\n  ") for key, child in self.named_children()]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"]) if lines else f"{type(self).__name__}()"


class Sequential(Module):
    """Its layers' keys are their positions, or the keys of the one dict that it is given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        is_keyed = len(args) == 1 and isinstance(args[0], Mapping)
        layers = args[0] if is_keyed else {str(index): layer for index, layer in enumerate(args)}
        self.layer_keys: list[str] = list(layers)
        for key, layer in layers.items():
            setattr(self, key, layer)

    @property
    def layer_values(self) -> list[Module]:
        return [getattr(self, key) for key in self.layer_keys]

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential({key: getattr(self, key) for key in self.layer_keys[index]})
        return getattr(self, self.layer_keys[index])

    def __setitem__(self, index: int, layer: Module) -> None:
        setattr(self, self.layer_keys[index], layer)

    def __delitem__(self, index: int | slice) -> None:
        for key in self.layer_keys[index] if isinstance(index, slice) else [self.layer_keys[index]]:
            delattr(self, key)
        del self.layer_keys[index]

    def __len__(self) -> int:
        return len(self.layer_keys)

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layer_values)

    def forward(self, inp: Any) -> Any:
        for layer in self:
            inp = layer(inp)
        return inp
