"""What a leader knows about one follower."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

from leveret.raft.ranges import IndexRange
from leveret.raft.schema import raft_pb2 as pb

# Unacknowledged bytes. They bound the sender's outbox and what a slow follower holds in memory.
GROUP_WINDOW_BYTES = 4 << 20
PEER_WINDOW_BYTES = 32 << 20
# To one peer, in a tick. All at once, those of a new link would stall the peer for long enough to end it again.
IDLE_PROBES_MAX = 1000


class Window:
    """The bytes that all groups have in flight to one peer, and the probes that idle ones may still send it."""

    __slots__ = ("_probes", "_waiting_probes", "silent_steps", "used", "waiting")

    def __init__(self) -> None:
        self.used = 0
        self.silent_steps = 0  # Counted by whoever asks. An answer sets it back.
        self.waiting: dict[Callable[[], None], None] = {}
        self._probes = 0
        self._waiting_probes: dict[Callable[[], None], None] = {}

    def take_probe(self, wake: Callable[[], None]) -> bool:
        if self._probes >= IDLE_PROBES_MAX:
            self._waiting_probes[wake] = None
            return False
        self._probes += 1
        return True

    def tick(self) -> None:
        self._probes = 0
        for wake in list(islice(self._waiting_probes, IDLE_PROBES_MAX)):
            del self._waiting_probes[wake]
            wake()

    def release(self, size: int) -> None:
        self.used -= size
        self.silent_steps = 0
        if self.waiting and self.used < PEER_WINDOW_BYTES:
            waiting, self.waiting = self.waiting, {}
            for wake in waiting:
                wake()


class Phase(Enum):
    UNKNOWN = auto()  # A probe is due as soon as there is a link.
    PROBED = auto()
    ABSENT = auto()  # The node does not know the group yet; it is probed again on the timer.
    STREAMING = auto()
    INSTALLING = auto()


@dataclass(slots=True)
class Transfer:
    snapshot: pb.Snapshot
    unsent: deque[IndexRange]  # Pinned by the sender until they have gone.
    sent: int  # The last entry that the follower has, or will have, been given.
    ended: bool = False


class Progress:
    __slots__ = (
        "_in_flight",
        "_in_flight_bytes",
        "_window",
        "caught_up_at",
        "commit",
        "held_back_until",
        "is_damaged_voter",
        "is_held_back",
        "is_watched",
        "match",
        "match_when_passed_over",
        "next",
        "node",
        "phase",
        "replica",
        "snapshot_offered_at",
        "successor_replica",
        "told_commit",
        "transfer",
    )

    def __init__(self, node: str, replica: int, next_index: int, window: Window) -> None:
        self.node = node
        self.replica = replica
        self.successor_replica: int | None = None  # The replica that answers on that node, if it is another.
        self.phase = Phase.UNKNOWN
        self.match = 0
        self.match_when_passed_over = 0  # As a successor. If it has come further since, it is not stalled.
        self.next = next_index
        self.commit = 0  # As the follower last reported it.
        self.told_commit = 0
        self.is_watched = False  # Someone reads its state, so it gets entries and commits at once.
        self.is_damaged_voter = False
        self.is_held_back = False  # No log is kept for it meanwhile.
        self.held_back_until = 0  # The commit when that last ended, unless it has failed to keep up since.
        self.snapshot_offered_at = 0  # Its replies up to this index are from before it had the last one it asked for.
        self.caught_up_at = 0  # Once it matches this far, a learner becomes a voter, and a voter may be held back.
        self.transfer: Transfer | None = None
        self._window = window
        self._in_flight: list[tuple[int, int]] = []
        self._in_flight_bytes = 0

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        self.transfer, self.is_held_back = None, False
        if phase is not Phase.STREAMING and phase is not Phase.INSTALLING:
            self.held_back_until = 0
        self._in_flight.clear()
        self._window.release(self._in_flight_bytes)
        self._in_flight_bytes = 0

    def has_room(self, wake: Callable[[], None]) -> bool:
        if self._window.used >= PEER_WINDOW_BYTES:
            self._window.waiting[wake] = None
            return False
        return self._in_flight_bytes < GROUP_WINDOW_BYTES

    def sent(self, last_index: int, size: int) -> None:
        self._in_flight.append((last_index, size))
        self._in_flight_bytes += size
        self._window.used += size

    def acknowledged(self, index: int) -> None:
        in_flight, size = self._in_flight, 0
        while in_flight and in_flight[0][0] <= index:
            size += in_flight.pop(0)[1]
        self._in_flight_bytes -= size
        self._window.release(size)
