"""The last ten minutes of rates and backlog. A slot is one sampling period, counted from 1970."""

from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Final, TypeAlias

SAMPLE_SECONDS: Final = 5
SLOTS: Final = 600 // SAMPLE_SECONDS
QUEUES_MAX: Final = 400  # On each node. They take 3.9 MB when all are full.
RATES: Final = ("publish", "confirm", "deliver_get", "ack")
LEVELS: Final = ("messages_ready", "messages_unacknowledged")
LEADERLESS, NO_REPLICA, FOLLOWER, LEADER = range(-1, 3)  # A node's role for a queue.
_LEVELS_AT: Final = 1 + len(RATES)
_MORE_AT: Final = _LEVELS_AT + len(LEVELS)
_WIDTH: Final = _MORE_AT + len(LEVELS) + 1

# The slot, the rates, and the levels of what the node leads. Then, for a queue, the levels of the node's replica and
# its role; for the cluster, how many queues the node leads and how many there are. Release 0.1.0 sends neither.
Sample: TypeAlias = Sequence[float]


class QueueHistories:
    """Holds samples only for the slots in which a queue changed, and only for so many queues."""

    def __init__(self) -> None:
        self._by_queue: OrderedDict[int, array[float]] = OrderedDict()  # The longest quiet first.

    def record(self, queue_id: int, sample: Sample) -> None:
        samples = self._by_queue.get(queue_id)
        if samples is None:
            if not any(sample[1:-1]) or not self._make_room(sample[0]):
                return
            samples = self._by_queue[queue_id] = array("d")
        self._by_queue.move_to_end(queue_id)
        samples.extend(sample)
        while len(samples) > _WIDTH and samples[_WIDTH] <= sample[0] - SLOTS:  # One older sample gives the first level.
            del samples[:_WIDTH]

    def latest_role(self, queue_id: int) -> float | None:
        return self._by_queue[queue_id][-1] if queue_id in self._by_queue else None

    def _make_room(self, slot: float) -> bool:
        """Active queues never displace each other, or with too many of them none would have a past."""
        if len(self._by_queue) >= QUEUES_MAX:
            quietest, samples = next(iter(self._by_queue.items()))
            if samples[-_WIDTH] >= slot - 1:
                return False
            del self._by_queue[quietest]
        return True

    def samples(self, queue_id: int, last_slot: int) -> list[Sample]:
        """For every slot from the first that is known. In a quiet one nothing flows, and the levels stay."""
        stored = self._by_queue.get(queue_id, array("d"))
        known = {int(stored[at]): stored[at : at + _WIDTH].tolist() for at in range(0, len(stored), _WIDTH)}
        first_slot = last_slot - SLOTS + 1
        latest = known[max(slot for slot in known if slot < first_slot)] if known and min(known) < first_slot else None
        samples: list[Sample] = []
        for slot in range(first_slot, last_slot + 1):
            latest = known.get(slot) or (latest and [slot, *[0.0] * len(RATES), *latest[_LEVELS_AT:]])
            if latest:
                samples.append(latest)
        return samples


class ClusterHistory:
    """Every node keeps every node's samples, so that a node's share of the past outlives it."""

    def __init__(self) -> None:
        self.by_node: dict[str, dict[int, Sample]] = {}
        self.has_asked_peers = False  # For what happened before this node started.

    def record(self, node: str, sample: Sample) -> None:
        self.by_node.setdefault(node, {})[int(sample[0])] = sample

    def trim(self, last_slot: int) -> None:
        for node, samples in list(self.by_node.items()):
            for slot in [slot for slot in samples if slot <= last_slot - SLOTS]:
                del samples[slot]
            if not samples:
                del self.by_node[node]

    def samples(self) -> Iterable[Sample]:
        return (sample for samples in self.by_node.values() for sample in samples.values())


Levels: TypeAlias = tuple[Sequence[float], float]  # And the number of queues that they lack.


def _summed(samples: Sequence[Sample], start: int, stop: int) -> list[float]:
    return [sum(sample[place] for sample in samples) for place in range(start, stop)]


def cluster_levels(samples: Sequence[Sample]) -> Levels:
    lacking = 0.0
    if all(len(sample) > _MORE_AT for sample in samples):
        lacking = min(sample[-1] for sample in samples) - sum(sample[-2] for sample in samples)
    return _summed(samples, _LEVELS_AT, _MORE_AT), max(0, lacking)


def queue_levels(is_led_now: bool, samples: Sequence[Sample]) -> Levels:
    """A follower speaks for a leader that has died since. If all its replicas have, nothing is known."""
    replicas = [sample for sample in samples if len(sample) == _WIDTH and sample[-1] != NO_REPLICA]
    best = max(replicas, key=lambda sample: sample[-1], default=None)
    if best is None:
        return _summed(samples, _LEVELS_AT, _MORE_AT), not is_led_now
    return best[_MORE_AT:-1], best[-1] == LEADERLESS


def series(samples: Iterable[Sample], last_slot: int, levels_in: Callable[[list[Sample]], Levels]) -> dict[str, object]:
    """Puts the nodes' samples together slot by slot, into a list for each figure."""
    by_slot: dict[int, list[Sample]] = {}
    for sample in samples:
        if last_slot - SLOTS < sample[0] <= last_slot:
            by_slot.setdefault(int(sample[0]), []).append(sample)
    figures: dict[str, list[float]] = {name: [] for name in ("timestamps", *RATES, *LEVELS, "queues_without_figures")}
    for slot, some in sorted(by_slot.items()):
        (levels, lacking), rates = levels_in(some), _summed(some, 1, _LEVELS_AT)
        row = slot * SAMPLE_SECONDS * 1000, *(round(rate, 1) for rate in rates), *map(round, levels), int(lacking)
        for column, value in zip(figures.values(), row, strict=True):
            column.append(value)
    return {"interval": SAMPLE_SECONDS, **figures}
