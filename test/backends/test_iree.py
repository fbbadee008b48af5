"""Programs compiled by the real IREE, against eager. test/sweeps/handoff.py has the larger models."""

import json

import handoff_cases
import models
import numpy as np
import pytest
import torch
from eager import assert_same
from handoff_tools import run_with_iree_tools
from torch import nn

import scopeir
from scopeir.api.program import document_of
from scopeir.backends.iree.module import IreeProgram

TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


def fresh(case):
    torch.manual_seed(0)
    return case()


def captured(case):
    return scopeir.from_torch(*fresh(case), dynamic_shapes=getattr(case, "dynamic_shapes", None))


@pytest.mark.parametrize(
    ("case", "other_shape"),
    [
        (handoff_cases.stateful, (5, 4)),
        (handoff_cases.sizes, (2, 7)),
        (handoff_cases.branching, (3, 4)),
        (handoff_cases.odd, (2, 3, 3)),
    ],
)
@torch.no_grad()
def test_matches_eager_over_several_calls(case, other_shape):
    compiled, (model, (first, *rest)) = scopeir.compile_with_iree(captured(case)), fresh(case)
    for x in (first, -first, torch.randn(other_shape)):
        ours, theirs = x.clone(), x.clone()
        assert_same(compiled(ours, *rest), model(theirs, *rest), **TOLERANCES)
        assert_same(ours, theirs)
    assert_same(compiled.state_dict(), dict(model.state_dict()), **TOLERANCES)
    with pytest.raises(scopeir.ScopeIRError, match="must have shape"):
        compiled(torch.zeros(1), *rest)


def test_arithmetic_on_sizes_is_pythons():
    def model(x):
        return x + -x.shape[0] % 4

    program = scopeir.from_torch(model, (torch.ones(6),), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert_same(scopeir.compile_with_iree(program)(torch.ones(5)), model(torch.ones(5)))


def test_ops_that_the_stock_lowerings_get_wrong():
    def model(x, pixels):
        y, nans = x.T, x.log()
        return {
            "bytes": (pixels / 255, pixels.sum(), 255 - pixels * 3, pixels.max()),
            "powers": (x**y, (-2.0) ** x, 0**x),
            "angles": torch.atan2(x, y),
            "bounds": (nans.clamp(0, 1), nn.functional.relu6(nans)),
            "classes": nn.functional.one_hot(pixels.long() % 3, 3),
            "mirrored": nn.functional.pad(x[None], (1, 2, 2, 1), mode="reflect"),
            "constants": (x * (torch.full((5,), 0.5) > 0), x * (torch.full((5,), -3) % 2)),
            "sum": x.bfloat16().abs().repeat(40, 1).sum(),
            "quotient": x * (torch.full((5,), -3) // 2),
            "ramp": torch.arange(0, 0.5, 0.1) + x,
        }

    args = (
        torch.tensor([-2.0, 0.0, 0.5, 1.0, 3.0]).repeat(5, 1),
        torch.tensor([1, 200, 255], dtype=torch.uint8),
    )
    assert_same(scopeir.compile_with_iree(scopeir.from_torch(model, args))(*args), model(*args), **TOLERANCES)


@pytest.mark.parametrize("weights", ["embedded", "parameters"])
@torch.no_grad()
def test_the_calling_convention_holds_for_irees_own_tools(weights, tmp_path):
    path = tmp_path / "out.mlir"
    scopeir.export(captured(handoff_cases.stateful), path, weights=weights)
    options = [f"--parameters=model={tmp_path / 'out.safetensors'}"] if weights == "parameters" else []
    model, (x,) = fresh(handoff_cases.stateful)
    state = run_with_iree_tools(path, [], 1, *options, function="initial_state")
    y, mean, *written = run_with_iree_tools(path, [x, *state], 4, *options)
    expected = model(x)
    np.testing.assert_allclose(y, expected["y"], **TOLERANCES)
    np.testing.assert_allclose(mean, expected["mean"], **TOLERANCES)
    new_total, new_x = sorted(written, key=np.ndim)
    np.testing.assert_allclose(new_total, model.total, **TOLERANCES)
    np.testing.assert_allclose(new_x, x, **TOLERANCES)


@torch.no_grad()
def test_a_narrow_gpt2_matches_eager():
    model, args, kwargs = models.gpt2(1)
    compiled = scopeir.compile_with_iree(scopeir.from_torch(model, args, kwargs))
    assert_same(compiled(*args), model(*args), **TOLERANCES)


def test_what_torch_mlir_would_lower_wrongly_is_right():
    def function(x, positions):
        padded = nn.functional.pad(x, (2, -1))
        return (
            padded,
            x.index_put((positions,), x[:2] * 2),
            x.log().maximum(x),
            x.minimum(x.log()),
            positions**3,
        )

    args = torch.tensor([1.0, -2, 3, -4]), torch.tensor([-1, 1])
    assert_same(
        scopeir.compile_with_iree(scopeir.from_torch(function, args))(*args), function(*args), **TOLERANCES
    )


def test_an_observed_value_is_what_its_op_made():
    program = scopeir.from_torch(lambda x: (x * 2).relu_() + 1, (torch.randn(4),))
    before, x = str(program), torch.tensor([-2.0, -1, 1, 2])
    module = IreeProgram(document_of(program), [node.op.results[0] for node in program.nodes()[:2]])
    assert_same(module.run([x]), ([(x * 2).relu() + 1], [x * 2, (x * 2).relu()]))
    assert str(program) == before


@pytest.mark.parametrize("weights", ["embedded", "parameters"])
def test_the_map_has_all_layers_of_dispatches_that_share_an_executable(weights, tmp_path):
    blocks = [nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Sigmoid()) for _ in range(3)]
    program = scopeir.from_torch(nn.Sequential(*blocks), (torch.randn(8, 16),))
    scopeir.export(program, tmp_path / "out.mlir", weights=weights, dispatch_map=tmp_path / "map.json")
    entries = [each for each in json.loads((tmp_path / "map.json").read_text()) if len(each["layers"]) > 1]
    assert [each["layers"] for each in entries] == [[f"{i}.0", f"{i}.1", f"{i}.2"] for i in range(3)]
    assert entries[1]["ops"] == ["1.0.linear", "1.1.tanh", "1.2.sigmoid"]
    assert len({each["dispatch"] for each in entries}) == 3
    assert len({each["executable"] for each in entries}) == (1 if weights == "parameters" else 3)


@pytest.mark.parametrize(
    "call",
    [
        "%b, %c = aten.linalg_qr(%a) : tensor<2x2xf32>, tensor<2x2xf32>",
        '%c = aten.signbit(%a) : tensor<2x2xi1> loc("größe"("net.py":4:0))\n'
        "%b = aten.mul.Tensor(%a, %c) : tensor<2x2xf32>",
    ],
)
def test_a_compile_error_names_the_layer(call):
    program = scopeir.parse(f"""
        func.func @forward(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {{
          %a = aten.add.Tensor(%x, 1) : tensor<2x2xf32> loc("stem"("net.py":3:0))
          {call} loc("größe"("net.py":4:0))
          func.return %b : tensor<2x2xf32>
        }}""")
    with pytest.raises(
        scopeir.ScopeIRError, match=r"IREE cannot compile 'größe\.(linalg_qr|signbit)'"
    ) as caught:
        scopeir.compile_with_iree(program)
    assert "in layer 'größe' (net.py:4)" in str(caught.value)
    assert "stem" not in str(caught.value)


def test_a_vmfb_file_runs_by_itself(tmp_path):
    import iree.runtime

    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    scopeir.export(scopeir.from_torch(model, (x,)), tmp_path / "net.vmfb")
    module = iree.runtime.load_vm_flatbuffer_file(str(tmp_path / "net.vmfb"), driver="local-sync")
    assert_same(torch.tensor(module.main(x.numpy()).to_host()), model(x), **TOLERANCES)


def test_dispatches_that_share_an_executable_are_timed_by_layer():
    model, x = nn.Sequential(*[nn.Linear(16, 16) for _ in range(3)]), torch.randn(8, 16)
    times = scopeir.compile(scopeir.from_torch(model, (x,)), "iree").time_nodes([x], 2)
    assert [time.origin.scope for time in times if time.seconds > 0] == ["0", "1", "2"]


@pytest.mark.parametrize("shapes", [None, [{0: "rows >= 2"}]])
def test_writes_that_count_from_the_end(shapes):
    def model(x):
        y = x * 2
        y[-1], y[-2, 0] = x[0], 5
        y[:, -1] += 1
        y[1 - x.shape[0], -2:] = 7
        return y

    compiled = scopeir.compile_with_iree(
        scopeir.from_torch(model, (torch.ones(4, 3),), dynamic_shapes=shapes)
    )
    for rows in (4, 6) if shapes else (4,):
        x = torch.randn(rows, 3)
        assert_same(compiled(x), model(x))


def test_a_slice_of_one_along_a_dynamic_size_broadcasts():
    def model(x):
        return x - x[:, :1], x[:, -1:], torch.where(x[:1] > 0, x, x[:, -1:])

    shapes = [{0: "rows", 1: "columns"}]
    compiled = scopeir.compile_with_iree(
        scopeir.from_torch(model, (torch.ones(4, 3),), dynamic_shapes=shapes)
    )
    for x in (torch.randn(4, 3), torch.randn(1, 5), torch.randn(2, 1)):
        assert_same(compiled(x), model(x))
    with pytest.raises(scopeir.ScopeIRError, match="columns"):
        compiled(torch.ones(2, 0))


def test_a_reshape_that_merges_dynamic_sizes_and_static_ones():
    def model(x):
        return x.permute(2, 0, 1, 3).reshape(x.shape[0] * x.shape[2], 8)

    shapes = [{0: "batch", 2: "length"}]
    program = scopeir.from_torch(model, (torch.ones(2, 2, 6, 4),), dynamic_shapes=shapes)
    x = torch.randn(3, 2, 5, 4)
    assert_same(scopeir.compile_with_iree(program)(x), model(x))


@pytest.mark.parametrize("shapes", [None, [{2: "rows >= 3"}]])
def test_a_transposed_convolution_whose_padding_exceeds_its_kernel(shapes):
    model, x = nn.ConvTranspose2d(2, 3, (1, 2), 3, (1, 2), output_padding=2), torch.randn(1, 2, 5, 4)
    compiled = scopeir.compile_with_iree(scopeir.from_torch(model, (x,), dynamic_shapes=shapes))
    assert_same(compiled(x), model(x))


@pytest.mark.parametrize("shapes", [None, [{1: "columns >= 3"}]])
def test_padding_that_crops(shapes):
    def model(x):
        pad = nn.functional.pad
        return pad(x, (-1, 2)), pad(x, (2, -1, -1, 1), value=3), pad(x, (4 - x.shape[1], 6))

    compiled = scopeir.compile_with_iree(
        scopeir.from_torch(model, (torch.ones(3, 6),), dynamic_shapes=shapes)
    )
    for columns in (6, 3) if shapes else (6,):
        x = torch.randn(3, columns)
        assert_same(compiled(x), model(x))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_a_number_beside_bytes_wraps_around(dtype):
    def model(x):
        return x > -3, x == 300, x < 200, x.clamp(max=-len(x)), x // 200, x % -7, x / -2, x >= 5

    x = torch.tensor([0, 5, 44, 127, 200, 254]).to(dtype)
    compiled = scopeir.compile_with_iree(scopeir.from_torch(model, (x,), dynamic_shapes=[{0: "n"}]))
    assert_same(compiled(x), model(x))
