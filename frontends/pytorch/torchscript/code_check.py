"""Finds, before any of it runs, the code in a TorchScript archive that could do more than compute on tensors.

It reads the text as `torch.jit.save` writes it, and counts anything that it cannot read as such code.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ....core.archive import Archive
from .archive import MAX_METADATA_BYTES

_STRING = re.compile(r'"(?:[^"\\\n]|\\[^\n])*+"')
_UNREADABLE = re.compile(r"""[^\n -~]|['#\\]|"{3}|(?<!")"(?!")""")
_PRINT = re.compile(r"(?<![\w.])print\b")
_OPERATOR = re.compile(r"(?<![\w.])ops\b(?! : )(?:\.(\w+)\.(\w+))?")
_ATTRIBUTE = re.compile(r"\.[\s(]*+(\w+)")
_GETATTR = re.compile(r'\bgetattr\b(?:\([\w.]+, "([^"\\]*)"\))?')
_BOUND_CLASS = re.compile(rb"torch\.classes\.(\w+)")
_DEFINITION = re.compile(r"^ {0,2}def (\w+)", re.MULTILINE)
_LOOP = re.compile(r"\b(?:for|while)\b")

_COMPUTING_NAMESPACES = {
    "aten",
    "prim",
    "quantized",
    "_quantized",
    "quantization",
    "sparse",
    "prepacked",
    "profiler",
}
_TORCH_CLASSES = {b"quantized", b"rnn", b"sparse", b"xnnpack", b"profiler"}
# Each is also a method of any value of the right type, so it counts wherever it is named.
_ACTIONS = {
    **dict.fromkeys(("save", "from_file"), "reads or writes files"),
    **dict.fromkeys(("Print", "_print"), "prints"),
    **dict.fromkeys(("PythonOp", "IgnoredPythonOp"), "calls Python"),
    **dict.fromkeys(
        ("rpc_async", "rpc_remote", "rpc_sync", "to_here", "dist_backward"), "calls other processes"
    ),
    **dict.fromkeys(
        ("manual_seed", "AddStatValue", "_cufft_set_plan_cache_max_size"), "changes torch's settings"
    ),
}


def refuse_untrusted_code(archive: Archive) -> None:
    for member, action in _findings(archive):
        raise archive.error(
            f"the TorchScript in '{member}' {action}, so none of it was run",
            "`scopeir dump` shows the code; if you trust the file, pass trust=True (--trust)",
        )


def _findings(archive: Archive) -> Iterator[tuple[str, str]]:
    functions: dict[str, list[tuple[str, str]]] = {}
    for member in archive.members:
        name = member.lower()  # As torch looks members up.
        is_code = name.endswith(".py")
        if not (is_code or name.endswith(".pkl")) or (archive.root and name.startswith("extra/")):
            continue
        data = archive.read(member, MAX_METADATA_BYTES)
        for library in sorted(set(_BOUND_CLASS.findall(data)) - _TORCH_CLASSES):
            yield member, f"uses a C++ class of the library '{library.decode()[:80]}'"
        if is_code:
            source = data.decode("latin-1")
            code = _STRING.sub('""', source)
            yield from ((member, action) for action in _actions(source, code))
            _, *parts = _DEFINITION.split(code)
            for function, body in zip(parts[::2], parts[1::2]):
                functions.setdefault(function, []).append((member, body))
    # torch runs these while it loads, where no limit on the steps of a loop applies.
    pending = ["__setstate__"]
    while pending:
        for member, body in functions.pop(pending.pop(), ()):
            if _LOOP.search(body):
                yield member, "runs a loop while it is loaded"
            pending += re.findall(r"\w+", body)


def _actions(source: str, code: str) -> Iterator[str]:
    """`code` is `source` with its strings emptied."""
    indirect = [match[1] for match in _GETATTR.finditer(source)] if "getattr" in code else []
    operators = _OPERATOR.findall(code)
    if _UNREADABLE.search(code) or None in indirect or ("", "") in operators:
        yield "is not written as torch.jit.save writes it"
    if _PRINT.search(code):
        yield "prints"
    yield from (_ACTIONS[name] for name in (*_ATTRIBUTE.findall(code), *indirect) if name in _ACTIONS)
    for namespace, name in operators:
        if namespace not in _COMPUTING_NAMESPACES:
            yield f"calls the custom op '{namespace[:80]}.{name[:80]}'"
