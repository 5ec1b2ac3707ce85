"""When a node is short of disk or memory, and how the other nodes hear of it."""

import logging
from asyncio import Event
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Final, NamedTuple

from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import Rpc

logger = logging.getLogger(__name__)

DISK: Final = "disk"
MEMORY: Final = "memory"
TOPIC: Final = "alarms"
# An alarm clears this far inside its limit, whichever is less, so that a node at its limit does not flap.
CLEARING_SHARE: Final = 0.1
CLEARING_BYTES_MAX: Final = 64 << 20
# Free pages inside the database count as room, but the journal cannot use them, and they may be too scattered for
# large values. So this share of the limit must be free in the file system itself.
UNCLAIMED_SHARE_MIN: Final = 0.5


class Reading(NamedTuple):
    """In bytes."""

    mem_used: int = 0
    mem_limit: int = 0
    disk_free: int = 0
    disk_free_limit: int = 0
    disk_reusable: int = 0  # Free inside the database file, beyond `disk_free`.

    @property
    def disk_room(self) -> int:
        """What is compared with `disk_free_limit`."""
        return min(self.disk_free + self.disk_reusable, int(self.disk_free / UNCLAIMED_SHARE_MIN))


def shortages(reading: Reading, raised: frozenset[str]) -> frozenset[str]:
    """The alarms that should be on, given those that are."""

    def margin(resource: str, limit: int) -> float:
        return min(limit * CLEARING_SHARE, CLEARING_BYTES_MAX) if resource in raised else 0

    is_short = {
        DISK: reading.disk_room < reading.disk_free_limit + margin(DISK, reading.disk_free_limit),
        MEMORY: reading.mem_used > reading.mem_limit - margin(MEMORY, reading.mem_limit),
    }
    return frozenset(resource for resource in is_short if is_short[resource])


class Alarms:
    def __init__(self, messenger: Messenger, rpc: Rpc) -> None:
        self.reading = Reading()
        self.by_node: dict[str, frozenset[str]] = {}  # The reachable nodes that have an alarm, this one included.
        self.watchers: list[Callable[[str | None], None]] = []  # Told each new `reason`.
        self._messenger = messenger
        self._rpc = rpc
        self._disks_have_room = Event()
        self._disks_have_room.set()
        rpc.handlers[TOPIC] = self._heard

    @property
    def local(self) -> frozenset[str]:
        return self.by_node.get(self._messenger.name, frozenset())

    @property
    def reason(self) -> str | None:
        """Why publishers are blocked, if they are. Any node may hold a replica of what they would publish to."""
        resources = sorted({resource for raised in self.by_node.values() for resource in raised})
        return f"low on {' & '.join(resources)}" if resources else None

    def disk_wait(self) -> Coroutine[Any, Any, None] | None:
        """What a publish that was already read must wait for, or clients that keep reconnecting would fill the disk."""

        async def wait() -> None:
            await self._disks_have_room.wait()

        return None if self._disks_have_room.is_set() else wait()

    def measured(self, reading: Reading) -> None:
        self.reading, before = reading, self.local
        raised = shortages(reading, before)
        if raised == before:
            return
        for resource in sorted(raised - before):
            logger.warning("Blocking publishers: %s", _explain(resource, reading))
        self._set(self._messenger.name, raised)
        for node in self._messenger.host.linked:
            self._tell(node)

    def node_changed(self, node: str) -> None:
        """An unreachable node's alarms lapse: nothing that is published can reach it."""
        self._set(node, frozenset())
        if self.local:
            self._tell(node)

    def _tell(self, node: str) -> None:
        self._rpc.tell(node, TOPIC, [text.encode() for text in (self._messenger.name, *sorted(self.local))])

    def _heard(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        node, *raised = (str(part, "utf-8") for part in parts)
        if raised:
            logger.warning("Blocking publishers: %s is low on %s", node, " and ".join(raised))
        self._set(node, frozenset(raised))
        return ()

    def _set(self, node: str, raised: frozenset[str]) -> None:
        before = self.reason
        if raised:
            self.by_node[node] = raised
        else:
            self.by_node.pop(node, None)
        if any(DISK in each for each in self.by_node.values()):
            self._disks_have_room.clear()
        else:
            self._disks_have_room.set()
        if self.reason != before:
            if self.reason is None:
                logger.info("No alarm is left, so publishers may go on")
            for watcher in self.watchers:
                watcher(self.reason)


def _explain(resource: str, reading: Reading) -> str:
    if resource == DISK:
        return (
            f"the disk has room for {reading.disk_room >> 20} MiB, under the limit of {reading.disk_free_limit >> 20}"
            " MiB. Let consumers drain the queues, make room, or lower --disk-free-limit"
        )
    return (
        f"{reading.mem_used >> 20} MiB of memory is in use, over the limit of {reading.mem_limit >> 20} MiB. "
        "Close some connections, add memory, or raise --memory-limit"
    )
