"""A model as IR, with its weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Operation

from ..core.document import Document
from ..core.files import PathLike
from ..core.names import kind_of, name_of, user_name_of
from ..core.provenance import Origin, origin_of, origins
from ..core.xdsl_private import nested_ops
from ..dialects.functions import inlined, walk_calls
from ..dialects.model.declarations import params_of
from ..dialects.structure import CAPTURE, computing_ops, module_text_attribute
from ..passes.infrastructure.manager import PassLike, run_passes
from ..text.files import save_document
from ..text.printer import print_module

if TYPE_CHECKING:
    import torch

    from ..text.short import ShortView


@dataclass(frozen=True)
class Node:
    """One computing op of a program."""

    op: Operation
    """The xDSL operation. Layers that share a function share its operations."""
    _location: LocationAttr | None = field(default=None, compare=False)
    """For an op in a function, its location in one call of that."""

    @property
    def _origins(self) -> tuple[Origin, ...]:
        return origins(self._location or self.op.location)

    @property
    def kind(self) -> str:
        """Such as "aten.add.Tensor"; ".default" is left out."""
        return kind_of(self.op)

    @property
    def scope(self) -> str | None:
        """The module path, such as "block.conv"; "" at the root; None for an op without a location."""
        return self._origins[0].scope if self._origins else None

    @property
    def scopes(self) -> tuple[str, ...]:
        """The scope of every op that was merged into this one, its own first."""
        return tuple(dict.fromkeys(origin.scope for origin in self._origins))

    @property
    def name(self) -> str | None:
        """Such as "block.conv.conv2d", once `name-scopes` has run."""
        name, own = name_of(self.op), origin_of(self.op)
        if name is None or own is None or user_name_of(self.op) is not None:
            return name
        call = self._origins[0].call.removesuffix(own.call).rstrip(".")
        return f"{call}.{name}" if call else name

    @property
    def source(self) -> str | None:
        """The user's own line, such as "net.py:12"."""
        return self._origins[0].source if self._origins else None

    def __repr__(self) -> str:
        return f"Node(kind={self.kind!r}, scope={self.scope!r}, name={self.name!r}, source={self.source!r})"


class Program:
    """Made by `from_torch`, `from_megengine`, `load` or `parse`. `str(program)` is its text."""

    def __init__(self, document: Document) -> None:
        self._document = document

    @property
    def module(self) -> ModuleOp:
        return self._document.module

    @property
    def capture(self) -> str | None:
        """The route that made the program, such as "trace" or "export"; None for hand-written text."""
        return module_text_attribute(self.module, CAPTURE)

    def nodes(self) -> list[Node]:
        """Every computing op in order, nested regions too; no declarations, reads of state or terminators.

        A `func.call` is followed by the ops of its function, each with the layer that it has in that call.
        """
        return [Node(op, location) for op, location in walk_calls(self.module)]

    def run_passes(self, *passes: PassLike) -> Program:
        """Run pipeline strings, ModulePasses and RewritePatterns, or lists of them, in place.

        After an error the program is as it was before the call.
        """
        before = self._document.clone()
        try:
            run_passes(self._document, passes)
        except BaseException:
            self.module.detach_region(0)
            self.module.add_region(before.module.detach_region(0))
            self.module.attributes = before.module.attributes
            self._document.weights = before.weights
            raise
        return self

    def clone(self) -> Program:
        """An independent copy. The weights' memory is shared, and no pass writes to it."""
        return Program(self._document.clone())

    def save(self, path: PathLike) -> None:
        """Write the text to `path`, and the weights beside it as a .safetensors file, atomically."""
        save_document(self._document, path)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The parameters and persistent buffers, under the model's own names."""
        from ..runtime.state import state_tensors

        params = params_of(self.module)
        tensors = state_tensors(self._document)
        return {
            name: tensor for name, tensor in tensors.items() if params[name].kind in ("parameter", "buffer")
        }

    def to_module(self, objects: Mapping[str, object] | None = None) -> torch.nn.Module:
        """A module with the model's call signature, output structure and state_dict keys, run by torch.fx.

        It shares the weights that it only reads, and has its own copy of those that it writes. `objects` supplies
        torchbind objects by name, which saved text does not hold.
        """
        from ..runtime.executor import build_module

        return build_module(aten_document(self), objects)

    def show(self, scope: str | None = None, depth: int | None = None, *, sources: bool = False) -> ShortView:
        """The program for reading: a string, nested by layer, with repeated layers folded into one.

        `scope` is a layer or a glob of layers, `depth` the number of levels, and `sources` adds source lines.
        """
        from ..text.short import short_view

        return short_view(self._document, scope, depth, sources)

    def __str__(self) -> str:
        return print_module(self.module)

    def __repr__(self) -> str:
        return f"<scopeir.Program with {len(computing_ops(self.module))} ops>"

    def __deepcopy__(self, memo: object) -> Program:
        return self.clone()


def document_of(program: Program) -> Document:
    """For the folders below `api/`, which work on documents."""
    return program._document


def aten_document(program: Program, marks_calls: bool = False) -> Document:
    """The program's document; for one with calls or in the `mge` dialect, an inlined and lowered copy."""
    document = document_of(program)
    if any(op.name.startswith("mge.") for op in nested_ops(document.module)):
        document = document.clone()
        run_passes(document, "convert-mge-to-aten")
    return inlined(document, marks_calls)
