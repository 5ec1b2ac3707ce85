"""Copying a stream, so that a copy that was cut short goes on exactly where it ended.

Nothing is noted down for that. Where to go on is found by comparing the two streams, which holds after any failure.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Final

from leveret.broker.message.batch import Message, MessageBatch
from leveret.broker.message.properties import decode_properties, decode_route, header_value, with_headers
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.shovel.endpoint import Endpoint, LinkError
from leveret.broker.shovel.local import LocalEndpoint
from leveret.broker.shovel.pump import HELD_BYTES_MAX, Pump
from leveret.broker.shovel.shovel import STREAM_OFFSET

PREFETCH: Final = 4000
COMPARED_OFFSETS: Final = 1000  # If so many agree at the end of a copy, the rest is not read.
ANSWER_SECONDS: Final = 30.0
# AMQP 0-9-1 cannot ask where a stream ends, and RabbitMQ's count of its messages lags by seconds.
EMPTY_SECONDS: Final = 2.0
QUIET_SECONDS: Final = 0.3


class Reader:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._batches: deque[tuple[int, MessageBatch]] = deque()
        self._bytes = 0
        self._arrived = asyncio.Event()
        self._is_closing = False

    def received(self, first_tag: int, messages: MessageBatch) -> None:
        self._batches.append((first_tag, messages))
        self._bytes += messages.size
        if self._is_closing:
            self.drop_rest()
        elif self._bytes > HELD_BYTES_MAX:
            self._endpoint.pause(True)
        self._arrived.set()

    async def batch(self, seconds: float = ANSWER_SECONDS) -> tuple[int, MessageBatch]:
        """With its first tag, which the caller must ack."""
        if not self._batches:
            self._endpoint.pause(False)
            self._arrived.clear()
            try:
                await asyncio.wait_for(self._arrived.wait(), seconds)
            except TimeoutError:
                raise SilenceError(f"{self._endpoint.uri}: the stream has sent nothing for {seconds:g} s") from None
        first_tag, messages = self._batches.popleft()
        self._bytes -= messages.size
        return first_tag, messages

    async def skim(self, seconds: float = ANSWER_SECONDS) -> MessageBatch:
        first_tag, messages = await self.batch(seconds)
        self._endpoint.ack(first_tag, first_tag + messages.count - 1)
        return messages

    async def until(self, end: int) -> AsyncIterator[tuple[int, Message]]:
        """Each message, with its offset. There must be one at `end` - 1 or later."""
        offset = -1
        while offset < end - 1:
            for message in (await self.skim()).messages():
                if (offset := offset_of(message.properties)) < end:
                    yield offset, message

    def drop_rest(self) -> None:
        self._is_closing = True
        self._endpoint.pause(False)
        while self._batches:
            first_tag, messages = self._batches.popleft()
            self._endpoint.ack(first_tag, first_tag + messages.count - 1)


class SilenceError(LinkError):
    pass


@asynccontextmanager
async def reading(endpoint: Endpoint, name: str, start: int | str) -> AsyncIterator[Reader]:
    """Takes the endpoint's deliveries for a while. After an error the endpoint must be closed."""
    reader, usual = Reader(endpoint), endpoint.on_messages
    endpoint.on_messages = reader.received
    await endpoint.consume(name, "migration", PREFETCH, {STREAM_OFFSET: start})
    yield reader
    reader.drop_rest()
    await endpoint.cancel()
    endpoint.on_messages = usual


def offset_of(properties: bytes) -> int:
    offset = header_value(properties, STREAM_OFFSET)
    if not isinstance(offset, int):
        raise LinkError("it is no stream: a message has no offset")
    return offset


async def end_of(endpoint: Endpoint, name: str) -> int:
    """The offset after its last message, or zero if it has none."""
    if isinstance(endpoint, LocalEndpoint):
        if not endpoint.is_stream(name):
            await endpoint.counts(name)
            raise LinkError(f"{endpoint.uri}: '{name}' is no stream there")
        reply = await endpoint.ask(name, pb.Command(seek=pb.Seek()))
        return reply.position if reply.messages else 0
    end, loop, is_filled = 0, asyncio.get_running_loop(), await endpoint.ready_count(name) > 0
    async with reading(endpoint, name, "last") as reader:
        with suppress(SilenceError):
            messages = await reader.skim(ANSWER_SECONDS if is_filled else EMPTY_SECONDS)
            deadline = loop.time() + EMPTY_SECONDS  # With a publisher it is never quiet.
            while loop.time() < deadline:
                end = offset_of(messages.properties(messages.count - 1)) + 1
                messages = await reader.skim(QUIET_SECONDS)
    return end


def _essence(message: Message) -> tuple[object, ...]:
    """What a message keeps in RabbitMQ's streams, which store it as AMQP 1.0."""
    found = decode_properties(message.properties)
    headers = {
        name: value
        for name, value in (found.headers or {}).items()
        if isinstance(value, str | int) and not name.startswith("x-")
    }
    return decode_route(message.route)[1], found.message_id, found.correlation_id, found.type, found.timestamp, headers


async def _compare(source: Endpoint, copy: Endpoint, name: str, start: int, ends: tuple[int, int]) -> tuple[int, bool]:
    """The first offset of the source that the copy lacks, and whether all of the copy matched at the same offsets.

    The copy may have messages of its own in between.
    """
    async with reading(source, name, start) as original, reading(copy, name, start) as copied:
        originals, is_aligned = original.until(ends[0]), True
        wanted = await anext(originals, None)
        async for offset, message in copied.until(ends[1]):
            if wanted is None:
                break
            if message.body == wanted[1].body and _essence(message) == _essence(wanted[1]):
                is_aligned &= offset == wanted[0]
                wanted = await anext(originals, None)
            else:
                is_aligned = False
    return wanted[0] if wanted else ends[0], is_aligned


async def first_missing(source: Endpoint, copy: Endpoint, name: str, source_end: int) -> int:
    copy_end = await end_of(copy, name)
    if not copy_end or not source_end:
        return 0
    if copy_end <= source_end:
        async with reading(copy, name, max(0, copy_end - COMPARED_OFFSETS)) as reader:
            start = offset_of((await reader.skim()).properties())  # Retention may have left fewer.
        offset, is_aligned = await _compare(source, copy, name, start, (source_end, copy_end))
        if is_aligned:
            return offset
    return (await _compare(source, copy, name, 0, (source_end, copy_end)))[0]


def without_offsets(messages: MessageBatch) -> MessageBatch:
    return messages.with_properties([with_headers(each, {}, (STREAM_OFFSET,)) for each in messages.all_properties()])


def _dense_runs(messages: MessageBatch) -> list[tuple[int, int, int]]:
    """The first offset of each, and where it starts and stops in the batch."""
    first, count = offset_of(messages.properties()), messages.count
    if offset_of(messages.properties(count - 1)) == first + count - 1:
        return [(first, 0, count)]
    offsets = list(map(offset_of, messages.all_properties()))
    starts = [0, *(at for at in range(1, count) if offsets[at] != offsets[at - 1] + 1)]
    return [(offsets[start], start, stop) for start, stop in zip(starts, [*starts[1:], count], strict=True)]


async def copy_stream(
    source: Endpoint, copy: Endpoint, pump: Pump, name: str, offsets: range, on_progress: Callable[[int], None]
) -> int:
    """Returns the offset to go on from. A copy in this cluster gets the same offsets, unless it is past them."""
    following, is_placed = offsets.start, False
    async with reading(source, name, following) as reader:
        while following < offsets.stop:
            first_tag, messages = await reader.batch()
            for offset, start, stop in _dense_runs(messages):
                if isinstance(copy, LocalEndpoint) and (offset != following or not is_placed):
                    await pump.until(lambda: not pump.pending)
                    await copy.ask(name, pb.Command(skip_to=offset))
                pump.take(first_tag + start, without_offsets(messages.slice(start, stop)))
                following, is_placed = offset + stop - start, True
            on_progress(following)
            await pump.until(lambda: pump.has_room)
        await pump.until(lambda: not pump.pending)
    return following
