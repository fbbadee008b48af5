"""The device of each value. Types do not hold it, so it follows from the inputs, the state and the ops."""

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue

from ..core.xdsl_private import block_ops, nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.model.control_flow import RegionOp, yielded
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import functions_of

_CPU = StringAttr("cpu")


def devices_of(module: ModuleOp) -> dict[SSAValue, str]:
    """The values that are not on the CPU, with their devices."""
    is_asked = any(op.properties["device"] != _CPU for op in nested_ops(module) if "device" in op.properties)
    params = params_of(module) if is_asked else {}
    devices: dict[SSAValue, str] = {}
    state = {name: param.placement.device for name, param in params.items() if "device" in param.properties}

    def copy_devices(targets: tuple[SSAValue, ...], sources: tuple[SSAValue, ...]) -> None:
        devices.update(
            {target: devices[source] for target, source in zip(targets, sources) if source in devices}
        )

    def device_of(op: Operation) -> str:
        if isinstance(op, GetOp):
            return state.get(params[op.symbol].tied_to or op.symbol, "cpu") if state else "cpu"
        if isinstance(op, AtenOp) and (asked := op.binding.given.get("device")):
            return asked
        if not devices:
            return "cpu"
        operands = operands_of(op)
        if op.name in ("aten.to.other", "aten.type_as"):
            operands = operands[1:]
        elif op.name in ("aten.copy", "aten.copy_"):
            operands = operands[:1]
        return next((devices[operand] for operand in operands if operand in devices), "cpu")

    def visit(ops: list[Operation]) -> None:
        for op in ops:
            if isinstance(op, RegionOp):
                for block in op.blocks:
                    copy_devices(block.args, operands_of(op))
                    visit(block_ops(block))
                copy_devices(op.results, yielded(op.blocks[-1]))
            elif (device := device_of(op)) != "cpu":
                devices.update(dict.fromkeys(op.results, device))

    for function in functions_of(module):
        for value, declared in zip(function.args, read_signature(function).inputs):
            if declared.placement.device != "cpu":
                devices[value] = declared.placement.device
        visit(block_ops(function.body.block) if devices or is_asked else [])
    return devices
