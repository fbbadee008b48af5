"""What a trace knows about each tensor and each symbolic number that the model holds."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NoReturn

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from ....core.errors import Diagnostic, ScopeIRError, first_line
from ....core.provenance import origins
from ....core.sizes import Expr
from ....dialects.aten.ops import AtenOp, op_class
from ....dialects.builder import ProgramBuilder
from ....rewriting.recording import OpRecorder, TensorSlot, TracedMemory, stand_in_slot
from ....runtime.inference import TensorMeta, map_nested
from ....runtime.symbolic import context_of, unwrap
from ....runtime.torch_private import script_class_name, storage_id
from ....runtime.values import type_of
from ..errors import located_error
from ..live.model_state import StateEntry
from .constants import Constants
from .guards import TraceSizes
from .number_builtins import SYMBOLS_AS_NUMBERS
from .plans import Plan
from .refusal import RESHAPES_STATE, TRY_EXPORT, WRITES_SHARED_ARRAY, UntraceableError
from .shared_arrays import SharedArray, shares_an_array
from .state_reads import StateReads
from .torch_private import function_modes_off, has_own_rules, modes_off


class TracedValues(OpRecorder):
    """The part of a recorder that maps the model's values to the program's. `locate` gives each op's location."""

    def __init__(
        self, builder: ProgramBuilder, state: Sequence[StateEntry], locate: Callable[[], LocationAttr]
    ) -> None:
        self.sizes = TraceSizes(self._source_line, self.refuse, self._check_when_run)
        super().__init__(builder, self.sizes, locate)
        self.reads = StateReads(builder, state)
        self.steps: list[tuple[Plan, AtenOp]] = []
        self.refusal: ScopeIRError | None = None
        """The first one, kept because the model may catch it."""
        self.stand_ins: list[weakref.ref[torch.Tensor]] = []
        self.reassigned: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """For each input or real tensor whose `.data` was assigned: its old memory, and the tensor."""
        self.returned_numbers: dict[SSAValue, Any] = {}
        self._until_closed = ExitStack()
        self._has_symbols = False
        self._shared_arrays: list[SharedArray] = []
        self._input_slots: set[TensorSlot] = set()
        self._constants = Constants()
        self._storages: dict[int, TracedMemory] = defaultdict(TracedMemory)

    def refuse(self, reason: str, *, is_final: bool = False, at: LocationAttr | None = None) -> NoReturn:
        """`is_final` is for what torch.export would get wrong without noticing."""
        if self.refusal is None:
            notes = () if is_final else (TRY_EXPORT,)
            error = located_error(at or self.locate(), ScopeIRError(Diagnostic(reason, notes=notes)))
            self.refusal = error if is_final else UntraceableError(error.diagnostics)
        raise type(self.refusal)(self.refusal.diagnostics)

    def add_input(self, example: Any, value: SSAValue, sizes: Any = None) -> Any:
        """What to give the model in place of an example. `sizes` is a symbolic shape, or a symbol for an integer."""
        if not isinstance(example, torch.Tensor):
            return self.number(value, sizes)
        self.check_tensor(example)
        geometry = TensorMeta.of(example)
        if sizes is not None and sizes != geometry.shape:
            geometry = geometry.with_shape(sizes)
            self._note_symbols(value, sizes)
        tensor = self.stand_in(value, geometry, self._storages[storage_id(example)])
        self._input_slots.add(self.slot_of(tensor))
        return tensor

    def read_real(self, tensor: torch.Tensor) -> TensorSlot:
        if stand_in_slot(tensor) is not None:
            self.refuse("forward uses a tensor that is left over from another trace", is_final=True)
        with function_modes_off():
            self.check_tensor(tensor)
            slot = self.adopt(tensor, self.reads.read(tensor))
            if not self.reads.is_state(tensor):
                self.reads.has_globals = True
                self._watch_shared_array(tensor, tensor, slot.memory)
        return slot

    def adopt(self, tensor: torch.Tensor, value: SSAValue) -> TensorSlot:
        """From now on, a real tensor stands for `value`."""
        memory = self.memories[value] = self._storages[storage_id(tensor)]
        slot = TensorSlot(self, value, TensorMeta.of(tensor), memory)
        self.real_slots[id(tensor)] = tensor, slot
        return slot

    def make_tensor(self, slot: TensorSlot) -> torch.Tensor:
        tensor = slot.geometry.stand_in(self.sizes if self._has_symbols else None)
        self.stand_ins.append(weakref.ref(tensor))
        return tensor

    def number(self, value: SSAValue, number: Any) -> Any:
        if type(number) is Expr:
            self._note_symbols(value, ())
        return super().number(value, number)

    def literal(self, value: SSAValue) -> torch.Tensor | None:
        """The tensor that a read of state gives, if forward made it from Python data."""
        return self._constants.values.get(value)

    def has_used(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self.real_slots

    def is_setting(self, tensor: torch.Tensor) -> bool:
        """Whether a subclass answers `aten.item` of this tensor, because it is a fixed part of the model."""
        return False

    def object_operand(self, value: Any) -> SSAValue:
        """The operand for an argument that is neither a tensor nor a constant. Subclasses may allow some."""
        if context_of(value) is self.sizes:
            number = unwrap(value)
            if type(number) is Expr:
                operand = self.size_values.value_of(number)
            else:
                operand = self.emit("sym.constant", type_of(number), number)
            self.returned_numbers[operand] = number
            return operand
        if isinstance(value, torch.Generator):
            self.refuse("a program cannot hold a torch.Generator; draw from the default one", is_final=True)
        kind = script_class_name(value) or type(value).__name__
        self.refuse(f"an op takes a {kind} object, whose state a trace cannot follow")

    def check_tensor(self, tensor: torch.Tensor) -> None:
        cls = type(tensor)
        if cls is not torch.Tensor and has_own_rules(cls):
            self.refuse(f"{cls.__name__} is a tensor subclass, whose own rules a trace would leave out")
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            self.refuse("sparse, nested and quantized tensors cannot be traced")

    def rebind(self, tensor: torch.Tensor, source: torch.Tensor) -> None:
        """`tensor.data = source`."""
        slot, new = self.slot_of(tensor), self.slot_of(source.detach())
        if stand_in_slot(tensor) is None or slot in self._input_slots:
            if (slot.geometry.type, slot.geometry.device) != (new.geometry.type, new.geometry.device):
                self.refuse_reshaped_state()
            old = self.stand_in(slot.value, slot.geometry, slot.memory)
            self.reassigned.setdefault(id(tensor), (old, tensor))
        slot.value = new.value
        self.change(tensor, new.geometry, new.memory)

    def read_constants(self, read: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Call `read` on the true values of tensors that are the same on every call."""
        values = map_nested(self.constant_value, args)
        with modes_off():
            return read(*values)

    def constant_value(self, value: Any) -> Any:
        """The true tensor for one that is the same on every call; anything else as it is."""
        if not isinstance(value, torch.Tensor):
            return value
        try:
            return self._constants.value_of(self.slot_of(value).value)
        except Exception as error:
            self.refuse(f"a constant tensor cannot be computed: {first_line(error)}")

    def constant_to_share(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy of a constant, for an array to view. Neither may be written from here on."""
        with modes_off():
            as_read = self.constant_value(tensor).clone()
            shared = as_read.clone()
        memory = self.slot_of(tensor).memory
        self._shared_arrays.append(SharedArray(shared, as_read, memory, len(self.steps), self.locate()))
        return shared

    def refuse_reshaped_state(self) -> NoReturn:
        self.refuse(RESHAPES_STATE, is_final=True)

    def _note_symbols(self, value: SSAValue, shape: Sequence[Any]) -> None:
        self.size_values.note_tensor(value, shape)
        if not self._has_symbols:
            self._has_symbols = True
            self._until_closed.enter_context(SYMBOLS_AS_NUMBERS)

    def _check_when_run(self, condition: Expr, message: str) -> None:
        arguments = self.size_values.value_of(condition), message
        self.builder.location = self.locate()
        self.builder.call(op_class("aten._assert_scalar"), arguments, {}, [])

    def _source_line(self) -> str:
        origin = next(iter(origins(self.locate())), None)
        if origin is not None and origin.file is not None:
            return f"{origin.file}:{origin.line}"
        return f"the layer '{origin.scope}'" if origin is not None and origin.scope else "the model's forward"

    def _watch_shared_array(self, tensor: torch.Tensor, as_read: torch.Tensor, memory: TracedMemory) -> None:
        if shares_an_array(tensor):
            self._shared_arrays.append(SharedArray(tensor, as_read, memory, -1, self.locate()))

    def check_shared_arrays(self) -> None:
        for shared in self._shared_arrays:
            if shared.is_written:
                self.refuse(WRITES_SHARED_ARRAY, is_final=True, at=shared.location)

    def close(self) -> None:
        for table in (self.real_slots, self.reassigned, self._shared_arrays):
            table.clear()
        self._until_closed.close()
        self.sizes.close()
