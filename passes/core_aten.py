from dataclasses import dataclass

from xdsl.passes import ModulePass

from .decompose import Decompose
from .name_scopes import NameScopes
from .pipeline import Pipeline
from .registry import PassRegistry


@dataclass(frozen=True)
class CoreAten(Pipeline):
    """Lowers to named, functional, contiguous Core ATen, or says which ops stand in the way.

    `keep` names ops to leave whole, as for `decompose`; the final check allows them.
    """

    name = "core-aten"

    keep: tuple[str, ...] = ()

    def steps(self) -> list[ModulePass]:
        find = PassRegistry().find
        return [
            Decompose(self.keep),
            find("make-contiguous")(),
            find("dce")(),
            NameScopes(),
            find("verify-core-aten")(allow=self.keep),  # pyright: ignore
        ]
