"""From a program to an ONNX file: the passes that it needs, and the names of its inputs and outputs."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Operation

from ...core.diagnostics import op_diagnostic
from ...core.document import Document
from ...core.errors import Diagnostic, ScopeIRError
from ...core.files import PathLike
from ...core.names import claim_name, kind_of
from ...core.provenance import origin_of, scope_of
from ...core.xdsl_private import nested_ops
from ...dialects.aten.table import overloads_of
from ...dialects.model.signature import Signature, read_signature
from ...dialects.model.trees import Tree
from ...dialects.structure import entry_function
from ...dialects.types import tensor_info
from ...passes.check_sizes import insert_size_checks
from ...passes.decompose import decompose, op_names
from ...passes.decompose.complex_numbers import lower_complex
from ...passes.expand_quantized import expand_quantized
from ...passes.infrastructure.manager import run_passes
from ...passes.lower_as_strided import STRIDED_KINDS, lower_as_strided
from ...passes.name_scopes import name_scopes
from ..values import stateless_copy
from .files import write_model
from .graph import GraphBuilder
from .kernels import Unsupported
from .naming import assign_names
from .ops import TRANSLATIONS
from .ops.spectra import TAKES_PAIRS
from .translator import Translator

OPSETS = range(18, 24)
DEFAULT_OPSET = 20
Translations = Mapping[Any, Callable[..., Any]]

_MAX_LISTED = 100
_MAX_ROUNDS = 8


def write_onnx(
    document: Document,
    path: PathLike,
    opset: int = DEFAULT_OPSET,
    external_data: bool | None = None,
    translations: Translations | None = None,
) -> None:
    document, _ = stateless_copy(document)
    signature = read_signature(entry_function(document.module))
    graph = build_graph(document, opset, translations)
    outputs = graph.body.outputs[len(graph.body.outputs) - len(signature.writes) :]
    writes = {
        value.name: graph.body.inputs[int(index)].name for value, index in zip(outputs, signature.writes)
    }
    write_model(graph, path, {"writes": json.dumps(writes)} if writes else {}, external_data)


def build_graph(document: Document, opset: int, translations: Translations | None) -> GraphBuilder:
    """Of a document whose state is lifted, which this lowers in place."""
    if type(opset) is not int or opset not in OPSETS:
        raise ScopeIRError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, got {opset!r}")
    signature = read_signature(entry_function(document.module))
    expand_quantized(document.module, arithmetic=True)
    if not {op.name for op in nested_ops(document.module)}.isdisjoint(("aten.rsqrt", "aten.sqrt")):
        run_passes(document, "fuse-rms-norm")  # Runtimes have a kernel for it, but find only some spellings.
    input_names, output_names = _boundary_names(signature)
    # Each layer's cache has to fit its new keys, so a check of every one would add nothing.
    cached = {
        item.name for item, name in zip(signature.inputs, input_names) if name.startswith("past_key_values.")
    }
    insert_size_checks(document.module, cached)
    translator = _translate(document, opset, TRANSLATIONS | _by_kind(translations or {}))
    graph = translator.graph
    if not output_names:
        raise ScopeIRError("ONNX needs an output, but the program returns no tensor and writes none")
    for name, value in zip([*input_names, *output_names], [*graph.body.inputs, *translator.results]):
        try:
            graph.checked(value.dtype)
        except Unsupported as reason:
            advice = "pass and return only numbers, and tensors of the usual dtypes"
            raise ScopeIRError(Diagnostic(f"cannot export '{name}': {reason}", notes=(advice,))) from None
    graph.finish(translator.results)
    names: dict[str, int] = {}
    for value, name, item in zip(graph.body.inputs, input_names, signature.inputs):
        value.name, sizes = claim_name(name, names), iter(item.sizes)
        if item.dims and (info := tensor_info(item.type)):
            value.shape = tuple(next(sizes) if size is None else size for size in info.shape)
    for value, name in zip(graph.body.outputs, output_names):
        value.name = claim_name(name, names)
    name_scopes(document.module)
    assign_names(graph, names)
    return graph


def _by_kind(translations: Translations) -> dict[str, Callable[..., Any]]:
    """An op without an overload stands for all of them."""
    if not isinstance(translations, Mapping) or not all(map(callable, translations.values())):
        raise ScopeIRError("'translations' must be a dict from ops to functions")
    table = {}
    for name, function in zip(op_names(list(translations)), translations.values()):
        kinds = [schema.kind for schema in overloads_of(name)] or [name.removesuffix(".default")]
        table |= dict.fromkeys(kinds, function)
    return table


def _translate(document: Document, opset: int, table: Mapping[str, Callable[..., Any]]) -> Translator:
    """Decomposes what the table lacks, and then each call that a translation turns down, until all are taken."""
    failures: dict[Operation, str] = {}
    for _ in range(_MAX_ROUNDS):
        if failures:
            lower_complex(document.module, document.weights, lambda schema: schema.kind in TAKES_PAIRS)
        decompose(
            document.module,
            lambda schema: schema.kind in table or schema.kind in STRIDED_KINDS,
            weights=document.weights,
            forced=failures,
            uses_fallbacks=True,
        )
        lower_as_strided(document.module)
        translator = Translator(document, opset, table)
        if not translator.failures:
            return translator
        if translator.failures.keys() <= failures.keys():
            break
        failures = translator.failures
    raise _refusal(failures)


def _refusal(failures: Mapping[Operation, str]) -> ScopeIRError:
    """One line for each kind of op in each line of the model's source, with the layers that it is in."""
    groups: dict[tuple[Any, ...], list[Operation]] = {}
    for op, reason in failures.items():
        origin = origin_of(op)
        groups.setdefault((kind_of(op), reason, origin.source if origin else op), []).append(op)
    diagnostics = []
    for (kind, reason, _), (first, *rest) in list(groups.items())[:_MAX_LISTED]:
        layers = [f"'{scope}'" for scope in dict.fromkeys(map(scope_of, (first, *rest)))][1:]
        also = [f"also in {', '.join(layers[:_MAX_LISTED])}"] if layers else []
        diagnostics.append(op_diagnostic(first, f"cannot export '{kind}' to ONNX: {reason}", *also))
    more = f"{len(groups) - _MAX_LISTED} more ops cannot be exported; " if len(groups) > _MAX_LISTED else ""
    advice = (
        f"{more}write these layers with other ops, or pass translations={{op: function}} (--translations)"
    )
    return ScopeIRError([*diagnostics, Diagnostic(advice)])


def _boundary_names(signature: Signature) -> tuple[Sequence[str], Sequence[str]]:
    """A cache has the names that ONNX Runtime's tools use. What is written comes out as `<input>.new`."""
    entries = [entry for parameter in signature.parameters for entry in _cache_entries(parameter.tree)]
    inputs = [f"past_key_values.{e}" if e else item.name for e, item in zip(entries, signature.inputs)]
    entries = _cache_entries(signature.outputs)
    outputs = [f"present.{e}" if e else name for e, name in zip(entries, signature.output_names)]
    for name in (inputs[int(index)] for index in signature.writes):
        present = name.replace("past_key_values.", "present.", 1)
        outputs.append(f"{name}.new" if present == name or present in outputs else present)
    return inputs, outputs


def _cache_entries(tree: Tree) -> list[str]:
    """For each leaf, its place in a cache, such as `3.key`; empty for any other."""
    if tree.kind in ("cache", "leaf"):
        return tree.leaf_names("")
    return [entry for item in tree.items for entry in _cache_entries(item)]
