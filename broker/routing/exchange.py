"""An exchange and its bindings."""

from typing import Final, NamedTuple

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import header_value
from leveret.broker.message.tables import Table, decode_table
from leveret.broker.routing.matchers import ConsistentHash, Direct, Fanout, Headers, Matcher, ModulusHash, Topic

DELAYED: Final = "x-delayed-message"
DELAY_MS_MAX: Final = 2**32 - 1  # As in RabbitMQ's plugin, which routes a message with a longer delay at once.
HOLDING_QUEUE_PREFIX: Final = "amq.delayed."  # Clients cannot declare names that start with `amq.`.

_MATCHERS: Final[dict[str, type[Matcher["str | Exchange"]]]] = {
    "direct": Direct,
    "fanout": Fanout,
    "topic": Topic,
    "headers": Headers,
    "x-consistent-hash": ConsistentHash,
    "x-modulus-hash": ModulusHash,
}
EXCHANGE_TYPES: Final = (*_MATCHERS, DELAYED)


class Binding(NamedTuple):
    source: str
    destination: str
    to_exchange: bool = False
    key: str = ""
    encoded_arguments: bytes = b""  # Sorted by name, so that equal arguments are equal bytes.

    @property
    def arguments(self) -> Table:
        return decode_table(self.encoded_arguments)


class Exchange:
    """Raises BrokerError if the type is unknown or the arguments do not suit it. Only its router changes it."""

    def __init__(
        self,
        name: str,
        type: str,
        *,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: Table | None = None,
    ) -> None:
        self.name = name
        self.type = type
        self.durable = durable
        self.auto_delete = auto_delete
        self.internal = internal
        self.arguments = arguments or {}
        self.routes_as = _routing_type(type, self.arguments)
        self.holding_queue = HOLDING_QUEUE_PREFIX + name if type == DELAYED else None
        self.matcher = _MATCHERS[self.routes_as](self.arguments)
        self.tap: str | None = None  # A hidden queue that gets all that reaches it, whatever its bindings.
        self.alternate: str | None = None
        self.bindings: dict[Binding, None] = {}  # Those that it is the source of, oldest first.
        self.onward: dict[Binding, None] = {}  # The ones among them that lead to exchanges.

    def __repr__(self) -> str:
        return f"Exchange({self.name!r})"


def check_exchange_type(type: str) -> None:
    if type not in EXCHANGE_TYPES:
        raise BrokerError(ErrorKind.PRECONDITION_FAILED, f"unknown exchange type '{type}'")


def _routing_type(type: str, arguments: Table) -> str:
    check_exchange_type(type)
    if type != DELAYED:
        return type
    delayed_type = arguments.get("x-delayed-type")
    if not isinstance(delayed_type, str) or delayed_type not in _MATCHERS:
        detail = "Invalid argument, 'x-delayed-type' must be an existing exchange type"
        raise BrokerError(ErrorKind.PRECONDITION_FAILED, detail)
    return delayed_type


def delay_of(properties: bytes) -> int:
    """The milliseconds that the `x-delay` header asks for, as a number or in digits; 0 if there is no valid delay."""
    delay = header_value(properties, "x-delay")
    if isinstance(delay, str) and delay.isascii() and delay.isdigit() and len(delay) <= len(str(DELAY_MS_MAX)):
        delay = int(delay)
    if isinstance(delay, int | float) and not isinstance(delay, bool) and 1 <= delay <= DELAY_MS_MAX:
        return int(delay)
    return 0
