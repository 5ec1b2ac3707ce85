"""How the API names a message.

A place in a log is used again by a queue that is declared anew, and after a crash that lost unflushed entries. So an id
also has a check of the queue and the time of arrival.
"""

import re
from typing import Final
from zlib import crc32

from leveret.broker.catalog import keys
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.schema.browsing_pb2 import Listed
from leveret.broker.schema.queue_pb2 import Place

_OF_QUEUE: Final = re.compile(r"([0-9]{1,18})-([0-9]{1,18})(?:-[0-9a-f]{6})?")
_OF_STREAM: Final = re.compile(r"()([0-9]{1,18})")


def cursor_of(queue: Queue, place: Place) -> str:
    return str(place.offset) if queue.type == keys.STREAM else f"{place.index}-{place.offset}"


def id_of(queue: Queue, listed: Listed) -> str:
    cursor, check = cursor_of(queue, listed.place), crc32(b"%d %d" % (queue.id, listed.arrived_ms)) >> 8
    return cursor if queue.type == keys.STREAM else f"{cursor}-{check:06x}"


def place_of(queue: Queue, text: str) -> Place:
    """Takes an id or a cursor."""
    found = (_OF_STREAM if queue.type == keys.STREAM else _OF_QUEUE).fullmatch(text)
    if found is None:
        raise invalid(f"{text[:64]!a} is not a message id or a cursor of {queue.subject}")
    return Place(index=int(found[1] or 0), offset=int(found[2]))
