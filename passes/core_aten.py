from dataclasses import dataclass

from xdsl.passes import ModulePass

from .decompose import Decompose, op_names
from .infrastructure.pipeline import Pipeline
from .infrastructure.registry import own_pass


@dataclass(frozen=True)
class CoreAten(Pipeline):
    """Lowers to named, functional, contiguous Core ATen, or lists the ops that stand in the way.

    Runs `decompose{checked=true}`, which functionalizes first, then `make-contiguous`, `name-scopes`
    and `verify-core-aten`. `keep` names ops to leave whole, as for `decompose`; the final check allows them.
    """

    name = "core-aten"

    keep: tuple[str, ...] = ()

    def steps(self) -> list[ModulePass]:
        allowed = op_names(self.keep)
        checks = own_pass("verify-core-aten", allow=allowed)
        return [
            Decompose(allowed, checked=True),
            own_pass("make-contiguous"),
            own_pass("name-scopes"),
            checks,
        ]
