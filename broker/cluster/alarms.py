"""When a node is short of disk or memory, and how the other nodes hear of it."""

import logging
import sys
from asyncio import Event
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Final, NamedTuple

from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import Rpc
from leveret.raft.names import is_first_worker

logger = logging.getLogger(__name__)

DISK: Final = "disk"
MEMORY: Final = "memory"
TOPIC: Final = "alarms"
CRITICAL_TOPIC: Final = "critical"
# An alarm clears this far inside its limit, whichever is less, so that a node at its limit does not flap.
CLEARING_SHARE: Final = 0.1
CLEARING_BYTES_MAX: Final = 64 << 20
# Free pages inside the database count as room, but the journal cannot use them, and they may be too scattered for
# large values. So this share of the limit must be free in the file system itself.
UNCLAIMED_SHARE_MIN: Final = 0.5
CRITICAL_DISK_SHARE: Final = 0.75  # Of the limit. Below it, blocking publishers has not been enough.
BUDGET_SHARE_MIN: Final = 0.25  # Of the memory limit, however much of it only objects can use.
DEFINITIONS_SHARE: Final = 0.1  # Of the memory ceiling.
CATCH_UP_DISK_SHARE: Final = 0.5  # Below it, the node's replicas stop catching up.


class Reading(NamedTuple):
    """In bytes, for all of a node's workers together."""

    mem_used: int = 0
    mem_limit: int = 0
    disk_free: int = 0
    disk_free_limit: int = 0
    disk_reusable: int = 0  # Free inside the database file, beyond `disk_free`.
    mem_reusable: int = 0  # Free inside the interpreter, beyond `mem_used`. Objects can have it, but bodies cannot.
    mem_ceiling: int = sys.maxsize  # Above it, blocking publishers has not been enough.
    workers: int = 1  # Each has an equal share of the budget.
    worker_mem_used: int = 0  # This worker's part.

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


def critical_shortages(reading: Reading, raised: frozenset[str]) -> frozenset[str]:
    disk_limit = int(reading.disk_free_limit * CRITICAL_DISK_SHARE)
    return shortages(reading._replace(mem_limit=reading.mem_ceiling, disk_free_limit=disk_limit), raised)


class Alarms:
    def __init__(self, messenger: Messenger, rpc: Rpc) -> None:
        self.reading = Reading()
        self.by_node: dict[str, frozenset[str]] = {}  # The reachable nodes that have an alarm, this one included.
        self.critical: dict[str, frozenset[str]] = {}  # The shortages that stop more than publishers.
        self.watchers: list[Callable[[str | None], None]] = []  # Told each new `reason`.
        self.on_local: Callable[[str, bool], None] = lambda *_: None  # Told of this node's, set or cleared.
        self._messenger = messenger
        self._rpc = rpc
        self._disks_have_room = Event()
        self._disks_have_room.set()
        rpc.handlers[TOPIC], rpc.handlers[CRITICAL_TOPIC] = self._heard, self._heard_critical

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
        messenger, before = self._messenger, self.local
        memory = max(reading.mem_limit - reading.mem_reusable, int(reading.mem_limit * BUDGET_SHARE_MIN))
        messenger.budget.resize(memory // reading.workers, reading.disk_free_limit // reading.workers)
        messenger.budget.definitions_bytes = int(reading.mem_ceiling * DEFINITIONS_SHARE) // reading.workers
        self.reading = reading
        self._pace_catching_up(reading)
        was_critical = self.critical.get(messenger.name, frozenset())
        raised, critical = shortages(reading, before), critical_shortages(reading, was_critical)
        if (raised, critical) == (before, was_critical):
            return
        for resource in sorted(raised - before):
            logger.warning("Blocking publishers: %s", _explain(resource, reading))
        if DISK in critical - was_critical:
            logger.warning("Dead letters and delayed messages wait too: %s", _explain(DISK, reading))
        if MEMORY in critical - was_critical:
            logger.warning("Refusing new connections, consumers and definitions: %s", _explain(MEMORY, reading))
        for resource in sorted(raised ^ before):
            self.on_local(resource, resource in raised)
        self.critical[messenger.name] = critical
        self._set(messenger.name, raised)
        for node in messenger.host.linked:
            self._tell(node)

    def _pace_catching_up(self, reading: Reading) -> None:
        gate = self._messenger.host.catch_up
        if gate.has_room and reading.disk_room < reading.disk_free_limit * CATCH_UP_DISK_SHARE:
            gate.has_room = False
            logger.warning("Replicas that are far behind stop catching up: %s", _explain(DISK, reading))
        elif reading.disk_room >= reading.disk_free_limit * CRITICAL_DISK_SHARE:
            gate.has_room = True

    def node_changed(self, node: str) -> None:
        """An unreachable node's alarms lapse: nothing that is published can reach it."""
        self.critical.pop(node, None)
        self._set(node, frozenset())
        if self.local:
            self._tell(node)

    def _tell(self, node: str) -> None:
        name = self._messenger.name
        for topic, resources in ((TOPIC, self.local), (CRITICAL_TOPIC, self.critical[name])):
            self._rpc.tell(node, topic, [text.encode() for text in (name, *sorted(resources))])

    def _heard_critical(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        node, *critical = (str(part, "utf-8") for part in parts)
        self.critical[node] = frozenset(critical)
        self._set(node, self.by_node.get(node, frozenset()))
        return ()

    def _heard(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        node, *raised = (str(part, "utf-8") for part in parts)
        if raised and frozenset(raised) != self.by_node.get(node) and is_first_worker(node):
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
        self._messenger.budget.out_of_memory = [name for name, each in self.critical.items() if MEMORY in each]
        self._messenger.budget.set_disks(
            take_published=self._disks_have_room.is_set(),
            take_forwarded=not any(DISK in each for each in self.critical.values()),
        )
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
