"""One call of a layer in the program: what goes in, what comes out, and which is which."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, permutations
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...core.diagnostics import describe_op, op_error
from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.layer_calls import LayerCall, latest
from ...core.provenance import is_within, scope_of
from ...core.xdsl_private import nested_ops, replacements_of, users_of
from ...dialects.aten.traits import CONVERSIONS, DROPOUTS
from ...dialects.effects import aten_name, effects_of
from ...dialects.model.control_flow import yielded
from ...dialects.model.declarations import GetOp
from ...dialects.model.signature import read_signature
from ...dialects.structure import entry_function, used_from_outside
from ...dialects.types import is_tensor
from ...frontends.pytorch.live.layer_arguments import Leaf
from ...rewriting.editor import Editor
from ...rewriting.graph import GraphNode, Value
from ...runtime.torch_private import pytree
from .layer_state import LayerState
from .new_call import Arguments, Inputs

_MOST_TO_ORDER = 4
"""Without a record of the call, every order of so many inputs is tried."""


class OldCall:
    def __init__(
        self, editor: Editor, state: LayerState, path: str, ops: list[Operation], record: LayerCall | None
    ) -> None:
        self._editor, self.path, self.record = editor, path, record
        self._members = dict.fromkeys(member for op in ops for member in (op, *nested_ops(op)))
        self.ops = [op for op in ops if op.parent_op() not in self._members]
        self.inputs: list[Value] = [
            editor.wrap(value)
            for value in filter(is_tensor, used_from_outside([*self._members]))
            if not (isinstance(value.owner, GetOp) and state.belongs_to(value.owner.symbol, path))
        ]
        """The tensors that it reads from outside, in the order of their first use."""
        used = [value for op in self.ops for value in map(editor.wrap, op.results) if self._users(value)]
        self.outputs: list[Value] = [value for value in used if value.is_tensor]
        self.sizes: list[Value] = [value for value in used if not value.is_tensor]
        """Those that later ops need, and that the layer happened to read first."""

    def _users(self, value: Value) -> list[GraphNode]:
        return [user for user in value.users if user.op not in self._members]

    def error(self, message: str, *notes: str) -> ScopeIRError:
        listed = [*_listed(self.inputs, "input"), *_listed(self.outputs, "output")]
        return op_error(self.ops[0], message, *listed, *notes)

    def unknown_order(self) -> ScopeIRError:
        return self.error(
            f"the program does not tell which input of '{self.path}' is which; give their order, as inputs=(1, 0)",
            "to pass only some, or a tuple, write inputs=(0, (1, 2))",
        )

    def ways_to_call(self, order: Sequence[Any] | None) -> list[tuple[Arguments, Inputs]]:
        count = len(self.inputs)
        if order is None and self.record is not None:
            return [(self.record.arguments, self._recorded_inputs(self.record))]
        # A size is read off the program's inputs, which need not be arguments of the layer.
        needed = [at for at, value in enumerate(self.inputs) if not self._gives_only_sizes(value)]
        choices = [ats for ats in {(*needed,), (*range(count),)} if len(ats) <= _MOST_TO_ORDER]
        if order is None and not choices:
            raise self.unknown_order()
        if order and not all(type(at) is int and 0 <= at < count for at in pytree.tree_leaves(order)):
            raise self.error(f"'{self.path}' reads {count} tensors")
        inputs = {f"input.{at}": value for at, value in enumerate(self.inputs)}
        orders = chain(*map(permutations, sorted(choices, key=len))) if order is None else [tuple(order)]
        return [((pytree.tree_map(lambda at: Leaf(f"input.{at}"), order), {}), inputs) for order in orders]

    def _gives_only_sizes(self, value: Value) -> bool:
        return all(user.kind == "aten.sym_size.int" for user in value.users if user.op in self._members)

    def _recorded_inputs(self, record: LayerCall) -> Inputs:
        """A value that the program no longer has is left out."""
        values = {path: item for path, item in record.inputs.items() if isinstance(item, SSAValue)}
        read = _paired([value for path, value in values.items() if path not in record.unread], self.inputs)
        found = {
            path: read[value] if value in read else self._before(value) for path, value in values.items()
        }
        return {path: item for path, item in (record.inputs | found).items() if item is not None}

    def _before(self, recorded: SSAValue) -> Value | None:
        positions = self._editor.stage.positions
        return self._editor.wrap(latest(recorded, lambda value: positions.is_visible(value, self.ops[0])))

    def result_positions(self, new: Document, order: Sequence[int] | None) -> list[int]:
        """For each output, the new result at the same place in what the layer returns, or else of the same type."""
        function = entry_function(new.module)
        paths, types = read_signature(function).output_names, function.function_type.outputs.data
        returned = [at for at, path in enumerate(paths) if path.startswith("result")]
        positions = {value: at for value, at in zip(self.outputs, order or ()) if at in returned}
        if order is None and self.record is not None:
            paired = _paired(list(self.record.outputs.values()), self.outputs)
            for path, value in self.record.outputs.items():
                if (output := paired.get(value)) is not None and path in paths:
                    positions.setdefault(output, paths.index(path))
            # After `functionalize`, what it wrote to an argument is an output too.
            returned += [
                at for at, path in enumerate(paths) if path in self.record.outputs and at not in returned
            ]
        for output in self.outputs:
            alike = [at for at in returned if types[at] == output.ssa.type and at not in positions.values()]
            if output not in positions and len(alike) > 1:
                raise ScopeIRError("the types do not tell which result is which; say so, as outputs=(1, 0)")
            if alike:
                positions.setdefault(output, alike[0])
            if output not in positions or types[positions[output]] != output.ssa.type:
                given = ", ".join(str(types[at]) for at in returned) or "no tensor"
                wanted = ", ".join(str(value.ssa.type) for value in self.outputs)
                raise ScopeIRError(f"it gives {given} in place of {wanted}")
        return [positions[output] for output in self.outputs]

    def check_shared_tensors(self, new: Document, positions: list[int]) -> None:
        """Where the model held one tensor under two names, the program cannot tell which of them an op reads."""
        function = entry_function(new.module)
        results = dict(zip(read_signature(function).output_names, yielded(function.body.block)))
        arguments = {value for path, value in results.items() if not path.startswith("result")}
        values = list(results.values())
        is_parted = any(
            values[position] not in arguments and self._may_be_read_as_argument(output)
            for output, position in zip(self.outputs, positions)
        )
        if is_parted or (self.record and self._parts_recorded_tensor(self.record, results)):
            raise self.error(
                f"'{self.path}' returns a tensor that later ops can also reach otherwise, and the new module does not",
                "replace the layer around it, or swap it in the model before you capture that",
            )

    def _may_be_read_as_argument(self, output: Value) -> bool:
        """For a layer that returns its argument, as dropout in eval mode or an in-place ReLU does."""
        source, is_written = output, False
        while (node := source.producer) and node.op in self._members:
            effects = effects_of(node.op)
            if not (effects.aliases and (effects.writes or aten_name(node.op) in DROPOUTS | CONVERSIONS)):
                return False
            source, is_written = node.operands[0], is_written or bool(effects.writes)
        parent = self.path.rpartition(".")[0]
        is_temporary = node and is_within(scope_of(node.op) or "", parent) and not self._users(source)
        is_reused = self.record is not None and self.record.is_reused
        if is_reused and is_written:  # It may have been called for its write alone.
            return True
        reads = sum(op not in self._members for op in users_of([output.ssa]))
        return (is_reused or not is_temporary) and reads > 1

    def _parts_recorded_tensor(self, record: LayerCall, results: dict[str, SSAValue]) -> bool:
        first_paths: dict[Any, str] = {}
        returned = {path: value for path, value in record.outputs.items() if path.startswith("result")}
        for path, value in (record.inputs | returned).items():
            # A pass may have merged it with an argument, or with another result.
            now = replacements_of(value)[-1] if isinstance(value, SSAValue) else value
            first = first_paths.setdefault(now, path)
            if path in returned and results.get(path, results.get(first)) is not results.get(first):
                found = (
                    _paired([value], self.outputs).get(value) if first in returned else self._before(value)
                )
                users = () if found is None else self._users(found)
                if any(self._editor.stage.positions.precedes(self.ops[0], user.op) for user in users):
                    return True
        return False


def _paired(recorded: list[SSAValue], present: list[Value]) -> dict[SSAValue, Value | None]:
    """Which of the present values each recorded one has become. None if there are several that it could be."""
    by_value = {value.ssa: value for value in present}
    found = {value: latest(value, by_value.__contains__) for value in recorded}
    pairs: dict[SSAValue, Value | None] = {old: by_value[new] for old, new in found.items() if new}
    # Some passes copy ops and leave no trail. Then the type may tell.
    lost = [value for value in found if value not in pairs]
    spare = [value for value in by_value if value not in found.values()]
    for value in lost:
        if alike := [other for other in spare if other.type == value.type]:
            is_certain = len(alike) == sum(other.type == value.type for other in lost) == 1
            pairs[value] = by_value[alike[0]] if is_certain else None
    return pairs


def _listed(values: list[Value], role: str) -> list[str]:
    def origin(value: Value) -> str:
        return describe_op(value.producer.op) if value.producer else f"%{value.ssa.name_hint or 'argument'}"

    return [
        f"{role} {index} is a {value.ssa.type}, from {origin(value)}" for index, value in enumerate(values)
    ]
