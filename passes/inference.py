from dataclasses import dataclass

from xdsl.passes import ModulePass

from .infrastructure.pipeline import Pipeline, parse_pipeline


@dataclass(frozen=True)
class Inference(Pipeline):
    """Prepares a program to be run with fixed weights, by removing work only.

    Runs `fold-views`, `cse`, `dce`, `fold-constants`, `fuse-batch-norm` and `name-scopes`. Given `decompose`, true
    or false, it runs `functionalize` first; if true, `decompose` too. Both can slow torch down. Changed weights get
    new names. Capture the model in eval mode.
    """

    name = "inference"

    decompose: bool | None = None

    def steps(self) -> list[ModulePass]:
        lowering = {None: "", False: "functionalize,", True: "functionalize,decompose,"}[self.decompose]
        return parse_pipeline(f"{lowering}fold-views,cse,dce,fold-constants,fuse-batch-norm,name-scopes")
