"""A .pt2 archive as a program."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from ....core.archive import Archive
from ....core.document import Document
from ....core.errors import Diagnostic, Position, ScopeIRError, first_line, printable
from ....core.performance import collector_paused
from ....dialects.validity import check_module
from ..records.graph import WRITE_BACKS, Export, Graph, InputRole, OutputRole
from ..records.module_stacks import StackReader
from ..records.program_import import import_program
from ..records.state_records import in_model_order
from . import encoding
from .custom_ops import infer_schemas
from .encoding import Malformed, checked, integer, text, variant
from .graph_reader import GraphReader, constant
from .payloads import THROUGH_TORCH, pickled_error, read_state
from .trees import read_tree

ARCHIVE_VERSION = "0"
SCHEMA_VERSION = (8, 20)
"""A later minor version only adds to the format, so it is read for as long as it uses nothing new."""
OPSET_VERSION = 10
SIZE_NAMES = "scopeir_size_names.json"
"""An extra file with our name for each of torch's symbols."""

_FLAT_LAYOUT = "serialized_exported_program.json"
_STATE_INPUTS = ("parameter", "buffer", "tensor_constant", "custom_obj")
# JSON of the wrong shape shows as one of these, wherever it is first touched.
_MALFORMED = (
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    ArithmeticError,
    RecursionError,
    VerifyException,
)


def is_pt2(archive: Archive) -> bool:
    return "archive_format" in archive or _FLAT_LAYOUT in archive or bool(_model_names(archive))


def read_pt2(archive: Archive, input_names: Sequence[str] | None = None) -> Document:
    model = _chosen_model(archive)
    member = f"models/{model}.json"
    advice = "export and save the model again"
    try:
        with collector_paused():
            content = archive.read_json(member)
            if (version := _checked_version(content)) > SCHEMA_VERSION:
                advice = f"its schema {version[0]}.{version[1]} is newer than this scopeir knows; upgrade it"
            export = _export(archive, model, content)
            del content  # Or the collection that follows the pause would walk all of the JSON.
            document = import_program(export, "pt2", input_names)
            del export
            check_module(document.module)
    except ScopeIRError as error:
        raise ScopeIRError([_in_file(fault, archive.label) for fault in error.diagnostics]) from None
    except _MALFORMED as error:
        reason = f"{first_line(error)[:100]} is missing" if type(error) is KeyError else first_line(error)
        raise archive.error(f"the exported program is corrupt ({printable(reason)})", advice) from None
    return document


def _in_file(fault: Diagnostic, label: str) -> Diagnostic:
    place = fault.position
    source = () if place is None or place.file == label else (f"exported from {place}",)
    notes = tuple(map(printable, (*source, *fault.notes)))
    return dataclasses.replace(fault, message=printable(fault.message), position=Position(label), notes=notes)


def _model_names(archive: Archive) -> list[str]:
    return [name[7:-5] for name in archive.members if name.startswith("models/") and name.endswith(".json")]


def _chosen_model(archive: Archive) -> str:
    if _FLAT_LAYOUT in archive:
        raise pickled_error(
            archive, "serialized_state_dict.pt", "the weights, as torch 2.7 and older saved them"
        )
    if (version := archive.read_setting("archive_version")) not in (None, ARCHIVE_VERSION):
        raise archive.error(
            f"the .pt2 archive has version {version!r}, newer than this scopeir reads ({ARCHIVE_VERSION})",
            f"upgrade scopeir, or {THROUGH_TORCH}",
        )
    if archive.read_setting("byteorder") not in (None, "little"):
        raise archive.error("the .pt2 archive was saved on a big-endian machine", THROUGH_TORCH)
    names = _model_names(archive)
    if "model" in names or len(names) == 1:
        return "model" if "model" in names else names[0]
    if names:
        raise archive.error(
            f"the .pt2 archive holds several programs: {', '.join(map(repr, names[:10]))}",
            "save the one that you want with torch.export.save",
        )
    is_compiled = any(name.startswith("data/aotinductor/") for name in archive.members)
    raise archive.error(
        f"the .pt2 archive holds {'code compiled by AOTInductor, but ' * is_compiled}no exported program",
        "save the ExportedProgram with torch.export.save",
    )


def _checked_version(content: Any) -> tuple[int, int]:
    major, minor = (integer(content["schema_version"][part]) for part in ("major", "minor"))
    if major != SCHEMA_VERSION[0]:
        is_newer = major > SCHEMA_VERSION[0]
        raise ScopeIRError(
            Diagnostic(
                f"the .pt2 archive has schema version {major}.{minor}, {'newer' if is_newer else 'older'} "
                f"than the {SCHEMA_VERSION[0]}.x that this scopeir reads",
                notes=(f"{'upgrade scopeir, or ' * is_newer}export the model again with torch 2.13",),
            )
        )
    if (opset := integer(content["opset_version"].get("aten", OPSET_VERSION))) > OPSET_VERSION:
        raise ScopeIRError(
            f"the .pt2 archive uses version {opset} of the ATen operators, newer than the {OPSET_VERSION} "
            "that this scopeir knows; upgrade scopeir"
        )
    return major, minor


def _export(archive: Archive, model: str, content: Any) -> Export:
    module = content["graph_module"]
    specs = [variant(spec) for spec in module["signature"]["input_specs"]]
    state_names = [text(spec[f"{kind}_name"]) for kind, spec in specs if kind in _STATE_INPUTS]
    scopes: dict[str, str] = {}
    paths = [text(entry["fqn"]) for entry in module["module_call_graph"]]
    graph = GraphReader(StackReader(scopes, [*state_names, *paths])).read(module["graph"])
    infer_schemas(graph, is_functional="ATEN" in content.get("verifiers", ()))

    call = module["module_call_graph"][0]["signature"]
    namedtuples = module.get("treespec_namedtuple_fields", {})
    input_tree = read_tree(call["in_spec"], namedtuples)
    names = [text(name) for name in call.get("forward_arg_names") or ()]
    args, kwargs = input_tree.items
    keywords = [text(key) for key in checked(kwargs.keys, tuple)]
    if len({*names[: len(args.items)], *keywords}) < len(names[: len(args.items)]) + len(keywords):
        raise Malformed("two inputs have the same name")
    state, plain_classes = read_state(archive, model, _wanted_state(specs, graph))
    size_names = (
        checked(archive.read_json(f"extra/{SIZE_NAMES}"), dict) if f"extra/{SIZE_NAMES}" in archive else {}
    )
    return Export(
        graph,
        [
            _input_role(kind, spec, entry, module["graph"])
            for (kind, spec), entry in zip(specs, module["graph"]["inputs"], strict=True)
        ],
        [_output_role(*variant(spec)) for spec in module["signature"]["output_specs"]],
        input_tree,
        read_tree(call["out_spec"], namedtuples),
        names,
        in_model_order(state, paths),
        scopes,
        {
            symbol: (_bound(bounds["min_val"]), _bound(bounds["max_val"]))
            for symbol, bounds in content["range_constraints"].items()
        },
        [text(line) for line in checked(content.get("guards_code", []), list)],
        {text(symbol): text(name) for symbol, name in size_names.items()},
        plain_classes,
    )


def _bound(value: Any) -> int | None:
    return None if value is None else integer(value)


def _wanted_state(specs: Sequence[tuple[str, Any]], graph: Graph) -> dict[str, tuple[str, Attribute]]:
    wanted = {}
    for (kind, spec), value in zip(specs, graph.inputs):
        if kind in _STATE_INPUTS:
            is_transient = kind == "buffer" and not spec["persistent"]
            ours = "transient" if is_transient else kind if kind in ("parameter", "buffer") else "constant"
            entry = ours, value.type
            if wanted.setdefault(spec[f"{kind}_name"], entry) != entry:
                raise Malformed("the graph takes one weight in two ways")
    return wanted


def _input_role(kind: str, spec: Any, entry: Any, graph: Any) -> InputRole:
    if kind in _STATE_INPUTS:
        return InputRole("state", spec[f"{kind}_name"])
    if kind == "token":
        return InputRole("token")
    if kind == "constant_input":
        return InputRole("constant", constant(spec["value"]))
    if kind != "user_input":
        raise Malformed(f"unknown kind of input {kind[:50]!r}")
    form, content = variant(entry)
    if form == "as_tensor":
        meta = graph["tensor_values"][content["name"]]
        example = encoding.observed(meta, storage=object())
        return InputRole("argument", content["name"], example, encoding.dynamic_sizes(meta["sizes"]))
    if form == "as_sym_int":
        size = graph["sym_int_values"][content["as_name"]]
        return InputRole("argument", content["as_name"], None, encoding.dynamic_sizes([size]))
    return (
        InputRole("argument", content["name"])
        if form == "as_custom_obj"
        else InputRole("constant", constant(entry))
    )


def _output_role(kind: str, spec: Any) -> OutputRole:
    return OutputRole(kind, spec[kind.replace("mutation", "name")] if kind in WRITE_BACKS else None)
