"""Matches a call to a program's signature: names, nesting, types and sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..core.errors import ScopeIRError, did_you_mean
from ..core.sizes import Size, evaluate, names_in, solve
from ..dialects.bind import ObjectType
from ..dialects.model.input_sizes import check_sizes, size_names
from ..dialects.model.signature import Input, Parameter, Signature
from ..dialects.types import scalar_kind, tensor_info
from .caches import CACHE_NAMES
from .size_conditions import size_conditions
from .torch_private import script_class_name
from .trees import collect_leaves, put_together
from .values import DTYPE_NAMES, TORCH_DTYPES

_SCALARS = {
    "bool": (bool, torch.SymBool),
    "int": (int, torch.SymInt),
    "float": (float, int, torch.SymFloat),
    "complex": (complex, float, int),
}


class CallChecker:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._conditions = size_conditions(signature)
        self._positional = [parameter for parameter in signature.parameters if parameter.passing != "keyword"]
        self._by_keyword: dict[str, Parameter] = {}
        inputs = iter(signature.inputs)
        for parameter in signature.parameters:
            names = [next(inputs).name for _ in range(parameter.tree.leaf_count)]
            if parameter.tree.kind == "leaf":
                self._by_keyword[names[0]] = parameter  # The name from `input_names` works too.
        for parameter in signature.parameters:
            is_cache = parameter.tree.kind == "cache" and parameter.name in CACHE_NAMES
            for name in CACHE_NAMES if is_cache else [parameter.name]:
                self._by_keyword.setdefault(name, parameter)

    def flat_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        leaves = self.unchecked_inputs(args, kwargs)
        self.check(leaves)
        return leaves

    def unchecked_inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Checks the names and the nesting, but not the types."""
        given = self._by_name(args, kwargs)
        leaves: list[Any] = []
        fills: dict[int, Parameter] = {}
        for parameter in self._signature.parameters:
            start = len(leaves)
            if parameter.fill is not None and given.get(parameter.name) is None:
                leaves += [None] * parameter.tree.leaf_count
            elif parameter.name in given:
                collect_leaves(parameter.tree, given[parameter.name], leaves, parameter.name)
            elif not parameter.is_optional:
                raise ScopeIRError(
                    f"the input '{parameter.name}' is missing; the program takes {self._usage()}"
                )
            if parameter.is_broadcast and start and len(leaves) > start:
                leaves[start] = _for_each_row(leaves[start], leaves[0])
            if parameter.fill is not None or parameter.tree.kind == "cache":
                fills |= {index: parameter for index in range(start, len(leaves)) if leaves[index] is None}
        return self._filled(leaves, fills) if fills else leaves

    def outputs(self, flat: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What the model returns for this call."""
        return put_together(self._signature.outputs, iter(flat), self._by_name(args, kwargs))

    def sizes_of(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """The named sizes that these flat inputs determine. None stands for an input that was left out."""
        return solve(
            (wanted, size)
            for item, value in zip(self._signature.inputs, leaves)
            if value is not None
            for wanted, (size, _) in zip(item.sizes, _check_type(item, value))
        )

    def _filled(self, leaves: list[Any], fills: Mapping[int, Parameter]) -> list[Any]:
        """Makes up the tensors that were left out, and those of an empty cache."""
        inputs = self._signature.inputs
        sizes = dict.fromkeys(size_names(self._signature), 0) | self.sizes_of(leaves)
        device = next((value.device for value in leaves if isinstance(value, torch.Tensor)), None)
        for index, parameter in fills.items():
            if (info := tensor_info(inputs[index].type)) is not None:
                dims = (evaluate(size, sizes) for size in inputs[index].sizes)
                shape = [max(next(dims, 0), 0) if size is None else size for size in info.shape]
                if parameter.tree.kind == "cache" and 0 not in shape:
                    raise ScopeIRError(
                        f"the cache '{parameter.name}' is empty, but for these inputs '{inputs[index].name}' must "
                        f"have shape {shape}; a mask covers the past and the new tokens"
                    )
                leaves[index] = torch.full(
                    shape, parameter.fill or 0, dtype=TORCH_DTYPES[info.dtype], device=device
                )
        return leaves

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._positional):
            raise ScopeIRError(f"the program takes {self._usage()}, got {len(args)} positional inputs")
        given = {parameter.name: value for parameter, value in zip(self._positional, args)}
        for keyword, value in kwargs.items():
            parameter = self._by_keyword.get(keyword)
            if parameter is None:
                hint = did_you_mean(keyword, self._by_keyword) or f"; it takes {self._usage()}"
                raise ScopeIRError(f"the program has no input '{keyword}'{hint}")
            if parameter.name in given:
                raise ScopeIRError(f"the input '{parameter.name}' is given twice")
            given[parameter.name] = value
        return given

    def _usage(self) -> str:
        required = [parameter.name for parameter in self._signature.parameters if not parameter.is_optional]
        return f"({', '.join(required)})"

    def check(self, leaves: Sequence[Any]) -> None:
        """Check flat inputs against their types, and their dynamic sizes against each other."""
        dynamic: list[tuple[Size, Any, str]] = []
        for declared, value in zip(self._signature.inputs, leaves):
            sizes = _check_type(declared, value)
            dynamic += [(wanted, size, place) for wanted, (size, place) in zip(declared.sizes, sizes)]
        # While the module is being exported, sizes are symbols, and comparing them would fix them.
        found = [size for _, size, _ in dynamic]
        if found and all(isinstance(size, int) for size in found) and not self._accepts(found):
            self._check_sizes(dynamic)

    def _accepts(self, sizes: list[int]) -> bool:
        try:
            return all([condition(sizes) for condition in self._conditions])  # noqa: C419
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return False

    def _check_sizes(self, dynamic: list[tuple[Size, Any, str]]) -> None:
        """Finds the message."""
        sizes = solve((wanted, size) for wanted, size, _ in dynamic)
        for wanted, size, place in dynamic:
            if names_in(wanted) <= sizes.keys() and evaluate(wanted, sizes) != size:
                known = ", ".join(f"{name} = {sizes[name]}" for name in sorted(names_in(wanted)))
                raise ScopeIRError(f"{place} must be {wanted}, with {known}; got {size}")
        check_sizes(self._signature, sizes)


def _for_each_row(value: Any, first: Any) -> Any:
    are_tensors = all(isinstance(item, torch.Tensor) and item.dim() for item in (value, first))
    is_one_row = are_tensors and type(value.shape[0]) is int and value.shape[0] == 1
    return value.expand(first.shape[0], *value.shape[1:]) if is_one_row else value


def _check_type(declared: Input, value: Any) -> list[tuple[Any, str]]:
    """Returns the value's dynamic sizes, each with a description of its place."""
    info = tensor_info(declared.type)
    if info is None:
        kind = scalar_kind(declared.type)
        if (
            isinstance(declared.type, ObjectType)
            and script_class_name(value) == declared.type.class_name.data
        ):
            return []
        if kind is None or not isinstance(value, _SCALARS[kind]):
            raise ScopeIRError(
                f"the input '{declared.name}' must be {kind or declared.type}, got a {type(value).__name__}"
            )
        return [(value, f"the input '{declared.name}'")]
    if not isinstance(value, torch.Tensor):
        raise ScopeIRError(
            f"the input '{declared.name}' must be a torch.Tensor, got a {type(value).__name__}"
        )
    if DTYPE_NAMES.get(value.dtype) != info.dtype:
        found = DTYPE_NAMES.get(value.dtype)
        raise ScopeIRError(
            f"the input '{declared.name}' must have dtype {info.dtype}, got {found}; convert it with .to()"
        )
    shape = value.shape
    if len(shape) != len(info.shape) or any(a is not None and a != b for a, b in zip(info.shape, shape)):
        names = iter(declared.dims)
        wanted = ", ".join(next(names, "?") if size is None else str(size) for size in info.shape)
        raise ScopeIRError(
            f"the input '{declared.name}' must have shape [{wanted}], got {list(shape)}; "
            "to allow other sizes, capture with dynamic_shapes"
        )
    if not declared.dims:
        return []
    return [
        (shape[dim], f"size {dim} of the input '{declared.name}'")
        for dim, size in enumerate(info.shape)
        if size is None
    ]
