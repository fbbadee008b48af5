"""The archive, and the entry graph with its inputs, outputs and writes."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from xdsl.ir import SSAValue

from ...analysis.call_contract import CallContract, written_storages
from ...analysis.manager import Analyses
from ...core.document import Document
from ...core.errors import ScopeIRError, warn
from ...core.files import PathLike, atomic_output
from ...core.performance import collector_paused
from ...core.sizes import evaluate
from ...core.weights import Storage
from ...core.xdsl_private import nested_ops
from ...dialects.aten.ops import AtenOp
from ...dialects.bind import ObjectType
from ...dialects.effects import ON_COPIES
from ...dialects.model.control_flow import yielded
from ...dialects.model.declarations import GetOp, params_of, scopes_of
from ...dialects.model.signature import read_signature
from ...dialects.model.trees import Tree
from ...dialects.structure import entry_function
from ...dialects.types import INT, tensor_info
from ...frontends.pytorch.pt2.reader import OPSET_VERSION, SCHEMA_VERSION, SIZE_NAMES
from ...rewriting.builder import Builder
from ...rewriting.templates.functions import FunctionTracer
from ...runtime.operators import run_op
from ...runtime.values import TORCH_DTYPES
from .call import CallShape, Leaf, identifier
from .graph import SEPARATORS, GraphWriter, Json, Ref, argument_json
from .numbers import respelled
from .sizes import SizeTable, guards_code
from .state import Stored, stored_state

_HEADER = {"archive_format": b"pt2", "archive_version": b"0", ".data/version": b"6\n", "byteorder": b"little"}


def write_pt2(document: Document, path: PathLike) -> None:
    """The file appears whole or not at all."""
    document = document.clone()
    with collector_paused():
        _expand_own_ops(document)
        analyses = Analyses(entry_function(document.module))
        state, members = stored_state(document, written_storages(analyses))
        members |= _Model(document, state, analyses).members() | _HEADER
    with atomic_output(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in members.items():
            content = content.read() if isinstance(content, Storage) else content
            archive.writestr(
                zipfile.ZipInfo(f"model/{name}"), json.dumps(content) if type(content) is dict else content
            )


def _expand_own_ops(document: Document) -> None:
    """Each op that torch does not know becomes calls that it does."""
    builder, tracer = Builder(), FunctionTracer(document.module, document.weights)
    for op in builder.walk(document.module):
        if not isinstance(op, AtenOp):
            continue
        if op.schema.namespace == "sym" and (number := respelled(builder, op)) is not None:
            builder.replace(op, [number])
        elif not op.schema.tags.isdisjoint((ON_COPIES, "inferred")):
            builder.replace(op, tracer.insert(builder, lambda *args, op=op: run_op(op, args), *op.operands))


class _Model:
    def __init__(self, document: Document, state: dict[str, Stored], analyses: Analyses) -> None:
        self._function = function = entry_function(document.module)
        self._signature = read_signature(function)
        self._call = CallShape(self._signature)
        self._analyses = analyses
        self._scopes = scopes_of(document.module)
        for value, item in zip(function.args, self._signature.inputs):
            if tensor_info(value.type) is None and not (value.type == INT and item.dims):
                remedy = (
                    "make it an attribute" if isinstance(value.type, ObjectType) else "pass it as a tensor"
                )
                raise ScopeIRError(
                    f"a .pt2 archive cannot take the input '{item.name}' ({item.type}); {remedy}"
                )
        input_sizes = [size for value in function.args for size in self._sizes_of(value)]
        self._table = SizeTable(self._signature, self._analyses.sizes, input_sizes)
        self._graph = GraphWriter(self._analyses, self._table, self._scopes)
        self._specs: list[Json] = []
        self._taken: set[str] = set()
        self._targets: dict[str | int, Ref] = {}
        for name, param in params_of(document.module).items():
            if state[name].view_of is None:
                self._add_state(name, state[name], param.type)
        for index, leaf in enumerate(self._call.inputs):
            self._add_input(index, leaf)
        self._graph.taken = self._taken
        for name, stored in state.items():
            if stored.view_of is not None and stored.tensor is not None:
                self._targets[name] = self._view(self._targets[stored.view_of], stored.tensor)

    def _view(self, base: Ref, tensor: Json) -> Ref:
        size, stride = ([number["as_int"] for number in tensor[key]] for key in ("sizes", "strides"))
        geometry = {"size": size, "stride": stride, "storage_offset": tensor["storage_offset"]["as_int"]}
        view = self._graph.tensor(self._graph.new_name("view"), tensor)
        return self._graph.call("as_strided.default", view, self=base, **geometry)

    def _sizes_of(self, value: SSAValue) -> tuple[Any, ...]:
        sizes = self._analyses.sizes
        return sizes.shape(value) if tensor_info(value.type) else (sizes.number(value),)

    def _add_state(self, name: str, stored: Stored, value_type: Any) -> None:
        label = identifier(f"{stored.kind[0]}_{stored.name}", self._taken)
        graph = self._graph
        value = (
            graph.tensor(label, stored.tensor) if stored.tensor else graph.declare_object(value_type, label)
        )
        role = {"transient": "buffer", "constant": "tensor_constant", "object": "custom_obj"}.get(
            stored.kind, stored.kind
        )
        spec = {"arg": value.content, f"{role}_name": stored.name}
        self._specs.append(
            {role: spec | ({"persistent": stored.kind == "buffer"} if role == "buffer" else {})}
        )
        self._graph.json["inputs"].append(value.json)
        self._targets[name] = value

    def _add_input(self, position: int, leaf: Any) -> None:
        if isinstance(leaf, Leaf):
            value, item = self._function.args[leaf.index], self._signature.inputs[leaf.index]
            strides = item.placement.strides_for(self._sizes_of(value))
            self._targets[leaf.index] = self._graph.values[value] = leaf = self._graph.declare(
                value, identifier(item.name, self._taken), strides, item.placement.offset
            )
            self._specs.append({"user_input": {"arg": leaf.json}})
        else:
            name = identifier(f"constant{position}", self._taken)
            self._specs.append({"constant_input": {"name": name, "value": argument_json(leaf)}})
        self._graph.json["inputs"].append(argument_json(leaf))

    def _outputs(self) -> list[Ref]:
        """Writes the ops, and then leaves inputs and state as eager would."""
        graph, signature = self._graph, self._signature
        reads = [op for op in nested_ops(self._function) if isinstance(op, GetOp)]
        graph.values.update((op.results[0], self._targets[op.symbol]) for op in reads)
        results = graph.write_block(self._function.body.block)
        if signature.writes:
            self._write_back(results, [*self._function.args, *(op.results[0] for op in reads)])
        for index, _, shape, strides, shift in CallContract.of(self._function).reshaped_inputs:
            offset = signature.inputs[index].placement.offset + shift
            self._apply(
                "as_strided_.default", self._targets[index], size=shape, stride=strides, storage_offset=offset
            )
        for index, leaf in enumerate(_leaves(signature.outputs)):
            if leaf.value:
                results[index] = self._apply("squeeze.dims", results[index], dim=list(range(leaf.value)))
        return results

    def _write_back(self, results: list[Ref], given: list[SSAValue]) -> None:
        """A result may be the old contents of a target, as half of a swap is, so such a one is cloned first."""
        aliases, signature = self._analyses.aliases, self._signature
        memories = set(map(aliases.representative, given))
        for index, value in enumerate(yielded(self._function.body.block)):
            if tensor_info(value.type) and aliases.representative(value) in memories:
                results[index] = self._apply("clone.default", results[index])
        for target, value in zip(signature.writes, results[signature.outputs.leaf_count :]):
            self._apply("copy_.default", self._targets[target], src=value)

    def _apply(self, kind: str, tensor: Ref, **args: Any) -> Ref:
        return self._graph.call(kind, self._graph.like(tensor), self=tensor, **args)

    def _example_inputs(self) -> bytes:
        flat = []
        for value in self._function.args:
            sizes = [evaluate(size, self._table.examples) for size in self._sizes_of(value)]
            info = tensor_info(value.type)
            flat.append(torch.zeros(sizes, dtype=TORCH_DTYPES[info.dtype]) if info else sizes[0])
        torch.save(self._call.call_with(flat), stream := io.BytesIO())
        return stream.getvalue()

    def members(self) -> dict[str, Any]:
        results, call = self._outputs(), self._call
        outputs = [
            argument_json(results[leaf.index] if isinstance(leaf, Leaf) else leaf) for leaf in call.outputs
        ]
        if changed := [scope for scope in self._scopes if SEPARATORS.search(scope)]:
            warn(f"a .pt2 archive cannot hold the module path {changed[0]!r}; its punctuation became '_'")
        root = {"inputs": [], "outputs": [], **call.specs, "forward_arg_names": call.argument_names}
        modules = [{"fqn": SEPARATORS.sub("_", scope), "signature": None} for scope in self._scopes if scope]
        positions = {
            leaf.index: position for position, leaf in enumerate(call.inputs) if isinstance(leaf, Leaf)
        }
        model = {
            "graph_module": {
                "graph": self._graph.json | {"outputs": outputs},
                "signature": {
                    "input_specs": self._specs,
                    "output_specs": [{"user_output": {"arg": _listed(output)}} for output in outputs],
                },
                "module_call_graph": [{"fqn": "", "signature": root}, *modules],
                "treespec_namedtuple_fields": call.namedtuple_fields,
            },
            "opset_version": {"aten": OPSET_VERSION},
            "range_constraints": self._table.ranges,
            "schema_version": dict(zip(("major", "minor"), SCHEMA_VERSION)),
            "verifiers": ["TRAINING"],
            "torch_version": torch.__version__,
            "guards_code": guards_code(self._signature, [positions[index] for index in sorted(positions)]),
        }
        samples, names = self._example_inputs(), self._table.names
        return {
            "models/model.json": model,
            "data/sample_inputs/model.pt": samples,
            f"extra/{SIZE_NAMES}": names,
        }


def _listed(output: Json) -> Json:
    """torch cannot load a signature that names a computed bool, and reads only the name of an int."""
    return {"as_sym_int": output["as_sym_bool"]} if "as_sym_bool" in output else output


def _leaves(tree: Tree) -> Iterator[Tree]:
    yield from [tree] if tree.kind == "leaf" else (leaf for item in tree.items for leaf in _leaves(item))
