"""The weights, constants and objects of a .pt2 file. Tensors are mapped on demand; nothing is unpickled."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from xdsl.ir import Attribute

from ....core.archive import Archive
from ....core.errors import ScopeIRError, warn
from ....core.performance import Memo
from ....core.weights import Storage, Weight
from ....dialects.bind import ObjectType
from ....dialects.model.placement import ObservedTensor
from ....dialects.types import tensor_info
from ..records.state_records import StateRecord
from ..torchscript.archive import untagged
from ..torchscript.inert_pickle import load_inert
from . import encoding
from .encoding import Malformed, checked, text

THROUGH_TORCH = "if you trust the file, use scopeir.from_torch(torch.export.load(path))"


def read_state(
    archive: Archive, model: str, wanted: Mapping[str, tuple[str, Attribute]]
) -> tuple[list[StateRecord], frozenset[str]]:
    """The state, and the classes whose stored objects keep no tensors.

    `wanted` has the kind and the type of each piece of state that the graph takes, by name.
    """
    storages = Memo(archive.storage, len(archive.members) + 1)
    state: dict[str, StateRecord] = {}
    types: dict[Any, Attribute] = {}
    plain_classes = set()
    for folder in ("weights", "constants"):
        config = f"data/{folder}/{model}_{folder}_config.json"
        if config not in archive and (legacy := f"data/{folder}/{model}.pt") in archive:
            raise pickled_error(archive, legacy, f"the {folder}, as torch 2.8 saved them")
        for name, entry in checked(archive.read_json(config)["config"], dict).items():
            member = f"data/{folder}/{text(entry['path_name'])}"
            if folder == "constants" and name not in wanted:
                continue
            default_kind = "parameter" if entry["is_param"] else "buffer"
            kind, expected = wanted.get(text(name), (default_kind, None))
            if isinstance(expected, ObjectType):
                warn(
                    f"{archive.label}: the object {name!r} is a pickle, which scopeir does not load; "
                    f"to run the program, pass it: to_module(objects={{{name!r}: ...}})"
                )
                state[name] = StateRecord(name, kind, expected, name)
                if _holds_only_numbers(archive, member):
                    plain_classes.add(expected.class_name.data)
            elif not entry["use_pickle"]:
                meta = entry["tensor_meta"]
                found = encoding.observed(meta, name, member)
                state[name] = _tensor(
                    name, kind, encoding.type_of_tensor(meta, types), found, storages[member]
                )
            else:
                raise pickled_error(archive, member, f"the tensor {name!r}")
    for name, (_, expected) in wanted.items():
        if name not in state:
            raise ScopeIRError(f"the graph reads {name!r}, which the archive does not hold; export it again")
        if state[name].type is not expected and state[name].type != expected:
            raise ScopeIRError(
                f"{name!r} is stored as {state[name].type}, but the graph takes {expected}; export it again"
            )
    # The file lists storages in the model's order, but the tensors of one storage in any order.
    taken = {name: index for index, name in enumerate(wanted)}
    groups: dict[Hashable, list[StateRecord]] = {}
    for record in state.values():
        groups.setdefault(record.observed.storage if record.observed else record.name, []).append(record)
    for group in groups.values():
        group.sort(key=lambda record: taken.get(record.name, len(taken)))
    return [record for group in groups.values() for record in group], frozenset(plain_classes)


def _holds_only_numbers(archive: Archive, member: str) -> bool:
    try:
        pickled = load_inert(Archive(archive.read(member)).read("data.pkl"))
    except ScopeIRError:
        return False
    state = untagged(getattr(pickled, "state", None))
    fields = state if isinstance(state, list | tuple) else [state]
    return bool(fields) and all(isinstance(field, int | float | str) for field in fields)


def pickled_error(archive: Archive, member: str, content: str) -> ScopeIRError:
    return archive.error(
        f"member {member!r} is a pickle that holds {content}; unpickling can run code, so scopeir never does",
        THROUGH_TORCH,
    )


def _tensor(
    name: str, kind: str, value_type: Attribute, found: ObservedTensor | None, storage: Storage
) -> StateRecord:
    info = tensor_info(value_type)
    if found is None or info is None or None in info.shape:
        raise Malformed(f"the sizes of {name!r} are not numbers")
    weight = Weight(storage, info.dtype, found.shape, found.strides, found.offset)
    if 0 in found.shape:
        return StateRecord(name, kind, value_type, name, found, weight)
    if storage.size == 0:  # A tensor on the meta device, or a fake one.
        return StateRecord(name, kind, value_type, (found[1:], info.dtype), found)
    if not weight.fits_storage():
        raise ScopeIRError(
            f"member {found.storage!r} has {storage.size:,} bytes, too few for {name!r}; copy or save the file again"
        )
    return StateRecord(name, kind, value_type, (found[1:], info.dtype), found, weight)
