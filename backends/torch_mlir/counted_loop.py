"""The loop that a scan or a map becomes on its way to the `torch` dialect. No file holds it."""

from ...dialects.model.control_flow import RegionOp, yielded
from ...dialects.types import INT


class CountedLoopOp(RegionOp):
    """Runs as often as its first operand says. Its region takes the round's index and carries the other operands."""

    name = "model.loop"

    def verify_values(self) -> None:
        (body,) = self.blocks
        self.check_types("operands", self.operand_types, [INT, *self.result_types])
        self.check_types("region arguments", body.arg_types, [INT, *self.result_types])
        self.check_types("yielded values", [value.type for value in yielded(body)], self.result_types)
