"""Keeps this node's links, and its own part in the cluster, in step with the catalog's list of nodes."""

import json
from asyncio import Future
from collections.abc import Callable, Sequence
from typing import Final

from leveret.broker.catalog.catalog import Catalog
from leveret.broker.internode.futures import resolve
from leveret.broker.internode.rpc import Rpc
from leveret.raft.host import Host
from leveret.raft.storage.store import Store

ADDRESSES_KEY: Final = "addresses"  # The catalog's newest entries cannot be read until its majority has been found.
REMOVED_KEY: Final = "removed"
TOPIC: Final = "removed"
FAREWELL_SECONDS: Final = 3.0  # A removed node keeps its link for this long, to hear that it was removed.


def remembered_addresses(store: Store) -> dict[str, str]:
    """Of the cluster's nodes, this one included, as it last knew them."""
    addresses: dict[str, str] = json.loads(store.get(ADDRESSES_KEY) or b"{}")
    return addresses


class Roster:
    def __init__(self, host: Host, rpc: Rpc, catalog: Catalog) -> None:
        self.removed: Future[None] = host.loop.create_future()
        self.drain_watchers: list[Callable[[], None]] = []
        self._host = host
        self._rpc = rpc
        self._catalog = catalog
        self._addresses = remembered_addresses(host.store)
        self._listed = list(host.formation.listed)  # Their addresses hold until the catalog has news of them.
        self._replayed: dict[str, None] = {}  # Met in the catalog's past, so some may have been removed since.
        self._is_registered = False
        rpc.handlers[TOPIC] = self._hear_of_removal
        if host.store.get(REMOVED_KEY):
            resolve(self.removed, None)
        self._add_unlisted(self._addresses)

    @property
    def is_drained(self) -> bool:
        return self._host.name in self._host.resting

    def registered(self) -> None:
        """The catalog is no longer replaying its past."""
        self._is_registered = True
        self._follow_addresses()
        self._remember()

    def nodes_changed(self) -> None:
        host, catalog, was_drained = self._host, self._catalog, self.is_drained
        if host.formation.directory_id in catalog.removed_directories:
            self._leave()
        for name, peer in host.linked.items():
            if peer.directory_id in catalog.removed_directories:
                self._rpc.tell(name, TOPIC, [b"%d" % peer.directory_id])
        host.resting = frozenset(name for name, node in catalog.nodes.items() if node.draining)
        if self.is_drained != was_drained:
            for watcher in self.drain_watchers:
                watcher()
        if not self._is_registered:
            self._add_unlisted({name: node.address for name, node in catalog.nodes.items()})
        elif self._follow_addresses():
            self._remember()

    def _add_unlisted(self, addresses: dict[str, str]) -> None:
        for name, address in addresses.items():
            if name not in self._listed:
                self._replayed[name] = None
                self._add_peer(name, address)

    def _add_peer(self, name: str, address: str) -> None:
        if self._host.transport and address and name != self._host.name:
            self._host.transport.add_peer(name, address)

    def _follow_addresses(self) -> bool:
        before, self._addresses = self._addresses, {name: node.address for name, node in self._catalog.nodes.items()}
        for name, address in self._addresses.items():
            if before.get(name, address if name in self._listed else None) != address:
                self._add_peer(name, address)
        if self._catalog.removed_directories:  # Until then, a listed node may be a founder that has yet to register.
            for name in dict.fromkeys([*before, *self._listed, *self._replayed]):
                if name not in self._addresses:
                    self._host.loop.call_later(FAREWELL_SECONDS, self._forget, name)
            self._listed = [name for name in self._listed if name in self._addresses]
        self._replayed.clear()
        return before != self._addresses

    def _remember(self) -> None:
        self._put(ADDRESSES_KEY, json.dumps(self._addresses).encode())

    def _put(self, key: str, value: bytes) -> None:
        self._host.store.put(key, value)
        self._host.when_durable(lambda: None)

    def _forget(self, name: str) -> None:
        peer, catalog = self._host.linked.get(name), self._catalog
        is_joining = peer is not None and peer.directory_id not in catalog.removed_directories
        if self._host.transport and self._host.groups and name not in catalog.nodes and not is_joining:
            self._host.transport.remove_peer(name)

    def _hear_of_removal(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        if int(bytes(parts[0])) == self._host.formation.directory_id:
            self._leave()
        return ()

    def _leave(self) -> None:
        if not self.removed.done():
            self._put(REMOVED_KEY, b"1")
            resolve(self.removed, None)
