import json

import pytest
import torch
import transformers
from eager import assert_same, through_files
from tiny_models import inputs_for, tiny

import scopeir
from scopeir.tools.cli import main

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def tensors_of(cache):
    return [(layer.keys, layer.values, layer.get_seq_length()) for layer in cache.layers]


def step_inputs(inputs, start, end):
    mask = inputs["attention_mask"][:, :end]
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, start:]
    return {"input_ids": inputs["input_ids"][:, start:end], "attention_mask": mask, "position_ids": positions}


@pytest.mark.parametrize("name", ["gpt2", "gemma2", "moshi"])
@torch.no_grad()
def test_one_program_serves_the_prompt_and_each_token(name, tmp_path):
    model = tiny(name)
    module = through_files(scopeir.from_transformers(model).run_passes("core-aten"), tmp_path).to_module()
    for batch, ends in ((1, (1, 2, 5)), (3, (4, 5, 9, 10, 12))):
        inputs = inputs_for(model, batch, 12)
        ours, theirs = (transformers.DynamicCache(config=model.config) for _ in range(2))
        for start, end in zip((0, *ends), ends):
            step = step_inputs(inputs, start, end)
            found, expected = module(**step, past_key_values=ours), model(**step, past_key_values=theirs)
            assert found.past_key_values is ours
            assert_same(found.logits[:, -1], expected.logits[:, -1], **CLOSE)
            assert_same(tensors_of(ours), tensors_of(theirs), **CLOSE)


@pytest.mark.parametrize("name", ["mistral", "t5"])
def test_generates_the_models_tokens(name):
    model = tiny(name, **{"t5": {"decoder_start_token_id": 0}}.get(name, {}))
    module, inputs = scopeir.from_transformers(model).to_module(), inputs_for(model)
    common = {"attention_mask": inputs["attention_mask"], "max_new_tokens": 6, "pad_token_id": 0}
    for options in ({}, {"num_beams": 2}, {"do_sample": True, "top_k": 9}):
        results = []
        for generator in (module, model):
            torch.manual_seed(0)
            results.append(generator.generate(inputs["input_ids"], **common, **options))
        assert_same(*results)


@pytest.mark.parametrize("name", ["bert", "resnet", "vit", "whisper"])
@torch.no_grad()
def test_other_kinds_of_model(name):
    model = tiny(name).train()
    module = scopeir.from_transformers(model).to_module()
    assert model.training
    for sizes in ((1, 1), (3, 9)):
        inputs = inputs_for(model.eval(), *sizes)
        if name == "resnet":
            inputs["pixel_values"] = torch.randn(sizes[0], 3, 37, 50)
        if name == "bert" and sizes[0] == 1:
            inputs = {"input_ids": inputs["input_ids"]}
        assert_same(module(**inputs).logits, model(**inputs).logits, **CLOSE)
    if name == "bert":
        with pytest.raises(scopeir.ScopeIRError, match="only a language model"):
            module.generate(inputs["input_ids"])


@torch.no_grad()
def test_from_torch_takes_and_returns_a_cache():
    model = tiny("llama")
    ids = inputs_for(model)["input_ids"]
    cache = model(ids[:, :3]).past_key_values
    sizes = {"input_ids": {1: "seq >= 1"}, "past_key_values": {2: "past"}}
    module = scopeir.from_torch(model, (ids[:, 3:5],), {"past_key_values": cache}, sizes).to_module()
    assert cache.get_seq_length() == 3
    assert_same(module(ids[:, 3:], past_key_values=cache).logits, model(ids).logits[:, 3:], **CLOSE)
    assert_same(module(ids, past_key_values=None).logits, model(ids).logits, **CLOSE)


@torch.no_grad()
def test_from_torch_takes_a_static_cache_and_an_encoder_decoder_cache():
    model = tiny("llama")
    ids = inputs_for(model)["input_ids"]
    cache = transformers.StaticCache(config=model.config, max_cache_len=8)
    model(ids[:, :3], past_key_values=cache)
    module = scopeir.from_torch(model, (ids[:, 3:4],), {"past_key_values": cache}).to_module()
    for at in (3, 4):
        assert_same(
            module(ids[:, at : at + 1], past_key_values=cache).logits[:, 0], model(ids).logits[:, at], **CLOSE
        )

    model = tiny("bart")
    step = {"input_ids": ids, "decoder_input_ids": ids[:, 2:3]}
    step["past_key_values"] = model(ids, decoder_input_ids=ids[:, :2]).past_key_values
    found = scopeir.from_torch(model, (), step).to_module()(**step)
    assert_same(found.logits, model(ids, decoder_input_ids=ids[:, :3]).logits[:, 2:], **CLOSE)
    assert found.past_key_values.get_seq_length() == 3


@torch.no_grad()
def test_one_row_of_positions_serves_the_batch():
    model = tiny("gpt2")
    ids = inputs_for(model)["input_ids"]
    found = scopeir.from_transformers(model).to_module()(ids, position_ids=torch.arange(7)[None])
    assert_same(found.logits, model(ids).logits, **CLOSE)


def test_a_model_with_recurrent_layers_generates_without_a_cache():
    model, ids = tiny("lfm2", layer_types=["conv", "full_attention"]), torch.tensor([[5]])
    with pytest.warns(scopeir.ScopeIRWarning, match="takes no cache"):
        module = scopeir.from_transformers(model).to_module()
    assert_same(*(generator.generate(ids, max_new_tokens=4) for generator in (module, model)))


def test_a_mask_must_cover_the_cache():
    model = tiny("gpt2")
    step = step_inputs(inputs_for(model), 2, 5)
    with pytest.raises(scopeir.ScopeIRError, match="is empty, but for these inputs"):
        scopeir.from_transformers(model).to_module()(**step)


def test_the_command_takes_a_folder_and_runs_none_of_its_code(tmp_path, capsys):
    tiny("gpt2").save_pretrained(folder := tmp_path / "model")
    assert main(["import", str(folder), "-o", str(tmp_path / "gpt2.mlir")]) == 0
    assert (
        scopeir.load(tmp_path / "gpt2.mlir")
        .to_module()
        .generate(torch.tensor([[5]]), max_new_tokens=2)
        .numel()
        == 3
    )

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    assert main(["import", str(folder), "-o", str(tmp_path / "own.mlir")]) == 1
    assert "--trust" in capsys.readouterr().err and not (tmp_path / "ran").exists()
