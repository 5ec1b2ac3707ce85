"""The arguments of `basic.consume`."""

from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

from leveret.broker.catalog import keys
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.catalog.spelling import intended
from leveret.broker.message.tables import FieldValue, Table, Timestamp

FILTER_VALUES_MAX: Final = 4096  # They travel with each request for more messages.


class StreamStart(NamedTuple):
    kind: Literal["first", "last", "last batch", "next", "offset", "time", "age"]
    value: int = 0  # An offset, or milliseconds: since 1970 for a time, before now for an age.


@dataclass(frozen=True, slots=True)
class ConsumeOptions:
    priority: int = 0
    timeout_ms: int | None = None
    start: StreamStart | None = None  # None if the consumer did not say: after its stored offset, or else the next.
    filters: tuple[str, ...] = ()  # Empty for every message.
    match_unfiltered: bool = False
    reader_name: str | None = None


def _start(value: FieldValue) -> StreamStart:
    match value:
        case str("first" | "last" | "next"):
            return StreamStart(value)
        case str():
            return StreamStart("age", keys.interval_ms(value))
        case Timestamp():
            return StreamStart("time", min(value * 1000, keys.INTEGER_MAX))
    return StreamStart("offset", max(0, keys.integer()(value)))


def _filters(value: FieldValue) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    if not 0 < len(values) <= FILTER_VALUES_MAX:
        raise ValueError(f"it must have 1 to {FILTER_VALUES_MAX} values")
    return tuple(dict.fromkeys(map(keys.short_text, values)))


def _reader_name(value: FieldValue) -> str:
    if value == "":
        raise ValueError("it is empty")
    return keys.name_text(value)


_ARGUMENTS: Final[dict[str, tuple[str, keys.Parser, tuple[str, ...]]]] = {
    "x-priority": ("priority", keys.integer(), keys.QUEUES),
    "x-consumer-timeout": ("timeout_ms", keys.integer(0, keys.DURATION_MS_MAX), keys.QUEUES),
    "x-stream-offset": ("start", _start, (keys.STREAM,)),
    "x-stream-filter": ("filters", _filters, (keys.STREAM,)),
    "x-stream-match-unfiltered": ("match_unfiltered", keys.boolean, (keys.STREAM,)),
    "x-stream-name": ("reader_name", _reader_name, (keys.STREAM,)),
}


def consume_options(queue: Queue, arguments: Table) -> ConsumeOptions:
    """Raises BrokerError for a bad argument, or a misspelt one. It ignores those that are not ours."""
    options: dict[str, Any] = {}
    for argument, value in arguments.items():
        if argument in _ARGUMENTS:
            option, parse, types = _ARGUMENTS[argument]
            if queue.type not in types:
                raise keys.wrong_queue_type(argument, queue.subject, queue.type)
            try:
                options[option] = parse(value)
            except ValueError as error:
                raise invalid(f"invalid arg '{argument}' for {queue.subject}: {error}") from None
        elif (meant := intended(argument, tuple(_ARGUMENTS))) and meant not in arguments:
            raise invalid(f"invalid arg '{argument}' for {queue.subject}: it is unknown; did you mean '{meant}'?")
    return ConsumeOptions(**options)
