from dataclasses import dataclass

from xdsl.passes import ModulePass

from .infrastructure.pipeline import Pipeline, parse_pipeline


@dataclass(frozen=True)
class Inference(Pipeline):
    """Prepares a program to be run with fixed weights.

    Runs `functionalize`, `decompose`, `fold-views`, `cse`, `dce`, `fold-constants`, `fuse-batch-norm` and
    `name-scopes`. With `decompose=false`, composite ops such as attention stay whole, which torch runs faster.
    Weights that it changes get new names, so the `state_dict` may differ from the model's. It does not switch a
    model to eval mode: capture it in that mode.
    """

    name = "inference"

    decompose: bool = True

    def steps(self) -> list[ModulePass]:
        lowering = "functionalize,decompose" if self.decompose else "functionalize"
        return parse_pipeline(f"{lowering},fold-views,cse,dce,fold-constants,fuse-batch-norm,name-scopes")
