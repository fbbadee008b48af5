"""Inputs for a program that come without the model's own call: flat and by name, or seeded random."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..core.dtypes import DTYPES
from ..core.errors import ScopeIRError, did_you_mean
from ..core.limits import MAX_RANDOM_ELEMENTS
from ..core.sizes import evaluate
from ..core.strides import dense_strides
from ..dialects.model.input_sizes import example_sizes
from ..dialects.model.signature import Input, Signature
from ..dialects.types import scalar_kind, tensor_info
from .trees import put_together
from .values import TORCH_DTYPES, torch_device


def call_with(signature: Signature, flat: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The args and kwargs of the call whose flat inputs these are."""
    leaves = iter(_placed(declared, value) for declared, value in zip(signature.inputs, flat))
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    is_positional = True
    for parameter in signature.parameters:
        is_positional &= parameter.passing != "keyword" and not parameter.is_optional
        if is_positional:
            args.append(put_together(parameter.tree, leaves))
        elif not parameter.is_optional:
            kwargs[parameter.name] = put_together(parameter.tree, leaves)
    return tuple(args), kwargs


def _placed(declared: Input, value: Any) -> Any:
    """A file of inputs has no layouts, devices or Python numbers, so these come from the signature."""
    info = tensor_info(declared.type)
    if not isinstance(value, torch.Tensor):
        return value
    if info is None:
        return value.item() if value.numel() == 1 else value
    if declared.placement.dim_order is not None and value.dim() == len(info.shape):
        value = value.new_empty_strided(
            value.shape, dense_strides(value.shape, declared.placement.dim_order)
        ).copy_(value)
    return (
        value
        if declared.placement.device in ("cpu", "meta")
        else value.to(torch_device(declared.placement.device))
    )


def inputs_by_name(signature: Signature, tensors: Mapping[str, Any]) -> list[Any]:
    """The flat inputs. Unnamed arrays (`arr_0`, ...) go in order, and a lone one goes to a lone input."""
    names = [declared.name for declared in signature.inputs]
    fixed = {parameter.name for parameter in signature.parameters if not parameter.tree.leaf_count}
    for name in [*(fixed & tensors.keys()), f"arr_{len(names)}"]:
        if name in tensors and name not in names:
            raise ScopeIRError(f"the program would ignore the input '{name}': it takes only {names}")
    for spelling in (names, signature.default_input_names, [f"arr_{index}" for index in range(len(names))]):
        if all(name in tensors for name in spelling):
            return [tensors[name] for name in spelling]
    if len(names) == len(tensors) == 1:
        return list(tensors.values())
    missing = next(name for name in names if name not in tensors)
    hint = did_you_mean(missing, tensors.keys() - set(names))
    raise ScopeIRError(
        f"the input '{missing}' is missing: the program takes {names}, and was given {list(tensors)}{hint}"
    )


def random_tensor(shape: Sequence[int], dtype: str, generator: torch.Generator) -> torch.Tensor:
    """Standard normal; integers are 0 or 1, which are valid as token ids, indices and masks."""
    if min(shape, default=0) < 0 or math.prod(max(size, 1) for size in shape) > MAX_RANDOM_ELEMENTS:
        raise ScopeIRError(
            f"a random input may have at most {MAX_RANDOM_ELEMENTS:,} elements, and no negative size; "
            "give the inputs in a file, with --inputs"
        )
    if DTYPES[dtype].is_float or DTYPES[dtype].is_complex:
        source = torch.complex64 if DTYPES[dtype].is_complex else torch.float32
        return torch.randn(shape, generator=generator, dtype=source).to(TORCH_DTYPES[dtype])
    return torch.randint(0, 2, shape, generator=generator).to(TORCH_DTYPES[dtype])


def random_inputs(signature: Signature, seed: int = 0) -> list[Any]:
    generator = torch.Generator().manual_seed(seed)
    sizes = example_sizes(signature)
    flat: list[Any] = []
    for declared in signature.inputs:
        dynamic = iter([evaluate(size, sizes) for size in declared.sizes])
        if (info := tensor_info(declared.type)) is not None:
            shape = [next(dynamic, 2) if size is None else size for size in info.shape]
            flat.append(random_tensor(shape, info.dtype, generator))
        elif (kind := scalar_kind(declared.type)) is not None:
            flat.append({"int": next(dynamic, 2), "float": 1.0, "bool": True, "complex": 1j}[kind])
        else:
            raise ScopeIRError(
                f"cannot make up a value for the input '{declared.name}' ({declared.type}); call it from Python"
            )
    return flat
