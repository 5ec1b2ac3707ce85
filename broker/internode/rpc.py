"""Questions from one node to another that no log is needed for."""

import json
from asyncio import Future, gather
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import count
from typing import Any, Final

from leveret.broker.internode.futures import Background, resolve
from leveret.broker.internode.messenger import Messenger
from leveret.broker.schema.cluster_pb2 import PeerMessage

RPC_LANE: Final = 0  # No group has this id.
ANSWER_SECONDS: Final = 3.0  # For a node that is busy. The link to a frozen one ends sooner, and the wait with it.

Handler = Callable[[Sequence[bytes]], Sequence[bytes] | Awaitable[Sequence[bytes]]]


class Rpc:
    def __init__(self, messenger: Messenger, background: Background) -> None:
        self.handlers: dict[str, Handler] = {}
        self._messenger = messenger
        self._background = background
        self._numbers = count(1)
        self._waiting: dict[tuple[str, int], Future[Sequence[bytes] | None]] = {}

    def tell(self, node: str, topic: str, parts: Sequence[bytes], number: int = 0) -> None:
        """Only a call with a number is answered."""
        self._messenger.send(node, RPC_LANE, PeerMessage(kind=PeerMessage.CALL, topic=topic, sequence=number), parts)

    async def ask(self, node: str, topic: str, parts: Sequence[bytes], seconds: float) -> Sequence[bytes] | None:
        """None if the node does not answer in time."""
        if not self._messenger.reaches(node):
            return None
        key = node, next(self._numbers)
        future: Future[Sequence[bytes] | None] = self._messenger.loop.create_future()
        self._waiting[key] = future
        timer = self._messenger.loop.call_later(seconds, resolve, future, None)
        try:
            self.tell(node, topic, parts, key[1])
            return await future
        finally:
            timer.cancel()
            del self._waiting[key]

    async def ask_all(self, nodes: Iterable[str], topic: str, question: bytes, seconds: float) -> dict[str, bytes]:
        """By node, the answers of those that give one in time."""
        names = list(nodes)
        replies = await gather(*(self.ask(name, topic, [question], seconds) for name in names))
        return {name: bytes(reply[0]) for name, reply in zip(names, replies, strict=True) if reply}

    async def ask_in_json(self, nodes: Iterable[str], topic: str, question: object) -> dict[str, Any]:
        answers = await self.ask_all(nodes, topic, json.dumps(question).encode(), ANSWER_SECONDS)
        return {name: json.loads(answer) for name, answer in answers.items()}

    def answer_in_json(self, topic: str, answer: Callable[[Any], object]) -> None:
        self.handlers[topic] = lambda parts: [json.dumps(answer(json.loads(bytes(parts[0])))).encode()]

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
