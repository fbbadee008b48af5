"""A program as an nn.Module, with the model's call signature, outputs and state_dict."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import fx, nn
from torch.fx.traceback import preserve_node_meta

from ..analysis.manager import Analyses
from ..core.diagnostics import op_diagnostic, op_error
from ..core.document import Document
from ..core.errors import Diagnostic, ScopeIRError
from ..core.performance import collector_paused
from ..core.xdsl_private import nested_ops
from ..dialects.model.declarations import GetOp, ParamOp, params_of, scopes_of
from ..dialects.model.modes import op_of_mode
from ..dialects.model.signature import Signature, read_signature
from ..dialects.structure import entry_function
from ..dialects.types import tensor_info
from .boundary import Boundary
from .call_check import CallChecker
from .fx_graph import graph_module
from .generation import Generator
from .objects import module_objects
from .quick_calls import quick_forward
from .state import state_tensors
from .torch_private import own_buffers, own_children, own_parameters, transient_buffer_names
from .training import gradient_sources, run_without_gradients


def _mode_refusal(document: Document, is_training: bool) -> Diagnostic | None:
    if (op := op_of_mode(document.module, not is_training)) is None:
        return None
    captured, wanted = ("eval", "train") if is_training else ("training", "eval")
    message = (
        f"the program stays in {captured} mode, as it was captured; call model.{wanted}() and capture again"
    )
    return op_diagnostic(op, message) if op is not document.module else Diagnostic(message)


class Runner:
    """Runs the function on flat inputs. It holds no state, so modules that differ in state can share it."""

    def __init__(self, document: Document) -> None:
        function = entry_function(document.module)
        reads = [op for op in nested_ops(function) if isinstance(op, GetOp)]
        self.signature = read_signature(function)
        self.checker = CallChecker(self.signature)
        self.generator = Generator(document)
        self.boundary = Boundary(Analyses(function))
        self.refusals = {mode: _mode_refusal(document, mode) for mode in (True, False)}
        """Why the module cannot be put in training mode, and in eval mode."""
        self.read_names = [op.symbol for op in reads]
        # What is written back has no history.
        self.keeps_gradients = document.keeps_gradients and not self.signature.writes
        params = params_of(document.module)
        self.buffer_names = [name for name in self.read_names if params[name].kind != "parameter"]
        values = [op.results[0] for op in reads]
        self.graph_module = graph_module(function.body.block, values, scopes_of(document.module))
        self._quick_forward = quick_forward(self.graph_module)

    def __deepcopy__(self, memo: object) -> Runner:
        return self

    def run(self, inputs: Sequence[Any], state: Mapping[str, Any]) -> Sequence[Any]:
        values = (*self.boundary.prepare(inputs, state), *[state[name] for name in self.read_names])
        if torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling():
            with preserve_node_meta():  # So that the exported nodes get our scopes.
                results = fx.Interpreter(self.graph_module).run(*values)
        else:
            forward = self.graph_module.forward
            is_quick = not torch.compiler.is_compiling() and forward.__code__ is self._quick_forward.__code__
            results = (self._quick_forward if is_quick else forward)(*values)
        return self.boundary.finish(inputs, state, results)


class ProgramModule(nn.Module):
    """`graph_module`, `graph` and `code` show the torch.fx program that it runs.

    It is not itself a GraphModule, because torch.export passes one's keyword inputs by position, and because
    fx would paste the names of its state into source code.
    """

    def __init__(self, document: Document, objects: Mapping[str, object] | None = None) -> None:
        super().__init__()
        with collector_paused():
            runner = self._scopeir_runner = Runner(document)
            values: dict[str, Any] = state_tensors(document, runner.boundary.written_state)
            values |= module_objects(document, objects)
            needed = {*runner.read_names, *runner.boundary.written_state}
            self._scopeir_slots = {}
            for name, param in params_of(document.module).items():
                if name not in values and name in needed:
                    advice = f"pass it: to_module(objects={{{name!r}: ...}})"
                    raise op_error(
                        param, f"the object '{name}' ({param.type}) is not saved with the program; {advice}"
                    )
                if name in values:
                    slot = self._attach(param, values)
                    if name in needed:
                        self._scopeir_slots[name] = slot
        self.training = runner.refusals[False] is not None

    def train(self, mode: bool = True) -> Self:
        """The ops are those of the mode at capture, so a change that would alter the model's is refused."""
        if mode != self.training and (refusal := self._scopeir_runner.refusals[bool(mode)]) is not None:
            raise ScopeIRError(refusal)
        return super().train(mode)

    def _attach(self, param: ParamOp, values: dict[str, Any]) -> tuple[tuple[str, ...], str, str]:
        """Put one value at its path. Names go straight into the tables, since any text may be a name."""
        *path, key = param.symbol.split(".")
        owner: nn.Module = self
        for depth, step in enumerate(path):
            if step in own_parameters(owner) or step in own_buffers(owner) or step in vars(owner):
                path, key = path[:depth], ".".join([*path[depth:], key])
                break
            if step not in own_children(owner):
                own_children(owner)[step] = nn.Module().eval()
            owner = own_children(owner)[step]
        original = param.tied_to or param.symbol
        is_tensor = tensor_info(param.type) is not None
        if is_tensor and param.kind == "parameter" and not isinstance(values[original], nn.Parameter):
            values[original] = nn.Parameter(values[original], requires_grad=False)
        table = "__dict__" if not is_tensor else "_parameters" if param.kind == "parameter" else "_buffers"
        getattr(owner, table)[key] = values[original]
        if is_tensor and param.kind in ("transient", "constant"):
            transient_buffer_names(owner).add(key)
        return tuple(path), table, key

    def _current_state(self) -> dict[str, Any]:
        """Looked up at each call, so that `to()`, `load_state_dict` and torch.export can swap tensors."""
        state = {}
        for name, (path, table, key) in self._scopeir_slots.items():
            owner: Any = self
            for step in path:
                owner = own_children(owner)[step]
            state[name] = getattr(owner, table)[key]
        return state

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        runner = self._scopeir_runner
        inputs, state = runner.checker.flat_inputs(args, kwargs), self._current_state()
        is_differentiable = runner.keeps_gradients and not any(
            getattr(state[name], "requires_grad", False) for name in runner.buffer_names
        )
        sources = [] if is_differentiable else gradient_sources(inputs, state, runner.boundary.written)
        outputs = run_without_gradients(runner.run, inputs, state, sources)
        return runner.checker.outputs(outputs, args, kwargs)

    def generate(self, /, *args: Any, **kwargs: Any) -> Any:
        """For a language model from `from_transformers`: as the model's own `generate`."""
        return self._scopeir_runner.generator(self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("graph_module", "graph", "code") and name not in own_children(self):
            shown = self._scopeir_runner.graph_module
            return shown if name == "graph_module" else getattr(shown, name)
        return super().__getattr__(name)


def build_module(document: Document, objects: Mapping[str, object] | None = None) -> ProgramModule:
    """A ProgramModule whose `forward` shows the model's parameters to `inspect`, as torch.export needs."""
    python_signature = _python_signature(read_signature(entry_function(document.module)))
    if python_signature is None:
        return ProgramModule(document, objects)

    def forward(self: ProgramModule, /, *args: Any, **kwargs: Any) -> Any:
        return ProgramModule.forward(self, *args, **kwargs)

    forward.__signature__ = python_signature  # pyright: ignore[reportFunctionMemberAccess]
    return type("ProgramModule", (ProgramModule,), {"forward": forward})(document, objects)


def _python_signature(signature: Signature) -> inspect.Signature | None:
    """None where a name is no identifier, or an input was renamed, so that it has two."""
    if [declared.name for declared in signature.inputs] != signature.default_input_names:
        return None
    kinds = {"keyword": inspect.Parameter.KEYWORD_ONLY}
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    has_default = False
    for parameter in signature.parameters:
        if not parameter.name.isidentifier() or keyword.iskeyword(parameter.name):
            return None
        has_default |= parameter.is_optional or parameter.fill is not None
        default = parameter.tree.value if has_default else inspect.Parameter.empty
        parameters.append(
            inspect.Parameter(
                parameter.name,
                kinds.get(parameter.passing, inspect.Parameter.POSITIONAL_OR_KEYWORD),
                default=default,
            )
        )
    try:
        return inspect.Signature(parameters)
    except ValueError:
        return None
