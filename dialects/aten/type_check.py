"""Checks the types of a call's operands and results against its schema. Shapes are `verify-shapes`' job."""

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute

from ..types import NONE, scalar_kind, tensor_info
from .binding import Binding
from .schema import Argument

_SCALARS = {
    "int": ("int", "bool"),
    "float": ("float", "int", "bool"),
    "bool": ("bool",),
    "complex": ("complex", "float", "int", "bool"),
    "Scalar": ("complex", "float", "int", "bool"),
}


def _fits(argument: Argument, value_type: Attribute, allows_numbers: bool) -> bool:
    if argument.base == "Tensor":
        return (
            tensor_info(value_type) is not None
            or value_type == NONE
            or (allows_numbers and scalar_kind(value_type) is not None)
        )
    if argument.base in _SCALARS:
        return scalar_kind(value_type) in _SCALARS[argument.base]
    if argument.base.startswith("__torch__"):
        return not isinstance(value_type, TensorType) and scalar_kind(value_type) is None
    return True


def type_mismatch(
    binding: Binding, operand_types: Sequence[Attribute], result_types: Sequence[Attribute]
) -> str | None:
    """What is wrong, as the rest of a sentence that starts with the op; None if nothing is."""
    schema = binding.schema
    allows_numbers = "numbers" in schema.tags or schema.namespace != "aten"
    for argument, operand_type in zip(binding.operand_arguments, operand_types):
        if not _fits(argument, operand_type, allows_numbers):
            return f"expects {argument.spelling} for '{argument.name}', got a value of type {operand_type}"

    # A list result is any number of results.
    fixed = [result for result in schema.results if not result.is_list]
    has_lists = len(fixed) < len(schema.results)
    if len(result_types) < len(fixed) or (len(result_types) > len(fixed) and not has_lists):
        return f"has {'at least ' * has_lists}{len(fixed)} result{'s' * (len(fixed) != 1)}, found {len(result_types)}"
    for index, result_type in enumerate(result_types):
        candidates = schema.results if has_lists else (schema.results[index],)
        if not any(_fits(result, result_type, False) or result.is_optional for result in candidates):
            return f"gives {candidates[0].spelling} as result {index}, not {result_type}"
    return None
