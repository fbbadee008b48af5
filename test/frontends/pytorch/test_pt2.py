"""Reading .pt2 archives."""

import collections
import dataclasses
import functools
import itertools
import subprocess
import sys
import tracemalloc
import zipfile

import exported_cases
import models
import pytest
import torch
from eager import assert_same, through_files
from exported_cases import CASES, assert_runs_like_eager
from pt2_files import MODEL, members_of, packed, saved
from torch import nn
from torch._higher_order_ops import hints_wrapper

import scopeir
from scopeir.api.program import document_of
from scopeir.core.sizes import parse_size
from scopeir.dialects.effects import effects_of
from scopeir.dialects.model.placement import ObservedTensor
from scopeir.frontends.pytorch.pt2.aliasing import gave_view
from scopeir.frontends.pytorch.records.symbolic_sizes import parse_sympy_size

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@functools.cache
def exported(case, form="plain"):
    if form == "functional":
        return exported(case).run_decompositions({})
    return exported_cases.exported(case, strict=form == "strict")


@pytest.fixture
def load(tmp_path):
    paths = (tmp_path / f"model {index}.bin" for index in itertools.count())

    def load_content(content, **options):
        path = next(paths)
        path.write_bytes(content if isinstance(content, bytes) else saved(content))
        return scopeir.load(path, **options)

    return load_content


def body(program):
    return str(program).splitlines()[1:]


@pytest.mark.parametrize("form", ["plain", "functional"])
@pytest.mark.parametrize("case", CASES)
def test_a_file_equals_eager_and_its_exported_program(case, form, load, tmp_path):
    program = load(exported(case, form))
    assert body(program) == body(scopeir.from_torch(exported(case, form)))
    assert_runs_like_eager(case, through_files(program, tmp_path).to_module())


def test_a_transformer(load):
    model, args, _ = models.gpt2(1)
    export = torch.export.export(model, args)
    program = load(export)
    assert body(program) == body(scopeir.from_torch(export))
    assert list(program.state_dict()) == list(model.state_dict())
    assert_same(program.to_module()(*args), model(*args))


def test_strict_export_keeps_the_state_that_it_does_not_read(load):
    model = exported_cases.Stateful().eval()
    export = torch.export.export(model, (torch.ones(3, 4),), strict=True)
    for program in (load(export), scopeir.from_torch(export)):
        assert program.state_dict().keys() == model.state_dict().keys()


def test_state_is_shared_as_in_the_model(load):
    program = load(exported(exported_cases.stateful))
    weights = document_of(program).weights
    assert weights["corner"].storage is weights["table"].storage
    module = program.to_module()
    assert module.head.weight is module.embed.weight
    assert list(module.state_dict()) == list(exported_cases.Stateful().state_dict())


def test_weights_are_not_read_until_they_are_needed(load):
    model = nn.Linear(1024, 4096)
    content = saved(torch.export.export(model, (torch.ones(1024),)))
    tracemalloc.start()
    program = load(content).run_passes("name-scopes")
    module = program.to_module()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.weight.nbytes / 2
    assert_same(module.weight, model.weight)


def test_a_repacked_archive_reads_the_same(load):
    content = saved(exported(exported_cases.stateful))
    program = load(packed(members_of(content), zipfile.ZIP_DEFLATED), input_names=["image"])
    assert "%image" in str(program)
    assert_runs_like_eager(exported_cases.stateful, program.to_module())


def test_a_model_on_the_meta_device_is_a_program_without_weights(load):
    with torch.device("meta"):
        program = load(torch.export.export(nn.Linear(3, 2), (torch.ones(3),)))
    assert [node.kind for node in program.run_passes("name-scopes").nodes()] == ["aten.linear"]
    with pytest.raises(scopeir.ScopeIRError, match="without weights"):
        program.to_module()


@pytest.mark.parametrize("form", ["plain", "strict"])
def test_ranges_and_guards_hold_at_each_call(form, load):
    module = load(exported(exported_cases.sizes, form)).to_module()
    with pytest.raises(scopeir.ScopeIRError, match="y_0 % 2 == 0"):
        module(torch.ones(9, 4), torch.ones(7), 1)
    with pytest.raises(scopeir.ScopeIRError, match="'x_0' must be from 0 to 50"):
        module(torch.ones(51, 4), torch.ones(6), 1)


def test_a_derived_size(load):
    class Derived(nn.Module):
        def forward(self, x, y):
            return x[1::2] + y

    half = torch.export.Dim("half", min=3)
    shapes = {"x": {0: 2 * half + 1}, "y": {0: half}}
    export = torch.export.export(Derived(), (torch.ones(9), torch.ones(4)), dynamic_shapes=shapes)
    assert '"2*half + 1"' in str(scopeir.from_torch(export))
    module = load(export).to_module()
    assert_same(module(torch.ones(7), torch.ones(3)), torch.full((3,), 2.0))
    with pytest.raises(scopeir.ScopeIRError, match=r"must be 2\*y_0 \+ 1"):
        module(torch.ones(6), torch.ones(3))


@pytest.mark.parametrize(
    ("size", "text"),
    [
        ("Add(Mul(Integer(3), Symbol('n', positive=True)), Integer(-2))", "3*n - 2"),
        ("FloorDiv(Add(Symbol('n'), Integer(1)), Integer(2))", "(n + 1) // 2"),
        ("Mul(Rational(1, 2), Max(Integer(2), Symbol('n')))", "1 / 2*max(2, n)"),
    ],
)
def test_sizes_are_translated(size, text):
    assert parse_sympy_size(size) is parse_size(text)


@pytest.mark.parametrize("strict", [False, True])
def test_module_names_that_torch_cannot_load(strict, load):
    names = ["a,b", "c;d", "é (e", "f@1"]
    model = nn.Sequential()
    for name in names:
        model.add_module(name, nn.Tanh())
    program = load(torch.export.export(model, (torch.ones(2),), strict=strict))
    assert [node.scope for node in program.nodes()] == names


def test_views_and_copies_are_told_apart_by_strides():
    base = torch.zeros(2, 3, 1, 4)
    sources = [base.permute(order) for order in itertools.permutations(range(4))]
    sources += [base[:, :, :, ::2], base[:, 1:], base[:1].expand(2, 3, 2, 4)]
    calls = [
        *(("reshape", {"shape": shape}) for shape in ([-1], [2, -1], [-1, 2], [-1, 4], [2, 1, -1, 2])),
        ("flatten", {"start_dim": 1, "end_dim": 2}),
        ("ravel", {}),
        ("contiguous", {}),
        ("contiguous", {"memory_format": torch.channels_last}),
        ("to", {"dtype": torch.float32}),
        ("to", {"memory_format": torch.contiguous_format}),
    ]

    def observed(tensor):
        return ObservedTensor("", None, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    for source, (name, arguments) in itertools.product(sources, calls):
        result = getattr(source, name)(**arguments)
        found = gave_view(name, observed(source), observed(result), arguments)
        shares = result.untyped_storage().data_ptr() == base.data_ptr()
        assert found == shares or (found is None and name == "to"), (source.stride(), name, arguments)


def test_rarer_views_are_observed_as_in_the_exported_program(load):
    class Rare(nn.Module):
        def forward(self, x):
            sums = [torch.einsum(equation, x) for equation in ("ij->ji", "ii->i", "ii", "...j->j", "ij")]
            return sums, x.resolve_conj(), torch.cartesian_prod(x[0]), x.sum_to_size(2, 2), x.type_as(x)

    export = torch.export.export(Rare(), (torch.ones(2, 2),))
    assert body(load(export)) == body(scopeir.from_torch(export))


def test_a_write_through_reshape_survives_functionalization(load):
    class Reshapes(nn.Module):
        def forward(self, x):
            y = x.clone()
            y.reshape(-1).add_(1)
            y.t().reshape(-1).add_(10)
            return y

    x = torch.randn(2, 3)
    program = load(torch.export.export(Reshapes(), (x,))).run_passes("functionalize")
    assert_same(program.to_module()(x), x + 1)


@pytest.mark.parametrize("passes", ["", "functionalize"])
def test_a_dynamic_input_with_gaps_is_declared_dense(passes, load):
    class Writes(nn.Module):
        def forward(self, x):
            x.contiguous().add_(1)
            return x * 2

    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = load(torch.export.export(Writes(), (torch.ones(4, 2)[:, 1],), dynamic_shapes=shapes))
    assert "aten.aliases" not in str(program)
    module = program.run_passes(passes).to_module()
    with pytest.raises(scopeir.ScopeIRError, match="strides"):
        module(torch.ones(3, 2)[:, 1])
    assert_same(module(torch.ones(3)), Writes()(torch.ones(3)))


@pytest.mark.parametrize("place", ["memory", "file", "model"])
@pytest.mark.parametrize(
    "function", [lambda x: x.squeeze() / x.squeeze().shape[0], lambda x: x[:2] / len(x[:2])]
)
def test_a_size_that_export_took_for_at_least_two_is_checked(function, place, load):
    model = type("Net", (nn.Module,), {"forward": lambda self, x: function(x)})()
    args, shapes = (torch.randn(3, 4),), ({0: torch.export.Dim.DYNAMIC},)
    if place == "model":
        program = scopeir.from_torch(model, args, dynamic_shapes=shapes, capture="export")
    else:
        program = (load if place == "file" else scopeir.from_torch)(
            torch.export.export(model, args, dynamic_shapes=shapes)
        )
    assert_same(program.to_module()(x := torch.randn(5, 4)), model(x))
    with pytest.raises(scopeir.ScopeIRError, match=r"x_0.*got.* 1"):
        program.to_module()(torch.randn(1, 4))


@pytest.mark.parametrize(
    "dim", [torch.export.Dim.DYNAMIC, torch.export.Dim("n", min=2), torch.export.Dim("n", min=3)]
)
def test_at_sizes_0_and_1_a_file_does_what_its_own_module_does(dim, load):
    class Branches(nn.Module):
        def forward(self, x, y):
            return x - y if x.shape[0] == 1 else x + y

    export = torch.export.export(Branches(), (torch.ones(4), torch.ones(4)), dynamic_shapes=({0: dim},) * 2)
    theirs, ours = export.module(), load(export).to_module()
    for sizes in ((0, 0), (1, 1), (2, 2), (1, 4)):
        args = [torch.randn(size) for size in sizes]
        if len(set(sizes)) == 1 and dim.min != 3:
            assert_same((ours(*args), theirs(*args)), (sum(args), sum(args)))
            continue
        with pytest.raises(AssertionError, match="Guard failed"):
            theirs(*args)
        with pytest.raises(scopeir.ScopeIRError, match="must be"):
            ours(*args)


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    missing: None = None


torch.export.register_dataclass(Scores, serialized_type_name="test_pt2.Scores")


def test_rarer_containers_come_back(load):
    class Containers(nn.Module):
        def forward(self, x):
            return Scores(x + 1), collections.OrderedDict(a=x * 2), {1.5: x * 3, None: x * 4}

    export = torch.export.export(Containers(), (x := torch.randn(2),))
    for program in (load(export), scopeir.from_torch(export)):
        assert repr(program.to_module()(x)) == repr(Containers()(x))


def test_a_sum_of_several_sizes():
    class Sums(nn.Module):
        def forward(self, x):
            return x.new_ones(torch.sym_sum([*x.shape, 3]))

    export = torch.export.export(
        Sums(), (torch.ones(4, 6),), dynamic_shapes=([torch.export.Dim.DYNAMIC] * 2,)
    )
    assert "sym_sum" in export.graph_module.code
    assert_same(scopeir.from_torch(export).to_module()(torch.ones(5, 7)), torch.ones(15))


def test_reading_needs_no_torch_and_infers_custom_schemas(tmp_path):
    forms = ["plain", "functional"]
    for form in forms:
        (tmp_path / f"{form}.pt2").write_bytes(saved(exported(exported_cases.custom_writes, form)))
    script = (
        "import sys, scopeir\n"
        f"for form in {forms}: scopeir.load(form + '.pt2').run_passes('name-scopes').save(form + '.mlir')\n"
        "assert not {'torch', 'sympy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for form in forms:
        program = scopeir.load(tmp_path / f"{form}.mlir").run_passes("cse,dce")
        first, _ = (node.op for node in program.nodes() if node.kind == "cases.shift_")
        assert "inferred" in first.schema.tags and len(effects_of(first).writes) == 2
        assert_runs_like_eager(exported_cases.custom_writes, program.to_module())


def test_an_op_that_this_process_lacks_is_named(load):
    members = members_of(saved(exported(exported_cases.custom_writes)))
    for node in members[MODEL]["graph_module"]["graph"]["nodes"]:
        node["target"] = node["target"].replace("cases.", "elsewhere.")
    with pytest.raises(scopeir.ScopeIRError, match="'elsewhere.shift_' is not registered"):
        load(packed(members)).to_module()


def test_the_first_form_of_auto_functionalized(load):
    with (
        torch._inductor.config.patch(enable_auto_functionalized_v2=False),
        torch._export.config.patch(enable_auto_functionalized_v2_for_export=False),
    ):
        export = torch.export.export(Shifts(), (torch.ones(3), torch.ones(2))).run_decompositions({})
    assert "auto_functionalized(" in export.graph_module.code
    args, eager_args = ([torch.ones(3), torch.ones(2)] for _ in range(2))
    assert_same(scopeir.from_torch(export).to_module()(*args), Shifts()(*eager_args))
    assert_same(args, eager_args)


class Shifts(nn.Module):
    def forward(self, x, y):
        return exported_cases.shift_(x, [y])


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    @torch.compiler.nested_compile_region
    def block(self, x):
        return self.layer(x).sin()

    def forward(self, x):
        return hints_wrapper(lambda y: y.cos() * 2, (self.block(self.block(x)),), {}, hints={"outer": True})


def test_wrappers_without_meaning_are_inlined():
    model, x = Wrapped(), torch.randn(3)
    with torch._dynamo.config.patch(inline_single_use_invoke_subgraph=False):
        export = torch.export.export(model, (x,))
    assert "hints_wrapper" in export.graph_module.code and "invoke_subgraph" in export.graph_module.code
    assert_same(scopeir.from_torch(export).to_module()(x), model.layer(model.layer(x).sin()).sin().cos() * 2)


def test_other_higher_order_ops_are_refused(load):
    members = members_of(saved(exported(exported_cases.flow)))
    for node in members[MODEL]["graph_module"]["graph"]["nodes"]:
        node["target"] = node["target"].replace("higher_order.scan", "higher_order.flex_attention")
    with pytest.raises(scopeir.ScopeIRError, match="'flex_attention' is not supported") as caught:
        load(packed(members))
    assert "exported from exported_cases.py:" in str(caught.value)
