"""scopeir lowers PyTorch and MegEngine models to MLIR in which every op keeps its layer's name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.exporting import compile_with_iree, export
    from .api.loading import load, parse
    from .api.megengine import from_megengine
    from .api.program import Node, Program
    from .api.pytorch import from_torch
    from .api.verifiers import ATenDialectVerifier, Verifier
    from .core.errors import ScopeIRError, ScopeIRWarning
    from .dialects.aten.ops import AtenOp, create_op
    from .dialects.types import tensor_type
    from .passes.contracts import SpecViolationError
    from .passes.decompose import Decompose
    from .reports.dump import model_info

__version__ = "0.1.0"

# Names load on first use, so that the command-line tools start without torch.
_HOMES = {
    "ATenDialectVerifier": ".api.verifiers",
    "AtenOp": ".dialects.aten.ops",
    "Decompose": ".passes.decompose",
    "Node": ".api.program",
    "Program": ".api.program",
    "ScopeIRError": ".core.errors",
    "ScopeIRWarning": ".core.errors",
    "SpecViolationError": ".passes.contracts",
    "Verifier": ".api.verifiers",
    "compile_with_iree": ".api.exporting",
    "create_op": ".dialects.aten.ops",
    "export": ".api.exporting",
    "from_megengine": ".api.megengine",
    "from_torch": ".api.pytorch",
    "load": ".api.loading",
    "model_info": ".reports.dump",
    "parse": ".api.loading",
    "tensor_type": ".dialects.types",
}

__all__ = [
    "ATenDialectVerifier",
    "AtenOp",
    "Decompose",
    "Node",
    "Program",
    "ScopeIRError",
    "ScopeIRWarning",
    "SpecViolationError",
    "Verifier",
    "compile_with_iree",
    "create_op",
    "export",
    "from_megengine",
    "from_torch",
    "load",
    "model_info",
    "parse",
    "tensor_type",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
