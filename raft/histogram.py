"""Counts of values by size, in the shape that Prometheus takes."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate


class Histogram:
    """One thread writes it, and any may read it."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.total = 0.0
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)

    def add(self, total: float, count: int = 1) -> None:
        """Values that come together all count as their mean."""
        self.total += total
        self._counts[bisect_left(self._bounds, total / count)] += count

    def buckets(self) -> list[tuple[str, int]]:
        """Each bound, with the number of values up to it."""
        return list(zip([*map(str, self._bounds), "+Inf"], accumulate(self._counts), strict=True))
