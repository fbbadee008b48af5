"""Tiny random models of the architectures in transformers, and inputs for them at any size."""

import warnings

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

from scopeir.frontends.transformers.examples import inputs_without_cache

VOCABULARY = 96
# Each setting goes by many names. One is set only where the configuration has a number for it.
_SETTINGS = {
    VOCABULARY: """vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size vocab_size_per_layer_input
        entity_vocab_size""",
    32: """hidden_size d_model n_embd dim emb_dim embed_dim embedding_size word_embed_proj_dim d_embed true_hidden_size
        projection_dim pooler_hidden_size classifier_proj_size input_embedding_size output_embedding_size
        intra_bottleneck_size image_size entity_emb_size attention_hidden_size lru_width output_hidden_size
        mamba_d_ssm_hidden pooler_output_size""",
    48: """intermediate_size ffn_dim d_ff n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim d_inner dff dim_ff
        ffn_hidden_size intermediate_size_mlp shared_intermediate_size dense_intermediate_size""",
    16: """moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size kv_lora_rank q_lora_rank
        patch_size max_source_positions num_mel_bins mamba_d_head moe_shared_expert_intermediate_size
        num_conv_pos_embeddings""",
    8: """head_dim d_kv d_head dim_head qk_rope_head_dim qk_nope_head_dim v_head_dim kv_channels global_head_dim
        hidden_size_per_layer_input state_size mamba_d_state linear_key_head_dim linear_value_head_dim mamba_chunk_size
        chunk_size attention_head_dim""",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads attention_heads
        num_key_value_heads num_experts num_local_experts n_routed_experts moe_num_experts rotary_dim mamba_n_heads
        linear_num_key_heads linear_num_value_heads num_conv_pos_embedding_groups zero_expert_num""",
    6: "sliding_window attention_chunk_size local_attention",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
        num_encoder_layers num_experts_per_tok moe_topk moe_k top_k_experts""",
    1: "n_group topk_group first_k_dense_replace n_shared_experts num_dense_layers",
    0: "num_kv_shared_layers",
}
_SMALL = {name: value for value, names in _SETTINGS.items() for name in names.split()}
_OFTEN_UNSET = ("vocab_size", "head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts")
_PER_STAGE = {"depths": 1, "hidden_sizes": 16, "conv_dim": 16, "num_heads": 2, "num_attention_heads": 2}
_TASKS = (
    auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    auto.MODEL_FOR_CTC_MAPPING_NAMES,
)
_MAX_PARAMETERS = 6_000_000


def model_types():
    """Every architecture with a head for text, images or speech. Not each can be made tiny."""
    return sorted({name for task in _TASKS for name in task})


def _tiny_settings(config):
    defaults = config.to_dict()
    settings = {name: value for name, value in _SMALL.items() if type(defaults.get(name)) is int}
    settings |= {name: _SMALL[name] for name in _OFTEN_UNSET if defaults.get(name, 0) is None}
    for name, value in defaults.items():
        if name in config.sub_configs and getattr(config, name) is not None:
            part = getattr(config, name)
            settings[name] = _tiny_settings(part) | {"model_type": part.model_type}
        elif name.endswith(("_token_id", "_index")) and type(value) is int and value >= VOCABULARY:
            settings[name] = 1
        elif name in _PER_STAGE and isinstance(value, list | tuple):
            settings[name] = [_PER_STAGE[name]] * len(value)
    if "depths" in defaults:
        settings.pop("patch_size", None)
        if settings.pop("image_size", None) and "window_size" not in defaults:
            settings["image_size"] = 64
    if "num_key_value_heads" in settings and "kv_lora_rank" not in settings:
        settings["num_key_value_heads"] = 2
    if len(kinds := list(dict.fromkeys(defaults.get("layer_types") or ()))) == 2:
        settings["layer_types"] = kinds
    return settings


def tiny(model_type, **settings):
    """Raises if the usual settings do not make this architecture small."""
    name = next(task[model_type] for task in _TASKS if model_type in task)
    model_class = getattr(transformers, name if isinstance(name, str) else name[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        config = model_class.config_class(**_tiny_settings(model_class.config_class()) | settings)
        with torch.device("meta"):
            if sum(parameter.numel() for parameter in model_class(config).parameters()) > _MAX_PARAMETERS:
                raise ValueError("it is too large")
        torch.manual_seed(0)
        model = model_class(config).eval()
    for parameter in model.parameters():
        if parameter.dim() > 1 and not parameter.any():  # A router of zeros would leave the choice to ties.
            torch.nn.init.normal_(parameter, std=0.02)
    return model


def is_decoder(model):
    return model.can_generate() and not getattr(model.config, "is_encoder_decoder", False)


def inputs_for(model, batch=2, length=7):
    """Keyword arguments without a cache. The first row of a batch is padded."""
    inputs = {}
    for name, (value, *_) in inputs_without_cache(model).items():
        if not isinstance(value, torch.Tensor):
            inputs[name] = value
        elif value.is_floating_point():
            inputs[name] = torch.randn(batch, *value.shape[1:])
        elif name == "attention_mask":
            inputs[name] = torch.ones(batch, length, dtype=torch.int64)
            inputs[name][0, 0 if is_decoder(model) else -1] = batch == 1 or length < 3
        else:
            low, high = (0, 1) if name == "token_type_ids" else (3, VOCABULARY)
            inputs[name] = torch.randint(low, high, (batch, length))
    return inputs
