"""A replica's end of a subscription: what to send next, and how much."""

import logging
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from leveret.broker.internode.answer import Answer
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.message.properties import with_int_header
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.stored import StoredBatch
from leveret.broker.queues.stream import Cursor, StreamMachine
from leveret.broker.replica.entry_chunks import EntryChunks, filter_value_of
from leveret.broker.schema.cluster_pb2 import PeerMessage

logger = logging.getLogger(__name__)

DELIVERY_BATCH_BYTES = 512 << 10  # For one consumer in one turn, give or take a run.
STAMPED_BYTES_MAX = 8 << 20


@dataclass(slots=True, eq=False)
class Feed:
    node: str
    request: PeerMessage
    position: int
    credit_bytes: int
    # For a stream: how far its log has been scanned, what has been fetched from the disk, and what is wanted.
    cursor: Cursor | None = None
    fetched: range = range(0)
    is_fetching: bool = False
    # The request's, which are slow to read from it.
    filter_values: frozenset[bytes] = field(init=False)
    consumer: int = field(init=False)
    generation: int = field(init=False)
    since_index: int = field(init=False)

    def __post_init__(self) -> None:
        request = self.request
        self.filter_values = frozenset(request.filter_values)
        self.consumer, self.generation, self.since_index = request.consumer, request.generation, request.index

    def wants(self, filter_value: bytes | None) -> bool:
        return self.request.match_unfiltered if filter_value is None else filter_value in self.filter_values


def queue_deliveries(feed: Feed, machine: QueueMachine) -> DeliveryBatch | None:
    """None if the queue has no such consumer."""
    consumer = machine.consumers.by_key.get((feed.node, feed.consumer))
    if consumer is None:
        return None
    deliveries, room = DeliveryBatch(), min(feed.credit_bytes, DELIVERY_BATCH_BYTES)
    for first, last, base, run in consumer.unsettled.since(feed.position):
        if deliveries.messages.size >= room:
            deliveries.is_all = False
            break
        offsets = run.offsets if last - first + 1 == run.count else run.offsets[first - base : last - base + 1]
        deliveries.add(first, run.acquired, run.failed, machine.messages(run.index, offsets))
        feed.position = last + 1
    return deliveries


def enclose_got(answer: Answer, node: str, machine: QueueMachine) -> None:
    """Adds the messages of that node's basic.gets, which then need no feed. Those that do not fit will ask for one."""
    room = DELIVERY_BATCH_BYTES
    for consumer in machine.to_enclose:
        if consumer.key[0] == node and room > 0:
            for _, _, _, run in consumer.unsettled.pieces:  # One, unless it has been settled or evicted since.
                if run.size > DELIVERY_BATCH_BYTES:
                    continue
                messages = machine.messages(run.index, run.offsets)
                answer.got += [consumer.key[1], run.acquired, run.failed]
                answer.messages.extend(messages)
                room -= messages.size


class _Stamped:
    """An entry's messages as every reader gets them."""

    def __init__(self, at: Cursor, batch: StoredBatch, taken: Sequence[int]) -> None:
        stored, offsets = batch.messages(taken), range(at.offset, at.offset + len(taken))
        self.messages = stored.with_properties(with_int_header(stored.all_properties(), "x-stream-offset", offsets))
        self.size = self.messages.size + 120 * len(taken) + 256
        self._filter_values: list[bytes | None] = []

    @property
    def filter_values(self) -> list[bytes | None]:
        if not self._filter_values:
            self._filter_values = [filter_value_of(properties) for properties in self.messages.all_properties()]
        return self._filter_values


class StreamReading:
    """Reads for all the streams of a node. An entry is made ready once, however many read it."""

    def __init__(self) -> None:
        self.overtaken = 0  # Times that retention passed a reader.
        self._stamped: OrderedDict[tuple[int, int, bool], _Stamped | EntryChunks] = OrderedDict()
        self._stamped_bytes = 0

    def catch_up(self, feed: Feed, machine: StreamMachine, name: str) -> None:
        if feed.position < machine.first_offset:
            self.overtaken += 1
            skipped = machine.first_offset - feed.position
            logger.warning("Retention overtook a reader of %s, which skips %d messages", ascii(name), skipped)
            feed.position = machine.first_offset

    def deliveries(
        self, feed: Feed, machine: StreamMachine, shared_as: int | None, start: Cursor, stop_index: int
    ) -> DeliveryBatch:
        """`shared_as` is the stream's id if it has other readers. What a lone reader has had is not worth keeping."""
        deliveries, offset = DeliveryBatch(), start.offset
        for cursor, batch, taken in machine.scan(start, stop_index):
            if deliveries.read_bytes >= DELIVERY_BATCH_BYTES or deliveries.messages.size >= feed.credit_bytes:
                stop_index = cursor.index
                break
            offset += len(taken)
            if offset > feed.position:
                feed.position = max(feed.position, cursor.offset)  # Past a gap.
                ready = self._ready(shared_as, cursor, batch, taken, feed.request.wants_chunks)
                deliveries.read_bytes += ready.size
                if isinstance(ready, EntryChunks):
                    self._select_chunks(feed, ready, deliveries, machine.last_batch_offset)
                else:
                    self._select(feed, cursor.offset, ready, deliveries)
                feed.position = offset
        feed.cursor, deliveries.is_all = Cursor(stop_index, offset), feed.position >= machine.next_offset
        return deliveries

    def _ready(
        self, stream_id: int | None, at: Cursor, batch: StoredBatch, taken: Sequence[int], as_chunks: bool
    ) -> _Stamped | EntryChunks:
        ready = None if stream_id is None else self._stamped.get((stream_id, at.index, as_chunks))
        if ready is None:
            ready = EntryChunks(at.offset, batch, taken) if as_chunks else _Stamped(at, batch, taken)
            if stream_id is not None:
                self._stamped[stream_id, at.index, as_chunks] = ready
                self._stamped_bytes += ready.size
                while self._stamped_bytes > STAMPED_BYTES_MAX:
                    self._stamped_bytes -= self._stamped.popitem(last=False)[1].size
        return ready

    @staticmethod
    def _select_chunks(feed: Feed, entry: EntryChunks, deliveries: DeliveryBatch, last_batch_offset: int) -> None:
        """A chunk has no gaps, so a filter can only trim its ends. Clients drop what else they do not want."""
        values, base = entry.filter_values, entry.chunks[0].first
        for chunk in entry.chunks:
            end = chunk.first + chunk.count
            first, stop = max(chunk.first, feed.position), end
            if feed.filter_values and not values:
                stop = stop if feed.wants(None) else first
            elif feed.filter_values:
                while first < stop and not feed.wants(values[first - base]):
                    first += 1
                while first < stop and not feed.wants(values[stop - 1 - base]):
                    stop -= 1
            if first < stop:
                served = chunk.between(first, stop)
                deliveries.add_chunk(served.first, served.count, last_batch_offset, served.header, served.carrier)
            deliveries.passed = 0 if first < stop == end else end

    @staticmethod
    def _select(feed: Feed, first_offset: int, stamped: _Stamped, deliveries: DeliveryBatch) -> None:
        first, messages = feed.position - first_offset, stamped.messages
        if not feed.filter_values:
            deliveries.add(feed.position, 0, 0, messages.slice(first, messages.count))
            return
        for place, value in enumerate(stamped.filter_values[first:], first):
            if feed.wants(value):
                deliveries.add(first_offset + place, 0, 0, messages.slice(place, place + 1))
                deliveries.passed = 0
            else:
                deliveries.passed = first_offset + place + 1
