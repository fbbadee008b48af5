"""Reads `dynamic_shapes`: all that torch.export takes, and text such as "batch", "past + seq" or "1 <= n <= 64"."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch.export import Dim

from ....core.errors import ScopeIRError, did_you_mean
from ....core.sizes import evaluate, kind_of_number, names_in, parse_size, solve, symbol
from ....dialects.model.trees import LEAF, Tree
from .example_call import ExampleCall, Fixing, NamedSize

_RANGE = re.compile(r"\s*(?:(\d{1,18})\s*<=\s*)?([^\W\d]\w*)\s*(?:(<=|>=)\s*(\d{1,18})\s*)?")
_Hint = type(Dim.AUTO)
_SIZES = (str, Dim, _Hint)


class IfPossible(str):
    """A size that becomes static, without a warning, if the model needs that."""


def with_dynamic_shapes(call: ExampleCall, spec: Any) -> ExampleCall:
    """The call with a symbolic shape for each input that `spec` makes dynamic."""
    specs = _by_parameter(call, spec)
    reader = _Reader(call.leaves)
    parameters = [
        dataclasses.replace(item, tree=tree, is_optional=item.is_optional and tree == item.tree)
        for item in call.parameters
        for tree in [reader.read(item.tree, specs.get(item.name), item.name)]
    ]
    return dataclasses.replace(
        call, parameters=parameters, leaves=reader.leaves, shapes=reader.shapes, sizes=reader.named_sizes()
    )


def for_export(call: ExampleCall, spec: Any) -> Any:
    """`spec` in the form that torch.export takes."""

    def converted(item: Any) -> Any:
        if isinstance(item, str):
            name, low, high = _named_range(item)
            return Dim.DYNAMIC if name is None else dims.setdefault(name, Dim(name, min=low, max=high))
        if isinstance(item, Mapping):
            return {key: converted(value) for key, value in item.items()}
        return type(item)(map(converted, item)) if type(item) in (tuple, list) else item

    dims: dict[str, Dim] = {}
    if isinstance(spec, Mapping) or (isinstance(spec, tuple | list) and any(call.variadic.values())):
        spec = dict.fromkeys(call.given) | _by_parameter(call, spec)
        for group, names in call.variadic.items():
            entries = {name: spec.pop(name) for name in names}
            if entries:
                spec[group] = entries if names[0] in call.keywords else tuple(entries.values())
    return converted(spec)


def _refuse(problem: str) -> NoReturn:
    raise ScopeIRError(f"dynamic_shapes {problem}")


def _by_parameter(call: ExampleCall, spec: Any) -> dict[str, Any]:
    """torch.export nests the entries for `*args` and `**kwargs`; they may also stand beside the others."""
    group_of = {name: group for group, names in call.variadic.items() for name in names}
    groups = list(dict.fromkeys(group_of.get(name, name) for name in call.given))
    if isinstance(spec, tuple | list):
        is_nested = len(spec) == len(groups) and all(
            _holds_entries(item, call.variadic[name])
            for name, item in zip(groups, spec)
            if name in call.variadic
        )
        if not is_nested and len(spec) != len(call.given):
            _refuse(
                f"needs an entry or None for each of the inputs ({', '.join(call.given)}), got {len(spec)}"
            )
        spec = dict(zip(groups if is_nested else call.given, spec))
    if not isinstance(spec, Mapping):
        _refuse(f'must be a dict or a tuple, such as {{"x": {{0: "batch"}}}}, got a {type(spec).__name__}')
    specs = {}
    for name, item in spec.items():
        if name in call.variadic and name not in call.given and _holds_entries(item, call.variadic[name]):
            specs.update(item if isinstance(item, Mapping) else zip(call.variadic[name], item or ()))
        elif name in call.given or item is None:
            specs[name] = item
        else:
            hint = did_you_mean(str(name), call.given) or f"; the inputs are {', '.join(call.given)}"
            _refuse(f"names {name!r}, which is not among the example inputs{hint}")
    return specs


def _holds_entries(spec: Any, names: Sequence[str]) -> bool:
    if isinstance(spec, Mapping):
        return spec.keys() <= set(names)
    is_sequence = isinstance(spec, tuple | list) and len(spec) == len(names)
    return spec is None or (is_sequence and not any(isinstance(item, _SIZES) for item in spec))


def _named_range(text: str) -> tuple[str | None, int | None, int | None]:
    if (match := _RANGE.fullmatch(text)) is None:
        return None, None, None
    low, name, sign, bound = match.groups()
    low, high = (bound, None) if sign == ">=" else (low, bound)
    return name, None if low is None else int(low), None if high is None else int(high)


class _Reader:
    def __init__(self, leaves: Sequence[Any]) -> None:
        self._given: Iterator[Any] = iter(leaves)
        self.leaves: list[Any] = []
        self.shapes: list[Any] = []
        self._sizes: dict[str, NamedSize] = {}
        self._found: list[tuple[Any, int, str]] = []

    def read(self, tree: Tree, spec: Any, where: str) -> Tree:
        """The tree, in which an integer that is dynamic has become a leaf."""
        if tree.kind == "leaf":
            self.leaves.append(leaf := next(self._given))
            self.shapes.append(self._shape(leaf, spec, where) if isinstance(leaf, torch.Tensor) else None)
        elif type(tree.value) is int and type(size := self._size(spec, tree.value, where, where)) is not int:
            self.leaves.append(tree.value)
            self.shapes.append(size)
            return LEAF
        elif tree.items:
            keys = range(len(tree.items)) if tree.keys is None else tree.keys
            specs = self._item_specs(tree, keys, spec, where)
            items = [
                self.read(item, part, f"{where}.{key}") for key, item, part in zip(keys, tree.items, specs)
            ]
            return dataclasses.replace(tree, items=tuple(items))
        elif isinstance(spec, _SIZES) and spec != Dim.STATIC and type(tree.value) is not int:
            _refuse(f"can make only tensors and integers dynamic, but '{where}' is {tree.value!r}")
        return tree

    def _item_specs(self, tree: Tree, keys: Sequence[Any], spec: Any, where: str) -> Sequence[Any]:
        has_sizes = isinstance(spec, Mapping) and all(type(key) is int for key in spec)
        if spec is None or (has_sizes and any(isinstance(item, _SIZES) for item in spec.values())):
            return [spec] * len(keys)  # The dimensions of every tensor inside, as of a cache.
        if isinstance(spec, Mapping) and spec.keys() <= set(keys):
            return [spec.get(key) for key in keys]
        if isinstance(spec, tuple | list):
            if len(spec) == len(keys):
                return spec
            present = [key for key, item in zip(keys, tree.items) if item != Tree("constant")]
            if len(spec) == len(present):  # A registered dataclass leaves out the fields that are None.
                return [dict(zip(present, spec)).get(key) for key in keys]
        _refuse(f"needs an entry for each item of '{where}', which has {', '.join(map(repr, keys))}")

    def _shape(self, tensor: torch.Tensor, spec: Any, where: str) -> tuple[Any, ...]:
        rank = tensor.dim()
        if isinstance(spec, tuple | list) and len(spec) == rank:
            spec = dict(enumerate(spec))
        spec = {} if spec is None else spec
        if not isinstance(spec, Mapping) or not all(type(dim) is int and -rank <= dim < rank for dim in spec):
            _refuse(
                f"""needs a dict such as {{0: "batch"}} for '{where}', which has {rank} dimensions; got {spec!r}"""
            )
        by_dim = {dim % rank: item for dim, item in spec.items()}
        return tuple(
            self._size(by_dim.get(dim), size, f"{where}_{dim}", f"dimension {dim} of '{where}'")
            for dim, size in enumerate(tensor.shape)
        )

    def _size(self, spec: Any, example: int, default_name: str, place: str) -> Any:
        if spec is None or (isinstance(spec, _Hint) and spec.type == Dim.STATIC.type):
            return example
        if isinstance(spec, _Hint):
            name = re.sub(r"\W|\A(?=\d)", "_", default_name)
            size = self._declare(
                name, spec.min, spec.max, "with a warning" if spec.type == Dim.AUTO.type else "never"
            )
        elif isinstance(spec, Dim):
            size, root = parse_size(spec.__name__), getattr(spec, "root", spec)
            if names_in(size):
                self._declare(root.__name__, root.min, root.max if isinstance(root.max, int) else None)
        elif isinstance(spec, str):
            name, low, high = _named_range(spec)
            size = parse_size(name or spec)
            for name in sorted(names_in(size)):
                self._declare(name, low, high, "quietly" if isinstance(spec, IfPossible) else "never")
        else:
            size = spec
        if kind_of_number(size) != "int":
            _refuse(f'needs a name such as "batch", a Dim or None for {place}; got {spec!r}')
        self._found.append((size, example, place))
        return size

    def _declare(self, name: str, low: int | None, high: int | None, may_be_fixed: Fixing = "never") -> Any:
        old = self._sizes.get(name, NamedSize(0, None, 0, may_be_fixed))
        highs = [bound for bound in (high, old.high) if bound is not None]
        self._sizes[name] = old._replace(low=max(low or 0, old.low), high=min(highs, default=None))
        return symbol(name)

    def named_sizes(self) -> dict[str, NamedSize]:
        values = solve([(size, example) for size, example, _ in self._found])
        for size, example, place in self._found:
            if unknown := sorted(names_in(size) - values.keys()):
                _refuse(f"gives {size} for {place}, but no input tells the size '{unknown[0]}'")
            if evaluate(size, values) != example:
                known = "".join(f", with {name} = {values[name]}" for name in sorted(names_in(size)))
                _refuse(f"gives {size} for {place}{known}, but the example has {example}")
        for name, (low, high, *_) in self._sizes.items():
            if values[name] < low or (high is not None and values[name] > high):
                bounds = f"at least {low}" if high is None else f"from {low} to {high}"
                _refuse(f"says that '{name}' is {bounds}, but the example has {values[name]}")
        return {name: size._replace(example=values[name]) for name, size in self._sizes.items()}
