"""The named sizes of a program's inputs: what is known of them, which values they may take, and an example."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ...core.errors import ScopeIRError
from ...core.sizes import Facts, evaluate, kind_of_number, names_in, parse_size
from ..types import tensor_info
from .signature import Signature

_TRIED_SIZES = (*range(2, 65), 128, 256, 512, 1024, 1, 0)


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
