"""What frames say, but for transfers, which the reader takes apart itself. Fields that nothing uses are skipped."""

from typing import Any, Final, NamedTuple

from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10.encoding import NOTHING

OPEN: Final = 0x10
BEGIN: Final = 0x11
ATTACH: Final = 0x12
FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15
DETACH: Final = 0x16
END: Final = 0x17
CLOSE: Final = 0x18
ACCEPTED: Final = 0x24
REJECTED: Final = 0x25
RELEASED: Final = 0x26
MODIFIED: Final = 0x27
SOURCE: Final = 0x28
TARGET: Final = 0x29
SASL_MECHANISMS: Final = 0x40
SASL_INIT: Final = 0x41
SASL_CHALLENGE: Final = 0x42
SASL_RESPONSE: Final = 0x43
SASL_OUTCOME: Final = 0x44

UNSETTLED: Final = 0
SETTLED: Final = 1
MIXED: Final = 2
SERIAL_MASK: Final = 0xFFFF_FFFF  # Ids and counts wrap around.


class SaslMechanisms(NamedTuple):
    pass


class SaslOutcome(NamedTuple):
    code: int


class SaslInit(NamedTuple):
    mechanism: str
    response: bytes | None


class SaslResponse(NamedTuple):
    response: bytes


class Open(NamedTuple):
    container_id: str
    hostname: str
    max_frame_size: int
    channel_max: int
    idle_timeout_ms: int
    properties: bytes  # A map, or null. So are the other fields of this name, and `filter` and `annotations`.


class Begin(NamedTuple):
    next_outgoing_id: int
    incoming_window: int


class Terminus(NamedTuple):
    """A source or a target."""

    kind: int
    address: str
    is_dynamic: bool
    filter: bytes
    capabilities: list[Any]
    encoded: bytes


class Attach(NamedTuple):
    name: str
    handle: int
    is_receiver: bool
    settle_mode: int
    source: Terminus
    target: Terminus
    initial_delivery_count: int
    max_message_size: int  # Zero for any.
    properties: bytes


class Flow(NamedTuple):
    next_incoming_id: int
    incoming_window: int
    handle: int  # This and the next two are -1 if absent.
    delivery_count: int
    link_credit: int
    drain: bool
    echo: bool


class Disposition(NamedTuple):
    is_receiver: bool
    first: int
    last: int
    is_settled: bool
    outcome: int  # The state's descriptor, or zero.
    delivery_failed: bool = False
    undeliverable_here: bool = False
    annotations: bytes = NOTHING


class Detach(NamedTuple):
    handle: int
    is_closed: bool


class End(NamedTuple):
    pass


class Close(NamedTuple):
    pass


Sasl = SaslMechanisms | SaslInit | SaslResponse | SaslOutcome
Performative = Sasl | Open | Begin | Attach | Flow | Disposition | Detach | End | Close


def decode_performative(code: int, fields: d.Items) -> Performative:
    if code == FLOW:
        next_id, window = serial(fields, 0), serial(fields)
        fields.skip(2)
        handle, count, credit = serial(fields, -1), serial(fields, -1), serial(fields, -1)
        fields.skip(1)
        return Flow(next_id, window, handle, count, credit, fields.flag(), fields.flag())
    if code == DISPOSITION:
        return _disposition(fields)
    if code == ATTACH:
        return _attach(fields)
    if code == DETACH:
        return Detach(serial(fields), fields.flag())
    if code == BEGIN:
        fields.skip(1)
        return Begin(serial(fields), serial(fields))
    if code == OPEN:
        container_id, hostname = fields.text() or "", fields.text() or ""
        frame_max, channel_max, timeout_ms = serial(fields, SERIAL_MASK), serial(fields, 0xFFFF), serial(fields, 0)
        fields.skip(4)
        return Open(container_id, hostname, frame_max, channel_max, timeout_ms, fields.raw())
    if code == SASL_INIT:
        return SaslInit(fields.text() or "", fields.octets())
    if code == SASL_RESPONSE:
        return SaslResponse(fields.octets() or b"")
    if code in (SASL_MECHANISMS, SASL_OUTCOME):
        return SaslOutcome(fields.unsigned()) if code == SASL_OUTCOME else SaslMechanisms()
    if code in (END, CLOSE):
        return End() if code == END else Close()
    raise d.malformed("a frame of an unknown kind")


def serial(fields: d.Items, default: int = -2) -> int:
    """The next field, which has 32 bits. Without a default it is mandatory."""
    number = fields.unsigned(default)
    if number == -2 or number > SERIAL_MASK:
        raise d.malformed("a frame lacks a mandatory number, or has one out of range")
    return number


def _kind(value: bytes) -> int:
    return 0 if value == NOTHING else d.descriptor_code(value, 0, len(value))


def _disposition(fields: d.Items) -> Disposition:
    is_receiver, first = fields.flag(), serial(fields)
    last, is_settled, state = serial(fields, first), fields.flag(), fields.raw()
    outcome = _kind(state)
    if outcome != MODIFIED:
        return Disposition(is_receiver, first, last, is_settled, outcome)
    details = d.items_of(state)
    return Disposition(is_receiver, first, last, is_settled, outcome, details.flag(), details.flag(), details.raw())


def _attach(fields: d.Items) -> Attach:
    name, handle, is_receiver, mode = fields.text() or "", serial(fields), fields.flag(), fields.unsigned(MIXED)
    fields.skip(1)
    source, target = _terminus(fields.raw()), _terminus(fields.raw())
    fields.skip(2)
    count, size_max = serial(fields, 0), fields.unsigned(0)
    fields.skip(2)
    return Attach(name, handle, is_receiver, min(mode, MIXED), source, target, count, size_max, fields.raw())


def _terminus(value: bytes) -> Terminus:
    kind = _kind(value)
    if kind not in (SOURCE, TARGET):
        return Terminus(kind, "", False, NOTHING, [], NOTHING)
    fields, filter_set = d.items_of(value), NOTHING
    address = fields.text() or ""
    fields.skip(3)
    is_dynamic = fields.flag()
    fields.skip(1)
    if kind == SOURCE:
        fields.skip(1)
        filter_set = fields.raw()
        fields.skip(2)
    offered = fields.decoded()
    return Terminus(kind, address, is_dynamic, filter_set, offered if isinstance(offered, list) else [offered], value)
