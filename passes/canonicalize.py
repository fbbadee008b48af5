from dataclasses import dataclass

from xdsl.passes import ModulePass

from .infrastructure.pipeline import Pipeline, parse_pipeline


@dataclass(frozen=True)
class Canonicalize(Pipeline):
    """Runs `fold-views` and `dce`, under the name that mlir-opt has for such a clean-up."""

    name = "canonicalize"

    def steps(self) -> list[ModulePass]:
        return parse_pipeline("fold-views,dce")
