"""`decompose` and `core-aten`, executed against eager."""

from concurrent.futures import ThreadPoolExecutor

import models
import pytest
import torch
from eager import assert_matches_eager, assert_same
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import scopeir
from scopeir.passes.decompose import decompose, templates

CHECKED = "core-aten,verify-provenance,verify-shapes"
aten = torch.ops.aten


def kinds(program):
    return [node.kind for node in program.nodes()]


def case_of(function, *shapes, dtype=torch.float32):
    return lambda: (function, tuple(torch.randn(shape).to(dtype) for shape in shapes))


@pytest.mark.parametrize("name", models.NARROW)
def test_models_keep_their_values_and_provenance(name):
    origins = {(node.scope, node.source) for node in scopeir.from_torch(*models.NARROW[name]()).nodes()}
    program = assert_matches_eager(models.NARROW[name], CHECKED, calls=1)
    assert {(node.scope, node.source) for node in program.nodes()} <= origins


def test_no_more_ops_than_torch():
    def make():
        return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), (torch.randn(2, 3, 8),)

    exported = torch.export.export(*make()).run_decompositions()
    theirs = [node for node in exported.graph.nodes if hasattr(node.target, "tags")]
    assert len(assert_matches_eager(make, CHECKED).nodes()) <= len(theirs)


def attend(x):
    heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2)


LAYOUTS = {
    "view of attention": (lambda x: attend(x).view(2, 3, 8), (2, 3, 8)),
    "as_strided of attention": (lambda x: attend(x)[1].as_strided((4, 4), (3, 2)), (2, 3, 8)),
    "as_strided through a reshape": (
        lambda x: attend(x).reshape(6, 8).t().as_strided((5,), (7,), 2),
        (2, 3, 8),
    ),
    "as_strided of windows": (lambda x: F.silu(x.t()).unfold(0, 2, 2).as_strided((3,), (2,)), (4, 6)),
    "as_strided_copy": (lambda x: torch.as_strided_copy(x.t(), (3, 2), (1, 4)), (4, 6)),
    "windows of a transpose": (lambda x: x.t().unfold(0, 3, 2), (4, 6)),
    "dropout of attention": (lambda x: F.dropout(attend(x), 0.5), (2, 3, 8)),
    "dropout of a transposed tril": (lambda x: F.dropout(x.t().tril(), 0.3), (6, 6)),
    "group norm of a slice": (lambda x: F.group_norm(x[..., ::2], 2), (2, 4, 6)),
    "channel dropout": (lambda x: F.dropout2d(x, 0.4) + F.alpha_dropout(x, 0.3, True), (3, 8, 2, 2)),
    "draws in order": (lambda x: torch.randn_like(x) + torch.rand_like(x.exp()), (5, 7)),
    "inner writes": (
        lambda x: F.cosine_similarity(x, x.flip(0)) + F.pad(x[None], (1, 1), "circular").sum(),
        (3, 4),
    ),
    "equal constants": (lambda x: [x.long().masked_fill(x > 0, 1) * n for n in (1, 1.0, True)], (4,)),
    "signed zeros": (lambda x: [1 / x.masked_fill(x > 0, zero) for zero in (0.0, -0.0)], (6,)),
    "ops that torch leaves whole": (lambda x: (F.normalize(x), x.max(), *torch.var_mean(x, 0)), (3, 4)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_traps(name):
    function, shape = LAYOUTS[name]
    keep = "{keep=aten.unfold}" if name == "as_strided of windows" else ""
    assert_matches_eager(case_of(function, shape), f"decompose,verify-shapes,core-aten{keep}")


def test_the_copies_that_kernels_need_outlive_the_clean_up():
    def function(x):
        return F.pdist(x[0, :, ::2]), F.group_norm(x[..., ::2], 2).sum(0)

    assert_matches_eager(case_of(function, (2, 4, 6)), "decompose,fold-views")


class Pixels(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, size)

    def forward(self, x):
        y = self.conv(x).relu()
        return y.flatten(1), y.permute(0, 2, 3, 1).view(-1, 4)


@pytest.mark.parametrize("passes", ["decompose", CHECKED, "make-contiguous,decompose"])
def test_channels_last_with_one_input_channel(passes):
    def make():
        return Pixels(3).to(memory_format=torch.channels_last), (torch.randn(2, 1, 5, 5),)

    assert_matches_eager(make, passes)


def test_training_mode_updates_state_and_draws_like_eager():
    def make():
        layers = nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout(0.5), nn.Flatten()
        return nn.Sequential(*layers).train(), (torch.randn(3, 2, 4, 4),)

    assert_matches_eager(make, CHECKED)


def test_a_draw_without_an_exact_decomposition_stays_whole():
    assert "aten.bernoulli" in kinds(
        assert_matches_eager(case_of(lambda x: x.sigmoid().bernoulli(), (50,)), "decompose")
    )


def test_a_constant_made_in_cpp_keeps_its_values(tmp_path):
    def loss(x):
        return F.ctc_loss(x.log_softmax(2), torch.ones(5, dtype=torch.int64), [6, 6], [2, 3])

    assert_matches_eager(case_of(loss, (6, 2, 3)), "decompose", folder=tmp_path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    def make():
        layers = (
            nn.Conv1d(2, 2, 1),
            nn.BatchNorm1d(2),
            nn.LayerNorm(8),
            nn.SiLU(),
            nn.RMSNorm(8),
            nn.Linear(8, 8),
        )
        return nn.Sequential(*layers).eval().to(dtype), (torch.randn(3, 2, 8).to(dtype),)

    assert_matches_eager(make, CHECKED, tolerances={"rtol": 0, "atol": 2 * torch.finfo(dtype).eps})


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc = nn.LayerNorm(8), nn.Linear(8, 8)

    def forward(self, x):
        return self.fc(attend(self.norm(x)).flatten(2)).transpose(0, 1).flatten(0, 1)


def test_dynamic_sizes_hold_at_0_and_1():
    model = Block()
    shapes = [{0: Dim("batch", min=0), 1: Dim("length", min=1)}]
    module = (
        scopeir.from_torch(model, (torch.randn(2, 3, 8),), dynamic_shapes=shapes)
        .run_passes(CHECKED)
        .to_module()
    )
    for batch, length in ((2, 3), (5, 7), (1, 4), (4, 1), (1, 1), (0, 3)):
        x = torch.randn(batch, length, 8)
        assert_same(module(x), model(x))


def test_data_dependent_sizes():
    class Chosen(Block):
        def forward(self, x):
            rows = x[x[:, 0] > 0]
            return F.silu(self.fc(rows[None])).flatten(), torch.zeros_like(rows), x.masked_select(x > 1)

    model = Chosen()
    module = scopeir.from_torch(model, (torch.randn(6, 8),)).run_passes(CHECKED).to_module()
    for count in (0, 1, 4):
        x = torch.randn(6, 8).abs() * (torch.arange(6) < count)[:, None]
        assert_same(module(x), model(x))


def test_regions():
    class Branches(Block):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda: self.fc(x), lambda: F.silu(x))

    model, x = Branches(), torch.rand(3, 8)
    program = scopeir.from_torch(model, (x,)).run_passes(CHECKED)
    assert [node.scope for node in program.nodes() if node.kind == "aten.addmm"] == ["fc"]
    for signed in (x, -x):
        assert_same(program.to_module()(signed), model(signed))


def test_autocast_regions_become_casts():
    class Mixed(Block):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                y = self.fc(x).relu_()
                with torch.autocast("cpu", enabled=False):
                    z = y.float() @ x.T
                return y, z, self.norm(x), torch.linalg.multi_dot([x, x.T, x]), torch.cat([y, x]), y.prod()

    for passes in ("inline-autocast,verify-shapes", CHECKED):
        program = assert_matches_eager(lambda: (Mixed(), (torch.randn(3, 8),)), passes, capture="export")
        assert "model.autocast" not in kinds(program)


@pytest.mark.parametrize("keep", [["aten.linear"], "linear", [aten.linear], (aten.linear.default,)])
def test_keep(keep):
    program = assert_matches_eager(lambda: (Block(), (torch.randn(2, 3, 8),)), scopeir.Decompose(keep=keep))
    assert "aten.linear" in kinds(program) and "aten.layer_norm" not in kinds(program)


def test_keep_applies_inside_decompositions():
    program = assert_matches_eager(case_of(attend, (2, 3, 8)), "decompose{keep=aten.matmul}")
    assert kinds(program).count("aten.matmul") == 2


def test_a_predicate_can_lower_core_ops():
    program = scopeir.from_torch(F.hardtanh, (x := torch.randn(9) * 2,))
    decompose(program.module, lambda schema: schema.name != "hardtanh")
    assert kinds(program) == ["aten.clamp"]
    assert_same(program.to_module()(x), F.hardtanh(x))


def test_rules_come_first_and_are_lowered_in_turn(tmp_path):
    weights = torch.tensor([0.25, 0.75])

    def relu(x):
        if x.dim() == 1:
            return NotImplemented
        return (F.silu(x) * 0).add_(x.relu().unsqueeze(-1).mul(weights).sum(-1))

    case = case_of(lambda x: x.relu() + x[0].relu(), (2, 3))
    program = assert_matches_eager(case, scopeir.Decompose(rules={aten.relu.default: relu}), folder=tmp_path)
    assert (kinds(program).count("aten.sigmoid"), kinds(program).count("aten.relu")) == (1, 2)
    assert kinds(assert_matches_eager(case, "decompose")).count("aten.sigmoid") == 0


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x: x.sum(), "gives a tensor<f32>"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: x.relu_(), "writes"),
    ],
)
def test_a_faulty_rule_is_a_located_error(rule, message):
    program = scopeir.from_torch(nn.Sequential(nn.ReLU()), (torch.randn(2),))
    with pytest.raises(scopeir.ScopeIRError, match=rf"(?s)rule for 'aten.relu'.*{message}.*in layer '0'"):
        program.run_passes(scopeir.Decompose(rules={"aten.relu": rule}))


def test_a_copy_never_becomes_a_view_of_what_is_written_back():
    def bump(x):
        before = x * 1
        x.add_(1)
        return before

    assert_matches_eager(case_of(bump, (3,)), scopeir.Decompose(rules={"aten.mul": lambda x, _: x}))


def test_tracing_leaves_torch_as_it_was():
    program = scopeir.from_torch(lambda x: F.dropout2d(x.relu(), 0.5), (torch.randn(1, 2, 3, 4),))
    templates.clear_templates()
    state = torch.get_rng_state()
    with torch.autocast("cpu"):
        program.run_passes(scopeir.Decompose(rules={"aten.relu": lambda x: x + torch.rand(4)}))
        assert torch.is_autocast_enabled("cpu") and torch.is_grad_enabled()
    assert torch.equal(state, torch.get_rng_state())


def test_each_distinct_call_is_traced_once(monkeypatch):
    traced, record = [], templates.traced_template
    monkeypatch.setattr(
        templates, "traced_template", lambda call, *rest: traced.append(call) or record(call, *rest)
    )
    templates.clear_templates()
    for _ in range(2):
        scopeir.from_torch(nn.Sequential(*(Block().fc for _ in range(5))), (torch.randn(2, 8),)).run_passes(
            "decompose"
        )
    assert [call.op_class.name for call in traced].count("aten.linear") == 1


def test_threads_give_the_same_text():
    programs = [scopeir.from_torch(Block(), (torch.randn(2, length, 8),)) for length in (2, 3, 4, 5)]
    expected = [str(program.clone().run_passes("decompose")) for program in programs]
    templates.clear_templates()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda program: str(program.run_passes("decompose")), programs)) == expected


def checked(x):
    if x.shape[0] > 100:
        raise ValueError("too many rows")
    return x.clamp(min=0)


@pytest.mark.parametrize(
    "rule",
    [
        checked,
        lambda x: x * 0 if x.shape[0] == 1 else x.clamp(min=0),
        lambda x: x * 0 if x.shape[0] == 0 else x.no_such_method(),
    ],
)
def test_a_rule_may_branch_on_a_dynamic_size_only_to_reject_it(rule):
    program = scopeir.from_torch(torch.relu, (torch.randn(3),), dynamic_shapes=[{0: "0 <= n <= 200"}])
    if rule is checked:
        assert kinds(program.run_passes(scopeir.Decompose(rules={"aten.relu": rule}))) == ["aten.clamp"]
        return
    with pytest.raises(scopeir.ScopeIRError, match=r"depends on whether|no_such_method"):
        program.run_passes(scopeir.Decompose(rules={"aten.relu": rule}))
