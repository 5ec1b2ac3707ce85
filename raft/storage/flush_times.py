"""How long the journal's flushes take."""

from bisect import bisect_left
from itertools import accumulate
from typing import Final

FLUSH_BUCKETS_SECONDS: Final = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class FlushTimes:
    """One thread writes it, and any may read it."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._counts = [0] * (len(FLUSH_BUCKETS_SECONDS) + 1)

    def add(self, seconds: float) -> None:
        self.seconds += seconds
        self._counts[bisect_left(FLUSH_BUCKETS_SECONDS, seconds)] += 1

    def cumulative_counts(self) -> list[int]:
        """The flushes that took up to each bucket's time, and lastly all of them."""
        return list(accumulate(self._counts))
