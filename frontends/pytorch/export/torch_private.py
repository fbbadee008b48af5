# pyright: reportAttributeAccessIssue=false
"""The private names of torch.export that the export route needs, in one place."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import itertools
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from ....dialects.model.trees import LEAF, Tree
from ....runtime.objects import copied
from ....runtime.torch_private import pytree
from ....runtime.trees import open_container, registered_node
from ...python_state.patches import Patches
from ...sources import user_path


def loses_its_rules(value: Any) -> bool:
    """Whether export would put a plain fake tensor in the place of one whose class changes what functions do."""
    rules = getattr(type(value), "__torch_function__", None) if isinstance(value, torch.Tensor) else None
    return inspect.ismethod(rules) and not (
        rules.__func__ is torch.Tensor.__torch_function__.__func__ or hasattr(value, "__tensor_flatten__")
    )


def ignore_buffer_assignments() -> None:
    """During an export, which would add a write of its own for some of them."""
    hooks = torch.nn.modules.module._global_buffer_registration_hooks
    for key, hook in list(hooks.items()):
        if getattr(hook, "__name__", "") == "_map_assigned_buffer_to_proxy":
            del hooks[key]


def called_through(model: nn.Module, call: Callable[..., Any]) -> nn.Module:
    """A module with the model's own attributes and signature, of which a call runs `call`."""
    methods = {"_call_impl": staticmethod(call), "forward": property(lambda _: model.forward)}
    shell = object.__new__(type("Captured", (nn.Module,), methods))
    object.__setattr__(shell, "__dict__", vars(model))
    return shell


@contextmanager
def real_state_in_other_threads(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Export puts fake tensors in the model itself, where another thread that runs it would find them."""
    import torch._dynamo.utils  # It notes the original `__getattr__` when it is imported.

    thread, original = threading.get_ident(), nn.Module.__getattr__
    real = {id(module._parameters): {**module._parameters, **module._buffers} for module in modules}

    def attribute(module: nn.Module, name: str) -> Any:
        if not torch.compiler.is_dynamo_compiling() and threading.get_ident() != thread:
            tensors = real.get(id(vars(module).get("_parameters")), {})
            return tensors[name] if name in tensors else original(module, name)
        return original(module, name)

    owners = (nn.Module, "__getattr__"), (torch.fx._symbolic_trace, "_orig_module_getattr")
    with Patches(lambda: [(owner, name, attribute) for owner, name in owners]):
        yield


def guard_code(exported: ExportedProgram) -> list[str]:
    return list(getattr(exported, "_guards_code", ()))


def declared_dim_names(sizes: Iterable[torch.SymInt]) -> dict[str, str]:
    """The names that the user's Dims gave to the symbols in these sizes, by symbol."""
    names: dict[str, str] = {}
    for size in sizes:
        if (environment := size.node.shape_env) is None or len(size.node.expr.free_symbols) != 1:
            continue
        (symbol,) = size.node.expr.free_symbols
        # A derived size has a symbol of its own, which export replaced and named like `2*batch + 1`.
        for known in (symbol, size.node._expr):
            for source in environment.var_to_sources.get(known, ()):
                text = environment.source_name_to_debug_name.get(source.name) or getattr(
                    source, "source_name", ""
                )
                if len(found := re.findall(r"[^\W\d]\w*", text)) == 1:
                    names.setdefault(str(symbol), found[0])
    return names


def size_branches_observed(narrowed: dict[str, tuple[int, str]]) -> Patches:
    """Notes each size of which the model's code would decide otherwise at 0 or 1. Export leaves no guard there."""
    thread, decide = threading.get_ident(), torch.SymBool.__bool__

    def observed(condition: torch.SymBool) -> bool:
        outcome, frame = decide(condition), sys._getframe(1)
        # The checks of an exported module's inputs are compiled from a string.
        path = user_path(frame.f_code.co_filename)
        if threading.get_ident() == thread and path not in (None, "<string>"):
            expression, examples = condition.node.expr, condition.node.shape_env.backed_var_to_val
            for symbol, size in itertools.product(expression.free_symbols & examples.keys(), (0, 1)):
                with suppress(ArithmeticError, TypeError, AssertionError):
                    is_other = bool(expression.subs({**examples, symbol: size})) != outcome
                    if is_other and size >= narrowed.get(str(symbol), (0,))[0]:
                        narrowed[str(symbol)] = size + 1, f"{path}:{frame.f_lineno}"
        return outcome

    return Patches(lambda: [(torch.SymBool, "__bool__", observed)])


def example_of(value: Any) -> Any:
    """A meta tensor with the sizes and strides that a fake tensor stands for. Its device is lost."""
    if not isinstance(value, torch.Tensor) or all(
        type(size) is int for size in (*value.shape, *value.stride())
    ):
        return value

    def hint(size: Any) -> int:
        return (
            size if type(size) is int else size.node.shape_env.optimization_hint(size.node.expr, fallback=2)
        )

    with value.fake_mode:
        sizes, strides = ([hint(size) for size in group] for group in (value.shape, value.stride()))
        return torch.empty_strided(sizes, strides, dtype=value.dtype, device=value.device)


def tree_of_spec(spec: Any) -> Tree:
    if spec.is_leaf():
        return LEAF
    items = tuple(map(tree_of_spec, spec.children()))
    blanks = [None] * len(items)
    if spec.type is collections.namedtuple:
        example = spec.context(*blanks)
    elif issubclass(spec.type, dict) and spec.type.__module__.startswith(
        ("builtins", "collections", "torch.fx")
    ):
        keys = spec.context[1] if spec.type is collections.defaultdict else spec.context
        example = (collections.OrderedDict if spec.type is collections.OrderedDict else dict).fromkeys(keys)
    elif spec.type is tuple or issubclass(spec.type, list):
        example = tuple(blanks) if spec.type is tuple else blanks
    else:
        return dataclasses.replace(registered_node(spec.type, spec.context, len(items)), items=items)
    opened = open_container(example)
    assert opened is not None
    return dataclasses.replace(opened[0], items=items)


def nodes_observed(observe: Callable[[fx.Node, Mapping[int, nn.Module]], None]) -> Patches:
    """Calls `observe` as this thread's export creates each call, with shared modules' stand-ins by id."""
    from torch.fx.experimental.proxy_tensor import PythonKeyTracer

    thread = threading.get_ident()
    create_node = PythonKeyTracer.create_node
    tracers: list[Any] = []

    class StandIns(dict[int, nn.Module]):
        def __missing__(self, identity: int) -> Any:
            proxies = getattr(tracers[0], "proxy_modules", ()) if tracers else ()
            return next((proxy for proxy in proxies if id(proxy) == identity), None)

    def observed_create_node(self: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = create_node(self, *args, **kwargs)
        if threading.get_ident() == thread:
            if not tracers:
                tracers.append(self)
            if node.op == "call_function":
                observe(node, StandIns())
        return node

    return Patches(lambda: [(PythonKeyTracer, "create_node", observed_create_node)])


def has_fake_class(value: torch.ScriptObject) -> bool:
    from torch._library.fake_class_registry import has_fake_class

    return has_fake_class(value._type().qualified_name())


def is_traced_for_real(value: torch.ScriptObject) -> bool:
    """Whether the class asks export to call its real methods."""
    from torch._library.fake_class_registry import tracing_with_real

    return tracing_with_real(value)


def real_object(value: Any) -> Any:
    """The object behind one of export's stand-ins, where it kept one; any other value as it is."""
    if isinstance(value, torch.Tensor | torch.ScriptObject):
        return value
    fake = getattr(value, "fake_val", value)
    return getattr(fake, "real_obj", fake)


def method_parameters(value: Any, method: str) -> dict[str, Any]:
    """The defaults of a method's parameters by name, without `self`; nothing if export kept no object."""
    schema = getattr(getattr(real_object(value), method, None), "schema", None)
    return {argument.name: argument.default_value for argument in schema.arguments[1:]} if schema else {}


def replayed_on_fakes(module: fx.GraphModule, inputs: Sequence[Any]) -> dict[fx.Node, Any]:
    """What each node gives, with new fakes of the objects; nothing if the graph cannot be run so."""
    from torch._library.fake_class_registry import maybe_to_fake_obj

    interpreter = fx.Interpreter(module, garbage_collect_values=False)
    mode = torch._guards.detect_fake_mode(inputs)
    if mode is None or mode.shape_env is None:
        return {}
    try:
        with mode.shape_env.ignore_fresh_unbacked_symbols():
            fakes = [
                maybe_to_fake_obj(mode, copied(value.fake_val.real_obj))
                if hasattr(value, "fake_val")
                else value
                for value in inputs
            ]
            with mode:
                interpreter.run(*fakes)
    except Exception:
        return {}
    return interpreter.env


def method_results_replaced(replace: Callable[[Any], Any]) -> Patches:
    """While this thread exports, `replace` gets each value that a fake torchbind object returns."""
    from torch._higher_order_ops import torchbind

    thread, original = threading.get_ident(), torchbind.call_torchbind_impl

    def call(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        is_ours = threading.get_ident() == thread and torch._guards.active_fake_mode() is not None
        return pytree.tree_map(replace, result) if is_ours else result

    return Patches(lambda: [(torchbind, "call_torchbind_impl", call)])


def unknown_number(kind: type) -> Any:
    """A symbolic int, float or bool of the running export, whose value depends on data."""
    mode: Any = torch._guards.active_fake_mode()
    return getattr(mode.shape_env, f"create_unbacked_sym{kind.__name__}")()


def pickled_object(value: Any) -> bytes:
    """A torchbind object as a .pt2 archive holds it."""
    return torch._C._pickle_save(value)  # pyright: ignore[reportAttributeAccessIssue]


def serialized_class_name(container: Any) -> str | None:
    """None unless torch.export.save can store a value of this class as an input or an output."""
    name = getattr(pytree.SUPPORTED_SERIALIZED_TYPES.get(type(container)), "serialized_type_name", None)
    return None if name == pytree.NO_SERIALIZED_TYPE_NAME_FOUND else name
