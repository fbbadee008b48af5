"""MegEngine's Python API, for tracing: a model runs once this path replaces `megengine` in its imports.

The reader of .mge files is `reader`. Importing either imports no torch; computing a value does.
"""

from . import functional, hub, jit, module, quantization
from .tensor import Parameter, Tensor
from .tracing.unsupported import refuse_missing

tensor = Tensor

__all__ = ["Parameter", "Tensor", "functional", "hub", "jit", "module", "quantization", "tensor"]
__getattr__ = refuse_missing(globals())
