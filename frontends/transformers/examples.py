"""Example inputs for a model, from the names of its parameters and from its configuration."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import torch

from ...core.errors import ScopeIRError
from ...runtime.caches import CACHE_NAMES, is_key_value_cache
from ..pytorch.live.dynamic_shapes import IfPossible

BATCH, SEQ, PAST = "batch >= 1", "seq >= 1", "past"
# All differ, so that no test in the model's code finds two of them equal by chance.
BATCH_SIZE, SEQ_SIZE, PAST_SIZE, TARGET_SIZE, IMAGE_COUNT = 2, 7, 3, 5, 4


class Example(NamedTuple):
    value: Any
    dims: dict[int, str] | None = None
    fill: int | None = None
    """A call may leave it out, which stands for a tensor full of this number."""


def parameters_of(model: Any) -> set[str]:
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # Under peft's adapters.
    return set(inspect.signature(model.forward).parameters)


def _setting(config: Any, *names: str, default: Any = None) -> Any:
    parts = (
        getattr(config, part, None) for part in ("vision_config", "audio_config", "encoder_config", "encoder")
    )
    found = (getattr(part, name, None) for part in (*parts, config) for name in names)
    return next((value for value in found if value is not None), default)


def _tokens(model: Any, length: int, dims: dict[int, str], fill: int | None = None) -> Example:
    return Example(torch.ones(BATCH_SIZE, length, dtype=torch.int64, device=model.device), dims, fill)


def _floats(model: Any, shape: tuple[int, ...], dims: dict[int, str]) -> Example:
    return Example(torch.zeros(shape, dtype=model.dtype, device=model.device), dims)


def text_inputs(model: Any, past: int | None = None, has_positions: bool = False) -> dict[str, Example]:
    dims, names = {0: BATCH, 1: SEQ}, parameters_of(model)
    inputs = {"input_ids": _tokens(model, SEQ_SIZE, dims)}
    if "attention_mask" in names:
        mask_dims = dims if past is None else {0: BATCH, 1: f"{PAST} + seq"}
        inputs["attention_mask"] = _tokens(model, (past or 0) + SEQ_SIZE, mask_dims, fill=1)
    if has_positions:
        inputs["position_ids"] = _tokens(model, SEQ_SIZE, dims)
    elif "token_type_ids" in names and getattr(model.config, "type_vocab_size", 0) > 0:
        inputs["token_type_ids"] = _tokens(model, SEQ_SIZE, dims, fill=0)
    return inputs


def usual_cache(model: Any) -> Any:
    """As most models fill it."""
    from transformers import DynamicCache

    cache, config = DynamicCache(config=model.config), model.config.get_text_config(decoder=True)
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    if not is_key_value_cache(cache):
        raise TypeError
    for layer in cache.layers:
        keys = torch.zeros(BATCH_SIZE, heads, PAST_SIZE, width, dtype=model.dtype, device=model.device)
        layer.update(keys, keys)  # pyright: ignore
    return cache


def _images(model: Any, name: str, is_beside_text: bool) -> Example:
    size = _setting(model.config, "image_size", "crop_size", default=224)
    height, width = (size, size) if isinstance(size, int) else list(size)[-2:]
    frames = _setting(model.config, "num_frames", "frames_per_clip", default=name.endswith("videos") * 2)
    channels = _setting(model.config, "num_channels", "in_chans", default=3)
    count, batch = (IMAGE_COUNT, IfPossible("images >= 1")) if is_beside_text else (BATCH_SIZE, BATCH)
    shape = (count, *[frames] * bool(frames), channels, height, width)
    return _floats(model, shape, {0: batch, -2: IfPossible("height >= 1"), -1: IfPossible("width >= 1")})


def _audio(model: Any, name: str) -> Example:
    config = model.config
    bins = _setting(
        config, "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim", "input_dim"
    )
    if bins is None or (name == "input_values" and hasattr(config, "conv_stride")):
        channels = [config.audio_channels] if hasattr(config, "audio_channels") else []
        return _floats(model, (BATCH_SIZE, *channels, 16000), {0: BATCH, -1: IfPossible("samples >= 1")})
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        return _floats(model, (BATCH_SIZE, bins, 2 * config.max_source_positions), {0: BATCH})
    frames = config.to_dict().get("max_length") or 100
    return _floats(model, (BATCH_SIZE, frames, bins), {0: BATCH, 1: IfPossible("frames >= 1")})


def inputs_without_cache(model: Any) -> dict[str, Example]:
    """For an encoder, a vision or audio model, or an encoder-decoder."""
    names, main = parameters_of(model), model.main_input_name
    main = main if isinstance(main, str) else main[0]
    if main not in names:
        main = next((name for name in names if name.startswith(("input_", "pixel_values"))), main)
    inputs: dict[str, Example] = {}
    has_both = {"input_ids", "pixel_values"} <= names and names.isdisjoint(CACHE_NAMES)
    if main == "input_ids" or has_both:
        inputs |= text_inputs(model)
    if main.startswith("pixel_values") or has_both:
        name = "pixel_values" if has_both else main
        inputs[name] = _images(model, name, is_beside_text=has_both and hasattr(model.config, "text_config"))
    elif main in ("input_values", "input_features"):
        inputs[main] = _audio(model, main)
    if not inputs:
        raise ScopeIRError(
            f"no example can be made up for '{main}', the input of {type(model).__name__}; "
            "give one to scopeir.from_torch, with dynamic_shapes"
        )
    if "decoder_input_ids" in names and getattr(model.config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = _tokens(model, TARGET_SIZE, {0: BATCH, 1: "target >= 1"})
    if "use_cache" in names:
        inputs["use_cache"] = Example(False)
    return inputs
