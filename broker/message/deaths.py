"""What dead-lettering writes into a message, and reads from it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from leveret.broker.message.properties import (
    DELIVERED_PROPERTIES_BYTES_MAX,
    EXPIRATION,
    PRIORITY,
    decode_route,
    encode_route,
    headers_of,
    value_of,
    with_headers,
    without_expiration,
)
from leveret.broker.message.tables import FieldValue, Table, Timestamp, is_short, short_string, to_text
from leveret.broker.schema.queue_state_pb2 import Reason
from leveret.broker.schema.settings_pb2 import Settings

HISTORY_MAX: Final = 256  # Entries of x-death, each of which costs time at every death.
# A dead letter's properties must fit one frame, even with the counts or the offset that a delivery adds.
LETTER_PROPERTIES_BYTES_MAX: Final = DELIVERED_PROPERTIES_BYTES_MAX - 256
ESSENTIAL_FIELDS: Final[Sequence[str]] = ("count", "reason", "queue")
_SUMMARY_HEADERS: Final = [
    (f"x-first-death-{name}", f"x-last-death-{name}") for name in ("reason", "queue", "exchange")
]
_REASON_NAMES: Final[dict[int, str]] = {number: name.lower() for name, number in Reason.items()}


class DeadLetter(NamedTuple):
    route: bytes
    properties: bytes
    keys: list[str]
    hidden_keys: bytes
    priority: int | None
    history: list[Table]


def pack_keys(keys: Sequence[str]) -> bytes:
    return b"".join(map(short_string, keys))


def unpack_keys(packed: bytes) -> list[str]:
    keys, at = [], 0
    while at < len(packed):
        keys.append(to_text(packed[at + 1 : at + 1 + packed[at]]))
        at += 1 + packed[at]
    return keys


def keys_in(header: FieldValue) -> list[str]:
    """The routing keys in a CC or BCC header. A string too long to be one is skipped, as other types are."""
    strings = [key for key in header if isinstance(key, str)] if isinstance(header, list) else []
    return [key for key in strings if is_short(key)]


def dead_letter(
    route: bytes, properties: bytes, hidden_keys: bytes, queue: str, settings: Settings, why: Reason, now_ms: int
) -> DeadLetter:
    reason = _REASON_NAMES[why]
    exchange, routing_key = decode_route(route)
    headers, priority = headers_of(properties), value_of(properties, PRIORITY)
    keys = [routing_key, *keys_in(headers.get("CC"))]
    death: Table = {
        "count": 1,
        "reason": reason,
        "queue": queue,
        "time": Timestamp(now_ms // 1000),
        "exchange": exchange,
        "routing-keys": list(keys),
    }
    if (expiration := value_of(properties, EXPIRATION)) is not None:
        death["original-expiration"] = to_text(expiration)
        properties = without_expiration(properties)
    history = _with_death(headers.get("x-death"), death)
    added: Table = {}
    for (first, last), value in zip(_SUMMARY_HEADERS, [reason, queue, exchange], strict=True):
        if first not in headers:
            added[first] = value
        added[last] = value
    rekeyed = settings.HasField("dead_letter_routing_key")
    if rekeyed:
        keys, hidden_keys = [to_text(settings.dead_letter_routing_key)], b""
    for kept in _ever_shorter(history, death | {"routing-keys": [routing_key]}):
        marked = with_headers(properties, {"x-death": list(kept), **added}, remove=("CC",) if rekeyed else ())
        if len(marked) <= LETTER_PROPERTIES_BYTES_MAX:
            break
    return DeadLetter(
        encode_route(settings.dead_letter_exchange, keys[0]),
        marked,
        keys + unpack_keys(hidden_keys),
        hidden_keys,
        priority[0] if priority else None,
        history,
    )


def _with_death(header: FieldValue, death: Table) -> list[Table]:
    """The header may be anything: publishers can set it."""
    history = [entry for entry in header if isinstance(entry, dict)] if isinstance(header, list) else []
    for place, entry in enumerate(history):
        if entry.get("queue") == death["queue"] and entry.get("reason") == death["reason"]:
            count = entry.get("count")
            death = history.pop(place) | {"count": count + 1 if isinstance(count, int) and count < 1 << 62 else 1}
            break
    return [death, *history[: HISTORY_MAX - 1]]


def _ever_shorter(history: list[Table], plain_death: Table) -> Iterator[list[Table]]:
    """The history, then what to keep of it if that is too large: first what counts deaths and finds cycles."""
    yield history
    older = [{name: entry[name] for name in ESSENTIAL_FIELDS if name in entry} for entry in history[1:]]
    newest = plain_death | {"count": history[0]["count"]}
    while older:
        yield [newest, *older]
        del older[len(older) // 2 :]
    yield [newest]


def cycle_in(history: list[Table], has_default_limit: Callable[[str], bool]) -> set[str]:
    """The queues that a letter would loop through with no client involved.

    Passing a delivery limit that nobody set counts as a rejection, since no default may discard a message.
    """
    queues = set()
    for entry in history:
        reason, queue = entry.get("reason"), entry.get("queue")
        if reason == "rejected" or (reason == "delivery_limit" and has_default_limit(str(queue))):
            break
        if isinstance(queue, str):
            queues.add(queue)
    return queues
