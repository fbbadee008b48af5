"""The ops and values of a program, as a pass that is a plain function sees them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.ir import SSAValue

from ..analysis.manager import Analyses
from ..core.errors import ScopeIRError
from ..core.node import Node
from ..core.sizes import Size
from ..core.xdsl_private import SSA_VALUES, defining_op, operands_of, users_of
from ..dialects.aten.ops import AtenOp
from ..dialects.aten.traits import is_elementwise
from ..dialects.effects import effects_of
from ..dialects.structure import is_computing
from ..dialects.types import info_of, tensor_info
from .staging import Stage
from .state import torch_values

if TYPE_CHECKING:
    import torch

_CONVOLUTIONS = {
    *(f"aten.conv{form}{rank}d" for form in ("", "_transpose") for rank in (1, 2, 3)),
    *(f"aten.conv{rank}d.padding" for rank in (1, 2, 3)),
    *("aten.conv_transpose2d.input", "aten.conv_transpose3d.input", "aten.convolution", "aten._convolution"),
}
_PRODUCTS = {
    "aten.linear": ("input", "weight", "bias"),
    "aten.addmm": ("mat1", "mat2", "self"),
    "aten.mm": ("self", "mat2", ""),
    "aten.matmul": ("self", "other", ""),
}


class Graph:
    """The part of an editor that its nodes, values and matches know."""

    def __init__(self, analyses: Analyses) -> None:
        self.analyses = analyses
        self.stage = Stage(analyses)
        self._values: dict[SSAValue, Value] = {}

    def wrap(self, item: Any) -> Any:
        """The Value of an xDSL value, or of each in a list, tuple or dict."""
        if type(item) not in SSA_VALUES:
            return mapped(item, self.wrap)
        if (value := self._values.get(item)) is None:
            value = self._values[item] = Value(item, self)
        return value

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    def again(self, node: Node, /, **changes: Any) -> Any: ...

    def replace(self, old: Any, new: Any, *, origins: Any = ()) -> None: ...


def mapped(item: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(item, dict):
        return {key: function(value) for key, value in item.items()}
    if not isinstance(item, (list, tuple)):
        return item
    items = map(function, item)
    return type(item)(*items) if hasattr(item, "_fields") else type(item)(items)


class Value:
    """A tensor or a number that the program computes. Calling PyTorch on it builds ops, and gives Values.

    As with tensors, `==` builds a comparison; use `is` to tell whether two are the same.
    """

    def __init__(self, ssa: SSAValue, graph: Graph) -> None:
        self._ssa = ssa
        self._graph = graph
        self._info = tensor_info(ssa.type)
        self.replacement: Value | None = None

    @property
    def ssa(self) -> SSAValue:
        """The xDSL value; once that has been replaced, its replacement."""
        value = self
        while value.replacement is not None:
            value = value.replacement
        return value._ssa

    @property
    def is_tensor(self) -> bool:
        return self._info is not None

    @property
    def shape(self) -> tuple[Size, ...]:
        """A dynamic size is an expression, such as `past + seq`, which can be computed with and passed to ops."""
        shape: Any = (self._info or info_of(self._ssa)).shape
        return self._graph.analyses.sizes.shape(self.ssa) if None in shape else shape

    @property
    def ndim(self) -> int:
        return len((self._info or info_of(self._ssa)).shape)

    @property
    def dtype(self) -> torch.dtype:
        return torch_values().TORCH_DTYPES[(self._info or info_of(self._ssa)).dtype]

    @property
    def device(self) -> str:
        return self._graph.analyses.devices.get(self.ssa, "cpu")

    @property
    def producer(self) -> GraphNode | None:
        """None for an input or a weight."""
        op = defining_op(self.ssa)
        return GraphNode(op, graph=self._graph) if op is not None and is_computing(op) else None

    @property
    def users(self) -> list[GraphNode]:
        """Each op of the program that reads it, once; `func.return` too."""
        ops = dict.fromkeys(users_of([self.ssa]))
        return [GraphNode(op, graph=self._graph) for op in ops if self._graph.stage.is_live(op)]

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [*args, *(kwargs or {}).values()]
        given += [item for group in given if isinstance(group, list | tuple) for item in group]
        graph = next(item._graph for item in given if isinstance(item, Value))
        return graph.call(function, *args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        import torch

        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(f"neither a Value nor a tensor has the attribute '{name}'")
        member = getattr(torch.Tensor, name)
        if not callable(member):
            return self._graph.call(member.__get__, self)
        return lambda *args, **kwargs: self._graph.call(member, self, *args, **kwargs)

    def __bool__(self) -> bool:
        raise ScopeIRError(
            "a Value has no data while a pass runs; compare it with `is`, or read editor.weight(value)"
        )

    def __getitem__(self, index: Any) -> Any:
        items = index if isinstance(index, tuple) else (index,)
        # A slice would hide the sizes in its bounds from the tracer.
        plain = [{"bounds": (i.start, i.stop, i.step)} if isinstance(i, slice) else i for i in items]
        return self._graph.call(_indexed, self, ["..." if item is ... else item for item in plain])

    def __iter__(self) -> Any:
        return iter(self.unbind())

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<scopeir.Value {self._ssa.type}>"

    if TYPE_CHECKING:
        __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = __or__ = __invert__ = Any


def _indexed(tensor: Any, items: list[Any]) -> Any:
    return tensor[
        tuple(slice(*i["bounds"]) if type(i) is dict else ... if type(i) is str else i for i in items)
    ]


def _forwarded(name: str) -> Callable[..., Any]:
    def apply(operand: Any, *others: Any) -> Any:
        return getattr(operand, name)(*others)

    return lambda self, *others: self._graph.call(apply, self, *others)


_ARITHMETIC = (*("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"), *("and", "or", "xor"))
_OTHER_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert")
for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_OPERATORS):
    setattr(Value, f"__{_name}__", _forwarded(f"__{_name}__"))


class Affine(NamedTuple):
    """The operands of a linear layer or a convolution, whichever op spells it."""

    node: GraphNode
    input: Value
    weight: Value
    bias: Value | None
    output_dim: int
    """The dimension of `weight` with the output channels. If it is 1, they are those of one group."""
    groups: int = 1

    def with_weights(self, weight: Value, bias: Value | None) -> Value:
        """Build the same layer on the same input, with these weights."""
        graph, kind = self.node.graph, self.node.kind
        if kind == "aten.linear" or kind in _CONVOLUTIONS:
            return graph.again(self.node, weight=weight, bias=bias)
        if bias is None:
            return graph.call("aten.mm" if kind == "aten.addmm" else kind, self.input, weight)
        if self.input.ndim == 2:
            return graph.call("aten.addmm", bias, self.input, weight)
        return graph.call("aten.linear", self.input, weight.permute(1, 0), bias)


@dataclass(frozen=True, repr=False)
class GraphNode(Node):
    """A Node that also knows its operands and results."""

    graph: Graph = field(compare=False, kw_only=True)

    @property
    def args(self) -> dict[str, Any]:
        """Every argument by its schema's name, defaults too: Values, Python constants and lists of them."""
        return self.op.binding.arguments(self.operands) if isinstance(self.op, AtenOp) else {}

    @property
    def operands(self) -> list[Value]:
        return list(map(self.graph.wrap, operands_of(self.op)))

    @property
    def results(self) -> list[Value]:
        return list(map(self.graph.wrap, self.op.results))

    @property
    def result(self) -> Value:
        """The first result."""
        return self.graph.wrap(self.op.results[0])

    @property
    def affine(self) -> Affine | None:
        """For `linear`, a convolution, or a product with a matrix, before or after `decompose`."""
        kind = self.op.name
        if kind not in _CONVOLUTIONS and kind not in _PRODUCTS:
            return None
        args = self.args
        if kind in _CONVOLUTIONS:
            output_dim = int("transpose" in kind or args.get("transposed") is True)
            return Affine(self, args["input"], args["weight"], args["bias"], output_dim, args["groups"])
        x, weight, bias = map(args.get, _PRODUCTS[kind])
        is_plain = (
            weight is not None and weight.ndim == 2 and args.get("alpha", 1) == args.get("beta", 1) == 1
        )
        return Affine(self, x, weight, bias, int(kind != "aten.linear")) if is_plain else None  # pyright: ignore

    @property
    def is_pure(self) -> bool:
        """It writes nothing, draws no random numbers and checks nothing."""
        return effects_of(self.op).is_pure

    @property
    def is_view(self) -> bool:
        """A result may share memory with an operand."""
        return bool(effects_of(self.op).aliases)

    @property
    def is_elementwise(self) -> bool:
        return isinstance(self.op, AtenOp) and is_elementwise(self.op.schema)
