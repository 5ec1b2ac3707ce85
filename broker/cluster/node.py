"""One worker of a node: its catalog, its replicas and its queue clients, joined to a Raft host."""

from asyncio import Future
from collections.abc import Callable, Sequence
from itertools import count
from typing import Final

from mypy_extensions import mypyc_attr

from leveret.broker.catalog import changes
from leveret.broker.catalog.access import Access
from leveret.broker.catalog.keys import TOPIC_LOG
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import removed
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.cluster.alarms import Alarms
from leveret.broker.cluster.audit import Audit
from leveret.broker.cluster.balancer import Balancer
from leveret.broker.cluster.exclusive import ExclusiveQueues
from leveret.broker.cluster.losses import Losses, printable
from leveret.broker.cluster.reclaimer import Reclaimer
from leveret.broker.cluster.roster import Roster
from leveret.broker.cluster.upgrader import Upgrader
from leveret.broker.cluster.view import ClusterView
from leveret.broker.internode.answer import Answer
from leveret.broker.internode.counters import Counters
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.internode.futures import Background, resolve
from leveret.broker.internode.kinds import PROPOSAL
from leveret.broker.internode.messenger import Messenger, Recipient
from leveret.broker.internode.rpc import RPC_LANE, Rpc
from leveret.broker.message.errors import BrokerError
from leveret.broker.queues.machine import founding_state
from leveret.broker.replica import fates
from leveret.broker.replica.backup_reader import BackupReader
from leveret.broker.replica.browser import Browser
from leveret.broker.replica.catalog_replica import CATALOG_GROUP, CatalogReplica
from leveret.broker.replica.feeds import StreamReading
from leveret.broker.replica.local_replica import QueueReplica, StreamReplica
from leveret.broker.replica.manager import ReplicaManager
from leveret.broker.replica.topic_replica import TopicReplica
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.raft.core.members import Member, Members
from leveret.raft.group import Group, Service
from leveret.raft.host import Host
from leveret.raft.names import is_first_worker, node_of

TICK_SECONDS: Final = 0.5
FOUNDED_KEY: Final = "founded"  # The id of the last queue that this directory founded a replica of.


class RemovedError(Exception):
    """The cluster no longer has this node."""


@mypyc_attr(allow_interpreted_subclasses=True)  # The simulator watches what it serves.
class Node(Recipient):
    def __init__(
        self, host: Host, address: str, disconnect_seconds: float = 10, zone: str | None = None, workers: int = 1
    ) -> None:
        """With no `zone` it stays in the one that it had. An empty one takes it out."""
        self.host = host
        self.roster_group = CATALOG_GROUP
        self.name = host.name
        self.public_name = node_of(host.name)  # Its node's, which is all that clients and operators know.
        self.loop = host.loop
        self.turn = host.turn
        self.background = Background(host.loop)
        self.counters = Counters()
        self.messenger = Messenger(host, self)
        self.rpc = Rpc(self.messenger, self.background)
        self.alarms = Alarms(self.messenger, self.rpc)
        self.catalog_replica = CatalogReplica(self.messenger, self, self._catalog_advanced)
        self.catalog = self.catalog_replica.machine
        self.access = Access(self.catalog)
        self.queue_clients = QueueClients(self.messenger)
        self.audit = Audit(self.messenger, self.catalog_replica, self.queue_clients)
        self.alarms.on_local = self.audit.alarm_changed
        self.replica_manager = ReplicaManager(
            self.messenger, self.catalog_replica, self.queue_clients, self.counters, disconnect_seconds
        )
        self.view = ClusterView(host, self.catalog_replica, self.replica_manager.replicas)
        self.balancer = Balancer(self.messenger, self.catalog_replica)
        self.fates = self.replica_manager.fates
        self.rpc.handlers[fates.TOPIC] = self.fates.receive
        self.upgrader = Upgrader(host, self.catalog_replica)
        self.roster = Roster(host, self.rpc, self.catalog)
        self.losses = Losses(self.messenger, self.rpc, self.catalog_replica, self.background)
        self.reclaimer = Reclaimer(self.catalog_replica, self.replica_manager.replicas, self.queue_clients, self.alarms)
        self.stream_reading = StreamReading()
        self.browser = Browser(self.messenger, self.rpc, self.replica_manager.replicas)
        self.backup_reader = BackupReader(self.messenger, self.rpc, self.catalog, self.replica_manager.replicas)
        self.consumer_ids = count(1)
        self.exclusive_queues = ExclusiveQueues(self.name, self.queue_clients, self.catalog_replica)
        self.access_watchers: list[Callable[[], None]] = []
        self.tickers: list[Callable[[], None]] = []  # They share one timer, as an idle node pays for each waking.
        self.on_stream_deleted: Callable[[], None] | None = None
        self.removed = self.roster.removed
        self.displaced: Future[None] = host.loop.create_future()  # The catalog ignores this process, which must end.
        self.heartbeat_mark = self.catalog_replica.heartbeat_mark
        self.heartbeat_echoed = self.catalog_replica.heartbeat_echoed
        self.answered = self.catalog_replica.answered
        self._address = address
        self._zone = zone
        self._workers = workers
        self._owes_description = is_first_worker(self.name)
        self._directory_id = host.formation.directory_id
        self._founded = int(host.store.get(FOUNDED_KEY) or 0)
        self._catalog_waiter: Future[None] | None = None

    async def start(self, seed: Callable[[], Change]) -> None:
        """Returns once the node can serve. `seed` gives the first user of a new cluster."""
        if self.removed.done():
            raise RemovedError(removed(self.name).detail)
        self.host.describe = self._describe
        self.host.start(self)
        self.host.replica_set.resume(CATALOG_GROUP)
        self.loop.call_later(TICK_SECONDS, self._tick)
        outcome = await self._register()
        while self.catalog_replica.is_displaced:  # By a late registration of the process before this one.
            self.catalog_replica.renew_token()
            outcome = await self._register()
        if isinstance(outcome, BrokerError):
            raise RemovedError(outcome.detail)
        self.queue_clients.boot = self.catalog.nodes[self.name].boot
        self.roster.registered()
        for group_id in sorted(self.host.store.logs.keys() | self.host.store.set_aside_groups):
            if group_id in self.catalog.given_up:
                self.host.replica_set.resume(group_id)
            elif group_id != CATALOG_GROUP and self.catalog.placed_queue(group_id) is None:
                self.host.erase(group_id)
        self.replica_manager.review_all()
        self._describe_node()
        while self._is_early:
            self._catalog_waiter = self.loop.create_future()
            await self._catalog_waiter
        if not self.catalog.seeded:
            await self.catalog_replica.submit(seed())

    @property
    def _is_early(self) -> bool:
        """Clients find the level that the node has taken up, and the first queues every node, zone and worker."""
        catalog = self.catalog
        if not is_first_worker(self.name):
            return not catalog.seeded
        if self.upgrader.is_rising or (catalog.level >= 2 and not self.is_described):
            return True
        return not (catalog.seeded or all(self._is_complete(node_of(name)) for name in [self.name, *self.host.linked]))

    def _is_complete(self, name: str) -> bool:
        node = self.catalog.nodes.get(name)
        return node is not None and (self.catalog.level < 2 or 0 < node.workers <= len(self.catalog.workers_of(name)))

    @property
    def is_described(self) -> bool:
        """Whether the catalog has the zone and the number of workers that this process was started with."""
        own = self.catalog.nodes.get(self.name)
        if own is None or not self.queue_clients.boot:
            return False
        return self._zone in (None, own.zone) and own.workers == self._workers

    def _describe_node(self) -> None:
        if self._owes_description and self.queue_clients.boot and self.catalog.level >= 2:
            self._owes_description = False
            if not self.is_described and (own := self.catalog.nodes.get(self.name)):
                zone = own.zone if self._zone is None else self._zone
                self.catalog_replica.submit(changes.describe_node(self.name, zone, self._workers))

    def _register(self) -> Future[BrokerError | bool]:
        registering = self.catalog_replica.submit(changes.register(self._address, self._directory_id))
        self.removed.add_done_callback(lambda _: resolve(registering, removed(self.name)))
        return registering

    def _tick(self) -> None:
        self.loop.call_later(TICK_SECONDS, self._tick)
        now = self.host.now()
        awaited, self.messenger.awaited = self.messenger.awaited, {}
        for queue_id in awaited:
            if queue_client := self.queue_clients.by_id.get(queue_id):
                queue_client.check_timeouts(now)
        self.replica_manager.tick()
        self.balancer.tick()
        if self.queue_clients.boot:
            self.losses.tick()
            self.reclaimer.tick(self.host.wall_time_ms())
        for ticker in self.tickers:
            ticker()

    def _describe(self, group_id: int) -> str:
        queue = self.catalog.queue_of_group(group_id)
        return printable(queue.subject) if queue else "the cluster's definitions"

    # Called by the Raft host

    def formed(self, founders: Members) -> None:
        if founders.is_voter(self.name, self.host.formation.directory_id):
            self.upgrader.take_up_common_level(founders.by_node)
            self.host.replica_set.found(CATALOG_GROUP, founders, b"", volatile=False, promptly=False)
        self.catalog_replica.resend()

    def serve(self, group: Group) -> Service:
        if group.id == CATALOG_GROUP:
            self.catalog_replica.group, group.is_urgent = group, True
            return self.catalog_replica
        if not group.raft_log.last_index:
            self.losses.survey_soon()
        queue = self.catalog.queue_of_group(group.id)
        assert queue is not None
        if queue.type == "stream":
            self.replica_manager.replicas[group.id] = StreamReplica(
                group, self.messenger, self.replica_manager, self.stream_reading, queue.subject
            )
        elif queue.type == TOPIC_LOG:
            self.replica_manager.replicas[group.id] = TopicReplica(
                group, self.messenger, self.replica_manager, self.catalog_replica, self.queue_clients
            )
        else:
            self.replica_manager.replicas[group.id] = QueueReplica(group, self.messenger, self.replica_manager)
        return self.replica_manager.replicas[group.id]

    def expects(self, group_id: int) -> bool:
        if group_id == CATALOG_GROUP:
            return self.host.formation.founding is not None
        return self.catalog.placed_queue(group_id) is not None

    def objection(self, peer: str, directory_id: int) -> str | None:
        if directory_id not in self.catalog.removed_directories:
            return None
        if not is_first_worker(peer):  # Its node may be staying, so nobody must be told to empty anything.
            return f"worker {peer} has retired"
        return f"{peer} was removed from the cluster: stop it, or empty its data directory to let it join again"

    def peer_changed(self, node: str) -> None:
        self.messenger.link_changed(node)
        self.rpc.node_changed(node)
        self.alarms.node_changed(node)
        for replica in self.replica_manager.replicas.values():
            replica.node_changed(node)
        for queue_client in list(self.queue_clients.by_id.values()):
            queue_client.node_changed(node)
        self.replica_manager.review_all()
        self.balancer.nodes_changed()
        self._catalog_advanced()
        if not self.queue_clients.boot:
            self.catalog_replica.resend()

    def message_received(self, node: str, group_id: int, parts: list[bytes]) -> None:
        self.messenger.received(node, group_id, parts)

    # Called by the messenger

    def receive(self, node: str, group_id: int, message: PeerMessage, parts: Sequence[bytes]) -> None:
        if group_id == CATALOG_GROUP:
            self.catalog_replica.receive(node, message, parts)
        elif group_id == RPC_LANE:
            self.rpc.receive(node, message, parts)
        elif message is not PROPOSAL and message.kind >= PeerMessage.LEADING:
            if queue_client := self.queue_clients.by_id.get(group_id):
                queue_client.receive(node, message)
        elif replica := self.replica_manager.replicas.get(group_id):
            replica.receive(node, message, parts)
        elif message.kind in (PeerMessage.PROPOSE, PeerMessage.FEED):
            self.messenger.send(node, group_id, PeerMessage(kind=PeerMessage.NOT_LEADING))

    def receive_answer(self, group_id: int, answer: Answer) -> None:
        if queue_client := self.queue_clients.by_id.get(group_id):
            queue_client.answered(answer)

    def receive_deliveries(self, node: str, group_id: int, deliveries: DeliveryBatch) -> None:
        queue_client = self.queue_clients.by_id.get(group_id)
        if queue_client and (subscriber := queue_client.subscribers.get(deliveries.consumer)):
            subscriber.delivered(node, deliveries)

    # Called by the catalog

    def _catalog_advanced(self) -> None:
        self.upgrader.review()
        self._describe_node()
        if self._catalog_waiter:
            resolve(self._catalog_waiter, None)

    def nodes_changed(self) -> None:
        if self.queue_clients.boot and self.catalog_replica.is_displaced:
            resolve(self.displaced, None)
        self.roster.nodes_changed()
        self.losses.survey_soon()
        self.replica_manager.review_all()
        self.balancer.nodes_changed()

    @property
    def _counts_for_cluster(self) -> bool:
        """Every node sees each queue come and go, and sees it again when it replays the catalog."""
        return bool(self.catalog_replica.group and self.catalog_replica.group.is_authoritative)

    def queue_created(self, queue: Queue) -> None:
        self.counters.queues_created += self._counts_for_cluster
        if queue.id > self._founded and (self.name, self._directory_id) in queue.founders:
            self._founded = queue.id
            self.host.store.put(FOUNDED_KEY, b"%d" % queue.id)
            founders = Members(Member(*founder) for founder in queue.founders)
            state = founding_state(queue.founding_settings)
            is_news = bool(self.queue_clients.boot) and self.catalog_replica.is_current
            self.host.replica_set.found(queue.id, founders, state, volatile=not queue.durable, promptly=is_news)
        else:
            self.host.replica_set.resume(queue.id)
        self.exclusive_queues.created(queue)
        self.balancer.queue_changed(queue)

    def queue_deleted(self, queue: Queue) -> None:
        self.counters.queues_deleted += self._counts_for_cluster
        self.exclusive_queues.deleted(queue)
        if leaving := self.replica_manager.replicas.get(queue.id):
            self.fates.deleted(queue, leaving)
        is_kept = self.catalog.placed_queue(queue.id) is not None
        if queue.deletion is not None and (replica := self.replica_manager.replicas.get(queue.id)):
            replica.feeds.clear()
        if self.on_stream_deleted and queue.type == "stream":
            self.turn.gather.add(self.on_stream_deleted)
        if queue_client := self.queue_clients.by_id.pop(queue.id, None):
            if is_kept:
                self.queue_clients.next_sessions[queue.id] = queue_client.session + 1
            vhost = self.catalog.vhosts.get(queue.vhost)
            has_successor = vhost is not None and queue.name in vhost.queues
            # Without a lease this is old news: the name may have been declared again before the last publish.
            queue_client.queue_deleted(may_be_replaced=has_successor or not self.catalog_replica.is_current)
        if not is_kept and queue.id not in self.catalog.given_up:
            self.host.erase(queue.id)

    def queue_discarded(self, queue: Queue) -> None:
        self.queue_clients.next_sessions.pop(queue.id, None)
        self.host.erase(queue.id)

    def queue_changed(self, queue: Queue) -> None:
        self.replica_manager.review(queue.id)
        self.balancer.queue_changed(queue)

    def access_changed(self) -> None:
        self.fates.access_changed()
        for watcher in self.access_watchers:
            self.turn.gather.add(watcher)
