"""A connection's publishers: their chunks on the way to their streams, and the confirms that come back."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable
from functools import partial
from typing import Final

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.message.chunks import unpack
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import to_text
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.stream.reader import ID_BYTES, Entries, Frame, Publishes
from leveret.broker.protocols.stream.wire import Code, Key, StreamError, array, code_of, frame, u8, u16, u32
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Publication
from leveret.broker.session.session import Session

logger = logging.getLogger(__name__)

UNPACKED_BYTES_PER_TURN: Final = 2 << 20  # Checking more sub-batches than this lets other clients go first.


class StreamPublisher:
    def __init__(self, publisher_id: int, name: bytes, stream: Queue) -> None:
        self.id = publisher_id
        self.name = name
        self.stream = stream
        self.published = self.confirmed = self.errored = 0  # Messages.


class Publishers:
    def __init__(self, session: Session, channel: Channel, socket: ClientSocket, message_max: int) -> None:
        channel.select_confirms()
        self.by_id: dict[int, StreamPublisher] = {}
        self._session = session
        self._node = session.context.node
        self._channel = channel
        self._socket = socket
        self._message_max = message_max
        self._gathered: Publishes | None = None
        self._unconfirmed: dict[Publication, tuple[StreamPublisher, bytes]] = {}
        self._unpacked_bytes = 0
        self._has_complained = False

    def declare(self, publisher_id: int, name: bytes, stream: Queue) -> None:
        if publisher_id in self.by_id:
            raise invalid(f"the publisher id {publisher_id} is in use")
        if name and any(each.name == name and each.stream is stream for each in self.by_id.values()):
            raise invalid(f"this connection has a publisher '{to_text(name)}' for {stream.subject} already")
        self.by_id[publisher_id] = StreamPublisher(publisher_id, name, stream)

    def delete(self, publisher_id: int) -> None:
        """Its client hears of its messages no more."""
        self._channel.publisher.confirms.tell()
        if self.by_id.pop(publisher_id, None) is None:
            raise StreamError(Code.NO_PUBLISHER, f"there is no publisher {publisher_id}")

    # From the client

    def receive(self, publish: Frame) -> None:
        """Call `flush` before any other frame, and after the last of a read."""
        publisher_id, gathered = publish.u8(), self._gathered
        if gathered is None or gathered.publisher_id != publisher_id:
            self.flush()
            gathered = self._gathered = Publishes(publisher_id, self._message_max)
        gathered.read(publish)

    def flush(self) -> None:
        gathered, self._gathered = self._gathered, None
        if gathered is not None:
            steps, alarms = self._channel.steps, self._node.alarms
            if alarms.by_node:
                steps.submit(alarms.disk_wait)
            step = partial(self._publish, gathered.publisher_id, deque(gathered.finish()), gathered.size)
            steps.submit(step, None, gathered.size)
            self._session.note_publish()

    def _publish(self, publisher_id: int, rest: deque[Entries], size: int) -> Awaitable[None] | None:
        return None if self._send_some(publisher_id, rest) else self._send_rest(publisher_id, rest, size)

    def _send_some(self, publisher_id: int, rest: deque[Entries]) -> bool:
        """False if it had to stop."""
        while rest and not self._channel.publisher.must_wait and self._unpacked_bytes < UNPACKED_BYTES_PER_TURN:
            self._send(publisher_id, rest.popleft())
        return not rest

    async def _send_rest(self, publisher_id: int, rest: deque[Entries], size: int) -> None:
        self._socket.hold(size)
        try:
            while not self._send_some(publisher_id, rest):
                await asyncio.sleep(0)
                await self._channel.publisher.wait()
                self._unpacked_bytes = 0
        finally:
            self._socket.hold(-size)

    def _send(self, publisher_id: int, entries: Entries) -> None:
        publisher, chunk = self.by_id.get(publisher_id), entries.chunk
        if publisher is None:
            self._refuse(publisher_id, entries.ids, Code.NO_PUBLISHER)
            return
        publisher.published += chunk.count
        if publisher.name:
            chunk.publisher, chunk.id_runs = publisher.name, entries.id_runs()
        try:
            self._check(publisher.stream, entries)
            self._unconfirmed[self._channel.publisher.send_chunk(publisher.stream, chunk)] = publisher, entries.ids
        except BrokerError as error:
            publisher.errored += chunk.count
            self._refuse(publisher_id, entries.ids, code_of(error))
            if not self._has_complained:  # The protocol has no room for the reason.
                self._has_complained = True
                logger.warning("Refused a publish to %a: %a", publisher.stream.subject, error.detail)

    def _check(self, stream: Queue, entries: Entries) -> None:
        """A broken sub-batch would stop every reader of the stream."""
        if stream.id not in self._node.catalog.queues_by_id:
            raise missing(stream.subject)
        if entries.lone_bytes > self._message_max:
            raise invalid(f"{entries.lone_bytes} bytes are more than the largest message size, {self._message_max}")
        if entries.chunk.is_sub_batch:
            self._unpacked_bytes += entries.lone_bytes
            unpack(entries.chunk.data)

    # To the client

    def confirmed(self, publications: list[Publication]) -> None:
        accepted: dict[int, list[bytes]] = {}
        for publication in publications:
            publisher, ids = self._unconfirmed.pop(publication)
            if self.by_id.get(publisher.id) is not publisher:
                continue
            refused, code = self._refusals(publication, publisher.stream, len(ids) // ID_BYTES)
            errored = publication.count if len(refused) * ID_BYTES == len(ids) else len(refused)
            publisher.errored += errored
            publisher.confirmed += publication.count - errored
            if refused:
                each = _split(ids)
                self._refuse(publisher.id, b"".join([each[place] for place in sorted(refused)]), code)
                ids = b"".join([each[place] for place in range(len(each)) if place not in refused])
            if ids:
                accepted.setdefault(publisher.id, []).append(ids)
        for publisher_id, pieces in accepted.items():
            ids = b"".join(pieces)
            self._socket.send(frame(Key.PUBLISH_CONFIRM, u8(publisher_id), u32(len(ids) // ID_BYTES), ids))

    def _refusals(self, publication: Publication, stream: Queue, entries: int) -> tuple[set[int], Code]:
        """The places of the entries that are not in the stream, or may not be, and why."""
        if stream.id not in self._node.catalog.queues_by_id:
            return set(range(entries)), Code.NO_STREAM
        if not publication.refusals:
            return set(), Code.OK
        refused = set(publication.refusals) if entries == publication.count else {0}
        return refused, Code.STREAM_UNAVAILABLE if publication.error else Code.PRECONDITION_FAILED

    def _refuse(self, publisher_id: int, ids: bytes, code: Code) -> None:
        self._socket.send(frame(Key.PUBLISH_ERROR, u8(publisher_id), array([each + u16(code) for each in _split(ids)])))


def _split(ids: bytes) -> list[bytes]:
    return [ids[at : at + ID_BYTES] for at in range(0, len(ids), ID_BYTES)]
