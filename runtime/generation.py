"""transformers' `generate`, with a program in the model's place."""

from __future__ import annotations

import json
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from ..core.document import Document
from ..core.errors import ScopeIRError
from ..dialects.model.signature import read_signature
from ..dialects.structure import GENERATION, entry_function, module_text_attribute
from ..dialects.types import tensor_info
from .caches import CACHE_NAMES

_DECODER_IDS = "decoder_input_ids"
# The program has its own cache, and these would load code or compile.
_DROPPED_SETTINGS = ("cache_implementation", "cache_config", "compile_config", "custom_generate", "use_cache")


class Generator:
    """An encoder runs again for each token, as does the whole of a model that has no cache."""

    def __init__(self, document: Document) -> None:
        self._settings = module_text_attribute(document.module, GENERATION)
        self._names: list[str] = []
        self._vocabulary_size = None
        if self._settings is not None:
            function = entry_function(document.module)
            signature = read_signature(function)
            self._names = [parameter.name for parameter in signature.parameters if parameter.tree.leaf_count]
            logits = dict(zip(signature.output_names, function.function_type.outputs)).get("logits")
            info = logits and tensor_info(logits)
            self._vocabulary_size = info.shape[-1] if info and info.shape else None

    def __call__(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._settings is None or self._vocabulary_size is None:
            raise ScopeIRError("only a language model that scopeir.from_transformers captured can generate")
        given = dict(zip(self._names, args)) | kwargs
        if not isinstance(given.get(self._names[0]), torch.Tensor):
            raise ScopeIRError(f"generate needs the tensor '{self._names[0]}'")
        return _generate(run, self._names, self._vocabulary_size, self._settings, given)


def _generate(
    run: Callable[..., Any], names: list[str], vocabulary_size: int, settings: str, kwargs: dict[str, Any]
) -> Any:
    try:
        transformers: Any = import_module("transformers")
    except ImportError:
        raise ScopeIRError("generate needs the transformers library: pip install transformers") from None
    cache_name, has_encoder = (
        next((name for name in CACHE_NAMES if name in names), None),
        _DECODER_IDS in names,
    )
    output_class = transformers.modeling_outputs.CausalLMOutputWithPast
    own_name = next(name for name in CACHE_NAMES if name in output_class.__dataclass_fields__)
    encoded = {
        name: kwargs.pop(name) for name in names if has_encoder and name != _DECODER_IDS and name in kwargs
    }

    class Decoder(transformers.PreTrainedModel, transformers.GenerationMixin):
        device = next(
            value.device for value in (kwargs | encoded).values() if isinstance(value, torch.Tensor)
        )
        dtype = torch.float32

        def forward(
            self, input_ids: Any, attention_mask: Any = None, position_ids: Any = None, **rest: Any
        ) -> Any:
            if has_encoder:
                beams = len(input_ids) // len(next(iter(encoded.values())))
                inputs = {name: value.repeat_interleave(beams, 0) for name, value in encoded.items()}
                inputs[_DECODER_IDS] = input_ids
            else:
                inputs = {
                    "input_ids": input_ids,
                    "attention_mask": attention_mask,
                    "position_ids": position_ids,
                }
                inputs |= dict.fromkeys(CACHE_NAMES, rest.get(own_name))
            outputs = run(**{name: value for name, value in inputs.items() if name in names})
            cache = next((value for name, value in outputs.items() if name in CACHE_NAMES), None)
            return output_class(**{"logits": outputs["logits"], own_name: cache})

        def _validate_model_kwargs(self, model_kwargs: dict[str, Any]) -> None:
            for name in model_kwargs.keys() - {*names, own_name, "attention_mask", "use_cache"}:
                raise ScopeIRError(f"generate has no option '{name}'")

    model = Decoder(transformers.PretrainedConfig(vocab_size=vocabulary_size))
    config = model.generation_config = _generation_config(transformers, settings)
    if has_encoder:
        start = (
            config.bos_token_id if config.decoder_start_token_id is None else config.decoder_start_token_id
        )
        first = torch.full((len(next(iter(encoded.values()))), 1), start, device=model.device)
        kwargs["input_ids"] = kwargs.pop(_DECODER_IDS, first)
        kwargs["attention_mask"] = torch.ones_like(kwargs["input_ids"])
    cache = next((kwargs.pop(name) for name in CACHE_NAMES if name in kwargs), None)
    if cache_name is not None:
        kwargs[own_name] = transformers.DynamicCache() if cache is None else cache
    return model.generate(**kwargs | {"use_cache": cache_name is not None})


def _generation_config(transformers: Any, text: str) -> Any:
    try:
        settings = {name: value for name, value in json.loads(text).items() if name not in _DROPPED_SETTINGS}
        return transformers.GenerationConfig(**settings)
    except (ValueError, TypeError, AttributeError) as error:
        raise ScopeIRError(
            f"the program's generation settings cannot be read ({error}); capture it again"
        ) from None
