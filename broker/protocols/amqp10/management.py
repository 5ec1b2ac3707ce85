"""The node `/management`: requests in the style of HTTP, sent over a pair of links, that declare topology."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Final, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, missing, resource
from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10 import sections as s
from leveret.broker.message.amqp10.fields import as_map, as_table
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import Table, decode_table, encode_table, to_text
from leveret.broker.protocols.amqp10.addresses import MANAGEMENT, escape, unescape
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.errors import ConditionError
from leveret.broker.protocols.amqp10.codec.reader import Transfers
from leveret.broker.protocols.amqp10.codec.writer import ACCEPTED, disposition_frame
from leveret.broker.protocols.amqp10.incoming import IncomingLink
from leveret.broker.protocols.amqp10.outgoing import BufferedLink, source
from leveret.broker.protocols.amqp10.transmitter import Transmitter
from leveret.broker.routing.exchange import Binding
from leveret.broker.schema.queue_pb2 import Reply
from leveret.broker.session.channel import Channel
from leveret.broker.session.replies import REPLY_PREFIX
from leveret.raft.names import node_of, nodes_of

REQUEST_BYTES_MAX: Final = 128 << 10
REQUESTS_CREDIT: Final = 64
_BINDING: Final = re.compile(r"src=([^;]+);dst([eq])=([^;]+);key=([^;]*);args=([^;]*)")
_STATUSES: Final = {ErrorKind.NOT_FOUND: 404, ErrorKind.ACCESS_REFUSED: 403, ErrorKind.NOT_ALLOWED: 403}

T = TypeVar("T")
Renew = Callable[[str], Awaitable[None]]  # Takes a token.


class Response(NamedTuple):
    status: int
    body: bytes = e.NOTHING


class ResponseLink(BufferedLink):
    def attach(self) -> None:
        self._answer(source(MANAGEMENT, False), p.SETTLED, is_paired=True)


class RequestLink(IncomingLink):
    def __init__(
        self,
        channel: Channel,
        transmitter: Transmitter,
        request: p.Attach,
        pair: Callable[[], ResponseLink | None],
        renew: Renew,
    ) -> None:
        super().__init__(channel, transmitter, request, REQUESTS_CREDIT)
        self._pair = pair
        self._renew = renew

    def attach(self) -> None:
        self._answer(self.request.target.encoded, self.request.settle_mode, REQUEST_BYTES_MAX, is_paired=True)
        self.finished(0)

    def _take(self, transfers: Transfers) -> None:
        for delivery_id, message in enumerate(transfers.messages, transfers.first_id):
            step = partial(self._serve, message, None if transfers.is_settled else delivery_id)
            self._channel.steps.submit(step, self, len(message))

    async def _serve(self, message: bytes, delivery_id: int | None) -> None:
        responses = self._pair()
        if self.is_ended:
            return
        if responses is None:
            raise invalid(f"no link named '{self.request.name}' receives from {MANAGEMENT}")
        if len(message) > REQUEST_BYTES_MAX:
            raise ConditionError("link:message-size-exceeded", f"a request is larger than {REQUEST_BYTES_MAX} bytes")
        if self._transmitter.waiting.is_full:
            raise ConditionError("resource-limit-exceeded", "too many responses are waiting for credit")
        responses.put(await respond(self._channel, message, self._renew))
        if delivery_id is not None:
            channel = self._transmitter.channel
            self._transmitter.send_frames(disposition_frame(channel, True, delivery_id, delivery_id, ACCEPTED))
        self.finished(1)


async def respond(channel: Channel, message: bytes, renew: Renew) -> bytes:
    sections = _sections_of(message)
    fields, body = d.items_of(sections.get(s.PROPERTIES, e.NOTHING)), sections.get(s.VALUE, e.NOTHING)
    request_id, _, target, method = fields.raw(), fields.raw(), fields.text() or "", fields.text() or ""
    try:
        if (method, target) == ("PUT", "/auth/tokens"):
            await renew(_token_in(body))
            response = Response(204)
        else:
            response = await _Topology(channel, body).serve(method, target)
    except BrokerError as error:
        if error.kind is ErrorKind.UNAVAILABLE:
            raise
        is_conflict = error.kind is ErrorKind.PRECONDITION_FAILED and error.detail.startswith("inequivalent")
        response = Response(409 if is_conflict else _STATUSES.get(error.kind, 400), e.string(error.detail))
    status = e.string(str(response.status))
    return (
        e.composite(s.PROPERTIES, e.NOTHING, e.NOTHING, e.NOTHING, status, e.NOTHING, request_id)
        + e.described(s.APPLICATION_PROPERTIES, e.string_map({"http:response": e.string("1.1")}))
        + e.described(s.VALUE, response.body)
    )


def _token_in(body: bytes) -> str:
    token = d.decode(body[d.undescribed(body, 0, len(body)) :])
    return to_text(token) if isinstance(token, bytes) else token if isinstance(token, str) else ""


def _sections_of(request: bytes) -> dict[int, bytes]:
    """In any order: RabbitMQ's Python client puts an empty body first."""
    sections, at = {}, 0
    while at < len(request):
        end = d.value_end(request, at, len(request))
        sections[d.descriptor_code(request, at, end)] = request[at:end]
        at = end
    return sections


class _Topology:
    def __init__(self, channel: Channel, body: bytes) -> None:
        self._declarer = channel.declarer
        self._session = channel.context.session
        self._vhost = self._session.vhost
        self._body = body

    async def serve(self, method: str, target: str) -> Response:
        path, _, query = target.partition("?")
        segments = path.split("/", 4)
        match method, [unescape(segment) for segment in segments]:
            case "GET", ["", "queues", name] if name.startswith(REPLY_PREFIX):
                await self._declarer.find_reply_address(name)
                return Response(200, self._describe_replies(name))
            case "GET", ["", "queues", name]:
                return Response(200, self._describe_queue(name, await self._declarer.find_queue(name)))
            case "PUT", ["", "queues", name] if name:
                return await self._declare_queue(name)
            case "DELETE", ["", "queues", name]:
                return _counted(await self._declarer.delete_queue(name))
            case "DELETE", ["", "queues", name, "messages"]:
                return _counted(await self._declarer.purge_queue(name))
            case "PUT", ["", "exchanges", name]:
                await self._declare_exchange(name)
            case "DELETE", ["", "exchanges", name]:
                await self._declarer.change(changes.delete_exchange(self._vhost.name, name))
            case "POST", ["", "bindings"]:
                await self._bind()
            case "GET", ["", "bindings"]:
                return await self._list_bindings(dict(parse_qsl(query, True, errors="surrogateescape")))
            case "DELETE", ["", "bindings", _] if found := _BINDING.fullmatch(segments[2]):
                await self._unbind(*map(unescape, found.groups()))
            case _:
                raise invalid(f"there is no operation {method} {target}")
        return Response(204)

    def _given(self, *known: str) -> Table:
        given = decode_table(as_table(d.items_of(self._body, d.MAP)))
        if unknown := sorted(given.keys() - {"arguments", *known}):
            raise invalid(f"unknown field '{unknown[0]}'")
        return given

    # Queues and exchanges

    async def _declare_queue(self, name: str) -> Response:
        given, existed = self._given("durable", "exclusive", "auto_delete"), name in self._vhost.queues
        name, counts = await self._declarer.declare_queue(
            name,
            _field(given, "arguments", {}),
            durable=_field(given, "durable", True),
            exclusive=_field(given, "exclusive", False),
            auto_delete=_field(given, "auto_delete", False),
        )
        return Response(200 if existed else 201, self._describe_queue(name, counts))

    def _describe_queue(self, name: str, counts: Reply) -> bytes:
        queue = self._vhost.queues.get(name)
        if queue is None:
            raise missing(resource("queue", name, self._vhost.name))
        nodes = queue.layout.assigned_nodes
        leader = self._session.node.queue_clients.of(queue).leader or next(iter(nodes), "")
        return _describe(queue, counts, leader, nodes)

    def _describe_replies(self, name: str) -> bytes:
        node, session = self._session.node.name, self._session
        queue = Queue(0, self._vhost.name, name, "volatile", durable=False, auto_delete=True, owner=session.owner)
        return _describe(queue, Reply(consumers=1), node, (node,))

    async def _declare_exchange(self, name: str) -> None:
        given = self._given("type", "durable", "auto_delete", "internal")
        change = changes.declare_exchange(
            self._vhost.name,
            name,
            _field(given, "type", "direct"),
            durable=_field(given, "durable", True),
            auto_delete=_field(given, "auto_delete", False),
            internal=_field(given, "internal", False),
            arguments=_field(given, "arguments", {}),
            down=self._session.node.view.down,
        )
        await self._declarer.change(change)

    # Bindings

    async def _bind(self) -> None:
        given = self._given("source", "destination_queue", "destination_exchange", "binding_key")
        to_exchange = "destination_queue" not in given
        change = changes.bind(
            self._vhost.name,
            _field(given, "source", ""),
            _field(given, "destination_exchange" if to_exchange else "destination_queue", ""),
            _field(given, "binding_key", ""),
            _field(given, "arguments", {}),
            to_exchange=to_exchange,
            connection=self._session.owner,
        )
        await self._declarer.change(change)

    async def _find(self, exchange: str, destination: str, to_exchange: bool, key: str) -> list[Binding]:
        self._session.check("read", "exchange", exchange)
        await self._session.node.catalog_replica.current()
        bindings = self._vhost.router.bindings_to(destination, to_exchange)
        return [binding for binding in bindings if (binding.source, binding.key) == (exchange, key)]

    async def _list_bindings(self, query: dict[str, str]) -> Response:
        if not ("src" in query and "key" in query and query.keys() & {"dstq", "dste"}):
            raise invalid("the query needs src, key, and dstq or dste")
        found = await self._find(
            query["src"], query.get("dste") or query.get("dstq", ""), "dste" in query, query["key"]
        )
        return Response(200, e.list_of([_describe_binding(binding) for binding in found]))

    async def _unbind(self, exchange: str, kind: str, destination: str, key: str, digest: str) -> None:
        for binding in await self._find(exchange, destination, kind == "e", key):
            if _digest(binding) == digest:
                change = changes.unbind(
                    self._vhost.name,
                    exchange,
                    destination,
                    key,
                    binding.arguments,
                    to_exchange=binding.to_exchange,
                    connection=self._session.owner,
                )
                await self._declarer.change(change)


def _field(given: Table, name: str, default: T) -> T:
    value = given.get(name)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise invalid(f"the field '{name}' has the wrong type")
    return value


def _describe(queue: Queue, counts: Reply, leader: str, nodes: Sequence[str]) -> bytes:
    return e.string_map(
        {
            "name": e.string(queue.name),
            "vhost": e.string(queue.vhost),
            "type": e.string(queue.type),
            "durable": e.boolean(queue.durable),
            "auto_delete": e.boolean(queue.auto_delete),
            "exclusive": e.boolean(queue.owner is not None),
            "arguments": as_map(encode_table(queue.arguments), d.STRING),
            "leader": e.string(node_of(leader)),
            "replicas": e.array_of(d.STRING, [node.encode() for node in nodes_of(nodes)]),
            "message_count": e.ulong(counts.messages),
            "consumer_count": e.uint(counts.consumers),
        }
    )


def _counted(count: int) -> Response:
    return Response(200, e.string_map({"message_count": e.ulong(count)}))


def _digest(binding: Binding) -> str:
    arguments = binding.encoded_arguments
    return urlsafe_b64encode(blake2b(arguments, digest_size=12).digest()).decode() if arguments else ""


def _describe_binding(binding: Binding) -> bytes:
    kind = "exchange" if binding.to_exchange else "queue"
    ends = f"src={escape(binding.source)};dst{kind[0]}={escape(binding.destination)}"
    return e.string_map(
        {
            "source": e.string(binding.source),
            f"destination_{kind}": e.string(binding.destination),
            "binding_key": e.string(binding.key),
            "arguments": as_map(binding.encoded_arguments, d.STRING),
            "location": e.string(f"/bindings/{ends};key={escape(binding.key)};args={_digest(binding)}"),
        }
    )
