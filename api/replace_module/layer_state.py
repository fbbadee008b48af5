"""Exchanges the weights and the inner layers of some layers for those of other programs."""

from __future__ import annotations

import re
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...core.diagnostics import op_error
from ...core.document import Document
from ...core.provenance import enclosing_calls
from ...core.weights import WeightStore
from ...core.xdsl_private import block_ops, erase_op, insert_op, nested_ops, string_attribute
from ...dialects.model.declarations import GetOp, ParamOp, ScopeOp, params_of, symbol
from ...dialects.structure import functions_of
from ...rewriting.state import tied_names

_LITERAL = re.compile(r"(?:lifted_tensor|constant)(?:_[0-9]+)*\Z")
_NEW = "<new>"
"""Before the name of each new weight, until the old one of that name is gone."""


class LayerState:
    def __init__(self, module: ModuleOp, weights: WeightStore) -> None:
        self._module, self._weights = module, weights
        self._old = params_of(module)
        self._names = tied_names(self._old)
        self.paths: dict[str, dict[str, str]] = {}
        """For each layer that is exchanged, the scope table of what takes its place."""
        self._new: dict[str, ParamOp] = {}
        self._first_names: dict[tuple[int, str], str] = {}
        self._first_function = functions_of(module)[0]

    def belongs_to(self, name: str, path: str) -> bool:
        """Whether the weight is the layer's own under some name, or is a literal."""
        param = self._old.get(name)
        if param is None or (param.kind == "constant" and _LITERAL.search(name)):
            return True
        return any(other.startswith(f"{path}.") for other in self._names[param.tied_to or name])

    def adopt(self, document: Document, path: str, scopes: dict[str, str], owner: object) -> dict[str, str]:
        """Declare a program's state under `path`; one owner's is tied across paths. Returns the names for now."""
        self.paths[path], names = scopes, {}
        for name, param in sorted(params_of(document.module).items(), key=lambda item: bool(item[1].tied_to)):
            # Literals are numbered within one capture.
            source = id(document if param.kind == "constant" else owner), param.tied_to or name
            full = f"{_NEW}{path}.{name}"
            while param.kind == "constant" and full in self._new and self._first_names.get(source) != full:
                full += "_"
            first = self._first_names.setdefault(source, full)
            names[name] = first
            if full in self._new:
                continue
            placement = param.placement
            placement = replace(placement, storage=placement.storage and f"{path}.{placement.storage}")
            tie = {"placement": placement} if first == full else {"tied_to": first}
            self._new[full] = ParamOp.declare(full, param.type, param.kind, **tie)  # pyright: ignore
            insert_op(self._new[full], self._module.body.block, self._first_function)
            if (weight := document.weights.get(source[1])) is not None:
                self._weights[full] = weight
            if name in document.weights.objects:
                self._weights.objects[full.removeprefix(_NEW)] = document.weights.objects[name]
        return names

    def is_inside(self, path: str) -> bool:
        """Whether it is a layer within one that is exchanged."""
        return self._is_exchanged(path) and path not in self.paths

    def _is_exchanged(self, name: str) -> bool:
        return any(path in self.paths for path in enclosing_calls(name))

    def finish(self) -> None:
        renames = {name: name.removeprefix(_NEW) for name in self._new} | self._remove_old()
        for name, param in self._new.items():
            param.properties["sym_name"] = string_attribute(renames[name])
            if name in self._weights:
                weight = self._weights.pop(name)
                if param.parent is not None:
                    self._weights[renames[name]] = weight
            if param.tied_to is not None:
                param.properties["tied_to"] = symbol(renames[param.tied_to])
        params = params_of(self._module)
        for op in nested_ops(self._module):
            if isinstance(op, GetOp):
                op.properties["param"] = symbol(name := renames.get(op.symbol, op.symbol))
                if name not in params or params[name].type != op.results[0].type:
                    user = next((use.operation for use in op.results[0].uses), op)
                    raise op_error(
                        user, f"this op reads '{name}' from outside its layer, and the new module lacks it"
                    )
        self._exchange_scopes()

    def _remove_old(self) -> dict[str, str]:
        """A weight that is tied to one outside lives on under that name. Returns the names that change."""
        renames: dict[str, str] = {}
        for first, names in self._names.items():
            kept = [name for name in names if not self._is_exchanged(name)]
            if kept and first not in kept and self._old[first].parent is not None:
                del self._old[kept[0]].properties["tied_to"]
                self._old[kept[0]].placement = self._old[first].placement
                if first in self._weights:
                    self._weights[kept[0]] = self._weights[first]
                for name in kept[1:]:
                    self._old[name].properties["tied_to"] = symbol(kept[0])
            for name in set(names) - set(kept):
                if self._old[name].parent is not None:
                    erase_op(self._old[name])
                self._weights.pop(name, None)
                renames |= {name: first if first in kept else kept[0]} if kept else {}
        return renames

    def _exchange_scopes(self) -> None:
        top = self._module.body.block
        old: list[Operation] = []
        for op in block_ops(top):
            if isinstance(op, ScopeOp) and self._is_exchanged(op.path):
                old.append(op)
                for inner, class_name in self.paths.get(op.path, {}).items():
                    insert_op(ScopeOp.declare(f"{op.path}.{inner}".removesuffix("."), class_name), top, op)
        for op in old:
            erase_op(op)
