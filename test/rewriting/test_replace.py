"""Replace: rewrites written as PyTorch."""

import models
import pytest
import torch
import torch.nn.functional as F
from eager import assert_same
from rewrite_programs import check_seed
from torch import nn

import scopeir
from scopeir import Replace

BEFORE_AND_AFTER = pytest.mark.parametrize("first", ["", "decompose", "decompose,fold-views,cse"])
WEIGHT = torch.linspace(-1, 1, 15).view(3, 5)
OTHER_WEIGHT = WEIGHT + 1e-6


def rms_norm(x, weight, eps):
    h = x.to(torch.float32)
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)
    return weight * h.to(x.dtype)


def fused_rms_norm(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


def swish(x):
    return x * torch.sigmoid(x)


def replaced(function, args, rule, first="", **options):
    """The program after the rule, checked against eager, its effects on the inputs included."""
    program = scopeir.from_torch(function, args, **options).run_passes(
        first, rule, "verify-shapes,verify-provenance"
    )
    ours, eager = ([x.clone() for x in args] for _ in range(2))
    torch.manual_seed(1)
    found = program.to_module()(*ours)
    torch.manual_seed(1)
    with torch.no_grad():
        assert_same((found, ours), (function(*eager), eager))
    return program


def kinds(program):
    return [node.kind.removeprefix("aten.") for node in program.nodes()]


def random(*shapes):
    return tuple(torch.randn(shape) for shape in shapes)


@BEFORE_AND_AFTER
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_norm_of_a_llama(first, dtype):
    model, args, _ = models.llama()
    rule = Replace(rms_norm, fused_rms_norm, check=True)
    program = scopeir.from_torch(model.to(dtype), args).run_passes(first, rule, "fold-views,verify-shapes")
    norms = [path for path, module in model.named_modules() if "RMSNorm" in type(module).__name__]
    assert rule.report.matches == norms
    inside = [node for node in program.nodes() if node.scope in norms]
    assert [(node.kind, node.scope) for node in inside] == [("aten.rms_norm", path) for path in norms]
    assert all("modeling_llama.py" in node.source for node in inside)
    tolerance = {"atol": 0.02, "rtol": 0} if dtype == torch.bfloat16 else {}
    assert_same(program.to_module()(*args).logits, model(*args).logits, **tolerance)


@BEFORE_AND_AFTER
def test_dynamic_sizes_stay_dynamic(first):
    model, _, _ = models.llama(1)
    sizes = {"input_ids": {0: "batch", 1: "seq"}}
    program = scopeir.from_torch(model, (torch.randint(100, (2, 7)),), dynamic_shapes=sizes).run_passes(
        first,
        Replace(rms_norm, fused_rms_norm, expect=3, check=True),
        Replace(
            lambda x, w: F.linear(x, w),
            lambda x, w: (x.flatten(0, -2) @ w.T).view(*x.shape[:-1], len(w)),
            expect=8,
        ),
        "verify-shapes",
    )
    ids = torch.randint(100, (3, 5))
    assert_same(program.to_module()(ids).logits, model(ids).logits)


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    ("function", "pattern", "shapes"),
    [
        (lambda x: x.sigmoid().mul(x), swish, [(3,)]),
        (lambda x: (x.square() + 2).sum(1), lambda x: torch.sum(2.0 + x**2, dim=-1, keepdim=False), [(2, 3)]),
        (lambda x: x.view(6, 2).t().exp(), lambda x: x.reshape(-1, 2).transpose(0, 1).exp(), [(3, 4)]),
        (lambda x: F.dropout(x.exp(), 0.5, False).clone().sin(), lambda x: x.exp().sin(), [(3,)]),
        (lambda x: x * x, torch.mul, [(3,)]),
        (lambda x: x.exp().add_(x).relu_().sin(), lambda a, b: (b + a).relu(), [(3,)]),
        (lambda x: x.exp()[:, 0:].sin(), lambda x: x.exp().sin(), [(2, 3)]),
        (lambda x: F.leaky_relu(x, 0.2), lambda x, slope: F.leaky_relu(x, slope), [(3,)]),
        (lambda x: x.softmax(0) * 3, lambda x, dim, n: x.softmax(dim) * n, [(2, 3)]),
        (
            lambda x, w, b: F.gelu(F.linear(x, w, b)),
            lambda x, w, b: F.gelu(F.linear(x, w, b)),
            [(2, 3, 4), (5, 4), (5,)],
        ),
        (
            lambda x, w, b: F.conv2d(x, w, b).relu(),
            lambda x, w, b: F.conv2d(x, w, b).relu(),
            [(1, 2, 4, 4), (3, 2, 1, 1), (3,)],
        ),
        (
            lambda x, w, b: F.layer_norm(x, [4], w, b),
            lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            [(3, 4), (4,), (4,)],
        ),
        (
            lambda q, k: (q @ k.mT).softmax(-1),
            lambda q, k: (q @ k.transpose(-1, -2)).softmax(-1),
            [(2, 2, 3, 4)] * 2,
        ),
        (lambda x, m: x.masked_fill(m > 0, 1.5), lambda x, mask: x.masked_fill(mask, 1.5), [(2, 3), (3,)]),
        (lambda x: F.linear(x, WEIGHT), lambda x: F.linear(x, WEIGHT), [(2, 5)]),
        (lambda x: x * torch.tensor(0.5), lambda x: x * torch.tensor(0.5), [(2,)]),
        (
            lambda x: torch.cat([-x[:, 2:], x[:, :2]], 1),
            lambda x: torch.cat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1),
            [(3, 4)],
        ),
        (
            lambda x: (h := x.chunk(2, 1))[0] * F.silu(h[1]),
            lambda x: F.silu((h := x.chunk(2, -1))[1]) * h[0],
            [(3, 4)],
        ),
        (lambda x: x.permute(1, 0).permute(1, 0).sin() + x.double(), lambda x: x.double(), [(2, 3)]),
    ],
)
def test_spellings_that_match(function, pattern, shapes, first):
    replaced(function, random(*shapes), Replace(pattern, pattern, expect=1), first)


@pytest.mark.parametrize(
    ("function", "pattern", "reason"),
    [
        (lambda x: x + 1e-9, lambda x: x + 0, "other = 1e-09 where the pattern has 0"),
        (lambda x: x * -0.0, lambda x: x * 0.0, "other = -0.0"),
        (lambda x: x.exp().add(x, alpha=2), lambda x: x.add(x.exp(), alpha=2), "aten.exp"),
        (lambda x: x.exp() - x, lambda x: x - x.exp(), "aten.exp"),
        (lambda x: x * x.tanh(), swish, "aten.sigmoid where the program has aten.tanh"),
        (lambda x: x.exp() * x.sigmoid(), swish, "another value"),
        (lambda x: x.t() * x.sigmoid(), swish, "another value"),
        (lambda x: x.sum(0), lambda x: x.sum(-1), r"dim = 0 where the pattern has 1"),
        (lambda x: F.gelu(x, approximate="tanh"), F.gelu, "approximate = 'tanh'"),
        (lambda x: x.exp().half().float().sin(), lambda x: x.exp().sin(), "aten._to_copy|aten.to"),
        (lambda x: x.exp().t().sin(), lambda x: x.exp().sin(), "arranged"),
        (lambda x: x @ OTHER_WEIGHT, lambda x: x @ WEIGHT, "another constant"),
        (lambda x: x.relu_().sin(), lambda x: x.relu().sin(), "functionalize"),
        (lambda x: x.exp(), swish, "no aten.mul.Tensor"),
    ],
)
def test_a_near_miss_is_explained(function, pattern, reason):
    with pytest.warns(scopeir.ScopeIRWarning, match=f"(?s)found no match.*({reason})"):
        replaced(function, random((3, 3)), Replace(pattern, torch.zeros_like))


def test_a_report_has_layers_and_lines():
    class Gate(nn.Module):
        def __init__(self, gate):
            super().__init__()
            self.gate = gate

        def forward(self, x):
            return x * self.gate(x)

    model = nn.Sequential(Gate(nn.Sigmoid()), Gate(nn.Tanh()), Gate(torch.sigmoid), Gate(torch.sigmoid))
    rule = Replace(swish, F.silu, skip="3")
    program = replaced(model, random(3), rule)
    assert rule.report.matches == ["0", "2"]
    (miss,) = rule.report.misses
    assert miss.scope == "1" and "test_replace.py" in miss.source
    assert set(program.nodes()[0].scopes) == {"0", "0.gate"}
    with pytest.raises(scopeir.ScopeIRError, match="found 1 matches, not 2"):
        program.run_passes(Replace(swish, F.silu, expect=2))
    with pytest.raises(scopeir.ScopeIRError, match="no layer matches '7'"):
        program.run_passes(Replace(swish, F.silu, only="7"))


def test_a_condition_sees_both_orders():
    rule = Replace(
        lambda x, row: x * row, lambda x, row: x @ row.diag(), when=lambda match: match.args["row"].ndim == 1
    )
    assert "matmul" in kinds(replaced(lambda a, b: a * b, random(3, (2, 3)), rule))


def test_adjacent_matches_and_no_rematching():
    rule = Replace(lambda x: x.neg().neg(), lambda x: x.neg().neg() * 1, expect=2)
    assert (
        kinds(replaced(lambda x: x.neg().neg().neg().neg().neg(), random(3), rule)).count("mul.Tensor") == 2
    )


def test_an_inner_value_that_is_used_outside_stays():
    program = replaced(lambda x: ((s := x.sigmoid()) * x, s), random(3), Replace(swish, F.silu))
    assert kinds(program) == ["sigmoid", "silu"]


def test_several_results():
    rule = Replace(lambda x: (x.var(-1), x.mean(-1)), lambda x: torch.var_mean(x, -1), expect=2)
    program = replaced(
        lambda x, y: x.mean(1).exp() + y.var(1) + x.var(1) + y.mean(1), random((2, 3), (2, 3)), rule
    )
    assert [kind for kind in kinds(program) if "var" in kind or "mean" in kind] == ["var_mean.dim"] * 2
    rule = Replace(lambda x, y: (x.sin(), x * y), lambda x, y: (x.sin(), x * y))
    with pytest.warns(scopeir.ScopeIRWarning, match="used before all of its operands"):
        replaced(lambda x: x * x.sin().exp(), random(3), rule)


def test_inside_regions():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: swish(x), lambda x: swish(-x), (x,))

    assert kinds(replaced(function, random(3), Replace(swish, F.silu, expect=2))).count("silu") == 2


def test_both_spellings_of_a_variance_match():
    program = scopeir.from_torch(lambda x: x.var(-1, unbiased=False) + x.var(-1), random((2, 3)))
    for correction in (0, 1):
        program.run_passes(Replace(lambda x: x.var(-1, correction=correction), lambda x: x[:, 0], expect=1))  # noqa: B023


def test_under_autocast():
    def function(x, w):
        with torch.autocast("cpu"):
            return swish(x @ w)

    program = scopeir.from_torch(function, args := random((2, 3), (3, 3)))
    program.run_passes(Replace(swish, F.silu, expect=1), "verify-shapes")
    assert_same(program.to_module()(*args), function(*args))


def test_autocast_regions_stay_unless_an_op_changes():
    def function(x, w):
        with torch.autocast("cpu"):
            return swish(x @ w)

    program = scopeir.from_torch(function, args := random((2, 3), (3, 3)), capture="export")
    before = str(program)
    assert "model.autocast" in before
    program.run_passes(Replace(torch.tanh, torch.relu, expect=0), "fuse-linear,remove-unused-weights")
    assert str(program) == before
    program.run_passes(Replace(swish, F.silu, expect=1), "verify-shapes")
    assert_same(program.to_module()(*args), function(*args))


def test_only_a_write_that_reaches_the_match_blocks_it():
    def function(x, reaches):
        x, other = x.exp(), x.cos()
        gate = x.sigmoid()
        (x if reaches else other)[0].add_(1)
        result = x * gate
        return result, x.mul_(2), other

    replaced(lambda x: function(x, False), random(3), Replace(swish, F.silu, expect=1))
    with pytest.warns(scopeir.ScopeIRWarning, match="aten.add_.Tensor.*may write"):
        replaced(lambda x: function(x, True), random(3), Replace(swish, F.silu))


def test_a_result_does_not_start_to_share_memory():
    rule = Replace(lambda x: x * 1, lambda x: x)
    assert kinds(replaced(lambda x: (x * 1).add_(1), random(3), rule)) == ["clone", "add_.Tensor"]
    assert kinds(replaced(lambda x: x * 1, random(3), rule)) == ["clone"]
    assert kinds(replaced(lambda x: (x * 1).exp(), random(3), rule)) == ["exp"]


def test_a_written_view_stays_a_view():
    with pytest.warns(scopeir.ScopeIRWarning, match="view of a tensor that is written"):
        replaced(lambda x: x[1:].add_(1), random(3), Replace(lambda x: x[1:], lambda x: x[1:].clone()))


def test_other_strides_go_unnoticed():
    rule = Replace(torch.exp, lambda x: x.t().contiguous().exp().t())
    replaced(lambda x: (x.exp().view(-1), F.dropout(x.exp(), 0.5)), random((3, 4)), rule)
    replaced(
        lambda x: x.t().exp(), random((3, 4)), Replace(torch.exp, lambda x: x.view(-1).exp().view(x.shape))
    )


def test_random_draws_keep_their_order():
    rule = Replace(lambda x: F.dropout(x, 0.5).exp(), lambda x: (F.dropout(x, 0.5) * 1).exp())
    assert kinds(replaced(lambda x: F.dropout(x, 0.5).exp(), random(50), rule)).count("dropout") == 1
    with pytest.warns(scopeir.ScopeIRWarning, match="cannot move past aten.rand"):
        replaced(lambda x: (y := F.dropout(x, 0.5), torch.rand(50), y.exp())[1:], random(50), rule)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Replace(swish, lambda x: x[1:]), r"gives float32\[2\] in place of float32\[3\]"),
        (Replace(swish, lambda x: x.double()), r"gives float64\[3\]"),
        (Replace(swish, lambda x: (x, x)), "the pattern has 1 results, but the replacement 2"),
        (Replace(swish, lambda x: x.nothing), "AttributeError"),
        (Replace(swish, lambda x: F.silu(x, inplace=True)), "writes to"),
        (Replace(swish, F.gelu, check=True), "differs from the pattern on random inputs"),
        (Replace(lambda x: x.sigmoid().mul_(x), F.silu), "without in-place ops"),
        (Replace(lambda x: x, F.silu), "at least one op"),
        (Replace(lambda x, y: swish(x), lambda x, y: x), "takes 'y'"),
        (Replace(lambda x: x.view(7, 11), F.silu), "example="),
    ],
)
def test_a_bad_rule_is_refused_and_changes_nothing(rule, message):
    program = scopeir.from_torch(swish, random(3))
    before = str(program)
    with pytest.raises(scopeir.ScopeIRError, match=message):
        program.run_passes(rule)
    assert str(program) == before


def test_a_library_op_is_built_saved_and_run(tmp_path):
    @torch.library.custom_op("replace_test::swish", mutates_args=())
    def fast_swish(x: torch.Tensor) -> torch.Tensor:
        return F.silu(x)

    fast_swish.register_fake(torch.empty_like)
    program = replaced(swish, args := random(3), Replace(swish, fast_swish))
    program.save(tmp_path / "a.mlir")
    loaded = scopeir.load(tmp_path / "a.mlir")
    assert kinds(loaded) == ["replace_test.swish"]
    assert_same(loaded.to_module()(*args), swish(*args))
    assert "mul.Tensor" in kinds(loaded.run_passes(Replace(fast_swish, swish, expect=1)))


def test_random_programs_with_writes_and_aliases():
    assert sum(map(check_seed, range(25))) > 40


def test_a_pattern_sees_through_movedim():
    program = scopeir.from_torch(lambda x: x.movedim(0, 1).sin() * 2, (x := torch.randn(3, 4),))
    program.run_passes(scopeir.Replace(lambda x: x.transpose(0, 1).sin(), lambda x: x.t().cos(), expect=1))
    torch.testing.assert_close(program.to_module()(x), x.t().cos() * 2)
