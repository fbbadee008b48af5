"""`megengine.functional`. Each function makes the operators that MegEngine's would."""

# ruff: noqa: F401, F403
from ..tracing.unsupported import refuse_missing
from . import elemwise, math, nn, quantized, tensor, vision
from .elemwise import *
from .math import *
from .nn import *
from .tensor import *

__getattr__ = refuse_missing(globals())
