"""Pipeline strings, in every form that mlir-opt documents."""

from dataclasses import dataclass, field
from typing import Literal
from unittest.mock import patch

import pytest
from xdsl.passes import ModulePass

from scopeir import ScopeIRError
from scopeir.passes.infrastructure.pipeline import parse_pipeline
from scopeir.passes.infrastructure.registry import PLUGIN_PASSES


@dataclass(frozen=True)
class P(ModulePass):
    name = "p"

    skip: tuple[str, ...] = ()
    is_on: bool = False
    bits: Literal[4, 8] = 8
    only: str | list[str] | None = None
    sizes: dict[str, int] = field(default_factory=dict)

    def apply(self, ctx, op):
        pass


def parsed(text):
    with patch.dict(PLUGIN_PASSES, p=P):
        return parse_pipeline(text)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("", 0),
        (" ", 0),
        ("builtin.module()", 0),
        ("p, p{} ,p { },", 3),
        ("builtin.module(func.func(p))", 1),
        ("builtin.module(p, builtin.module(func.func(p,p), any(p{ })) , p)", 5),
        ("builtin.module(\n  func.func(\n    p\n  ),\n  func.func(),\n  p\n)\n", 2),
    ],
)
def test_nesting(text, count):
    assert parsed(text) == [P()] * count


@pytest.mark.parametrize(
    "options",
    [
        "skip=a.b,*.norm is-on",
        "skip={a.b,*.norm} is-on=true",
        "is_on=1 skip={ a.b, *.norm }",
        "skip={a.b},{*.norm},is-on=True",
        "skip = a.b, *.norm is-on",
        """skip="a.b",'*.norm' is-on""",
        'skip="a.b, *.norm" is-on',
        "skip=a.b is-on skip=*.norm",
        "only= skip=a.b,*.norm is-on",
    ],
)
def test_lists(options):
    (found,) = parsed(f"builtin.module(p{{{options}}})")
    assert (found.skip, found.is_on) == (("a.b", "*.norm"), True)


def test_choices_free_keys_and_odd_words():
    text = r'p{batch=1 past_length=-2 bits=4 only=layers.[0-3].(x),"a \"}, b" skip={}}'
    assert parsed(text) == [P((), False, 4, ["layers.[0-3].(x)", 'a "}, b'], {"batch": 1, "past_length": -2})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p{bits=5}", "'bits' of 'p' takes 4 or 8"),
        ("p{batch=x}", "'batch' of 'p' takes an integer"),
        ("p{skip={a}", "or '}'"),
        ("p p", "commas between"),
        ("p)", "commas between"),
        ("builtin.module(p", r"expected '\)'"),
        ("p(bits=4)", "options go in braces"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(ScopeIRError, match=message):
        parsed(text)
