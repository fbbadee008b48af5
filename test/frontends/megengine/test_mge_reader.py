"""The .mge reader on files that are unusual, unsupported or damaged."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from megengine_cases import FOLDER
from megengine_files import ADD, RELU, Stored, constant, elemwise, graph_input, write_mge

import scopeir
from scopeir.api.program import Program
from scopeir.frontends.megengine.reader import read_mge

FUZZER = runpy.run_path(str(FOLDER.parents[2] / "sweeps" / "fuzz_mge.py"))
X = graph_input("x", 2, 3)


def read(*operators, outputs=None):
    return Program(read_mge(write_mge(operators, outputs), "net.mge"))


def test_the_command_lowers_a_file_without_torch_or_pickle():
    script = (
        "import pickle, sys; pickle.loads = pickle.load = pickle.Unpickler = None\n"
        "from scopeir.tools.opt_tool import main\n"
        "try: main()\n"
        "finally: assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "--pass=convert-mge-to-aten", FOLDER / "quant_cnn.mge"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "aten.convolution" in text
    assert 'model.name = "net.conv1.ConvBias"' in text


def test_inputs_must_be_named_when_the_file_has_lost_their_order():
    module = scopeir.load(FOLDER / "elementwise.mge").to_module()
    x = torch.zeros(2, 4, 3, 3)
    assert len(module(x=x, y=x)) == 3
    with pytest.raises((scopeir.ScopeIRError, TypeError)):
        module(x, x)


def test_default_input_names_give_the_order():
    subtract = 24
    program = read(graph_input("arg_10", 1), graph_input("arg_2", 1), elemwise(subtract, 0, 1))
    assert program.to_module()(torch.ones(1), torch.zeros(1)).item() == -1


def test_scopes_come_from_variables_where_operators_lost_their_names():
    nodes = scopeir.load(FOLDER / "resnet_optimized.mge").nodes()
    fused = [node.scope for node in nodes if node.name.startswith("FUSE_ADD_RELU(")]
    assert fused == ["net.stem.2", "net.layers.0", "net.layers.0", "net.layers.1", "net.layers.1"]


def test_duplicate_names_are_mended():
    names = [node.name for node in scopeir.load(FOLDER / "unet.mge").nodes()]
    assert [name for name in names if name.startswith("net.RELU")] == ["net.RELU[0]", "net.RELU[1]"]


def test_weights_with_one_name_stay_apart():
    weights = constant([1, 2, 3], "forward"), constant([4, 5, 6], "forward")
    program = read(X, *weights, elemwise(ADD, 1, 2), elemwise(ADD, 0, 3))
    assert list(program.state_dict()) == ["forward[1]", "forward[2]"]
    assert program.to_module()(x=torch.zeros(2, 3))[0].tolist() == [5, 7, 9]


def test_any_name_survives_the_text():
    name = 'réseau "1".@2.\n.RELU'
    program = scopeir.parse(str(read(graph_input("x:0", 2), elemwise(RELU, 0, name=name))))
    assert [(node.name, node.scope) for node in program.nodes()] == [(name, name.removesuffix(".RELU"))]
    assert program.to_module()(**{"x:0": torch.tensor([-1.0, 1])}).tolist() == [0, 1]


def test_a_shape_or_a_constant_can_be_an_output():
    program = read(X, Stored("GetVarShapeV1", [0], tag=54), constant([2.5]), outputs=[1, 2, 0])
    shape, number, x = program.to_module()(torch.ones(2, 3))
    assert (shape.tolist(), shape.dtype, number.tolist(), x.shape) == ([2, 3], torch.int32, [2.5], (2, 3))


def test_the_older_v1_header():
    data = (FOLDER / "resnet_v1.mge").read_bytes()
    older = b"MGBS" + data[12:]
    assert str(Program(read_mge(older, "net.mge"))) == str(Program(read_mge(data, "net.mge")))


@pytest.mark.parametrize("name", ["mixed", "mixed_v1"])
def test_everything_unsupported_is_in_one_message(name):
    with pytest.raises(scopeir.ScopeIRError) as caught:
        scopeir.load(Path(__file__).parent / "refused" / f"{name}.mge")
    (diagnostic,) = caught.value.diagnostics
    for part in ("Convolution with the layout NCHW44", "MatrixInverse: 1", "Diag: 2 operators", "CondTake"):
        assert part in diagnostic.message


@pytest.mark.parametrize("name", ["submodules", "attention_v1", "with_testcases", "checked"])
def test_every_truncation_is_refused(name):
    data = (FOLDER / f"{name}.mge").read_bytes()
    for size in [*range(min(len(data), 40)), *range(len(data) - 1, 40, -97)]:
        with pytest.raises(scopeir.ScopeIRError, match=r"cut.mge: error: .* it is truncated"):
            read_mge(data[:size], "cut.mge")


SIZE = graph_input("size", 1, dtype="int32")
REFUSED = {
    "reads a variable that nothing before it defines": [X, elemwise(RELU, 1)],
    "ADD takes 2 operands": [X, elemwise(ADD, 0)],
    "do not broadcast": [X, constant([1, 2]), elemwise(ADD, 0, 1)],
    "different dtypes": [X, SIZE, elemwise(ADD, 0, 1)],
    "the parameters of another operator": [X, Stored("Elemwise", [0], tag=3)],
    "4 bytes cannot hold": [Stored("ImmutableTensor", tensor=("", [2**20] * 2, "float32", bytes(4)))],
    "is impossible": [X, constant([2**30, 2**30, 2, 3], dtype="int32"), Stored("Broadcast", [0, 1])],
    "rank must be from 1 to 16": [graph_input("x", *[1] * 17)],
    "is not finite": [X, constant([float("nan")]), Stored("ReshapeV1", [0, 1], tag=54)],
    "2 inputs are called 'x'": [X, graph_input("x", 1), elemwise(ADD, 0, 1)],
    "longer than 4096 bytes": [X, elemwise(RELU, 0, name="n" * 5000)],
    "far more data than it holds": [constant(range(10_000))] * 100,
    "Elemwise with the mode ABS_GRAD": [X, elemwise(15, 0, 0)],
    "BatchNorm with training mode": [X, Stored("BatchNormV1", [0], tag=11)],
    "Reshape with a size or bound that depends on": [X, SIZE, Stored("ReshapeV1", [0, 1], tag=54)],
    "only MegEngine's Alloc can give": [constant([2, 2], dtype="int32"), Stored("Alloc", [0])],
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_cause(message):
    with pytest.raises(scopeir.ScopeIRError, match=f"(?s)^net.mge: error: .*{message}"):
        read(*REFUSED[message])


def test_missing_outputs():
    with pytest.raises(scopeir.ScopeIRError, match="its outputs are missing"):
        read(X, outputs=[5])


def test_damaged_files_give_a_program_or_a_refusal():
    rng = random.Random(0)
    seeds = [
        (FOLDER / f"{name}.mge").read_bytes() for name in ("quant_cnn", "embedding", "video", "stylizer")
    ]
    accepted = [FUZZER["check"](FUZZER["mutated"](data, rng)) for data in seeds for _ in range(40)]
    assert any(accepted)
    assert not all(accepted)


@pytest.mark.parametrize(("mode", "power"), [(0, 1), (1, 2)])
def test_a_reduction_to_the_same_shape(mode, power):
    program = read(X, constant([2, 3], dtype="int32"), Stored("Reduce", [0, 1], tag=23, fields={0: mode}))
    x = torch.randn(2, 3)
    assert torch.equal(program.to_module()(x), x**power)
