"""What a node does, unasked, for the groups that it leads."""

from collections.abc import Collection
from typing import Final

from broker.catalog import changes
from broker.catalog.model import Queue
from broker.cluster.answer import Answer
from broker.cluster.catalog_replica import CatalogReplica
from broker.cluster.counters import Counters
from broker.cluster.courier import Courier
from broker.cluster.directory import Directory
from broker.cluster.post import Post
from broker.cluster.relocator import Relocator
from broker.cluster.sender import SESSION_BITS
from broker.cluster.server import CRASHED_KEY, QueueServer, Server
from broker.queues.queue import QueueMachine
from broker.queues.stored import Shelf
from broker.schema.queue_pb2 import Command, Configure, Evict

EXCLUSIVE_PATIENCE_SECONDS: Final = 3.0  # After this, an unreachable node's exclusive queues are deleted.
SHELVES_MAX: Final = 16
REVIEWS_MAX = 256  # In one turn.


class Steward:
    def __init__(
        self, post: Post, catalog: CatalogReplica, directory: Directory, counters: Counters, disconnect_seconds: float
    ) -> None:
        self.servers: dict[int, Server] = {}
        self.relocator = Relocator(post.host, catalog, self.servers)
        self._post = post
        self._catalog = catalog
        self._directory = directory
        self._counters = counters
        self._disconnect_seconds = disconnect_seconds
        self._couriers: dict[int, Courier] = {}
        self._shelves: dict[Shelf, None] = {}  # Those that keep a batch between turns, until the next tick.
        self._deleting: set[int] = set()
        self._due: dict[int, None] = {}
        self._unsettled: dict[int, None] = {}  # Reviewed again at each tick.
        if not post.host.store.was_clean:
            post.host.store.put(CRASHED_KEY, b"1")

    # Called by servers

    def took_office(self, server: Server) -> None:
        self.review(server.group.id)

    def advanced(self, server: Server) -> None:
        machine, queue_id = server.machine, server.group.id
        if isinstance(server, QueueServer) and server.queue_machine.is_sending and self._directory.boot:
            if queue_id not in self._couriers:
                queue = self._catalog.machine.queues_by_id[queue_id]
                self._couriers[queue_id] = Courier(
                    queue, server, self._post, self._catalog, self._directory, self._counters
                )
            self._couriers[queue_id].advance()
            self._unsettled[queue_id] = None
        elif machine.doomed and queue_id not in self._deleting and self._directory.boot:
            self._deleting.add(queue_id)
            self._catalog.submit(changes.delete_queue(queue_id))

    def answer_own_sender(self, group_id: int, answer: Answer) -> None:
        if sender := self._directory.senders.get(group_id):
            sender.answered(answer)

    def replica_changed(self, group_id: int) -> None:
        group = self.servers[group_id].group
        self._couriers.pop(group_id, None)
        self._counters.leader_changes += group.leadership is not None and group.replica.term > 1
        if not group.is_open:
            del self.servers[group_id]
            self._deleting.discard(group_id)
        if sender := self._directory.senders.get(group_id):
            sender.follow_local_replica()

    def shelf_in_use(self, shelf: Shelf) -> None:
        if shelf in self._shelves or len(self._shelves) < SHELVES_MAX:
            self._shelves[shelf] = None
        else:
            shelf.clear()

    # Reviewing

    def review(self, queue_id: int) -> None:
        self._due[queue_id] = None
        self._post.turn.gather.add(self._review_due)

    def review_all(self) -> None:
        for queue_id, server in self.servers.items():
            if server.in_office:
                self.review(queue_id)

    def tick(self) -> None:
        while self._shelves:
            self._shelves.popitem()[0].clear()
        unsettled, self._unsettled = self._unsettled, {}
        for queue_id in unsettled:
            self.review(queue_id)
        self.relocator.tick()
        self._drop_queues_of_the_dead()
        self._forget_crash()

    def _forget_crash(self) -> None:
        store = self._post.host.store
        if self._directory.boot and store.get(CRASHED_KEY):
            alone = [self._post.name]
            if all(server.in_office for server in self.servers.values() if server.group.members.voters == alone):
                store.put(CRASHED_KEY, b"")
                self._post.turn.output.add(store.flush)

    def _review_due(self) -> None:
        for queue_id in list(self._due)[:REVIEWS_MAX]:
            del self._due[queue_id]
            server, queue = self.servers.get(queue_id), self._catalog.machine.queues_by_id.get(queue_id)
            if server and queue and server.in_office and not self._review(server, queue):
                self._unsettled[queue_id] = None
        if self._due:
            self._post.turn.gather.add(self._review_due)

    def _review(self, server: Server, queue: Queue) -> bool:
        """Says whether there is nothing left to watch."""
        machine = server.machine
        server.group.touch()
        if not self._directory.boot or not self._catalog.is_current:
            return False
        if queue.settings_version > machine.settings_version and queue.settings != machine.settings:
            server.propose(Command(configure=Configure(settings=queue.settings, version=queue.settings_version)))
            return False
        self.relocator.review(server, queue)
        return self._evict_the_absent(server)

    def _evict_the_absent(self, server: Server) -> bool:
        machine, nodes = server.machine, self._catalog.machine.nodes
        settled = server.group.applied >= server.group.history.last_index  # Or a lost node's consumer may yet come.
        consuming: Collection[str] = ()
        if isinstance(machine, QueueMachine):
            consuming = {node for node, _ in machine.consumers.by_key}
        patience = self._disconnect_seconds
        if machine.settings.HasField("consumer_disconnected_timeout_ms"):
            patience = machine.settings.consumer_disconnected_timeout_ms / 1000
        for node, session in machine.sessions.items():
            boot, known = session.id >> SESSION_BITS, nodes.get(node)
            left = known is None and boot <= self._catalog.machine.index
            absent = (known is not None and known.boot > boot) or self._post.seconds_down(node) > patience
            if left or (absent and node in consuming):
                server.propose(Command(evict=Evict(node=node, session=session.id, for_good=left)))
            elif node in consuming and not self._post.reaches(node):
                settled = False
        return settled

    def _drop_queues_of_the_dead(self) -> None:
        group, catalog = self._catalog.group, self._catalog.machine
        if group is None or not group.is_authoritative:
            return
        for name, node in catalog.nodes.items():
            seconds = self._post.seconds_down(name)
            if seconds > EXCLUSIVE_PATIENCE_SECONDS and self._directory.boot:
                change = changes.drop_transient(name, node.boot, shared_too=seconds > self._disconnect_seconds)
                if catalog.check(change):
                    self._catalog.submit(change)
