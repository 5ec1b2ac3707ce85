"""How backlogs have moved over the last minutes. Every replica keeps track, so a new leader knows the past."""

from itertools import pairwise, takewhile
from typing import Final, NamedTuple

from leveret.broker.management.history import SAMPLE_SECONDS
from leveret.broker.management.rates import Numbers
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.replica.local_replica import LocalReplica

WINDOW_SLOTS: Final = 180 // SAMPLE_SECONDS
MINUTE_SLOTS: Final = 60 // SAMPLE_SECONDS
UNAPPLIED_ENTRIES_MAX: Final = 6000  # More than a healthy follower gathers before it applies them.


class Growth(NamedTuple):
    per_second: float = 0
    last_rose: bool = False  # Its latest change was upward.
    keeps_rising: bool = False  # More than one burst, and a recent peak.


def levels_of(replica: LocalReplica) -> Numbers | None:
    """All, ready and unacknowledged messages. None from a replica that may be far from the truth."""
    group, machine = replica.group, replica.machine
    is_close = group.replica.is_voter and group.raft_log.last_index - group.applied <= UNAPPLIED_ENTRIES_MAX
    if not (group.is_authoritative if group.leadership else group.leader and is_close):
        return None
    if isinstance(machine, StreamMachine):
        return machine.next_offset - machine.first_offset, machine.next_offset - machine.first_offset, 0
    if not isinstance(machine, QueueMachine):
        return 0, 0, 0
    ready, unacked = machine.backlog.count, machine.unacked_count
    return ready + unacked, ready, unacked


class Trends:
    """A queue that has not changed within the window takes no room, and one that nobody asks about no time."""

    def __init__(self) -> None:
        # Slots and levels, after the one that it began from. The queue that changed last comes last.
        self._changes: dict[int, list[tuple[int, float]]] = {}
        self._slot = 0
        self._judged: dict[int, Growth] = {}  # In this slot.

    def record(self, queue_id: int, slot: int, before: float, ready: float) -> None:
        if ready != before:
            changes = self._changes[queue_id] = self._changes.pop(queue_id, [(slot - 1, before)])
            changes.append((slot, ready))
            _trim(changes, slot)

    def end_slot(self, slot: int) -> None:
        if slot < self._slot:  # The clock was set back, so what is known has no place in time.
            self._changes.clear()
        self._slot, self._judged = slot, {}
        for queue_id in list(takewhile(lambda key: self._changes[key][-1][0] <= slot - WINDOW_SLOTS, self._changes)):
            del self._changes[queue_id]

    def growth(self, queue_id: int) -> Growth | None:
        if queue_id not in self._judged and (changes := self._changes.get(queue_id)):
            _trim(changes, self._slot)
            self._judged[queue_id] = _growth(changes, max(self._slot, changes[-1][0]))
        return self._judged.get(queue_id)


def _trim(changes: list[tuple[int, float]], slot: int) -> None:
    while len(changes) > 2 and changes[1][0] <= slot - WINDOW_SLOTS:
        del changes[0]


def _growth(changes: list[tuple[int, float]], slot: int) -> Growth:
    gain, slots = changes[-1][1] - changes[0][1], min(WINDOW_SLOTS, max(MINUTE_SLOTS, slot - changes[0][0]))
    rises = [later > earlier for (_, earlier), (_, later) in pairwise(changes)]
    _, peak_slot = max((level, at) for at, level in changes)
    keeps_rising = gain > 0 and sum(rises) > 1 and slot - peak_slot <= MINUTE_SLOTS
    return Growth(round(gain / slots / SAMPLE_SECONDS, 3), rises[-1], keeps_rising)
