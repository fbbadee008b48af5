"""The weights, constants and objects of a .pt2 archive."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Container
from typing import Any, NamedTuple

from torch import fx, nn

from ...core.document import Document
from ...core.errors import ScopeIRError, warn
from ...core.weights import WeightStore
from ...dialects.bind import ObjectType
from ...dialects.model.declarations import params_of
from ...dialects.model.state import trimmed_weights
from ...frontends.pytorch.export.torch_private import pickled_object
from ...runtime.state import state_tensors, weights_from
from .call import refuse_unsafe
from .graph import IF_QUANTIZED, Json, tensor_json

_LISTED = ("parameter", "buffer")


class Stored(NamedTuple):
    name: str
    """In the archive."""
    kind: str
    tensor: Json | None
    view_of: str | None = None
    """torch loads its state_dict apart from other tensors, so one of those that must see a write to the
    state_dict is not stored; the graph takes it as a view of this."""


def _safe_path(path: str, reserved: tuple[set[str], set[str]]) -> str:
    """torch's module has attributes of its own, and its code reads each name as `self.<name>`."""
    refuse_unsafe(path)
    steps = [re.sub("[{}]", "_", step) or "_" for step in path.split(".")]
    is_taken = [keyword.iskeyword(step) or step in reserved[depth > 0] for depth, step in enumerate(steps)]
    return ".".join(step + "_" * taken for step, taken in zip(steps, is_taken))


def _safe_names(names: Collection[str]) -> dict[str, str]:
    of_root = {*dir(fx.GraphModule(nn.Module(), fx.Graph())), "range_constraints", "validate_inputs"}
    reserved, taken, safe = (of_root, {*dir(nn.Module())}), set(names), {}
    for name in names:
        safe[name] = _safe_path(name, reserved)
        while safe[name] != name and safe[name] in taken:
            safe[name] += "_"
        taken.add(safe[name])
    if renamed := [pair for pair in safe.items() if pair[0] != pair[1]]:
        warn("torch cannot load a weight called {!r}, so the archive calls it {!r}".format(*renamed[0]))
    return safe


def stored_state(
    document: Document, written: Container[str | None]
) -> tuple[dict[str, Stored], dict[str, Any]]:
    """By name, how each piece of state is stored; and by path, the members of the archive that hold them.

    `written` has the labels of the shared memory that the program writes.
    """
    trimmed = WeightStore()
    trimmed.update(trimmed_weights(document))
    weights = weights_from(state_tensors(Document(document.module, trimmed)))
    params = params_of(document.module)
    listed = {weight.storage: name for name, weight in weights.items() if params[name].kind in _LISTED}
    stored: dict[str, Stored] = {}
    members: dict[str, Any] = {}
    files: dict[Any, str] = {}
    configs: dict[str, Json] = {"weights": {}, "constants": {}}
    for name, safe in _safe_names(params).items():
        param, weight = params[name], weights.get(name)
        folder, prefix = ("weights", "weight") if param.kind in _LISTED else ("constants", "tensor")
        if isinstance(param.type, ObjectType):
            folder, file = "constants", f"custom_obj_{len(stored)}"
            stored[name] = Stored(safe, "object", None)
            members[f"data/{folder}/{file}"] = _pickled(document, param.tied_to or name)
        elif weight is None:
            raise ScopeIRError(f"a .pt2 archive cannot hold '{name}' ({param.type}); {IF_QUANTIZED}")
        else:
            sizes, strides = ([{"as_int": n} for n in row] for row in (weight.shape, weight.strides))
            tensor = tensor_json(weight.dtype, param.placement.device, sizes, strides, weight.offset)
            is_written = params[param.tied_to or name].placement.storage in written
            base = listed.get(weight.storage) if is_written else None
            if base is not None and weights[base].dtype != weight.dtype:
                raise ScopeIRError(
                    f"a .pt2 archive cannot hold '{name}', whose memory is written as another dtype"
                )
            stored[name] = Stored(safe, param.kind, tensor, base if folder == "constants" else None)
            if stored[name].view_of is not None:
                continue
            file = files.setdefault((folder, weight.storage, weight.dtype), f"{prefix}_{len(files)}")
            members[f"data/{folder}/{file}"] = weight.storage
        tensor = stored[name].tensor
        configs[folder][safe] = {
            "path_name": file,
            "is_param": stored[name].kind == "parameter",
            "use_pickle": not tensor,
            "tensor_meta": tensor,
        }
    for folder, config in configs.items():
        members[f"data/{folder}/model_{folder}_config.json"] = {"config": config}
    return stored, members


def _pickled(document: Document, name: str) -> bytes:
    if name not in document.weights.objects:
        raise ScopeIRError(f"the object '{name}' is not saved with the program; export from a fresh capture")
    try:
        return pickled_object(document.weights.objects[name])
    except RuntimeError:
        raise ScopeIRError(f"torch cannot store the object '{name}'; give its class a def_pickle") from None
