"""One broker node: its catalog, its replicas and its senders, joined to a Raft host."""

from asyncio import Future
from collections.abc import Callable, Sequence
from itertools import count
from typing import Final

from mypy_extensions import mypyc_attr

from broker.catalog import changes
from broker.catalog.access import Access
from broker.catalog.model import Owner, Queue
from broker.catalog.refusals import removed
from broker.cluster.alarms import Alarms
from broker.cluster.balancer import Balancer
from broker.cluster.browser import Browser
from broker.cluster.calls import CALL_LANE, Calls
from broker.cluster.catalog_replica import CATALOG_GROUP, CatalogReplica
from broker.cluster.counters import Counters
from broker.cluster.directory import Directory
from broker.cluster.feeds import StreamReading
from broker.cluster.futures import Background, resolve
from broker.cluster.losses import Losses, printable
from broker.cluster.post import Post
from broker.cluster.roster import Roster
from broker.cluster.server import QueueServer, StreamServer
from broker.cluster.steward import Steward
from broker.protocol.errors import AmqpError
from broker.queues.machine import founding_state
from broker.schema.catalog_pb2 import Change
from broker.schema.cluster_pb2 import Note
from raft.core.members import Member, Members
from raft.group import Group, Service
from raft.host import Host

TICK_SECONDS: Final = 0.5
FOUNDED_KEY: Final = "founded"  # The id of the last queue that this directory founded a replica of.


class RemovedError(Exception):
    """The cluster no longer has this node."""


@mypyc_attr(allow_interpreted_subclasses=True)  # The simulator watches what it serves.
class Node:
    def __init__(self, host: Host, address: str, disconnect_seconds: float = 10) -> None:
        self.host = host
        self.name = host.name
        self.loop = host.loop
        self.turn = host.turn
        self.background = Background(host.loop)
        self.counters = Counters()
        self.post = Post(host, self._receive)
        self.calls = Calls(self.post, self.background)
        self.alarms = Alarms(self.post, self.calls)
        self.replica = CatalogReplica(self.post, self, self._catalog_advanced)
        self.catalog = self.replica.machine
        self.access = Access(self.catalog)
        self.directory = Directory(self.post)
        self.steward = Steward(self.post, self.replica, self.directory, self.counters, disconnect_seconds)
        self.balancer = Balancer(self.post, self.replica)
        self.roster = Roster(host, self.calls, self.catalog)
        self.losses = Losses(self.post, self.calls, self.replica, self.background)
        self.stream_reading = StreamReading()
        self.browser = Browser(self.post, self.calls, self.steward.servers)
        self.consumer_ids = count(1)
        self.exclusive_queues: dict[int, dict[int, Queue]] = {}  # By the number of each open connection.
        self.access_watchers: list[Callable[[], None]] = []
        self.removed = self.roster.removed
        self.displaced: Future[None] = host.loop.create_future()  # The catalog ignores this process, which must end.
        self.beat_mark, self.beat_echoed = self.replica.beat_mark, self.replica.beat_echoed
        self.answered = self.replica.answered
        self._address = address
        self._directory_id = host.formation.directory_id
        self._founded = int(host.store.get(FOUNDED_KEY) or 0)
        self._connection_numbers = count(1)
        self._catalog_waiter: Future[None] | None = None

    async def start(self, seed: Callable[[], Change]) -> None:
        """Returns once the node can serve. `seed` gives the first user of a new cluster."""
        if self.removed.done():
            raise RemovedError(removed(self.name).detail)
        self.host.describe = self._describe
        self.host.start(self)
        self.host.resume(CATALOG_GROUP)
        self.loop.call_later(TICK_SECONDS, self._tick)
        outcome = await self._register()
        while self.replica.is_displaced:  # By a late registration of the process before this one.
            self.replica.renew_token()
            outcome = await self._register()
        if isinstance(outcome, AmqpError):
            raise RemovedError(outcome.detail)
        self.directory.boot = self.catalog.nodes[self.name].boot
        self.roster.registered()
        for group_id in sorted(self.host.store.logs.keys() | self.host.store.set_aside_groups):
            if group_id != CATALOG_GROUP and group_id not in self.catalog.queues_by_id:
                self.host.erase(group_id)
        self.steward.review_all()
        # The first queues get all their replicas only if their nodes are in the catalog.
        while not self.catalog.seeded and any(peer not in self.catalog.nodes for peer in self.host.linked):
            self._catalog_waiter = self.loop.create_future()
            await self._catalog_waiter
        if not self.catalog.seeded:
            await self.replica.submit(seed())

    def _register(self) -> Future[AmqpError | bool]:
        registering = self.replica.submit(changes.register(self._address, self._directory_id))
        self.removed.add_done_callback(lambda _: resolve(registering, removed(self.name)))
        return registering

    def _tick(self) -> None:
        self.loop.call_later(TICK_SECONDS, self._tick)
        now = self.host.now()
        awaited, self.post.awaited = self.post.awaited, {}
        for queue_id in awaited:
            if sender := self.directory.senders.get(queue_id):
                sender.check_patience(now)
        self.steward.tick()
        self.balancer.step_soon()
        if self.directory.boot:
            self.losses.tick()

    def _describe(self, group_id: int) -> str:
        queue = self.catalog.queues_by_id.get(group_id)
        return printable(queue.subject) if queue else "the cluster's definitions"

    @property
    def down(self) -> list[str]:
        return [node for node in self.catalog.nodes if not self.post.reaches(node)]

    # Connections

    def open_connection(self) -> Owner:
        owner = Owner(self.name, self.directory.boot, next(self._connection_numbers))
        self.exclusive_queues[owner.connection] = {}
        return owner

    def close_connection(self, owner: Owner) -> list[Future[AmqpError | bool]]:
        """Deletes its exclusive queues."""
        owned = self.exclusive_queues.pop(owner.connection, {})
        return [self.replica.submit(changes.delete_queue(queue_id)) for queue_id in owned]

    # Called by the Raft host

    def formed(self, founders: Members) -> None:
        if founders.is_voter(self.name, self.host.formation.directory_id):
            self.host.found(CATALOG_GROUP, founders, b"", volatile=False, promptly=False)
        self.replica.resend()

    def serve(self, group: Group) -> Service:
        if group.id == CATALOG_GROUP:
            self.replica.group, group.elects_first = group, True
            return self.replica
        if not group.history.last_index:
            self.losses.survey_soon()
        queue = self.catalog.queues_by_id[group.id]
        if queue.type == "stream":
            self.steward.servers[group.id] = StreamServer(
                group, self.post, self.steward, self.stream_reading, queue.subject
            )
        else:
            self.steward.servers[group.id] = QueueServer(group, self.post, self.steward)
        return self.steward.servers[group.id]

    def expects(self, group_id: int) -> bool:
        if group_id == CATALOG_GROUP:
            return self.host.formation.founding is not None
        return group_id in self.catalog.queues_by_id

    def objection(self, peer: str, directory_id: int) -> str | None:
        if directory_id in self.catalog.removed_directories:
            return f"{peer} was removed from the cluster: stop it, or empty its data directory to let it join again"
        return None

    def peer_changed(self, node: str) -> None:
        self.post.link_changed(node)
        self.calls.node_changed(node)
        self.alarms.node_changed(node)
        for server in self.steward.servers.values():
            server.node_changed(node)
        for sender in list(self.directory.senders.values()):
            sender.node_changed(node)
        self.steward.review_all()
        self.balancer.nodes_changed()
        self._catalog_advanced()
        if not self.directory.boot:
            self.replica.resend()

    def message_received(self, node: str, group_id: int, parts: list[bytes]) -> None:
        self.post.received(node, group_id, parts)

    def _receive(self, node: str, group_id: int, note: Note, parts: Sequence[bytes]) -> None:
        if group_id == CATALOG_GROUP:
            self.replica.receive(node, note, parts)
        elif group_id == CALL_LANE:
            self.calls.receive(node, note, parts)
        elif note.kind >= Note.LEADING:
            if sender := self.directory.senders.get(group_id):
                sender.receive(node, note, parts)
        elif server := self.steward.servers.get(group_id):
            server.receive(node, note, parts)
        elif note.kind in (Note.PROPOSE, Note.FEED):
            self.post.send(node, group_id, Note(kind=Note.NOT_LEADING))

    # Called by the catalog

    def _catalog_advanced(self) -> None:
        if self._catalog_waiter:
            resolve(self._catalog_waiter, None)

    def nodes_changed(self) -> None:
        if self.directory.boot and self.replica.is_displaced:
            resolve(self.displaced, None)
        self.roster.nodes_changed()
        self.losses.survey_soon()
        self.steward.review_all()
        self.balancer.nodes_changed()

    @property
    def _counts_for_cluster(self) -> bool:
        """Every node sees each queue come and go, and sees it again when it replays the catalog."""
        return bool(self.replica.group and self.replica.group.is_authoritative)

    def queue_created(self, queue: Queue) -> None:
        self.counters.queues_created += self._counts_for_cluster
        if queue.id > self._founded and (self.name, self._directory_id) in queue.founders:
            self._founded = queue.id
            self.host.store.put(FOUNDED_KEY, b"%d" % queue.id)
            founders = Members(Member(*founder) for founder in queue.founders)
            state = founding_state(queue.founding_settings)
            is_news = bool(self.directory.boot) and self.replica.is_current
            self.host.found(queue.id, founders, state, volatile=not queue.durable, promptly=is_news)
        else:
            self.host.resume(queue.id)
        if queue.owner and queue.owner[:2] == (self.name, self.directory.boot):
            if (owned := self.exclusive_queues.get(queue.owner.connection)) is not None:
                owned[queue.id] = queue
            else:
                self.replica.submit(changes.delete_queue(queue.id))

    def queue_deleted(self, queue: Queue) -> None:
        self.counters.queues_deleted += self._counts_for_cluster
        if queue.owner and queue.owner[:2] == (self.name, self.directory.boot):
            self.exclusive_queues.get(queue.owner.connection, {}).pop(queue.id, None)
        if sender := self.directory.senders.pop(queue.id, None):
            vhost = self.catalog.vhosts.get(queue.vhost)
            has_successor = vhost is not None and queue.name in vhost.queues
            # Without a lease this is old news: the name may have been declared again before the last publish.
            sender.queue_deleted(may_be_replaced=has_successor or not self.replica.is_current)
        self.host.erase(queue.id)

    def queue_changed(self, queue: Queue) -> None:
        self.steward.review(queue.id)
        self.balancer.queue_changed(queue)

    def access_changed(self) -> None:
        for watcher in self.access_watchers:
            self.turn.gather.add(watcher)
