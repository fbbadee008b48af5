"""The traits of ops, and the analyses that read them, against torch's kernels on OpInfo samples in several layouts.

It also empties each set of dialects/aten/traits.py in turn, and fails unless a check then does.
"""

import argparse
import contextlib
import sys
import warnings
from collections import Counter
from itertools import islice
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import scopeir
from scopeir.analysis import layout, views
from scopeir.analysis.manager import Analyses
from scopeir.analysis.view_steps import Itself
from scopeir.analysis.views import permutation_of, steps_of
from scopeir.core.strides import same_strides
from scopeir.dialects.aten import call_effects, traits
from scopeir.dialects.builder import ProgramBuilder
from scopeir.dialects.effects import effects_of
from scopeir.dialects.model.placement import place
from scopeir.dialects.model.signature import Input, Signature
from scopeir.dialects.structure import entry_function
from scopeir.passes.functionalize import functionalize
from scopeir.runtime.operators import op_class_of
from scopeir.runtime.values import observe, plain_constant, type_of

aten = torch.ops.aten
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

QUICK = """view reshape flatten ravel contiguous squeeze unsqueeze unflatten atleast_2d broadcast_tensors meshgrid
    expand permute t movedim select narrow diagonal unfold split chunk tensor_split hsplit unbind unsafe_split
    as_strided as_strided_scatter select_scatter slice_scatter sum_to_size resolve_conj positive to float clone
    empty_like new_empty new_empty_strided zeros_like randn_like mm bmm matmul addmm softmax cumsum tril gather
    masked_fill cat sum scatter_add add mul where xlogy rsub ldexp floor_divide nonzero multinomial view_as_complex
    nn.functional.linear nn.functional.dropout nn.functional.dropout2d nn.functional.batch_norm
    nn.functional.instance_norm nn.functional.conv2d nn.functional.avg_pool2d nn.functional.layer_norm""".split()  # noqa: SIM905
# Calls that the database lacks.
EXTRA = [
    *(lambda x: aten.ldexp(x, x.round()), lambda x: aten.float_power(x.abs(), x)),
    *(
        lambda x: aten.stack([x, x]),
        lambda x: aten.mvlgamma(x.abs() + 2, 2),
        lambda x: aten.feature_dropout(x, 0.5, True),
    ),
    lambda x: aten.contiguous(x, memory_format=torch.channels_last),
    *(lambda x: aten._unsafe_view(x, [-1]), lambda x: aten.alias(x), lambda x: aten.sym_stride.int(x, 0)),
    *(lambda x: aten._reshape_alias(x, [x.numel()], [1]), lambda x: aten.copy(x, x * 2)),
    *(lambda x: aten.native_group_norm(x, None, None, 2, 3, 20, 3, 1e-5), lambda x: aten.nonzero(x)),
    *(lambda x: aten.type_as(x, x), lambda x: aten._fft_r2c(x, [1], 0, True)),
]
# The analysis must know the strides of these, for contiguous operands or for any.
KNOWN_IF_CONTIGUOUS = {"reshape", "unflatten", "chunk", "alias", "stack", "conv2d", "floor_divide"}
KNOWN_IF_DENSE = {"mm", "matmul", "zeros_like", "select_scatter", "add", "floor_divide", "contiguous"}


class Run(NamedTuple):
    """One call of a kernel."""

    target: Any
    args: Any
    kwargs: Any
    operands: list
    results: Any
    """None if it failed."""
    written: list

    @property
    def is_uninitialized(self):
        """In deterministic mode, torch fills new memory with NaN."""
        floats = [
            result
            for result in self.results
            if isinstance(result, torch.Tensor) and result.is_floating_point()
        ]
        return "empty" in self.target.name() and any(
            result.numel() and result.isnan().all() for result in floats
        )


class Recorder(TorchDispatchMode):
    def __init__(self, limit):
        super().__init__()
        self.calls, self.counts, self.limit = [], Counter(), limit

    def __torch_dispatch__(self, target, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_plain = all(
            t.layout is torch.strided and 0 < t.numel() < 5000 and not t.is_conj() for t in tensors
        )
        key = (
            target,
            max((t.dim() for t in tensors), default=0),
            str([a for a in args if isinstance(a, bool)]),
        )
        is_call = (
            target.namespace == "aten"
            and target._schema.returns
            and torch.Tag.inplace_view not in target.tags
        )
        if is_plain and tensors and is_call and self.counts[key] < self.limit:
            self.counts[key] += 1
            self.calls.append(
                (target, *tree_map_only(torch.Tensor, lambda t: t.detach().clone(), (args, kwargs or {})))
            )
        return target(*args, **kwargs or {})


def recorded_calls(names, limit):
    recorder = Recorder(limit)
    calls = [lambda call=call: call(torch.randn(2, 3, 4, 5)) for call in EXTRA]
    for info in common_methods_invocations.op_db:
        if (names is None or info.name in names) and torch.float32 in info.supported_dtypes("cpu"):
            samples = [s for s, _ in zip(info.sample_inputs("cpu", torch.float32), range(20))]
            calls += [lambda info=info, s=s: info.op(s.input, *s.args, **s.kwargs) for s in samples]
    for call in calls:
        for keeps_composites in (True, False):
            with contextlib.suppress(Exception), torch.inference_mode(keeps_composites), recorder:
                call()
    return recorder.calls


def _ordered(order):
    return lambda t: torch.empty_permuted(t.shape, order(t.dim()), dtype=t.dtype).copy_(t)


LAYOUTS = [
    _ordered(lambda rank: list(range(rank))),
    _ordered(lambda rank: list(range(rank))[::-1]),
    _ordered(lambda rank: [0, *range(2, rank), 1] if rank > 2 else list(range(rank))),
    lambda t: t.new_zeros(*t.shape, 2)[..., 1].copy_(t),
]


def runs_of(target, args, kwargs):
    """In each layout, and with the first operand alone in another."""
    for first, others in [*zip(LAYOUTS, LAYOUTS), (LAYOUTS[1], LAYOUTS[0]), (LAYOUTS[0], LAYOUTS[1])]:
        operands = []

        def laid_out(tensor, first=first, others=others, operands=operands):
            operands.append((others if operands else first)(tensor))
            return operands[-1]

        given = tree_map_only(torch.Tensor, laid_out, (args, kwargs))
        before = [(operand.clone(), operand.detach()) for operand in operands]
        torch.default_generator.manual_seed(0)
        torch._C._set_deterministic_algorithms("empty" in target.name())
        try:
            results = tree_leaves(target(*given[0], **given[1]))
        except Exception:
            results = None
        written = [i for i, (old, now) in enumerate(before) if not _equal([old], [now])]
        yield Run(target, *given, operands, results, written)


def _equal(first, second):
    return all(
        a.shape == b.shape and (torch.equal(a, b) or torch.allclose(a, b, 1e-3, 1e-3, equal_nan=True))
        if isinstance(a, torch.Tensor) and a.layout is torch.strided
        else repr(a) == repr(b)
        for a, b in zip(first, second)
    )


def _shares(a, b):
    return (
        isinstance(a, torch.Tensor) and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() != 0
    )


def as_program(run):
    """The op, in a function whose inputs are declared as the run's operands are laid out."""
    builder = ProgramBuilder(list(map(type_of, run.operands)))
    values = dict(zip(map(id, run.operands), builder.inputs))
    args, kwargs = tree_map(lambda leaf: values.get(id(leaf)) or plain_constant(leaf), (run.args, run.kwargs))
    op = builder.call(op_class_of(run.target), args, kwargs, list(map(type_of, run.results)))
    placements = place([observe(f"x{index}", operand) for index, operand in enumerate(run.operands)])
    inputs = [Input(f"x{v.index}", v.type, (), placement) for v, placement in zip(builder.inputs, placements)]
    document = builder.finish(op.results, Signature.flat(inputs, len(op.results)), "text")
    return op, Analyses(entry_function(document.module)), dict(zip(builder.inputs, run.operands))


def faults_of_run(run):
    op, analyses, tensors = as_program(run)
    effects, operands = effects_of(op), [tensors[value] for value in op.operands]
    layouts = analyses.captured_layouts
    if not {id(run.operands[index]) for index in run.written} <= {
        id(operands[index]) for index in effects.writes
    }:
        yield "writes an operand"
    is_dense = all(layouts.of(value).is_dense for value in op.operands)
    for index, (value, result) in enumerate(zip(op.results, run.results)):
        if not isinstance(result, torch.Tensor) or result.layout is not torch.strided or not result.numel():
            continue
        shared = [at for at, operand in enumerate(operands) if _shares(result, operand)]
        if any((index, at) not in effects.aliases for at in shared):
            yield "shares memory with an operand"
        elif shared and layouts.is_view(op) is False:
            yield "is a view"
        elif not shared and any(pair[0] == index for pair in effects.aliases) and layouts.is_view(op):
            yield "is a copy"
        elif shared and not effects.writes:
            (path,) = steps_of(op, [(index, op.operands[shared[0]])], analyses.sizes)[:1]
            if path and (result is operands[shared[0]]) != (type(path[0]) is Itself):
                yield f"is {'not ' * (type(path[0]) is Itself)}the very operand"
        geometry = layouts.of(value)
        if geometry.has_known_strides and not same_strides(result.shape, geometry.strides, result.stride()):
            yield f"has the strides {result.stride()}, not {geometry.strides}"
        if type(geometry.offset) is int and geometry.offset != result.storage_offset():
            yield f"has the offset {result.storage_offset()}, not {geometry.offset}"
        if not shared and layouts.fills_memory(value) and not _is_dense(result):
            yield "has gaps"
        is_promised = op.stem in KNOWN_IF_CONTIGUOUS and all(
            t.is_contiguous() and 1 not in t.shape for t in operands
        )
        if (is_promised or (op.stem in KNOWN_IF_DENSE and is_dense)) and not geometry.has_known_strides:
            yield "has strides that the analysis should know"
        if (
            op.stem == "avg_pool2d"
            and result.dim() == 4
            and geometry.viewed([*result.shape[:2], result[0, 0].numel()]) is None
        ):
            yield "has evenly spaced pixels"
        if geometry.viewed(flat := [*result.shape[:2], result.shape[2:].numel()]) and result.dim() == 4:
            result.view(flat)
        if (
            op.stem in ("t", "movedim")
            and operands[0].permute(permutation_of(op) or ()).stride() != result.stride()
        ):
            yield "is a permutation"


def _is_dense(tensor):
    return tensor.permute(sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))).is_contiguous()


def faults_across_layouts(runs):
    done = [run for run in runs if run.results is not None]
    op, analyses, _ = as_program(done[0])
    is_checked = op.stem in traits.NEEDS_CONTIGUOUS or layout.is_strict_view(op) or layout.reads_storage(op)
    if len(done) < len(runs) and not (is_checked or op.stem.startswith("_")):
        yield "fails on some strides"
    if done[0].is_uninitialized and op.stem not in traits.UNINITIALIZED:
        yield "leaves its result uninitialized"
    differs = not all(_equal(run.results[:1], done[0].results[:1]) for run in done)
    is_told = layout.value_depends_on_strides(op) and op.stem not in traits.DRAWS_INSIDE
    if differs and not (is_told or is_checked or "empty" in op.stem):
        yield "gives other values for other strides"
    if op.stem == "feature_dropout" and op.stem not in traits.DRAWS_INSIDE and not differs:
        yield "draws the same for any strides"
    is_view = {_shares(run.results[0], run.operands[0]) for run in done if run.results}
    if len(is_view) > 1 and not layout.copies_by_strides(op):
        yield "is a view for some strides only"
    if op.stem in ("contiguous", "type_as"):
        functionalize(analyses.function.parent_op(), remove_views=True)
        copies = list(analyses.function.body.block.ops)[:-1]
        wanted = "aten.clone" if op.stem == "contiguous" else "aten._to_copy", layout.requested_format(op)
        if [(copy.name, layout.requested_format(copy)) for copy in copies] != [wanted]:
            yield "is one plain copy where it is no view"


def faults(runs):
    try:
        found = [fault for run in runs if run.results is not None for fault in faults_of_run(run)]
        return found + list(faults_across_layouts(runs))
    except scopeir.ScopeIRError:  # An argument that the IR cannot hold.
        return []
    except Exception as error:
        return [f"{type(error).__name__}: {error}"]


def _results(name, dtype=torch.float32):
    """The arguments, as they were before, and the first result of each of a few plain calls that the op takes."""
    x, y, row = (torch.arange(9.0) * 0.7 - 2).view(3, 3), torch.arange(9.0).view(3, 3) + 1, torch.ones(3)
    x, y, row, cube, one = (tensor.to(dtype) for tensor in (x, y, row, y[None], row[0]))
    for args in (
        *(
            (x,),
            (x, y),
            (y, 1),
            (x, -1, 1),
            (x, y, y),
            (x, row),
            (x, row, row),
            (row, x, row),
            ([x, y],),
            (one,),
        ),
        *(
            (cube, cube),
            (x, cube, cube),
            (x > 0, x, y),
            (x, y > 1, 0),
            (x, 0.5, False),
            (x, [2, 3, 3]),
            (x, cube),
            (x, True, True),
            (row, x),
            (x, True, True, torch.half, torch.half),
        ),
    ):
        with contextlib.suppress(Exception):
            yield args, tree_leaves(getattr(aten, name)(*tree_map_only(torch.Tensor, torch.clone, args)))[0]


def _gives(dtype, source=torch.float32):
    return lambda name: {result.dtype for _, result in _results(name, source)} == {dtype}


def _on_first(claim):
    return lambda name: any(claim(getattr(aten, name), *pair) for pair in islice(_results(name), 1))


def _ignores_autocast(name):
    with torch.autocast("cpu"):
        return _gives(torch.float32)(name)


def _is_product(name):
    """One element of a factor reaches several of the result, which has the shape that it had."""
    for args, result in _results(name):
        last = args[-1].clone()
        last.view(-1)[0] += 1
        return (getattr(aten, name)(*args[:-1], last) != result).sum() > 1


def _has_own_promotion(name):
    return any(
        not _gives(dtype, dtype)(name) or len(getattr(aten, name).default._schema.returns) > 1
        for dtype in (torch.float32, torch.int32)
        if list(_results(name, dtype))
    )


def _has_kernel_for_each_format(name):
    x = 1000 + torch.randn(1, 4, *[2] * (2 + name.endswith("3d")), generator=torch.Generator().manual_seed(0))
    arguments = {"group_norm": [[2]], "native_group_norm": [[None, None, 1, 4, 4, 2, 1e-5]]}
    for args in arguments.get(name) or ([[size] * (x.dim() - 2), None] for size in range(2, 130)):
        first, second = (tree_leaves(getattr(aten, name)(layout(x), *args))[0] for layout in LAYOUTS[::2])
        if not torch.allclose(first, second, 0, 1e-3):
            return True


# For the sets that no analysis reads: a test of each member, an op that must be one, and an op that fails the test.
CLAIMS = {
    "EXPANDS": (lambda name: any(0 in result.stride() for _, result in _results(name)), "expand", "add"),
    "KERNEL_FOR_EACH_FORMAT": (_has_kernel_for_each_format, "group_norm", "upsample_nearest2d"),
    "FILLS": (_on_first(lambda op, args, result: len(result.unique()) == 1), "fill_", "copy_"),
    "OVERWRITES": (
        _on_first(lambda op, args, result: op(result + 1, *args[1:]).equal(result)),
        "copy_",
        "add_",
    ),
    "IDEMPOTENT": (
        _on_first(lambda op, args, result: op(result * 1, *args[1:]).equal(result)),
        "relu_",
        "neg_",
    ),
    "PRODUCTS": (_is_product, "mm", "add"),
    "CASTS": (_on_first(lambda op, args, result: result.equal(args[0].to(result.dtype))), "to", "neg"),
    "GIVE_BOOLS": (_gives(torch.bool), "eq", "sign"),
    "GIVE_INDICES": (_gives(torch.int64), "argmax", "amax"),
    "WIDEN_INTEGERS": (_gives(torch.int64, torch.int32), "sum", "amax"),
    "JOINS": (_on_first(lambda op, args, result: result.numel() == 2 * 9), "cat", "add"),
    "KEEP_INTEGERS": (
        lambda name: torch.int32 in {r.dtype for _, r in _results(name, torch.int32)},
        "add",
        "sin",
    ),
    "OWN_PROMOTION": (_has_own_promotion, "float_power", "add"),
    "NEVER_AUTOCAST": (_ignores_autocast, "add", "mm"),
    "COPIES": (lambda name: getattr(aten, name)(x := torch.randn(3)).add_(1).equal(x + 1), "clone", "alias"),
    "READ_VALUES": (_on_first(lambda op, args, result: type(result) in (bool, float)), "item", "eq"),
}


def false_claims(name):
    if name not in CLAIMS:
        return []
    holds, member, other = CLAIMS[name]
    table = getattr(traits, name)
    wrong = [op for op in (*table, other) if hasattr(aten, op) and bool(holds(op)) != (op in table)]
    return wrong + [member] * (member not in table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--all", action="store_true", help="every entry of the database, not only a chosen few"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    calls = [
        list(runs_of(*call))
        for call in recorded_calls(None if options.all else QUICK, 2 if options.all else 1)
    ]
    calls = [runs for runs in calls if runs[0].results is not None]
    found = {
        (str(runs[0].target), fault.partition(" (")[0]): fault for runs in calls for fault in faults(runs)
    }
    found |= {(op, name): f"is wrongly in or out of {name}" for name in CLAIMS for op in false_claims(name)}
    for (name, _), fault in found.items():
        print(f"{name} {fault}")
    unnoticed = []
    for name, table in vars(traits).items():
        if name.isupper() and name[0] != "_" and isinstance(table, frozenset | dict):
            members = [runs for runs in calls if runs[0].target.name()[6:].partition(".")[0] in table]
            with (
                mock.patch.object(traits, name, type(table)()),
                mock.patch.dict(call_effects._BY_CALL, clear=True),
            ):
                views._STATIC_CALLS.clear()
                if not any(map(faults, members)) and not false_claims(name):
                    unnoticed.append(name)
            views._STATIC_CALLS.clear()
    if torch.__version__ >= "2.14":  # From then on, these kernels make their operands contiguous themselves.
        unnoticed = [name for name in unnoticed if name != "NEEDS_CONTIGUOUS"]
    print(
        f"{len(calls)} calls, {len(found)} faults; sets that no check needs: {', '.join(unnoticed) or 'none'}"
    )
    return int(bool(found or unnoticed))


if __name__ == "__main__":
    sys.exit(main())
