"""The weights of an exported program: resources inside the text, or IREE parameters in a file beside it."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.performance import Memo
from ...core.weights import Weight
from ...dialects.aten.constants import quoted
from ...dialects.model.declarations import params_of
from ...dialects.model.state import required_weights
from ...dialects.types import TensorInfo
from ..values import dense_bytes
from .body import BodyWriter, TorchValue, op_text
from .spelling import builtin_tensor_type, identifier, name_location, value_tensor_type

PARAMETER_SCOPE = "model"
_CHUNK_BYTES = 1 << 22


class WeightTable:
    """Knows under which name each weight is stored, and which ones the text reads."""

    def __init__(self, document: Document, as_parameters: bool) -> None:
        self.as_parameters = as_parameters
        self.weights = required_weights(document)
        params = params_of(document.module)
        first_names: dict[Weight, str] = {}
        self.stored_names = {
            name: first_names.setdefault(weight, params[name].tied_to or name)
            for name, weight in self.weights.items()
        }
        self.used: dict[str, Weight] = {}
        self._values = Memo[tuple[BodyWriter, str], TorchValue](lambda key: self._write(*key))

    def info(self, name: str) -> TensorInfo:
        return TensorInfo(self.weights[name].shape, self.weights[name].dtype)

    def read(self, body: BodyWriter, name: str) -> TorchValue:
        """The ops that give a weight are written once, at the start of the function."""
        return self._values[body, self.stored_names[name]]

    def _write(self, body: BodyWriter, name: str) -> TorchValue:
        weight, info, location = self.weights[name], self.info(name), name_location(name)
        value = body.new_value(name, value_tensor_type(info))
        # IREE crashes when it folds a resource of one element.
        is_inline = prod(weight.shape) <= (0 if self.as_parameters else 1)
        if not is_inline:
            self.used[name] = weight
        if is_inline:
            _write_literal(body, value, f"dense<{_inline_text(weight)}>", info, location)
        elif self.as_parameters:
            loaded = body.new_value(f"{name}.global", builtin_tensor_type(info, keeps_sign=False))
            body.write_first(f"{loaded.name} = util.global.load {_symbol(name)} : {loaded.type} {location}")
            op = f'"torch_c.from_builtin_tensor"({loaded.name}) : ({loaded.type})'
            body.write_first(f"{value.name} = {op} -> {value.type} {location}")
        elif weight.dtype == "bool":  # IREE crashes on a resource of booleans, so they are stored as bytes.
            stored = info._replace(dtype="int8")
            data = body.new_value(f"{name}.bytes", value_tensor_type(stored))
            _write_literal(body, data, f"dense_resource<{identifier(name)}>", stored, location)
            body.write_first(op_text("aten.ne.Scalar", [data, body.constant(0)], [value], location))
        else:
            _write_literal(body, value, f"dense_resource<{identifier(name)}>", info, location)
        return value

    def globals_text(self) -> str:
        return "".join(
            f'  util.global private {_symbol(name)} = #flow.parameter.named<"{PARAMETER_SCOPE}"::{quoted(name)}>'
            f" : {builtin_tensor_type(self.info(name), keeps_sign=False)} {name_location(name)}\n"
            for name in (self.used if self.as_parameters else ())
        )

    def resources_text(self) -> Iterator[str]:
        """In pieces, so that a large model is never in memory as text. A blob starts with its alignment."""
        if self.as_parameters or not self.used:
            return
        lead = "\n{-#\n  dialect_resources: {\n    builtin: {\n"
        for name, weight in self.used.items():
            alignment = max(DTYPES[weight.dtype].bytes, 4).to_bytes(4, "little")
            yield f'{lead}      {identifier(name)}: "0x{alignment.hex()}'
            data = dense_bytes(weight)
            yield from (
                data[start : start + _CHUNK_BYTES].hex() for start in range(0, len(data), _CHUNK_BYTES)
            )
            lead = '",\n'
        yield '"\n    }\n  }\n#-}\n'


def _write_literal(
    body: BodyWriter, value: TorchValue, elements: str, info: TensorInfo, location: str
) -> None:
    literal = f"<{{value = {elements} : {builtin_tensor_type(info, keeps_sign=True)}}}>"
    body.write_first(f'{value.name} = "torch.vtensor.literal"() {literal} : () -> {value.type} {location}')


def _inline_text(weight: Weight) -> str:
    if not weight.size:
        return ""
    data = dense_bytes(weight)
    return str(bool(data[0])).lower() if weight.dtype == "bool" else f'"0x{data.hex()}"'


def _symbol(name: str) -> str:
    """A weight may be called like one of the functions."""
    return "@" + identifier(name if "." in name else f"{PARAMETER_SCOPE}:{name}")
