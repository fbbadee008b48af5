"""What ops are called: their kind, and the name in their `model.name` attribute."""

import re
from collections import Counter
from collections.abc import Mapping

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation

from .provenance import join_path, scope_of
from .xdsl_private import string_attribute

NAME = "model.name"
_CLASH_SUFFIX = re.compile(r"\[[0-9]+\]\Z")
_MAX_SSA_NAME_LENGTH = 400  # A name is printed at each use, so a long one would multiply the text.
_UNREGISTERED = "builtin.unregistered"
_SSA_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$.-]*")
_NOT_IN_SSA_NAME = re.compile(r"[^A-Za-z0-9_$.-]")


def kind_of(op: Operation) -> str:
    """The op as the text spells it, such as `aten.add.Tensor`; for an unregistered op too."""
    if op.name == _UNREGISTERED and isinstance(name := op.attributes.get("op_name__"), StringAttr):
        return name.data
    return op.name


def stem_of(op: Operation) -> str:
    """The op without its dialect and overload. An op class may supply its own `stem`."""
    stem = getattr(op, "stem", None)
    if stem is not None:
        return stem
    parts = kind_of(op).split(".")
    if len(parts) > 2 and parts[0] == "torch" and parts[1] in ("aten", "prim", "prims"):
        return parts[2]
    return ".".join(parts[1:]) or parts[0]


def name_of(op: Operation) -> str | None:
    name = op.attributes.get(NAME)
    return name.data if type(name) is StringAttr else None


def set_name(op: Operation, name: str) -> None:
    op.attributes[NAME] = string_attribute(name)


def generated_name(op: Operation) -> str:
    """`<scope>.<op>`, before any suffix."""
    return join_path(scope_of(op), stem_of(op))


def is_generated(name: str, generated: str) -> bool:
    return name == generated or (name.startswith(generated) and _CLASH_SUFFIX.sub("", name) == generated)


def user_name_of(op: Operation) -> str | None:
    """The op's name, unless `name-scopes` could have made it."""
    name = name_of(op)
    return None if name is None or is_generated(name, generated_name(op)) else name


def assign_unique_names(wanted: Mapping[Operation, str], reserved: frozenset[str] = frozenset()) -> None:
    """Name each op as wanted, with a suffix where that clashes with another's wish or a reserved name."""
    counts = Counter(wanted.values())
    taken = {*counts, *reserved}
    next_index: dict[str, int] = {}
    for op, name in wanted.items():
        if counts[name] > 1 or name in reserved:
            index = next_index.get(name, 0)
            while f"{name}[{index}]" in taken:
                index += 1
            next_index[name] = index + 1
            name = f"{name}[{index}]"
            taken.add(name)
        set_name(op, name)


def claim_name(wanted: str, taken: dict[str, int]) -> str:
    """The first of `wanted`, `wanted_1`, ... that is free. `taken` has the last suffix tried for each name in use."""
    name = wanted
    while name in taken:
        taken[wanted] += 1
        name = f"{wanted}_{taken[wanted]}"
    taken[name] = 0
    return name


def ssa_name(name: str) -> str:
    """The nearest valid SSA name: `0.conv[1]` becomes `_0.conv_1`."""
    name = name[:_MAX_SSA_NAME_LENGTH].removesuffix("]").replace("[", "_").replace("]", "_")
    if _SSA_NAME.fullmatch(name):
        return name
    name = _NOT_IN_SSA_NAME.sub("_", name)
    return name if _SSA_NAME.fullmatch(name) else "_" + name
