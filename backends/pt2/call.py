"""How the archive's module is called: the nesting of its inputs and outputs, and names that torch can take."""

from __future__ import annotations

import dataclasses
import keyword
import re
from collections.abc import Sequence
from typing import Any

from ...core.errors import ScopeIRError, warn
from ...dialects.model.signature import Signature
from ...dialects.model.trees import LEAF, Tree
from ...frontends.pytorch.export.torch_private import serialized_class_name
from ...runtime.torch_private import pytree
from ...runtime.trees import put_together

_PLAIN_KINDS = ("leaf", "constant", "unset", "tuple", "list", "dict", "ordered_dict")
_UNSAFE = re.compile(r"""["'\\\x00-\x1f]""")
_USED_BY_TORCHS_CODE = {
    "self",
    "torch",
    "math",
    "operator",
    "getattr",
    "pytree",
    "fx_pytree",
    "inf",
    "nan",
    "device",
}


def refuse_unsafe(text: Any) -> None:
    if isinstance(text, tuple):
        for item in text:
            refuse_unsafe(item)
    elif isinstance(text, str) and _UNSAFE.search(text):
        raise ScopeIRError(
            f"a .pt2 archive cannot safely hold {text[:80]!r} as a name, key or fixed input, since torch "
            "pastes it into code; remove its quotes, backslashes and control characters"
        )


def identifier(name: str, taken: set[str]) -> str:
    name = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
    while keyword.iskeyword(name) or name in _USED_BY_TORCHS_CODE or name in taken:
        name += "_"
    taken.add(name)
    return name


class Leaf:
    """Stands for a flat input or output."""

    def __init__(self, index: int) -> None:
        self.index = index


class CallShape:
    """Each input is passed as it was at capture, since torch's module insists on one way."""

    def __init__(self, signature: Signature) -> None:
        self._replaced: dict[str, str] = {}
        self.namedtuple_fields: dict[str, Any] = {}
        self._args: dict[str, Tree] = {}
        self._kwargs: dict[str, Tree] = {}
        names, taken, is_positional = iter(item.name for item in signature.inputs), set(), True
        for parameter in signature.parameters:
            own = [next(names) for _ in range(parameter.tree.leaf_count)]
            way = parameter.given_by or ("keyword" if parameter.passing == "keyword" else "position")
            is_left_out = parameter.is_optional and not parameter.given_by
            is_positional &= way == "position" and not is_left_out
            name = own[0] if parameter.tree.kind == "leaf" and way == "position" else parameter.name
            if is_positional:
                self._args[identifier(name, taken)] = self._plain(parameter.tree, True)
            elif not is_left_out and identifier(name, taken) == name:
                self._kwargs[name] = self._plain(parameter.tree, True)
            elif not is_left_out:
                raise ScopeIRError(f"a .pt2 archive cannot take the keyword {name[:80]!r}; rename that input")
        self.argument_names = [*self._args, *self._kwargs]
        outputs = self._plain(signature.outputs, False)
        for class_name, kind in self._replaced.items():
            warn(
                f"torch.export cannot store the class {class_name}, so the archive has a {kind} in its place"
            )
        self.inputs, in_spec = pytree.tree_flatten(
            self.call_with(list(map(Leaf, range(len(signature.inputs)))))
        )
        self.outputs, out_spec = pytree.tree_flatten(
            put_together(outputs, map(Leaf, range(outputs.leaf_count)))
        )
        self.specs = {"in_spec": pytree.treespec_dumps(in_spec), "out_spec": pytree.treespec_dumps(out_spec)}

    def call_with(self, flat: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = iter(flat)
        args = tuple(put_together(tree, leaves) for tree in self._args.values())
        return args, {name: put_together(tree, leaves) for name, tree in self._kwargs.items()}

    def _plain(self, tree: Tree, is_input: bool) -> Tree:
        """Classes that torch cannot store become tuples and dicts."""
        if is_input:
            refuse_unsafe((tree.keys, tree.value))
        unloadable = (complex, tuple) if is_input else (complex, tuple, str)
        if tree.kind in ("dtype", "device") or (tree.kind == "constant" and type(tree.value) in unloadable):
            verb = "take" if is_input else "return"
            raise ScopeIRError(f"a .pt2 archive cannot {verb} the constant {tree.value!r}; leave it out")
        if tree.kind == "leaf":
            return LEAF
        tree = dataclasses.replace(tree, items=tuple(self._plain(item, is_input) for item in tree.items))
        if tree.kind in _PLAIN_KINDS and tree.class_name is None:
            return tree
        if tree.kind != "cache":
            instance = put_together(tree, iter([None] * tree.leaf_count))
            if (name := serialized_class_name(instance)) is not None:
                if tree.kind == "namedtuple":
                    self.namedtuple_fields[name] = {"field_names": tree.keys}
                return tree
        is_tuple = tree.kind == "namedtuple" or tree.keys is None
        self._replaced[str(tree.class_name)] = "tuple" if is_tuple else "dict"
        return Tree("tuple", items=tree.items) if is_tuple else Tree("dict", items=tree.items, keys=tree.keys)
