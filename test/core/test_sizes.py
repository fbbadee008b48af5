"""Size expressions against Python's own arithmetic."""

import copy
import itertools
import random

import pytest

from scopeir import ScopeIRError
from scopeir.core.sizes import FUNCTIONS, Facts, compute, evaluate, parse_size, solve, symbol

RANGES = {"a": (0, None), "b": (1, 5), "c": (-3, None)}
POINTS = [dict(zip("abc", point)) for point in itertools.product((0, 1, 2, 3, 8), (1, 2, 5), (-3, 0, 1, 7))]
ARITHMETIC = ("add", "add", "sub", "mul", "floordiv", "mod", "min", "max")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["a", "b", "c", "a", 0, 1, 2, 3, 4, -1, -2])
    op = rng.choice(ARITHMETIC)
    right = rng.choice([2, 3, 4, "b", -2]) if op in ("floordiv", "mod") else random_tree(rng, depth - 1)
    return op, random_tree(rng, depth - 1), right


def random_condition(rng):
    return rng.choice(COMPARISONS), random_tree(rng, 2), random_tree(rng, 2)


def python_value(tree, point):
    if isinstance(tree, tuple):
        return FUNCTIONS[tree[0]](*(python_value(part, point) for part in tree[1:]))
    return point.get(tree, tree)


def expression(tree):
    if isinstance(tree, tuple):
        return compute(tree[0], *map(expression, tree[1:]))
    return symbol(tree) if isinstance(tree, str) else tree


@pytest.mark.parametrize("seed", range(4))
def test_normal_forms_and_proofs_agree_with_python(seed):
    rng = random.Random(seed)
    for _ in range(150):
        guards = [random_condition(rng) for _ in range(rng.randrange(3))]
        points = [point for point in POINTS if all(python_value(guard, point) for guard in guards)]
        facts = Facts(RANGES, map(expression, guards))
        for tree in (random_tree(rng, 4), random_condition(rng)):
            number = expression(tree)
            assert parse_size(str(number)) == number
            simple, (low, high) = facts.simplify(number), facts.bounds(number)
            for point in points:
                wanted = python_value(tree, point)
                assert evaluate(number, point) == evaluate(simple, point) == wanted, (tree, guards, point)
                assert low <= wanted <= high, (tree, guards, point)


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        ("seq + past", "past + seq"),
        ("(h - 1) // 2 + 1", "(h + 1) // 2"),
        ("((h + 1) // 2 + 1) // 2", "(h + 3) // 4"),
        ("batch * (past + seq) * 64 // (seq + past)", "64*batch"),
        ("(4*n + 6) % 4", "2"),
        ("not n > 512", "n <= 512"),
        ("floor(n * 1.5)", "floor(n * 1.5)"),
        ("n & 1 == 0", "n & 1 == 0"),
    ],
)
def test_equal_expressions_are_spelled_alike(written, normal):
    assert str(parse_size(written)) == normal
    assert copy.deepcopy(parse_size(written)) is parse_size(normal)


@pytest.mark.parametrize(
    "claim",
    [
        "n - n // 2 >= 0",
        "4*((n + 3) // 4) >= n",
        "min(n, 8) <= n",
        "n*m >= n",
        "4*(k // 4) == k",
        "total - m == n",
        "min(total, 1024) == total",
        "floor(n * 1.5) >= 0",
    ],
)
def test_facts_prove(claim):
    ranges = {"n": (0, None), "m": (1, None), "k": (0, None), "total": (0, 512)}
    facts = Facts(ranges, map(parse_size, ["k % 4 == 0", "total == n + m"]))
    assert facts.decide(parse_size(claim)) is True
    assert facts.decide(parse_size("n == 1")) is None


def test_solve_works_back_from_sums():
    assert solve([(parse_size("past + seq"), 7), (parse_size("2*seq + 1"), 5)]) == {"seq": 2, "past": 5}


def test_a_condition_protects_a_division():
    assert evaluate(parse_size("n == 0 or 8 % n == 0"), {"n": 0}) is True


@pytest.mark.parametrize(
    "text", ["(" * 300 + "n" + ")" * 300, "-" * 100 + "n", "(a + b + c + d) ** 60", "9 ** 9 ** 9"]
)
def test_an_expression_beyond_the_limits_says_so(text):
    with pytest.raises(ScopeIRError, match="too large"):
        parse_size(text)
