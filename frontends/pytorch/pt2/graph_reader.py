"""A graph in a .pt2 file's JSON as plain records."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute

from ....core.errors import ScopeIRError
from ....core.limits import MAX_NESTING
from ....core.performance import Memo
from ....dialects.aten.ops import AtenOp, find_op_class
from ....dialects.bind import object_type
from ....dialects.types import BOOL, FLOAT, INT, NONE
from ..errors import located_error
from ..records.graph import Graph, GraphCall, GraphValue, UnknownOp
from ..records.held_tensors import unknown_number_error
from ..records.module_stacks import StackReader, split_stack
from ..records.symbolic_sizes import sym_op_for
from ..records.wrappers import unwrapped
from . import encoding
from .aliasing import DECIDED_BY_STRIDES, VIEWS_WITHOUT_COMPLEX_NUMBERS, gave_view
from .custom_ops import registered_op_class
from .encoding import Malformed, checked, decoded, integer, real, text, variant

_OPERATOR = re.compile(r"torch\.ops\.([A-Za-z_]\w*\.[A-Za-z_]\w*\.[A-Za-z_]\w*)", re.ASCII)
_HIGHER_ORDER = re.compile(r"torch\.ops\.higher_order\.(\w+)", re.ASCII)
_SCALAR_TYPES = {"as_sym_int": INT, "as_sym_float": FLOAT, "as_sym_bool": BOOL}

_CONSTANTS: dict[str, Callable[[Any], Any]] = {
    "as_none": lambda _: None,
    "as_int": integer,
    "as_float": real,
    "as_bool": lambda value: checked(value, bool),
    "as_string": text,
    "as_complex": lambda value: complex(real(value["real"]), real(value["imag"])),
    "as_scalar_type": lambda code: decoded(encoding.DTYPE_CODES, code),
    "as_layout": lambda code: decoded(encoding.LAYOUT_CODES, code),
    "as_memory_format": lambda code: decoded(encoding.MEMORY_FORMAT_CODES, code),
    "as_device": encoding.device,
}
_ITEMS = {
    **{
        f"as_{kind}s": f"as_{kind}"
        for kind in ("tensor", "int", "float", "bool", "string", "optional_tensor")
    },
    **{f"{kind}s": kind for kind in _SCALAR_TYPES},
    "as_nested_tensors": "as_tensors",
    "as_int_lists": "as_ints",
    "as_float_lists": "as_floats",
}


def constant(union: Any) -> Any:
    kind, content = variant(union)
    return _CONSTANTS[kind](content)


def _find_target(name: str) -> type[AtenOp] | UnknownOp | str:
    if match := _HIGHER_ORDER.fullmatch(name):
        return match[1]
    if match := _OPERATOR.fullmatch(name):
        kind = match[1].removesuffix(".default")
        return find_op_class(kind) or registered_op_class(kind) or UnknownOp(kind)
    if (found := sym_op_for(name)) is None:
        raise ScopeIRError(
            f"the graph calls {name[:200]!r}, which is not an operator; "
            "register it with torch.library.custom_op"
        )
    return found


def _has_unknown_number(call: GraphCall, node: Any) -> bool:
    """Only a plain, non-strict export records the numbers that methods gave. None records those of ops."""
    if any(result.example is not None for result in call.results):
        return call.target == "with_effects" or "source_fn_stack" in node["metadata"]
    return not isinstance(call.target, str) and [result.type for result in call.results] == [NONE]


class GraphReader:
    def __init__(self, stacks: StackReader) -> None:
        self._targets = Memo(_find_target)
        self._locations = Memo[tuple[str, str], LocationAttr | None](
            lambda key: stacks.location(split_stack(text(key[0])), text(key[1]))
        )
        self._metas: dict[GraphValue, Any] = {}
        self._types: dict[Any, Attribute] = {}
        self._entry: Any = None
        self._values: dict[str, GraphValue] = {}
        self._depth = 0
        self._has_objects = self._has_complex_numbers = False

    def read(self, entry: Any) -> Graph:
        if self._depth >= MAX_NESTING // 2:
            raise ScopeIRError(f"graphs nest more than {MAX_NESTING // 2} deep")
        outer = self._entry, self._values, self._depth
        self._entry, self._values, self._depth = entry, {}, self._depth + 1
        graph = Graph([self._define(*variant(item)) for item in checked(entry["inputs"], list)])
        for node in checked(entry["nodes"], list):
            metadata = node["metadata"]
            location = self._locations[metadata.get("nn_module_stack", ""), metadata.get("stack_trace", "")]
            try:
                graph.calls += self._calls(node, location)
            except ScopeIRError as error:
                raise located_error(location, error) from None
        for item in checked(entry["outputs"], list):
            output = self._argument(*variant(item))
            graph.outputs += output if type(output) is list else [output]
        self._entry, self._values, self._depth = outer
        return graph

    def _define(self, kind: str, content: Any) -> GraphValue:
        if kind == "as_tensor":
            meta = self._entry["tensor_values"][content["name"]]
            value = self._values[content["name"]] = GraphValue(encoding.type_of_tensor(meta, self._types))
            self._metas[value] = meta
            self._has_complex_numbers |= "complex" in encoding.DTYPE_CODES[meta["dtype"]]
        elif kind == "as_custom_obj":
            self._has_objects = True
            class_name = text(content["class_fqn"]).removeprefix("__torch__.torch.classes.")
            value = self._values[content["name"]] = GraphValue(object_type(class_name))
        elif kind in _SCALAR_TYPES and "as_name" in content:
            recorded = self._entry[f"{kind[3:]}_values"][content["as_name"]]
            example = None if "as_expr" in recorded else constant(recorded)
            value = self._values[content["as_name"]] = GraphValue(_SCALAR_TYPES[kind], example)
        else:
            example = constant(content) if kind in _SCALAR_TYPES else _CONSTANTS[kind](content)
            value = GraphValue({int: INT, float: FLOAT, bool: BOOL}.get(type(example), NONE), example)
        return value

    def _argument(self, kind: str, content: Any) -> Any:
        if kind == "as_tensor" or kind == "as_custom_obj":
            return self._values[content["name"]]
        if kind in _CONSTANTS:
            return _CONSTANTS[kind](content)
        if kind in _ITEMS:
            return [self._argument(_ITEMS[kind], item) for item in checked(content, list)]
        if kind in _SCALAR_TYPES:
            return self._values[content["as_name"]] if "as_name" in content else constant(content)
        if kind == "as_optional_tensor":
            return None if "as_none" in content else self._values[content["as_tensor"]["name"]]
        if kind == "as_graph":
            return self.read(content["graph"])
        if kind == "as_operator":
            return self._targets[content]
        if kind == "as_string_to_argument":
            return {key: self._argument(*variant(item)) for key, item in content.items()}
        raise Malformed(f"unknown kind of argument {kind[:50]!r}")

    def _calls(self, node: Any, location: LocationAttr | None) -> list[GraphCall]:
        call = GraphCall(self._targets[node["target"]], [], {}, [], location)
        target = call.target
        # The size functions' parameters have Python's names.
        is_positional = isinstance(target, type) and target.schema.namespace == "sym"
        for item in checked(node["inputs"], list):
            value = self._argument(*variant(item["arg"]))
            if is_positional or (isinstance(target, str) and not item["name"]):
                call.args.append(value)
            else:
                call.kwargs[text(item["name"])] = value
        for item in checked(node["outputs"], list):
            kind, content = variant(item)
            if kind == "as_tensors":
                call.results += [self._define("as_tensor", item) for item in content]
            else:
                call.results.append(self._define(kind, content))

        if self._has_objects and call.takes_object and _has_unknown_number(call, node):
            raise unknown_number_error()
        if isinstance(target, str):
            if [result.type for result in call.results] == [NONE]:
                call.results = []
            return unwrapped(call, lambda value: encoding.observed(self._metas[value]))
        if isinstance(target, type) and target.schema.namespace == "aten":
            call.aliases = self._aliases(target.stem, call)
        return [call]

    def _aliases(self, name: str, call: GraphCall) -> bool | None:
        if name in VIEWS_WITHOUT_COMPLEX_NUMBERS:
            return None if self._has_complex_numbers else True
        if name not in DECIDED_BY_STRIDES:
            return None
        sources = call.kwargs.get("tensors") or [call.kwargs["self"]]
        source, result = (encoding.observed(self._metas[value]) for value in (sources[0], call.results[0]))
        return None if source is None or result is None else gave_view(name, source, result, call.kwargs)
