"""An archive's members, their kinds, and the user's extra files."""

from __future__ import annotations

from typing import Any

from ...core.archive import Archive
from .model_object import EXTRA_FILE_LIMIT, parse_extra_json

_MAX_CHECKED_JSON = 64 << 20
_KINDS_BY_PREFIX = (
    ("extra/", "extra"),
    ("code/", "code"),
    ("bytecode", "code"),
    ("data/aotinductor/", "code"),
    ("models/", "graph"),
    ("serialized_exported_program", "graph"),
    ("data/sample_inputs/", "inputs"),
    ("serialized_example_inputs", "inputs"),
    ("traced_inputs", "inputs"),
    ("data/constants/", "constants"),
    ("constants/", "constants"),
    ("serialized_constants", "constants"),
    ("data/", "weights"),
    ("serialized_state_dict", "weights"),
)


def member_kind(name: str) -> str:
    if name.startswith("data/") and name.endswith("_config.json"):
        return "metadata"
    if name.startswith("code/") and name.endswith(".debug_pkl"):
        return "debug"
    return next((kind for prefix, kind in _KINDS_BY_PREFIX if name.startswith(prefix)), "metadata")


def archive_contents(archive: Archive) -> dict[str, Any]:
    """The report's `members`, `size_by_kind` and `extra_files`."""
    members = [
        {
            "name": name,
            "kind": member_kind(name),
            "size": member.file_size,
            "compressed_size": member.compress_size,
        }
        for name, member in archive.members.items()
    ]
    sizes: dict[str, int] = {}
    for member in members:
        sizes[member["kind"]] = sizes.get(member["kind"], 0) + member["compressed_size"]
    sizes["zip overhead"] = archive.size - sum(sizes.values())
    return {
        "members": members,
        "size_by_kind": dict(sorted(sizes.items(), key=lambda item: -item[1])),
        "extra_files": [_extra_file(archive, name) for name in archive.members if name.startswith("extra/")],
    }


def _extra_file(archive: Archive, name: str) -> dict[str, Any]:
    size = archive.members[name].file_size
    text = error = None
    if size <= EXTRA_FILE_LIMIT and b"\0" not in (content := archive.read(name)):
        text = content.decode("utf-8-sig", "replace")
    if name.endswith(".json") and size > _MAX_CHECKED_JSON:
        error = "too large to check as JSON"
    elif name.endswith(".json") and (problem := parse_extra_json(archive.read(name), parse_int=len)[1]):
        error = f"invalid JSON: {problem}"
    return {"name": name.removeprefix("extra/"), "size": size, "text": text, "error": error}
