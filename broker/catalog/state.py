"""The catalog's contents, and the steps that keep their parts consistent with each other. Nothing here validates."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.first_placement import first_founders
from leveret.broker.catalog.keys import CLASSIC, DEFAULT_VHOST, EVENT_EXCHANGE, TOPIC_LOG, TRACE_EXCHANGE
from leveret.broker.catalog.model import Founder, Layout, Node, Queue, User, VHost
from leveret.broker.catalog.placement import Placement
from leveret.broker.catalog.policies import Policy
from leveret.broker.catalog.refusals import missing
from leveret.broker.catalog.settings import policies_for, resolve
from leveret.broker.catalog.trail import Trail
from leveret.broker.message.topics import TOPIC_EXCHANGE
from leveret.broker.routing.exchange import Binding, Exchange
from leveret.broker.schema import catalog_pb2 as pb
from leveret.broker.schema.catalog_pb2 import Snapshot
from leveret.broker.schema.history_pb2 import Event
from leveret.raft.levels import FIRST_LEVEL
from leveret.raft.names import is_first_worker, node_of, worker_index

FIRST_QUEUE_ID: Final = 2  # The catalog's own group comes before.
DEFAULT_CLUSTER_NAME: Final = "leveret"
STANDARD_EXCHANGES: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
    TRACE_EXCHANGE: "topic",
    "amq.topic": "topic",
}

# What validating a change yields: the step that makes it and cannot fail, or None if it would change nothing.
Plan: TypeAlias = Callable[[], object] | None


@dataclass(slots=True)
class News:
    """What the present entry has done, for the observer to hear once all of it is in place."""

    created: list[Queue] = field(default_factory=list)
    deleted: list[Queue] = field(default_factory=list)
    changed: list[Queue] = field(default_factory=list)
    discarded: list[Queue] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    unused_exchanges: list[tuple[str, str]] = field(default_factory=list)  # Auto-deleted, by vhost and name.
    nodes: bool = False
    access: bool = False


class State:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}  # Has each worker of each node.
        self.removed_directories: list[int] = []
        self.users: dict[str, User] = {}
        self.vhosts: dict[str, VHost] = {}
        self.queues_by_id: dict[int, Queue] = {}
        # Queues that can be undeleted, by id and the oldest first: those that keep their replicas, and the others.
        self.deleted: dict[int, Queue] = {}
        self.deleted_empty: dict[int, Snapshot.Queue] = {}
        self.deleted_empty_bytes = 0
        # Queues whose data directories were replaced, by id. Each has a successor, which has its name.
        self.given_up: dict[int, Queue] = {}
        self.predecessors: dict[tuple[str, str], list[Queue]] = {}  # The same, by vhost and name.
        self.global_parameters: dict[str, str] = {}  # JSON, by name.
        self.next_queue_id = FIRST_QUEUE_ID
        self.seeded = False
        self.trail = Trail()
        self.level = FIRST_LEVEL  # The feature level. Each rule that a later one changes asks for it.

        self.index = 0  # Of the entry that is being applied.
        self.news = News()
        self.placement = Placement()
        self.moving: dict[int, Queue] = {}  # The queues whose replicas are not yet where they belong.
        self.transient_queues: dict[str, dict[int, Queue]] = {}  # By node. Exclusive queues are among them.
        self.new_policies: dict[VHost, list[Policy]] = {}  # For each vhost whose policies the entry has changed.

    @property
    def cluster_name(self) -> str:
        name = self.global_parameters.get("cluster_name")
        return DEFAULT_CLUSTER_NAME if name is None else str(decode_document(name))

    @property
    def node_names(self) -> list[str]:
        return list(filter(is_first_worker, self.nodes))

    @property
    def has_zones(self) -> bool:
        """Whether the nodes differ in their zones."""
        return len({self.nodes[name].zone for name in self.node_names}) > 1

    def workers_of(self, node: str) -> list[str]:
        return sorted((name for name in self.nodes if node_of(name) == node), key=worker_index)

    def held_by(self, node: str) -> int:
        """The durable queues that it has, or may have, a replica of."""
        return sum(self.placement.held[name] for name in self.workers_of(node))

    def node(self, name: str) -> Node:
        """By the name that operators know."""
        if name not in self.nodes or not is_first_worker(name):
            raise missing(f"node '{name}'")
        return self.nodes[name]

    def vhost(self, name: str) -> VHost:
        if name not in self.vhosts:
            raise missing(f"vhost '{name}'")
        return self.vhosts[name]

    def user(self, name: str) -> User:
        if name not in self.users:
            raise missing(f"user '{name}'")
        return self.users[name]

    def add_vhost(self, name: str) -> VHost:
        vhost = self.vhosts[name] = VHost(name, self.index)
        for exchange, kind in STANDARD_EXCHANGES.items():
            vhost.router.add_exchange(Exchange(exchange, kind, internal=exchange == TRACE_EXCHANGE))
        self.add_event_exchange()
        return vhost

    def add_event_exchange(self) -> None:
        vhost = self.vhosts.get(DEFAULT_VHOST)
        if self.level >= 2 and vhost and EVENT_EXCHANGE not in vhost.router.exchanges:
            vhost.router.add_exchange(Exchange(EVENT_EXCHANGE, "topic", internal=True))

    def create_queue(self, queue: Queue, change: pb.Change, origin: str = "", down: Collection[str] = ()) -> None:
        """`origin` and `down` count only if the change names no founders."""
        assert queue.id == self.next_queue_id, "planned a queue before another was created"
        self.next_queue_id += 1
        queue.level = self.level
        resolve(queue, *policies_for(queue, self.vhosts[queue.vhost]))
        names = [queue.owner.node] if queue.owner else [name for name in change.founders if name in self.nodes]
        names = names or first_founders(queue, self.nodes, self.placement, node_of(origin), [*change.down, *down])
        assigned_nodes = tuple(names[: queue.settings.replicas])
        queue.founders = tuple(Founder(name, self.nodes[name].directory_id) for name in assigned_nodes)
        queue.layout = Layout(assigned_nodes, assigned_nodes)
        queue.founding_settings, queue.settings_version = queue.settings, self.index
        self.enter_queue(queue)
        self.news.created.append(queue)

    def enter_queue(self, queue: Queue) -> None:
        self.queues_by_id[queue.id] = self.vhosts[queue.vhost].queues[queue.name] = queue
        if queue.type == TOPIC_LOG:
            self.vhosts[queue.vhost].router.tap(TOPIC_EXCHANGE, queue.name)
        self._count_layout(queue)
        if not queue.durable and queue.founders:
            self.transient_queues.setdefault(queue.founders[0].node, {})[queue.id] = queue

    def delete_queues(self, queues: Iterable[Queue]) -> None:
        for queue in list(queues):
            vhost = self.vhosts[queue.vhost]
            self.forget_queue(queue)
            self.delete_unused_sources(vhost, vhost.router.unbind_destination(queue.name))

    def forget_queue(self, queue: Queue) -> None:
        self.make_way(queue)
        for predecessor in list(self.predecessors.get((queue.vhost, queue.name), ())):
            self.forget_given_up(predecessor)

    def enter_given_up(self, queue: Queue) -> None:
        self.given_up[queue.id] = queue
        self.predecessors.setdefault((queue.vhost, queue.name), []).append(queue)

    def forget_given_up(self, queue: Queue) -> None:
        del self.given_up[queue.id]
        self.predecessors[queue.vhost, queue.name].remove(queue)
        if not self.predecessors[queue.vhost, queue.name]:
            del self.predecessors[queue.vhost, queue.name]
        self.news.deleted.append(queue)

    def queue_of_group(self, group_id: int) -> Queue | None:
        return self.placed_queue(group_id) or self.given_up.get(group_id)

    def placed_queue(self, queue_id: int) -> Queue | None:
        """One whose replicas the cluster looks after, as it does those of a queue that can be undeleted."""
        return self.queues_by_id.get(queue_id) or self.deleted.get(queue_id)

    def placed_queues(self) -> list[Queue]:
        return [*self.queues_by_id.values(), *self.deleted.values()]

    def enter_deleted(self, queue: Queue) -> None:
        self.deleted[queue.id] = queue
        self._count_layout(queue)

    def leave_deleted(self, queue: Queue) -> None:
        del self.deleted[queue.id]
        self._discount_layout(queue)

    def enter_deleted_empty(self, record: Snapshot.Queue) -> None:
        self.deleted_empty[record.id] = record
        self.deleted_empty_bytes += record.ByteSize()

    def deleted_in(self, vhost: str) -> list[int]:
        kept = [queue.id for queue in self.deleted.values() if queue.vhost == vhost]
        return kept + [record.id for record in self.deleted_empty.values() if record.vhost == vhost]

    def discard(self, queue_id: int) -> None:
        """Forgets a deleted queue for good."""
        if queue := self.deleted.get(queue_id):
            self.leave_deleted(queue)
            self.news.discarded.append(queue)
        else:
            self.deleted_empty_bytes -= self.deleted_empty.pop(queue_id).ByteSize()

    def make_way(self, queue: Queue) -> None:
        """Takes a queue off the lists, and leaves what goes by its name."""
        del self.queues_by_id[queue.id], self.vhosts[queue.vhost].queues[queue.name]
        self._discount_layout(queue)
        if not queue.durable and queue.founders:
            del self.transient_queues[queue.founders[0].node][queue.id]
        self.news.deleted.append(queue)

    def set_layout(self, queue: Queue, layout: Layout) -> None:
        self._discount_layout(queue)
        queue.layout = layout
        self._count_layout(queue)
        self.news.changed.append(queue)

    def _count_layout(self, queue: Queue) -> None:
        self.placement.count(queue, +1)
        if queue.layout.move:
            self.moving[queue.id] = queue

    def _discount_layout(self, queue: Queue) -> None:
        self.placement.count(queue, -1)
        self.moving.pop(queue.id, None)

    def transient_queues_on(self, node: str) -> Collection[Queue]:
        return self.transient_queues.get(node, {}).values()

    def update_settings(self, queue: Queue) -> None:
        self._resolve(queue, policies_for(queue, self.vhosts[queue.vhost]))

    def _resolve(self, queue: Queue, policies: tuple[Policy | None, Policy | None]) -> None:
        before = queue.settings
        resolve(queue, *policies)
        if queue.settings != before:
            queue.settings_version = self.index
            self.news.changed.append(queue)

    def create_exchange(self, vhost: VHost, exchange: Exchange, change: pb.Change) -> None:
        vhost.router.add_exchange(exchange)
        update_alternate(vhost, exchange)
        if exchange.holding_queue is not None:
            name = exchange.holding_queue
            queue = Queue(
                self.next_queue_id, vhost.name, name, CLASSIC, True, replicated=True, delays_for=exchange.name
            )
            self.create_queue(queue, change)

    def delete_exchange(self, vhost: VHost, exchange: Exchange) -> list[Binding]:
        """Returns the bindings that led to it."""
        if exchange.holding_queue is not None:
            self.forget_queue(vhost.queues[exchange.holding_queue])
        return vhost.router.remove_exchange(exchange.name)

    def delete_unused_sources(self, vhost: VHost, removed: list[Binding]) -> None:
        """An auto-delete exchange goes with its last binding, which may take the last binding of another."""
        while removed:
            source = vhost.router.exchanges.get(removed.pop().source)
            if source is not None and source.auto_delete and not source.bindings:
                removed += self.delete_exchange(vhost, source)
                self.news.unused_exchanges.append((vhost.name, source.name))

    def apply_changed_policies(self) -> None:
        """Runs once for an entry, however many policies it has changed."""
        for vhost, new in self.new_policies.items():
            names_alternate = any("alternate-exchange" in policy.values for policy in vhost.policies.values())
            for exchange in vhost.router.exchanges.values():
                if names_alternate or exchange.alternate is not None:
                    update_alternate(vhost, exchange)
            standing = {None, *vhost.policies.values(), *vhost.operator_policies.values()}
            for queue in vhost.queues.values():
                has_lost_one = queue.policy not in standing or queue.operator_policy not in standing
                may_change = has_lost_one or any(policy.pattern.search(queue.name) for policy in new)
                if may_change and (chosen := policies_for(queue, vhost)) != (queue.policy, queue.operator_policy):
                    self._resolve(queue, chosen)
        self.new_policies.clear()


def update_alternate(vhost: VHost, exchange: Exchange) -> None:
    """No policy diverts the cluster's events, which not every policymaker may see."""
    alternate = exchange.arguments.get("alternate-exchange")
    if alternate is None and exchange.name != EVENT_EXCHANGE and (policy := vhost.policy_of(exchange)):
        alternate = policy.values.get("alternate-exchange")
    vhost.router.set_alternate(exchange.name, alternate if isinstance(alternate, str) else None)
