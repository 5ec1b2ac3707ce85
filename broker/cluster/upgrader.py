"""Raises the cluster's feature level once all its nodes can run a higher one."""

from asyncio import Future
from collections.abc import Iterable

from leveret.broker.catalog import changes
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.raft.host import Host


class Upgrader:
    """Nodes take up a level first and the catalog follows, so no release that would pass over its entry can get it."""

    def __init__(self, host: Host, catalog: CatalogReplica) -> None:
        self._host = host
        self._catalog = catalog
        self._raising: Future[BrokerError | bool] | None = None
        host.levels.on_change = self._review_soon

    @property
    def is_rising(self) -> bool:
        return self._catalog.machine.level < self._host.levels.in_force

    def take_up_common_level(self, nodes: Iterable[str]) -> None:
        """A node that is away may come back with any release, so it holds the level where it is."""
        host = self._host
        peers = [host.linked.get(name) for name in {*nodes, *host.linked} if name != host.name]
        host.take_up_level(min([host.levels.supported, *(peer.supported_level if peer else 0 for peer in peers)]))

    def review(self) -> None:
        host, group, catalog = self._host, self._catalog.group, self._catalog.machine
        host.take_up_level(catalog.level)
        own = catalog.nodes.get(host.name)
        # Until it has registered, it may not know all the nodes.
        if catalog.level == host.levels.supported or not (group and own and own.token == self._catalog.token):
            return
        self.take_up_common_level([*catalog.nodes, *group.members.by_node])
        level, is_idle = host.levels.in_force, self._raising is None or self._raising.done()
        if self.is_rising and is_idle and group.leadership and all(p.level >= level for p in host.linked.values()):
            self._raising = self._catalog.submit(changes.raise_level(level))

    def _review_soon(self) -> None:
        self._host.turn.gather.add(self.review)
