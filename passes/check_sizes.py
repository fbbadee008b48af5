from collections.abc import Container

from xdsl.dialects.builtin import ModuleOp

from ..core.provenance import make_location
from ..dialects.aten.size_values import SizeValues
from ..dialects.model.input_sizes import call_conditions, input_sizes
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function
from ..dialects.types import INT
from ..rewriting.builder import Builder


def insert_size_checks(module: ModuleOp, trusted: Container[str | None] = ()) -> None:
    """The inputs named in `trusted` are taken to agree with the others."""
    function = entry_function(module)
    signature, builder = read_signature(function), Builder()
    builder.block, builder.before = function.body.block, function.body.block.first_op
    builder.location = make_location("")

    values = SizeValues(lambda kind, args, result: builder.call(kind, *args, result=result))
    for index, dim, _, given in input_sizes(signature):
        argument = function.args[index]
        found = argument if dim is None else builder.call("aten.sym_size.int", argument, dim, result=INT)
        values.note_number(found, given)
    for test, text, name in call_conditions(signature):
        if name not in trusted:
            builder.build(
                "aten._assert_scalar", values.value_of(test), f"the program needs {text}", results=[]
            )
    builder.drop_unused()


def check_sizes(module: ModuleOp) -> None:
    """Makes the program assert what its signature says of the inputs' sizes, for runtimes that see only its ops.

    That is each range and guard, and that sizes with the same names agree.
    """
    insert_size_checks(module)
