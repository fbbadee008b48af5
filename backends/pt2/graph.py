"""A block of the IR as a graph in the JSON of a .pt2 archive."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...analysis.manager import Analyses
from ...core.diagnostics import op_error
from ...core.errors import ScopeIRError
from ...core.names import kind_of
from ...core.strides import dense_strides
from ...core.xdsl_private import block_ops, operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.bind import CallOp, ObjectType
from ...dialects.model.control_flow import AutocastOp, CondOp, RegionOp, ScanOp, yielded
from ...dialects.model.declarations import GetOp
from ...dialects.types import NONE, scalar_kind, tensor_info
from ...frontends.pytorch.pt2 import encoding
from ...runtime.fx_graph import outer_values, torch_provenance
from ..values import SCALAR_DTYPES
from .numbers import function_for
from .sizes import SizeTable

Json = dict[str, Any]

SEPARATORS = re.compile(r"[,;()\[\]]")
"""torch stores module stacks unescaped, and cannot load a name with one of these."""
IF_QUANTIZED = "if it is quantized, first run expand-quantized{arithmetic=true}"
_CODES = {
    base: (form, {str(name): code for code, name in codes.items()})
    for base, form, codes in (
        ("ScalarType", "as_scalar_type", encoding.DTYPE_CODES),
        ("Layout", "as_layout", encoding.LAYOUT_CODES),
        ("MemoryFormat", "as_memory_format", encoding.MEMORY_FORMAT_CODES),
    )
}
_TABLES = ("tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values", "custom_obj_values")


class Ref(NamedTuple):
    """A value of the graph, as an argument refers to it."""

    form: str
    content: Any

    @property
    def json(self) -> Json:
        return {self.form: self.content}


def code_of(base: str, name: str) -> int:
    if name not in _CODES[base][1]:
        raise ScopeIRError(f"a .pt2 archive cannot hold {name}; {IF_QUANTIZED}")
    return _CODES[base][1][name]


def device_json(device: str) -> Json:
    kind, _, index = device.partition(":")
    return {"type": kind, "index": int(index) if index.isdecimal() else None}


def tensor_json(dtype: str, device: str, sizes: list[Json], strides: list[Json], offset: int = 0) -> Json:
    geometry = {"sizes": sizes, "strides": strides, "storage_offset": {"as_int": offset}}
    settings = {"requires_grad": False, "device": device_json(device), "layout": code_of("Layout", "strided")}
    return {"dtype": code_of("ScalarType", dtype), **geometry, **settings}


def _real(number: float) -> float | str:
    return number if math.isfinite(number) else "NaN" if number != number else "-Infinity"[number > 0 :]


def argument_json(value: Any, base: str = "") -> Json:
    """`base` is the type in the op's schema."""
    if isinstance(value, Ref):
        return value.json
    if isinstance(value, list | tuple):
        return _list_json(value, base)
    if isinstance(value, str) and base in _CODES:
        return {_CODES[base][0]: code_of(base, value)}
    if isinstance(value, str):
        return {"as_device": device_json(value)} if base == "Device" else {"as_string": value}
    if type(value) is complex:
        return {"as_complex": {"real": _real(value.real), "imag": _real(value.imag)}}
    if value is None:
        return {"as_none": True}
    return {f"as_{type(value).__name__}": _real(value) if type(value) is float else value}


def _list_json(items: Sequence[Any], base: str) -> Json:
    parts = [argument_json(item, base) for item in items]
    forms = {form for part in parts for form in part}
    if "as_none" in forms:
        return {"as_optional_tensors": parts}
    for kind in ("float", "int", "bool"):
        if f"as_sym_{kind}" in forms:
            return {f"as_sym_{kind}s": [part.get(f"as_sym_{kind}", part) for part in parts]}
    form = min(forms, default=f"as_{base}" if base in ("int", "float", "bool") else "as_tensor")
    return {f"{form}s": [content for part in parts for content in part.values()]}


class GraphWriter:
    def __init__(self, analyses: Analyses, table: SizeTable, scopes: Mapping[str, str]) -> None:
        self._analyses, self._table, self._scopes = analyses, table, scopes
        self.json: Json = {"inputs": [], "outputs": [], "nodes": [], "is_single_tensor_return": False}
        self.json |= {name: {} for name in _TABLES}
        self.values: dict[SSAValue, Ref] = {}
        self.metadata: Json = {}
        """That of the next nodes."""
        self.taken: set[str] = set()
        """The names of the inputs."""
        self._count = 0

    def new_name(self, stem: str) -> str:
        self._count += 1
        name = f"{re.sub('[^A-Za-z0-9]', '_', stem).strip('_') or 'op'}_{self._count}"
        return self.new_name(stem) if name in self.taken else name

    def declare(
        self, value: SSAValue, name: str, strides: Sequence[Any] | None = None, offset: int = 0
    ) -> Ref:
        """A new value of the graph with the type of `value`."""
        sizes, encoded = self._analyses.sizes, self._table.encoded
        if (info := tensor_info(value.type)) is not None:
            shape = sizes.shape(value)
            known = list(map(encoded, shape))
            steps = dense_strides(shape) if strides is None else strides
            device = self._analyses.devices.get(value, "cpu")
            return self.tensor(
                name, tensor_json(info.dtype, device, known, list(map(encoded, steps)), offset)
            )
        if (kind := scalar_kind(value.type)) in SCALAR_DTYPES:
            # torch works floats and conditions out again wherever it needs them.
            found = (
                encoded(sizes.number(value))
                if kind == "int"
                else argument_json(True if kind == "bool" else 0.0)
            )
            self.json[f"sym_{kind}_values"][name] = found
            return Ref(f"as_sym_{kind}", {"as_name": name})
        return self.declare_object(value.type, name)

    def tensor(self, name: str, description: Json) -> Ref:
        self.json["tensor_values"][name] = description
        return Ref("as_tensor", {"name": name})

    def declare_object(self, value_type: Attribute, name: str) -> Ref:
        if value_type == NONE:
            return Ref("as_none", True)
        if not isinstance(value_type, ObjectType):
            raise ScopeIRError(f"a .pt2 archive cannot hold a {value_type}; {IF_QUANTIZED}")
        class_name = f"__torch__.torch.classes.{value_type.class_name.data}"
        self.json["custom_obj_values"][name] = {"name": name, "class_fqn": class_name}
        return Ref("as_custom_obj", self.json["custom_obj_values"][name])

    def node(self, target: str, inputs: list[Json], outputs: list[Json], **fields: Any) -> None:
        self.json["nodes"].append(
            {"target": target, "inputs": inputs, "outputs": outputs, "metadata": self.metadata, **fields}
        )

    def call(self, kind: str, result: Ref, /, **args: Any) -> Ref:
        """An ATen op that the program does not have, with its leading arguments."""
        inputs = [{"name": name, "arg": argument_json(value), "kind": 1} for name, value in args.items()]
        self.node(f"torch.ops.aten.{kind}", inputs, [result.json])
        return result

    def like(self, tensor: Ref) -> Ref:
        return self.tensor(self.new_name("value"), self.json["tensor_values"][tensor.content["name"]])

    def write_block(self, block: Block) -> list[Ref]:
        """All but the terminator, whose operands are returned."""
        for op in block_ops(block)[:-1]:
            if isinstance(op, GetOp):
                continue
            self.metadata = _metadata(torch_provenance(op, self._scopes))
            try:
                self._write(op, [self.values[value] for value in operands_of(op)])
            except ScopeIRError as error:
                raise error if error.diagnostics[0].position else op_error(op, str(error)) from None
        return [self.values[value] for value in yielded(block)]

    def _results(self, op: Operation) -> list[Ref]:
        stem = getattr(op, "stem", "result")
        self.values.update((value, self.declare(value, self.new_name(stem))) for value in op.results)
        return [self.values[value] for value in op.results]

    def _write(self, op: Operation, operands: list[Ref]) -> None:
        if isinstance(op, RegionOp):
            self._write_regions(op, operands)
        elif isinstance(op, CallOp):
            self._higher_order(
                "call_torchbind", [operands[0], op.stem, *op.arguments(operands)], self._results(op)
            )
            self.json["nodes"][-1]["is_hop_single_tensor_return"] = len(op.results) == 1
        elif isinstance(op, AtenOp):
            self._write_call(op, op.binding.arguments(operands), iter(self._results(op)))
        else:
            raise ScopeIRError(
                f"a .pt2 archive cannot hold '{kind_of(op)}'; lower it to the aten dialect first"
            )

    def _write_call(self, op: AtenOp, args: dict[str, Any], results: Iterator[Ref]) -> None:
        schema, given = op.schema, op.binding.given
        positional = [argument.name for argument in schema.arguments if not argument.is_keyword_only]
        while positional and positional[-1] not in given:
            positional.pop()
        inputs = [
            {
                "name": name,
                "arg": argument_json(value, schema.by_name[name].base),
                "kind": 2 - (name in positional),
            }
            for name, value in args.items()
            if name in positional or name in given
        ]
        list_length = len(op.results) - len(schema.results) + 1
        outputs = [
            _list_json([next(results) for _ in range(list_length)], "")
            if result.is_list
            else next(results).json
            for result in schema.results
        ]
        target = f"torch.ops.{schema.namespace}.{schema.name}.{schema.overload or 'default'}"
        if schema.namespace == "sym":
            target = function_for(op)
        self.node(target, inputs, outputs)

    def _higher_order(self, name: str, args: Sequence[Any], results: Sequence[Ref]) -> None:
        inputs = [{"name": "", "arg": argument_json(value), "kind": 1} for value in args]
        outputs = [result.json for result in results]
        self.node(f"torch.ops.higher_order.{name}", inputs, outputs, is_hop_single_tensor_return=False)

    def _write_regions(self, op: RegionOp, operands: list[Ref]) -> None:
        captured = outer_values(op)
        outer = [self._boxed(self.values[value]) for value in captured]
        graphs = [
            self._subgraph(block, captured, is_test=op.name == "model.while_loop" and block is op.blocks[0])
            for block in op.blocks
        ]
        if isinstance(op, AutocastOp):
            device_type, dtype, is_enabled = op.settings
            dtype_code = Ref("as_scalar_type", code_of("ScalarType", dtype))
            name, args = "wrap_with_autocast", [device_type, dtype_code, is_enabled, False, *graphs, *outer]
        elif isinstance(op, CondOp):
            name, args = "cond", [*operands, *graphs, outer]
        elif isinstance(op, ScanOp) and op.carried:
            carried = list(map(self._boxed, operands[: op.carried]))
            name, args = "scan", [*graphs, carried, operands[op.carried :], outer]
        else:
            name = "map_impl" if isinstance(op, ScanOp) else "while_loop"
            args = [*graphs, list(map(self._boxed, operands)), outer]
        results = [self._declare_boxed(value) for value in op.results]
        self._higher_order(name, args, results)
        self.values.update(zip(op.results, map(self._unboxed, op.results, results)))

    def _subgraph(self, block: Block, captured: Sequence[SSAValue], is_test: bool) -> Ref:
        inner = GraphWriter(self._analyses, self._table, self._scopes)
        inner.metadata, values = self.metadata, [*block.args, *captured]
        inputs = [inner._declare_boxed(value) for value in values]
        inner.values.update(zip(values, map(inner._unboxed, values, inputs)))
        outputs = [inner._boxed(value).json for value in inner.write_block(block)]
        inner.json |= {"inputs": [value.json for value in inputs], "outputs": outputs}
        inner.json["is_single_tensor_return"] = is_test
        return Ref("as_graph", {"name": self.new_name("body"), "graph": inner.json})

    # torch cannot store a list of both tensors and numbers, so numbers enter and leave a region as tensors.

    def _scalar_tensor(self, kind: str) -> Ref:
        return self.tensor(self.new_name("number"), tensor_json(SCALAR_DTYPES[kind], "cpu", [], []))

    def _declare_boxed(self, value: SSAValue) -> Ref:
        kind = scalar_kind(value.type)
        return self._scalar_tensor(kind) if kind else self.declare(value, self.new_name("value"))

    def _boxed(self, value: Ref) -> Ref:
        if (kind := value.form.removeprefix("as_sym_")) == value.form:
            return value
        result = self.call("scalar_tensor.default", self._scalar_tensor(kind), s=value)
        dtype = argument_json(SCALAR_DTYPES[kind], "ScalarType")
        self.json["nodes"][-1]["inputs"].append({"name": "dtype", "arg": dtype, "kind": 2})
        return result

    def _unboxed(self, value: SSAValue, tensor: Ref) -> Ref:
        if scalar_kind(value.type) is None:
            return tensor
        return self.call("item.default", self.declare(value, self.new_name("item")), self=tensor)


def _metadata(provenance: Mapping[str, Any]) -> Json:
    frames = [
        ",".join(SEPARATORS.sub("_", part) for part in (key, *frame))
        for key, frame in provenance.get("nn_module_stack", {}).items()
    ]
    return {**provenance, "nn_module_stack": ";".join(frames)} if frames else {}
