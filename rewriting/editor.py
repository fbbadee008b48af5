"""What a pass that is a plain function works with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import is_
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from xdsl.ir import Block, Operation, SSAValue

from ..analysis.manager import Analyses
from ..analysis.memory import VOLATILE, WRITTEN
from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError, first_line
from ..core.layer_globs import LayerGlobs
from ..core.names import kind_of
from ..core.node import Node
from ..core.performance import Memo
from ..core.provenance import origins
from ..core.rewriter import inherit_user_name
from ..core.sizes import Expr, evaluate, names_in
from ..core.weights import WeightStore
from ..core.xdsl_private import (
    SSA_VALUES,
    defining_op,
    erase_op,
    nested_ops,
    operands_of,
    set_operands,
    users_of,
)
from ..dialects.aten.ops import AtenOp, suggest_op
from ..dialects.aten.table import overloads_of, table_schema
from ..dialects.effects import effects_of, written_by
from ..dialects.model.control_flow import yielded
from ..dialects.model.declarations import GetOp, scopes_of
from ..dialects.model.input_sizes import example_sizes, size_names
from ..dialects.model.signature import read_signature
from ..dialects.structure import is_computing, used_from_outside
from ..dialects.types import tensor_info
from .graph import GraphNode, Value, mapped
from .staging import Edit
from .state import torch_values
from .weight_editor import WeightEditor

if TYPE_CHECKING:
    from .patterns.pattern import Lowering
    from .patterns.search import Match, Search
    from .templates.functions import FunctionTracer


Globs: TypeAlias = str | Iterable[str]
_ALL = -1


class Editor(WeightEditor):
    """Reads and changes a program, for a pass written as `def my_pass(editor)`.

    Calling PyTorch on its values builds ops. They enter the program when `replace` or `insert` needs them, with
    the layers and source lines of the ops that they stand for. Ops and weights left unused are removed.
    """

    def __init__(self, analyses: Analyses, weights: WeightStore, lower: Lowering) -> None:
        super().__init__(analyses, weights)
        self._lower = lower
        self._searches: dict[Any, Search] = {}

    # Asking

    def nodes(self, *kinds: str, only: Globs = (), skip: Globs = ()) -> list[GraphNode]:
        """The ops in program order, regions included; all, or those of some kinds.

        `aten.add` stands for every overload. `only` and `skip` are globs of layers.
        """
        for kind in kinds:
            if kind.startswith("aten.") and table_schema(kind) is None and not overloads_of(kind):
                raise ScopeIRError(f"unknown op '{kind}'{suggest_op(kind)}")
        ops = nested_ops(self.analyses.function)
        if kinds:
            is_wanted = Memo[str, bool](lambda kind: kind in kinds or kind.rpartition(".")[0] in kinds)
            ops = [op for op in ops if is_wanted[kind_of(op)]]
        is_chosen = self.layer_filter(only, skip)
        return [
            GraphNode(op, graph=self)
            for op in ops
            if is_computing(op) and self.stage.is_live(op) and is_chosen(op)
        ]

    def layer_filter(self, only: Globs, skip: Globs) -> Callable[[Operation], bool]:
        wanted, unwanted = LayerGlobs(only), LayerGlobs(skip)
        if not (wanted or unwanted):
            return lambda op: True
        used = {origin.scope for op in nested_ops(self._module) for origin in origins(op.location)}
        for globs in (wanted, unwanted):
            globs.require_matches([*scopes_of(self._module), *sorted(used)])

        def is_chosen(op: Operation) -> bool:
            scopes = [origin.scope for origin in origins(op.location)]
            is_wanted = not wanted or any(scope in wanted for scope in scopes)
            return is_wanted and not any(scope in unwanted for scope in scopes)

        return is_chosen

    @property
    def inputs(self) -> list[Value]:
        return self.wrap(list(self.analyses.function.args))

    @property
    def outputs(self) -> list[Value]:
        return self.wrap(list(yielded(self.analyses.function.body.block)))

    def find(
        self,
        pattern: Callable[..., Any],
        *,
        when: Callable[[Match], bool] | None = None,
        only: Globs = (),
        skip: Globs = (),
    ) -> list[Match]:
        """Where the program computes what this PyTorch function does, as `Replace` finds it."""
        return self.search(pattern, _ALL).find(when, self.layer_filter(only, skip))[0]

    def match(self, pattern: Callable[..., Any], value: Value) -> Match | None:
        """How this PyTorch function computes `value`, if it does."""
        return self.search(pattern, _ALL).match_at(value.ssa)

    def search(self, pattern: Callable[..., Any], count: int | None = None, example: Any = None) -> Search:
        from .patterns.pattern import Pattern
        from .patterns.search import Search

        if pattern not in self._searches:
            traced = Pattern(pattern, self.analyses.function, self._lower, count, example)
            self._searches[pattern] = Search(traced, self)
        return self._searches[pattern]

    def in_example(self, size: Any) -> int:
        """A size as it was in the captured call. One that depends on data is taken to be 2."""
        return evaluate(size, dict.fromkeys(names_in(size), 2) | self._example_sizes)

    @cached_property
    def _example_sizes(self) -> dict[str, int]:
        return example_sizes(read_signature(self.analyses.function))

    def can_move(self, node: Node, before: Node) -> bool:
        """Whether `node` would give the same result, and leave all others the same, if it ran just before `before`."""
        op, target, positions = node.op, before.op, self.stage.positions
        if op is target:
            return True
        if op.parent is not target.parent or op.regions:
            return False
        effects, is_down = effects_of(op), positions.precedes(op, target)
        if is_down:
            if any(
                self.stage.is_live(user) and positions.precedes(user, target) for user in users_of(op.results)
            ):
                return False
        elif not all(
            positions.is_visible(value, target) or type(value.owner) is GetOp for value in op.operands
        ):
            return False
        if is_down and (op.next_op is target or (effects.is_pure and self.analyses.is_plain)):
            return True
        if written_by(op) or effects.is_ordered:
            return False
        return not any(
            positions.may_write(other, op.operands) or (effects.is_random and effects_of(other).is_random)
            for other in positions.effects_between(op, target)
            if other is not op and not (is_down and other is target)
        )

    def can_replace(self, value: Value) -> bool:
        """False for the rare tensor whose strides are not known, but matter to an op such as `as_strided`."""
        return not value.is_tensor or self.stage.layouts.can_replace(value.ssa)

    def is_unchanged(self, value: Value, first: Node, second: Node) -> bool:
        """Whether no op between these two may write the value, through any alias."""
        positions = self.stage.positions
        between = (
            op for op in positions.effects_between(first.op, second.op) if op not in (first.op, second.op)
        )
        return first.op.parent is second.op.parent and not any(
            positions.may_write(op, [value.ssa]) for op in between
        )

    def is_written(self, value: Value) -> bool:
        """Whether any op may write the value, through any alias."""
        return not self.analyses.is_plain and bool(
            self.analyses.memory.flags(value.ssa) & (WRITTEN | VOLATILE)
        )

    # Building

    def call(self, function: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Any:
        """Build the ops of a PyTorch function or `torch.library` op, or one op of a kind such as "aten.mul.Tensor".

        Returns what the function does, with Values for tensors. A tensor among the arguments becomes a constant.
        """
        given = [item.ssa for item in (*args, *kwargs.values()) if isinstance(item, Value)]
        args, kwargs = self._unwrap((args, kwargs), given)
        if isinstance(function, str):
            return self._built(function, args, kwargs)
        from .templates.template import TraceError

        try:
            return self.wrap(self._tracer.insert(self.stage, function, *args, **kwargs))
        except TraceError as error:
            name = getattr(function, "__name__", type(function).__name__)
            types = ", ".join(str(value.type) for value in given)
            raise ScopeIRError(f"cannot build '{name}' on {types or 'these arguments'}: {error}") from None

    def again(self, node: Node, /, **changes: Any) -> Any:
        """Build the same op with some other arguments; the result types follow from them."""
        if not isinstance(op := node.op, AtenOp):
            raise op_error(op, f"'{kind_of(op)}' is no operator call, so it cannot be built again")
        return self._built(type(op), (), op.args | self._unwrap(changes, operands_of(op)))

    def _built(self, kind: str | type[AtenOp], args: Any, kwargs: dict[str, Any]) -> Any:
        plain = torch_values().plain_constant
        try:
            results = self.stage.build(
                kind, *map(plain, args), **dict(zip(kwargs, map(plain, kwargs.values())))
            )
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            raise ScopeIRError(f"cannot build '{getattr(kind, 'name', kind)}': {first_line(error)}") from None
        return self.wrap(results[0] if len(results) == 1 else list(results))

    @cached_property
    def _tracer(self) -> FunctionTracer:
        from .templates.functions import FunctionTracer

        tracer = FunctionTracer(self._module, self._store, sizes=self.analyses.sizes)
        tracer.devices = self.analyses.devices  # New weights are entered there.
        return tracer

    def _unwrap(self, item: Any, tensors: Sequence[SSAValue]) -> Any:
        if isinstance(item, Value):
            return item.ssa
        if type(item) is Expr and self._depends_on_data(item):
            return self.stage.number(item, [*tensors, *(value.ssa for value in self._values.values())])
        if hasattr(item, "data_ptr"):
            return self._constant(item)  # pyright: ignore[reportArgumentType]
        return mapped(item, lambda inner: self._unwrap(inner, tensors))

    def _depends_on_data(self, size: Any) -> bool:
        return not names_in(size).issubset(self._input_sizes)

    @cached_property
    def _input_sizes(self) -> list[str]:
        return size_names(read_signature(self.analyses.function))

    # Changing

    def replace(
        self, old: Node | Value, new: Any, *, origins: Iterable[Node] = (), same_strides: bool = False
    ) -> None:
        """Have all users of a node's results, or of one value, read `new`, of the same shape and dtype.

        `new` may be computed from the old value. The new ops stand for `origins`, `old`, and the ops left unused.
        Copies are added where later ops could tell other strides, unless you vouch for `same_strides`.
        """
        is_node = isinstance(old, Node)
        olds: list[SSAValue] = list(old.op.results) if is_node else [old.ssa]
        producer = old.op if is_node else defining_op(olds[0])
        if producer is not None and (producer.parent is None or producer.parent is self.stage.block):
            raise op_error(producer, "this op is not in the program; it is new, or has been replaced already")
        is_computed = producer is not None and is_computing(producer)
        blamed: list[Any] = [producer] if is_computed else [user.op for user in self.wrap(olds[0]).users]
        if not blamed:
            return
        items = new if isinstance(new, (list, tuple)) else [new]
        if len(items) != len(olds) and (len(items) != 1 or users_of(olds[1:])):
            raise op_error(blamed[0], f"the op has {len(olds)} results, but the replacement has {len(items)}")
        news = [self._fitted(value, item, blamed[0], same_strides) for value, item in zip(olds, items)]
        anchor: Any = producer or cast(Block, olds[0].owner).first_op
        edit = self.stage.place(news, anchor, [*[node.op for node in origins], *blamed])
        news = [self.stage.visible_read(value, anchor) for value in news]
        edit.released += [*olds, *operands_of(anchor)]
        if self._hand_over(olds, news, edit):
            if is_computed and news and (successor := defining_op(news[0])) and is_computing(successor):
                inherit_user_name(anchor, successor)
            if is_node:
                edit.released += used_from_outside(nested_ops(anchor)) if anchor.regions else ()
                erase_op(anchor)
        self.stage.note_unused(edit.released)

    def _hand_over(self, olds: list[SSAValue], news: list[SSAValue], edit: Edit) -> bool:
        """False if an old value is still needed: the ops that compute the new one from it go on reading it."""
        readers = {op: operands_of(op) for op in users_of(olds) if op in edit.ops}
        for old, new in zip(olds, news):
            self.stage.hand_over(old, new)
        for op, operands in readers.items():
            set_operands(op, operands)
        if readers or any(map(is_, olds, news)):
            return False
        for old, new in zip(olds, news):
            self.wrap(old).replacement = self.wrap(new)
        return True

    def _fitted(self, old: SSAValue, new: Any, blamed: Operation, same_strides: bool) -> SSAValue:
        """The new value with the old one's type, and with memory of its own where sharing could be noticed."""
        value = self._unwrap(new, ())
        if not isinstance(value, SSA_VALUES) or not self._has_same_type(old, value):
            found = self._described(value) if isinstance(value, SSA_VALUES) else f"a {type(new).__name__}"
            raise op_error(blamed, f"the replacement gives {found} in place of {self._described(old)}")
        if (info := tensor_info(old.type)) is None or value is old:
            return value
        if tensor_info(value.type) != info:  # A size is dynamic in only one of them.
            value = self.stage.call("aten.alias", value, result=old.type)
        value = self.stage.kept_apart(old, value)
        if same_strides:
            self.stage.note_alike(old, value)
            return value
        fitted = self.stage.layouts.replacement(self.stage, old, value)
        if fitted is None:
            raise op_error(blamed, "cannot replace its result: a later op depends on its unknown strides")
        return fitted

    def _has_same_type(self, old: SSAValue, new: SSAValue) -> bool:
        first, second = tensor_info(old.type), tensor_info(new.type)
        if first is None or second is None:
            return old.type == new.type
        if None not in first.shape and None not in second.shape:
            return first == second
        sizes = self.analyses.sizes
        if (first.dtype, len(first.shape)) != (second.dtype, len(second.shape)):
            return False
        # Sizes that depend on data have a symbol each, and cannot be compared.
        pairs = zip(sizes.shape(old), sizes.shape(new))
        return all(sizes.facts.equal(a, b) or self._depends_on_data(a - b) for a, b in pairs)

    def _described(self, value: SSAValue) -> str:
        info = tensor_info(value.type)
        if info is None:
            return f"a value of type {value.type}"
        return f"{info.dtype}{list(self.analyses.sizes.shape(value))}"

    def insert(self, before: Node) -> None:
        """Put in the ops built so far that have effects, such as asserts and writes."""
        self.stage.place((), before.op, [before.op])

    def erase(self, node: Node) -> None:
        """Remove an op, even one that has an effect. Nothing may need its results when the pass ends."""
        self.stage.doom(node.op)

    def finish(self) -> bool:
        """Returns whether an op or the data of a weight has changed."""
        return self._finish_weights(self.stage.finish()) or self.stage.has_edits
