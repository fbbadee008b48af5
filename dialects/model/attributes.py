"""Every `model.*` and `aten.*` attribute, by where it may stand. Any other would be ignored, so it is an error."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from xdsl.utils.exceptions import VerifyException

from ...core.errors import did_you_mean
from .placement import FIELDS


def _named(names: str, *others: str) -> frozenset[str]:
    return frozenset((*(f"model.{name}" for name in names.split()), *others))


KNOWN_ATTRIBUTES = {
    "the module": _named("version capture training weights weights_id generation file_metadata"),
    "a function": _named("""
        inputs outputs writes ranges guards sources examples
        fixed_layouts overlaps aliased_outputs reshaped_inputs
    """),
    "an argument": _named(f"name dims {' '.join(FIELDS)}"),
    "a result": _named("name"),
    "an op": _named("name result_names", "aten.aliases"),
}


def check_attributes(names: Iterable[str], place: str) -> None:
    known = KNOWN_ATTRIBUTES[place]
    for name in names:
        if name not in known and name.startswith(("model.", "aten.")):
            if homes := [home for home, theirs in KNOWN_ATTRIBUTES.items() if name in theirs]:
                raise VerifyException(
                    f"the attribute '{name}' belongs on {' or '.join(homes)}, not on {place}"
                )
            hint = did_you_mean(name, known, cutoff=0.75) or "; name one of your own with another prefix"
            raise VerifyException(f"unknown attribute '{name[:200]}' on {place}{hint}")


def check_not_arguments(names: Iterable[str], arguments: Collection[str], how_to_write: str) -> None:
    """`{dim = 1}` looks as if it set the argument `dim`, and so does `{dimm = 1}`."""
    for name in names:
        if "." not in name and (hint := did_you_mean(name, arguments, cutoff=0.8)):
            meant = "" if name in arguments else hint.rstrip("?")
            raise VerifyException(f"'{name[:200]}' has no effect as an attribute{meant}; {how_to_write}")
