"""Writes a named graph as an ONNX file. The weights go from their own memory straight to the disk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, TypeProto, helper

from ... import __version__
from ...core.errors import file_error
from ...core.files import PathLike
from ...core.performance import Memo
from ...core.provenance import origins
from ...core.sizes import Expr
from ...core.weights import Weight
from ...runtime.values import TORCH_DTYPES
from ..values import dense_bytes, graph_and_weights
from .graph import Body, GraphBuilder, Node, Value
from .kernels import ELEMENT_TYPES, operator_of
from .naming import all_nodes

MAX_FILE_BYTES = 2**31 - 2**20
"""Just below what protobuf can read."""
_MAX_INLINE_BYTES = 1024
"""Shape inference reads small tensors, and cannot reach external ones."""
_ALIGNMENT = 65536
"""A runtime can map a tensor that starts at a multiple of this, on Windows too."""
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


def write_model(
    graph: GraphBuilder, path: PathLike, metadata: Mapping[str, str], external_data: bool | None = None
) -> None:
    """With `external_data`, which by default is only for a model that needs it, the weights go to `<path>.data`."""
    proto = _GraphWriter(graph).proto.SerializeToString()
    if external_data is not True:
        is_large = len(proto) + sum(weight.size + 512 for weight in graph.weights.values()) > MAX_FILE_BYTES
        if is_large and external_data is False:
            raise file_error(path, "an ONNX file cannot hold 2 GB or more", "leave out external_data=False")
        external_data = is_large
    data_path = Path(f"{path}.data")
    with graph_and_weights(path, data_path if external_data else None) as (file, *data):
        pieces: list[bytes | Weight] = [proto]
        for value, weight in graph.weights.items():
            pieces += _initializer(value.name, weight, data_path.name, *data)
        file.write(_model_header(graph, metadata) + _field_head(_GRAPH, _length(pieces)))
        for piece in pieces:
            file.write(piece if isinstance(piece, bytes) else dense_bytes(piece))


def _length(pieces: Sequence[bytes | Weight]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


def _field_head(number: int, length: int) -> bytes:
    """Protobuf's tag and length. The library would copy each weight three times."""
    head = bytearray([number << 3 | 2])
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length])


def _initializer(
    name: str, weight: Weight, location: str, data: BinaryIO | None = None
) -> list[bytes | Weight]:
    tensor = TensorProto(name=name, dims=weight.shape, data_type=ELEMENT_TYPES[weight.dtype])
    if data is None or weight.size <= _MAX_INLINE_BYTES:
        pieces = [tensor.SerializeToString() + _field_head(_RAW_DATA, weight.size), weight]
    else:
        if weight.size >= 16 * _ALIGNMENT:
            data.write(bytes(-data.tell() % _ALIGNMENT))
        data.write(bytes(-data.tell() % 64))
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", data.tell()), ("length", weight.size)):
            tensor.external_data.add(key=key, value=str(value))
        data.write(dense_bytes(weight))
        pieces = [tensor.SerializeToString()]
    return [_field_head(_INITIALIZER, _length(pieces)), *pieces]


def _model_header(graph: GraphBuilder, metadata: Mapping[str, str]) -> bytes:
    # Nodes have had metadata since version 10 of the format.
    version = max(10, helper.find_min_ir_version_for([helper.make_opsetid("", graph.opset)]))
    model = ModelProto(ir_version=version, producer_name="scopeir", producer_version=__version__)
    for domain in sorted({"", *(node.domain for node in all_nodes(graph.body))}):
        model.opset_import.add(domain=domain, version=1 if domain else graph.opset)
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _type_proto(key: tuple[str, Any]) -> TypeProto:
    dtype, shape = key
    sizes = shape and [str(size) if type(size) is Expr else size for size in shape]
    return helper.make_tensor_type_proto(ELEMENT_TYPES[dtype], sizes)


def _constant_proto(value: Value, data: Any) -> TensorProto:
    dtype = TORCH_DTYPES[value.dtype]
    if value.dtype == "uint64" and type(data) is int:
        data -= (data >= 2**63) << 64
    # Through the widest type, since a number that does not fit wraps around or becomes infinite, as in eager.
    is_real = dtype.is_floating_point or type(data) is float
    tensor = torch.tensor(data, dtype=torch.float64 if is_real else torch.int64, device="cpu").to(dtype)
    raw = tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    return TensorProto(name=value.name, dims=tensor.shape, data_type=ELEMENT_TYPES[value.dtype], raw_data=raw)


class _GraphWriter:
    """All but the weights."""

    def __init__(self, graph: GraphBuilder) -> None:
        self._opset = graph.opset
        self._types = Memo(_type_proto)
        self.proto = GraphProto()
        self._write_body(self.proto, graph.body, "main")
        self.proto.initializer.extend(_constant_proto(*entry) for entry in graph.constants.items())

    def _write_body(self, proto: GraphProto, body: Body, name: str) -> None:
        proto.name = name
        outputs = set(body.outputs)
        inner = [v for node in body.nodes for v in node.outputs if v.shape is not None and v not in outputs]
        for infos, values in (
            (proto.input, body.inputs),
            (proto.output, body.outputs),
            (proto.value_info, inner),
        ):
            for value in values:
                infos.add(name=value.name, type=self._types[value.dtype, value.shape])
        for node in body.nodes:
            self._write_node(proto, node)

    def _write_node(self, graph: GraphProto, node: Node) -> None:
        proto = graph.node.add(
            op_type=node.op_type,
            name=node.name,
            input=["" if value is None else value.name for value in node.inputs],
            output=[value.name for value in node.outputs],
            domain=node.domain or None,
        )
        kinds = {} if node.domain else operator_of(node.op_type, self._opset).attributes
        for name, value in node.attributes.items():
            if type(value) is Body:
                attribute = proto.attribute.add(name=name, type=AttributeProto.GRAPH)
                self._write_body(attribute.g, value, f"{node.name}/{name}")
            elif (kind := kinds.get(name)) in _FIELDS:
                proto.attribute.add(name=name, type=kind, **{_FIELDS[kind][0]: _FIELDS[kind][1](value)})
            else:
                proto.attribute.append(helper.make_attribute(name, value))
        found = () if node.op is None else origins(node.op.location)
        proto.metadata_props.add(key="scope", value=found[0].scope if found else "")
        if found and found[0].source:
            proto.metadata_props.add(key="source", value=found[0].source)
        if len(found) > 1:
            proto.metadata_props.add(key="scopes", value=",".join(dict.fromkeys(o.scope for o in found)))


_FIELDS: dict[Any, tuple[str, Any]] = {
    AttributeProto.INT: ("i", int),
    AttributeProto.INTS: ("ints", list),
    AttributeProto.FLOAT: ("f", float),
}
