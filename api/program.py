"""A model as IR, with its weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from ..core.document import Document
from ..core.files import PathLike
from ..core.node import Node
from ..core.performance import collector_paused
from ..core.xdsl_private import OpSnapshot, nested_ops
from ..dialects.functions import inlined, walk_calls
from ..dialects.model.declarations import params_of
from ..dialects.model.state import swap_weights
from ..dialects.structure import CAPTURE, computing_ops, module_text_attribute
from ..passes.infrastructure.edited_types import check_types
from ..passes.infrastructure.manager import PassLike, run_passes
from ..text.linked_weights import document_text
from ..text.saving import save_document

if TYPE_CHECKING:
    import torch

    from ..text.short import ShortView


class Program:
    """Made by `from_torch`, `from_megengine`, `load` or `parse`. `str(program)` is its text."""

    def __init__(self, document: Document) -> None:
        self._document = document

    @property
    def module(self) -> ModuleOp:
        """The xDSL `ModuleOp`."""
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
        """Run pipeline strings, functions of an Editor, ModulePasses and RewritePatterns, or lists of them, in place.

        After an error the program is as it was before the call.
        """
        with collector_paused():
            snapshot, weights = OpSnapshot(self.module), self._document.weights.copy()
            kept_gradients = self._document.keeps_gradients
            try:
                run_passes(self._document, passes)
            except BaseException:
                snapshot.restore()
                self._document.weights, self._document.keeps_gradients = weights, kept_gradients
                raise
            del snapshot  # Or the collector would go through it when it resumes.
        return self

    def clone(self) -> Program:
        """An independent copy. Its weights cost no memory."""
        return Program(self._document.clone())

    def save(self, path: PathLike) -> None:
        """Write the text to `path`, and the weights beside it as a .safetensors file, atomically."""
        save_document(self._document, path)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Copies of the parameters and persistent buffers, by the model's names; `load_state_dict` takes edits."""
        from ..runtime.state import state_tensors

        params = params_of(self.module)
        tensors = state_tensors(self._document)
        return {
            name: tensor for name, tensor in tensors.items() if params[name].kind in ("parameter", "buffer")
        }

    def load_state_dict(self, state_dict: Mapping[str, torch.Tensor]) -> Program:
        """Replace every parameter and persistent buffer, in place. Modules made earlier keep their weights."""
        from ..runtime.state import weights_from

        swap_weights(self._document, weights_from(state_dict))
        return self

    def to_module(
        self,
        objects: Mapping[str, object] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> torch.nn.Module:
        """A module with the model's call signature, output structure and state_dict keys, run by torch.fx.

        Its weights are its own, and are copied when it or its user first writes them. `objects` supplies
        torchbind objects by name, which saved text does not hold. `functions` runs parts, by name, in other ways.
        """
        from ..passes.extract.delegation import delegate
        from ..runtime.executor import build_module

        document = aten_document(self, marks_calls=bool(functions))
        if functions:
            document = dataclasses.replace(document, keeps_gradients=False)
            delegate(document, functions)
        return build_module(document, objects)

    def show(self, scope: str | None = None, depth: int | None = None, *, sources: bool = False) -> ShortView:
        """The program for reading: a string, nested by layer, with repeated layers folded into one.

        `scope` is a layer or a glob of layers, `depth` the number of levels, and `sources` adds source lines.
        """
        from ..text.short import short_view

        return short_view(self._document, scope, depth, sources)

    def __str__(self) -> str:
        return document_text(self._document)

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
    check_types(document)
    if any(op.name.startswith("mge.") for op in nested_ops(document.module)):
        document = document.clone()
        run_passes(document, "convert-mge-to-aten")
    return inlined(document, marks_calls)
