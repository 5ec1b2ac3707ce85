"""Lets one stopped node go on as a cluster of its own, or without hearing from all of its peers."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import Enum
from pathlib import Path
from random import SystemRandom

from leveret.broker.catalog import changes
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.model import Queue
from leveret.broker.cluster.node import FOUNDED_KEY
from leveret.broker.cluster.roster import ADDRESSES_KEY
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.server.workers import folders
from leveret.raft.core.members import Member, Members
from leveret.raft.entry import COMMAND, DamageError, Entry
from leveret.raft.formation import Formation, new_replica_id, stored_name
from leveret.raft.names import is_first_worker
from leveret.raft.recovery import Survivor, survivors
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

    def __init__(self, directory: DataDirectory, store: Store, further: list[Store]) -> None:
        """`further` has the stores of the node's other workers."""
        self._stores = [store]
        self.node = stored_name(store)
        self._survivors, self._damaged = survivors(self.node, store)
        if CATALOG_GROUP not in self._survivors:
            raise RecoveryError(f"{directory.path} holds no sound copy of a cluster's definitions: use another node's")
        self._formation = Formation(self.node, [], store, SystemRandom())
        self._catalog = Catalog(_Unheard())
        self._survivors[CATALOG_GROUP].replay(self._catalog)
        if self._formation.directory_id in self._catalog.removed_directories:
            raise RecoveryError(f"{self.node} was removed from its cluster, so its data is stale: use another node's")
        members = set(self._catalog.node_names) - {self.node}
        if not members and self._survivors[CATALOG_GROUP].was_alone:
            raise RecoveryError(f"{self.node} is a cluster of its own already: start it with `leveret serve`")
        self.left_behind = sorted(members)
        # This may be a copy that is only looked into. What it took from other brokers would be thrown away with it.
        self.links_to_pause = [
            (vhost.name, *link) for vhost in self._catalog.vhosts.values() for link in sorted(vhost.started)
        ]
        self._homes = dict.fromkeys(self._survivors, store)
        for each in further:
            self._add_worker(each)

    def _add_worker(self, store: Store) -> None:
        """If a replica was moving between two workers, the better one goes on."""

        def worth(survivor: Survivor) -> tuple[bool, int]:
            return survivor.was_voter, survivor.next_index

        name = stored_name(store)
        if name and Formation(name, [], store, SystemRandom()).directory_id not in self._catalog.removed_directories:
            self._stores.append(store)
            found, damaged = survivors(name, store)
            self._damaged |= damaged
            for group, survivor in found.items():
                rival = self._survivors.get(group)
                if self._catalog.queue_of_group(group) and (rival is None or worth(survivor) > worth(rival)):
                    self._survivors[group], self._homes[group] = survivor, store

    def fates(self) -> list[tuple[Queue, Fate]]:
        return [(queue, self._fate(queue)) for queue in self._catalog.queues_by_id.values() if queue.durable]

    def _fate(self, queue: Queue) -> Fate:
        survivor = self._survivors.get(queue.id)
        if survivor is None:
            return Fate.DAMAGED if queue.id in self._damaged else Fate.LOST
        return Fate.WHOLE if survivor.was_alone else Fate.RECENT if survivor.was_voter else Fate.PARTIAL

    def carry_out(self) -> None:
        """It is one commit for each store, when that closes. The first worker's comes last, so it can be done again."""
        catalog, own = self._catalog, self._catalog.nodes.get(self.node)
        definitions, now_ms = self._survivors[CATALOG_GROUP], int(time.time() * 1000)
        steps = [changes.register(own.address if own else "", self._formation.directory_id)]
        steps.append(changes.set_draining(self.node, False))
        for vhost, component, name in self.links_to_pause:
            value = decode_document(catalog.vhosts[vhost].parameters[component, name])
            steps.append(changes.put_parameter(vhost, component, name, value, paused=True))
        token = secrets.randbits(64)
        for sequence, change in enumerate([*steps, *map(changes.remove_node, self.left_behind)]):
            proposal = changes.proposal(self.node, token, sequence, change)
            catalog.apply(definitions.next_index, Entry(0, now_ms, COMMAND, proposal))
        assert catalog.node_names == [self.node], "the catalog refused to drop the other nodes"
        definitions.go_on_from(catalog.snapshot())
        for group, survivor in self._survivors.items():
            if group != CATALOG_GROUP and not survivor.was_alone:
                survivor.go_on(now_ms)
        founding = Members([Member(self.node, new_replica_id(SystemRandom()))]).encode()
        for store in self._stores:
            for group in list(store.logs):
                if self._homes.get(group) is not store and (group in self._homes or not catalog.queue_of_group(group)):
                    store.erase(group)
            # A queue that this node had yet to found would wait for its other founders.
            store.put(FOUNDED_KEY, b"%d" % (catalog.next_queue_id - 1))
            store.put(ADDRESSES_KEY, b"{}")
            Formation(stored_name(store), [], store, SystemRandom()).secede(founding)
            forget_doubts(store)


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
    with _stopped_node(path) as ((directory, store), *further):
        yield Recovery(directory, store, [each for _, each in further])


@contextmanager
def open_trust(path: Path) -> Iterator[Callable[[], None]]:
    """Gives the step that lets a node whose directory is in doubt go on without some of its peers."""
    with _stopped_node(path) as workers:
        doubted = [store for directory, store in workers if _is_in_doubt(directory, store)]
        if not doubted:
            raise RecoveryError(f"{path} is not in doubt, so there is nothing to trust: start the node")

        def carry_out() -> None:
            for store in doubted:
                trust(store)

        yield carry_out


def _is_in_doubt(directory: DataDirectory, store: Store) -> bool:
    standing = read_standing(store)
    return bool(standing.doubt) or standing.fingerprint not in (b"", directory.fingerprint())


@contextmanager
def _stopped_node(path: Path) -> Iterator[list[tuple[DataDirectory, Store]]]:
    """Gives each worker's data, the first's first."""
    try:
        if not (path / STORE_FOLDER).is_dir():
            raise RecoveryError(f"{path} holds no node's data: give a stopped node's directory as --data-dir")
        with closing(asyncio.new_event_loop()) as loop, ExitStack() as stack:
            workers = []
            for index in folders.indexes_in(path):
                directory = stack.enter_context(closing(DataDirectory.open(folders.folder_of(path, index))))
                # The loop never runs, so a failure of the disk is raised where the store waits for it.
                workers.append((directory, Store(directory.disk(loop, lambda _: None))))
            if not is_first_worker(stored_name(workers[0][1])):
                raise RecoveryError(f"{path} is the folder of one worker: give its node's directory as --data-dir")
            # Closing marks the stop as clean, which would hide a crash from the queues that must know of one.
            were_clean = {store: store.was_clean for _, store in reversed(workers)}
            yield workers
            for store, was_clean in were_clean.items():
                store.close(clean=was_clean)
    except DirectoryError as error:
        raise RecoveryError(str(error)) from None
    except DamageError as damage:
        raise RecoveryError(f"the data in {path} is damaged ({damage}): use another node's, or a backup") from None
    except OSError as error:
        raise RecoveryError(f"cannot use {path} ({error}): check its owner, and that its disk has room") from None
