"""The `mge` dialect: MegEngine's operators under MegEngine's names, with their sizes as parameters."""

from xdsl.ir import Dialect

from .ops import OP_CLASSES
from .types import QUANTIZED_TYPES

MGE = Dialect("mge", list(OP_CLASSES.values()), list(QUANTIZED_TYPES.values()))
