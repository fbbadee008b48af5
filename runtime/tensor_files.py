"""Named tensors in .npz, .npy and .safetensors files. Nothing is unpickled."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..core.errors import ScopeIRError, file_error, first_line
from ..core.files import PathLike, atomic_output, is_special_file, os_error
from ..core.weight_file import WeightFile, write_weights
from .values import WeightMaker, tensor_of


def read_tensors(path: PathLike) -> dict[str, torch.Tensor]:
    if is_special_file(path):
        raise file_error(path, "tensors cannot be read from a pipe or a device", "save them as a file first")
    try:
        with open(path, "rb") as file:
            head = file.read(9)
        if head[8:] == b"{":
            stored = WeightFile(path)
            tensors = {name: tensor_of(weight).clone() for name, weight in stored.weights().items()}
            if stored.truncated:
                raise file_error(
                    path, f"the file is truncated: it lacks {', '.join(sorted(stored.truncated))}"
                )
            return tensors
        if not head.startswith((b"PK", b"\x93NUMPY")):
            raise file_error(
                path,
                "this is not an .npz, .npy or .safetensors file",
                "write one with numpy.savez(path, name=array)",
            )
        loaded = np.load(path, allow_pickle=False)
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {
            name: torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
            for name, array in arrays.items()
        }
    except ScopeIRError:
        raise
    except OSError as error:
        raise os_error("read", path, error) from None
    except Exception as error:
        raise file_error(
            path,
            f"cannot read tensors from the file: {first_line(error)}",
            "it must hold arrays of numbers, and be whole",
        ) from None


def write_tensors(path: PathLike, values: Mapping[str, Any]) -> None:
    """As .safetensors if the path ends so, else as .npz, where dtypes that numpy lacks are widened to float32."""
    tensors = {
        name: torch.as_tensor(value).detach().cpu() for name, value in values.items() if value is not None
    }
    tensors = {
        name: tensor.dequantize() if tensor.is_quantized else tensor for name, tensor in tensors.items()
    }
    with atomic_output(path) as scratch:
        if os.fspath(path).endswith(".safetensors"):
            maker = WeightMaker()
            copies = {
                name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
            }
            write_weights(
                scratch, {name: weight for name, tensor in copies.items() if (weight := maker.weight(tensor))}
            )
            return
        with zipfile.ZipFile(scratch, "w") as archive:  # numpy.savez reserves some names, such as `file`.
            for name, tensor in tensors.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _as_array(tensor), allow_pickle=False)


def _as_array(tensor: torch.Tensor) -> Any:
    try:
        return tensor.numpy(force=True)
    except TypeError:
        return tensor.to(torch.complex64 if tensor.is_complex() else torch.float32).numpy(force=True)
