"""Gives up what is kept only so that a delete or a purge can be undone: when its time is over, or room is short."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.cluster.alarms import Alarms, Reading
from leveret.broker.cluster.losses import printable
from leveret.broker.replica.catalog_replica import PROPOSALS_MAX, CatalogReplica
from leveret.broker.replica.local_replica import LocalReplica, QueueReplica
from leveret.broker.schema.queue_pb2 import Command

logger = logging.getLogger(__name__)

DISK_MARGIN: Final = 1.5  # Times the disk limit, so that room is made before publishers are blocked.
FREEING_MS: Final = 5000  # By then what was given up shows as room on the disk.


class Kept(NamedTuple):
    since_ms: int
    queue_id: int
    purge_id: int  # Zero for a deleted queue.
    size: int


def disk_shortfall(reading: Reading) -> int:
    return max(0, int(reading.disk_free_limit * DISK_MARGIN) - reading.disk_room)


class Reclaimer:
    """The catalog's leader watches the time. Each node watches its own disk, and gives up only what lies on it."""

    def __init__(
        self, catalog: CatalogReplica, replicas: Mapping[int, LocalReplica], queue_clients: QueueClients, alarms: Alarms
    ) -> None:
        self._catalog = catalog
        self._replicas = replicas
        self._queue_clients = queue_clients
        self._alarms = alarms
        self._discarding: set[int] = set()
        self._freeing: deque[tuple[int, Kept]] = deque()  # Each with when it was given up.

    def tick(self, now_ms: int) -> None:
        if not self._catalog.is_current:
            return
        if self._catalog.group and self._catalog.group.is_authoritative:
            self._expire(now_ms)
        while self._freeing and not 0 <= now_ms - self._freeing[0][0] < FREEING_MS:
            self._freeing.popleft()
        if shortfall := disk_shortfall(self._alarms.reading):
            self._make_room(shortfall, now_ms)

    def _expire(self, now_ms: int) -> None:
        catalog = self._catalog.machine
        for record in list(catalog.deleted_empty.values()):
            if record.deletion.until_ms <= now_ms:
                self._discard(record.id, record.revivals)
        # A deleted queue takes the memory that any other does.
        excess = len(catalog.queues_by_id) + len(catalog.deleted) - self._catalog.queues_max
        for place, queue in enumerate(list(catalog.deleted.values())):
            assert queue.deletion is not None
            if queue.deletion.until_ms <= now_ms:
                self._discard(queue.id, queue.revivals)
            elif place < excess and self._discard(queue.id, queue.revivals):
                _warn("the delete", queue, "the cluster's queue limit is reached")

    def _discard(self, queue_id: int, revivals: int) -> bool:
        if queue_id in self._discarding or len(self._discarding) >= PROPOSALS_MAX:
            return False
        self._discarding.add(queue_id)
        outcome = self._catalog.submit(changes.discard_queue(queue_id, revivals))
        outcome.add_done_callback(lambda _: self._discarding.discard(queue_id))
        return True

    def _make_room(self, shortfall: int, now_ms: int) -> None:
        freeing = {kept for _, kept in self._freeing}
        shortfall -= sum(kept.size for kept in freeing)
        for kept in sorted(set(self._kept_here()) - freeing):
            queue = self._catalog.machine.placed_queue(kept.queue_id)
            assert queue is not None
            if shortfall <= 0 or not (kept.purge_id or self._discard(queue.id, queue.revivals)):
                return
            if kept.purge_id:
                self._queue_clients.of(queue).command(Command(discard_purge=kept.purge_id))
            _warn("a purge" if kept.purge_id else "the delete", queue, "the disk is short")
            self._freeing.append((now_ms, kept))
            shortfall -= kept.size

    def _kept_here(self) -> Iterator[Kept]:
        catalog = self._catalog.machine
        for queue_id, replica in self._replicas.items():
            if (queue := catalog.deleted.get(queue_id)) and queue.deletion:
                yield Kept(queue.deletion.remains.deleted_ms, queue_id, 0, replica.machine.pinned_bytes)
            elif isinstance(replica, QueueReplica) and queue_id in catalog.queues_by_id:
                for each in replica.queue_machine.purges.kept:
                    yield Kept(each.purge.purged_ms, queue_id, each.purge.id, each.purge.bytes)


def _warn(what: str, queue: Queue, cause: str) -> None:
    logger.warning("Giving up what would undo %s of %s, as %s", what, printable(queue.subject), cause)
