"""Puts the metrics of a node's workers together, so that the node shows as one."""

from collections import Counter
from collections.abc import Mapping
from typing import Final, NamedTuple

from msgspec import Struct

Key = tuple[str, str, tuple[tuple[str, str], ...]]  # A sample's family, name and labels.

# Gauges that each worker has a part of. Every other is the node's already, as the first worker sees it.
ADDED_GAUGES: Final = frozenset(
    (
        *("rabbitmq_queues", "rabbitmq_connections", "rabbitmq_channels", "rabbitmq_consumers"),
        *("rabbitmq_global_consumers", "rabbitmq_global_publishers"),
        *("rabbitmq_process_open_fds", "rabbitmq_process_max_fds"),
    )
)


class Part(Struct, array_like=True):
    """One worker's."""

    process: int  # Rises with each start.
    counters: list[tuple[Key, float]]
    gauges: list[tuple[Key, float]]
    tables: list[list[tuple[int, list[float]]]]  # Each row starts with a queue's id.


class _Seen(NamedTuple):
    process: int
    counters: dict[Key, float]


class FurtherCounters:
    """What the other workers have counted while this process has run.

    A plain sum would fall a little when one restarts, and Prometheus would take all that is left for new.
    """

    def __init__(self) -> None:
        self.totals: Counter[Key] = Counter()
        self.has_missed_their_start = False
        self._seen: dict[str, _Seen] = {}

    def add(self, parts: Mapping[str, Part], own_process: int) -> None:
        for name, part in parts.items():
            now, seen = dict(part.counters), self._seen.get(name)
            if seen and seen.process == part.process:
                before = seen.counters
            else:
                before = now if self.has_missed_their_start and part.process < own_process else {}
            now = {key: max(value, before.get(key, 0)) for key, value in now.items()}  # Two scrapes may overlap.
            self.totals.update({key: value - before.get(key, 0) for key, value in now.items()})
            self._seen[name] = _Seen(part.process, now)
