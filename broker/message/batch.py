"""Messages in bulk, which is how they travel from a client's socket to the disk and back."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Final, NamedTuple

from leveret.broker.message.properties import FORMAT_FLAGS, encode_route
from leveret.broker.message.traits import Traits, traits_of

ROUTE: Final = 0
PROPERTIES: Final = 1
BODY: Final = 2
PARTS_PER_MESSAGE: Final = 3


class Format(IntEnum):
    """How a message's body is encoded. It is kept in its properties' two lowest flags, which no client may set."""

    AMQP_0_9_1 = 0
    AMQP_1_0 = 1  # Its sections, as they arrived. See `amqp10.envelope`.


class Message(NamedTuple):
    route: bytes  # The exchange and the routing key.
    properties: bytes
    body: bytes


class MessageBatch:
    """One flat list holds each message's route, properties and body in turn, so a message costs no object."""

    __slots__ = ("parts", "size")

    def __init__(self, parts: Sequence[bytes] = ()) -> None:
        self.parts = list(parts)
        self.size = 0
        for part in self.parts:
            self.size += len(part)

    @property
    def count(self) -> int:
        return len(self.parts) // PARTS_PER_MESSAGE

    def format(self, place: int = 0) -> Format:
        return Format(self.properties(place)[1] & FORMAT_FLAGS)

    def route(self, place: int = 0) -> bytes:
        return self.parts[PARTS_PER_MESSAGE * place + ROUTE]

    def properties(self, place: int = 0) -> bytes:
        return self.parts[PARTS_PER_MESSAGE * place + PROPERTIES]

    def body(self, place: int = 0) -> bytes:
        return self.parts[PARTS_PER_MESSAGE * place + BODY]

    def message(self, place: int = 0) -> Message:
        return Message(self.route(place), self.properties(place), self.body(place))

    def messages(self) -> list[Message]:
        return [self.message(place) for place in range(self.count)]

    def all_routes(self) -> list[bytes]:
        return self.parts[ROUTE::PARTS_PER_MESSAGE]

    def all_properties(self) -> list[bytes]:
        return self.parts[PROPERTIES::PARTS_PER_MESSAGE]

    def body_bytes(self) -> int:
        size = 0
        for place in range(self.count):
            size += len(self.body(place))
        return size

    def slice(self, start: int, stop: int) -> "MessageBatch":
        """All of it is the batch itself."""
        if start == 0 and stop >= self.count:
            return self
        return MessageBatch(self.parts[PARTS_PER_MESSAGE * start : PARTS_PER_MESSAGE * stop])

    def take(self, count: int) -> "MessageBatch":
        """Removes that many from the front."""
        taken = MessageBatch(self.parts[: PARTS_PER_MESSAGE * count])
        del self.parts[: PARTS_PER_MESSAGE * count]
        self.size -= taken.size
        return taken

    def with_properties(self, properties: list[bytes]) -> "MessageBatch":
        """The same messages, with these properties in turn."""
        parts = self.parts.copy()
        parts[PROPERTIES::PARTS_PER_MESSAGE] = properties
        return MessageBatch(parts)

    def with_routes(self, routes: list[bytes]) -> "MessageBatch":
        parts = self.parts.copy()
        parts[ROUTE::PARTS_PER_MESSAGE] = routes
        return MessageBatch(parts)

    def enveloped(self, envelope: bytes) -> "MessageBatch":
        """The same bodies, as a topic log keeps those that MQTT brought."""
        parts = [envelope, b"", b""] * self.count
        parts[BODY::PARTS_PER_MESSAGE] = self.parts[BODY::PARTS_PER_MESSAGE]
        return MessageBatch(parts)

    def append(self, route: bytes, properties: bytes, body: bytes) -> None:
        self.parts.append(route)
        self.parts.append(properties)
        self.parts.append(body)
        self.size += len(route) + len(properties) + len(body)

    def replace(self, place: int, properties: bytes, body: bytes) -> None:
        self.size += len(properties) + len(body) - len(self.properties(place)) - len(self.body(place))
        self.parts[PARTS_PER_MESSAGE * place + PROPERTIES : PARTS_PER_MESSAGE * (place + 1)] = [properties, body]

    def extend(self, other: "MessageBatch") -> None:
        self.parts += other.parts
        self.size += other.size


class Burst:
    """Consecutive publishes that differ in nothing the broker looks at, and so are checked and routed once."""

    __slots__ = ("envelope", "exchange", "immediate", "mandatory", "messages", "routing_key", "traits")

    def __init__(
        self,
        exchange: str,
        routing_key: str,
        traits: Traits,
        messages: MessageBatch,
        mandatory: bool = False,
        immediate: bool = False,
    ) -> None:
        self.exchange, self.routing_key, self.traits, self.messages = exchange, routing_key, traits, messages
        self.mandatory, self.immediate = mandatory, immediate
        self.envelope = b""  # From MQTT: see `topics.Envelope`.

    def holding(self, messages: MessageBatch) -> "Burst":
        burst = Burst(self.exchange, self.routing_key, self.traits, messages, self.mandatory, self.immediate)
        burst.envelope = self.envelope
        return burst

    @staticmethod
    def of_one(exchange: str, routing_key: str, properties: bytes, body: bytes, mandatory: bool = False) -> "Burst":
        """Validates the properties."""
        messages = MessageBatch((encode_route(exchange, routing_key), properties, body))
        return Burst(exchange, routing_key, traits_of(properties), messages, mandatory)
