"""The conditions on sizes under which export traced a model, as our size expressions. Imports no torch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ....core.errors import ScopeIRError
from ....core.limits import MAX_SIZE_EXPRESSION_LENGTH
from ....core.sizes import names_in, parse_size
from ....dialects.model.signature import Input, Signature
from ....dialects.types import tensor_info

_SOURCE = re.compile(r"L((?:\[(?:'[^'\\]*+'|\d++)\]|\.(?!size\()\w++)++)(?:\.size\(\)\[(\d{1,3})\])?")
_KEY = re.compile(r"\['([^']*)'\]|\[(\d+)\]|\.(\w+)")
_VARIADIC = re.compile(r"\A(\w+)_(\d++)(?=\.|\Z)")
_PREFIX = re.compile(r"\b(?:math\.|torch\._?sym_)")
_CHOICE = re.compile(r"\bite\(")


def size_guards(code: Iterable[str], signature: Signature, positions: Sequence[int]) -> list[str]:
    """Translates lines such as `L['x'].size()[0] % 2 == 0`. Each is parsed, never run.

    `positions` has each input's index among the leaves of the call, constants included.
    """
    sizes: dict[str, list[str]] = {}
    for name, item, position in zip(signature.default_input_names, signature.inputs, positions):
        sizes[name] = _size_texts(item)
        sizes.setdefault(f"flat_args.{position}", sizes[name])  # As strict export names it.
        # Guards index *args, whose items are named `args_0`, `args_1`, ...
        sizes.setdefault(_VARIADIC.sub(r"\1.\2", name), sizes[name])

    def size_of(source: re.Match[str]) -> str:
        keys = ["".join(groups) for groups in _KEY.findall(source[1])]
        # A keyword that went into **kwargs has that dict's name in front.
        texts = sizes.get(".".join(keys)) or sizes[".".join(keys[1:])]
        return f"({texts[int(source[2] or 0)]})"

    guards: dict[str, None] = {}
    for line in code:
        if ".stride()" in line or ".storage_offset()" in line:  # Each call checks the layout itself.
            continue
        try:
            text = _PREFIX.sub("", _SOURCE.sub(size_of, line[: MAX_SIZE_EXPRESSION_LENGTH + 1]))
            if names_in(guard := parse_size(_CHOICE.sub("select(", text))):
                guards[str(guard)] = None
        except (KeyError, IndexError, ScopeIRError):
            raise ScopeIRError(
                f"the exported program holds only for sizes with {line[:200]!r}, which scopeir cannot check; "
                "make that size static, or pass the model itself to scopeir.from_torch"
            ) from None
    return list(guards)


def _size_texts(item: Input) -> list[str]:
    info, dynamic = tensor_info(item.type), iter(item.dims)
    return (
        list(item.dims) if info is None else [next(dynamic, "") if n is None else str(n) for n in info.shape]
    )
