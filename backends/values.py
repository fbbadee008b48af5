"""What the back ends agree on: how numbers, weights and state leave the program."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from ..analysis.call_contract import CallContract
from ..analysis.geometry import Geometry
from ..core.document import Document
from ..core.dtypes import DTYPES
from ..core.errors import Diagnostic, ScopeIRError, file_error
from ..core.files import PathLike, atomic_output, is_special_file
from ..core.weights import Weight
from ..core.xdsl_private import set_operands
from ..dialects.model.signature import Input, read_signature, write_signature
from ..dialects.structure import entry_function
from ..dialects.types import TensorInfo, info_of, scalar_kind, tensor_info
from ..passes.lift_state import lift_state
from ..rewriting.builder import Builder

SCALAR_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}
"""The dtype of the tensor without dimensions that stands for a Python number."""


def boundary_info(value_type: Attribute) -> TensorInfo:
    """The tensor as which a value enters or leaves a compiled program."""
    return tensor_info(value_type) or TensorInfo((), SCALAR_DTYPES[scalar_kind(value_type) or ""])


def dense_bytes(weight: Weight) -> memoryview:
    """In row-major order; a copy only if the weight is laid out otherwise."""
    import numpy as np

    return np.ascontiguousarray(weight.to_numpy()).reshape(-1).view(np.uint8).data


@contextmanager
def graph_and_weights(path: PathLike, weights_path: Path | None) -> Iterator[list[BinaryIO]]:
    """Opens the file of a graph, and that of its weights if it has one. None is replaced until all are written."""
    if weights_path and is_special_file(path):
        raise file_error(path, "the weights cannot go beside this path", "name an ordinary file")
    with ExitStack() as outputs:
        scratches = [
            outputs.enter_context(atomic_output(name)) for name in (path, weights_path) if name is not None
        ]
        with ExitStack() as files:
            yield [files.enter_context(scratch.open("wb")) for scratch in scratches]
        if weights_path and weights_path.exists() and Path(path).exists():
            # If the process dies between the two renames, no old graph must be left beside the new weights.
            shutil.copymode(path, scratches[0])
            Path(path).resolve().unlink()


def stateless_copy(document: Document) -> tuple[Document, list[str]]:
    """For a file: a copy whose last inputs are the written state, and the names of that state."""
    document = document.clone()
    state = lift_state(document.module, document.weights)
    function = entry_function(document.module)
    for target in chain(*CallContract.of(function).overlaps):
        if isinstance(target, str):
            message = f"'{target}' shares memory with an input that the model writes; a file cannot say that"
            raise ScopeIRError(Diagnostic(message, notes=("capture with a clone of that input",)))
    if state:
        _return_overlapping_state(function, len(state))
    return document, state


def _return_overlapping_state(function: FuncOp, state_count: int) -> None:
    """A file's inputs share no memory, so state that is written through another tensor needs a result too."""
    signature, return_op = read_signature(function), function.get_return_op()
    assert return_op is not None
    inputs, results = signature.inputs, list(return_op.operands)
    written = dict(zip(map(int, signature.writes), results[signature.outputs.leaf_count :]))
    builder = Builder()
    builder.move_to(return_op)
    for old in function.args[-state_count:]:
        if old.index in written or old.first_use is None:
            continue
        own = inputs[old.index]
        parts = [
            (new, _geometry(inputs[index])) for index, new in written.items() if _overlap(own, inputs[index])
        ]
        if parts:
            parts.insert(0, (old, _geometry(own)))
            memory = builder.full([max(geometry.end for _, geometry in parts)], 0, info_of(old).dtype)
            for value, geometry in parts:
                memory = builder.call("aten.as_strided_scatter", memory, value, *geometry, result=memory.type)
            results.append(builder.call("aten.as_strided", memory, *_geometry(own), result=old.type))
            signature.writes.append(old.index)
    set_operands(return_op, results)
    write_signature(function, signature)


def _geometry(item: Input) -> Geometry:
    shape: Any = boundary_info(item.type).shape
    return Geometry(shape, item.placement.strides_for(shape), item.placement.offset)


def _overlap(read: Input, written: Input) -> bool:
    if read.placement.storage is None or read.placement.storage != written.placement.storage:
        return False
    dtypes = [boundary_info(item.type).dtype for item in (read, written)]
    first, second = (_geometry(item).in_bytes(DTYPES[d].bytes) for item, d in zip((read, written), dtypes))
    overlaps = first.overlaps(second)
    if overlaps and dtypes[0] != dtypes[1]:
        message = (
            f"'{read.name}' is written as another dtype, through '{written.name}'; a file cannot say that"
        )
        raise ScopeIRError(Diagnostic(message, notes=("keep one tensor, and take the view in forward",)))
    return overlaps
