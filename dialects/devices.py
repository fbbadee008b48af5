"""The device of each value. Types do not hold it, so it follows from the inputs, the state and the ops."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..core.xdsl_private import block_ops, operands_of
from .aten.ops import AtenOp
from .model.control_flow import RegionOp, yielded
from .model.declarations import GetOp, params_of
from .model.signature import read_signature
from .structure import entry_function


def devices_of(module: ModuleOp) -> dict[SSAValue, str]:
    """The values that are not on the CPU, with their devices."""
    function = entry_function(module)
    params = params_of(module)
    inputs = zip(function.args, read_signature(function).inputs)
    devices: dict[SSAValue, str] = {
        v: each.placement.device for v, each in inputs if each.placement.device != "cpu"
    }

    def copy_devices(targets: tuple[SSAValue, ...], sources: tuple[SSAValue, ...]) -> None:
        devices.update(
            {target: devices[source] for target, source in zip(targets, sources) if source in devices}
        )

    def device_of(op: Operation) -> str:
        if isinstance(op, GetOp):
            param = params[op.symbol]
            return params[param.tied_to or param.symbol].placement.device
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

    visit(block_ops(function.body.block))
    return devices
