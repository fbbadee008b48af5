"""scopeir lowers PyTorch and MegEngine models to MLIR in which every op keeps its layer's name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.exporting import compile, compile_with_iree, export
    from .api.loading import load, parse
    from .api.megengine import from_megengine
    from .api.program import Node, Program
    from .api.pytorch import from_torch
    from .api.replace_module import ReplaceModule
    from .api.transformers import from_transformers
    from .api.verifiers import ATenDialectVerifier, Verifier
    from .core.errors import ScopeIRError, ScopeIRWarning
    from .dialects.aten.ops import AtenOp, create_op
    from .dialects.context import register_dialect
    from .dialects.types import tensor_type
    from .passes.decompose import Decompose
    from .passes.infrastructure.contracts import SpecViolationError
    from .passes.partition import Partition
    from .passes.replace import Replace
    from .reports.compare import Comparison, compare
    from .reports.diff import Diff, diff
    from .reports.dump import model_info
    from .reports.extraction import extract, extract_test
    from .reports.gradients import GradientFlow, gradient_flow
    from .reports.intermediates import intermediate_values
    from .reports.nonfinite import NonfiniteNode, find_nonfinite
    from .reports.profile import Profile, profile
    from .reports.sensitivity import Sensitivity, sensitivity
    from .rewriting.editor import Editor
    from .rewriting.graph import Affine, GraphNode, Value
    from .rewriting.patterns.match import Match

__version__ = "0.2.0"

# Names load on first use, so that the command-line tools start without torch.
_HOMES = {
    "ATenDialectVerifier": ".api.verifiers",
    "Affine": ".rewriting.graph",
    "AtenOp": ".dialects.aten.ops",
    "Comparison": ".reports.compare",
    "Decompose": ".passes.decompose",
    "Diff": ".reports.diff",
    "Editor": ".rewriting.editor",
    "GraphNode": ".rewriting.graph",
    "Match": ".rewriting.patterns.match",
    "GradientFlow": ".reports.gradients",
    "Node": ".api.program",
    "NonfiniteNode": ".reports.nonfinite",
    "Partition": ".passes.partition",
    "Profile": ".reports.profile",
    "Program": ".api.program",
    "Replace": ".passes.replace",
    "ReplaceModule": ".api.replace_module",
    "ScopeIRError": ".core.errors",
    "ScopeIRWarning": ".core.errors",
    "Sensitivity": ".reports.sensitivity",
    "SpecViolationError": ".passes.infrastructure.contracts",
    "Value": ".rewriting.graph",
    "Verifier": ".api.verifiers",
    "compare": ".reports.compare",
    "compile": ".api.exporting",
    "compile_with_iree": ".api.exporting",
    "create_op": ".dialects.aten.ops",
    "diff": ".reports.diff",
    "export": ".api.exporting",
    "extract": ".reports.extraction",
    "extract_test": ".reports.extraction",
    "find_nonfinite": ".reports.nonfinite",
    "from_megengine": ".api.megengine",
    "from_torch": ".api.pytorch",
    "from_transformers": ".api.transformers",
    "gradient_flow": ".reports.gradients",
    "intermediate_values": ".reports.intermediates",
    "load": ".api.loading",
    "model_info": ".reports.dump",
    "parse": ".api.loading",
    "profile": ".reports.profile",
    "register_dialect": ".dialects.context",
    "sensitivity": ".reports.sensitivity",
    "tensor_type": ".dialects.types",
}

__all__ = sorted(_HOMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
