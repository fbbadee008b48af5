"""A program's declared state as torch tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch

from ..core.document import Document
from ..core.errors import ScopeIRError
from ..core.strides import extent, same_strides
from ..core.weights import Storage, WeightStore
from ..dialects.model.declarations import params_of
from ..dialects.model.state import required_weights
from .storages import untyped_storage_of
from .values import MAX_GROWING_BYTES, WeightMaker, tensor_of, torch_device


def state_tensors(document: Document, written: Collection[str] = ()) -> dict[str, torch.Tensor]:
    """Every declared tensor, laid out and placed as declared. Tied names give one object.

    They are copies, which cost memory only once written. Buffers and those in `written` are made at once.
    """
    weights = required_weights(document)
    params = params_of(document.module)
    copied, room = {weights[name].storage for name in written if name in weights}, MAX_GROWING_BYTES
    for name, weight in weights.items():
        if params[name].kind in ("buffer", "transient") and weight.storage.size <= room:
            copied.add(weight.storage)
            room -= weight.storage.size
    storages: dict[tuple[Storage, str], torch.UntypedStorage] = {}
    tensors: dict[str, torch.Tensor] = {}
    # Inference tensors could not be written by a later call outside inference mode.
    with torch.inference_mode(False):
        for name, weight in weights.items():
            if params[name].tied_to is not None:
                continue
            placement = params[name].placement
            key = (weight.storage, placement.device)
            if key not in storages:
                storages[key] = _on_device(weight.storage, placement.device, weight.storage in copied)
            tensor = tensor_of(weight, storages[key])
            strides = placement.strides_for(weight.shape)
            if not same_strides(weight.shape, strides, weight.strides):
                memory = tensor.new_zeros(extent(weight.shape, strides))
                tensor = memory.as_strided(weight.shape, strides).copy_(tensor)
            elif strides != weight.strides:  # Kernels read the strides of sizes of 1 too.
                tensor = tensor.as_strided(weight.shape, strides)
            tensors[name] = tensor
    return {name: tensors[params[name].tied_to or name] for name in weights}


def weights_from(tensors: Mapping[str, torch.Tensor]) -> WeightStore:
    maker, store = WeightMaker(), WeightStore()
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor) or (weight := maker.weight(tensor)) is None:
            raise ScopeIRError(f"'{name}' must be a tensor that holds data")
        store[name] = weight
    return store


def _on_device(storage: Storage, device_name: str, is_copied: bool) -> torch.UntypedStorage:
    untyped = untyped_storage_of(storage)
    device = torch_device(device_name)
    if device.type == "meta" or device == untyped.device:
        return untyped.clone() if is_copied else untyped
    try:
        return torch.UntypedStorage(untyped.nbytes(), device=device).copy_(untyped)
    except (RuntimeError, AssertionError):
        raise ScopeIRError(
            f"the program was captured on the device '{device_name}', which is not available here; "
            "run it where there is one, or capture the model on the CPU"
        ) from None
