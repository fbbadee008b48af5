"""scopeir lowers PyTorch and MegEngine models to MLIR in which every op keeps its layer's name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.loading import load, parse
    from .api.megengine import from_megengine
    from .api.program import Node, Program
    from .api.pytorch import from_torch
    from .core.errors import ScopeIRError, ScopeIRWarning
    from .dialects.aten.ops import AtenOp, create_op
    from .dialects.types import tensor_type
    from .reports.dump import model_info

__version__ = "0.1.0"

# Names load on first use, so that the command-line tools start without torch.
_HOMES = {
    "AtenOp": ".dialects.aten.ops",
    "Node": ".api.program",
    "Program": ".api.program",
    "ScopeIRError": ".core.errors",
    "ScopeIRWarning": ".core.errors",
    "create_op": ".dialects.aten.ops",
    "from_megengine": ".api.megengine",
    "from_torch": ".api.pytorch",
    "load": ".api.loading",
    "model_info": ".reports.dump",
    "parse": ".api.loading",
    "tensor_type": ".dialects.types",
}

__all__ = [
    "AtenOp",
    "Node",
    "Program",
    "ScopeIRError",
    "ScopeIRWarning",
    "create_op",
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
