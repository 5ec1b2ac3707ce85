"""What the parts of a channel share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from leveret.broker.catalog.model import Owner, User, VHost
from leveret.broker.cluster.node import Node
from leveret.broker.internode.counters import Traffic
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.codec.methods import Method, method_frame
from leveret.broker.protocols.client_socket import ClientSocket


@dataclass(slots=True)
class Client:
    """A connection that has logged in and opened a vhost."""

    node: Node
    socket: ClientSocket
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
    fail: Callable[[BrokerError], None]
    traffic: Traffic = field(default_factory=Traffic)
    is_open: bool = True

    def send(self, method: Method, content: bytes = b"") -> None:
        if self.is_open:
            self.client.socket.send(method_frame(self.number, method) + content)


def has_capability(client_properties: Table, name: str) -> bool:
    capabilities = client_properties.get("capabilities")
    return isinstance(capabilities, dict) and capabilities.get(name) is True
