"""From a client's bytes to frames and their fields, and from publish frames to chunks."""

from collections import deque
from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, read_u64_be, write_u64_be

from leveret.broker.catalog.consuming import StreamStart
from leveret.broker.message.chunks import ENTRIES_MAX, SIZE_BYTES, SUB_BATCH, SUB_BATCH_HEADER_BYTES, Chunk
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import to_text
from leveret.broker.protocols.stream.wire import HANDSHAKE_FRAME_BYTES_MAX, Code, OffsetKind, StreamError, malformed

ITEMS_MAX: Final = 10_000  # In a list of names or properties.
ID_BYTES: Final = 8
_NO_STRING: Final = 0xFFFF
_NO_BYTES: Final = 0xFFFFFFFF


class Frame:
    """Its fields are read in turn. Each raises `BrokerError` if the frame ends before it does."""

    __slots__ = ("at", "data", "end", "key", "size", "version")

    def __init__(self, data: bytes, at: int, end: int) -> None:
        self.data, self.at, self.end, self.size = data, at, end, end - at
        self.key = self.u16()
        self.version = self.u16()

    def skip(self, size: int) -> int:
        """Returns where those bytes begin."""
        if self.at + size > self.end:
            raise malformed("a frame ends in the middle of a field")
        self.at += size
        return self.at - size

    def detach(self) -> None:
        """For a frame that has to wait: lets go of the rest of the read that brought it."""
        self.data, self.at, self.end = self.data[self.at : self.end], 0, self.end - self.at

    def u8(self) -> int:
        return self.data[self.skip(1)]

    def u16(self) -> int:
        return read_u16_be(self.data, self.skip(2))

    def u32(self) -> int:
        return read_u32_be(self.data, self.skip(4))

    def u64(self) -> int:
        return read_u64_be(self.data, self.skip(8))

    def _content(self, size: int, absent: int) -> bytes:
        at = self.skip(0 if size == absent else size)
        return self.data[at : self.at]

    def octets(self) -> bytes:
        return self._content(self.u32(), _NO_BYTES)

    def short_octets(self) -> bytes:
        return self._content(self.u16(), _NO_STRING)

    def string(self) -> str:
        return to_text(self.short_octets())

    def count(self) -> int:
        """Of a list. One at the end of a frame may be left out."""
        count = self.u32() if self.at < self.end else 0
        if count > ITEMS_MAX:
            raise malformed(f"a list has {count} items, and may have {ITEMS_MAX}")
        return count

    def strings(self) -> list[str]:
        return [self.string() for _ in range(self.count())]

    def string_map(self) -> dict[str, str]:
        return dict([(self.string(), self.string()) for _ in range(self.count())])  # noqa: C404

    def start(self) -> StreamStart | None:
        kind = self.u16()
        if kind == OffsetKind.OFFSET:
            return StreamStart("offset", self.u64())
        if kind == OffsetKind.TIME:
            time_ms = self.u64()
            return StreamStart("time", 0 if time_ms >> 63 else time_ms)
        if kind > OffsetKind.TIME:
            raise malformed(f"{kind} is no type of offset")
        return (None, StreamStart("first"), StreamStart("last batch"), StreamStart("next"))[kind]


class FrameReader:
    """Copies only a frame that spans reads."""

    def __init__(self) -> None:
        self.frame_max = HANDSHAKE_FRAME_BYTES_MAX
        self.frames: deque[Frame] = deque()
        self.problem: BrokerError | None = None  # It follows the last of the frames.
        self._pieces: list[bytes] = []  # Of a frame that is unfinished.
        self._wanted = self._arrived = 0  # Zero is wanted while even its size is unfinished.

    def unfinished(self) -> tuple[int, int]:
        return (self._wanted, self._arrived) if self._wanted else (0, 0)

    def feed(self, data: bytes) -> None:
        if self.problem is None:
            try:
                self._feed(data)
            except BrokerError as error:
                self.problem, self._pieces, self._wanted = error, [], 0

    def _feed(self, data: bytes) -> None:
        at = 0
        if self._wanted:
            at = self._wanted - self._arrived
            self._pieces.append(data[:at])
            self._arrived += len(data)
            if at > len(data):
                return
            self.frames.append(Frame(b"".join(self._pieces), SIZE_BYTES, self._wanted))
        elif self._pieces:
            data = self._pieces[0] + data
        self._wanted = 0
        while at + SIZE_BYTES <= len(data):
            size: int = read_u32_be(data, at)
            if size > self.frame_max:
                raise StreamError(Code.FRAME_TOO_LARGE, f"a frame has {size} bytes, and may have {self.frame_max}")
            end = at + SIZE_BYTES + size
            if end > len(data):
                self._wanted = end - at
                break
            self.frames.append(Frame(data, at + SIZE_BYTES, end))
            at = end
        self._pieces, self._arrived = [data[at:]] if at < len(data) else [], len(data) - at


class Entries:
    """A chunk, and the publishing id of each of its entries."""

    __slots__ = ("chunk", "ids", "lone_bytes")

    def __init__(self, chunk: Chunk, ids: bytes, lone_bytes: int) -> None:
        self.chunk = chunk
        self.ids = ids
        self.lone_bytes = lone_bytes  # Of a sub-batch, decompressed, or of a message that is too large. Or else zero.

    def id_runs(self) -> list[int]:
        if self.chunk.is_sub_batch:
            return [self.chunk.count, int.from_bytes(self.ids, "big"), 0]
        runs: list[int] = []
        count = first = 0
        for at in range(0, len(self.ids), ID_BYTES):
            number: int = read_u64_be(self.ids, at)
            if number != first + count:
                if count:
                    runs += count, first, 1
                count, first = 0, number
            count += 1
        return [*runs, count, first, 1]


class Publishes:
    """What one publisher has sent in frames that follow each other. A message larger than `message_max` is alone."""

    def __init__(self, publisher_id: int, message_max: int) -> None:
        self.publisher_id = publisher_id
        self.size = 0
        self._message_max = message_max
        self._finished: list[Entries] = []
        self._messages: list[bytes] = []  # Each with its size.
        self._ids = BytesWriter()
        self._filter_values: list[bytes] = []

    def read(self, frame: Frame) -> None:
        """From after the publisher's id."""
        count, has_filters = frame.u32(), frame.version == 2
        data, at, end = frame.data, frame.at, frame.end
        messages, ids, filter_value = self._messages, self._ids, b""
        self.size += frame.size
        for _ in range(count):
            entry_at = at + ID_BYTES
            if has_filters:
                frame.at = entry_at
                filter_value = frame.short_octets()
                entry_at = frame.at
            if entry_at + SIZE_BYTES > end:
                raise malformed("a publish has fewer messages than it claims")
            size: int = read_u32_be(data, entry_at)
            stop = entry_at + SIZE_BYTES + size
            if size > self._message_max or stop > end:
                frame.at = entry_at
                self._read_alone(frame, data[at : at + ID_BYTES], filter_value)
                at = frame.at
                continue
            if filter_value:
                self._pad_filter_values()
                self._filter_values.append(filter_value)
            messages.append(data[entry_at:stop])
            write_u64_be(ids, read_u64_be(data, at))
            at = stop
            if len(messages) == ENTRIES_MAX:
                self._close()
        if at != end:
            raise malformed("a publish has more messages than it claims")

    def _read_alone(self, frame: Frame, publishing_id: bytes, filter_value: bytes) -> None:
        at, count = frame.at, 1
        if frame.data[at] < SUB_BATCH:
            size = frame.u32()
            frame.skip(size)
        elif filter_value:
            raise malformed("a sub-entry batch cannot have a filter value")
        else:
            frame.skip(1)
            count, size = frame.u16(), frame.u32()
            frame.skip(frame.u32())
            size = max(size, frame.at - at - SUB_BATCH_HEADER_BYTES)
        self._close()
        self._finished.append(Entries(Chunk(frame.data[at : frame.at], count, size), publishing_id, size))

    def _pad_filter_values(self) -> None:
        while len(self._filter_values) < len(self._messages):
            self._filter_values.append(b"")

    def _close(self) -> None:
        if self._messages:
            data = b"".join(self._messages)
            chunk = Chunk(data, len(self._messages), len(data))
            if self._filter_values:
                self._pad_filter_values()
                chunk.filter_values, self._filter_values = self._filter_values, []
            self._finished.append(Entries(chunk, self._ids.getvalue(), 0))
            self._messages.clear()
            self._ids.truncate(0)

    def finish(self) -> list[Entries]:
        self._close()
        return self._finished
