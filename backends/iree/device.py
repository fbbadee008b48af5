"""A compiled module on IREE's CPU device, called with torch tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...core.errors import ScopeIRError
from ...runtime.values import DTYPE_NAMES, TORCH_DTYPES
from ..table import require
from ..torch_mlir.module_text import ENTRY
from ..torch_mlir.weights import PARAMETER_SCOPE

_ELEMENT_TYPES = {
    **{f"{sign}int{bits}": f"INT_{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)},
    **{"bool": "BOOL_8", "bfloat16": "BFLOAT_16", "complex64": "COMPLEX_64", "complex128": "COMPLEX_128"},
    **{"float8_e4m3fn": "FLOAT_8_E4M3_FN", "float8_e4m3fnuz": "FLOAT_8_E4M3_FNUZ"},
    **{"float8_e5m2": "FLOAT_8_E5M2", "float8_e5m2fnuz": "FLOAT_8_E5M2_FNUZ"},
}


class LoadedModule:
    """Tensors cross as bytes, since numpy lacks some of their dtypes."""

    def __init__(self, compiled: bytes, parameters: Mapping[str, memoryview]) -> None:
        iree = self._iree = require("iree.runtime", "iree")
        instance = iree.VmInstance()
        self._device = iree.get_device("local-task")
        self.compiled, self.parameters = compiled, iree.ParameterIndex()
        for name, data in parameters.items():
            self.parameters.add_buffer(name, data)
        module = iree.VmModule.copy_buffer(instance, compiled)
        modules = [
            iree.create_io_parameters_module(
                instance, self.parameters.create_provider(scope=PARAMETER_SCOPE)
            ),
            iree.create_hal_module(instance, self._device),
            module,
        ]
        try:
            self._context = iree.VmContext(instance, modules)
        except (RuntimeError, ValueError, IndexError) as error:
            raise ScopeIRError(f"IREE cannot load the compiled program: {_gist(error)}") from None
        self._function = module.lookup_function(ENTRY)

    def __call__(self, tensors: Sequence[torch.Tensor], result_dtypes: Sequence[str]) -> list[torch.Tensor]:
        iree = self._iree
        arguments, results = iree.VmVariantList(len(tensors)), iree.VmVariantList(len(result_dtypes))
        for tensor in tensors:
            arguments.push_ref(self._to_device(tensor))
        try:
            self._context.invoke(self._function, arguments, results)
        except (RuntimeError, ValueError, IndexError) as error:
            raise ScopeIRError(f"the program failed in IREE on these inputs: {_gist(error)}") from None
        views = [results.get_as_object(index, iree.HalBufferView) for index in range(len(result_dtypes))]
        return [_from_device(view, dtype) for view, dtype in zip(views, result_dtypes)]

    def _to_device(self, tensor: torch.Tensor) -> Any:
        iree = self._iree
        buffer = self._device.allocator.allocate_buffer_copy(
            memory_type=iree.MemoryType.DEVICE_LOCAL,
            allowed_usage=iree.BufferUsage.DEFAULT | iree.BufferUsage.MAPPING,
            device=self._device,
            buffer=bytes_of(tensor) if tensor.numel() else b"\0",
        )
        element_type = getattr(iree.HalElementType, _ELEMENT_TYPES[DTYPE_NAMES[tensor.dtype]])
        return iree.HalBufferView(buffer, list(tensor.shape), element_type)


def bytes_of(tensor: torch.Tensor) -> Any:
    """In row-major order. `contiguous` would leave the odd stride of a single element, which `view` refuses."""
    return tensor.clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8).numpy()


def _from_device(view: Any, dtype: str) -> torch.Tensor:
    tensor = torch.empty(view.shape, dtype=TORCH_DTYPES[dtype])
    if tensor.numel():
        data = view.map().asarray([tensor.nbytes], np.dtype(np.uint8))
        tensor.reshape(-1).view(torch.uint8).numpy()[:] = data
    return tensor


def _gist(error: Exception) -> str:
    """IREE's status is `file:line: CODE; message; context`."""
    parts = str(error).split(";")
    return " ".join(parts[min(1, len(parts) - 1)].split())[:500] or parts[0][-500:]
