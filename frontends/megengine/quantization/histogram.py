"""The statistics of HistogramObserver."""

from __future__ import annotations

import math

import numpy as np

from ..graph.records import Array

_QUANTILE_STEP = 1e-5


def merged_histogram(
    counts: Array, lowest: Array, highest: Array, values: Array, subdivisions: int
) -> tuple[Array, float, float]:
    """The counts with `values` added, and their new range. A first count of -1 marks an empty histogram."""
    bins, low, high = len(counts), values.min(), values.max()
    if counts[0] < 0:
        return np.histogram(values, bins, (low, high))[0], low, high
    low, high = min(low, lowest[()]), max(high, highest[()])
    if lowest == highest:
        old = np.histogram(lowest, bins, (low, high))[0] * counts.sum()
        return old + np.histogram(values, bins, (low, high))[0], low, high
    # The new bins are a whole number of subdivisions of the old ones, so the range grows a little further.
    part = float(highest - lowest) / (bins * subdivisions)
    parts_per_bin = math.ceil(float(high - low) / (bins * part))
    margin = (parts_per_bin * bins * part - float(high - low)) / 2
    start, end = float(low) - margin, float(high) + margin
    edges = np.arange(bins + 1) * parts_per_bin - round((float(lowest) - start) / part)
    below = np.interp(edges / subdivisions, np.arange(bins + 1), np.cumsum([0, *counts], dtype="float64"))
    return np.diff(below) + np.histogram(values, bins, (start, end))[0], start, end


def _squared_error(counts: Array, first: int, last: int, levels: int) -> float:
    """Of rounding to `levels` values that span these bins, with the values spread evenly in each bin."""
    step = (last - first + 1) / levels
    edges = np.arange(len(counts) + 1) - first
    level = np.clip(np.floor(edges / step), 0, levels - 1)
    integral = level * step**3 / 12 + (edges - (level + 0.5) * step) ** 3 / 3
    return float(counts @ np.diff(integral))


def best_bins(counts: Array, levels: int) -> tuple[int, int]:
    """Trims the sparser tail, a small quantile at a time, until the error stops falling."""
    cumulative, total = np.cumsum(counts).astype("float64"), float(counts.sum())
    first, last, low, high, least = 0, len(counts) - 1, 0.0, 1.0, math.inf
    while low < high:
        left = int(np.clip(cumulative.searchsorted((low + _QUANTILE_STEP) * total), first, last))
        right = int(
            np.clip(cumulative.searchsorted((high - _QUANTILE_STEP) * total, "right") - 1, first, last)
        )
        if left - first > last - right:
            trimmed, low = (left, last), low + _QUANTILE_STEP
        else:
            trimmed, high = (first, right), high - _QUANTILE_STEP
        if trimmed != (first, last):
            if (error := _squared_error(counts, *trimmed, levels)) > least:
                break
            (first, last), least = trimmed, error
    return first, last
