"""STOMP frames as bytes."""

import re
from typing import Final, TypeAlias

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_text

Headers: TypeAlias = dict[bytes, bytes]

HEAD_BYTES_MAX: Final = 128 << 10  # The command and the headers.
LENGTH_DIGITS_MAX: Final = 18
_CR: Final = 13
_LF: Final = 10
_BLANK_LINE: Final = re.compile(rb"\n\r?\n")
_ESCAPE: Final = re.compile(rb"\\(.?)", re.DOTALL)
_ESCAPED: Final = {b"n": b"\n", b"r": b"\r", b"c": b":", b"\\": b"\\"}


class Frame:
    __slots__ = ("body", "command", "headers")

    def __init__(self, command: bytes, headers: Headers, body: bytes = b"") -> None:
        self.command = command
        self.headers = headers
        self.body = body

    def required(self, name: bytes) -> bytes:
        value = self.headers.get(name)
        if value is None:
            raise malformed(f"{shown(self.command)} must include the header {shown(name)}")
        return value


def malformed(detail: str) -> BrokerError:
    return BrokerError(ErrorKind.MALFORMED, detail)


def shown(text: bytes) -> str:
    return f"'{to_text(text[:255])}'"


class FrameReader:
    """Give it bytes with `feed`, and call `next_frame` until there is none. After an error it is of no more use."""

    def __init__(self) -> None:
        self.body_bytes_max = 0
        self.unescapes = False  # STOMP 1.0 has no escapes, and nor has any version's CONNECT.
        self._data = b""
        self._at = 0
        self._frame: Frame | None = None  # Its body is still coming.
        self._body_bytes = 0  # Negative if a NUL ends it.
        self._pieces: list[bytes] = []
        self._pieces_bytes = 0
        self._searched = 0  # So much of a head is known to hold no blank line.

    def unfinished(self) -> tuple[int, int]:
        """The size of the frame that has begun to arrive, or the most that it may be, and how much of that is here."""
        arrived = self._pieces_bytes + len(self._data) - self._at
        if self._frame is None or (self._body_bytes < 0 and arrived <= HEAD_BYTES_MAX):
            return arrived, arrived
        return self.body_bytes_max if self._body_bytes < 0 else self._body_bytes, arrived

    def feed(self, data: bytes) -> None:
        self._data = self._data[self._at :] + data if self._at < len(self._data) else data
        self._at = 0

    def next_frame(self) -> Frame | None:
        frame = self._frame or self._read_head()
        if frame is not None and self._read_body(frame):
            self._frame = None
            return frame
        self._frame = frame
        self._data, self._at = self._data[self._at :], 0
        return None

    def _read_head(self) -> Frame | None:
        data, at = self._data, self._at
        while at < len(data) and data[at] in (_LF, _CR):  # Heartbeats.
            at += 1
        self._at = at
        blank = _BLANK_LINE.search(data, at + self._searched, at + HEAD_BYTES_MAX)
        if blank is None:
            if data.find(b"\0", at + self._searched) >= 0 or len(data) - at >= HEAD_BYTES_MAX:
                raise malformed(f"a frame's headers must end with a blank line, within {HEAD_BYTES_MAX} bytes")
            self._searched = max(0, len(data) - at - 2)
            return None
        head = data[at : blank.start()]
        self._at, self._searched = blank.end(), 0
        if head.find(b"\r") >= 0:
            head = head.replace(b"\r\n", b"\n").removesuffix(b"\r")
        if head.find(b"\0") >= 0:
            raise malformed("a frame's headers must end with a blank line, and hold no NUL")
        frame = _parse_head(head, self.unescapes and head.find(b"\\") >= 0)
        length = frame.headers.pop(b"content-length", None)
        if length is None:
            self._body_bytes = -1
        elif length.isdigit() and len(length) <= LENGTH_DIGITS_MAX:
            self._body_bytes = int(length)
            self._check_size(self._body_bytes)
        else:
            raise malformed(f"content-length {shown(length)} is not a number of bytes")
        return frame

    def _read_body(self, frame: Frame) -> bool:
        data, at = self._data, self._at
        end = data.find(b"\0", at) if self._body_bytes < 0 else at + self._body_bytes - self._pieces_bytes
        if not 0 <= end < len(data):
            self._pieces.append(data[at:])
            self._pieces_bytes += len(data) - at
            self._at = len(data)
            self._check_size(self._pieces_bytes)
            return False
        if data[end]:
            raise malformed("a frame's body is longer than its content-length")
        self._check_size(self._pieces_bytes + end - at)
        frame.body, self._at = data[at:end], end + 1
        if self._pieces:
            frame.body = b"".join([*self._pieces, frame.body])
            self._pieces, self._pieces_bytes = [], 0
        return True

    def _check_size(self, size: int) -> None:
        if size > self.body_bytes_max:
            detail = f"message size {size} is larger than configured max size {self.body_bytes_max}"
            raise BrokerError(ErrorKind.PRECONDITION_FAILED, detail)


def _parse_head(head: bytes, has_escapes: bool) -> Frame:
    lines = head.split(b"\n")
    headers: Headers = {}
    for place in range(1, len(lines)):
        line = lines[place]
        colon = line.find(b":")
        if colon <= 0:
            raise malformed(f"the header {shown(line[:20])} is not NAME:VALUE")
        name, value = line[:colon], line[colon + 1 :]
        if has_escapes:
            name, value = _ESCAPE.sub(_unescaped, name), _ESCAPE.sub(_unescaped, value)
        if name not in headers:  # Of repeated headers, the first counts.
            headers[name] = value
    return Frame(lines[0], headers)


def _unescaped(found: re.Match[bytes]) -> bytes:
    if found[1] not in _ESCAPED:
        raise malformed(f"{shown(found[0])} is not an escape that a header may hold")
    return _ESCAPED[found[1]]


def header_line(name: bytes, value: bytes, version: bytes) -> bytes:
    """Whatever the version, no value can end its line or its frame early."""
    return _escaped(name, version).replace(b":", b"\\c") + b":" + _escaped(value, version) + b"\n"


def _escaped(text: bytes, version: bytes) -> bytes:
    if version != b"1.0":
        text = text.replace(b"\\", b"\\\\").replace(b":", b"\\c")
    if version == b"1.2":
        text = text.replace(b"\r", b"\\r")
    return text.replace(b"\n", b"\\n").replace(b"\0", "\N{REPLACEMENT CHARACTER}".encode())


def encode_frame(frame: Frame, version: bytes) -> bytes:
    lines = [header_line(name, value, version) for name, value in frame.headers.items()]
    if frame.body:
        lines.append(b"content-length:%d\n" % len(frame.body))
    return b"".join([frame.command, b"\n", *lines, b"\n", frame.body, b"\0\n"])
