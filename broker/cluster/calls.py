"""Questions from one node to another that no log is needed for."""

from asyncio import Future
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import Final

from broker.cluster.futures import Background, resolve
from broker.cluster.post import Post
from broker.schema.cluster_pb2 import Note

CALL_LANE: Final = 0  # No group has this id.

Handler = Callable[[Sequence[bytes]], Sequence[bytes] | Awaitable[Sequence[bytes]]]


class Calls:
    def __init__(self, post: Post, background: Background) -> None:
        self.handlers: dict[str, Handler] = {}
        self._post = post
        self._background = background
        self._numbers = count(1)
        self._waiting: dict[tuple[str, int], Future[Sequence[bytes] | None]] = {}

    def tell(self, node: str, topic: str, parts: Sequence[bytes]) -> None:
        self._post.send(node, CALL_LANE, Note(kind=Note.CALL, topic=topic), parts)

    async def ask(self, node: str, topic: str, parts: Sequence[bytes], seconds: float) -> Sequence[bytes] | None:
        """None if the node does not answer in time."""
        if not self._post.reaches(node):
            return None
        key = node, next(self._numbers)
        future: Future[Sequence[bytes] | None] = self._post.loop.create_future()
        self._waiting[key] = future
        timer = self._post.loop.call_later(seconds, resolve, future, None)
        try:
            self._post.send(node, CALL_LANE, Note(kind=Note.CALL, topic=topic, sequence=key[1]), parts)
            return await future
        finally:
            timer.cancel()
            del self._waiting[key]

    def node_changed(self, node: str) -> None:
        for (asked, _), future in self._waiting.items():
            if asked == node:
                resolve(future, None)

    def receive(self, node: str, note: Note, parts: Sequence[bytes]) -> None:
        if note.kind == Note.RESPONSE:
            if future := self._waiting.get((node, note.sequence)):
                resolve(future, parts)
        elif handler := self.handlers.get(note.topic):
            response = handler(parts)
            if isinstance(response, Awaitable):
                self._background.start(self._respond_later(node, note.sequence, response))
            else:
                self._respond(node, note.sequence, response)

    async def _respond_later(self, node: str, number: int, response: Awaitable[Sequence[bytes]]) -> None:
        self._respond(node, number, await response)

    def _respond(self, node: str, number: int, response: Sequence[bytes]) -> None:
        if number:
            self._post.send(node, CALL_LANE, Note(kind=Note.RESPONSE, sequence=number), response)
