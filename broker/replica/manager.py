"""What a node does, unasked, for the groups that it leads."""

from collections.abc import Collection
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue
from leveret.broker.client.queue_client import SESSION_BITS
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.internode.answer import FORGOTTEN, Answer
from leveret.broker.internode.counters import Counters
from leveret.broker.internode.messenger import Messenger
from leveret.broker.queues.machine import BatchMachine
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.stored import BatchCache
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.fates import FateLog
from leveret.broker.replica.forwarder import Forwarder
from leveret.broker.replica.housekeeping import Housekeeper, needs_housekeeping
from leveret.broker.replica.local_replica import CRASHED_KEY, LocalReplica, QueueReplica, ReplicaListener
from leveret.broker.replica.relocator import Relocator
from leveret.broker.replica.returns import Returns
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.queue_pb2 import Command, Configure, Evict
from leveret.broker.schema.undo_pb2 import Remains
from leveret.broker.topics.machine import TopicMachine

EXCLUSIVE_TIMEOUT_SECONDS: Final = 3.0  # After this, an unreachable node's exclusive queues are deleted.
ASKER_SECONDS: Final = 0.5  # For the node that deleted a queue to tell the catalog, before the leader does.
BATCH_CACHES_MAX: Final = 16
REVIEWS_MAX = 256  # In one turn.


class ReplicaManager(ReplicaListener):
    def __init__(
        self,
        messenger: Messenger,
        catalog: CatalogReplica,
        queue_clients: QueueClients,
        counters: Counters,
        disconnect_seconds: float,
    ) -> None:
        self.replicas: dict[int, LocalReplica] = {}
        self.relocator = Relocator(messenger.host, catalog, self.replicas)
        self.fates = FateLog(messenger, catalog.machine)
        self._returns = Returns(catalog, self.replicas)
        self._messenger = messenger
        self._catalog = catalog
        self._queue_clients = queue_clients
        self._counters = counters
        self._disconnect_seconds = disconnect_seconds
        self._forwarders: dict[int, Forwarder] = {}
        self._batch_caches: dict[BatchCache, None] = {}  # Those that keep a batch between turns, until the next tick.
        self._deleting: dict[int, int] = {}  # By queue, the revivals after which it was last reported as deleted.
        self._housekeepers: dict[int, Housekeeper] = {}
        self._due: dict[int, None] = {}
        self._unsettled: dict[int, None] = {}  # Reviewed again at each tick.
        if not messenger.host.store.was_clean:
            messenger.host.store.put(CRASHED_KEY, b"1")

    # Called by servers

    def became_leader(self, replica: LocalReplica) -> None:
        self.review(replica.group.id)

    def advanced(self, replica: LocalReplica) -> None:
        machine, queue_id = replica.machine, replica.group.id
        while machine.forgotten:
            self._tell_of_forgetting(queue_id, *machine.forgotten.popitem())
        if needs_housekeeping(replica):
            if queue_id not in self._housekeepers:
                self._housekeepers[queue_id] = Housekeeper(replica, self._catalog)
            self._housekeepers[queue_id].advance()
        if isinstance(replica, QueueReplica) and replica.queue_machine.is_sending and self._queue_clients.boot:
            if queue_id not in self._forwarders:
                queue = self._catalog.machine.queue_of_group(queue_id)
                assert queue is not None
                self._forwarders[queue_id] = Forwarder(
                    queue, replica, self._messenger, self._catalog, self._queue_clients, self._counters
                )
            self._forwarders[queue_id].advance()
            self._unsettled[queue_id] = None
            if not (machine.deleted and self._forwarders[queue_id].is_stuck):
                return
        if machine.deleted and self._deleting.get(queue_id) != machine.settings.revivals and self._queue_clients.boot:
            self._deleting[queue_id] = machine.settings.revivals
            queue = self._catalog.machine.queue_of_group(queue_id)
            if queue is not None and not machine.settings.is_deleted:
                self._report_deletion(queue, machine)

    def _report_deletion(self, queue: Queue, machine: BatchMachine) -> None:
        """Usually the node that asked does, and a second change would be wasted."""
        asker_reports = machine.deleted_by is not None and not queue.settings.HasField("dead_letter_exchange")
        deletion, revivals = _as_asked(changes.delete_queue(queue.id), machine), queue.revivals
        change = changes.undoably(deletion, queue, machine.remains() or Remains(), self._messenger.host.wall_time_ms())

        def report() -> None:
            present = self._catalog.machine.queue_of_group(queue.id)
            if present is not None and present.revivals == revivals and present.deletion is None:
                self._catalog.submit(change)

        if asker_reports:
            self._messenger.loop.call_later(ASKER_SECONDS, report)
        else:
            self._catalog.submit(change)

    def departed(self, replica: LocalReplica) -> None:
        self.fates.departed(replica)

    def _tell_of_forgetting(self, queue_id: int, node: str, session: int) -> None:
        self._messenger.answer(node, queue_id, Answer(session, FORGOTTEN, False, []))

    def replica_changed(self, group_id: int) -> None:
        group = self.replicas[group_id].group
        if forwarder := self._forwarders.pop(group_id, None):
            forwarder.transmitter.close()
        self._housekeepers.pop(group_id, None)
        self._counters.leader_changes += group.leadership is not None and group.replica.term > 1
        if not group.is_open:
            del self.replicas[group_id]
            self._deleting.pop(group_id, None)
        if queue_client := self._queue_clients.by_id.get(group_id):
            queue_client.follow_local_replica()

    def cache_in_use(self, batch_cache: BatchCache) -> None:
        if batch_cache in self._batch_caches or len(self._batch_caches) < BATCH_CACHES_MAX:
            self._batch_caches[batch_cache] = None
        else:
            batch_cache.clear()

    # Reviewing

    def review(self, queue_id: int) -> None:
        self._due[queue_id] = None
        self._messenger.turn.gather.add(self._review_due)

    def review_all(self) -> None:
        for queue_id, replica in self.replicas.items():
            if replica.is_leading:
                self.review(queue_id)

    def tick(self) -> None:
        while self._batch_caches:
            self._batch_caches.popitem()[0].clear()
        unsettled, self._unsettled = self._unsettled, {}
        for queue_id in unsettled:
            self.review(queue_id)
        self.relocator.tick()
        self.fates.tick()
        if self._queue_clients.boot:
            self._returns.tick(self._messenger.host.wall_time_ms())
        self._drop_queues_of_the_dead()
        self._forget_crash()

    def _forget_crash(self) -> None:
        store = self._messenger.host.store
        if self._queue_clients.boot and store.get(CRASHED_KEY):
            alone = [self._messenger.name]
            if all(replica.is_leading for replica in self.replicas.values() if replica.group.members.voters == alone):
                store.put(CRASHED_KEY, b"")
                self._messenger.turn.output.add(store.flush)

    def _review_due(self) -> None:
        for queue_id in list(self._due)[:REVIEWS_MAX]:
            del self._due[queue_id]
            replica, queue = self.replicas.get(queue_id), self._catalog.machine.placed_queue(queue_id)
            if replica and queue and replica.is_leading and not self._review(replica, queue):
                self._unsettled[queue_id] = None
        if self._due:
            self._messenger.turn.gather.add(self._review_due)

    def _review(self, replica: LocalReplica, queue: Queue) -> bool:
        """Says whether there is nothing left to watch."""
        machine = replica.machine
        replica.group.touch()
        if not self._queue_clients.boot or not self._catalog.is_current:
            return False
        if queue.settings_version > machine.settings_version and queue.settings != machine.settings:
            replica.propose(Command(configure=Configure(settings=queue.settings, version=queue.settings_version)))
            return False
        self.relocator.review(replica, queue)
        return self._evict_the_absent(replica)

    def _evict_the_absent(self, replica: LocalReplica) -> bool:
        machine, nodes = replica.machine, self._catalog.machine.nodes
        settled = replica.group.applied >= replica.group.raft_log.last_index  # Or a lost node's consumer may yet come.
        consuming: Collection[str] = ()
        if isinstance(machine, QueueMachine):
            consuming = {node for node, _ in machine.consumers.by_key}
        elif isinstance(machine, TopicMachine):
            consuming = machine.by_node
        elif isinstance(machine, StreamMachine):
            consuming = {node for node, _ in machine.groups.by_member}
        timeout = self._disconnect_seconds
        if machine.settings.HasField("consumer_disconnected_timeout_ms"):
            timeout = machine.settings.consumer_disconnected_timeout_ms / 1000
        for node, session in machine.sessions.items():
            boot, known = session.id >> SESSION_BITS, nodes.get(node)
            left = known is None and boot <= self._catalog.machine.index
            absent = (known is not None and known.boot > boot) or self._messenger.seconds_down(node) > timeout
            if left or (absent and node in consuming):
                replica.propose(Command(evict=Evict(node=node, session=session.id, for_good=left)))
            elif node in consuming and not self._messenger.reaches(node):
                settled = False
        return settled

    def _drop_queues_of_the_dead(self) -> None:
        group, catalog = self._catalog.group, self._catalog.machine
        if group is None or not group.is_authoritative:
            return
        for name, node in catalog.nodes.items():
            seconds = self._messenger.seconds_down(name)
            if seconds > EXCLUSIVE_TIMEOUT_SECONDS and self._queue_clients.boot:
                change = changes.drop_transient(name, node.boot, shared_too=seconds > self._disconnect_seconds)
                if catalog.check(change):
                    self._catalog.submit(change)


def _as_asked(deletion: Change, machine: BatchMachine) -> Change:
    if machine.deleted_by:
        actor, deletion.messages = machine.deleted_by
        machine.deleted_by = None
        changes.by(actor if actor.user else None, deletion)
    return deletion
