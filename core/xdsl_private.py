# pyright: reportAttributeAccessIssue=false
"""Fast forms of xDSL's IR primitives. They set its private fields, which is 5-15x faster than its API.

With `text/`, which subclasses the parser and the printer, this is the only place that knows those fields.
test/core/test_xdsl_private.py checks each function against its public counterpart.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from xdsl.dialects.builtin import LocationAttr, StringAttr, UnknownLoc
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.pattern_rewriter import PatternRewriter

OpT = TypeVar("OpT", bound=Operation)
AttributeT = TypeVar("AttributeT", bound=Attribute)

UNKNOWN_LOCATION = UnknownLoc()
SSA_VALUES = (OpResult, BlockArgument)
"""`isinstance` of these is much faster than of the abstract SSAValue."""
_new = object.__new__


def new_op(
    op_class: type[OpT],
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    properties: dict[str, Attribute],
    attributes: dict[str, Attribute],
    location: LocationAttr = UNKNOWN_LOCATION,
) -> OpT:
    """`op_class.create` for an op without regions. The op takes over both dictionaries."""
    op = _new(op_class)
    _link_operands(op, operands)
    results = []
    for index, result_type in enumerate(result_types):
        result = _new(OpResult)
        result.first_use = result._name = None
        result._type = result_type
        result.op = op
        result.index = index
        results.append(result)
    op.results = SSAValues(results)
    op.properties = properties
    op.attributes = attributes
    op.location = location
    op.parent = op._next_op = op._prev_op = None
    return op


def _link_operands(op: Operation, operands: Sequence[SSAValue]) -> None:
    uses = []
    for index, operand in enumerate(operands):
        first = operand.first_use
        operand.first_use = use = Use(op, index, None, first)
        if first is not None:
            first._prev_use = use
        uses.append(use)
    op._operands = SSAValues(operands)
    op._operand_uses = tuple(uses)


def operands_of(op: Operation) -> tuple[SSAValue, ...]:
    """The operands as a plain tuple, which indexes faster than xDSL's views."""
    return tuple(op._operands)


def defining_op(value: SSAValue) -> Operation | None:
    """None for an argument of a block."""
    return value.op if type(value) is OpResult else None


def users_of(values: Iterable[SSAValue]) -> list[Operation]:
    """The op of each use."""
    users = []
    for value in values:
        use = value.first_use
        while use is not None:
            users.append(use._operation)
            use = use._next_use
    return users


def types_of(values: Sequence[SSAValue]) -> list[Attribute]:
    """Without a call of the `type` property for each value."""
    return [value._type for value in values]


def successor_count(op: Operation) -> int:
    return len(op._successors)


def set_operands(op: Operation, operands: Sequence[SSAValue]) -> None:
    for operand, use in zip(op._operands, op._operand_uses):
        operand.remove_use(use)
    _link_operands(op, operands)


class _WideOperands(list[SSAValue]):
    """Stands in for xDSL's tuple where an op has many operands, so that replacing each is not quadratic."""

    types = SSAValues.types

    def __eq__(self, other: Any) -> bool:
        return tuple(self) == tuple(other)

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return SSAValues(found) if isinstance(index, slice) else found


def replace_uses(old: SSAValue, new: SSAValue) -> None:
    """`old.replace_all_uses_with(new)`, in time linear in the uses, and without moving a name hint."""
    first = last = use = old.first_use
    if first is None or old is new:
        return
    while use is not None:
        op = use._operation
        operands = op._operands
        if type(operands) is _WideOperands:
            operands[use._index] = new
        else:
            changed = list(operands)
            changed[use._index] = new
            op._operands = SSAValues(changed) if len(changed) < 64 else _WideOperands(changed)
        last, use = use, use._next_use
    if (following := new.first_use) is not None:
        last._next_use, following._prev_use = following, last  # pyright: ignore
    new.first_use, old.first_use = first, None
    old._replacement = new


def replacements_of(value: SSAValue) -> list[SSAValue]:
    """The value, the one that `replace_uses` put in its place, and so on."""
    chain = {value: None}
    while (value := getattr(value, "_replacement", value)) not in chain:
        chain[value] = None
    return list(chain)


def set_type(value: SSAValue, value_type: Attribute) -> None:
    value._type = value_type


def set_name_hint(value: SSAValue, hint: str | None) -> None:
    """Keep a hint as written; xDSL's setter strips a numeric suffix."""
    value._name = hint


def insert_op(op: Operation, block: Block, before: Operation | None = None) -> None:
    """Link a detached op into `block`, at the end unless `before` is given."""
    previous = block._last_op if before is None else before._prev_op
    op.parent, op._prev_op, op._next_op = block, previous, before
    if previous is None:
        block._first_op = op
    else:
        previous._next_op = op
    if before is None:
        block._last_op = op
    else:
        before._prev_op = op


def erase_op(op: Operation) -> None:
    """Unlink an op and drop its operands, without checking that its results are unused."""
    if op.parent is not None:
        op.parent.detach_op(op)
    if op.regions or op._successors:
        op.drop_all_references()
        return
    for operand, use in zip(op._operands, op._operand_uses):
        operand.remove_use(use)
    op._operand_uses = ()


def block_ops(block: Block) -> list[Operation]:
    ops = []
    op = block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


def nested_ops(root: Operation) -> list[Operation]:
    """Every op inside `root`, in program order, each before the ops of its own regions."""
    ops: list[Operation] = []
    for region in root.regions:
        for block in region.blocks:
            op = block._first_op
            while op is not None:
                ops.append(op)
                if op.regions:
                    ops += nested_ops(op)
                op = op._next_op
    return ops


def clone_op(op: OpT, values: dict[SSAValue, SSAValue]) -> OpT:
    """`op.clone(values)`, keeping what is cached on the op. Adds the op's results to `values`."""
    operands = [values.get(operand, operand) for operand in op._operands]
    types = types_of(op.results)
    copy = new_op(type(op), operands, types, op.properties.copy(), op.attributes.copy(), op.location)
    for cached in ("_binding", "_text_position"):
        if (value := getattr(op, cached, None)) is not None:
            setattr(copy, cached, value)
    for old, new in zip(op.results, copy.results):
        new._name = old._name
        values[old] = new
    for region in op.regions:
        copy.add_region(_clone_region(region, values))
    return copy


def _clone_region(region: Region, values: dict[SSAValue, SSAValue]) -> Region:
    copy = Region()
    if len(region.blocks) != 1:  # Branches between blocks need xDSL's general routine.
        region.clone_into(copy, 0, values)
        return copy
    block = Block(arg_types=region.block.arg_types)
    for old, new in zip(region.block.args, block.args):
        new._name, new.location = old._name, old.location
        values[old] = new
    for op in block_ops(region.block):
        insert_op(clone_op(op, values), block)
    copy.add_block(block)
    return copy


class OpSnapshot:
    """The state of all that an op holds. It costs a fraction of a clone, and restores the very same objects."""

    def __init__(self, root: Operation) -> None:
        self._ops = [
            (op, op.__dict__.copy(), op.properties.copy(), op.attributes.copy(), tuple(op._operands))
            for op in (root, *nested_ops(root))
        ]
        regions = [region for op, *_ in self._ops if op.regions for region in op.regions]
        blocks = [block for region in regions for block in region.blocks]
        self._containers = [(part, part.__dict__.copy()) for part in (*regions, *blocks)]
        values = [value for block in blocks for value in block.args]
        values += [value for saved in self._ops for value in saved[0].results]
        self._values = [(value, value.__dict__.copy()) for value in values]

    def restore(self) -> None:
        for part, fields in (*self._containers, *self._values):
            part.__dict__ = fields | ({"first_use": None} if "first_use" in fields else {})
        for op, fields, properties, attributes, operands in self._ops:
            op.__dict__ = fields | {"properties": properties, "attributes": attributes}
            _link_operands(op, operands)
            for successor, use in zip(op._successors, op._successor_uses):
                successor.add_use(use)


def unchecked_attribute(attribute_class: type[AttributeT], **fields: Any) -> AttributeT:
    """An attribute from fields that are known to be valid."""
    attribute = _new(attribute_class)
    attribute.__dict__.update(fields)
    return attribute


def string_attribute(text: str) -> StringAttr:
    attribute = _new(StringAttr)
    object.__setattr__(attribute, "data", text)
    return attribute


def matched_op(rewriter: PatternRewriter) -> Operation | None:
    return rewriter._current_operation
