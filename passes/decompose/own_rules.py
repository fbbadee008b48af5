"""Decompositions for the ops whose rule in torch is missing, or gives another result than eager."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...rewriting.templates.torch_private import composite_kernel, core_decompositions
from .resampling import RESAMPLING_RULES

aten = torch.ops.aten

OWN_RULES: dict[str, Callable[..., Any]] = {**RESAMPLING_RULES}
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_MEAN, _SUM = 1, 2


def _rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OWN_RULES.update({f"aten.{name}": function for name in names})
        return function

    return register


@_rule("empty_like")
def _empty_like(x: torch.Tensor, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return torch.empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)


@_rule("lift_fresh_copy", "_lazy_clone")
def _clone(x: torch.Tensor) -> Any:
    return x.clone()


@_rule("max")
def _max(x: torch.Tensor) -> Any:
    return aten.amax(x)


@_rule("min")
def _min(x: torch.Tensor) -> Any:
    return aten.amin(x)


@_rule("_convolution")
def _convolution(*args: Any) -> Any:
    return aten.convolution(*args[:9])


@_rule("_add_relu.Tensor", "_add_relu.Scalar")
def _add_relu(x: torch.Tensor, other: Any, alpha: Any = 1) -> Any:
    return torch.add(x, other, alpha=alpha).relu()


@_rule("var_mean.correction")
def _var_mean(x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return aten.var.correction(x, dim, correction=correction, keepdim=keepdim), aten.mean.dim(x, dim, keepdim)


@_rule("exp2")
def _exp2(x: torch.Tensor) -> Any:
    return aten.pow.Scalar(2.0, x)


@_rule("linspace")
def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Any:
    """For integers, the kernel cuts off the ends first and steps in float64. torch's rule does neither."""
    is_whole = dtype is not None and not (dtype.is_floating_point or dtype.is_complex)
    rule = core_decompositions()[aten.linspace.default]
    if not is_whole:
        return rule(start, end, steps, dtype=dtype, **options)
    return rule(torch.sym_int(start), torch.sym_int(end), steps, dtype=torch.float64, **options).to(dtype)


@_rule("masked_select")
def _masked_select(x: torch.Tensor, mask: torch.Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return aten.index.Tensor(x.flatten(), [mask.flatten()])


@_rule("take")
def _take(x: torch.Tensor, index: torch.Tensor) -> Any:
    """torch's rule reads an index without dimensions into Python."""
    return (
        aten.index.Tensor(x.reshape(-1), [index.reshape(1)]).view(())
        if index.dim() == 0
        else x.reshape(-1)[index]
    )


@_rule("matmul")
def _matmul(left: torch.Tensor, right: torch.Tensor) -> Any:
    """For a vector times a batch, torch's rule copies the batch and sums products, where eager calls `bmm`."""
    product = composite_kernel(aten.matmul.default)
    assert product is not None
    if left.dim() != 1 or right.dim() < 3:
        return product(left, right)
    batch = right.flatten(0, -3)
    return torch.bmm(left.expand(batch.shape[0], 1, -1), batch).view(*right.shape[:-2], right.shape[-1])


@_rule("addbmm")
def _addbmm(
    x: torch.Tensor, left: torch.Tensor, right: torch.Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Any:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), beta=beta, alpha=alpha)


@_rule("bilinear")
def _bilinear(left: torch.Tensor, right: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> Any:
    products = left.unsqueeze(-1) * right.unsqueeze(-2)
    return torch.nn.functional.linear(products.flatten(-2), weight.flatten(1), bias)


@_rule("diagonal_scatter")
def _diagonal_scatter(
    x: torch.Tensor, source: torch.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Any:
    steps = torch.arange(source.shape[-1], device=x.device)
    positions = [steps + max(-offset, 0), steps + max(offset, 0)]
    moved = aten.index_put(x.movedim((dim1, dim2), (0, 1)), positions, source.movedim(-1, 0).to(x.dtype))
    return moved.movedim((0, 1), (dim1, dim2))


@_rule("isin.Tensor_Tensor")
def _isin(x: torch.Tensor, choices: torch.Tensor, **options: Any) -> Any:
    """torch's rule sorts a dynamic number of choices, and then fails if there are none."""
    is_static = all(type(size) is int for size in choices.shape)
    return (
        core_decompositions()[aten.isin.Tensor_Tensor](x, choices, **options) if is_static else NotImplemented
    )


@_rule("roll")
def _roll(x: torch.Tensor, shifts: Any, dims: Any = ()) -> Any:
    """torch's rule divides by a size, which a dynamic one of 0 does not survive."""
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = x.index_select(dim, (torch.arange(x.shape[dim], device=x.device) - shift) % x.shape[dim])
    return x


def _reduced(losses: torch.Tensor, reduction: int) -> torch.Tensor:
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


@_rule("multi_margin_loss")
def _multi_margin_loss(
    x: torch.Tensor,
    target: torch.Tensor,
    p: Any = 1,
    margin: Any = 1,
    weight: Any = None,
    reduction: int = _MEAN,
) -> Any:
    """The kernel passes over a NaN, which torch's rule does not."""
    x, labels = torch.atleast_2d(x), target.reshape(-1, 1) if target.dim() == 0 else target.unsqueeze(1)
    gaps = (margin - x.gather(1, labels) + x).scatter(1, labels, 0)
    gaps = torch.where(gaps > 0, gaps, 0)
    gaps = gaps if p == 1 else gaps * gaps
    gaps = gaps if weight is None else gaps * torch.atleast_1d(weight)[labels]
    if reduction == _MEAN:
        return gaps.mean()
    losses = _reduced(gaps.mean(1), reduction)
    return losses.reshape(()) if target.dim() == 0 else losses


@_rule("multilabel_margin_loss_forward")
def _multilabel_margin_loss(x: torch.Tensor, target: torch.Tensor, reduction: int) -> Any:
    """torch's rule also counts the padding after a sample's labels."""
    if x.dim() == 0:
        return NotImplemented
    is_label = (target < 0).cumsum(-1) == 0
    labels = target * is_label
    is_target = torch.zeros_like(x).scatter_reduce(-1, labels, is_label.to(x.dtype), "amax")
    gaps = (1 - x.gather(-1, labels)).unsqueeze(-1) + x.unsqueeze(-2)
    counts = (gaps > 0) & (is_label.unsqueeze(-1) > is_target.unsqueeze(-2))
    return _reduced(torch.where(counts, gaps, 0).mean(-1).sum(-1), reduction), is_target


_rule("fmax")(lambda a, b: torch.where(b.isnan() | (a > b), a, b))
_rule("fmin")(lambda a, b: torch.where(b.isnan() | (a < b), a, b))


@_rule("gru_cell")
def _gru_cell(
    x: torch.Tensor, state: torch.Tensor, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> Any:
    """The composite writes into slices of its gates, which takes a scatter each to undo."""
    from_x = torch.nn.functional.linear(x, w_ih, b_ih).chunk(3, 1)
    from_state = torch.nn.functional.linear(state, w_hh, b_hh).chunk(3, 1)
    reset, update = ((from_state[gate] + from_x[gate]).sigmoid() for gate in (0, 1))
    new = (from_x[2] + from_state[2] * reset).tanh()
    return (state - new) * update + new


@_rule("lstm_cell")
def _lstm_cell(x: torch.Tensor, state: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    """As for `gru_cell`."""
    gates = torch.nn.functional.linear(state[0], w_hh, b_hh) + torch.nn.functional.linear(x, w_ih, b_ih)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _with_dropout_between_layers(name: str) -> Callable[..., Any]:
    """torch's rule for a recurrent op leaves the dropout out."""

    def rule(x: torch.Tensor, state: Any, params: Sequence[torch.Tensor], *settings: Any) -> Any:
        run = composite_kernel(getattr(aten, name).input)
        assert run is not None
        has_biases, layers, rate, is_training, is_bidirectional, is_batch_first = settings
        if layers == 1 or rate == 0 or not is_training:
            return run(x, state, params, *settings)
        x = x.transpose(0, 1) if is_batch_first else x
        directions, count, finals = 1 + is_bidirectional, len(params) // layers, []
        for layer in range(layers):
            rows = slice(layer * directions, (layer + 1) * directions)
            first = [each[rows] for each in state] if name == "lstm" else state[rows]
            weights = params[layer * count : (layer + 1) * count]
            x = torch.dropout(x, rate, True) if layer else x
            x, *final = run(x, first, weights, has_biases, 1, 0.0, False, is_bidirectional, False)
            finals.append(final)
        return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*finals))

    return rule


OWN_RULES.update({f"aten.{name}.input": _with_dropout_between_layers(name) for name in RECURRENT})


@_rule("sort.stable")
def _sort(x: torch.Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    return NotImplemented if stable else aten.sort.default(x, dim, descending)


@_rule("_embedding_bag_forward_only")
def _embedding_bag(*args: Any) -> Any:
    return aten._embedding_bag(*args)


@_rule("embedding_bag", "embedding_bag.padding_idx")
def _embedding_bag_composite(*args: Any) -> Any:
    """Core's op, where the composite would pick a variant that skips what only gradients need."""
    if len(args) == 9:
        rows = args[0].shape[0]
        args = (*args[:8], -1 if args[8] is None else args[8] + rows if args[8] < 0 else args[8])
    return aten._embedding_bag(*args)


def _drawn_like(draw: Callable[..., Any]) -> Callable[..., Any]:
    def rule(
        x: torch.Tensor, *, dtype: Any = None, device: Any = None, memory_format: Any = None, **_: Any
    ) -> Any:
        if memory_format != torch.contiguous_format:
            return NotImplemented
        return draw(x.shape, dtype=dtype or x.dtype, device=device or x.device)

    return rule


_rule("rand_like", "rand_like.generator")(_drawn_like(torch.rand))
_rule("randn_like", "randn_like.generator")(_drawn_like(torch.randn))
_rule("rand.generator")(lambda size, generator, **options: aten.rand(size, **options))
_rule("randn.generator")(lambda size, generator, **options: aten.randn(size, **options))
_rule("randperm.generator")(lambda count, generator, **options: aten.randperm(count, **options))


@_rule("bernoulli.p")
def _bernoulli(x: torch.Tensor, p: float, *, generator: None = None) -> Any:
    """Dropout's mask comes from the same kernel. torch's rule, `rand() < p`, draws other numbers."""
    _, mask = aten.native_dropout(torch.ones(x.shape, dtype=torch.float32, device=x.device), 1 - p, True)
    return mask.to(x.dtype)
