"""Counts of values by size, in the shape that Prometheus takes."""

from collections.abc import Sequence
from itertools import accumulate


class Histogram:
    """One thread writes it, and any may read it."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.total = 0.0
        self._bounds = [float(bound) for bound in bounds]
        self._labels = [*map(str, bounds), "+Inf"]
        self._counts = [0] * (len(bounds) + 1)

    def add(self, total: float, count: int = 1) -> None:
        """Values that come together all count as their mean."""
        self.total += total
        mean, place = total / count, 0
        while place < len(self._bounds) and self._bounds[place] < mean:  # Compiled, this beats a bisection.
            place += 1
        self._counts[place] += count

    def buckets(self) -> list[tuple[str, int]]:
        """Each bound, with the number of values up to it."""
        return list(zip(self._labels, accumulate(self._counts), strict=True))
