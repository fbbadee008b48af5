"""MegEngine's naming rules, through the tracing API."""

import io
import re
from collections import OrderedDict

import numpy as np
import pytest

import scopeir
import scopeir.frontends.megengine as mge
import scopeir.frontends.megengine.functional as F
import scopeir.frontends.megengine.module as M
from scopeir.frontends.megengine.jit import trace
from scopeir.frontends.megengine.quantization.quantize import quantize, quantize_qat

X = np.float32([[1, -2, 3], [4, 5, -6]])


class Net(M.Module):
    def __init__(self, forward, name="simple", **members):
        super().__init__(name)
        self.function = forward
        for key, member in members.items():
            setattr(self, key, member)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture(params=[False, True], ids=["imperative", "symbolic"])
def dumped(request):
    def dump(model, x=X, **options):
        traced = trace(model, symbolic=request.param, capture_as_const=True)
        traced(x)
        stream = io.BytesIO()
        traced.dump(stream, **{"arg_names": ["x"], "keep_opr_name": True, "keep_var_name": 2, **options})
        return scopeir.parse(stream.getvalue().decode())

    return dump


pytestmark = pytest.mark.filterwarnings("ignore:the weights were not written")


def names(program):
    return [node.name for node in program.nodes()]


def operands(program, position=-1):
    return [value.name_hint for value in program.nodes()[position].op.operands]


def result(program):
    return program.nodes()[-1].op.results[0].name_hint


def test_the_root(dumped):
    program = dumped(Net(lambda self, x: x + x))
    assert (names(program), result(program)) == (["simple.ADD"], "simple.ADD")
    assert names(dumped(Net(lambda self, x: x + x, name=None))) == ["ADD"]
    assert names(dumped(lambda x: 2 * x)) == ["MUL"]


def test_scopes_follow_calls_and_not_attributes(dumped):
    inner = Net(lambda self, x: -x, name=None, p=M.ReLU())
    assert names(dumped(Net(lambda self, x: self.a.p(self.a.forward(x)), "r", a=inner))) == [
        "r.NEGATE",
        "r.p.RELU",
    ]


def test_keys_of_containers(dumped):
    def forward(self, x):
        return self.late[0](self.steps(self.d["k"][1](x)))

    net = Net(
        forward, "r", d={"k": [M.ReLU(), M.GELU()]}, steps=M.Sequential(OrderedDict(a=M.SiLU())), late=[]
    )
    net.late.append(M.Sigmoid())
    assert names(dumped(net)) == ["r.d.k.1.GELU", "r.steps.a.SILU", "r.SIGMOID"]


def test_one_layer_under_two_parents(dumped):
    layer = M.Linear(3, 3, bias=False)
    a, b = (Net(lambda self, x: self.p(x), name=None, p=layer) for _ in range(2))
    program = dumped(Net(lambda self, x: self.b(self.a(x)), "r", a=a, b=b))
    assert names(program) == ["r.a.p.MatrixMul", "r.b.p.MatrixMul"]
    assert operands(program)[1] == "r.b.p.weight"


def test_a_submodules_name_is_in_its_ops_but_not_in_its_weights(dumped):
    net = Net(lambda self, x: self.linear(x), linear=M.Linear(3, 3, name="x"))
    net.linear.weight.name = "user-weight"
    program = dumped(net)
    assert names(program) == ["simple.x.MatrixMul", "simple.x.ADD"]
    assert operands(program, 0) == ["x", "simple.linear.user-weight"]
    assert operands(program) == ["simple.linear.bias", "simple.x.MatrixMul"]


def test_a_late_root_name_is_not_in_the_weights(dumped):
    net = Net(lambda self, x: self.k * x, name=None, k=mge.Parameter(2.0))
    net.name = "late"
    program = dumped(net)
    assert (names(program), operands(program)) == (["late.MUL"], ["x", "k"])


def test_naming_a_value_leaves_its_op(dumped):
    def forward(self, x):
        y = x + x
        y.name = "o_x"
        return y

    program = dumped(Net(forward))
    assert (names(program), result(program)) == (["simple.ADD"], "o_x")
    assert result(scopeir.parse(str(program.run_passes("convert-mge-to-aten")))) == "o_x"
    assert result(dumped(Net(forward), output_names=["logits"])) == "logits"


@pytest.mark.parametrize(
    ("given", "own", "wanted"), [(["a"], "b", "a"), (None, "b", "b"), (None, None, "arg_0")]
)
def test_inputs(dumped, given, own, wanted):
    assert operands(dumped(F.relu, mge.Tensor(X, name=own), arg_names=given)) == [wanted]


def test_equal_constants_and_operators_merge(dumped):
    net = Net(
        lambda self, x: self.b(self.a(x)) + self.p(x) * self.q(x),
        "r",
        a=M.Linear(3, 3),
        b=M.Linear(3, 3),
        p=M.ReLU(),
        q=M.ReLU(),
    )
    program = dumped(net)
    assert names(program)[-3:] == ["r.p.RELU", "r.MUL", "r.ADD"]
    assert operands(program, 3)[0] == "r.a.bias"


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: F.relu((x + 0) * 1) ** 1, ["RELU"]),
        (lambda x: (x - 0) / 1, ["SUB", "TRUE_DIV"]),
        (lambda x: -F.log(F.exp(x)), ["NEGATE"]),
        (lambda x: F.exp(x) - 1, ["SUB"]),
        (lambda x: F.log(1 + x), ["LOG"]),
        (lambda x: x * F.sqrt(mge.Tensor([1.0, 2, 3])), ["MUL"]),
        (lambda x: x.sum() + x.mean(), ["Reduce[1]", "Reduce[2]", "ADD"]),
        (lambda x: F.stack([x, -x]), ["axis_add_rm(x)[4]", "NEGATE", "axis_add_rm(NEGATE)[6]", "Stack"]),
        (lambda x: F.nn.pad(F.relu(x) + F.relu(x), [(1, 1)]), ["RELU", "ADD", "padding(ADD)[8]"]),
    ],
)
def test_what_megengine_makes_of(dumped, function, wanted):
    assert names(dumped(function)) == wanted


def test_without_operator_names(dumped):
    assert names(dumped(lambda x: 2 * x, keep_opr_name=False)) == ["MUL(x,const<2>[2])[4]"]
    assert names(dumped(lambda x: 2 * x, keep_opr_name=False, keep_var_name=0)) == [
        "MUL(h2d[0],const{1}[2])[4]"
    ]


@pytest.mark.parametrize("name", [None, "user-linear"])
def test_quantizing_without_calibration_keeps_names(dumped, name):
    layers = {"quant": M.QuantStub(), "linear": M.Linear(3, 3, name=name), "dequant": M.DequantStub()}
    net = Net(lambda self, x: self.dequant(self.linear(self.quant(x))), **layers)
    net.linear.weight.name = "user-weight"
    quantize(quantize_qat(net)).eval()
    program = dumped(net)
    inner = [f"simple.{name or 'linear'}.{stem}" for stem in ("MatrixMul", "ADD", "TypeCvt")]
    assert names(program) == ["simple.quant.TypeCvt", *inner, "simple.dequant.TypeCvt"]
    assert operands(program, 1) == ["simple.quant.TypeCvt", "simple.linear.user-weight"]


def test_quantizing_keeps_keys_in_containers_and_shared_layers_shared(dumped):
    linear = M.Linear(3, 3, bias=False)
    net = Net(lambda self, x: self.b[0](self.a[1](self.a[0](x))), a=[M.QuantStub(), linear], b=(linear,))
    copy = quantize(quantize_qat(net, inplace=False))
    assert net.a[1] is linear
    assert copy.a[1] is copy.b[0]
    assert [name for name in names(dumped(copy)) if "Mul" in name] == [
        "simple.a.1.MatrixMul[0]",
        "simple.a.1.MatrixMul[1]",
    ]


def test_each_op_has_the_line_of_the_model():
    program = scopeir.from_megengine(Net(lambda self, x: self.a(self.a(x)), a=M.Linear(3, 3)), [X])
    assert all(re.fullmatch(r"test_mge_naming.py:\d+", node.source) for node in program.nodes())
    assert 'loc("simple.a@1"' in str(program)
