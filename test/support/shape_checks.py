"""Checks the shape rules of a program's ops against torch's kernels, at sizes other than the program's."""

import random

import torch

from scopeir import AtenOp
from scopeir.analysis.shape_rules import ShapeContext, Shaped, result_shapes
from scopeir.core.sizes import Facts, evaluate
from scopeir.dialects.types import tensor_info
from scopeir.runtime.operators import run_op


class _AtSizes(ShapeContext):
    def __init__(self, facts, sizes):
        super().__init__(facts)
        self.decide = self.count = lambda number: evaluate(number, sizes)


def _check(op, infos, resized):
    """None if there is no rule, or the kernel refuses these sizes."""
    facts = Facts()
    symbols = {size: facts.declare(f"n{size}") for size in resized}
    sizes = {f"n{size}": new for size, new in resized.items()}
    operands = [Shaped(tuple(symbols[size] for size in info.shape), info.dtype) for info in infos]
    shapes = result_shapes(op.schema, list(op.binding.arguments(operands).values()), _AtSizes(facts, sizes))
    if shapes is None:
        return None
    try:
        tensors = [
            torch.zeros([resized[n] for n in info.shape], dtype=getattr(torch, info.dtype)) for info in infos
        ]
        results = run_op(op, tensors)
    except Exception:
        return None
    for shape, result in zip(shapes, results):
        if isinstance(result, torch.Tensor):
            found = [
                actual if size is None else evaluate(size, sizes) for size, actual in zip(shape, result.shape)
            ]
            assert (len(shape), found) == (result.dim(), list(result.shape)), (
                str(op),
                sizes,
                shape,
                result.shape,
            )
    return True


def check_shape_rules(program, seed=0):
    """Returns, by kind, whether a rule was checked."""
    rng, checked = random.Random(seed), {}
    for node in program.nodes():
        infos = [tensor_info(value.type) for value in node.op.operands]
        has_tensors = any(tensor_info(value.type) for value in node.op.results)
        if (
            isinstance(node.op, AtenOp)
            and has_tensors
            and all(info and None not in info.shape for info in infos)
        ):
            own = sorted({size for info in infos for size in info.shape})
            trials = [{size: size for size in own}]
            trials += [{**trials[0], rng.choice(own): new} for new in (0, 1, 2, 7, 12, 13) if own]
            outcomes = [_check(node.op, infos, resized) for resized in trials]
            checked[node.kind] = checked.get(node.kind, False) or bool(outcomes[0])
    return checked
