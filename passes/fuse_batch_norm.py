from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..analysis.memory import MemoryUse
from ..analysis.views import permutation_of
from ..core.document import Document
from ..core.dtypes import DTYPES
from ..core.errors import warn
from ..core.rewriter import Cursor, inherit_user_name
from ..core.xdsl_private import erase_op, nested_ops, operands_of
from ..dialects.aten.ops import AtenOp, create_op
from ..dialects.context import weights_of
from ..dialects.effects import aten_name
from ..dialects.model.declarations import GetOp, ParamOp
from ..dialects.model.state import required_weights
from ..dialects.types import info_of
from ..rewriting.state import State, retire_unread
from .cleanup.functions import Merges, is_unused, producer_of, with_arguments

if TYPE_CHECKING:
    import torch

_BATCH_NORMS = {
    *("batch_norm", "native_batch_norm", "_batch_norm_impl_index", "_batch_norm_no_update"),
    "_native_batch_norm_legit_no_training",
}
_STATISTICS = ("weight", "bias", "running_mean", "running_var")
_CONVOLUTIONS = {
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("convolution", "_convolution"),
}


class _Operand(NamedTuple):
    """A weight, as an op reads it."""

    param: ParamOp
    is_transposed: bool = False


class _Layer(NamedTuple):
    """All that decides the fused weights, so that a pair of layers that is called twice gets them once."""

    weight: _Operand
    bias: _Operand | None
    output_dim: int
    """The dimension of the operand `weight` that has the output channels, of one group if it is not the first."""
    groups: int
    statistics: tuple[_Operand | None, ...]
    eps: float


class _NotFusable(Exception):
    pass


def _roles(op: AtenOp) -> tuple[str, str, int]:
    """The arguments that hold the weight and the bias, and the weight's output dimension."""
    name, constants = aten_name(op), op.binding.constants
    if name in _CONVOLUTIONS:
        return "weight", "bias", int("transpose" in name or constants.get("transposed") is True)
    if op.name == "aten.linear":
        return "weight", "bias", 0
    if op.name == "aten.addmm" and constants["alpha"] == constants["beta"] == 1:
        return "mat2", "self", 1
    if op.name in ("aten.mm", "aten.matmul"):
        return "mat2" if name == "mm" else "other", "", 1
    raise _NotFusable


class _Fuser:
    def __init__(self, state: State) -> None:
        self._state = state
        self._fused: dict[_Layer, tuple[ParamOp, ParamOp] | None] = {}
        self.replaced: set[str] = set()
        self.skipped = 0
        """The pairs that are left for lack of weights."""

    def fuse_all(self, function: FuncOp, memory: MemoryUse) -> None:
        self._memory = memory
        for norm in nested_ops(function):
            if aten_name(norm) in _BATCH_NORMS and isinstance(norm, AtenOp):
                try:
                    op, layer = self._match(norm)
                except _NotFusable:
                    continue
                if self._state.weights.why_empty and not self._state.has_weight(layer.weight.param):
                    self.skipped += 1
                    continue
                if layer not in self._fused:
                    self._fused[layer] = self._fused_params(layer)
                if (params := self._fused[layer]) is not None:
                    self._rewrite(op, norm, layer, params)

    def _operand(self, value: SSAValue | None) -> _Operand | None:
        if value is None:
            return None
        is_transposed = permutation_of(producer_of(value)) == [1, 0]
        read = value.owner.operands[0].owner if is_transposed else value.owner  # pyright: ignore
        if not isinstance(read, GetOp) or not self._state.is_fixed(read, self._memory):
            raise _NotFusable
        param = self._state.original(read.symbol)
        if param.placement.device == "meta" or not DTYPES[info_of(value).dtype].is_float:
            raise _NotFusable
        return _Operand(param, is_transposed)

    def _match(self, norm: AtenOp) -> tuple[AtenOp, _Layer]:
        given = norm.args
        op = producer_of(given["input"])
        if op is None or op.parent is not norm.parent or given.get("training", False) is not False:
            raise _NotFusable
        weight_name, bias_name, output_dim = _roles(op)
        args, result = op.args, op.results[0]
        weight, info = args[weight_name], info_of(result)
        shape = info_of(weight).shape
        groups = args.get("groups", 1) if output_dim else 1
        vectors = [
            value for value in (*map(given.get, _STATISTICS), args.get(bias_name)) if value is not None
        ]
        if (
            any(
                use.operation is not norm and use.operation.name != "aten.sym_size.int" for use in result.uses
            )
            or any(other.first_use is not None for other in norm.results[1:])
            # Batch norm scales dimension 1, which holds the output channels only at this rank.
            or len(info.shape) != len(shape)
            or (len(shape) != 2 and op.stem not in _CONVOLUTIONS)
            or any(info_of(value).shape != info.shape[1:2] for value in vectors)
            or info_of(weight).dtype != info.dtype
            or norm.results[0].type != result.type
            or None in (given["running_mean"], given["running_var"])
            or not (type(given["eps"]) is float and type(groups) is int)
        ):
            raise _NotFusable
        statistics = tuple(self._operand(given[name]) for name in _STATISTICS)
        found = self._operand(weight)
        assert found is not None
        return op, _Layer(
            found, self._operand(args.get(bias_name)), output_dim, groups, statistics, given["eps"]
        )

    def _tensor(self, operand: _Operand) -> torch.Tensor:
        if not self._state.has_weight(operand.param):
            required_weights(Document(self._state.module, self._state.weights))
        tensor = self._state.tensor(operand.param)
        return tensor.t() if operand.is_transposed else tensor

    def _fused_params(self, layer: _Layer) -> tuple[ParamOp, ParamOp] | None:
        """None if the fused weights would overflow, as they can in half precision."""
        weight = self._tensor(layer.weight)
        gamma, beta, mean, variance, bias = (
            default if operand is None else self._tensor(operand).double()
            for operand, default in zip((*layer.statistics, layer.bias), (1.0, 0.0, 0.0, 1.0, 0.0))
        )
        scale: Any = gamma / (variance + layer.eps) ** 0.5
        if layer.output_dim == 0:
            factors = scale.reshape(-1, 1)
        else:  # The rows are the input channels, group after group.
            factors = scale.reshape(layer.groups, -1).repeat_interleave(len(weight) // layer.groups, dim=0)
        factors = factors.reshape(*factors.shape, *[1] * (weight.dim() - 2))
        # A clone keeps the strides, which decide the layout of a convolution's result.
        new_weight = weight.clone().copy_(weight.double() * factors)
        new_bias = ((bias - mean) * scale + beta).to(weight.dtype)
        if not (new_weight.isfinite().all() and new_bias.isfinite().all()):
            return None
        if layer.weight.is_transposed:
            new_weight = new_weight.t()
        param = layer.weight.param
        owner = param.symbol[: param.symbol.rfind(".") + 1]
        new = [
            self._state.add(
                f"{owner}fused_{name}", tensor, "parameter", param.location, param.placement.device
            )
            for name, tensor in (("weight", new_weight), ("bias", new_bias))
        ]
        return new[0], new[1]

    def _rewrite(self, op: AtenOp, norm: AtenOp, layer: _Layer, params: tuple[ParamOp, ParamOp]) -> None:
        assert op.parent is not None
        cursor = Cursor(op.parent, op)
        cursor.location = op.location
        weight, bias = (cursor.insert(GetOp.read(param.symbol, param.type)).results[0] for param in params)
        weight_name, bias_name, _ = _roles(op)
        if layer.weight.is_transposed:
            read = op.args[weight_name]
            cursor.location = read.owner.location
            weight = cursor.insert(create_op("aten.permute", weight, [1, 0], results=[read.type])).results[0]
            cursor.location = op.location
        if bias_name:
            fused = with_arguments(op, **{weight_name: weight, bias_name: bias})
        else:
            fused = create_op("aten.addmm", bias, op.operands[0], weight, results=op.result_types)
            inherit_user_name(op, fused)
        cursor.insert(fused)
        merges = Merges()
        merges.add(fused, norm)
        merges.apply()
        for old in (norm, op):
            old.results[0].replace_all_uses_with(fused.results[0])
            self._erase_with_reads(old)

    def _erase_with_reads(self, op: Operation) -> None:
        producers = {value.owner: None for value in operands_of(op)}
        erase_op(op)
        if isinstance(op, GetOp):
            self.replaced.add(op.symbol)
        for producer in producers:
            is_read = isinstance(producer, GetOp) or (
                isinstance(producer, AtenOp) and permutation_of(producer)
            )
            if is_read and isinstance(producer, Operation) and is_unused(producer):
                self._erase_with_reads(producer)


@dataclass(frozen=True)
class FuseBatchNorm(ModulePass):
    """Folds an eval-mode batch norm into the convolution, transposed convolution or linear layer before it.

    It works before and after `decompose`. The fused op lists the origins of both layers, and reads the new
    weights `<layer>.fused_weight` and `<layer>.fused_bias`, computed in float64. No weight is changed, so one
    that is shared or tied stays right for its other readers; one that nothing reads any more is removed. It
    leaves a pair alone if another op reads the first layer's result, if a weight is computed or written, if
    batch norm scales another dimension than the layer's outputs, or if the fused weights would overflow. A layer
    on the meta device has no weights and is left alone; so is one whose text has no weights file, with a warning.
    """

    name = "fuse-batch-norm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(aten_name(each) in _BATCH_NORMS for each in nested_ops(op)):
            state = State(op, weights_of(ctx))
            fuser = _Fuser(state)
            for function, memory in state.memory.items():
                fuser.fuse_all(function, memory)
            retire_unread(op, state.weights, fuser.replaced)
            if fuser.skipped:
                warn(
                    f"'{self.name}' left {fuser.skipped} of the batch norms unfused: {state.weights.why_empty}"
                )
