"""The named sizes of a program's inputs: what is known of them, which values they may take, and an example."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...core.errors import ScopeIRError
from ...core.sizes import (
    Expr,
    Facts,
    Size,
    compute,
    evaluate,
    kind_of_number,
    names_in,
    parse_size,
    solve,
    substitute,
    symbol,
)
from ..types import tensor_info
from .signature import Signature

_TRIED_SIZES = (*range(2, 65), 128, 256, 512, 1024, 1, 0)


class InputSize(NamedTuple):
    """A dynamic dimension of an input or, where `dim` is None, an integer input."""

    input: int
    dim: int | None
    declared: Size
    given: Expr
    """A symbol for what a call has there: `#0`, `#1`, ..."""


class Condition(NamedTuple):
    test: Any
    """In the `given` symbols."""
    text: str
    """In the user's names."""
    input: str | None = None
    """The input whose size it compares with its declaration, if it does."""


def input_sizes(signature: Signature) -> list[InputSize]:
    found: list[InputSize] = []
    for index, item in enumerate(signature.inputs):
        info = tensor_info(item.type)
        dims = [dim for dim, size in enumerate(info.shape) if size is None] if info else [None]
        for dim, size in zip(dims, item.sizes):
            found.append(InputSize(index, dim, size, symbol(f"#{len(found)}")))
    return found


def call_conditions(signature: Signature) -> list[Condition]:
    """All that the sizes of a call must meet. A name that they do not determine goes unchecked, as in `a + b`."""

    def with_source(test: Any, text: str, key: str) -> Condition:
        source = signature.sources.get(key)
        return Condition(test, f"{text} (from {source})" if source else text)

    sizes, conditions = input_sizes(signature), []
    for index, dim, declared, given in sizes:
        name = signature.inputs[index].name
        place = f"the input '{name}'" if dim is None else f"size {dim} of the input '{name}'"
        conditions.append(Condition(compute("eq", given, declared), f"{place} to be {declared}", name))
    lengths = {str(size.declared) for size in sizes if size.dim is not None}
    for name, (low, high) in signature.ranges.items():
        for relation, bound in (("ge", None if name in lengths and low <= 0 else low), ("le", high)):
            if bound is not None:
                test = compute(relation, symbol(name), bound)
                conditions.append(with_source(test, str(test), name))
    conditions += [with_source(parse_size(guard), guard, guard) for guard in signature.guards]

    values = solve((size.declared, size.given) for size in sizes)
    known = {*values, *(size.given.text for size in sizes)}
    return [
        condition._replace(test=test)
        for condition in conditions
        if names_in(condition.test) <= known and (test := substitute(condition.test, values)) is not True
    ]


def size_names(signature: Signature) -> list[str]:
    """In the order of the inputs."""
    dims = [size for item in signature.inputs for size in item.sizes]
    return list(dict.fromkeys(name for size in dims for name in sorted(names_in(size))))


def facts_of(signature: Signature) -> Facts:
    """What holds in every call that the program accepts."""
    facts = Facts()
    of_tensors = [size for item in signature.inputs if tensor_info(item.type) for size in item.sizes]
    plain = {str(size) for size in of_tensors}
    names = size_names(signature)
    for name in names:
        low, high = signature.ranges.get(name, (None, None))
        facts.declare(name, max(low or 0, 0) if name in plain else low, high)
    for size in of_tensors:
        facts.assume(facts.compute("ge", size, 0))
    for guard in map(parse_size, signature.guards):
        if names_in(guard).issubset(names) and kind_of_number(guard) == "bool":
            facts.assume(guard)
    return facts


def check_sizes(signature: Signature, sizes: Mapping[str, int]) -> None:
    """Raises unless the program accepts these sizes. A condition on a size that is not given passes."""

    def captured_by(condition: str, advice: str) -> str:
        source = signature.sources.get(condition)
        return f"; the model's code takes another path otherwise, at {source}" if source else advice

    for name, (low, high) in signature.ranges.items():
        if name in sizes and (sizes[name] < low or (high is not None and sizes[name] > high)):
            bounds = f"at least {low}" if high is None else f"from {low} to {high}"
            advice = captured_by(name, "; capture with a wider range")
            raise ScopeIRError(f"the size '{name}' must be {bounds}, got {sizes[name]}{advice}")
    for text in signature.guards:
        guard = parse_size(text)
        if names_in(guard) <= sizes.keys() and not evaluate(guard, sizes):
            values = ", ".join(f"{name} = {sizes[name]}" for name in sorted(names_in(guard)))
            advice = captured_by(text, "; capture again with an example of these sizes")
            raise ScopeIRError(f"the program was captured for sizes with {text}, got {values}{advice}")


def sizes_near(signature: Signature, candidates: Iterable[int]) -> dict[str, int] | None:
    """The first candidate that the program accepts for all its sizes, each moved into its range."""
    ranges = {name: signature.ranges.get(name, (0, None)) for name in size_names(signature)}
    for candidate in candidates:
        sizes = {
            name: max(low, candidate if high is None else min(candidate, high))
            for name, (low, high) in ranges.items()
        }
        try:
            check_sizes(signature, sizes)
        except ScopeIRError:
            continue
        return sizes
    return None


def example_sizes(signature: Signature) -> dict[str, int]:
    """Those of the call that was captured or, where the program does not record them, small ones."""
    names = size_names(signature)
    if all(name in signature.examples for name in names):
        return {name: signature.examples[name] for name in names}
    return sizes_near(signature, _TRIED_SIZES) or dict.fromkeys(names, 2)
