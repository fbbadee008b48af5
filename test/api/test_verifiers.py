import pytest
import torch
from models import two_blocks
from torch import fx, nn

import scopeir
from scopeir.api.verifiers import ATenDialectVerifier, SpecViolationError, Verifier


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def forms(model, *args):
    exported = torch.export.export(model, args)
    return [scopeir.from_torch(model, args), exported, exported.graph_module, exported.module()]


def test_a_core_graph_passes_in_every_form():
    for form in forms(Applies(lambda x: (x + x).max(0)[1]), torch.randn(2, 3)):
        assert Verifier().is_valid(form) is True
        assert ATenDialectVerifier().is_valid(form) is True


def test_every_mutation_is_reported_with_its_layer_and_line():
    model = nn.Sequential(nn.BatchNorm1d(3), Applies(lambda x: x.relu_()))
    for form in forms(model, torch.randn(2, 3)):
        with pytest.raises(SpecViolationError) as caught:
            Verifier()(form)
        assert isinstance(caught.value, scopeir.ScopeIRError)
        counter, statistics, relu = map(str, caught.value.diagnostics)
        assert "aten.add_" in counter and "'running_mean'" in statistics and "in layer '0'" in statistics
        assert "in layer '1' (test_verifiers.py:" in relu and "'functionalize'" in relu


def test_an_op_outside_core_can_be_allowed():
    for form in forms(Applies(lambda x: torch.ops.aten._add_relu(x, x)), torch.randn(3)):
        assert Verifier().is_valid(form) and not ATenDialectVerifier().is_valid(form)
        assert not ATenDialectVerifier(["aten._add_relu.Scalar", "aten._add"]).is_valid(form)
        for allow in (
            "aten",
            ["aten::_add_relu"],
            [torch.ops.aten._add_relu.Tensor],
            torch.ops.aten._add_relu,
        ):
            assert ATenDialectVerifier(allow).is_valid(form)


@pytest.mark.parametrize("what", ["parameter", "buffer", "input", "memory format"])
def test_channels_last_is_rejected(what):
    def image(kind):
        return torch.randn(2, 3, 4, 5).to(memory_format=chosen(kind))

    def chosen(kind):
        return torch.channels_last if kind == what else torch.contiguous_format

    model = Applies(lambda x: (x + model.p + model.b).clone(memory_format=chosen("memory format")))
    model.p, model.b = nn.Parameter(image("parameter")), nn.Buffer(image("buffer"))
    program, exported, _, unlifted = forms(model, image("input"))
    for form in (program, exported, unlifted):
        assert Verifier().is_valid(form)
        with pytest.raises(SpecViolationError, match=f"(?s)the {what}.*make-contiguous"):
            ATenDialectVerifier()(form)
    assert not ATenDialectVerifier().is_valid(exported.graph_module)
    assert ATenDialectVerifier().is_valid(program.run_passes("make-contiguous"))


def test_calls_of_modules_methods_and_functions_are_violations():
    with pytest.raises(SpecViolationError, match="module 'image_block1.conv'") as caught:
        Verifier()(fx.symbolic_trace(two_blocks()[0]))
    assert len(caught.value.diagnostics) == 5
    for function in (lambda x: x.sin(), lambda x: torch.sin(x), lambda x: x + 1, lambda x: x[0]):
        assert not Verifier().is_valid(fx.symbolic_trace(function))
    assert Verifier().is_valid(fx.symbolic_trace(lambda x: torch.ops.aten.sort.default(x)[0]))


def test_an_edited_graph_is_checked_as_it_is():
    exported = torch.export.export(Applies(lambda x: x + x), (torch.randn(3),))
    (node,) = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor)
    node.target = torch.ops.aten.add.out
    for form in (exported, exported.graph_module):
        with pytest.raises(SpecViolationError, match="'aten.add.out' is not functional: it writes 'out'"):
            Verifier()(form)


def test_branches_and_dynamic_sizes():
    def function(x):
        chosen = torch.cond(x.sum([0, 1]) > 0, lambda y: nn.functional.silu(y), lambda y: y.cos(), (x,))
        return chosen.view(x.shape[0] * 3)

    dynamic = ({0: torch.export.Dim("n")},)
    exported = torch.export.export(Applies(function), (torch.randn(4, 3),), dynamic_shapes=dynamic)
    with pytest.raises(SpecViolationError, match="aten.silu") as caught:
        ATenDialectVerifier()(exported)
    assert len(caught.value.diagnostics) == 1


def test_a_plain_module_is_an_error_and_not_a_verdict():
    with pytest.raises(scopeir.ScopeIRError, match="from_torch"):
        Verifier().is_valid(nn.ReLU())
