"""Which messages a search or a move is about."""

import re
from bisect import bisect_left
from functools import lru_cache
from typing import Final, NamedTuple

import msgspec

from leveret.broker.message.batch import Message
from leveret.broker.message.conversion import as_amqp091
from leveret.broker.message.properties import header_value, headers_of
from leveret.broker.message.tables import Timestamp
from leveret.broker.queues.walks import Met
from leveret.broker.schema.queue_pb2 import Selection

_NOT_TEXT: Final = re.compile(rb'[0-9"]|true|false')  # Without one of these, only a header's text can match.
_QUOTE: Final = re.compile(rb'(?<!\\)"')
_SPACED: Final = re.compile(rb"(?<=[{}\[\],:])\s+|\s+(?=[{}\[\],:])")
_PUNCTUATION: Final = re.compile(rb"[{}\[\],:]")
_JSON_START: Final = re.compile(rb"\s*+[{\[]")
_ENCODER: Final = msgspec.json.Encoder(enc_hook=int, decimal_format="number")


class Death(NamedTuple):
    """A message's latest, as its `x-death` header has it. Publishers can set that, so nothing here is to be trusted."""

    queue: str
    reason: object
    exchange: object
    routing_keys: object


def last_death(properties: bytes) -> Death | None:
    match header_value(properties, "x-death"):
        case [dict(death), *_] if isinstance(queue := death.get("queue"), str):
            return Death(queue, death.get("reason"), death.get("exchange"), death.get("routing-keys"))
    return None


def selects(selection: Selection, met: Met) -> bool:
    if selection.states and met.state not in selection.states:
        return False
    if places := selection.places:
        at = bisect_left(places, met.place, key=lambda place: (place.index, place.offset))
        if at == len(places) or (places[at].index, places[at].offset) != met.place:
            return False
    if not (selection.contains or selection.died_in or selection.reason):
        return True
    message = met.batch.message(met.offset)
    if not contains(message, selection.contains):
        return False
    if selection.died_in or selection.reason:
        death = last_death(message.properties)
        return death is not None and selection.died_in in ("", death.queue) and selection.reason in ("", death.reason)
    return True


def contains(message: Message, text: bytes) -> bool:
    """In a route, properties and a body as they are stored, or as they are shown: headers and indented JSON."""
    if any(text in part for part in message):
        return True
    forms = _compact_forms(text)
    try:
        if _NOT_TEXT.search(text) and any(
            form in shown for shown in _header_values(message.properties) for form in forms
        ):
            return True
        if _PUNCTUATION.search(text) and _JSON_START.match(body := as_amqp091(*message).body):
            compact = msgspec.json.format(body, indent=-1)
            return any(form in compact for form in forms)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        pass
    return False


def _header_values(properties: bytes) -> list[bytes]:
    """Not times or the history of deaths, whose digits would match by chance."""
    return [
        _ENCODER.encode(value)
        for name, value in headers_of(properties).items()
        if name != "x-death" and not isinstance(value, str | bytes | Timestamp)
    ]


@lru_cache(maxsize=16)
def _compact_forms(text: bytes) -> frozenset[bytes]:
    """A piece of JSON without its spacing. It may begin outside a string or inside one."""
    pieces = list(enumerate(_QUOTE.split(text)))
    starts = (0, 1) if len(pieces) > 1 else (0,)
    return frozenset(
        b'"'.join(_SPACED.sub(b"", piece) if place % 2 == start else piece for place, piece in pieces)
        for start in starts
    )
