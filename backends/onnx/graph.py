"""The ONNX graph while it is built, and the builder that translations use."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, TypeVar

from xdsl.ir import Operation

from ...core.sizes import Expr, Facts
from ...core.weights import Weight
from .kernels import ELEMENT_TYPES, Unsupported, operator_of

T = TypeVar("T")
HALVES = ("float16", "bfloat16")
LAST = 2**63 - 1
"""As the end of a slice: all the rest."""


def _binary(op_type: str, is_reflected: bool = False) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.graph.node(op_type, *((other, self) if is_reflected else (self, other)))


class Value:
    """A tensor of the graph; a Python number of the program is one without dimensions.

    Arithmetic, `<`, `&`, `|` and `~` add nodes. `//` and `%` are for integers, and round as Python does.
    """

    __slots__ = ("dtype", "graph", "name", "number", "shape")

    def __init__(self, graph: GraphBuilder, dtype: str, shape: Any = None) -> None:
        self.graph = graph
        self.dtype = dtype
        self.shape: tuple[Any, ...] = shape
        """An int or a size expression for each dimension. Only an op's operands are certain to have one."""
        self.number: Any = None
        """For a Python number: its expression."""
        self.name = ""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__ = _binary("And"), _binary("Or")

    def __neg__(self) -> Value:
        return self.graph.Neg(self)

    def __invert__(self) -> Value:
        return self.graph.Not(self)

    def __floordiv__(self, other: Any) -> Value:
        graph, quotient = self.graph, self / other  # Div rounds towards zero.
        if graph.proves("ge", self, 0) and graph.proves("ge", other, 0):
            return quotient
        return quotient - ~graph.Equal(quotient * other + self % other, self)

    def __rfloordiv__(self, other: Any) -> Value:
        return self.graph.cast(other, self.dtype) // self

    def __bool__(self) -> bool:
        raise Unsupported("an argument must be a constant, but is computed")

    __index__ = __float__ = __bool__


@dataclass(slots=True, eq=False)
class Node:
    op_type: str
    inputs: list[Any]
    outputs: list[Value]
    attributes: dict[str, Any]
    op: Operation | None
    """The op of the program that it stems from."""
    domain: str = ""
    check: str | None = None
    """For a node that is there to fail: what it requires."""
    name: str = ""


@dataclass(eq=False)
class Body:
    """The whole graph, or a branch or a loop in it."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    checks: list[Value] = field(default_factory=list)


class GraphBuilder:
    """`onnx.Relu(x)`, or `onnx.node("Relu", x)`, adds a node and returns its result. Keywords are attributes.

    An input may be a value, None, a number, or a list of sizes. Inputs that ONNX wants of one dtype get that
    of the first value among them, and where ONNX Runtime has no kernel for it, the node runs in a wider one.
    """

    def __init__(self, opset: int, facts: Facts) -> None:
        self.opset = opset
        self.body = Body()
        self.constants: dict[Value, Any] = {}
        self.weights: dict[Value, Weight] = {}
        self.op: Any = None
        """The op that is being translated."""
        self.dtype = ""
        """That of its first result."""
        self.shape: tuple[Any, ...] = ()
        self._facts = facts
        self._constants: dict[tuple[str, str], Value] = {}
        self._shared: ChainMap[Hashable, Any] = ChainMap()

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(f"the ONNX builder has no '{op_type}'")
        return partial(self.node, op_type)

    def node(
        self, op_type: str, /, *inputs: Any, outputs: int = 1, domain: str = "", **attributes: Any
    ) -> Any:
        """With several `outputs`, a list. A node of another `domain` gives the dtype of the op's result."""
        values = [self.vector(item) if type(item) in (list, tuple) else item for item in inputs]
        while values and values[-1] is None:
            values.pop()
        if domain:
            values = [item if item is None else self.tensor(item) for item in values]
            results = self.append(op_type, values, [self.dtype] * outputs, attributes, domain)
            return results[0] if outputs == 1 else results
        operator = operator_of(op_type, self.opset)
        variables = operator.inputs + operator.inputs[-1:] * (len(values) - len(operator.inputs))
        bound: dict[str, str] = {}
        for variable, item in zip(variables, values):
            if type(item) is Value:
                bound.setdefault(variable, item.dtype)
        main = bound.setdefault(operator.main, self.dtype)
        kernel = operator.kernel_dtype(main) if values else main
        for index, (variable, item) in enumerate(zip(variables, values)):
            if item is not None:
                dtype = bound.get(variable) or (main if main in operator.dtypes[variable] else "int64")
                is_widened = variable == operator.main or (dtype == main and "float" in dtype)
                values[index] = self.cast(self.cast(item, dtype), kernel if is_widened else dtype)
        dtypes = []
        for variable in (operator.outputs + operator.outputs[-1:] * outputs)[:outputs]:
            allowed = operator.dtypes[variable]
            dtypes.append(allowed[0] if len(allowed) == 1 else kernel)
        if (code := attributes.get("to", attributes.get("dtype"))) is not None:
            dtypes = [next(name for name, known in ELEMENT_TYPES.items() if known == code)]
        results = self.append(op_type, values, dtypes, attributes)
        if kernel != main and operator.outputs[0] == operator.main:
            results[0] = self.cast(results[0], main)
        return results[0] if outputs == 1 else results

    def append(
        self,
        op_type: str,
        inputs: list[Any],
        dtypes: Sequence[str],
        attributes: dict[str, Any],
        domain: str = "",
    ) -> list[Value]:
        """A node exactly as given."""
        for name, value in attributes.items():
            if type(value) is Value or (type(value) is list and Value in map(type, value)):
                raise Unsupported(f"the {name} of {op_type} must be constant")
        results = [Value(self, dtype) for dtype in dtypes]
        self.body.nodes.append(Node(op_type, inputs, results, attributes, self.op, domain))
        return list(results)

    def constant(self, data: Any, dtype: str) -> Value:
        """Of a number, or of nested lists of them."""
        key = repr(data), dtype
        if key not in self._constants:
            shape = None if isinstance(data, list) else ()
            self._constants[key] = value = Value(self, self.checked(dtype), shape)
            self.constants[value] = data
        return self._constants[key]

    def checked(self, dtype: str) -> str:
        if dtype not in ELEMENT_TYPES:
            raise Unsupported(f"ONNX Runtime does not compute on {dtype}")
        if dtype.startswith("float8") and self.opset < 19:
            raise Unsupported(f"{dtype} needs opset 19")
        return dtype

    def cast(self, value: Any, dtype: str) -> Value:
        """A number becomes a constant."""
        if type(value) is not Value:
            if type(value) is complex:
                raise Unsupported("ONNX Runtime does not compute on complex numbers")
            return self.constant(value, dtype)
        if value.dtype == dtype:
            return value
        attributes = {"to": ELEMENT_TYPES[self.checked(dtype)]}
        source = value
        if dtype.startswith("float8"):
            attributes["saturate"] = dtype == "float8_e4m3fn"
        if dtype == "float8_e5m2":  # ONNX Runtime makes a NaN of a number that only just overflows.
            source = self.cast(value, "float32")
            source = self.Where(self.Abs(source) >= 61440, source * inf, source)
        (result,) = self.append("Cast", [source], [dtype], attributes)
        result.shape = value.shape
        return result

    def tensor(self, value: Any) -> Value:
        """A number becomes a constant, as `torch.tensor` would make it."""
        dtypes = {bool: "bool", int: "int64"}
        return value if type(value) is Value else self.cast(value, dtypes.get(type(value), "float32"))

    def precise(self, value: Value) -> Value:
        """torch keeps the intermediates of an op on 16-bit floats in float32."""
        return self.cast(value, "float32") if value.dtype in HALVES else value

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Made once, for all later ops that can see it."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def size(self, tensor: Value, dim: int) -> Any:
        """An int, or a value."""
        size = tensor.shape[dim]
        return self.shared(size, lambda: self.read_size(tensor, dim)) if type(size) is Expr else size

    def read_size(self, tensor: Value, dim: int) -> Value:
        """From the tensor itself, whatever is known of it."""
        dim %= tensor.rank
        vector = self.shared((tensor, dim), lambda: self.Shape(tensor, start=dim, end=dim + 1))
        size = self.shared(("scalar", vector), lambda: self.Squeeze(vector))
        size.shape, size.number = (), tensor.shape[dim]
        self._shared["vector", size] = vector
        return size

    def sizes(self, tensor: Value) -> list[Any]:
        return [self.size(tensor, dim) for dim in range(tensor.rank)]

    def vector(self, sizes: Sequence[Any]) -> Value:
        """Ints and values without dimensions, as one tensor of int64."""
        if Value not in map(type, sizes):
            return self.constant(list(sizes), "int64")
        if len(sizes) == 1:
            return self.shared(("vector", sizes[0]), lambda: self.Reshape(self.cast(sizes[0], "int64"), [1]))
        return self.shared(("vector", *sizes), lambda: self.Concat(*([size] for size in sizes), axis=0))

    def proves(self, relation: str, a: Any, b: Any) -> bool:
        """Such as `proves("gt", size, 0)`: whether that holds in every call."""
        a, b = (number.number if type(number) is Value else number for number in (a, b))
        return a is not None and b is not None and self._facts.proves(relation, a, b)

    def reshape(self, tensor: Value, sizes: Sequence[Any]) -> Value:
        if all(type(size) is int and size != 0 for size in sizes):
            return self.Reshape(tensor, sizes)
        return self.Reshape(tensor, sizes, allowzero=1)

    def slice(self, tensor: Value, dim: int, start: Any, end: Any = LAST, step: Any = 1) -> Value:
        return self.Slice(tensor, [start], [end], [dim], None if step == 1 else [step])

    def pad(
        self, tensor: Value, rank: int, amounts: list[Any], value: Any = None, mode: str = "constant"
    ) -> Value:
        """The amounts before, then after, the last dimensions. ONNX Runtime's optimizer overlooks Pad's `axes`."""
        count = len(amounts) // 2
        others = [0] * (rank - count)
        return self.Pad(tensor, [*others, *amounts[:count], *others, *amounts[count:]], value, mode=mode)

    def permute(self, tensor: Value, dims: Sequence[int]) -> Value:
        return tensor if list(dims) == sorted(dims) else self.Transpose(tensor, perm=list(dims))

    def full(self, sizes: Any, value: Any, dtype: str) -> Value:
        scalar = self.cast(value, dtype)
        return scalar if sizes == [] else self.Expand(scalar, sizes)

    def arange(self, count: Any) -> Value:
        return self.Range(0, self.cast(count, "int64"), 1)

    def is_used(self, index: int) -> bool:
        """Whether anything reads this result of the op."""
        return self.op.results[index].first_use is not None

    def require(self, condition: Any, message: str) -> None:
        """ONNX cannot assert, so this reads past the end of a constant unless the condition holds."""
        if condition is not True:
            position = self.cast(self.Not(self.cast(condition, "bool")), "int64")
            self.body.checks.append(self.Gather([1], position))
            self.body.nodes[-1].check = message

    @contextmanager
    def inside(self, body: Body) -> Iterator[None]:
        outer = self.body, self._shared, self.op
        self.body, self._shared = body, self._shared.new_child()
        try:
            yield
        finally:
            self.body, self._shared, self.op = outer

    def subgraph(self, inputs: Sequence[Value], build: Callable[..., Sequence[Value]]) -> Body:
        body = Body(list(inputs))
        with self.inside(body):
            self.finish(build(*inputs))
        return body

    def loop(
        self, count: Any, starts: Any, initial: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        """`step` takes the index, the flag and the carried values; it gives the next flag and values, and rows."""
        carried = [Value(self, value.dtype, value.shape and (None,) * value.rank) for value in initial]
        body = self.subgraph([Value(self, "int64", ()), Value(self, "bool", ()), *carried], step)
        inputs = [None if count is None else self.tensor(count), self.tensor(starts), *initial]
        return self.append("Loop", inputs, [value.dtype for value in body.outputs[1:]], {"body": body})

    def finish(self, outputs: Sequence[Value]) -> None:
        """Each output gets a node of its own. The first depends on the checks, so that no optimizer drops them."""
        body = self.body
        unclaimed = {value for node in body.nodes for value in node.outputs}
        for value in outputs:
            result = value
            if body.checks and not body.outputs:
                one = self.Min(*body.checks)
                result = self.Reshape(value, self.Shape(value) * one, allowzero=1)
            elif value not in unclaimed:
                (result,) = self.append("Identity", [value], [value.dtype], {})
            unclaimed.discard(value)
            result.shape = value.shape
            body.outputs.append(result)
