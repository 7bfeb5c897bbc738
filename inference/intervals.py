"""Sets of numbers as sorted, disjoint intervals. Class k is the interval from k to k + 1."""

import math
from collections.abc import Iterable

Intervals = tuple[tuple[float, float], ...]
EVERYTHING: Intervals = ((-math.inf, math.inf),)


def union(parts: Iterable[Intervals]) -> Intervals:
    merged: list[tuple[float, float]] = []
    for low, high in sorted(interval for part in parts for interval in part):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return tuple(merged)


def complement(intervals: Intervals) -> Intervals:
    edges = [-math.inf, *(edge for interval in intervals for edge in interval), math.inf]
    return tuple((low, high) for low, high in zip(edges[::2], edges[1::2], strict=True) if low < high)


def intersection(parts: Iterable[Intervals]) -> Intervals:
    return complement(union(map(complement, parts)))


def overlapping(intervals: Intervals, start: float, stop: float) -> Intervals:
    """Drop what lies wholly outside start…stop."""
    return tuple((low, high) for low, high in intervals if high > start and low < stop)
