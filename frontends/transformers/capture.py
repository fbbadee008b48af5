"""From a transformers model, or its name or folder, to a program."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import torch
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...analysis.sizes import SizeAnalysis
from ...core.document import Document
from ...core.errors import Diagnostic, ScopeIRError, first_line, warn
from ...core.sizes import parse_size
from ...dialects.aten.constants import to_attribute
from ...dialects.model.control_flow import yielded
from ...dialects.model.input_sizes import check_sizes
from ...dialects.model.signature import read_signature, write_signature
from ...dialects.model.trees import Tree
from ...dialects.structure import GENERATION, entry_function
from ...dialects.types import info_of
from ...runtime.caches import CACHE_NAMES
from ...runtime.trees import put_together
from ...runtime.values import TORCH_DTYPES
from ..pytorch.capture import capture_model
from ..pytorch.live.dynamic_shapes import IfPossible
from .examples import (
    BATCH,
    PAST,
    PAST_SIZE,
    SEQ_SIZE,
    Example,
    inputs_without_cache,
    parameters_of,
    text_inputs,
    usual_cache,
)

_OTHER_STATE = "the model keeps something other than a key and a value for each token"


def capture_transformers_model(model: Any, trust: bool) -> Document:
    try:
        import transformers
    except ImportError:
        raise ScopeIRError(
            "from_transformers needs the transformers library: pip install transformers"
        ) from None
    if isinstance(model, str | os.PathLike):
        model = _load(transformers, os.fspath(model), trust)
    if not isinstance(getattr(model, "config", None), transformers.PretrainedConfig):
        raise ScopeIRError(
            f"from_transformers takes a transformers model, or its name or folder, got a {type(model).__name__}; "
            "for any other module, use scopeir.from_torch"
        )
    can_generate = model.can_generate()
    is_decoder = can_generate and not getattr(model.config, "is_encoder_decoder", False)
    with _in_eval_mode(model):
        is_on_text = is_decoder and "input_ids" in parameters_of(model)
        document = _capture_decoder(model) if is_on_text else _capture(model, inputs_without_cache(model))
    if can_generate:
        settings = model.generation_config.to_diff_dict()
        settings = {
            name: value for name, value in settings.items() if not name.startswith(("_", "transformers"))
        }
        document.module.attributes[GENERATION] = to_attribute(json.dumps(settings, sort_keys=True))
    return document


def _load(transformers: Any, name: str, trust: bool) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust)
        own = [auto for auto in getattr(config, "auto_map", ()) if trust and auto.startswith("AutoModel")]
        wanted = [*sorted(own, key=lambda auto: "CausalLM" not in auto), *(config.architectures or ())]
        classes = [getattr(transformers, class_name, None) for class_name in wanted]
        model_class: Any = next(
            (cls for cls in classes if hasattr(cls, "from_pretrained")), transformers.AutoModel
        )
        return model_class.from_pretrained(name, trust_remote_code=trust)
    except Exception as error:
        advice = (
            "it needs to run code of its own; if you trust that, pass trust=True or --trust"
            if "trust_remote_code" in str(error)
            else "give a model's name on the Hugging Face Hub, or a folder that save_pretrained wrote"
        )
        fault = Diagnostic(f"transformers cannot load '{name}': {first_line(error)}", notes=(advice,))
        raise ScopeIRError(fault) from None


@contextmanager
def _in_eval_mode(model: Any) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def _capture_decoder(model: Any) -> Document:
    """A model that takes one path for a prompt and another for a token, as a recurrent layer does, gets no cache."""
    prompt = text_inputs(model, has_positions=True)
    name = next((name for name in CACHE_NAMES if name in parameters_of(model)), None)
    if name is not None:
        with suppress(Exception):  # The usual shape of a cache saves a trace.
            return _capture_with_cache(model, name, usual_cache(model))
        try:
            cache = _cache_after(model, {key: example.value for key, example in prompt.items()})
            return _capture_with_cache(model, name, cache)
        except ScopeIRError as error:
            warn(f"the program takes no cache, so each token runs the whole text: {first_line(error)}")
    return _capture(model, prompt | {"use_cache": Example(False)})


def _capture_with_cache(model: Any, name: str, cache: Any) -> Document:
    extras = {name: Example(cache, {0: BATCH, -2: PAST}), "use_cache": Example(True)}
    document = _capture(model, text_inputs(model, PAST_SIZE, has_positions=True) | extras, "trace")
    function = entry_function(document.module)
    signature, sizes = read_signature(function), SizeAnalysis(function)
    for past, seq in ((0, SEQ_SIZE), (SEQ_SIZE, 1)):
        check_sizes(signature, {"past": past, "seq": seq})
    given = [value for item, value in zip(signature.inputs, function.args) if item.name.startswith(name)]
    _, returned = _returned_cache(function)
    if [value.type for value in given] != [value.type for value in returned] or not all(
        sizes.facts.equal(sizes.shape(value)[-2], parse_size("past + seq")) for value in returned
    ):
        raise ScopeIRError(_OTHER_STATE)
    return document


def _returned_cache(function: FuncOp) -> tuple[Tree, list[SSAValue]]:
    outputs, values = read_signature(function).outputs, iter(yielded(function.body.block))
    for key, tree in zip(outputs.keys or (), outputs.items):
        leaves = list(islice(values, tree.leaf_count))
        if key in CACHE_NAMES and tree.kind == "cache" and leaves:
            return tree, leaves
    raise ScopeIRError(_OTHER_STATE)


def _cache_after(model: Any, prompt: dict[str, Any]) -> Any:
    """An example of the cache, from a trace of a prompt."""
    document = capture_model(model, (), prompt | {"use_cache": True}, None, None, "trace")
    tree, values = _returned_cache(entry_function(document.module))
    tensors = (
        torch.zeros((*shape[:-2], PAST_SIZE, shape[-1]), dtype=TORCH_DTYPES[dtype], device=model.device)  # pyright: ignore
        for shape, dtype in map(info_of, values)
    )
    return put_together(tree, tensors)


def _capture(model: Any, inputs: dict[str, Example], route: str = "auto") -> Document:
    kwargs = {name: example.value for name, example in inputs.items()}
    dims = {name: example.dims or {} for name, example in inputs.items() if example.dims}
    needed = {
        name: {dim: size for dim, size in sizes.items() if not isinstance(size, IfPossible)}
        for name, sizes in dims.items()
    }
    try:
        document = capture_model(model, (), kwargs, dims, None, route if needed == dims else "trace")
    except ScopeIRError:
        if needed == dims:
            raise
        document = capture_model(model, (), kwargs, needed, None, "auto")
    function = entry_function(document.module)
    signature = read_signature(function)
    for index, parameter in enumerate(signature.parameters):
        if (example := inputs.get(parameter.name)) is not None:
            signature.parameters[index] = dataclasses.replace(
                parameter,
                is_optional=parameter.tree.kind == "constant",
                fill=0 if parameter.tree.kind == "cache" else example.fill,
                is_broadcast=parameter.name == "position_ids",
            )
    write_signature(function, signature)
    return document
