from dataclasses import dataclass

from xdsl.passes import ModulePass

from .infrastructure.pipeline import Pipeline, parse_pipeline


@dataclass(frozen=True)
class Inference(Pipeline):
    """Prepares a program to be run with fixed weights, by removing work only.

    Runs `fold-views`, `cse`, `dce`, `fold-constants`, `fuse-batch-norm` and `name-scopes`. `decompose` first lowers
    to Core ATen, which torch runs more slowly. Changed weights get new names. Capture the model in eval mode.
    """

    name = "inference"

    decompose: bool = False

    def steps(self) -> list[ModulePass]:
        lowering = "functionalize,decompose," if self.decompose else ""
        return parse_pipeline(f"{lowering}fold-views,cse,dce,fold-constants,fuse-batch-norm,name-scopes")
