"""Replaces each quantized value by the float tensor that it stands for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue

from ...core.diagnostics import op_error
from ...core.dtypes import DTYPES
from ...core.xdsl_private import block_ops, erase_op, nested_ops, operands_of, set_operands
from ...dialects.aten.ops import AtenOp, SchemaOp
from ...dialects.structure import module_of
from ...dialects.types import PACKED, info_of, tensor_info, tensor_type
from ...rewriting.builder import Builder
from .grids import (
    RANGES,
    SMALLEST_SCALE,
    Grid,
    derived_grid,
    grid_arguments,
    scaled_grid,
    shifted_grid,
    stated_grid,
)

_NAME = re.compile(
    r"(?P<core>.+?)(?:_(?P<activation>relu|leaky_relu|tanh))?(?P<dynamic>_dynamic)?(?P<half>_fp16)?"
)
_RECURRENT = re.compile(r"aten\.quantized_(lstm|gru)\.input|quantized\.quantized_\w+_cell_dynamic")
# These only move or choose elements, which therefore stay on their grid.
_ON_THE_GRID = re.compile(
    "view|reshape|flatten|unflatten|permute|transpose|t|squeeze|unsqueeze|select|slice|narrow|split|chunk|unbind|"
    "expand|contiguous|clone|alias|detach|dropout|relu|max_pool.d|upsample_nearest.d|channel_shuffle|pixel_shuffle"
)
# These take the arguments of the float op, in its order, beside the grid of their result.
_FLOAT_FORMS = {
    **{name: name for name in ("matmul", "cat", "clamp", "threshold", "max_pool1d", "max_pool2d")},
    **{name: name for name in ("hardswish", "sigmoid", "elu", "celu", "prelu", "layer_norm", "group_norm")},
} | {"add": "add.Tensor", "mul": "mul.Tensor", "softmax": "softmax.int", "leaky": "leaky_relu"}


def is_quantized(value_type: Attribute) -> bool:
    return (info := tensor_info(value_type)) is not None and DTYPES[info.dtype].is_quantized


def needs_expanding(value_type: Attribute) -> bool:
    return value_type == PACKED or is_quantized(value_type)


def _as_float(value_type: Attribute) -> Attribute:
    info = tensor_info(value_type)
    return tensor_type(info.shape, "float32") if info and is_quantized(value_type) else value_type


class Expansion(Builder):
    def __init__(self, arithmetic: bool) -> None:
        super().__init__()
        self._arithmetic = arithmetic
        self._grids: dict[SSAValue, Grid] = {}
        self._packed: dict[SSAValue, dict[str, Any]] = {}

    def rewrite(self, module: ModuleOp) -> None:
        # Taken now, since an op has its float operands by the time it is visited.
        affected = {
            op: op.operand_types
            for op in nested_ops(module)
            if any(map(needs_expanding, (*op.operand_types, *op.result_types)))
        }
        packers: list[Operation] = []
        for op in self.walk(module):
            if op not in affected:
                continue
            if not isinstance(op, AtenOp):
                self._quantize_operands(op, affected[op])
            elif op.results and op.results[0].type == PACKED:
                self._packed[op.results[0]] = op.args
                packers.append(op)
            else:
                self.replace(op, self._expanded(op))
        for op in reversed(packers):
            erase_op(op)
        for op in block_ops(module.body.block):
            if isinstance(op, SchemaOp) and op.declared_class.schema.namespace == "quantized":
                erase_op(op)

    def _quantize_operands(self, op: Operation, types: Sequence[Attribute]) -> None:
        """What the function returns, or gives to a region, keeps its quantized type."""
        operands = list(operands_of(op))
        for index, (value, wanted) in enumerate(zip(operands, types)):
            if value.type != wanted:
                if value not in self._grids:
                    raise op_error(
                        op, "a per-channel quantized tensor cannot be an output here; dequantize it first"
                    )
                self.location = value.owner.location if isinstance(value.owner, Operation) else op.location
                operands[index] = self._quantized(value, self._grids[value])
        set_operands(op, operands)

    def _call(self, kind: str, *args: Any, result: Attribute | None = None, **kwargs: Any) -> SSAValue:
        return self.call(kind, *args, result=result or args[0].type, **kwargs)

    def _quantized(self, value: SSAValue, grid: Grid) -> SSAValue:
        return self._call(
            "aten.quantize_per_tensor", value, *grid, result=tensor_type(info_of(value).shape, grid.dtype)
        )

    def _dequantized(self, value: SSAValue) -> SSAValue:
        return self._call("aten.dequantize.self", value, result=_as_float(value.type))

    def _rounded(self, value: SSAValue, grid: Grid) -> SSAValue:
        """The nearest point of the grid."""
        if self._arithmetic:
            low, high = (bound - grid.zero_point for bound in RANGES[grid.dtype])
            steps = self._call("aten.round", self._call("aten.mul.Tensor", value, 1 / grid.scale))
            value = self._call("aten.mul.Tensor", self._call("aten.clamp", steps, low, high), grid.scale)
        else:
            value = self._dequantized(self._quantized(value, grid))
        self._grids[value] = grid
        return value

    def _rounded_to_its_range(self, value: SSAValue, reduce_range: bool) -> SSAValue:
        """What a dynamically quantized layer does to its input."""
        if not self._arithmetic:
            result = tensor_type(info_of(value).shape, "quint8")
            return self._dequantized(
                self._call("aten.quantize_per_tensor_dynamic", value, "quint8", reduce_range, result=result)
            )
        call, scalar = self._call, tensor_type((), "float32")
        low = call("aten.clamp", call("aten.amin", value, result=scalar), None, 0)
        high = call("aten.clamp", call("aten.amax", value, result=scalar), 0)
        step = call("aten.div.Tensor", call("aten.sub.Tensor", high, low), 127 if reduce_range else 255)
        scale = call("aten.clamp", step, SMALLEST_SCALE)
        lowest, steps = (call("aten.round", call("aten.div.Tensor", x, scale)) for x in (low, value))
        clamped = call("aten.clamp.Tensor", steps, lowest, call("aten.add.Tensor", lowest, 255))
        return call("aten.mul.Tensor", clamped, scale)

    def _expanded(self, op: AtenOp) -> list[SSAValue]:
        name, args = op.schema.name, op.args
        dtype = info.dtype if op.results and (info := tensor_info(op.results[0].type)) else ""
        if name.startswith("_make_per_"):
            return [self._weight(op, dtype)]
        if name == "dequantize":
            return [self._dequantized(x) if is_quantized(x.type) else x for x in operands_of(op)]
        if op.name == "aten.quantize_per_tensor" and (grid := stated_grid(args, dtype)):
            return [self._rounded(args["self"], grid)]
        if _RECURRENT.fullmatch(op.name):
            return self._recurrent(op)
        if op.schema.namespace == "quantized":
            return [self._expanded_kernel(op, dtype)]
        source = next((self._grids[x] for x in operands_of(op) if x in self._grids), None)
        if source is None or name.startswith(("q_", "int_repr", "quantize")):
            raise self._refusal(op)
        copy = self.insert(
            type(op).from_binding(op.binding, operands_of(op), list(map(_as_float, op.result_types)))
        )
        copy.attributes = {key: value for key, value in op.attributes.items() if key.startswith("aten.")}
        results = list[SSAValue](copy.results)
        for index, old in enumerate(op.results):
            if is_quantized(old.type) and _ON_THE_GRID.fullmatch(name.removesuffix("_copy")):
                self._grids[results[index]] = source
            elif is_quantized(old.type):
                results[index] = self._rounded(results[index], derived_grid(name, source))
        return results

    def _recurrent(self, op: AtenOp) -> list[SSAValue]:
        from ...rewriting.templates.functions import FunctionTracer  # These import torch.
        from .recurrent import expand_cell, expand_layers

        expand = expand_layers if op.schema.namespace == "aten" else expand_cell
        tracer = FunctionTracer(module_of(op), None, sizes=self.analyses.sizes)
        return expand(self, tracer, op, self._packed)

    def _refusal(self, op: AtenOp) -> Exception:
        return op_error(
            op,
            f"'{op.name}' has no float form here; leave this layer unquantized, or run the program with to_module()",
        )

    def _weight(self, op: AtenOp, dtype: str) -> SSAValue:
        args = op.args
        if not self._arithmetic:
            value = self._dequantized(self.again(op)[0])
        else:
            scale, zero_point = args["scale"], args["zero_point"]
            if "axis" in args:
                sizes = enumerate(info_of(args["self"]).shape)
                shape: list[Any] = [size if dim == args["axis"] else 1 for dim, size in sizes]
                scale, zero_point = (
                    self.reshape(self.cast(x, "float32"), shape) for x in (scale, zero_point)
                )
            steps = self._call("aten.sub.Tensor", self.cast(args["self"], "float32"), zero_point)
            value = self._call("aten.mul.Tensor", steps, scale)
        if (grid := stated_grid(args, dtype)) is not None:
            self._grids[value] = grid
        return value

    def _expanded_kernel(self, op: AtenOp, dtype: str) -> SSAValue:
        name, args, result = _NAME.fullmatch(op.schema.name), op.args, _as_float(op.results[0].type)
        assert name is not None
        operands = operands_of(op)
        source, grid = self._grids.get(operands[0]), stated_grid(args, dtype)
        if len(op.results) != 1 or any(is_quantized(operand.type) for operand in operands):
            raise self._refusal(op)
        number = args.get("b")
        if number is None or isinstance(number, SSAValue) or source is None:
            value = self._float_form(op, name, result)
        elif name["core"].startswith("add"):
            steps = round(number / source.scale)
            value = self._call("aten.add.Tensor", operands[0], steps * source.scale)
            grid = shifted_grid(source, steps)
        else:
            value, grid = self._call("aten.mul.Tensor", operands[0], number), scaled_grid(source, number)
        if name["activation"] and name["core"] != "leaky":
            slope = [args["negative_slope"]] if name["activation"] == "leaky_relu" else []
            value = self._call(f"aten.{name['activation']}", value, *slope)
        if not is_quantized(op.results[0].type):
            return value
        grid = grid or source
        if grid is None:
            raise self._refusal(op)
        return self._rounded(value, grid)

    def _float_form(self, op: AtenOp, name: re.Match[str], result: Attribute) -> SSAValue:
        core, args, (x, *others) = name["core"], op.args, operands_of(op)
        packed = next((self._packed[value] for value in (x, *others) if value in self._packed), None)
        if name["dynamic"] and not name["half"] and packed and core.startswith(("linear", "conv")):
            x = self._rounded_to_its_range(x, args["reduce_range"])
        if core == "linear" and packed:
            return self._call("aten.linear", x, packed["W"], packed["B"], result=result)
        if re.fullmatch(r"conv(?:_transpose)?[123]d", core) and packed:
            return self._convolution(x, packed, int(core[-2]), result)
        if core == "embedding_byte" and packed:
            return self._call("aten.embedding", packed["weight"], args["indices"], result=result)
        if core.startswith("batch_norm"):
            statistics = (args[key] for key in ("weight", "bias", "mean", "var"))
            return self._call("aten.batch_norm", x, *statistics, False, 0.0, args["eps"], False)
        if core == "instance_norm":
            affine = args["weight"], args["bias"]
            return self._call("aten.instance_norm", x, *affine, None, None, True, 0.0, args["eps"], False)
        if core == "relu6":
            return self._call("aten.hardtanh", x, 0, 6)
        if core not in _FLOAT_FORMS:
            raise self._refusal(op)
        left_out = ("inplace", *grid_arguments(args))
        given = [value for key, value in args.items() if key not in left_out]
        return self._call(f"aten.{_FLOAT_FORMS[core]}", *given, result=result)

    def _convolution(self, x: SSAValue, packed: dict[str, Any], rank: int, result: Attribute) -> SSAValue:
        weight, shape = packed["weight"], info_of(packed["weight"]).shape
        if len(shape) > rank + 2:  # A one-dimensional convolution is packed as a two-dimensional one.
            weight = self.shaped("aten.squeeze.dim", [*shape[:2], *shape[3:]], weight, 2)
        stride, padding, dilation = (packed[key][-rank:] for key in ("stride", "padding", "dilation"))
        output_padding = packed.get("output_padding", [0] * rank)[-rank:]
        settings = stride, padding, dilation, "output_padding" in packed, output_padding, packed["groups"]
        return self._call("aten.convolution", x, weight, packed["bias"], *settings, result=result)
