"""The things that the catalog holds. Only the catalog changes them."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from leveret.broker.catalog.bounded_log import Scope
from leveret.broker.catalog.grants import Grants
from leveret.broker.catalog.keys import TOPIC_LOG
from leveret.broker.catalog.patterns import Pattern
from leveret.broker.catalog.policies import EXCHANGE, Policy, choose
from leveret.broker.catalog.refusals import check_not_default, missing, resource
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import Table
from leveret.broker.routing.exchange import Exchange
from leveret.broker.routing.router import Router
from leveret.broker.schema.catalog_pb2 import Deletion
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.levels import FIRST_LEVEL

Source = Literal["argument", "policy", "operator_policy"]


@dataclass(slots=True)
class Node:
    """One worker of a node. The first stands for the node too."""

    name: str
    address: str
    directory_id: int
    boot: int  # The index of the entry in which its present process registered.
    token: int
    sequence: int = 0
    draining: bool = False
    former_tokens: tuple[int, ...] = ()
    leaving: bool = False  # It is draining too, and is removed once its replicas have moved off.
    zone: str = ""  # Only a first worker has this and the next.
    workers: int = 0  # How many the node is to have. Zero until it has said.


@dataclass(frozen=True, slots=True)
class User:
    name: str
    password_hash: str = field(default="", repr=False)  # Empty if no password will do.
    algorithm: str = ""
    tags: tuple[str, ...] = ()
    limits: dict[str, int] = field(default_factory=dict)
    session_epoch: int = 0  # The index of the entry that last ended all its sessions, as setting a password does.
    ended_sessions: dict[str, int] = field(default_factory=dict)  # By id, when each would have expired.
    grants: Grants | None = None  # Set for the bearer of a token, who is not in the catalog.

    @property
    def can_administer(self) -> bool:
        return "administrator" in self.tags and bool(self.password_hash)


class Permission(NamedTuple):
    """The expressions as they were given, and compiled, each under `configure`, `write` or `read`."""

    expressions: dict[str, str]
    patterns: dict[str, Pattern]


class Owner(NamedTuple):
    """A client's connection."""

    node: str
    boot: int
    connection: int


class Founder(NamedTuple):
    node: str
    directory_id: int


class Layout(NamedTuple):
    """Where a queue's replicas belong. Its leader makes that so, and its own log says who its members are."""

    assigned_nodes: tuple[str, ...] = ()
    holders: tuple[str, ...] = ()  # Where they were when the last move ended.
    invited: tuple[str, ...] = ()  # The other nodes that have been assigned nodes since, and so may have one too.
    kept: tuple[str, ...] = ()  # The nodes where an operator has put one.
    barred: tuple[str, ...] = ()  # The nodes where an operator has taken one away.
    move: int = 0  # The index of the entry that began the present move, if there is one.
    heir: str = ""  # The node whose replica is to go on without a majority.

    @property
    def involved(self) -> tuple[str, ...]:
        return self.holders + self.invited

    def moved(self, assigned_nodes: tuple[str, ...], index: int) -> "Layout":
        invited = self.invited + tuple(name for name in assigned_nodes if name not in self.involved)
        return self._replace(assigned_nodes=assigned_nodes, invited=invited, move=index)

    def without(self, node: str) -> "Layout":
        def others(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in names if name != node)

        assigned_nodes, holders, invited, kept, barred = map(others, self[:5])
        return Layout(assigned_nodes, holders, invited, kept, barred, self.move, self.heir)


class Form(NamedTuple):
    """A way of declaring a queue."""

    type: str
    arguments: Table


@dataclass(eq=False, slots=True)
class Queue:
    id: int  # Also the id of its Raft group.
    vhost: str
    name: str
    type: str
    durable: bool
    auto_delete: bool = False
    owner: Owner | None = None
    arguments: Table = field(default_factory=dict)
    replicated: bool = False  # By its declaration, whatever policies add.
    chosen_replicas: int = 0  # An operator's choice, which beats arguments and policies.
    former: tuple[Form, ...] = ()  # How it was declared before it was amended, the original first.
    delays_for: str | None = None  # The delayed-message exchange whose messages it holds.
    founders: tuple[Founder, ...] = ()
    layout: Layout = field(default_factory=Layout)
    founding_settings: Settings = field(default_factory=Settings)
    settings_version: int = 0  # The index of the entry that last changed `settings`.
    level: int = FIRST_LEVEL  # The catalog's feature level. Its own log hears of it with its settings.
    revivals: int = 0  # How often it has been undeleted.
    deletion: Deletion | None = None  # While it is deleted.
    deleted_by: tuple[bytes, int] | None = None  # The encoded actor, and how many messages were ready. Not state.

    # These follow from the above and the vhost's policies. A message or a dict is replaced, never altered.
    settings: Settings = field(default_factory=Settings)
    policy: Policy | None = None
    operator_policy: Policy | None = None
    effective_definition: dict[str, Any] = field(default_factory=dict)  # The two policies, merged.
    values: dict[str, Any] = field(default_factory=dict)  # By policy key, what arguments and policies come to.
    sources: dict[str, Source] = field(default_factory=dict)  # Where each of those came from.

    @property
    def hidden(self) -> bool:
        return self.delays_for is not None or self.type == TOPIC_LOG

    @property
    def subject(self) -> str:
        """How errors name it."""
        if self.delays_for is not None:
            return resource("delayed-message exchange", self.delays_for, self.vhost)
        return resource("queue", self.name, self.vhost)

    def locked(self) -> BrokerError:
        return BrokerError(
            ErrorKind.RESOURCE_LOCKED,
            f"cannot obtain exclusive access to locked {self.subject}. It could be originally declared on another "
            "connection or the exclusive property value does not match that of the original declaration.",
        )


@dataclass(eq=False, slots=True)
class VHost:
    name: str
    id: int  # The index of the entry that created it, which tells it from an earlier one of the same name.
    description: str = ""
    tags: tuple[str, ...] = ()
    default_queue_type: str = ""  # Empty if it has none.
    protected: bool = False  # From deletion.
    tracing: bool = False
    limits: dict[str, int] = field(default_factory=dict)
    router: Router = field(default_factory=Router)
    queues: dict[str, Queue] = field(default_factory=dict)  # Hidden ones too.
    permissions: dict[str, Permission] = field(default_factory=dict)  # By user.
    topic_permissions: dict[tuple[str, str], Permission] = field(default_factory=dict)  # By user and exchange.
    policies: dict[str, Policy] = field(default_factory=dict)
    operator_policies: dict[str, Policy] = field(default_factory=dict)
    parameters: dict[tuple[str, str], str] = field(default_factory=dict)  # JSON, by component and name.
    started: set[tuple[str, str]] = field(default_factory=set)  # The parameters whose links run.

    @property
    def scope(self) -> Scope:
        return Scope(self.id, self.name)

    def queue(self, name: str, connection: Owner | None = None) -> Queue:
        """The queue, if this connection may use it. Otherwise raises 404 or 405."""
        queue = self.queues.get(name)
        if queue is None or queue.hidden:
            raise missing(resource("queue", name, self.name))
        if queue.owner is not None and queue.owner != connection:
            raise queue.locked()
        return queue

    def exchange(self, name: str) -> Exchange:
        """An exchange to declare passively or to bind. Raises 404, or 403 for the default exchange."""
        check_not_default(name)
        exchange = self.router.exchanges.get(name)
        if exchange is None:
            raise missing(resource("exchange", name, self.name))
        return exchange

    def policy_of(self, exchange: Exchange) -> Policy | None:
        return choose(self.policies.values(), exchange.name, EXCHANGE) if exchange.name else None

    def policies_of_kind(self, operator: bool) -> dict[str, Policy]:
        return self.operator_policies if operator else self.policies
