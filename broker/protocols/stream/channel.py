"""What a stream client sends once its connection is open, as steps of a session's channel."""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Final, NamedTuple, Protocol

from leveret.broker.catalog.consuming import FILTER_VALUES_MAX, ConsumeOptions, StreamStart
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.chunk_subscription import ChunkSubscription, GroupSubscription
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import refusal_error
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_bytes, to_text
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.stream import wire as w
from leveret.broker.protocols.stream.activating import Activator, Member
from leveret.broker.protocols.stream.addresses import Addresses, Endpoint
from leveret.broker.protocols.stream.delivering import StreamReader
from leveret.broker.protocols.stream.publishing import Publishers
from leveret.broker.protocols.stream.reader import Frame
from leveret.broker.protocols.stream.topology import Topology
from leveret.broker.protocols.stream.wire import RESPONSE, Code, Key, OffsetKind, StreamError
from leveret.broker.schema.queue_pb2 import Command, Position, Reply, Seek
from leveret.broker.session.handler import Consumer, Publication, ReturnReason
from leveret.broker.session.session import Session
from leveret.broker.session.steps import WAITING_STEP_BYTES
from leveret.broker.session.streams import ExistsError, Streams

logger = logging.getLogger(__name__)

POSITION_MAX: Final = 2**64 - 1
_TWO_VERSIONS: Final = (Key.PUBLISH, Key.DELIVER)


class Parent(Protocol):
    socket: ClientSocket
    name: str
    endpoint: Endpoint
    is_tls: bool

    async def log_in_again(self, request: Frame) -> bytes: ...

    def fail(self, error: BrokerError) -> None: ...

    def crashed(self) -> None: ...


class Request(NamedTuple):
    perform: Callable[[Frame], Awaitable[bytes]]  # Gives what follows the code in the response.
    on_refusal: bytes = b""  # What does then.
    is_question: bool = False  # It changes nothing, so later frames need not wait for its answer.


class StreamChannel:
    def __init__(self, parent: Parent, session: Session, addresses: Addresses, message_max: int) -> None:
        self._parent = parent
        self._socket = parent.socket
        self._session = session
        self._node = session.context.node
        self._channel = session.open_channel(1, self)
        self._streams = Streams(self._channel)
        self.activator = Activator(self._streams, self._socket)
        self._deliver_version = 1
        self.publishers = Publishers(session, self._channel, self._socket, message_max)
        self.readers: dict[int, StreamReader] = {}
        session.on_access_changed = self._recheck_access
        topology = Topology(self._streams, addresses, parent.endpoint, parent.is_tls)
        self._requests: dict[int, Request] = {
            Key.DECLARE_PUBLISHER: Request(self._declare_publisher),
            Key.DELETE_PUBLISHER: Request(self._delete_publisher),
            Key.UNSUBSCRIBE: Request(self._unsubscribe),
            Key.EXCHANGE_VERSIONS: Request(self._exchange_versions),
            Key.SASL_AUTHENTICATE: Request(parent.log_in_again),
            Key.CREATE: Request(topology.create),
            Key.DELETE: Request(topology.delete),
            Key.CREATE_SUPER_STREAM: Request(topology.create_super),
            Key.DELETE_SUPER_STREAM: Request(topology.delete_super),
            Key.METADATA: Request(topology.metadata, b"", True),
            Key.ROUTE: Request(topology.route, w.u32(0), True),
            Key.PARTITIONS: Request(topology.partitions, w.u32(0), True),
            Key.QUERY_SEQUENCE: Request(self._query_sequence, w.u64(0), True),
            Key.QUERY_OFFSET: Request(self._query_offset, w.u64(0), True),
            Key.RESOLVE_OFFSET: Request(self._resolve_offset, w.u16(OffsetKind.OFFSET) + w.u64(0), True),
            Key.STATS: Request(self._stats, w.u32(0), True),
        }

    # From the client

    def receive(self, frame: Frame) -> None:
        """Call `publishers.flush` after the last frame of a read."""
        if frame.key == Key.PUBLISH and frame.version in (1, 2):
            self.publishers.receive(frame)
        else:
            self.publishers.flush()
            frame.detach()
            self._channel.steps.submit(partial(self._handle, frame), None, frame.size)

    def refuse(self, error: BrokerError) -> None:
        """Fails once all that came before has been sent on."""
        self.publishers.flush()
        self._channel.steps.submit(partial(self.failed, error, None))

    def _handle(self, frame: Frame) -> Awaitable[None] | None:
        key = frame.key if frame.version == 1 else 0
        if key == Key.CREDIT:
            self._credit(frame.u8(), frame.u16())
        elif key == Key.STORE_OFFSET:
            return self._store_offset(frame.short_octets(), frame.string(), frame.u64())
        elif key == Key.SUBSCRIBE:
            return self._subscribe(frame.u32(), frame)
        elif key == Key.CONSUMER_UPDATE | RESPONSE:
            correlation_id, code = frame.u32(), frame.u16()
            start = frame.start() if code == Code.OK and frame.at < frame.end else None
            self._meanwhile(self.activator.answered(correlation_id, start), frame.size)
        elif key not in self._requests:
            raise w.malformed(f"there is no command {frame.key:#06x} of version {frame.version} on an open connection")
        elif self._requests[key].is_question:
            self._meanwhile(self._answer(frame.u32(), frame), frame.size)
        else:
            return self._answer(frame.u32(), frame)
        return None

    def _meanwhile(self, work: Coroutine[Any, Any, None], size: int) -> None:
        """A stream that has no leader must not hold up the connection's others."""

        async def run() -> None:
            try:
                await work
            except BrokerError as error:
                self._parent.fail(error)
            except Exception:
                self._parent.crashed()
            finally:
                self._socket.hold(-size - WAITING_STEP_BYTES)

        self._socket.hold(size + WAITING_STEP_BYTES)
        self._node.background.start(run())

    async def _answer(self, correlation_id: int, frame: Frame) -> None:
        request = self._requests[frame.key]
        try:
            fields = await request.perform(frame)
        except BrokerError as error:
            self._send_refusal(frame.key, correlation_id, error, request.on_refusal)
        else:
            code = b"" if frame.key == Key.METADATA else w.u16(Code.OK)
            self._send(w.frame(frame.key | RESPONSE, w.u32(correlation_id), code, fields))

    def _send_refusal(self, key: int, correlation_id: int, error: BrokerError, fields: bytes = b"") -> None:
        if error.kind is ErrorKind.MALFORMED:
            raise error
        code = Code.STREAM_EXISTS if isinstance(error, ExistsError) else w.code_of(error)
        if code in (Code.ACCESS_REFUSED, Code.PRECONDITION_FAILED):  # The protocol has no room for the reason.
            logger.warning("Refused a request of connection %s: %a", self._parent.name, error.detail[:500])
        self._send(w.response(key, correlation_id, code, fields))
        if key == Key.SASL_AUTHENTICATE:
            raise error

    def _send(self, frame: bytes) -> None:
        if self._channel.context.is_open:
            self._socket.send(frame)

    async def _exchange_versions(self, request: Frame) -> bytes:
        for _ in range(request.count()):
            key, _, highest = request.u16(), request.u16(), request.u16()
            if key == Key.DELIVER:
                self._deliver_version = 2 if highest >= 2 else 1
        return w.array([w.u16(key) + w.u16(1) + w.u16(2 if key in _TWO_VERSIONS else 1) for key in Key])

    # Publishers

    async def _declare_publisher(self, request: Frame) -> bytes:
        publisher_id, name = request.u8(), request.short_octets()
        stream = await self._streams.find(request.string(), "write")
        self.publishers.declare(publisher_id, _checked(name), stream)
        return b""

    async def _delete_publisher(self, request: Frame) -> bytes:
        self.publishers.delete(request.u8())
        return b""

    async def _query_sequence(self, request: Frame) -> bytes:
        name, stream = request.short_octets(), request.string()
        self._streams.check_any("queue", stream)
        await self._streams.catch_up([stream])
        command = Command(query_sequence=_checked(name))
        return w.u64((await self._streams.ask(self._streams.known(stream), command)).position)

    # Subscriptions

    async def _subscribe(self, correlation_id: int, request: Frame) -> None:
        subscription_id, name, start, credit = request.u8(), request.string(), request.start(), request.u16()
        properties = request.string_map()
        if start is None:
            raise w.malformed("a subscription must say where it starts")
        try:
            reader = self._add_reader(subscription_id, await self._streams.find(name, "read"), properties)
        except BrokerError as error:
            self._send_refusal(Key.SUBSCRIBE, correlation_id, error)
        else:
            reader.add_credit(credit)
            self._meanwhile(self._start_reader(correlation_id, reader, start), request.size)

    def _add_reader(self, subscription_id: int, stream: Queue, properties: dict[str, str]) -> StreamReader:
        if subscription_id in self.readers:
            raise StreamError(Code.SUBSCRIPTION_EXISTS, f"the subscription id {subscription_id} is in use")
        is_single = properties.get("single-active-consumer") == "true"
        if not _checked(to_bytes(properties.get("name", ""))) and is_single:
            raise invalid("a single active consumer needs a name")
        filters = [to_bytes(value) for key, value in properties.items() if key.startswith("filter.")]
        if len(filters) > FILTER_VALUES_MAX:
            raise invalid(f"a subscription may have {FILTER_VALUES_MAX} filter values")
        subscription = (GroupSubscription if is_single else ChunkSubscription)(
            self._node.queue_clients.of(stream),
            next(self._node.consumer_ids),
            filters,
            properties.get("match-unfiltered") == "true",
        )
        self._channel.consumers.adopt(_tag(subscription_id), subscription, dict(properties))
        reader = self.readers[subscription_id] = StreamReader(
            subscription_id, subscription, self._channel, self._socket
        )
        reader.properties, reader.deliver_version = properties, self._deliver_version
        return reader

    async def _start_reader(self, correlation_id: int, reader: StreamReader, start: StreamStart) -> None:
        """The subscription may be cancelled at any wait, and before the first."""
        subscription, properties = reader.subscription, reader.properties
        try:
            if not isinstance(subscription, GroupSubscription):
                seek = await self._channel.consumers.seek(subscription.queue_client, ConsumeOptions(start=start))
                if subscription.is_live:
                    await subscription.start(seek)
            elif subscription.is_live:
                partition = self._streams.place_in(properties.get("super-stream", ""), reader.stream)
                await subscription.join(to_bytes(properties["name"]), partition)
        except BrokerError as error:
            self._remove(reader)
            self._send_refusal(Key.SUBSCRIBE, correlation_id, error)
            return
        self._send(w.response(Key.SUBSCRIBE, correlation_id, Code.OK))
        reader.start(self._lost)
        if isinstance(subscription, GroupSubscription):
            self.activator.watch(Member(reader.id, subscription, start))

    def _credit(self, subscription_id: int, count: int) -> None:
        if reader := self.readers.get(subscription_id):
            reader.add_credit(count)
        else:
            self._send(w.frame(Key.CREDIT | RESPONSE, w.u16(Code.NO_SUBSCRIPTION), w.u8(subscription_id)))

    async def _unsubscribe(self, request: Frame) -> bytes:
        reader = self.readers.get(request.u8())
        if reader is None:
            raise StreamError(Code.NO_SUBSCRIPTION, "there is no such subscription")
        self._remove(reader)
        return b""

    def _remove(self, reader: StreamReader) -> None:
        if self.readers.get(reader.id) is reader:
            del self.readers[reader.id]
            self._channel.consumers.remove(_tag(reader.id))

    # Offsets

    def _store_offset(self, name: bytes, stream: str, offset: int) -> Awaitable[None] | None:
        """It has no response, so the client hears of a refusal by losing its connection."""
        self._session.context.check("read", "queue", stream)
        position = Position(name=_checked(name), offset=min(offset + 1, POSITION_MAX))

        def store() -> None:
            try:
                queue_client = self._node.queue_clients.of(self._streams.known(stream))
            except BrokerError:  # It has been deleted, and its offsets with it.
                return
            self._socket.hold(WAITING_STEP_BYTES)
            queue_client.command(Command(set_position=position), partial(self._stored, queue_client))
            self._channel.consumers.deliveries.touch(queue_client)

        async def store_later() -> None:
            await self._streams.catch_up([stream])
            store()

        if stream not in self._session.context.vhost.queues:
            return store_later()
        store()
        return None

    def _stored(self, queue_client: QueueClient, reply: Reply | BrokerError) -> None:
        self._socket.hold(-WAITING_STEP_BYTES)
        if isinstance(reply, Reply) and reply.refusal == Reply.TOO_MANY_NAMES:
            self._socket.soon(partial(self._parent.fail, refusal_error(reply, queue_client)))

    async def _query_offset(self, request: Frame) -> bytes:
        name = request.short_octets()
        stream = await self._streams.find(request.string(), "read")
        position = (await self._streams.ask(stream, Command(query_position=_checked(name)))).position
        if not position:
            raise StreamError(Code.NO_OFFSET, f"no offset is stored for '{to_text(name)}'")
        return w.u64(position - 1)

    async def _resolve_offset(self, request: Frame) -> bytes:
        name, start = request.string(), request.start()
        if start is None:
            raise w.malformed("there is no offset to resolve")
        stream = await self._streams.find(name, "read")
        return w.u16(OffsetKind.OFFSET) + w.u64(await self._streams.resolve(stream, start))

    async def _stats(self, request: Frame) -> bytes:
        stream = await self._streams.find(request.string(), "read")
        chunk = await self._streams.resolve(stream, StreamStart("last batch"))
        reply = await self._streams.ask(stream, Command(seek=Seek()))
        stats = {
            "first_chunk_id": reply.position - reply.messages,
            "last_chunk_id": chunk,
            "committed_chunk_id": chunk,
            "committed_offset": reply.position - 1,
        }
        return w.array([w.string(name) + w.u64(value if reply.messages else -1) for name, value in stats.items()])

    # Streams that the client can use no more

    def drop_deleted(self) -> None:
        """A reader hears of that from its subscription."""
        for publisher in list(self.publishers.by_id.values()):
            if publisher.stream.id not in self._node.catalog.queues_by_id:
                self._drop(publisher.stream)

    def _recheck_access(self) -> None:
        for publisher in list(self.publishers.by_id.values()):
            if not self._streams.permits("write", "queue", publisher.stream.name):
                self._drop(publisher.stream)

    def _lost(self, reader: StreamReader) -> None:
        if self.readers.get(reader.id) is reader:
            self._drop(reader.stream)

    def _drop(self, stream: Queue) -> None:
        """A metadata update ends all the connection's publishers and subscriptions for a stream of that name."""
        publishers = [each for each in self.publishers.by_id.values() if each.stream.name == stream.name]
        readers = [each for each in self.readers.values() if each.stream.name == stream.name]
        for publisher in publishers:
            self.publishers.delete(publisher.id)
        for reader in readers:
            self._remove(reader)
        if publishers or readers:
            self._send(w.frame(Key.METADATA_UPDATE, w.u16(Code.STREAM_UNAVAILABLE), w.string(stream.name)))

    def abort(self, is_forced: bool) -> None:
        self._session.abort(is_forced)

    # Called by the channel

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        self.publishers.confirmed(publications)

    def cancelled(self, consumer: Consumer) -> None:
        self._drop(consumer.subscription.queue_client.queue)

    def failed(self, error: BrokerError, cause: object) -> None:
        self._parent.fail(error)

    def crashed(self) -> None:
        self._parent.crashed()

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        raise AssertionError("a stream's readers take chunks")

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        raise AssertionError("the stream protocol has no returns")

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        raise AssertionError("the stream protocol has no get")


def _tag(subscription_id: int) -> str:
    return f"stream.subid-{subscription_id}"


def _checked(name: bytes) -> bytes:
    if len(name) > w.NAME_BYTES_MAX:
        raise invalid(f"the name of a publisher or a reader may have {w.NAME_BYTES_MAX} bytes")
    return name
