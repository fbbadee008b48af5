"""What the model's Python has asked of torch. Two traces that took one path have equal logs, whatever their ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import torch

from ....core.sizes import Expr
from ....dialects.model.trees import Tree
from ....rewriting.recording import TensorSlot, stand_in_slot
from ....runtime.inference.calls import CONSTANTS
from ....runtime.symbolic import SYMBOLIC, unwrap
from ....runtime.values import flat_results
from ...sources import user_caller
from .recorder import Recorder

_KEPT = {*CONSTANTS, *SYMBOLIC}
_ASK_FOR_SYMBOLS = ("SymInt", "SymFloat", "SymBool", "statically_known_", "guard_or_")
_TELL_BY_CHANCE = {"type", "hasattr", "str", "repr", "format"}


class CallLog:
    """It leaves out the questions, such as for a shape. A tensor goes by the call that last returned it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._calls: list[list[Any]] = []
        self._op_counts: list[int] = []
        self._labels: dict[TensorSlot, Any] = {}

    def add(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        results = result if isinstance(result, list | tuple) and result else (result,)
        if isinstance(results[0], torch.Tensor) or (result is None and _takes_tensors(args)):
            self._add(self._described((*args, *kwargs.values()), [function, *kwargs]))
            for index, slot in enumerate(map(stand_in_slot, results)):
                if slot is not None:
                    self._labels[slot] = len(self._calls), index

    def add_outputs(self, tree: Tree, leaves: Iterable[Any]) -> None:
        self._add(self._described([_nested(tree, iter(leaves))], []))

    def _add(self, call: list[Any]) -> None:
        self._calls.append(call)
        self._op_counts.append(len(self._recorder.steps))

    def _described(self, values: Iterable[Any], found: list[Any]) -> list[Any]:
        for value in values:
            if type(value) in _KEPT:
                found.append(value)
            elif (slot := stand_in_slot(value)) is not None:
                found.append(self._labels.get(slot) or ("input", slot.value.index))  # pyright: ignore
            elif isinstance(value, list | tuple):
                found.append(("items", len(value)))
                self._described(value, found)
            elif type(value) is slice:
                self._described((slice, value.start, value.stop, value.step), found)
            else:
                found.append((type(value), self._recorder.has_used(value) and id(value)))
        return found

    def first_difference(self, other: CallLog) -> int | None:
        """How many ops this trace had after the first call that differs at the example's sizes."""
        for count, own, theirs in zip_longest(self._op_counts, self._evaluated(), other._evaluated()):
            if own != theirs:
                return self._op_counts[-1] if count is None else count
        return None

    def _evaluated(self) -> Iterator[list[Any]]:
        def evaluated(value: Any) -> Any:
            if type(value := unwrap(value)) is Expr:
                value = self._recorder.sizes.example_of(value)
            return f"{value:.12g}" if type(value) is float else value

        return ([evaluated(value) for value in call] for call in self._calls)


class _AnyLabel:
    def __eq__(self, other: object) -> bool:
        return True

    __hash__ = object.__hash__


class LenientLog(CallLog):
    """Also leaves out the calls of a function that takes another path for symbols on purpose."""

    def add(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        names = frame.f_code.co_names if (frame := user_caller()) else ()
        if any(name.startswith(_ASK_FOR_SYMBOLS) for name in names) and _TELL_BY_CHANCE.isdisjoint(names):
            slots = filter(None, map(stand_in_slot, flat_results(result)))
            self._labels.update(dict.fromkeys(slots, _AnyLabel()))
        else:
            super().add(function, args, kwargs, result)


def _takes_tensors(args: Any) -> bool:
    """As a write does, unlike a check of sizes."""
    return bool(args) and isinstance(args[0], torch.Tensor | list | tuple)


def _nested(tree: Tree, leaves: Iterator[Any]) -> Any:
    """A size among the outputs is a leaf if it is dynamic, and else a constant."""
    if tree.kind == "leaf":
        return next(leaves)
    return tree.value if tree.kind == "constant" else [_nested(item, leaves) for item in tree.items]
