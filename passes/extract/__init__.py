from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue

from ...analysis.manager import Analyses, analyses_of
from ...core.document import Document
from ...core.provenance import is_within
from ...core.sizes import names_in
from ...core.weights import WeightStore
from ...core.xdsl_private import clone_op, nested_ops
from ...dialects.aten.ops import op_class
from ...dialects.aten.size_values import SizeValues
from ...dialects.builder import ProgramBuilder
from ...dialects.functions import outline_marked
from ...dialects.model.control_flow import yielded
from ...dialects.model.declarations import GetOp, params_of, scopes_of
from ...dialects.model.input_sizes import size_names
from ...dialects.model.placement import Placement
from ...dialects.model.signature import read_signature
from ...dialects.structure import CAPTURE, entry_function, module_text_attribute, used_from_outside
from ...dialects.types import is_tensor, scalar_kind
from ...dialects.validity import check_module
from .inputs import describe_inputs, names_given_by
from .selection import layers_around, leaves, select


class Extraction(NamedTuple):
    document: Document
    ops: list[Operation]
    """Its ops in the whole program; `sources` and `outputs` are its inputs and outputs there."""
    sources: list[SSAValue]
    outputs: list[SSAValue]


def extract(
    module: ModuleOp, context: Context, weights: WeightStore, *, scope: tuple[str, ...] = (), call: int = 0
) -> None:
    """Keeps only the layers in `scope`, or the function `@name`, as a program of its own.

    Its inputs are what those take from outside, with the names of their dynamic sizes; its outputs are what the
    rest used. With several layers or a glob, their parents' ops between them stay too. `call` counts the calls
    of a repeated layer.
    """
    part = extract_part(module, weights, scope, call, context).document
    module.detach_region(0)
    module.add_region(part.module.detach_region(0))
    for name in weights.keys() - part.weights.keys():
        del weights[name]
    weights.update(part.weights)
    weights.objects = part.weights.objects


def extract_part(
    module: ModuleOp,
    weights: WeightStore,
    scopes: str | Sequence[str],
    call: int = 0,
    context: Context | None = None,
) -> Extraction:
    """A new document; the module is not changed. It must be inlined, with its calls marked."""
    analyses = analyses_of(context, entry_function(module))
    ops, layers = select(analyses, [scopes] if isinstance(scopes, str) else list(scopes) or [""], call)
    ops = (_without_borrowed_sizes(analyses, ops) or ops) if layers else ops
    all_ops = [inner for op in ops for inner in (op, *nested_ops(op))]
    inside, outer = set(all_ops), used_from_outside(all_ops)
    whole, params = read_signature(analyses.function), params_of(module)
    written_back = dict(zip(yielded(analyses.function.body.block)[whole.outputs.leaf_count :], whole.writes))

    # A layer owns its state. The parts of a partition share theirs, so they are given what may change.
    changing = {params[name].placement.storage or name for name in whole.writes if isinstance(name, str)}
    reads: dict[SSAValue, str] = {}
    for value in outer:
        if isinstance(read := value.owner, GetOp):
            param = params[params[read.symbol].tied_to or read.symbol]
            is_written_back = (param.placement.storage or param.symbol) in changing
            if layers or not (is_written_back or analyses.aliases.is_written(value)):
                reads[value] = read.symbol
    given = names_given_by(analyses, [value for value in outer if is_tensor(value)])
    recomputed = [v for v in outer if scalar_kind(v.type) and names_in(analyses.sizes.number(v)) <= given]
    sources = [value for value in outer if value not in reads and value not in recomputed]

    builder = ProgramBuilder([value.type for value in sources])
    read_inside = [op.symbol for op in all_ops if isinstance(op, GetOp)]
    names = _declare_state(builder, module, weights, layers, [*reads.values(), *read_inside])
    values = dict(zip(sources, builder.inputs))
    builder.location = ops[0].location
    values |= _recompute(analyses, builder, values, recomputed)
    for op in ops:
        for value in filter(reads.__contains__, used_from_outside([op, *nested_ops(op)])):
            values[value] = builder.read(names[reads[value]])
        builder.insert(clone_op(op, values))
    used = layers_around(all_ops)
    builder.scopes = {
        path: name
        for path, name in scopes_of(module).items()
        if path in used or any(is_within(path, layer) for layer in layers)
    }

    written = {
        v: names[target] for v, target in written_back.items() if layers and target in names and v in values
    }
    outputs: list[SSAValue] = [
        result
        for op in ops
        for result in op.results
        if result not in written and leaves(result, inside, layers)
    ]
    if layers:  # Whoever needs one of the inputs' sizes can read it off a tensor.
        input_sizes = set(size_names(whole))
        outputs = [
            v for v in outputs if not scalar_kind(v.type) or names_in(analyses.sizes.number(v)) - input_sizes
        ]
        outputs = outputs or [*filter(analyses.aliases.is_written, sources)] or list(ops[-1].results)
    signature = describe_inputs(analyses, layers, sources, inside, len(outputs))
    signature.writes = list(written.values())
    route = module_text_attribute(module, CAPTURE) or "text"
    document = builder.finish([values[value] for value in (*outputs, *written)], signature, route)
    outline_marked(document.module)
    check_module(document.module)
    return Extraction(document, ops, sources, outputs)


def _without_borrowed_sizes(analyses: Analyses, ops: list[Operation]) -> list[Operation]:
    """A layer may read a size off the program's input. Where its own inputs give that size, it need not."""
    reads = {op for op in ops if op.name == "aten.sym_size.int"}
    others = [inner for op in ops if op not in reads for inner in (op, *nested_ops(op))]
    outer = set(used_from_outside([*reads, *others]))
    needed = outer.intersection(used_from_outside(others))
    given = names_given_by(analyses, list(filter(is_tensor, needed)))
    lenders = outer - needed
    borrowed = {
        op
        for op in reads
        if op.operands[0] in lenders and names_in(analyses.sizes.number(op.results[0])) <= given
    }
    return [op for op in ops if op not in borrowed]


def _recompute(
    analyses: Analyses, builder: ProgramBuilder, inputs: dict[SSAValue, SSAValue], numbers: list[SSAValue]
) -> dict[SSAValue, SSAValue]:
    """Numbers that the whole program worked out earlier, now from the sizes of the part's own inputs."""

    def emit(kind: str, args: Sequence[Any], result: Attribute) -> SSAValue:
        return builder.call(op_class(kind), args, {}, [result]).results[0]

    sizes = SizeValues(emit)
    for source in filter(is_tensor, inputs):
        sizes.note_tensor(inputs[source], analyses.sizes.shape(source))
    values = {}
    for number in numbers:
        value = sizes.value_of(analyses.sizes.number(number))
        values[number] = value if isinstance(value, SSAValue) else emit("sym.constant", [value], number.type)
    return values


def _declare_state(
    builder: ProgramBuilder, module: ModuleOp, weights: WeightStore, layers: list[str], read: list[str]
) -> dict[str, str]:
    """The module's own state, and what else it reads. Returns the name that each tensor has now."""
    params = params_of(module)
    own = [name for name in params if any(is_within(name, layer) for layer in layers)]
    names: dict[str, str] = {}
    for name in dict.fromkeys((*own, *read)):
        original = params[name].tied_to or name
        if original in names and name not in own:
            names[name] = names[original]
            continue
        first = names[name] = names.setdefault(original, name)
        placement = params[original].placement if first == name else Placement()
        weight = weights.get(original) or weights.get(name)
        builder.declare_param(
            name, params[name].type, weight, params[name].kind, placement, None if first == name else first
        )
        if original in weights.objects:
            builder.weights.objects[name] = weights.objects[original]
    builder.weights.why_empty = weights.why_empty
    return names
