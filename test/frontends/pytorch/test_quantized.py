import io

import pytest
import quantized_models
import torch
from eager import assert_same, through_files

import scopeir

pytestmark = pytest.mark.filterwarnings("ignore")


def reloaded(script):
    buffer = io.BytesIO()
    torch.jit.save(script, buffer)
    return torch.jit.load(io.BytesIO(buffer.getvalue()))


FORMS = {
    "live": lambda model, args: model,
    "traced": lambda model, args: reloaded(torch.jit.trace(model, args)),
    "scripted": lambda model, args: reloaded(torch.jit.script(model)),
    "frozen": lambda model, args: reloaded(torch.jit.freeze(torch.jit.trace(model, args))),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", quantized_models.CASES)
def test_the_saved_program_is_exactly_eager(case, form, tmp_path):
    model, args = quantized_models.CASES[case]()
    program = scopeir.from_torch(FORMS[form](model, args), args).run_passes(
        "functionalize,name-scopes,verify-provenance"
    )
    module = through_files(program, tmp_path).to_module()
    for inputs in (args, (args[0].flip(0),)):
        assert_same(module(*inputs), model(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("form", ["live", "traced", "scripted"])
def test_types_names_and_scopes(form):
    model, args = quantized_models.static()
    program = scopeir.from_torch(FORMS[form](model, args), args)
    kinds = {(node.scope, node.kind) for node in program.nodes()}
    assert {
        ("quant", "aten.quantize_per_tensor"),
        ("conv", "quantized.conv2d_relu.new"),
        ("fc", "quantized.linear_relu"),
    } <= kinds
    assert "tensor<2x4x4x4x!aten.quint8>" in str(program)
    state = program.state_dict()
    assert_same(state["fc.weight"], model.fc.weight().int_repr())
    assert_same(state["conv.weight_scale"], model.conv.weight().q_per_channel_scales())
    assert_same(state["conv.bias"], model.conv.bias())


@pytest.mark.parametrize("form", ["live", "scripted"])
def test_fx_quantization(form):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    args = (torch.randn(2, 4),)
    mapping = get_default_qconfig_mapping(torch.backends.quantized.engine)
    observed = quantize_fx.prepare_fx(torch.nn.Sequential(torch.nn.Linear(4, 3)).eval(), mapping, args)
    observed(*args)
    model = quantize_fx.convert_fx(observed)
    assert_same(
        scopeir.from_torch(FORMS[form](model, args), args).to_module()(*args), model(*args), rtol=0, atol=0
    )


def test_the_qnnpack_engine(tmp_path):
    engine = torch.backends.quantized.engine
    torch.backends.quantized.engine = "qnnpack"
    try:
        model, args = quantized_models.static(per_channel=False)
        module = through_files(scopeir.from_torch(model, args), tmp_path).to_module()
        assert_same(module(*args), model(*args), rtol=0, atol=0)
    finally:
        torch.backends.quantized.engine = engine


def test_a_function_that_quantizes():
    def rounded(x):
        return torch.quantize_per_tensor(x, 0.1, 3, torch.quint8).dequantize() + x

    x = torch.randn(4)
    program = scopeir.from_torch(rounded, (x,)).run_passes("inference")
    torch.testing.assert_close(program.to_module()(x), rounded(x))
