"""The weights, constants and objects of a .pt2 archive."""

from __future__ import annotations

import keyword
import re
from collections import defaultdict
from typing import Any, NamedTuple

from torch import fx, nn

from ...core.document import Document
from ...core.errors import ScopeIRError, warn
from ...core.weights import WeightStore
from ...dialects.bind import ObjectType
from ...dialects.model.declarations import params_of
from ...dialects.model.state import trimmed_weights
from ...frontends.pytorch.torch_private import pickled_object
from ...runtime.state import state_tensors, weights_from
from .call import refuse_unsafe
from .graph import Json, tensor_json


class Stored(NamedTuple):
    name: str
    """In the archive."""
    kind: str
    tensor: Json | None


def _safe_path(path: str, reserved: tuple[set[str], set[str]]) -> str:
    """torch's module has attributes of its own, and its code reads each name as `self.<name>`."""
    refuse_unsafe(path)
    steps = [re.sub("[{}]", "_", step) or "_" for step in path.split(".")]
    is_taken = [keyword.iskeyword(step) or step in reserved[depth > 0] for depth, step in enumerate(steps)]
    return ".".join(step + "_" * taken for step, taken in zip(steps, is_taken))


def stored_state(document: Document) -> tuple[dict[str, Stored], dict[str, Any]]:
    """By name, how each piece of state is stored; and by path, the members of the archive that hold them."""
    trimmed = WeightStore()
    trimmed.update(trimmed_weights(document))
    weights = weights_from(state_tensors(Document(document.module, trimmed)))
    params = params_of(document.module)
    sharers: dict[Any, list[str]] = defaultdict(list)
    for name, weight in weights.items():
        sharers[weight.storage].append(name)
    reserved = (
        {*dir(fx.GraphModule(nn.Module(), fx.Graph())), "range_constraints", "validate_inputs"},
        {*dir(nn.Module())},
    )
    stored: dict[str, Stored] = {}
    members: dict[str, Any] = {}
    numbers: dict[Any, int] = {}
    configs: dict[str, Json] = {"weights": {}, "constants": {}}
    for name, param in params.items():
        safe, kind, tensor = _safe_path(name, reserved), param.kind, None
        while safe != name and (safe in params or any(safe in config for config in configs.values())):
            safe += "_"
        if isinstance(param.type, ObjectType):
            folder, file, kind = "constants", f"custom_obj_{len(members)}", "object"
            members[f"data/{folder}/{file}"] = _pickled(document, param.tied_to or name)
        elif name in weights:
            weight, group = weights[name], sharers[weights[name].storage]
            if len({weights[other].dtype for other in group}) > 1:
                raise ScopeIRError(
                    f"a .pt2 archive cannot hold '{name}', whose memory is also read as another dtype"
                )
            # torch keeps shared memory only among the tensors of its state_dict, and among the others.
            is_listed = any(params[other].kind in ("parameter", "buffer") for other in group)
            folder, kind = (
                "weights" if is_listed else "constants",
                "buffer" if is_listed and kind != "parameter" else kind,
            )
            file = f"{'weight' if is_listed else 'tensor'}_{numbers.setdefault(weight.storage, len(numbers))}"
            members[f"data/{folder}/{file}"] = weight.storage
            sizes, strides = ([{"as_int": n} for n in row] for row in (weight.shape, weight.strides))
            tensor = tensor_json(weight.dtype, param.placement.device, sizes, strides, weight.offset)
        else:
            raise ScopeIRError(
                f"a .pt2 archive cannot hold '{name}' ({param.type}); run expand-quantized first"
            )
        entry = {
            "path_name": file,
            "is_param": kind == "parameter",
            "use_pickle": not tensor,
            "tensor_meta": tensor,
        }
        configs[folder][safe], stored[name] = entry, Stored(safe, kind, tensor)
    if renamed := [(name, item.name) for name, item in stored.items() if item.name != name]:
        warn("torch cannot load a weight called {!r}, so the archive calls it {!r}".format(*renamed[0]))
    return stored, members | {
        f"data/{folder}/model_{folder}_config.json": {"config": config} for folder, config in configs.items()
    }


def _pickled(document: Document, name: str) -> bytes:
    if name not in document.weights.objects:
        raise ScopeIRError(f"the object '{name}' is not saved with the program; export from a fresh capture")
    try:
        return pickled_object(document.weights.objects[name])
    except RuntimeError:
        raise ScopeIRError(f"torch cannot store the object '{name}'; give its class a def_pickle") from None
