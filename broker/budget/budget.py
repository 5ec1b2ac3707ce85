"""A node's memory for messages on their way, and whether the cluster's disks can take more.

Each stage has a pool of its own, and frees it without help from an earlier stage, so waiting cannot go in a circle.
"""

import sys
from asyncio import AbstractEventLoop
from typing import Final

from leveret.broker.budget.pool import Pool, Wake
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.raft.names import node_of

UNMEASURED_BYTES = 1 << 30  # Stands for the memory and the disk limit until they are known.

# Shares of the memory limit. The store takes about a third, and the rest is for clients, queues and the program.
INCOMING_SHARE: Final = 1 / 8
IN_FLIGHT_SHARE: Final = 1 / 20
FORWARDING_SHARE: Final = 1 / 20
SHOVELS_SHARE: Final = 1 / 20
DELIVERIES_SHARE: Final = 1 / 6
LINK_SHARE: Final = 1 / 40
REQUESTS_SHARE: Final = 1 / 5
TRANSACTIONS_SHARE: Final = 1 / 5
# Of the disk limit. What all nodes have in flight when an alarm is raised is stored all the same, and twice at first.
IN_FLIGHT_DISK_SHARE: Final = 1 / 16
DISK_LIMIT_MIN: Final = 128 << 20  # A lower one counts as this, and leaves the rest to the store's reserve.
POOL_BYTES_MIN = 1 << 20
POOL_BYTES_MAX: Final = 1 << 30

SMALL_BATCH_BYTES = 4 << 10
SMALL_MESSAGE_BYTES = 128 << 10


class Budget:
    def __init__(self, loop: AbstractEventLoop) -> None:
        self.incoming = Pool(loop, SMALL_MESSAGE_BYTES)  # Publishes, from their first byte until queues have answered.
        self.transactions = Pool(loop)  # Publishes that wait for their client's commit.
        self.forwarding = Pool(loop)  # Messages that were read from one queue to go to others.
        self.in_flight = Pool(loop, SMALL_BATCH_BYTES)  # The copy for each queue, from sending it until the answer.
        self.deliveries = Pool(loop, SMALL_MESSAGE_BYTES)  # From reaching this node until a socket has them.
        self.shovels = Pool(loop)  # What shovels and their kind have read, until their destination has confirmed it.
        self.requests = Pool(loop)  # Large HTTP requests and responses.
        self.out_of_memory: list[str] = []  # The nodes that can hold nothing more, even with publishers blocked.
        self.definitions_bytes = sys.maxsize  # As a snapshot, which is held several times over while it is taken.
        self.link_bytes = 0  # For the deliveries that wait for the link to one node.
        self._takes_published = self._takes_forwarded = True
        self._waiting_for_disk: dict[Wake, None] = {}
        self.resize(UNMEASURED_BYTES, UNMEASURED_BYTES)

    def resize(self, memory_limit: int, disk_limit: int) -> None:
        disk_limit = max(disk_limit, DISK_LIMIT_MIN)
        self.incoming.limit = _bounded(memory_limit * INCOMING_SHARE)
        self.transactions.limit = _bounded(memory_limit * TRANSACTIONS_SHARE)
        self.forwarding.limit = _bounded(memory_limit * FORWARDING_SHARE)
        self.in_flight.limit = _bounded(min(memory_limit * IN_FLIGHT_SHARE, disk_limit * IN_FLIGHT_DISK_SHARE))
        self.deliveries.limit = _bounded(memory_limit * DELIVERIES_SHARE)
        self.shovels.limit = _bounded(memory_limit * SHOVELS_SHARE)
        self.requests.limit = _bounded(memory_limit * REQUESTS_SHARE)
        self.link_bytes = _bounded(memory_limit * LINK_SHARE)

    def check_memory(self, what: str, node: str | None, kind: ErrorKind = ErrorKind.PRECONDITION_FAILED) -> None:
        """Refuses one more lasting object on that node or, with None, on all. Waiting for it could take for ever."""
        for name in self.out_of_memory:
            if node in (None, name):
                detail = f"node {node_of(name)} is out of memory, and takes no more {what} until some is freed"
                raise BrokerError(kind, detail)

    def disks_take(self, is_forwarded: bool) -> bool:
        return self._takes_forwarded if is_forwarded else self._takes_published

    def when_disks_take_more(self, wake: Wake) -> None:
        self._waiting_for_disk[wake] = None

    def set_disks(self, *, take_published: bool, take_forwarded: bool) -> None:
        """Forwarding stops later than publishing, since what fills the disk may need it to reach a consumer."""
        is_easing = take_published > self._takes_published or take_forwarded > self._takes_forwarded
        self._takes_published, self._takes_forwarded = take_published, take_forwarded
        if is_easing:
            waiting, self._waiting_for_disk = self._waiting_for_disk, {}
            for wake in waiting:
                wake()


def _bounded(size: float) -> int:
    return max(POOL_BYTES_MIN, min(POOL_BYTES_MAX, int(size)))
