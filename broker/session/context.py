"""What the parts of a session, and those of a channel, share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from leveret.broker.catalog.access import Action, Kind
from leveret.broker.catalog.model import Owner, User, VHost
from leveret.broker.cluster.node import Node
from leveret.broker.internode.counters import Traffic
from leveret.broker.message.tables import Table
from leveret.broker.schema.history_pb2 import Actor
from leveret.broker.session.flow import Flow
from leveret.broker.session.handler import ChannelHandler
from leveret.broker.session.replies import Replies
from leveret.broker.session.tenants import Tenants
from leveret.broker.session.tracing import Tracer


@dataclass(slots=True)
class SessionContext:
    node: Node
    replies: Replies
    tenants: Tenants
    flow: Flow
    user: User
    vhost: VHost
    owner: Owner | None = None  # None for a client that holds no connection, and so no exclusive queue.
    consumer_timeout_ms: int | None = None
    transaction_bytes: int = 0  # Published on all its channels, and not yet committed.
    client_id: str | None = None  # MQTT's.
    actor_for: Callable[[str], Actor] | None = None  # Given the user's name. Few clients need one, so none is kept.

    @property
    def actor(self) -> Actor:
        return self.actor_for(self.user.name) if self.actor_for else Actor(user=self.user.name)

    def announce(self, kind: str, name: str, details: Table) -> None:
        """On the event exchange. Ask `audit.has_listeners` first."""
        self.node.audit.publish(kind, self.actor, self.vhost.name, name, user=self.user.name, **details)

    def check_topic(self, action: Literal["write", "read"], exchange: str, keys: Iterable[str]) -> None:
        self.node.access.check_topic(self.user, self.vhost.name, action, exchange, keys, self.client_id)

    def check(self, action: Action, kind: Kind, name: str) -> None:
        self.node.access.check_resource(self.user, self.vhost.name, action, kind, name)


@dataclass(slots=True)
class ChannelContext:
    session: SessionContext
    number: int
    handler: ChannelHandler
    traffic: Traffic = field(default_factory=Traffic)
    is_open: bool = True

    def tracer(self) -> Tracer:
        return Tracer(self.session.node, self.session.vhost, self.session.actor, self.number)
