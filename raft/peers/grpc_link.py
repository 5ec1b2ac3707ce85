"""An open link: moves frames and heartbeats between a handler and two gRPC streams."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Final, Protocol

from leveret.raft.peers.grpc_runtime import MESSAGE_BYTES_MAX
from leveret.raft.peers.transport import LinkHandler, LinkListener

_GOODBYE: Final = b""  # Follows the last frame, so that the peer ends the link only when it has read them all.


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
    """Ends a frame of work quietly if its stream breaks. Any other exception is a bug, which the loop must hear of."""
    try:
        yield
    except StreamError:
        pass
    except Exception as error:
        context = {"message": "Unexpected error on a peer link", "exception": error}
        asyncio.get_running_loop().call_exception_handler(context)


class GrpcLink:
    """Implements `Link`. Whoever made the streams waits for `ended`, and then ends them."""

    def __init__(self, frames: Stream, heartbeats: Stream, answer: bytes | None = None) -> None:
        """`answer` is the end of the handshake, if it has yet to be sent ahead of the frames."""
        self.ended = asyncio.Event()
        self._frames = frames
        self._heartbeats = heartbeats
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._handler: LinkHandler | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._leaving = False
        self._frame_ready = self._loop.create_future()
        self._heartbeat_ready = self._loop.create_future()
        self._heartbeat = b""

    def open(self, listener: LinkListener, peer: str, greeting: bytes) -> None:
        handler = listener.link_opened(peer, greeting, self)
        if self.ended.is_set():
            return
        self._handler = handler
        pumps = (self._write_frames, self._read_frames, self._write_heartbeats, self._read_heartbeats)
        self._tasks = [self._loop.create_task(self._run(pump)) for pump in pumps]

    def wake(self) -> None:
        if not self._frame_ready.done():
            self._frame_ready.set_result(None)

    def send_heartbeat(self, heartbeat: bytes) -> None:
        self._heartbeat = heartbeat
        if not self._heartbeat_ready.done():
            self._heartbeat_ready.set_result(None)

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

    async def _write_frames(self) -> None:
        if self._answer is not None:
            await send(self._frames, self._answer)
        while self._handler is not None:
            if (frame := self._handler.take_frame()) is not None:
                assert 0 < len(frame) <= MESSAGE_BYTES_MAX, "such a piece would end every link that it is sent on"
                await send(self._frames, frame)
            elif self._leaving:
                await send(self._frames, _GOODBYE)
                await self.ended.wait()
            else:
                await self._frame_ready
                self._frame_ready = self._loop.create_future()

    async def _read_frames(self) -> None:
        while (frame := await receive(self._frames)) != _GOODBYE and self._handler is not None:
            if not self._leaving:
                self._handler.frame_received(frame)
                await asyncio.sleep(0)  # What the frame set off goes first: asking for the next one takes a while.
                if self._frame_ready.done():  # So does the answer.
                    await asyncio.sleep(0)

    async def _write_heartbeats(self) -> None:
        while True:
            await self._heartbeat_ready
            self._heartbeat_ready = self._loop.create_future()
            await send(self._heartbeats, self._heartbeat)

    async def _read_heartbeats(self) -> None:
        while True:
            heartbeat = await receive(self._heartbeats)
            if self._handler is not None and not self._leaving:
                self._handler.heartbeat_received(heartbeat)
