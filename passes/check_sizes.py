from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue
from xdsl.passes import ModulePass

from ..core.errors import ScopeIRError
from ..core.provenance import make_location
from ..core.sizes import compute, names_in, parse_size, symbol
from ..dialects.aten.size_values import SizeValues
from ..dialects.model.input_sizes import size_names
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function
from ..dialects.types import BOOL, INT, tensor_info
from ..rewriting.builder import Builder


def insert_size_checks(module: ModuleOp, trusted: Container[str] = ()) -> None:
    """The inputs named in `trusted` are taken to agree with the others."""
    function = entry_function(module)
    signature, builder = read_signature(function), Builder()
    builder.block, builder.before = function.body.block, function.body.block.first_op
    builder.location = make_location("")

    def emit(kind: str, args: Sequence[Any], result: Attribute) -> SSAValue:
        return builder.call(kind, *args, result=result)

    def require(condition: Any, text: str, key: str = "") -> None:
        source = f" (from {signature.sources[key]})" if key in signature.sources else ""
        builder.build("aten._assert_scalar", condition, f"the program needs {text}{source}", results=[])

    given, expected = SizeValues(emit), SizeValues(emit)
    places = []
    for argument, item in zip(function.args, signature.inputs):
        info = tensor_info(argument.type)
        dims = [dim for dim, size in enumerate(info.shape) if size is None] if info else [None]
        for dim, size in zip(dims, item.sizes):
            found = argument if dim is None else emit("aten.sym_size.int", (argument, dim), INT)
            given.note_number(found, size)
            if item.name not in trusted:
                place = (
                    f"the input '{item.name}'" if dim is None else f"size {dim} of the input '{item.name}'"
                )
                places.append((place, found, size))
    known = set()
    for name in size_names(signature):
        with suppress(ScopeIRError):  # Of `a + b` alone, neither follows.
            expected.note_number(given.value_of(symbol(name)), symbol(name))
            known.add(name)

    for place, found, size in places:
        if names_in(size) <= known and (wanted := expected.value_of(size)) is not found:
            require(emit("sym.eq", (found, wanted), BOOL), f"{place} to be {size}")
    lengths = {str(size) for item in signature.inputs if tensor_info(item.type) for size in item.sizes}
    for name, (low, high) in signature.ranges.items():
        is_implied = name in lengths and low <= 0
        for relation, bound in (("ge", None if is_implied else low), ("le", high)):
            if name in known and bound is not None:
                condition = compute(relation, symbol(name), bound)
                require(expected.value_of(condition), str(condition), name)
    for guard in signature.guards:
        if names_in(condition := parse_size(guard)) <= known:
            require(expected.value_of(condition), guard, guard)
    builder.drop_unused()


@dataclass(frozen=True)
class CheckSizes(ModulePass):
    """Makes the program assert what its signature says of the inputs' sizes, for runtimes that see only its ops.

    That is each range and guard, and that sizes with the same names agree.
    """

    name = "check-sizes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        insert_size_checks(op)
