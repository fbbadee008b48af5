"""Runs a node's operator. Arithmetic on sizes happens now; everything on the model's tensors is recorded."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from ....core.errors import ScopeIRError
from ....runtime.inference import map_nested
from ....runtime.operators import op_class_of
from ....runtime.torch_private import OpOverload, find_operator
from ....runtime.values import flat_results
from ..trace.torch_private import modes_off
from .python_ops import ON_CONTAINERS
from .torch_private import parsed_schema

_MAKERS = ("aten::new_", "aten::empty", "aten::clone", "aten::zeros", "aten::ones", "aten::full")
_CAUSAL_MASK_TEST = re.compile(r'torch.nn.modules.transformer\.py"[^~]*causal_comparison\)\.all\(\)\)\s*~')
_REFUSED = {
    "prim::tolist": "tolist() reads a tensor's values, so the program would hold for the example input only",
    "prim::PythonOp": "the module calls a Python function; capture the Python model with from_torch instead",
    "aten::manual_seed": "forward sets the random state, which a program cannot do; seed before calling it",
    **dict.fromkeys(("aten::save", "aten::from_file"), "forward uses a file, which a program cannot do"),
    **dict.fromkeys(
        ("aten::to_mkldnn", "prim::ConstantMKLDNNTensor", "prim::mkldnn_convolution"),
        "optimize_for_inference has put MKL-DNN layouts in the module; load it from before that step",
    ),
}


def holds_only_numbers(tensor: torch.Tensor) -> bool:
    """Whether it is small enough to be a number or a shape that a trace has put in a tensor."""
    is_shape = tensor.dtype is torch.int64 and tensor.numel() <= 8
    return (tensor.dim() == 0 or is_shape) and not tensor.is_quantized


class Operators:
    def __init__(self) -> None:
        self._known: dict[str, tuple[Any, Any, bool]] = {}
        self._numbers: dict[int, torch.Tensor] = {}
        self._python_numbers: set[int] = set()
        """Those of them that promote as Python numbers do. Saving a trace loses that."""

    def as_number(self, tensor: torch.Tensor, is_python_number: bool = False) -> torch.Tensor:
        """Mark a tensor that only holds a size or a constant: a trace does its Python arithmetic on those."""
        self._numbers[id(tensor)] = tensor
        if is_python_number:
            self._python_numbers.add(id(tensor))
        return tensor

    def run(self, node: Any, inputs: Sequence[Any]) -> Any:
        kind = node.kind()
        if kind in _REFUSED:
            raise ScopeIRError(_REFUSED[kind])
        if kind in ("aten::tensor", "aten::as_tensor") and not isinstance(inputs[0], torch.Tensor):
            return _literal(str(node.inputsAt(0).type()), *inputs[:3])
        if kind == "aten::Bool" and _CAUSAL_MASK_TEST.search(node.sourceRange()):
            return False  # The answer only lets attention skip the mask, so no is right for any mask.
        schema, target, is_dispatched = self._operator(kind, node.schema())
        has_container = any(isinstance(item, list | dict) for item in inputs[:2])
        if (
            kind in ON_CONTAINERS
            and has_container
            and not (is_dispatched or isinstance(inputs[0], torch.Tensor | str))
        ):
            return ON_CONTAINERS[kind](*inputs)
        if target is None:
            raise ScopeIRError(f"the TorchScript operator '{kind}' is not supported")
        tensors = [item for item in flat_results(list(inputs)) if isinstance(item, torch.Tensor)]
        is_random = is_dispatched and "random" in op_class_of(target).schema.tags
        is_arithmetic = bool(tensors) and all(id(item) in self._numbers for item in tensors) and not is_random
        if kind == "prim::NumToTensor" or (is_arithmetic and not kind.startswith(_MAKERS)):
            with modes_off():
                result = _call(target, schema, inputs)
            for item in flat_results(result):
                if isinstance(item, torch.Tensor) and holds_only_numbers(item):
                    self.as_number(item)
            if all(
                id(item) in self._numbers for item in flat_results(result) if isinstance(item, torch.Tensor)
            ):
                return result
        if is_dispatched:
            inputs = map_nested(self._as_it_is_now, self._for_recording(target, schema, inputs))
        return _call(target, schema, inputs)

    def _as_it_is_now(self, value: Any) -> Any:
        """The program keeps the tensor that an op reads, and a later `offset += size` would change it."""
        if id(value) not in self._numbers:
            return value
        with modes_off():
            return value.clone()

    def _for_recording(self, target: OpOverload, schema: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        """`x * 2` is traced with a tensor for the 2, which reads better as the number that it was."""
        if schema.arguments and schema.arguments[0].is_write and id(inputs[0]) in self._numbers:
            # From here on it holds data, and each call of the program needs its own.
            raise ScopeIRError(
                "forward writes data into a tensor that was made from a size or a literal; clone() it first"
            )
        if "numbers" not in op_class_of(target).schema.tags or len(inputs) < 2:
            return inputs
        first, second = inputs[:2]
        is_number = id(second) in self._numbers and second.dim() == 0
        if is_number and isinstance(first, torch.Tensor) and "copy" not in schema.name:
            with modes_off():
                number = second.item()
                probe = torch.empty(first.shape[:1], dtype=first.dtype, device="meta")
                is_alike = torch.result_type(probe, second) == torch.result_type(probe, number)
                if is_alike or id(second) in self._python_numbers:
                    return [first, number, *inputs[2:]]
        return inputs

    def _operator(self, kind: str, schema_text: str) -> tuple[Any, Any, bool]:
        if "::" not in schema_text:
            return None, None, False
        if schema_text not in self._known:
            schema = parsed_schema(schema_text)
            namespace, _, name = kind.partition("::")
            target = find_operator(namespace, name, schema.overload_name)
            is_dispatched = target is not None
            if target is None and namespace in ("aten", "prim"):
                packet = getattr(getattr(torch.ops, namespace), name, None)
                target = getattr(packet, schema.overload_name or "default", None)
            self._known[schema_text] = schema, target, is_dispatched
        return self._known[schema_text]


def _call(target: Any, schema: Any, inputs: Sequence[Any]) -> Any:
    args, kwargs = [], {}
    for argument, value in zip(schema.arguments, inputs):
        if argument.kwarg_only:
            kwargs[argument.name] = value
        else:
            args.append(value)
    return target(*args, **kwargs)


def _literal(data_type: str, data: Any, dtype_code: int | None, device: Any) -> torch.Tensor:
    """TorchScript's own operator fills the tensor behind the dispatcher, so it would pass for a global one."""
    dtype = torch.int64 if data_type == "List[int]" else None  # For an empty list.
    if dtype_code is not None:
        with modes_off():
            dtype = torch.ops.aten.empty.memory_format([0], dtype=dtype_code).dtype
    return torch.tensor(data, dtype=dtype, device=device)
