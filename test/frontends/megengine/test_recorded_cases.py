"""Every recorded model, through both ways in, against the outputs and names of real MegEngine."""

import re
from collections import Counter
from functools import cache

import pytest
from eager import through_files
from megengine_cases import NAMES, Case

import scopeir
from scopeir.dialects.mge.schema import SCHEMAS
from scopeir.frontends.megengine import jit

case_of = cache(Case)
each_case = pytest.mark.parametrize("name", NAMES)

# The tracer makes none of the rewrites of a dump, so only the scopes of these must agree.
REWRITTEN = {
    "unet": "leaky_relu became three nameless operators",
    "resnet_optimized": "optimized for inference",
    "fused": "optimized for inference",
    "defaults_v1": "optimized for inference",
}
# In these, a shape subgraph or a matmul above rank 2 has taken some of the suffixes or ids.
SHIFTED_SUFFIXES = {"attention", "attention_v1", "detector", "detr", "pyramid", "shuffle"}


def without_suffix(name):
    return re.sub(r"\[\d+\]$", "", name)


def is_made_up(name):
    return bool(re.search(r"\)\[\d+\]$", name))


def names(program):
    return [node.name for node in program.nodes()]


@each_case
@pytest.mark.parametrize("way", ["file", "source"])
def test_outputs_also_after_saving(name, way, tmp_path):
    case = case_of(name)
    program = scopeir.load(case.file) if way == "file" else case.traced()
    assert all(node.kind.startswith("mge.") for node in program.nodes())
    case.assert_runs(program)
    loaded = through_files(program, tmp_path)
    assert str(loaded) == str(program)

    lowered = through_files(loaded.run_passes("convert-mge-to-aten,name-scopes"), tmp_path)
    case.assert_runs(lowered)
    assert "!mge." not in str(lowered)
    assert all(node.kind.startswith("aten.") for node in lowered.nodes())
    assert len(set(names(lowered))) == len(names(lowered))
    origins = {(without_suffix(node.name.split("/")[0]), node.scope) for node in lowered.nodes()}
    assert origins == {(without_suffix(node.name), node.scope) for node in program.nodes()}
    assert set(names(program)) <= set(names(lowered))


@each_case
def test_reader_keeps_the_stored_names(name):
    case = case_of(name)
    nodes = scopeir.load(case.file).nodes()
    stored = Counter(operator["name"] for operator in case.listing)
    mended = [without_suffix(node.name) if node.name not in stored else node.name for node in nodes]
    assert len({node.name for node in nodes}) == len(nodes)
    if case.source.get("ASSERTS"):
        assert Counter(map(without_suffix, mended)) <= Counter(map(without_suffix, stored.elements()))
        return
    assert Counter(operator["name"] for operator in case.data_operators()) <= Counter(mended) <= stored
    assert all(stored[name] > 1 for name, node in zip(mended, nodes) if name != node.name)
    for node in nodes:
        assert is_made_up(node.name) or node.scope == node.name.rpartition(".")[0]


@each_case
def test_tracer_gives_the_recorded_names(name):
    case = case_of(name)
    nodes = case.traced().nodes()
    found = [node.name for node in nodes]
    recorded = [operator["name"] for operator in case.data_operators()]
    assert len(set(found)) == len(found)
    if name in REWRITTEN:
        kept = [operator["outputs"][0] for operator in case.data_operators()]
        assert {name.rpartition(".")[0] for name in kept if "(" not in name} <= {node.scope for node in nodes}
    elif name in SHIFTED_SUFFIXES:
        stored = Counter(without_suffix(operator["name"]) for operator in case.listing)
        scoped = Counter(without_suffix(name) for name in found if not is_made_up(name))
        assert Counter(without_suffix(name) for name in recorded if not is_made_up(name)) <= scoped <= stored
    else:
        assert [name for name in found if name in recorded] == recorded
        assert set(found) <= {operator["name"] for operator in case.listing}


@each_case
def test_tracer_gives_the_recorded_weight_names(name):
    case = case_of(name)
    program = case.traced()
    if name not in REWRITTEN:
        assert set(program.state_dict()) == {
            key for key in scopeir.load(case.file).state_dict() if "const" not in key
        }
    assert names(program.clone().run_passes("unique-names")) == names(program)


@pytest.mark.parametrize("name", ["resnet", "attention", "quant_cnn", "multi_output", "detector"])
@pytest.mark.parametrize("symbolic", [False, True])
def test_trace_is_callable_and_dumps(name, symbolic, tmp_path):
    case = case_of(name)
    model, inputs = case.build()
    traced = jit.trace(model, symbolic=symbolic, capture_as_const=True)
    case.assert_outputs(traced(*inputs), is_calibrated_here=True)
    traced.dump(tmp_path / "net.mlir", arg_names=case.input_names, keep_opr_name=True, keep_var_name=2)
    dumped = scopeir.load(tmp_path / "net.mlir")
    case.assert_runs(dumped)
    assert names(dumped) == names(case.traced())


def test_the_files_hold_every_operator():
    types = {operator["type"].removesuffix("Forward") for name in NAMES for operator in case_of(name).listing}
    assert set(SCHEMAS) - types == {"Copy", "ConvolutionBackwardFilter"}  # test_mge_files.py has the latter.
