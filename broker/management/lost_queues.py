"""Queues that ended with their node. The catalog forgets them, and the cluster would then look the healthier for it."""

from collections.abc import Callable
from typing import Final, NamedTuple

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.state import State
from leveret.raft.names import node_of

REMEMBERED_MS: Final = 600_000  # Or for as long as the node is down.
REMEMBERED_MAX: Final = 1000


class Lost(NamedTuple):
    vhost: str
    name: str
    node: str
    lost_at: int


class LostQueues:
    """Leaves out exclusive and auto-delete queues, which are meant to go with their clients."""

    def __init__(self, catalog: State, reaches: Callable[[str], bool]) -> None:
        self.by_id: dict[int, Lost] = {}
        self._catalog = catalog
        self._reaches = reaches
        self._watched: list[tuple[Queue, str, int]] = []  # Each with its node, and that node's start.

    def review(self, now_ms: int) -> None:
        catalog = self._catalog
        for queue, name, boot in self._watched:
            node = catalog.nodes.get(name)
            if queue.id not in catalog.queues_by_id and not (node and node.boot == boot and self._reaches(name)):
                self.by_id[queue.id] = Lost(queue.vhost, queue.name, node_of(name), now_ms)
        self._watched = [
            (queue, name, node.boot)
            for name, node in catalog.nodes.items()
            for queue in catalog.transient_queues_on(name)
            if not (queue.owner or queue.auto_delete)
        ]
        self.by_id = {
            key: lost
            for key, lost in list(self.by_id.items())[-REMEMBERED_MAX:]
            if now_ms - lost.lost_at < REMEMBERED_MS or (lost.node in catalog.nodes and not self._reaches(lost.node))
        }
