"""Records eager-mode quantized models. A packed weight becomes plain tensors, and the ops that pack them again."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, SSAValue

from ....core.provenance import join_path, origins
from ....dialects.builder import ProgramBuilder
from ....dialects.types import PACKED
from ....rewriting.recording import TensorSlot
from ....runtime.operators import op_class_of
from ....runtime.torch_private import script_class_name
from ....runtime.values import type_of
from ..trace.real_recorder import RealRecorder
from ..trace.this_thread import THIS_THREAD
from ..trace.torch_private import modes_off
from .model_state import StateEntry

_aten, _quantized = torch.ops.aten, torch.ops.quantized
_QUANTIZED_LAYERS = re.compile(r"torch\.ao\.nn\.(?:intrinsic\.)?quantized\.(?!reference)")
_PACKED_SUFFIX = re.compile(r"(?:(?:\A|\.)(?:_packed_params|_packed_weight|param))+\Z")
# FX quantization keeps those of the activations in the root, as `conv_input_scale_0`.
_SETTING = re.compile(r"(?:\A|\.)(?:scale|zero_point)\Z|_(?:scale|zero_point)_\d+\Z")
_CONVOLUTION = re.compile(r"quantized\.Conv([23])dPackedParamsBase")


def has_quantized_layers(modules: Iterable[tuple[str, nn.Module]]) -> bool:
    return any(
        _QUANTIZED_LAYERS.match(cls.__module__) and "FloatFunctional" not in cls.__name__
        for layer_class in {type(module) for _, module in modules}
        for cls in layer_class.__mro__
    )


def is_packed(value: Any) -> bool:
    return isinstance(value, torch.ScriptObject) and (script_class_name(value) or "").startswith(
        ("quantized.", "rnn.")
    )


def _is_hidden(value: Any) -> bool:
    """The program holds plain tensors in its place."""
    return is_packed(value) or getattr(value, "is_quantized", False)


@contextmanager
def _unrecorded() -> Iterator[None]:
    recorder, THIS_THREAD.recorder = THIS_THREAD.recorder, None
    try:
        with modes_off():
            yield
    finally:
        THIS_THREAD.recorder = recorder


class QuantizedRecorder(RealRecorder):
    """Quantized kernels have no meta form, so the model runs for real."""

    def __init__(
        self, builder: ProgramBuilder, state: Sequence[StateEntry], locate: Callable[[], LocationAttr]
    ) -> None:
        hidden = [entry for entry in state if _is_hidden(entry.value)]
        super().__init__(builder, [entry for entry in state if not _is_hidden(entry.value)], locate)
        self._names: dict[int, str] = {}
        self._packed: dict[int, tuple[Any, SSAValue]] = {}
        self._settings = {id(entry.value) for entry in state if _SETTING.search(entry.name)}
        for entry in reversed(hidden):
            self.name_attribute(entry.value, entry.name)

    def name_attribute(self, value: Any, name: str) -> None:
        """Tell where a packed object or a quantized tensor lies in the model."""
        self._names[hash(value)] = name  # The dispatcher wraps an object anew each time; its hash stays.

    def is_setting(self, tensor: torch.Tensor) -> bool:
        """A layer's scale or zero point, which kernels take as a Python number."""
        is_written = self.has_used(tensor) and self.slot_of(tensor).memory.last_write >= 0
        return id(tensor) in self._settings and not is_written

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (_aten.item.default, _aten._local_scalar_dense.default) and self.is_setting(args[0]):
            with modes_off():
                return args[0].item()
        if func is _quantized.relu6.default and (args[1:] or (kwargs or {}).get("inplace")):
            # Its schema hides that it writes.
            func, args, kwargs = _aten.hardtanh_.default, (args[0], 0, 6), None
        return super().__torch_dispatch__(func, types, args, kwargs)

    def slot_of(self, tensor: torch.Tensor) -> TensorSlot:
        if not self.has_used(tensor):
            with _unrecorded():
                if tensor.is_quantized:
                    name = self._names.get(hash(tensor)) or self._in_this_layer("quantized")
                    self.adopt(tensor, self._quantized_constant(tensor, name))
        return super().slot_of(tensor)

    def object_operand(self, value: Any) -> SSAValue:
        if not is_packed(value):
            return super().object_operand(value)
        if hash(value) not in self._packed:
            name = self._names.get(hash(value))
            prefix = (
                self._in_this_layer("") if name is None else f"{_PACKED_SUFFIX.sub('', name)}.".lstrip(".")
            )
            with _unrecorded():
                self._packed[hash(value)] = value, self._pack(value, prefix)
        return self._packed[hash(value)][1]

    def _in_this_layer(self, name: str) -> str:
        scope = next((origin.scope for origin in origins(self.locate())), "")
        return join_path(scope, name)

    def _call(self, operator: Any, *args: Any, result: Attribute = PACKED) -> SSAValue:
        self.builder.location = self.locate()
        return self.builder.call(op_class_of(operator), args, {}, [result]).results[0]

    def _stored(self, tensor: torch.Tensor | None, name: str) -> SSAValue | None:
        if tensor is None:
            return None
        value = self.reads.read(tensor.detach().clone(memory_format=torch.contiguous_format), name)
        self.reads.lifted[-1] = self.reads.lifted[-1]._replace(kind="buffer")
        return value

    def _quantized_constant(self, tensor: torch.Tensor, name: str) -> Any:
        if not tensor.is_quantized:
            return self._stored(tensor, name)
        if tensor.dtype not in (torch.qint8, torch.quint8, torch.qint32):
            self.refuse(
                f"'{name}' has dtype {tensor.dtype}, which is not supported; quantize it to 8 bits",
                is_final=True,
            )
        integers = self._stored(tensor.int_repr(), name)
        if tensor.qscheme() == torch.per_tensor_affine:
            make = _aten._make_per_tensor_quantized_tensor
            settings = tensor.q_scale(), tensor.q_zero_point()
        else:
            make = _aten._make_per_channel_quantized_tensor
            scales = self._stored(tensor.q_per_channel_scales(), f"{name}_scale")
            zero_points = self._stored(tensor.q_per_channel_zero_points(), f"{name}_zero_point")
            settings = scales, zero_points, tensor.q_per_channel_axis()
        return self._call(make.default, integers, *settings, result=type_of(tensor))

    def _pack(self, packed: Any, prefix: str, suffix: str = "") -> SSAValue:
        kind = script_class_name(packed) or ""
        if kind == "rnn.CellParamsBase":
            return self._pack_cell(packed, prefix)
        if kind == "quantized.EmbeddingPackedParamsBase":
            table = self._quantized_constant(_quantized.embedding_bag_unpack(packed), f"{prefix}weight")
            return self._call(_quantized.embedding_bag_prepack.default, table)
        convolution = _CONVOLUTION.fullmatch(kind)
        if convolution is None and kind != "quantized.LinearPackedParamsBase":
            self.refuse(f"packed weights of the class {kind} are not supported", is_final=True)
        weight, bias = packed.unpack()
        operands = (
            self._quantized_constant(weight, f"{prefix}weight{suffix}"),
            self._stored(bias, f"{prefix}bias{suffix}"),
        )
        if convolution is None:
            pack = _quantized.linear_prepack if weight.is_quantized else _quantized.linear_prepack_fp16
            return self._call(pack.default, *operands)
        # A one-dimensional convolution is packed as a two-dimensional one.
        output_padding = [packed.output_padding()] if packed.transpose() else []
        pack = getattr(
            _quantized, f"conv{'_transpose' if packed.transpose() else ''}{convolution[1]}d_prepack"
        )
        settings = packed.stride(), packed.padding(), *output_padding, packed.dilation(), packed.groups()
        return self._call(pack.default, *operands, *settings)

    def _pack_cell(self, cell: Any, prefix: str) -> SSAValue:
        kind, biases, _, flags, products = cell.__getstate__()[0]
        packed = [self._pack(product, prefix, suffix) for product, suffix in zip(products, ("_ih", "_hh"))]
        if kind == "quantized_fp16":
            return self._call(_quantized.make_quantized_cell_params_fp16.default, *packed)
        if kind != "quantized_dynamic":
            self.refuse(
                f"recurrent cells of the kind '{kind}' are not supported; use quantize_dynamic", is_final=True
            )
        stored = [
            self._stored(bias, f"{prefix}cell_bias{suffix}") for bias, suffix in zip(biases, ("_ih", "_hh"))
        ]
        return self._call(_quantized.make_quantized_cell_params_dynamic.default, *packed, *stored, any(flags))
