"""Which messages a search or a move is about."""

from bisect import bisect_left
from typing import NamedTuple

from leveret.broker.message.properties import header_value
from leveret.broker.queues.walks import Met
from leveret.broker.schema.queue_pb2 import Selection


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
    if places := selection.places:
        at = bisect_left(places, met.place, key=lambda place: (place.index, place.offset))
        if at == len(places) or (places[at].index, places[at].offset) != met.place:
            return False
    if not (selection.contains or selection.died_in or selection.reason):
        return True
    parts = met.batch.parts_of((met.offset,))
    if not any(selection.contains in part for part in parts):
        return False
    if selection.died_in or selection.reason:
        death = last_death(parts[1])
        return death is not None and selection.died_in in ("", death.queue) and selection.reason in ("", death.reason)
    return True
