"""One open link: its traffic, and the heartbeats that tell whether it still works."""

from collections.abc import Callable, Sequence
from typing import Final, Protocol

from leveret.raft.levels import FIRST_LEVEL, Levels
from leveret.raft.message import Message
from leveret.raft.peers.outbox import Inbox, Outbox
from leveret.raft.peers.pacing import Pacing
from leveret.raft.peers.transport import Link
from leveret.raft.schema.raft_pb2 import Greeting, Heartbeat
from leveret.raft.turn import Turn

TICK_SECONDS: Final = 0.2


class PeerListener(Protocol):
    turn: Turn
    levels: Levels
    link_timeout: float
    retiring: bool
    now: Callable[[], float]

    def heartbeat_mark(self) -> int: ...

    def roster_term(self) -> int: ...

    def heartbeat_echoed(self, node: str, sent_at: float, mark: int, term: int) -> None: ...

    def take_up_level(self, level: int) -> None: ...

    def message_received(self, node: str, message: Message, parts: list[bytes]) -> None: ...

    def link_ended(self, node: str, reason: str) -> None: ...


class Peer:
    def __init__(self, name: str, greeting: Greeting, link: Link, listener: PeerListener) -> None:
        self.name = name
        self.directory_id = greeting.directory_id
        self.supported_level = greeting.supported_level or FIRST_LEVEL
        self.level = greeting.level or FIRST_LEVEL
        self._link = link
        self._listener = listener
        # The listener's, which compiled code would look up by name for each message.
        self._turn, self._levels, self._now = listener.turn, listener.levels, listener.now
        self._message_received = listener.message_received
        self._outbox = Outbox(listener.levels)
        self._inbox = Inbox()
        self._pacing = Pacing()
        self._open = True
        self._is_waking = False
        self._latest_heartbeat = 0.0
        self._latest_echo = 0.0
        self._silent_ticks = 0

    def send(self, message: Message, parts: Sequence[bytes] = ()) -> None:
        if self._open:
            self._outbox.add(message, parts)
            self._wake_soon()

    def when_sent(self, group: int, callback: Callable[[], None]) -> None:
        self._outbox.when_sent(group, callback)

    def heartbeat(self, wants_reply: bool = False) -> None:
        listener = self._listener
        heartbeat = Heartbeat(
            sent_at=listener.now(),
            echo=self._latest_heartbeat,
            mark=listener.heartbeat_mark(),
            term=listener.roster_term(),
            wants_reply=wants_reply,
            level=listener.levels.in_force,
        )
        self._link.send_heartbeat(heartbeat.SerializeToString())

    def tick(self) -> None:
        self._silent_ticks += 1
        timeout = self._listener.link_timeout
        # Counted in ticks rather than in seconds, so that a node does not take its own stall for a peer's silence.
        if self._silent_ticks <= round(timeout / TICK_SECONDS):
            self.heartbeat()
        elif self._latest_echo:
            self.close("it stopped answering")
        else:
            self.close(f"it did not answer within {timeout:g} s. If the network is that slow, raise --peer-timeout")

    def close(self, reason: str) -> None:
        self._link.close()
        self._end(reason)

    def _wake_soon(self) -> None:
        if not self._is_waking:
            self._is_waking = True
            self._turn.output.add(self._wake)

    def _wake(self) -> None:
        self._is_waking = False
        if self._open and self._is_frame_due:
            self._link.wake()

    @property
    def _is_frame_due(self) -> bool:
        if self._pacing.owes_acknowledgement:
            return True
        outbox = self._outbox
        return not outbox.is_empty and (
            outbox.is_large or not self._pacing.must_wait(self._now()) or self._listener.retiring
        )

    def _end(self, reason: str) -> None:
        self._open = False
        self._listener.link_ended(self.name, reason)

    # Called by the transport

    def take_frame(self) -> bytes | None:
        if not self._is_frame_due:
            return None
        pacing, outbox = self._pacing, self._outbox
        if not outbox.is_empty:
            pacing.frame_sent(self._now())
        if pacing.unanswered:
            outbox.add(Message(Message.RECEIVED, index=pacing.received, flag=outbox.is_empty), ())
            pacing.unanswered = 0
        return outbox.take_frame()

    def frame_received(self, frame: bytes) -> None:
        is_bare = False  # It only acknowledges, and is not acknowledged in turn.
        for message, parts in self._inbox.messages_in(frame):
            if message.kind == Message.RECEIVED:
                self._pacing.acknowledged(message.index, self._now())
                is_bare = message.flag
            elif self._open:
                self._message_received(self.name, message, parts)
        if not is_bare:
            self._pacing.frame_received(is_acknowledged=self._levels.in_force >= 2)
        if self._pacing.owes_acknowledgement or not self._outbox.is_empty:
            self._wake_soon()

    def heartbeat_received(self, heartbeat: bytes) -> None:
        received = Heartbeat.FromString(heartbeat)
        self._latest_heartbeat = received.sent_at
        if received.echo > self._latest_echo:  # Only an echo shows that both directions work.
            self._latest_echo = received.echo
            self._silent_ticks = 0
        if received.level > self.level:
            self.level = received.level
            self._listener.take_up_level(received.level)
            self._levels.on_change()
        if received.echo:
            self._listener.heartbeat_echoed(self.name, received.echo, received.mark, received.term)
        if received.wants_reply:
            self.heartbeat()

    def link_closed(self) -> None:
        self._end("the link closed")
