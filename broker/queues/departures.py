"""Messages that have left a queue other than by an ack. Applying only points at them; their ids are read afterwards."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from leveret.broker.message.properties import identifier_of
from leveret.broker.queues.blocked import Blocked
from leveret.broker.queues.ready import ReadyMessages
from leveret.broker.queues.run import Run
from leveret.broker.queues.stored import NEVER, BatchCache, StoredBatch
from leveret.broker.schema import queue_state_pb2 as state_pb
from leveret.broker.schema.history_pb2 import Fate
from leveret.raft.entry import DamageError

# For one entry. They are above what an entry expires or drops, and below what it may purge or reject.
MESSAGES_MAX = 20_000
READ_BYTES_MAX: Final = 32 << 20
RECORD_BYTES_MAX: Final = 1 << 20
# A purge would otherwise read nothing, and must stay quick.
LISTED_MAX = 8192
LISTED_ENTRIES_MAX: Final = 4096
LISTED_BYTES_MAX: Final = 8 << 20

FATES: Final[dict[int, int]] = {
    state_pb.REJECTED: Fate.REJECTED,
    state_pb.EXPIRED: Fate.EXPIRED,
    state_pb.MAXLEN: Fate.MAXLEN,
    state_pb.DELIVERY_LIMIT: Fate.DELIVERY_LIMIT,
}


class Departure:
    """Those to which one entry has done the same."""

    __slots__ = ("count", "entry", "kind", "runs", "time_ms", "to")

    def __init__(self, kind: int, entry: int, time_ms: int, to: str | None) -> None:
        self.kind = kind
        self.entry = entry
        self.time_ms = time_ms
        self.to = to
        self.count = 0
        self.runs: list[tuple[int, Sequence[int]]] = []  # By index and offsets. They may cover less than `count`.

    def add(self, index: int, offsets: Sequence[int]) -> None:
        self.runs.append((index, offsets))
        self.count += len(offsets)

    def read(self, batch_cache: BatchCache) -> Fate | None:
        """None if no message has an id. Their entries must still be in the log."""
        ids, examined, read_bytes, last_index = Identifiers(), 0, 0, 0
        for index, offsets in self.runs:
            if examined >= MESSAGES_MAX or read_bytes >= READ_BYTES_MAX or ids.size >= RECORD_BYTES_MAX:
                break
            try:
                batch = batch_cache[index]
            except DamageError:  # They are gone anyway, which may be the very way out of the damage.
                break
            if index != last_index:
                read_bytes, last_index = read_bytes + batch.stored_bytes, index
            ids.add_stored(batch, offsets)
            examined += len(offsets)
        if not ids.ids and examined == self.count and self.kind != Fate.UNDONE:
            return None
        fate = ids.as_fate(self.kind, self.time_ms)
        fate.entry, fate.unread = self.entry, self.count - examined
        if self.to is not None:
            fate.to = self.to
        return fate


class Identifiers:
    __slots__ = ("_route", "ids", "routes", "size")

    def __init__(self) -> None:
        self.ids: list[bytes] = []
        self.routes: list[bytes] = []
        self.size = 0
        self._route = b""

    def add_stored(self, batch: StoredBatch, offsets: Sequence[int]) -> None:
        for offset in offsets:
            identifier = identifier_of(batch.properties_of(offset))
            if identifier:
                self.add(identifier, batch.route_of(offset))

    def add(self, identifier: bytes, route: bytes) -> None:
        self.ids.append(identifier)
        self.size += len(identifier)
        if route == self._route:
            self.routes.append(b"")
        else:
            self.routes.append(route)
            self.size += len(route)
            self._route = route

    def as_fate(self, kind: int, time_ms: int) -> Fate:
        return Fate(kind=kind, time_ms=time_ms, ids=self.ids, routes=self.routes)  # type: ignore[arg-type]


def list_ready(departure: Departure, backlog: ReadyMessages, blocked: Blocked | None, batch_cache: BatchCache) -> None:
    """The oldest, up to the limits."""
    entries = size = 0
    with suppress(DamageError):
        for item in sorted(backlog.items_from(0), key=lambda each: each.index):
            if departure.count >= LISTED_MAX or entries >= LISTED_ENTRIES_MAX or size >= LISTED_BYTES_MAX:
                return
            size += item.size
            if isinstance(item, Run):
                entries += 1
                departure.add(item.index, item.offsets)
            else:
                entries += 1 + item.last_index - item.index
                for run in item.runs(batch_cache):
                    departure.add(run.index, run.offsets)
    index = blocked.index_from(0) if blocked else NEVER
    while blocked and index < NEVER and departure.count < LISTED_MAX:
        departure.add(index, blocked.offsets_at(index))
        index = blocked.index_from(index + 1)


def offsets_named(batch: StoredBatch, ids: Sequence[bytes]) -> list[int]:
    return [offset for offset in range(batch.count) if identifier_of(batch.properties_of(offset)) in ids]
