"""Writes the module, and so fixes the calling convention.

    main(inputs..., state...) -> (outputs..., written...)
    initial_state() -> (state...)

`state` is each parameter or buffer that the program writes, and any that shares memory with one. `written` has the
new value of each input and state that changes. Numbers travel as tensors without dimensions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...core.document import Document
from ...dialects.aten.constants import quoted
from ...dialects.model.signature import read_signature
from ...dialects.structure import entry_function
from ..values import boundary_info
from .body import BodyWriter, TorchValue
from .spelling import name_location, value_tensor_type
from .weights import WeightTable

ENTRY = "main"


class TorchModuleText:
    """Of a document that `prepare` has made. `state` names the weights that `initial_state` returns."""

    def __init__(
        self, document: Document, state: Sequence[str], as_parameters: bool = False, with_sources: bool = True
    ) -> None:
        self.table = WeightTable(document, as_parameters)
        self._function = entry_function(document.module)
        self._with_sources = with_sources
        self.signature = read_signature(self._function)
        self.state = state
        functions = self._main_text() + (self._initial_state_text() if self.state else "")
        self.code = f"module {{\n{self.table.globals_text()}{functions}}} loc(unknown)\n"
        """All but the resources."""

    def pieces(self) -> Iterator[str]:
        yield self.code
        yield from self.table.resources_text()

    def _main_text(self) -> str:
        body, inputs = BodyWriter(self.table.read, self._with_sources), self.signature.inputs
        arguments = [
            body.new_value(item.name, value_tensor_type(boundary_info(item.type))) for item in inputs
        ]
        named = list(zip([item.name for item in inputs], arguments))
        for item, value, argument in zip(inputs, self._function.args, arguments):
            body.values[value] = body.unboxed(argument, value, name_location(item.name))

        written = [inputs[int(target)].name for target in self.signature.writes]
        names = [*self.signature.output_names, *written]
        values = body.write_block(self._function.body.block)
        results = [(name, body.boxed(value, name_location(name))) for name, value in zip(names, values)]
        return _function_text(ENTRY, named, body, results)

    def _initial_state_text(self) -> str:
        body = BodyWriter(self.table.read, self._with_sources)
        results = [(name, self.table.read(body, name)) for name in self.state]
        return _function_text("initial_state", [], body, results)


def _function_text(
    symbol: str,
    arguments: Sequence[tuple[str, TorchValue]],
    body: BodyWriter,
    results: Sequence[tuple[str, TorchValue]],
) -> str:
    """The function has no location of its own, because lowering would add that to the location of each op."""
    inputs = [
        f"{v.name}: {v.type} {{model.name = {quoted(name)}}} {name_location(name)}" for name, v in arguments
    ]
    outputs = [f"{value.type} {{model.name = {quoted(name)}}}" for name, value in results]
    returned = " : ".join(", ".join(parts) for parts in zip(*(value for _, value in results)))
    body.write(
        f"func.return {returned} loc(unknown)" if results else '"func.return"() : () -> () loc(unknown)'
    )
    arrow = f" -> ({', '.join(outputs)})" if outputs else ""
    head = f"  func.func @{symbol}({', '.join(inputs)}){arrow}"
    return f"{head} {{\n{body.text()}  }} loc(unknown)\n"
