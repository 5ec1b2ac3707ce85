"""How long the journal's flushes take."""

from typing import Final

from raft.histogram import Histogram

FLUSH_BUCKETS_SECONDS: Final = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class FlushTimes(Histogram):
    def __init__(self) -> None:
        super().__init__(FLUSH_BUCKETS_SECONDS)
