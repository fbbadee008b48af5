"""The `model` dialect: parameters, scopes, control flow and the call signature."""

from xdsl.ir import Dialect

from .control_flow import AutocastOp, CondOp, MapOp, ScanOp, WhileLoopOp, YieldOp
from .declarations import GetOp, ParamOp, ScopeOp

MODEL = Dialect(
    "model", [ScopeOp, ParamOp, GetOp, CondOp, WhileLoopOp, ScanOp, MapOp, AutocastOp, YieldOp], []
)
