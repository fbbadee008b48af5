"""Writes .pt2 archives, and edits them member by member."""

import io
import json
import zipfile

MODEL = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


def saved(exported):
    import torch  # The fuzzer uses this module without it.

    buffer = io.BytesIO()
    torch.export.save(exported, buffer)
    return buffer.getvalue()


def members_of(content):
    """By name, without the root folder; JSON members are parsed."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        raw = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: json.loads(data) if name.endswith(".json") else data for name, data in raw.items()}


def packed(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(f"archive/{name}", data if isinstance(data, bytes) else json.dumps(data))
    return buffer.getvalue()
