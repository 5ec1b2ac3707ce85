"""Keeps a link open with every peer, over gRPC with mutual TLS. `link.proto` describes the handshake."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from google.protobuf.message import DecodeError

from leveret.raft.names import is_first_worker, node_of
from leveret.raft.peers import tls
from leveret.raft.peers.grpc_complaints import Complaints
from leveret.raft.peers.grpc_link import GrpcLink, Stream, StreamError, receive, reporting_bugs, send
from leveret.raft.peers.grpc_port import TransportError, open_port
from leveret.raft.peers.grpc_runtime import channel_options, grpc
from leveret.raft.peers.grpc_shared_port import SharedPort
from leveret.raft.peers.resolver import Resolver, UnknownHostError
from leveret.raft.peers.transport import LINK_TIMEOUT_SECONDS, LinkListener
from leveret.raft.schema.link_pb2 import Hello

__all__ = ["GrpcTransport", "TransportError"]

SERVICE: Final = "raft.link.Peer"
# Attempts overlap, so one whose packets were lost does not delay the next, and a slow one still has time to succeed.
# These four are multiples of the link timeout, within which a round trip must fit.
RETRY_INTERVAL: Final = 0.2
CALL_TIMEOUT: Final = 4.5  # TCP, TLS, HTTP/2 and the hello take a round trip each.
SEARCH_TIMEOUT: Final = 2 * CALL_TIMEOUT  # For one worker among several, which takes a few calls.
KNOCK_LASTS: Final = 2 * CALL_TIMEOUT  # A node that still wants a link has knocked again by then.
LEAVE_TIMEOUT_S: Final = 0.25  # Ample for a healthy peer to read the last frames; a frozen one must not delay a stop.

_Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


@dataclass
class _Peer:
    """A node to dial or to knock at."""

    name: str
    resolver: Resolver
    known_until: float | None = None  # None if configured, otherwise it was learnt from a knock.
    handshake: asyncio.Lock = field(default_factory=asyncio.Lock)  # Held by the first attempt to get an answer.
    tasks: set[asyncio.Task[None]] = field(default_factory=set)


@dataclass
class _WaitingHeartbeats:
    """The first half of an incoming link."""

    peer: str
    stream: Stream
    link: asyncio.Future[GrpcLink]


class GrpcTransport:
    """Implements `Transport`. Call `bind`, then `start`, and at the end `stop`, all on one event loop."""

    _loop: asyncio.AbstractEventLoop
    _credentials: grpc.ChannelCredentials
    _listener: LinkListener

    def __init__(
        self,
        name: str,
        listen: str,
        advertised: str,
        secret: str,
        link_timeout: float = LINK_TIMEOUT_SECONDS,
        previous_secret: str | None = None,
    ) -> None:
        self._link_timeout = link_timeout
        self._name = name
        self._listen = listen
        self._advertised = advertised
        self._secret = secret
        self._previous_secret = previous_secret
        self._server: grpc.aio.Server | None = None
        self._running = self._has_stopped = False
        self._peers: dict[str, _Peer] = {}
        self._links: dict[str, GrpcLink] = {}
        self._shared_ports: dict[str, SharedPort] = {}  # Of the nodes that are known to have several workers.
        self._waiting: dict[bytes, _WaitingHeartbeats] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._complaints = Complaints()

    async def bind(self, is_shared: bool = False, is_open: bool = False) -> None:
        """Opens the peer port, or raises `TransportError`. Callers are turned away until `start`.

        A port that `is_shared` with other workers may be one that another of them has opened.
        """
        if len(self._secret) < tls.SECRET_CHARACTERS_MIN:
            raise TransportError(
                f"The cluster secret must have at least {tls.SECRET_CHARACTERS_MIN} characters. "
                "Make one with `openssl rand -hex 16`, and give it to every node"
            )
        self._loop = asyncio.get_running_loop()
        identity = await asyncio.to_thread(tls.issue_identity, self._name, self._secret, self._previous_secret)
        self._credentials = grpc.ssl_channel_credentials(identity.authority, identity.private_key, identity.certificate)
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Knock": grpc.unary_unary_rpc_method_handler(self._answer_knock),
            "Beats": grpc.stream_stream_rpc_method_handler(self._answer_heartbeats),
            "Pieces": grpc.stream_stream_rpc_method_handler(self._answer_frames),
        }
        service = grpc.method_handlers_generic_handler(SERVICE, methods)
        self._server = await open_port(self._listen, identity, service, self._link_timeout, is_shared, is_open)

    def start(self, listener: LinkListener) -> None:
        if self._has_stopped:  # A node may be told to stop before its first flush, which starts the transport.
            return
        assert self._server is not None, "started before it was bound"
        self._listener = listener
        self._running = True
        for peer in self._peers.values():
            self._spawn(self._keep_linked, peer)

    def add_peer(self, name: str, address: str) -> None:
        if name != self._name:
            self._learn(name, address, known_until=None)

    def remove_peer(self, name: str) -> None:
        """Its link ends too. The handler hears of that in a later turn of the loop."""
        self._forget(name)
        if link := self._links.get(name):
            self._loop.call_soon(link.break_off)

    async def stop(self) -> None:
        """Gives the handlers' last frames a moment to leave. They get no callback but `take_frame` from now on."""
        self._running, self._has_stopped = False, True
        links = list(self._links.values())
        for link in links:
            link.leave()
        with suppress(TimeoutError):
            async with asyncio.timeout(LEAVE_TIMEOUT_S):
                for link in links:
                    await link.ended.wait()
        for link in links:
            link.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for port in list(self._shared_ports.values()):
            await port.close()
        if server := self._server:
            self._server = None
            await server.stop(grace=None)

    # Knowing peers

    def _learn(self, name: str, address: str, known_until: float | None) -> None:
        self._note_worker(name)
        if peer := self._peers.get(name):
            if known_until is None or peer.known_until is not None:
                peer.known_until = known_until
                if address != peer.resolver.address:
                    peer.resolver = Resolver(address)
            return
        self._peers[name] = _Peer(name, Resolver(address), known_until)
        if self._running:
            self._spawn(self._keep_linked, self._peers[name])

    def _note_worker(self, name: str) -> None:
        if not is_first_worker(name) and (node := node_of(name)) not in self._shared_ports:
            self._shared_ports[node] = SharedPort(node, self._ask_name, RETRY_INTERVAL * self._link_timeout)
        if port := self._shared_ports.get(node_of(name)):
            port.workers.add(name)
            port.hurry()

    def _forget(self, name: str) -> None:
        self._complaints.forget(name)
        if peer := self._peers.pop(name, None):
            for task in peer.tasks:
                task.cancel()

    def _spawn(self, work: Callable[[_Peer], Awaitable[None]], peer: _Peer) -> None:
        async def run() -> None:
            with reporting_bugs():
                await work(peer)

        task = self._loop.create_task(run())
        for tasks in (self._tasks, peer.tasks):
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    async def _keep_linked(self, peer: _Peer) -> None:
        while self._running:
            if link := self._current_link(peer.name):
                await link.ended.wait()
                self._note_worker(peer.name)
            elif peer.known_until is not None and peer.known_until < self._loop.time():
                self._forget(peer.name)
                return
            else:
                self._spawn(self._attempt, peer)
                await asyncio.sleep(RETRY_INTERVAL * self._link_timeout)

    # Calling

    async def _attempt(self, peer: _Peer) -> None:
        """Dials or knocks once. If that opens a link, holds its connections for as long as it lasts."""
        if not self._needs_link(peer) or peer.handshake.locked():
            return
        resolver, target = self._peers.get(node_of(peer.name), peer).resolver, ""  # Workers are where their node is.
        async with AsyncExitStack() as connections:
            try:
                async with self._in_time():
                    target = await resolver.target()
                call, count = (self._dial, 2) if self._name < peer.name else (self._knock, 1)
                channels = await self._channels_to(peer, count, target, connections)
                link = await call(peer, channels, connections) if channels else None
            except (StreamError, TimeoutError, UnknownHostError) as error:
                if self._needs_link(peer):
                    report = self._complaints.unreachable if target else self._complaints.unknown_host
                    if _is_distrust(error):
                        report = self._complaints.wrong_secret
                    report(peer.name, resolver.address, self._loop.time())
            else:
                if link is not None:
                    await link.ended.wait()

    def _in_time(self) -> asyncio.Timeout:
        return asyncio.timeout(CALL_TIMEOUT * self._link_timeout)

    async def _channels_to(
        self, peer: _Peer, count: int, target: str, connections: AsyncExitStack
    ) -> list[grpc.aio.Channel]:
        """None if another attempt is looking for them."""
        port = self._shared_ports.get(node_of(peer.name))
        if port is None:
            return [self._new_channel(target, connections) for _ in range(count)]
        async with asyncio.timeout(SEARCH_TIMEOUT * self._link_timeout):
            return [] if port.is_sought(peer.name) else await port.channels(peer.name, count, target, connections)

    async def _ask_name(self, target: str, connections: AsyncExitStack) -> tuple[str, grpc.aio.Channel]:
        channel = self._new_channel(target, connections)
        return (await self._call_knock(channel, Hello(name=self._name))).name, channel

    async def _call_knock(self, channel: grpc.aio.Channel, hello: Hello) -> Hello:
        knock: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/Knock")
        try:
            async with self._in_time():
                return _parse(await knock(hello.SerializeToString()))
        except grpc.RpcError as error:
            raise StreamError from error

    async def _knock(self, peer: _Peer, channels: list[grpc.aio.Channel], _: AsyncExitStack) -> None:
        hello = Hello(name=self._name, callee=peer.name, address=self._advertised, greeting=self._listener.greeting())
        hello = await self._call_knock(channels[0], hello)
        if self._needs_link(peer) and not self._is_welcome(peer, hello) and hello.greeting:
            self._listener.objection(peer.name, hello.greeting)  # It may show this node what is wrong with it.

    async def _dial(
        self, peer: _Peer, channels: list[grpc.aio.Channel], connections: AsyncExitStack
    ) -> GrpcLink | None:
        async with self._in_time():
            heartbeats = await self._new_stream("Beats", channels[0])
            offer = await _exchange(heartbeats, Hello(name=self._name, callee=peer.name))
        if not self._needs_link(peer) or peer.handshake.locked() or not self._is_welcome(peer, offer):
            return None
        async with peer.handshake, self._in_time():
            frames = await self._new_stream("Pieces", channels[1])
            if not self._running:
                return None
            objection = self._judge(peer.name, offer.greeting)
            greeting = self._listener.greeting()
            hello = Hello(
                name=self._name, callee=peer.name, greeting=greeting, objection=objection, ticket=offer.ticket
            )
            answer = await _exchange(frames, hello)
        if objection is not None or not self._running or not self._is_welcome(peer, answer):
            return None
        # No link opens on a greeting that went out of date on its way. The next attempt exchanges the new ones.
        if self._listener.greeting() != greeting or self._judge(peer.name, answer.greeting) is not None:
            return None
        link = GrpcLink(frames, heartbeats)
        connections.callback(self._release, peer.name, link)
        self._open(peer.name, answer.greeting, link)
        return link

    def _new_channel(self, target: str, connections: AsyncExitStack) -> grpc.aio.Channel:
        """It connects at its first call, and is not used again once a link or an attempt has ended."""
        options = (*channel_options(self._link_timeout), ("grpc.ssl_target_name_override", tls.HOST_NAME))
        channel = grpc.aio.secure_channel(target, self._credentials, options)
        connections.push_async_exit(channel)
        return channel

    async def _new_stream(self, method: str, channel: grpc.aio.Channel) -> Stream:
        begin: grpc.aio.StreamStreamMultiCallable[bytes, bytes]
        begin = channel.stream_stream(f"/{SERVICE}/{method}")
        call = begin()
        try:
            await call.wait_for_connection()
        except grpc.RpcError as error:
            raise StreamError from error
        return call

    def _needs_link(self, peer: _Peer) -> bool:
        return self._running and self._current_link(peer.name) is None

    def _is_welcome(self, peer: _Peer, answer: Hello) -> bool:
        self._complaints.answered(peer.name)
        if answer.name != peer.name and node_of(answer.name) == node_of(peer.name):
            self._note_worker(answer.name)
            return False
        if answer.name != peer.name:
            self._complaints.wrong_node(peer.name, peer.resolver.address, answer.name, self._loop.time())
            return False
        return not self._is_refusal(answer)

    # Answering

    async def _answer_knock(self, request: bytes, context: _Context) -> bytes:
        with reporting_bugs():
            hello = self._admit(request, context)
            answer = Hello(name=self._name)
            if hello.callee != self._name:
                return answer.SerializeToString()
            if (objection := self._judge(hello.name, hello.greeting)) is not None:
                answer.objection, answer.greeting = objection, self._listener.greeting()
            else:
                if peer := self._peers.get(hello.name):
                    self._spawn(self._attempt, peer)
                self._learn(hello.name, hello.address, known_until=self._loop.time() + KNOCK_LASTS * self._link_timeout)
            return answer.SerializeToString()
        # Names no node, so the caller takes it for no answer.
        return b""  # type: ignore[unreachable]  # The context manager swallows errors.

    async def _answer_heartbeats(self, _: object, context: _Context) -> None:
        ticket = secrets.token_bytes()
        with reporting_bugs():
            hello = self._admit(await receive(context), context)
            if hello.callee != self._name:
                await send(context, Hello(name=self._name).SerializeToString())
                return
            offer = Hello(name=self._name, greeting=self._listener.greeting(), ticket=ticket)
            waiting = self._waiting[ticket] = _WaitingHeartbeats(hello.name, context, self._loop.create_future())
            try:
                await send(context, offer.SerializeToString())
                # The dialler ends the call, which cancels this wait, if it gives up. Pings do so if it vanishes.
                link = await waiting.link
            finally:
                self._waiting.pop(ticket, None)
            await link.ended.wait()

    async def _answer_frames(self, _: object, context: _Context) -> None:
        with reporting_bugs():
            hello = self._admit(await receive(context), context)
            # Left to the first write, which a closing link cancels, the headers would be sent again with the status.
            with suppress(grpc.aio.BaseError):
                await context.send_initial_metadata(())
            waiting = self._waiting.pop(hello.ticket, None)
            if waiting is None or waiting.peer != hello.name or waiting.link.done():
                return
            answer = Hello(name=self._name)
            if not self._is_refusal(hello):
                answer = Hello(name=self._name, objection=self._judge(hello.name, hello.greeting))
            if hello.HasField("objection") or answer.HasField("objection"):
                await send(context, answer.SerializeToString())
                return
            if old_link := self._links.get(hello.name):
                old_link.break_off()
            answer.greeting = self._listener.greeting()
            link = GrpcLink(context, waiting.stream, answer.SerializeToString())
            waiting.link.set_result(link)
            try:
                self._open(hello.name, hello.greeting, link)
                await link.ended.wait()
            finally:
                self._release(hello.name, link)

    def _admit(self, request: bytes, context: _Context) -> Hello:
        """Reads a caller's hello. Ends the call if its certificate names another node, or this one is not running."""
        hello = _parse(request)
        certified = context.auth_context().get("x509_common_name", ())
        if not self._running or tls.common_name(hello.name).encode() not in certified:
            raise StreamError
        return hello

    # Both ends

    def _judge(self, peer: str, greeting: bytes) -> str | None:
        objection = self._listener.objection(peer, greeting)
        if objection is not None:
            self._complaints.refusing(peer, objection, self._loop.time())
        return objection

    def _is_refusal(self, hello: Hello) -> bool:
        if hello.HasField("objection"):
            self._complaints.refused(hello.name, hello.objection, self._loop.time())
        return hello.HasField("objection")

    def _current_link(self, peer: str) -> GrpcLink | None:
        link = self._links.get(peer)
        return None if link is None or link.ended.is_set() else link

    def _open(self, peer: str, greeting: bytes, link: GrpcLink) -> None:
        self._links[peer] = link
        self._complaints.forget(peer)
        link.open(self._listener, peer, greeting)

    def _release(self, peer: str, link: GrpcLink) -> None:
        if self._links.get(peer) is link:
            del self._links[peer]
        link.break_off()


def _parse(message: bytes) -> Hello:
    try:
        hello = Hello.FromString(message)
    except DecodeError as error:
        raise StreamError from error
    if not hello.name:
        raise StreamError
    return hello


async def _exchange(stream: Stream, hello: Hello) -> Hello:
    # If the call has failed, only the read says why.
    with suppress(StreamError):
        await send(stream, hello.SerializeToString())
    return _parse(await receive(stream))


def _is_distrust(error: Exception) -> bool:
    """Whether the callee's certificate comes from another authority. gRPC tells that only in words."""
    cause = error.__cause__
    details = str(cause.details()) if isinstance(cause, grpc.aio.AioRpcError) else ""
    return "certificate signature failure" in details or "CERTIFICATE_VERIFY_FAILED" in details
