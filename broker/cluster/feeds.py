"""A replica's end of a subscription: what to send next, and how much."""

import logging
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

from broker.protocol.properties import header_value, with_int_header
from broker.protocol.tables import to_bytes
from broker.queues.queue import QueueMachine
from broker.queues.stored import StoredBatch
from broker.queues.stream import Cursor, StreamMachine
from broker.schema.cluster_pb2 import Note

logger = logging.getLogger(__name__)

PORTION_BYTES: Final = 512 << 10  # For one consumer in one turn, give or take a run.
PORTION_ENTRIES: Final = 512
STAMPED_BYTES_MAX: Final = 8 << 20


@dataclass(slots=True, eq=False)
class Feed:
    node: str
    request: Note
    position: int
    credit_bytes: int
    cursor: Cursor | None = None  # Where `position` is in a stream's log.


@dataclass(slots=True)
class Portion:
    runs: list[int] = field(default_factory=list)
    parts: list[bytes] = field(default_factory=list)
    size: int = 0
    is_all: bool = True

    def add(self, first: int, acquired: int, failed: int, parts: Sequence[bytes]) -> None:
        runs, count = self.runs, len(parts) // 3
        if runs and runs[-4] + runs[-3] == first and runs[-2] == acquired and runs[-1] == failed:
            runs[-3] += count
        else:
            runs += first, count, acquired, failed
        self.parts += parts
        self.size += sum(map(len, parts))


def queue_portion(feed: Feed, machine: QueueMachine) -> Portion | None:
    """None if the queue has no such consumer."""
    consumer = machine.consumers.by_key.get((feed.node, feed.request.consumer))
    if consumer is None:
        return None
    portion, room = Portion(), min(feed.credit_bytes, PORTION_BYTES)
    for first, last, base, run in consumer.unsettled.since(feed.position):
        if portion.size >= room:
            portion.is_all = False
            break
        parts = machine.shelf[run.index].parts_of(run.offsets[first - base : last - base + 1])
        portion.add(first, run.acquired, run.failed, parts)
        feed.position = last + 1
    return portion


class StreamReading:
    """Reads for all the streams of a node. An entry gets its offset headers once, however many read it."""

    def __init__(self) -> None:
        self.overtaken = 0  # Times that retention passed a reader.
        self._stamped: OrderedDict[tuple[int, int], tuple[list[bytes], int]] = OrderedDict()
        self._stamped_bytes = 0

    def portion(self, feed: Feed, machine: StreamMachine, stream_id: int, name: str) -> Portion:
        portion, room = Portion(), min(feed.credit_bytes, PORTION_BYTES)
        if feed.position < machine.first_offset:
            self.overtaken += 1
            skipped = machine.first_offset - feed.position
            logger.warning("Retention overtook a reader of %s, which skips %d messages", ascii(name), skipped)
            feed.position, feed.cursor = machine.first_offset, None
        if feed.cursor is None or not machine.is_retained(feed.cursor):
            feed.cursor = machine.locate(feed.position)
        looked_at = 0
        for entries, (cursor, batch, taken) in enumerate(machine.scan(feed.cursor)):
            if looked_at >= room or entries >= PORTION_ENTRIES:
                feed.cursor, portion.is_all = cursor, False
                return portion
            parts, size = self._stamp(stream_id, cursor, batch, taken)
            looked_at += size
            self._select(feed, parts[3 * (feed.position - cursor.offset) :], portion)
            feed.position = cursor.offset + len(taken)
        feed.cursor = Cursor(machine.index + 1, machine.next_offset)
        return portion

    def _stamp(self, stream_id: int, at: Cursor, batch: StoredBatch, taken: Sequence[int]) -> tuple[list[bytes], int]:
        stamped = self._stamped.get((stream_id, at.index))
        if stamped is None:
            parts = with_int_header(batch.parts_of(taken), "x-stream-offset", range(at.offset, at.offset + len(taken)))
            stamped = self._stamped[stream_id, at.index] = parts, sum(map(len, parts)) + 40 * len(parts) + 256
            self._stamped_bytes += stamped[1]
            while self._stamped_bytes > STAMPED_BYTES_MAX:
                self._stamped_bytes -= self._stamped.popitem(last=False)[1][1]
        return stamped

    @staticmethod
    def _select(feed: Feed, parts: list[bytes], portion: Portion) -> None:
        if not feed.request.filter_values:
            portion.add(feed.position, 0, 0, parts)
            return
        wanted = set(feed.request.filter_values)
        for place, properties in enumerate(parts[1::3]):
            value = header_value(properties, "x-stream-filter-value")
            if to_bytes(value) in wanted if isinstance(value, str) else feed.request.match_unfiltered:
                portion.add(feed.position + place, 0, 0, parts[3 * place : 3 * place + 3])
