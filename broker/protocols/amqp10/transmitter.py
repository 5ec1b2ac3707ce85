"""What a session sends, and its two windows, which count transfer frames."""

from collections import deque
from collections.abc import Callable
from typing import Final

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.writer import frame, split_frames, transfer_frames
from leveret.broker.protocols.client_socket import ClientSocket

INCOMING_WINDOW: Final = 8192  # Memory is bounded by not reading the socket, so this need only never run dry.
OUTGOING_WINDOW: Final = 2**31 - 1
WAITING_BYTES_MAX: Final = 32 << 20


class Waiting:
    """The bytes that one connection keeps because its client has given no credit, or no window, for them."""

    def __init__(self) -> None:
        self.size = 0
        self.watchers: dict[Callable[[], None], None] = {}  # Told when it stops being full.

    @property
    def is_full(self) -> bool:
        return self.size >= WAITING_BYTES_MAX

    def add(self, size: int) -> None:
        was_full = self.is_full
        self.size += size
        if was_full and not self.is_full:
            for watcher in list(self.watchers):
                watcher()


class Transmitter:
    def __init__(self, socket: ClientSocket, channel: int, frame_max: int, begin: p.Begin, waiting: Waiting) -> None:
        self.channel = channel
        self.socket = socket
        self.waiting = waiting
        self.on_room: Callable[[], None] = lambda: None  # Called when `room` may have grown.
        self.is_stopped = False
        self._frame_max = frame_max
        self._next_incoming_id = begin.next_outgoing_id
        self._next_outgoing_id = 0
        self._window = begin.incoming_window
        self._offered = self._offer_left = INCOMING_WINDOW
        self._queued: deque[bytes | Callable[[], None]] = deque()  # Frames beyond the window, and what follows them.

    def send(self, code: int, *fields: bytes) -> None:
        self.send_frames(frame(self.channel, code, *fields))

    def send_frames(self, frames: bytes) -> None:
        if not self.is_stopped:
            self.socket.send(frames)

    def stop(self) -> None:
        self.is_stopped = True
        queued, self._queued = self._queued, deque()
        self.waiting.add(-sum([len(each) for each in queued if isinstance(each, bytes)]))

    # The client's transfers

    def send_flow(self, *link_fields: bytes) -> None:
        self._offer_left = self._offered
        incoming = e.uint(self._next_incoming_id), e.uint(self._offered)
        self.send(p.FLOW, *incoming, e.uint(self._next_outgoing_id), e.uint(OUTGOING_WINDOW), *link_fields)

    def received(self, frames: int) -> None:
        self._next_incoming_id = (self._next_incoming_id + frames) & p.SERIAL_MASK
        self._offer_left -= frames
        if self._offered and 2 * self._offer_left <= self._offered:
            self.send_flow()

    def offer_window(self, is_open: bool) -> None:
        self._offered = INCOMING_WINDOW if is_open else 0
        self.send_flow()

    # The broker's

    @property
    def room(self) -> int:
        """How many messages may be begun."""
        return 0 if self._queued or self.is_stopped else self._window

    def window_changed(self, flow: p.Flow) -> None:
        under_way = (self._next_outgoing_id - flow.next_incoming_id) & p.SERIAL_MASK
        self._window = max(0, flow.incoming_window - under_way)
        if self._queued:
            self.socket.soon(self._send_queued)
        self.on_room()

    def transfer(self, handle: int, first_id: int, is_settled: bool, messages: list[bytes]) -> None:
        """Only just before a write, and while there is room."""
        frames, count = transfer_frames(self.channel, self._frame_max, handle, first_id, is_settled, messages)
        if count <= self.room:
            self._deliver(frames, count)
        else:
            self._queued.extend(split_frames(frames))
            self.waiting.add(len(frames))
            self.socket.soon(self._send_queued)

    def after_transfers(self, task: Callable[[], None]) -> None:
        """For what must not overtake them."""
        if self._queued:
            self._queued.append(task)
        else:
            task()

    def _deliver(self, frames: bytes, count: int) -> None:
        self._window -= count
        self._next_outgoing_id = (self._next_outgoing_id + count) & p.SERIAL_MASK
        self.socket.deliver(frames)

    def _send_queued(self) -> None:
        while self._queued:
            first = self._queued[0]
            if isinstance(first, bytes) and not (self._window and self.socket.has_room):
                if self._window:
                    self.socket.when_room(self._send_queued)
                return
            self._queued.popleft()
            if isinstance(first, bytes):
                self._deliver(first, 1)
                self.waiting.add(-len(first))
            else:
                first()
        self.on_room()
