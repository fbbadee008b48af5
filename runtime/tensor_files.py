"""Named tensors in .npz, .npy and .safetensors files. Nothing is unpickled."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch

from ..core.errors import file_error, first_line
from ..core.files import PathLike, atomic_output, is_special_file, read_bytes


def read_tensors(path: PathLike) -> dict[str, torch.Tensor]:
    if is_special_file(path):
        raise file_error(path, "tensors cannot be read from a pipe or a device", "save them as a file first")
    data = read_bytes(path)
    try:
        if data[8:9] == b"{":
            return dict(sorted(safetensors.torch.load(data).items()))
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {
            name: torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
            for name, array in arrays.items()
        }
    except Exception:
        raise file_error(
            path,
            "this is not a complete .npz, .npy or .safetensors file of numeric arrays",
            "write one with numpy.savez(path, name=array) or safetensors.torch.save_file(tensors, path)",
        ) from None


def write_tensors(path: PathLike, values: Mapping[str, Any]) -> None:
    """As .safetensors if the path ends so, else as .npz, where dtypes that numpy lacks are widened to float32."""
    tensors = {name: _plain(value) for name, value in values.items() if value is not None}
    with atomic_output(path) as scratch, open(scratch, "wb") as file:
        try:
            if os.fspath(path).endswith(".safetensors"):
                file.write(safetensors.torch.save(tensors))
            else:
                np.savez(file, **{name: _as_array(t) for name, t in tensors.items()})
        except (TypeError, KeyError, ValueError) as error:  # A reserved name, or a rare dtype.
            message = f"this format cannot hold the tensors: {first_line(error)}"
            raise file_error(path, message, "use the other of .npz and .safetensors") from None


def _plain(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None).detach().cpu()
    return (tensor.dequantize() if tensor.is_quantized else tensor).clone(
        memory_format=torch.contiguous_format
    )


def _as_array(tensor: torch.Tensor) -> Any:
    try:
        return tensor.numpy(force=True)
    except TypeError:
        return tensor.to(torch.complex64 if tensor.is_complex() else torch.float32).numpy(force=True)
