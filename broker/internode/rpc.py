"""Questions from one node to another that no log is needed for."""

from asyncio import Future
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import Final

from leveret.broker.internode.futures import Background, resolve
from leveret.broker.internode.messenger import Messenger
from leveret.broker.schema.cluster_pb2 import PeerMessage

RPC_LANE: Final = 0  # No group has this id.

Handler = Callable[[Sequence[bytes]], Sequence[bytes] | Awaitable[Sequence[bytes]]]


class Rpc:
    def __init__(self, messenger: Messenger, background: Background) -> None:
        self.handlers: dict[str, Handler] = {}
        self._messenger = messenger
        self._background = background
        self._numbers = count(1)
        self._waiting: dict[tuple[str, int], Future[Sequence[bytes] | None]] = {}

    def tell(self, node: str, topic: str, parts: Sequence[bytes]) -> None:
        self._messenger.send(node, RPC_LANE, PeerMessage(kind=PeerMessage.CALL, topic=topic), parts)

    async def ask(self, node: str, topic: str, parts: Sequence[bytes], seconds: float) -> Sequence[bytes] | None:
        """None if the node does not answer in time."""
        if not self._messenger.reaches(node):
            return None
        key = node, next(self._numbers)
        future: Future[Sequence[bytes] | None] = self._messenger.loop.create_future()
        self._waiting[key] = future
        timer = self._messenger.loop.call_later(seconds, resolve, future, None)
        try:
            self._messenger.send(
                node, RPC_LANE, PeerMessage(kind=PeerMessage.CALL, topic=topic, sequence=key[1]), parts
            )
            return await future
        finally:
            timer.cancel()
            del self._waiting[key]

    def node_changed(self, node: str) -> None:
        for (asked, _), future in self._waiting.items():
            if asked == node:
                resolve(future, None)

    def receive(self, node: str, message: PeerMessage, parts: Sequence[bytes]) -> None:
        if message.kind == PeerMessage.RESPONSE:
            if future := self._waiting.get((node, message.sequence)):
                resolve(future, parts)
        elif handler := self.handlers.get(message.topic):
            response = handler(parts)
            if isinstance(response, Awaitable):
                self._background.start(self._respond_later(node, message.sequence, response))
            else:
                self._respond(node, message.sequence, response)

    async def _respond_later(self, node: str, number: int, response: Awaitable[Sequence[bytes]]) -> None:
        self._respond(node, number, await response)

    def _respond(self, node: str, number: int, response: Sequence[bytes]) -> None:
        if number:
            self._messenger.send(node, RPC_LANE, PeerMessage(kind=PeerMessage.RESPONSE, sequence=number), response)
