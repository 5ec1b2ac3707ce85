"""Every key that a queue's arguments or a policy may hold: its valid values, where it applies, and who wins."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from leveret.broker.catalog.refusals import invalid, type_name
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, FieldValue, Table, is_short, to_bytes

CLASSIC: Final = "classic"
QUORUM: Final = "quorum"
STREAM: Final = "stream"
TOPIC_LOG: Final = "topic-log"  # Of the hidden queue that keeps a vhost's MQTT sessions and retained messages.
TOPIC_LOG_NAME: Final = "amq.mqtt"
EVENT_EXCHANGE: Final = "amq.rabbitmq.event"  # In the default vhost, with the events of all.
TRACE_EXCHANGE: Final = "amq.rabbitmq.trace"
DEFAULT_VHOST: Final = "/"
QUEUE_TYPES: Final = (CLASSIC, QUORUM, STREAM)
QUEUES: Final = (CLASSIC, QUORUM)

INTEGER_MAX: Final = 2**63 - 1
DURATION_MS_MAX: Final = 315_360_000_000  # Ten years, as in RabbitMQ.
DEDUPLICATION_KEYS_MAX: Final = 10_000_000  # About 150 MB on each replica.

_INTERVAL: Final = re.compile(r"([0-9]{1,12})([YMDhms])")
_UNIT_SECONDS: Final = {"Y": 365 * 86_400, "M": 30 * 86_400, "D": 86_400, "h": 3600, "m": 60, "s": 1}

Parser = Callable[[FieldValue], Any]  # Raises ValueError, with the reason.


def _wrong_type(value: FieldValue) -> ValueError:
    return ValueError(f"{{unacceptable_type,{type_name(value)}}}")


def integer(least: int = -INTEGER_MAX - 1, most: int = INTEGER_MAX) -> Callable[[FieldValue], int]:
    def parse(value: FieldValue) -> int:
        if type(value) is not int:
            raise _wrong_type(value)
        if value < least:
            problem = "value_negative" if value < 0 else "value_zero" if value == 0 else "value_too_small"
            raise ValueError(f"{{{problem},{value}}}")
        if value > most:
            raise ValueError(f"{{value_too_large,{value}}}")
        return value

    return parse


def boolean(value: FieldValue) -> bool:
    if not isinstance(value, bool):
        raise _wrong_type(value)
    return value


def short_text(value: FieldValue) -> str:
    if not isinstance(value, str):
        raise _wrong_type(value)
    if not is_short(value):
        raise ValueError(f"longer than {SHORT_STRING_BYTES_MAX} bytes")
    return value


def name_text(value: FieldValue) -> str:
    name = short_text(value)
    if name.encode(errors="replace") != to_bytes(name):
        raise ValueError("not valid UTF-8")
    return name


def _header_name(value: FieldValue) -> str:
    if not name_text(value):
        raise ValueError("it must name a header, or be 'routing-key'")
    return str(value)


def one_of(*choices: str) -> Parser:
    def parse(value: FieldValue) -> str:
        if short_text(value) not in choices:
            raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
        return str(value)

    return parse


def interval_ms(value: FieldValue) -> int:
    found = _INTERVAL.fullmatch(short_text(value))
    if found is None or not int(found[1]):
        raise ValueError(f"{value!r} is not a positive number followed by one of Y, M, D, h, m, s")
    return min(int(found[1]) * _UNIT_SECONDS[found[2]] * 1000, INTEGER_MAX)


def _switch(value: FieldValue) -> bool:
    """RabbitMQ's deduplication plugin also takes the words."""
    return value == "true" if value in ("true", "false") else boolean(value)


def _multiplier(value: FieldValue) -> float:
    # Some clients cannot send a float, and pika sends one as a decimal.
    if value is None or isinstance(value, bool | bytes | list | dict):
        raise _wrong_type(value)
    factor = float(value)
    if not 1 <= factor < math.inf:
        raise ValueError(f"{value} is not a number of 1 or more")
    return factor


def _mirror_count(value: FieldValue) -> int:
    if isinstance(value, list):
        return len([short_text(node) for node in value])
    return integer(1)(value)


def _lower_limit(first: int, second: int) -> int:
    """A negative number stands for no limit."""
    return max(first, second) if first < 0 or second < 0 else min(first, second)


def _own(own: Any, _imposed: Any) -> Any:
    return own


def _imposed(_own: Any, imposed: Any) -> Any:
    return imposed


Merge = Callable[[Any, Any], Any]


@dataclass(frozen=True, slots=True)
class Key:
    parse: Parser
    types: tuple[str, ...] = QUEUES
    argument: bool = True  # Whether `x-` and its name is a queue argument.
    with_policy: Merge | None = None  # Picks from the argument and the policy's value. None if no policy may set it.
    with_operator: Merge | None = None  # Picks from the policy's value and the operator policy's, likewise.
    lenient: bool = False  # A bad argument counts as absent, as in RabbitMQ.
    # On other types a policy with this key does not match, unless the key is simply ignored there.
    ignored_elsewhere: bool = False
    level: int = 1  # Below this feature level it is unknown. A later one may be stored with any value, on any type.


_NATURAL: Final = integer(0)
_POSITIVE: Final = integer(1)
_DURATION: Final = integer(0, DURATION_MS_MAX)
_WAIT: Final = integer(1, DURATION_MS_MAX)
_LOCATOR: Final = one_of("client-local", "balanced", "random", "least-leaders", "min-masters")


def _mirroring(parse: Parser) -> Key:
    return Key(parse, (CLASSIC,), argument=False, with_policy=_imposed, with_operator=_imposed)


_FEDERATION: Final = Key(
    name_text, (*QUEUES, "exchange"), argument=False, with_policy=_own, ignored_elsewhere=True, level=2
)

KEYS: Final = {
    "message-ttl": Key(_DURATION, with_policy=min, with_operator=min),
    "expires": Key(_WAIT, with_policy=min, with_operator=min),
    "max-length": Key(_NATURAL, with_policy=min, with_operator=min),
    "max-length-bytes": Key(_NATURAL, QUEUE_TYPES, with_policy=min, with_operator=min),
    "overflow": Key(
        one_of("drop-head", "reject-publish", "reject-publish-dlx"), with_policy=_own, with_operator=_imposed
    ),
    "dead-letter-exchange": Key(name_text, with_policy=_own),
    "dead-letter-routing-key": Key(short_text, with_policy=_own),
    "dead-letter-strategy": Key(one_of("at-most-once", "at-least-once"), with_policy=_own),
    "max-priority": Key(integer(0, 255)),
    "single-active-consumer": Key(boolean),
    "order-key": Key(_header_name, with_policy=_own, lenient=True, ignored_elsewhere=True, level=2),
    "delivery-limit": Key(integer(), with_policy=_lower_limit, with_operator=_lower_limit, lenient=True),
    "consumer-timeout": Key(_DURATION, with_policy=min, ignored_elsewhere=True),
    "consumer-disconnected-timeout": Key(_DURATION, with_policy=min, ignored_elsewhere=True),
    "delayed-retry-type": Key(
        one_of("disabled", "all", "failed", "returned"),
        with_policy=_imposed,
        with_operator=_imposed,
        lenient=True,
        ignored_elsewhere=True,
    ),
    "delayed-retry-min": Key(_WAIT, with_policy=min, with_operator=max, lenient=True, ignored_elsewhere=True),
    "delayed-retry-max": Key(_WAIT, with_policy=min, with_operator=min, lenient=True, ignored_elsewhere=True),
    "delayed-retry-multiplier": Key(_multiplier, with_policy=_imposed, ignored_elsewhere=True),
    "message-deduplication": Key(_switch, QUEUE_TYPES, with_policy=_own),
    "cache-ttl": Key(_WAIT, QUEUE_TYPES, with_policy=min, with_operator=min),
    "cache-size": Key(integer(1, DEDUPLICATION_KEYS_MAX), QUEUE_TYPES, with_policy=min, with_operator=min),
    "undo-period": Key(_DURATION, QUEUE_TYPES, argument=False, with_policy=_imposed, with_operator=min, level=2),
    "quorum-initial-group-size": Key(_POSITIVE),
    "target-group-size": Key(_POSITIVE, argument=False, with_policy=max, with_operator=max),
    "queue-leader-locator": Key(_LOCATOR, QUEUE_TYPES, with_policy=_imposed),
    "queue-master-locator": Key(_LOCATOR, with_policy=_imposed),
    "max-age": Key(interval_ms, (STREAM,), with_policy=_imposed),
    "initial-cluster-size": Key(_POSITIVE, (STREAM,), with_policy=_imposed),
    "ha-mode": _mirroring(one_of("all", "exactly", "nodes")),
    "ha-params": _mirroring(_mirror_count),
    "alternate-exchange": Key(name_text, (), argument=False, with_policy=_own, ignored_elsewhere=True),
    "federation-upstream": _FEDERATION,
    "federation-upstream-set": _FEDERATION,
    # The rest tune RabbitMQ's own storage and mirroring. They are checked, and have no effect.
    "max-in-memory-length": Key(_NATURAL, with_policy=min, with_operator=min),
    "max-in-memory-bytes": Key(_NATURAL, with_policy=min, with_operator=min),
    "queue-mode": Key(one_of("default", "lazy"), with_policy=_own),
    "queue-version": Key(integer(1, 2), with_policy=_own, with_operator=_imposed, ignored_elsewhere=True),
    "stream-max-segment-size-bytes": Key(integer(0, 3_000_000_000), (STREAM,), with_policy=_imposed),
    "stream-filter-size-bytes": Key(integer(16, 255), (STREAM,), with_policy=_imposed, ignored_elsewhere=True),
    "ha-sync-mode": _mirroring(one_of("manual", "automatic")),
    "ha-sync-batch-size": _mirroring(_POSITIVE),
    "ha-promote-on-shutdown": _mirroring(one_of("when-synced", "always")),
    "ha-promote-on-failure": _mirroring(one_of("when-synced", "always")),
}
ARGUMENTS: Final = {f"x-{name}": name for name, key in KEYS.items() if key.argument} | {
    "x-quorum-target-group-size": "target-group-size"
}
POLICY_KEYS: Final = frozenset(name for name, key in KEYS.items() if key.with_policy)
OPERATOR_POLICY_KEYS: Final = frozenset(name for name, key in KEYS.items() if key.with_operator)
# Where RabbitMQ departs from a key's rule and lets the policy win.
POLICY_WINS: Final = frozenset({(QUORUM, "overflow"), (STREAM, "max-length-bytes")})


def wrong_queue_type(argument: str, subject: str, queue_type: str) -> Exception:
    return invalid(f"invalid arg '{argument}' for {subject} of queue type rabbit_{queue_type}_queue")


def parse_arguments(arguments: Table, queue_type: str, subject: str) -> dict[str, Any]:
    """The values of the known arguments, by key. Raises BrokerError for a bad one."""
    values = {}
    for argument, value in arguments.items():
        name = ARGUMENTS.get(argument)
        if name is None:
            continue
        key = KEYS[name]
        if queue_type not in key.types:
            if key.level > 1:
                continue
            raise wrong_queue_type(argument, subject, queue_type)
        try:
            values[name] = key.parse(value)
        except ValueError as error:
            if not key.lenient:
                raise invalid(f"invalid arg '{argument}' for {subject}: {error}") from None
    if "dead-letter-routing-key" in values and "dead-letter-exchange" not in values:
        raise invalid(f"invalid arg 'x-dead-letter-routing-key' for {subject}: routing_key_but_no_dlx_defined")
    return values
