"""Lets one stopped node go on as a cluster of its own, or without hearing from all of its peers."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from enum import Enum
from functools import partial
from pathlib import Path
from random import SystemRandom

from leveret.broker.catalog import changes
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.catalog.model import Queue
from leveret.broker.cluster.node import FOUNDED_KEY
from leveret.broker.cluster.roster import ADDRESSES_KEY
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.raft.entry import COMMAND, DamageError, Entry
from leveret.raft.formation import Formation, stored_name
from leveret.raft.recovery import survivors
from leveret.raft.rollback.guard import forget_doubts, read_standing, trust
from leveret.raft.storage.directory import STORE_FOLDER, DataDirectory, DirectoryError
from leveret.raft.storage.store import Store


class RecoveryError(Exception):
    """Nothing was changed. The message is one line, and says what to do."""


class Fate(Enum):
    WHOLE = "loses nothing: its only replica is here"
    RECENT = "loses whatever had not reached this node"
    PARTIAL = "may lose much: the replica here was still being filled"
    DAMAGED = "is damaged here, and stays out of use until it is deleted"
    LOST = "loses ALL its messages: it has no replica here, and starts again empty"


class Recovery:
    """Changes nothing until `carry_out`."""

    def __init__(self, directory: DataDirectory, store: Store) -> None:
        self._store = store
        self.node = stored_name(store)
        self._survivors, self._damaged = survivors(self.node, store)
        if CATALOG_GROUP not in self._survivors:
            raise RecoveryError(f"{directory.path} holds no sound copy of a cluster's definitions: use another node's")
        self._formation = Formation(self.node, [], store, SystemRandom())
        self._catalog = Catalog(_Unheard())
        self._survivors[CATALOG_GROUP].replay(self._catalog)
        if self._formation.directory_id in self._catalog.removed_directories:
            raise RecoveryError(f"{self.node} was removed from its cluster, so its data is stale: use another node's")
        members = self._catalog.nodes.keys() - {self.node}
        if not members and self._survivors[CATALOG_GROUP].was_alone:
            raise RecoveryError(f"{self.node} is a cluster of its own already: start it with `leveret serve`")
        self.left_behind = sorted(members)

    def fates(self) -> list[tuple[Queue, Fate]]:
        return [(queue, self._fate(queue)) for queue in self._catalog.queues_by_id.values() if queue.durable]

    def _fate(self, queue: Queue) -> Fate:
        survivor = self._survivors.get(queue.id)
        if survivor is None:
            return Fate.DAMAGED if queue.id in self._damaged else Fate.LOST
        return Fate.WHOLE if survivor.was_alone else Fate.RECENT if survivor.was_voter else Fate.PARTIAL

    def carry_out(self) -> None:
        """All of it is one commit, when the store closes."""
        catalog, own = self._catalog, self._catalog.nodes.get(self.node)
        definitions, now_ms = self._survivors[CATALOG_GROUP], int(time.time() * 1000)
        steps = [changes.register(own.address if own else "", self._formation.directory_id)]
        steps.append(changes.set_draining(self.node, False))
        token = secrets.randbits(64)
        for sequence, change in enumerate([*steps, *map(changes.remove_node, self.left_behind)]):
            proposal = changes.proposal(self.node, token, sequence, change)
            catalog.apply(definitions.next_index, Entry(0, now_ms, COMMAND, proposal))
        assert list(catalog.nodes) == [self.node], "the catalog refused to drop the other nodes"
        definitions.go_on_from(catalog.snapshot())
        for group, survivor in self._survivors.items():
            if group != CATALOG_GROUP and not survivor.was_alone:
                survivor.go_on(now_ms)
        # A queue that this node had yet to found would wait for its other founders.
        self._store.put(FOUNDED_KEY, b"%d" % (catalog.next_queue_id - 1))
        self._store.put(ADDRESSES_KEY, b"{}")
        self._formation.secede(SystemRandom())
        forget_doubts(self._store)


class _Unheard:
    def nodes_changed(self) -> None: ...

    def queue_deleted(self, queue: Queue) -> None: ...

    def queue_discarded(self, queue: Queue) -> None: ...

    def queue_created(self, queue: Queue) -> None: ...

    def queue_changed(self, queue: Queue) -> None: ...

    def access_changed(self) -> None: ...

    def answered(self, index: int, node: str, token: int, sequence: int, outcome: BrokerError | bool) -> None: ...


@contextmanager
def open_recovery(path: Path) -> Iterator[Recovery]:
    with _stopped_node(path) as (directory, store):
        yield Recovery(directory, store)


@contextmanager
def open_trust(path: Path) -> Iterator[Callable[[], None]]:
    """Gives the step that lets a node whose directory is in doubt go on without some of its peers."""
    with _stopped_node(path) as (directory, store):
        standing = read_standing(store)
        if not standing.doubt and standing.fingerprint in (b"", directory.fingerprint()):
            raise RecoveryError(f"{path} is not in doubt, so there is nothing to trust: start the node")
        yield partial(trust, store)


@contextmanager
def _stopped_node(path: Path) -> Iterator[tuple[DataDirectory, Store]]:
    try:
        if not (path / STORE_FOLDER).is_dir():
            raise RecoveryError(f"{path} holds no node's data: give a stopped node's directory as --data-dir")
        with closing(asyncio.new_event_loop()) as loop, closing(DataDirectory.open(path)) as directory:
            # The loop never runs, so a failure of the disk is raised where the store waits for it.
            store = Store(directory.disk(loop, lambda _: None))
            # Closing marks the stop as clean, which would hide a crash from the queues that must know of one.
            was_clean = store.was_clean
            yield directory, store
            store.close(clean=was_clean)
    except DirectoryError as error:
        raise RecoveryError(str(error)) from None
    except DamageError as damage:
        raise RecoveryError(f"the data in {path} is damaged ({damage}): use another node's, or a backup") from None
    except OSError as error:
        raise RecoveryError(f"cannot use {path} ({error}): check its owner, and that its disk has room") from None
