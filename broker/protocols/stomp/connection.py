"""One STOMP connection: its handshake, its heartbeats and its end."""

import re
from typing import Final

from leveret.broker.catalog.refusals import refused
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_bytes, to_text
from leveret.broker.protocols.connection import Connection, ServerContext
from leveret.broker.protocols.stomp.channel import StompChannel, receipt_frame
from leveret.broker.protocols.stomp.codec import Frame, FrameReader, encode_frame, malformed
from leveret.broker.session.names import generated_name
from leveret.broker.version import VERSION

VERSIONS: Final = (b"1.0", b"1.1", b"1.2")
HEARTBEAT_MS_MIN: Final = 1000
_HEARTBEATS: Final = re.compile(rb" *(\d{1,10}) *, *(\d{1,10}) *")


class StompConnection(Connection):
    def __init__(self, server: ServerContext, anonymous_user: str | None) -> None:
        super().__init__(server, "STOMP")
        self.prefers_text = True
        self._anonymous_user = anonymous_user
        self._reader = FrameReader()
        self._version = VERSIONS[0]
        self._channel: StompChannel | None = None
        self._is_opening = False
        self._is_deaf = False  # After bytes that could not be read.
        self._has_ended = False
        self._hear_seconds = self._speak_seconds = 0.0

    def feed(self, data: bytes) -> None:
        if self._is_closing or self._is_deaf:
            return
        self._reader.feed(data)
        try:
            while not (self._is_opening or self._is_closing) and (frame := self._reader.next_frame()):
                self._receive(frame)
        except BrokerError as error:
            if self._channel is None:
                raise
            self._is_deaf = True
            self._channel.refuse(error)
        if self._channel:
            self._channel.flush()

    def _receive(self, frame: Frame) -> None:
        if self._channel is None:
            if frame.command not in (b"CONNECT", b"STOMP"):
                raise malformed("the first frame must be CONNECT")
            self._is_opening = True
            self.socket.pause(True)  # What follows CONNECT cannot be read until the version is agreed.
            self._node.background.start(self._open(frame))
        elif frame.command == b"DISCONNECT":
            self._channel.flush()
            self._disconnect(frame.headers.get(b"receipt"))
        else:
            self._channel.receive(frame)

    def unfinished(self) -> tuple[int, int]:
        return (0, 0) if self._is_closing or self._is_deaf else self._reader.unfinished()

    def heartbeat_limits(self) -> tuple[float, float]:
        return 2 * self._hear_seconds, self._speak_seconds / 2

    def send_heartbeat(self) -> None:
        self.socket.send(b"\n")

    # The handshake

    async def _open(self, frame: Frame) -> None:
        try:
            await self._connect(frame)
        except BrokerError as error:
            self.fail(error)
        else:
            self._is_opening = False
            self.socket.pause(False)
            self.data_received(b"")

    async def _connect(self, frame: Frame) -> None:
        headers = frame.headers
        accepted = [each.strip() for each in headers.get(b"accept-version", b"1.0").split(b",")]
        common = [version for version in VERSIONS if version in accepted]
        heartbeats = _HEARTBEATS.fullmatch(headers.get(b"heart-beat", b"0,0"))
        if not common:
            raise malformed("the supported versions are 1.0, 1.1 and 1.2")
        if heartbeats is None:
            raise malformed("the header 'heart-beat' must be two numbers of milliseconds, such as 10000,10000")
        self._version = common[-1]
        self.protocol = f"{'Web ' * self.is_websocket}STOMP {self._version.decode()}"
        name = to_text(headers.get(b"login", b""))
        user = await self.log_in_optionally(name, to_text(headers.get(b"passcode", b"")), self._anonymous_user)
        if user is None:
            advice = self.login_advice(name)
            raise refused(f"access refused for user '{name[:255]}'{advice}" if name else "CONNECT must include a login")
        session = await self.open_session(user, to_text(headers.get(b"host", b"")) or "/")
        if session is None:
            return
        hear_ms, speak_ms = [ms and max(ms, HEARTBEAT_MS_MIN) for ms in (int(heartbeats[1]), int(heartbeats[2]))]
        self._hear_seconds, self._speak_seconds = hear_ms / 1000, speak_ms / 1000
        self.heartbeat_seconds = self._hear_seconds or self._speak_seconds
        session_id = to_bytes(generated_name("session-"))
        self._channel = StompChannel(self, session, self._version, session_id)
        self._reader.body_bytes_max = self._server.sessions.max_message_bytes
        self._reader.unescapes = self._version != b"1.0"
        answer = {
            b"server": to_bytes(f"Leveret/{VERSION}"),
            b"session": session_id,
            b"heart-beat": b"%d,%d" % (speak_ms, hear_ms),
            b"version": self._version,
        }
        self.socket.send(encode_frame(Frame(b"CONNECTED", answer), b"1.0"))

    # Ending

    def _disconnect(self, receipt: bytes | None) -> None:
        def say_farewell(_: object) -> None:
            if not self._has_ended:
                self._has_ended = True
                if receipt is not None:
                    self.socket.send(receipt_frame(receipt, self._version))
                self.hang_up()

        if finishing := self.finish():
            finishing.add_done_callback(say_farewell)

    def fail(self, error: BrokerError) -> None:
        self.fail_for(error, None)

    def fail_for(self, error: BrokerError, receipt: bytes | None) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        self.abort_session(error)
        if self._channel:
            self._channel.abort(error.kind is ErrorKind.UNAVAILABLE)  # Even if it was finishing.
        headers = {b"message": to_bytes(str(error)), b"content-type": b"text/plain", b"version": b",".join(VERSIONS)}
        if receipt is not None:
            headers[b"receipt-id"] = receipt
        self.socket.send(
            encode_frame(Frame(b"ERROR", headers, to_bytes(f"{error}\n").replace(b"\0", b"")), self._version)
        )
        self.part()
