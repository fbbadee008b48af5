"""What a trace knows about each tensor and each symbolic number that the model holds."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, SSAValue

from ....core.errors import Diagnostic, ScopeIRError, first_line
from ....core.provenance import origins
from ....core.sizes import Expr
from ....dialects.aten.ops import op_class
from ....dialects.aten.size_values import SizeValues
from ....dialects.builder import ProgramBuilder
from ....runtime.inference import TensorMeta, map_nested
from ....runtime.symbolic import context_of, unwrap
from ....runtime.torch_private import script_class_name, storage_id
from ....runtime.values import type_of
from ..errors import located_error
from ..live.model_state import StateEntry
from . import number_builtins
from .constants import Constants
from .guards import TraceSizes
from .refusal import RESHAPES_STATE, TRY_EXPORT, WRITES_SHARED_ARRAY, UntraceableError
from .shared_arrays import SharedArray, shares_an_array
from .stand_ins import TensorSlot, TracedMemory, new_stand_in, stand_in_slot
from .state_reads import StateReads
from .torch_private import (
    SET_DATA,
    function_modes_off,
    has_own_rules,
    modes_off,
)


class TracedValues:
    """The part of a recorder that maps the model's values to the program's. `locate` gives each op's location."""

    def __init__(
        self, builder: ProgramBuilder, state: Sequence[StateEntry], locate: Callable[[], LocationAttr]
    ) -> None:
        super().__init__()
        self.builder = builder
        self.locate = locate
        self.reads = StateReads(builder, state)
        self.refusal: ScopeIRError | None = None
        """The first one, kept because the model may catch it."""
        self.stand_ins: list[weakref.ref[torch.Tensor]] = []
        self.reassigned: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """For each input or real tensor whose `.data` was assigned: its old memory, and the tensor."""
        self.sizes = TraceSizes(self._source_line, self.refuse, self._check_when_run)
        self.memories: dict[SSAValue, TracedMemory] = {}
        self.returned_numbers: dict[SSAValue, Any] = {}
        self._size_values = SizeValues(self._emit_size_op)
        self._has_symbols = False
        self._shared_arrays: list[SharedArray] = []
        self._input_slots: set[TensorSlot] = set()
        self._constants = Constants()
        self._position = 0
        self._geometry_ids: dict[TensorMeta, int] = {}
        self._plain_slots: dict[int, tuple[torch.Tensor, TensorSlot]] = {}
        self._storages: dict[int, TracedMemory] = {}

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
            return self._symbolic_number(sizes, value)
        self.check_tensor(example)
        geometry = TensorMeta.of(example)
        if sizes is not None and sizes != geometry.shape:
            geometry = geometry.with_shape(sizes)
            self._note_symbols(value, geometry)
        slot = self._new_slot(value, geometry, self._memory_of(example))
        self._input_slots.add(slot)
        return self._new_tensor(slot)

    def slot_of(self, tensor: torch.Tensor) -> TensorSlot:
        if (slot := stand_in_slot(tensor)) is not None:
            if slot.recorder is not self:
                self.refuse("forward uses a tensor that is left over from another trace", is_final=True)
            return slot
        known = self._plain_slots.get(id(tensor))
        if known is None:
            with function_modes_off():
                self.check_tensor(tensor)
                if not self.reads.is_state(tensor):
                    self.reads.globals.append(tensor)
                    self._watch_shared_array(tensor, tensor, self._memory_of(tensor))
                return self.adopt(tensor, self.reads.read(tensor))
        return known[1]

    def adopt(self, tensor: torch.Tensor, value: SSAValue) -> TensorSlot:
        """From now on, a real tensor stands for `value`."""
        slot = self._new_slot(value, TensorMeta.of(tensor), self._memory_of(tensor))
        self._plain_slots[id(tensor)] = (tensor, slot)
        return slot

    def literal(self, value: SSAValue) -> torch.Tensor | None:
        """The tensor that a read of state gives, if forward made it from Python data."""
        return self._constants.values.get(value)

    def has_used(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._plain_slots

    def is_setting(self, tensor: torch.Tensor) -> bool:
        """Whether a subclass answers `aten.item` of this tensor, because it is a fixed part of the model."""
        return False

    def object_operand(self, value: Any) -> SSAValue:
        """The operand for an argument that is neither a tensor nor a constant. Subclasses may allow some."""
        if context_of(value) is self.sizes:
            number = unwrap(value)
            if type(number) is Expr:
                operand = self._size_values.value_of(number)
            else:
                operand = self._emit_size_op("sym.constant", [number], type_of(number))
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
            old = self._new_tensor(self._new_slot(slot.value, slot.geometry, slot.memory))
            self.reassigned.setdefault(id(tensor), (old, tensor))
        slot.value = new.value
        self._change(tensor, slot, new.geometry, new.memory)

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
        self._shared_arrays.append(SharedArray(shared, as_read, memory, self._position, self.locate()))
        return shared

    def refuse_reshaped_state(self) -> NoReturn:
        self.refuse(RESHAPES_STATE, is_final=True)

    def _note_symbols(self, value: SSAValue, geometry: TensorMeta | None = None) -> None:
        if geometry is not None:
            self._size_values.note_tensor(value, geometry.shape)
        if not self._has_symbols:
            self._has_symbols = True
            number_builtins.install_for(self)

    def _symbolic_number(self, number: Any, value: SSAValue) -> Any:
        self._size_values.note_number(value, number)
        self._note_symbols(value)
        return self.sizes.wrap(number)

    def _emit_size_op(self, kind: str, args: Sequence[Any], result_type: Attribute) -> SSAValue:
        self.builder.location = self.locate()
        return self.builder.call(op_class(kind), args, {}, [result_type]).results[0]

    def _check_when_run(self, condition: Expr, message: str) -> None:
        arguments = self._size_values.value_of(condition), message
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
                self.refuse(
                    WRITES_SHARED_ARRAY,
                    is_final=True,
                    at=shared.location,
                )

    def _change(
        self, tensor: torch.Tensor, slot: TensorSlot, geometry: TensorMeta, memory: TracedMemory
    ) -> None:
        if geometry != slot.geometry:
            for size in slot.geometry.shape:  # It may be the only tensor that has them.
                self._size_values.value_of(size)
            slot.geometry, slot.geometry_id = geometry, self.geometry_id(geometry)
            if stand_in_slot(tensor) is not None:
                with modes_off():
                    SET_DATA(tensor, new_stand_in(slot, self.sizes))
        slot.memory = memory

    def geometry_id(self, geometry: TensorMeta) -> int:
        return self._geometry_ids.setdefault(geometry, len(self._geometry_ids))

    def _new_slot(self, value: SSAValue, geometry: TensorMeta, memory: TracedMemory) -> TensorSlot:
        self.memories[value] = memory
        return TensorSlot(self, value, geometry, self.geometry_id(geometry), memory)

    def _memory_of(self, tensor: torch.Tensor) -> TracedMemory:
        return self._storages.setdefault(storage_id(tensor), TracedMemory())

    def _new_tensor(self, slot: TensorSlot) -> torch.Tensor:
        tensor = new_stand_in(slot, self.sizes if self._has_symbols else None)
        self.stand_ins.append(weakref.ref(tensor))
        return tensor

    def close(self) -> None:
        for table in (self._plain_slots, self.reassigned, self._shared_arrays):
            table.clear()
        number_builtins.uninstall_for(self)
        self.sizes.close()
