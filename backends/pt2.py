"""Writes a program as a .pt2 archive that `torch.export.load` runs, with its module paths."""

from __future__ import annotations

import dataclasses
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram, ShapesCollection

from ..core.document import Document
from ..core.errors import ScopeIRError, first_line, warn
from ..core.files import PathLike, atomic_output
from ..core.sizes import evaluate, names_in, parse_size, solve
from ..dialects.bind import ObjectType
from ..dialects.model.declarations import params_of
from ..dialects.model.input_sizes import sizes_near
from ..dialects.model.placement import CONTIGUOUS
from ..dialects.model.signature import Signature, read_signature, write_signature
from ..dialects.model.state import trimmed_weights
from ..dialects.model.trees import Tree
from ..dialects.structure import entry_function
from ..dialects.types import scalar_kind, tensor_info
from ..frontends.pytorch.export.capture import run_export, torch_silenced
from ..frontends.pytorch.torch_private import EXPORT_LOCK, assume, dynamic_integer, is_serializable
from ..frontends.pytorch.trace.process_state import GATE
from ..runtime.call_check import CallChecker
from ..runtime.executor import build_module
from ..runtime.inputs import call_with, random_inputs
from ..runtime.trees import put_together

_SEPARATORS = re.compile(r"[,;()\[\]]")
_EXAMPLE_SIZE = 13
_CLASS_KINDS = ("namedtuple", "dataclass", "registered")


def write_pt2(document: Document, path: PathLike) -> None:
    """The file appears whole or not at all."""
    with GATE.exporting(), EXPORT_LOCK:
        exported = _exported(document)
        _repair_stacks(exported)
        with atomic_output(path) as scratch, torch_silenced():
            try:
                with _LateFailingFile(io.FileIO(scratch, "w")) as file:
                    torch.export.save(exported, file)
                if any(isinstance(value, torch.ScriptObject) for value in exported.constants.values()):
                    _check_loadable(scratch)
            except (ScopeIRError, OSError):
                raise
            except Exception as error:
                raise ScopeIRError(f"torch.export cannot save the program: {first_line(error)}") from error


class _LateFailingFile(io.BufferedWriter):
    """Reports a failed write when it is closed: torch's zip writer would abort the process."""

    _error: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            if self._error is None:
                super().write(data)
                self.flush()
        except OSError as error:
            self._error = error
        return memoryview(data).nbytes

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if self._error is not None:
            raise self._error


def _check_loadable(path: Path) -> None:
    """Torch writes some programs with objects that it cannot read again."""
    try:
        if path.is_file():
            with open(path, "rb") as file:
                torch.export.load(file)
    except Exception as error:
        raise ScopeIRError(
            "torch.export.load could not read this program's torchbind calls back, as happens when a method "
            "returns a number; save the program as text instead"
        ) from error


def _exported(document: Document) -> ExportedProgram:
    document = document.clone()
    function = entry_function(document.module)
    signature = _exportable(read_signature(function))
    _refuse_names_that_become_code(document, signature)
    write_signature(function, signature)
    document.weights.update(trimmed_weights(document))
    module = build_module(document)

    for each in signature.inputs:
        if tensor_info(each.type) is None and not (scalar_kind(each.type) == "int" and each.dims):
            remedy = "make it an attribute" if isinstance(each.type, ObjectType) else "pass it as a tensor"
            raise ScopeIRError(f"a .pt2 archive cannot take the input '{each.name}' ({each.type}); {remedy}")
    checker = CallChecker(signature)
    examples = call_with(signature, random_inputs(_away_from_small_sizes(signature)))
    flat = [
        dynamic_integer(value) if isinstance(value, int) else value
        for value in checker.flat_inputs(*examples)
    ]
    shapes = ShapesCollection()
    for each, value in zip(signature.inputs, flat):
        info, texts = tensor_info(each.type), iter(each.dims)
        if info is None:
            shapes[value] = Dim.DYNAMIC
        elif None in info.shape:
            dynamic = [dim for dim, size in enumerate(info.shape) if size is None]
            shapes[value] = {dim: _dim(*signature.ranges.get(next(texts, ""), (0, None))) for dim in dynamic}

    def constrain(module: Any, args: Any, kwargs: Any) -> None:
        _assume_sizes(signature, checker.flat_inputs(args, kwargs))

    module.register_forward_pre_hook(constrain, with_kwargs=True)
    exported = run_export(module, *_call_around(signature, flat), shapes if len(shapes) else None)
    exported.example_inputs = examples
    return exported


def _away_from_small_sizes(signature: Signature) -> Signature:
    """Export fixes whatever comes out as 0 or 1 for its example, such as `n // 2` or `n - 1` at the size 2."""
    sizes = sizes_near(signature, range(_EXAMPLE_SIZE, 1025))
    return signature if sizes is None else dataclasses.replace(signature, examples=sizes)


def _dim(low: int, high: int | None) -> Any:
    return Dim.DYNAMIC(min=low if low > 2 else None, max=high)


def _call_around(signature: Signature, flat: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inputs are laid out already, and export knows each by its identity."""
    inputs = [dataclasses.replace(each, placement=CONTIGUOUS) for each in signature.inputs]
    return call_with(dataclasses.replace(signature, inputs=inputs), flat)


def _refuse_names_that_become_code(document: Document, signature: Signature) -> None:
    """torch pastes these unescaped into the Python that it generates when the archive is loaded."""

    def texts(value: Any) -> list[str]:
        if isinstance(value, Tree):
            value = (value.value, value.keys, value.items)
        if isinstance(value, tuple):
            return [text for item in value for text in texts(item)]
        return [value] if isinstance(value, str) else []

    inputs = tuple((each.name, each.tree) for each in signature.parameters)
    for text in (*params_of(document.module), *texts(inputs)):
        if re.search(r"""["'\\\x00-\x1f{}]""", text):
            raise ScopeIRError(
                f"a .pt2 archive cannot safely hold {text[:80]!r} as a name, key or fixed input, since torch "
                "pastes it into code; remove its quotes, braces, backslashes and control characters"
            )


def _exportable(signature: Signature) -> Signature:
    """Parameters take the names of renamed inputs, and classes that torch cannot store become plain ones."""
    replaced: dict[str, str] = {}

    def plain(tree: Tree) -> Tree:
        tree = dataclasses.replace(tree, items=tuple(map(plain, tree.items)))
        if tree.kind not in _CLASS_KINDS or is_serializable(
            put_together(tree, iter([None] * tree.leaf_count))
        ):
            return tree
        is_tuple = tree.kind == "namedtuple" or tree.keys is None
        replaced[str(tree.class_name)] = "tuple" if is_tuple else "dict"
        return Tree("tuple", items=tree.items) if is_tuple else Tree("dict", items=tree.items, keys=tree.keys)

    names = iter(each.name for each in signature.inputs)
    parameters = []
    for each in signature.parameters:
        own = [next(names) for _ in range(each.tree.leaf_count)]
        name = own[0] if each.tree.kind == "leaf" and each.passing != "keyword" else each.name
        parameters.append(dataclasses.replace(each, name=name, tree=plain(each.tree)))
    result = dataclasses.replace(signature, parameters=parameters, outputs=plain(signature.outputs))
    result.inputs = [
        dataclasses.replace(each, name=name) for each, name in zip(result.inputs, result.default_input_names)
    ]
    for class_name, kind in replaced.items():
        warn(f"torch.export cannot store the class {class_name}, so the archive has a {kind} in its place")
    return result


def _assume_sizes(signature: Signature, flat: Sequence[Any]) -> None:
    """Tell export the relations, ranges and guards of the sizes, which the ops alone may not imply."""
    found: list[tuple[Any, Any]] = []
    for each, value in zip(signature.inputs, flat):
        info = tensor_info(each.type)
        own = (
            [value] if info is None else [value.shape[n] for n, size in enumerate(info.shape) if size is None]
        )
        found += zip(each.sizes, own)
    sizes = solve(found)
    for wanted, size in found:
        if names_in(wanted) <= sizes.keys():
            assume(evaluate(wanted, sizes) == size)
    for name, (low, high) in signature.ranges.items():
        if name in sizes:
            assume(low == -(2**63) or sizes[name] >= low)
            assume(high is None or sizes[name] <= high)
    for guard in map(parse_size, signature.guards):
        if names_in(guard) <= sizes.keys():
            assume(evaluate(guard, sizes))


def _repair_stacks(exported: ExportedProgram) -> None:
    """Torch stores module stacks unescaped, and cannot load a name with one of its separators."""
    changed: dict[str, None] = {}
    for module in exported.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            stack = node.meta.get("nn_module_stack")
            if stack:
                changed |= {path: None for path, _ in stack.values() if _SEPARATORS.search(path)}
                node.meta["nn_module_stack"] = {
                    _SEPARATORS.sub("_", key): tuple(_SEPARATORS.sub("_", str(part)) for part in frame)
                    for key, frame in stack.items()
                }
    if changed:
        warn(
            f"a .pt2 archive cannot hold the module path {next(iter(changed))!r}; its punctuation became '_'"
        )
