"""What a model does to its inputs besides their elements: reading a tensor's attributes, changing a container."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ....core.document import Document
from ....dialects.model.signature import read_signature, write_signature
from ....dialects.model.trees import UPDATED_KINDS, Tree
from ....dialects.structure import entry_function
from ....runtime.trees import open_container
from ...python_state.snapshot import Snapshot
from ...python_state.unknown import FREEZE_ADVICE, Unknown, refuse
from .example_call import ExampleCall

_Watched = dict[str, tuple[Any, Snapshot]]


class InputChanges:
    """A dict, list or cache that the model changes and returns is updated by the program too."""

    def __init__(self, call: ExampleCall, freeze_first_call: bool) -> None:
        self._call = call
        self._is_frozen = freeze_first_call
        self._updates: dict[tuple[int, ...], str] = {}
        """By the way to it in the outputs, the parameter that each such container came in."""

    def watch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Watched:
        self._hide_attributes(args, kwargs)
        given = dict(zip((parameter.name for parameter in self._call.parameters), args)) | dict(kwargs)
        return {
            name: (value, Snapshot([("", SimpleNamespace(**{name: value}))], torch.Tensor))
            for name, value in given.items()
            if not isinstance(value, torch.Tensor | int | float | str | None)
        }

    def _hide_attributes(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """A program cannot check that a later input has the same."""
        examples = [leaf for leaf in self._call.leaves if isinstance(leaf, torch.Tensor)]
        if not any(map(vars, examples)):
            return
        tensors = (leaf for leaf in self._call.leaves_of(args, kwargs) if isinstance(leaf, torch.Tensor))
        for example, tensor in zip(examples, tensors):
            for key, value in vars(example).items() if type(example) is torch.Tensor else ():
                message = f"forward reads '{key}', an attribute of an input tensor; pass it as an argument"
                if not key.startswith("_"):
                    vars(tensor)[key] = value if self._is_frozen else Unknown(message)

    def check(self, watched: _Watched, outputs: Any) -> None:
        for name, (value, snapshot) in watched.items():
            if self._is_frozen or not (changes := snapshot.changes()):
                continue
            way = next(_ways_to(value, outputs), None)
            if way is not None and (opened := open_container(value)) and opened[0].kind in UPDATED_KINDS:
                self._updates[way] = name
            elif way is None or not type(value).__name__.endswith("Cache"):
                refuse(
                    f"forward changes {changes[0].name} among its inputs, and a program would leave the caller's "
                    "as it is; return that dict or list too, or write the tensor in place",
                    FREEZE_ADVICE,
                )

    def record_updates(self, document: Document) -> None:
        def marked(tree: Tree, way: tuple[int, ...]) -> Tree:
            items = tuple(marked(item, (*way, index)) for index, item in enumerate(tree.items))
            return dataclasses.replace(tree, items=items, value=self._updates.get(way, tree.value))

        if self._updates:
            signature = read_signature(function := entry_function(document.module))
            signature.outputs = marked(signature.outputs, ())
            write_signature(function, signature)


def _ways_to(wanted: Any, value: Any, way: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    if value is wanted:
        yield way
    elif len(way) < 4 and (opened := open_container(value)) is not None:
        for index, child in enumerate(opened[1]):
            yield from _ways_to(wanted, child, (*way, index))
