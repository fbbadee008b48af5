"""Inverses, linear systems, determinants and Cholesky factors, as loops over the columns, in float64."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from ..graph import GraphBuilder, Value
from .table import shaped, translates


class _Elimination(NamedTuple):
    solution: Value
    sign: Value
    log_determinant: Value
    info: Value
    """LAPACK's: 0, or the number of the first column without a pivot."""


def _first_failure(g: GraphBuilder, info: Value, fails: Value, column: Value) -> Value:
    return g.Where(g.Equal(info, 0) & fails, column + 1, info)


def _eliminate(g: GraphBuilder, matrix: Value, right: Value | None = None) -> _Elimination:
    """Gauss-Jordan, with the largest entry of each column as its pivot. `right` has the matrix's batch."""
    *batch, count, _ = g.sizes(matrix)
    rows, rank = g.Unsqueeze(g.arange(count), [1]), matrix.rank

    def step(k: Value, flag: Value, table: Value, sign: Value, logarithm: Value, info: Value) -> list[Value]:
        sizes = g.Abs(g.Gather(table, [k], axis=-1))
        sizes = g.Where(g.IsNaN(sizes), inf, sizes)  # ArgMax would pass over it, to a row that is done.
        best = g.ArgMax(g.Where(rows >= k, sizes, -1), axis=-2)
        order = g.Where(g.Equal(rows, k), best, g.Where(g.Equal(rows, best), k, rows))
        table = g.GatherElements(table, g.Expand(order, g.Shape(table)), axis=-2)
        row = g.Gather(table, [k], axis=-2)
        pivot = g.Gather(row, [k], axis=-1)
        row = row / g.Where(g.Equal(pivot, 0), 1, pivot)
        return [
            flag,
            g.Where(g.Equal(rows, k), row, table - g.Gather(table, [k], axis=-1) * row),
            g.Where(g.Equal(best, k), sign, -sign) * g.Where(g.IsNaN(pivot), 0, g.Sign(pivot)),
            logarithm + g.Log(g.Abs(pivot)),
            _first_failure(g, info, g.Equal(pivot, 0), k),
        ]

    table = g.Concat(g.cast(matrix, "float64"), right, axis=-1)
    totals = [g.full([*batch, 1, 1], *start) for start in ((1, "float64"), (0, "float64"), (0, "int64"))]
    table, *totals = g.loop(count, True, [shaped(value, [None] * rank) for value in (table, *totals)], step)
    return _Elimination(g.slice(table, -1, count), *(g.reshape(total, batch) for total in totals))


@translates("linalg_inv_ex")
def _inverse(g: GraphBuilder, matrix: Value, checks: bool) -> list[Value]:
    rows = g.arange(g.size(matrix, -1))
    found = _eliminate(g, matrix, g.Expand(g.Equal(g.Unsqueeze(rows, [1]), rows), g.Shape(matrix)))
    return [found.solution, _checked(g, found.info, checks)]


@translates("_linalg_solve_ex")
def _solve(g: GraphBuilder, matrix: Value, right: Value, is_left: bool, checks: bool) -> Any:
    """The results that it leaves out are the LU factors, which only a gradient reads."""
    is_vector = right.rank == 1 or right.shape == matrix.shape[:-1]
    if (
        g.is_used(1)
        or g.is_used(2)
        or not is_left
        or g.shape[: len(g.shape) - 2 + is_vector] != matrix.shape[:-2]
    ):
        return NotImplemented
    columns = g.Expand(g.Unsqueeze(right, [-1]) if is_vector else right, [*g.sizes(matrix)[:-1], 1])
    found = _eliminate(g, matrix, columns)
    solution = g.Squeeze(found.solution, [-1]) if is_vector else found.solution
    return [solution, None, None, _checked(g, found.info, checks)]


@translates("_linalg_det _linalg_slogdet")
def _determinant(g: GraphBuilder, matrix: Value) -> Any:
    count = len(g.op.results)
    if g.is_used(count - 2) or g.is_used(count - 1):
        return NotImplemented
    _, sign, logarithm, _ = _eliminate(g, matrix)
    return [sign, logarithm, None, None] if count == 4 else [sign * g.Exp(logarithm), None, None]


@translates("linalg_cholesky_ex")
def _cholesky(g: GraphBuilder, matrix: Value, is_upper: bool, checks: bool) -> list[Value]:
    *batch, count, _ = g.sizes(matrix)
    places, swapped = g.arange(count), [*range(len(batch)), len(batch) + 1, len(batch)]

    def step(k: Value, flag: Value, table: Value, info: Value) -> list[Value]:
        column = g.Gather(table, [k], axis=-1)
        pivot = g.Gather(column, [k], axis=-2)
        column = g.Where(g.Unsqueeze(places, [1]) >= k, column / g.Sqrt(pivot), 0)
        rest = table - column * g.permute(column, swapped)
        return [flag, g.Where(g.Equal(places, k), column, rest), _first_failure(g, info, ~(pivot > 0), k)]

    table = g.Identity(g.cast(g.permute(matrix, swapped) if is_upper else matrix, "float64"))
    initial = [shaped(value, [None] * matrix.rank) for value in (table, g.full([*batch, 1, 1], 0, "int64"))]
    lower, info = g.loop(count, True, initial, step)
    return [g.permute(lower, swapped) if is_upper else lower, _checked(g, g.reshape(info, batch), checks)]


translates("cholesky")(lambda g, matrix, is_upper: _cholesky(g, matrix, is_upper, True)[0])


def _checked(g: GraphBuilder, info: Value, checks: bool) -> Value:
    if checks:
        failures = g.ReduceSum(g.Abs(g.reshape(info, [-1])), keepdims=0)
        g.require(g.Equal(failures, 0), "a matrix is singular, or not positive definite")
    return info


translates("_linalg_check_errors")(lambda g, info, *_: [_checked(g, info, True)][:0])
