"""What the parts of a channel share."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from broker.amqp.outlet import Outlet
from broker.catalog.model import Owner, User, VHost
from broker.cluster.counters import Traffic
from broker.cluster.node import Node
from broker.protocol.errors import AmqpError
from broker.protocol.methods import Method, method_frame
from broker.protocol.tables import Table


@dataclass(slots=True)
class Client:
    """A connection that has logged in and opened a vhost."""

    node: Node
    outlet: Outlet
    owner: Owner
    user: User
    vhost: VHost
    frame_max: int
    properties: Table
    consumer_timeout_ms: int | None
    transaction_bytes: int = 0  # Published on all its channels, and not yet committed.

    def has_capability(self, name: str) -> bool:
        return has_capability(self.properties, name)


@dataclass(slots=True)
class Line:
    """One channel of a client."""

    client: Client
    number: int
    fail: Callable[[AmqpError], None]
    traffic: Traffic = field(default_factory=Traffic)
    is_open: bool = True

    def send(self, method: Method, content: bytes = b"") -> None:
        if self.is_open:
            self.client.outlet.send(method_frame(self.number, method) + content)


def has_capability(client_properties: Table, name: str) -> bool:
    capabilities = client_properties.get("capabilities")
    return isinstance(capabilities, dict) and capabilities.get(name) is True


def generated_name(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(16)
