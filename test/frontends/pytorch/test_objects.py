"""Torchbind objects, with the C++ classes of the libtorchbind_test.so that torch's wheel ships."""

import operator

import pytest
import torch
import torchbind_classes
from eager import assert_same, through_files
from pt2_files import saved
from torch import nn

import scopeir
from scopeir.api.program import document_of
from scopeir.backends.pt2.writer import write_pt2
from scopeir.core.errors import ScopeIRWarning
from scopeir.runtime.objects import copied

torchbind_classes.skip_if_missing()

classes, ops = torch.classes._TorchScriptTesting, torch.ops._TorchScriptTesting
ROUTES = ["model", "export", "strict", "decomposed", "strict decomposed"]


@pytest.fixture(autouse=True, scope="module")
def _registered():
    from torch.testing._internal.torchbind_impls import init_torchbind_implementations

    init_torchbind_implementations()


def foo():
    return classes._Foo(10, 20)


def queue():
    return classes._TensorQueue(torch.zeros(3))


class Holder(nn.Module):
    def __init__(self, body, **attributes):
        super().__init__()
        self.body = body
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.body(self, x)


class Attribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Holder(lambda self, x: self.foo.add_tensor(x), foo=foo())

    def forward(self, x, *, n, m):
        attribute = self.inner.foo
        a, b, c = ops.takes_foo_list_return(attribute, x)
        d, e = ops.takes_foo_tuple_return(x=a + b, foo=attribute)
        return self.inner(c) + n * ops.takes_foo(attribute, d) - m * attribute.add_tensor(e)


class Argument(nn.Module):
    def forward(self, x, given, nothing, *, n, m):
        assert nothing is None
        return given.add_tensor(x) * n + ops.takes_foo(foo=given, x=x) - m


def captured(route, model, args, kwargs=None):
    if route == "model":
        return scopeir.from_torch(model, args, kwargs)
    exported = torch.export.export(model, args, kwargs, strict="strict" in route)
    if route == "strict decomposed":  # Strict export leaves stand-ins there, which torch itself rejects.
        for name, value in exported.constants.items():
            exported.constants[name] = getattr(value, "real_obj", value)
    return scopeir.from_torch(exported.run_decompositions({}) if "decomposed" in route else exported)


def object_names(program):
    return list(document_of(program).weights.objects)


@pytest.mark.parametrize("route", ROUTES)
def test_an_attribute_through_text_and_a_second_export(route, tmp_path):
    x, n, m = torch.randn(3, 3)
    program = captured(route, Attribute(), (x,), {"n": n, "m": m})
    expected = Attribute()(x, n=n, m=m)
    name = "lifted_custom_0" if "strict" in route else "inner.foo"  # Strict export drops the name.
    assert object_names(program) == [name]
    assert [node.scope for node in program.nodes() if node.kind == "bind.call"] == ["inner", ""]
    given = foo()
    module = through_files(program, tmp_path).to_module(objects={name: given})
    assert operator.attrgetter(name)(module) is given
    assert_same(module(x, m=m, n=n), expected)
    again = scopeir.from_torch(torch.export.export(program.to_module(), (x,), {"m": m, "n": n}))
    assert_same(again.to_module()(x, n=n, m=m), expected)


@pytest.mark.parametrize("route", ROUTES)
def test_an_input_beside_none(route, tmp_path):
    x, n, m = torch.randn(3, 3)
    program = through_files(captured(route, Argument(), (x, foo(), None), {"m": m, "n": n}), tmp_path)
    args = (x, classes._Foo(1, 2), None)
    assert_same(program.to_module()(*args, n=n, m=m), Argument()(*args, n=n, m=m))
    again = scopeir.from_torch(program.to_module(), args, {"n": n, "m": m})
    assert_same(again.to_module()(*args, m=m, n=n), Argument()(*args, n=n, m=m))


def rotate(self, x):
    self.queue.push(x.cos())
    ops.queue_push(self.queue, x.cos())
    self.queue.push(x.sin())
    self.queue.pop()
    return ops.queue_pop(self.queue) * 2


@pytest.mark.parametrize(
    ("route", "passes"),
    [("model", "functionalize,decompose,cse,dce,name-scopes"), ("export", ""), ("export", "inference")],
)
def test_calls_keep_their_order_and_leave_the_model_alone(route, passes):
    model = Holder(rotate, queue=queue())
    program = captured(route, model, (torch.ones(3),)).run_passes(passes)
    first, second = program.to_module(), program.to_module()
    inputs = torch.randn(3, 3)
    results = [first(x) for x in inputs]
    assert (model.queue.size(), first.queue.size(), second.queue.size()) == (0, 3, 0)
    assert_same(results, [model(x) for x in inputs])
    assert program.to_module().queue.size() == 0


def test_a_tensor_from_an_object_is_not_taken_for_the_one_that_went_in():
    def body(self, x):
        self.queue.push(x)
        self.queue.push(x.cos())
        return self.queue.pop() - x

    model, inputs = Holder(body, queue=queue()), torch.randn(3, 3)
    module = scopeir.from_torch(model, (inputs[0],)).to_module()
    assert_same([module(x) for x in inputs], [model(x) for x in inputs])


def count(self, x):
    self.queue.push(x)
    return x * self.queue.size() + self.queue.float_size()


def count_by_op(self, x):
    self.queue.push(x)
    return x * ops.queue_size(self.queue)


@pytest.mark.parametrize("body", [count, count_by_op])
def test_a_number_from_a_method_follows_the_object(body, tmp_path):
    model, x = Holder(body, queue=queue()), torch.randn(3)
    module = through_files(scopeir.from_torch(model, (x,)), tmp_path).to_module(objects={"queue": queue()})
    assert_same([module(x) for _ in range(3)], [model(x) for _ in range(3)])


def repeat(self, x):
    self.queue.push(x)
    return torch.stack([x for _ in range(self.queue.size())])


@pytest.mark.parametrize(
    ("route", "body"),
    [("model", repeat), ("export", count_by_op), *((route, count) for route in ROUTES[1:3])],
)
def test_a_number_that_export_baked_in_is_checked_at_each_call(route, body):
    model, x = Holder(body, queue=queue()), torch.randn(3)
    module = captured(route, model, (x,)).run_passes("dce").to_module()
    assert_same(module(x), model(x))
    with pytest.raises(scopeir.ScopeIRError, match="size' returned 1 at capture"):
        module(x)


def test_a_file_with_a_baked_number_is_checked_or_refused(tmp_path):
    model, x, path = Holder(count, queue=queue()), torch.randn(3), tmp_path / "model.pt2"
    exported = torch.export.export(model, (x,))
    path.write_bytes(saved(exported.run_decompositions({})))
    with pytest.raises(scopeir.ScopeIRError, match="did not record where it came from"):
        scopeir.load(path)
    path.write_bytes(saved(exported))
    with pytest.warns(ScopeIRWarning, match="is a pickle"):
        module = scopeir.load(path).to_module(objects={"queue": queue()})
    assert_same(module(x), model(x))
    with pytest.raises(scopeir.ScopeIRError, match="returned 1 at capture"):
        module(x)


def write_input(self, x):
    self.queue.push(x)
    x.add_(1)
    return self.queue.pop() * 2


def write_view(self, x):
    y = x * 3
    self.queue.push(y)
    y[0].mul_(2)
    return y.sum() + self.queue.pop()


@pytest.mark.filterwarnings("ignore:.*is a pickle")
@pytest.mark.parametrize("body", [write_input, write_view])
def test_a_write_to_a_held_tensor_is_right_or_refused(body, tmp_path):
    def model():
        return Holder(body, queue=queue())

    for route in ROUTES[:3]:
        module = captured(route, model(), (torch.ones(3),)).to_module()
        assert_same(module(torch.ones(3)), model()(torch.ones(3)))
    exported = torch.export.export(model(), (torch.ones(3),)).run_decompositions({})
    (tmp_path / "model.pt2").write_bytes(saved(exported))
    for read in (lambda: scopeir.from_torch(exported), lambda: scopeir.load(tmp_path / "model.pt2")):
        with pytest.raises(scopeir.ScopeIRError, match="_TensorQueue may hold"):
            read()


def test_writes_near_an_object_of_numbers_are_fine():
    model = Holder(lambda self, x: self.foo.add_tensor(x).relu_(), foo=foo())
    x = torch.randn(3)
    assert_same(captured("decomposed", model, (x,)).to_module()(x), model(x))


def test_a_write_that_left_no_trace_is_ruled_out():
    with pytest.raises(scopeir.ScopeIRError, match="run_decompositions hides in-place writes"):
        captured("decomposed", Holder(rotate, queue=queue()), (torch.ones(3),))


def test_an_object_that_holds_a_buffer_is_refused():
    model = Holder(lambda self, x: self.total.add_(x) + self.box.get())
    model.register_buffer("total", torch.zeros(3))
    model.box = classes._ContainsTensor(model.total)
    with pytest.raises(scopeir.ScopeIRError, match="'box' holds the memory of 'total'"):
        scopeir.from_torch(model, (torch.ones(3),))


def test_two_names_of_one_object_stay_one(tmp_path):
    def body(self, x):
        self.a.push(x)
        return self.b.pop()

    shared, x = queue(), torch.randn(3)
    program = scopeir.from_torch(Holder(body, a=shared, b=shared), (x,))
    for module in (program.to_module(), through_files(program, tmp_path).to_module(objects={"b": queue()})):
        assert module.a is module.b
        assert_same(module(x), x)


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_a_file_names_its_objects_without_unpickling_them(is_decomposed, tmp_path):
    x, n, m = torch.randn(3, 3)
    exported = torch.export.export(Attribute(), (x,), {"n": n, "m": m})
    (tmp_path / "model.pt2").write_bytes(
        saved(exported.run_decompositions({}) if is_decomposed else exported)
    )
    with pytest.warns(ScopeIRWarning, match="'inner.foo' is a pickle"):
        program = scopeir.load(tmp_path / "model.pt2")
    assert_same(program.to_module(objects={"inner.foo": foo()})(x, m=m, n=n), Attribute()(x, n=n, m=m))


def test_writing_a_pt2_keeps_the_object(tmp_path):
    model, x = Holder(lambda self, x: self.foo.add_tensor(x), foo=foo()), torch.randn(3)
    write_pt2(document_of(scopeir.from_torch(model, (x,))), tmp_path / "model.pt2")
    assert_same(torch.export.load(tmp_path / "model.pt2").module()(x), model(x))


def test_an_object_is_shared_unless_its_copy_is_faithful():
    class Forgetful:
        def __init__(self, count):
            self.count = count

        def __obj_flatten__(self):
            return (("count", torch.tensor(self.count)),)

        def __deepcopy__(self, memo):
            return Forgetful(0)

    kept = [Forgetful(1), classes._FooGetterSetter(1, 2)]
    assert all(copied(each) is each for each in kept)
    assert all(copied(each) is not each for each in (Forgetful(0), foo()))


def test_a_method_called_with_keywords(monkeypatch):
    fake = torch._library.fake_class_registry.find_fake_class(
        "__torch__.torch.classes._TorchScriptTesting._Foo"
    )
    monkeypatch.setattr(fake, "add_tensor", lambda self, _1: _1 * 2)
    model, x = Holder(lambda self, x: self.foo.add_tensor(_1=x), foo=foo()), torch.randn(3)
    assert_same(scopeir.from_torch(model, (x,)).to_module()(x), foo().add_tensor(x))


def test_wrong_objects_are_named(tmp_path):
    model = Holder(lambda self, x: self.foo.add_tensor(x), foo=foo())
    program = through_files(scopeir.from_torch(model, (torch.ones(3),)), tmp_path)
    for objects, message in [
        (None, "the object 'foo' .* is not saved with the program"),
        ({"fo": foo()}, "no object 'fo'; did you mean 'foo'"),
        ({"foo": queue()}, "must be a _TorchScriptTesting._Foo, got a _TorchScriptTesting._TensorQueue"),
    ]:
        with pytest.raises(scopeir.ScopeIRError, match=message):
            program.to_module(objects=objects)


def test_text_can_call_only_registered_methods():
    text = """
    func.func @forward(%foo: !bind.object<"_TorchScriptTesting._Foo">) {
      bind.call %foo "_method_names"()
      func.return
    }"""
    with pytest.raises(scopeir.ScopeIRError, match="has no method '_method_names'"):
        scopeir.parse(text).to_module()(foo())


def test_what_export_needs_of_a_class_is_spelled_out():
    model = Holder(lambda self, x: x + self.stack.top(), stack=classes._PickleTester([3, 4]))
    with pytest.raises(scopeir.ScopeIRError) as caught:
        scopeir.from_torch(model, (torch.ones(3),))
    assert 'register_fake_class("_TorchScriptTesting::_PickleTester")' in str(caught.value)
    assert "'stack'" in str(caught.value) and "__obj_flatten__" in str(caught.value)
    with pytest.raises(scopeir.ScopeIRError, match="add a method 'info' to the class"):
        scopeir.from_torch(Holder(lambda self, x: x + self.foo.info(), foo=foo()), (torch.ones(3),))
