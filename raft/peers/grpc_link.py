"""An open link: moves pieces and beats between a handler and two gRPC streams."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Final, Protocol

from raft.peers.grpc_runtime import MESSAGE_BYTES_MAX
from raft.peers.transport import LinkHandler, LinkListener

_GOODBYE: Final = b""  # Follows the last piece, so that the peer ends the link only when it has read them all.


class StreamError(Exception):
    """A call to or from a peer failed or ended."""


class Stream(Protocol):
    """Either end of a bidirectional call."""

    async def read(self) -> object: ...

    async def write(self, message: bytes, /) -> None: ...


async def receive(stream: Stream) -> bytes:
    try:
        message = await stream.read()
    except Exception as error:  # The type depends on the end of the call, and on how far it had come.
        raise StreamError from error
    if not isinstance(message, bytes):
        raise StreamError
    return message


async def send(stream: Stream, message: bytes) -> None:
    try:
        await stream.write(message)
    except Exception as error:
        raise StreamError from error


@contextmanager
def reporting_bugs() -> Iterator[None]:
    """Ends a piece of work quietly if its stream breaks. Any other exception is a bug, which the loop must hear of."""
    try:
        yield
    except StreamError:
        pass
    except Exception as error:
        context = {"message": "Unexpected error on a peer link", "exception": error}
        asyncio.get_running_loop().call_exception_handler(context)


class GrpcLink:
    """Implements `Link`. Whoever made the streams waits for `ended`, and then ends them."""

    def __init__(self, pieces: Stream, beats: Stream, answer: bytes | None = None) -> None:
        """`answer` is the end of the handshake, if it has yet to be sent ahead of the pieces."""
        self.ended = asyncio.Event()
        self._pieces = pieces
        self._beats = beats
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._handler: LinkHandler | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._leaving = False
        self._piece_ready = self._loop.create_future()
        self._beat_ready = self._loop.create_future()
        self._beat = b""

    def open(self, listener: LinkListener, peer: str, greeting: bytes) -> None:
        handler = listener.link_opened(peer, greeting, self)
        if self.ended.is_set():
            return
        self._handler = handler
        pumps = (self._write_pieces, self._read_pieces, self._write_beats, self._read_beats)
        self._tasks = [self._loop.create_task(self._run(pump)) for pump in pumps]

    def wake(self) -> None:
        if not self._piece_ready.done():
            self._piece_ready.set_result(None)

    def send_beat(self, beat: bytes) -> None:
        self._beat = beat
        if not self._beat_ready.done():
            self._beat_ready.set_result(None)

    def close(self) -> None:
        self._handler = None
        self.ended.set()
        for task in self._tasks:
            task.cancel()
        self._tasks.clear()

    def break_off(self) -> None:
        """Ends the link, and tells its handler."""
        handler = self._handler
        self.close()
        if handler is not None and not self._leaving:
            with reporting_bugs():
                handler.link_closed()

    def leave(self) -> None:
        """Sends what the handler still has to give, then lets the peer end the link. The handler hears no more."""
        self._leaving = True
        self.wake()

    async def _run(self, pump: Callable[[], Awaitable[None]]) -> None:
        try:
            with reporting_bugs():
                await pump()
        finally:
            self.break_off()

    # Any callback may close the link, so the pumps look the handler up afresh each time.

    async def _write_pieces(self) -> None:
        if self._answer is not None:
            await send(self._pieces, self._answer)
        while self._handler is not None:
            if (piece := self._handler.take_piece()) is not None:
                assert 0 < len(piece) <= MESSAGE_BYTES_MAX, "such a piece would end every link that it is sent on"
                await send(self._pieces, piece)
            elif self._leaving:
                await send(self._pieces, _GOODBYE)
                await self.ended.wait()
            else:
                await self._piece_ready
                self._piece_ready = self._loop.create_future()

    async def _read_pieces(self) -> None:
        while (piece := await receive(self._pieces)) != _GOODBYE and self._handler is not None:
            if not self._leaving:
                self._handler.piece_received(piece)
                await asyncio.sleep(0)  # What the piece set off goes first: asking for the next one takes a while.

    async def _write_beats(self) -> None:
        while True:
            await self._beat_ready
            self._beat_ready = self._loop.create_future()
            await send(self._beats, self._beat)

    async def _read_beats(self) -> None:
        while True:
            beat = await receive(self._beats)
            if self._handler is not None and not self._leaving:
                self._handler.beat_received(beat)
