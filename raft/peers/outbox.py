"""Messages into frames, and back."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from librt.strings import BytesWriter, read_u32_le, write_u32_le

from leveret.raft.levels import Levels
from leveret.raft.message import COMPACT, Message
from leveret.raft.parts import NUMBER_BYTES, Packed, Part, pack
from leveret.raft.peers.transport import FRAME_BYTES_MAX
from leveret.raft.schema.raft_pb2 import Contents

PART_OVERHEAD_BYTES: Final = 8  # Its size, and its share of the table of counts.
FRAGMENT_BYTES = FRAME_BYTES_MAX - 1024


class Outbox:
    """Keeps each group's messages in order. What does not fit the next frame waits, and its groups take turns."""

    def __init__(self, levels: Levels) -> None:
        self._levels = levels
        self._lanes: dict[int, deque[tuple[int, list[Part], Callable[[], None] | None]]] = {}
        self._begin_frame()

    def _begin_frame(self) -> None:
        self._room = FRAME_BYTES_MAX
        self._counts: list[int] = []
        self._parts: list[Part] = [b""]
        self._on_sent: list[Callable[[], None]] = []

    def add(self, message: Message, bulk: Sequence[Part]) -> None:
        group, size = message.group, 0
        parts: list[Part] = [message.encode(self._levels.in_force)]
        parts.extend(bulk)
        for part in parts:
            size += len(part) + PART_OVERHEAD_BYTES
        if size >= FRAME_BYTES_MAX:
            fragments = list(_fragments_of(parts))
            for fragment in fragments:
                self.add(Message(Message.FRAGMENT, group, flag=fragment is fragments[-1]), fragment)
        elif size <= self._room and not self._lanes:
            self._fill(size, parts)
        elif lane := self._lanes.get(group):
            lane.append((size, parts, None))
        else:
            self._lanes[group] = deque(((size, parts, None),))

    def _fill(self, size: int, parts: list[Part]) -> None:
        self._room -= size
        self._counts.append(len(parts))
        self._parts.extend(parts)

    def when_sent(self, group: int, callback: Callable[[], None]) -> None:
        """For the message that was just added. Calls back from `take_frame`."""
        if lane := self._lanes.get(group):
            lane[-1] = lane[-1][0], lane[-1][1], callback
        else:
            self._on_sent.append(callback)

    def take_frame(self) -> bytes | None:
        while self._lanes and self._take_turns():
            pass
        counts, parts, callbacks = self._counts, self._parts, self._on_sent
        if not counts:
            return None
        self._begin_frame()
        for callback in callbacks:
            callback()
        parts[0] = _encode_counts(counts, self._levels.in_force)
        return pack(parts)

    def _take_turns(self) -> bool:
        """Takes a message of each group. False once the frame is full."""
        lanes = self._lanes
        for group in list(lanes):
            if lanes[group][0][0] > self._room:
                return False
            lane = lanes.pop(group)
            size, parts, on_sent = lane.popleft()
            self._fill(size, parts)
            if on_sent:
                self._on_sent.append(on_sent)
            if lane:
                lanes[group] = lane
        return True


def _encode_counts(counts: list[int], level: int) -> bytes:
    if level < 2:
        return Contents(part_counts=counts).SerializeToString()
    writer = BytesWriter()
    writer.append(COMPACT)
    for count in counts:
        write_u32_le(writer, count)
    return writer.getvalue()


def decode_counts(contents: bytes) -> list[int]:
    if contents[0] != COMPACT:
        return Contents.FromString(contents).part_counts[:]
    return [read_u32_le(contents, at) for at in range(1, len(contents), NUMBER_BYTES)]


def _fragments_of(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Copies nothing. The first slice of each fragment continues the last of the one before."""
    fragment: list[Part] = []
    room = FRAGMENT_BYTES
    for part in parts:
        while len(part) > room:
            view, cut = memoryview(part), max(0, room)
            yield [*fragment, view[:cut]]
            fragment, room, part = [], FRAGMENT_BYTES, view[cut:]
        fragment.append(part)
        room -= len(part) + PART_OVERHEAD_BYTES
    yield fragment


class Inbox:
    def __init__(self) -> None:
        self._slices: dict[int, list[list[memoryview]]] = {}  # By group, of each part of an unfinished message.

    def messages_in(self, frame: bytes) -> list[tuple[Message, list[bytes]]]:
        packed, start, messages = Packed(frame), 1, []
        for count in decode_counts(packed.part(0)):
            message = Message.decode(packed.part(start))
            if message.kind != Message.FRAGMENT:
                messages.append((message, packed.parts(start + 1, start + count)))
            else:
                slices = self._slices.setdefault(message.group, [[]])
                slices[-1].append(packed.view(start + 1))
                slices += [[packed.view(place)] for place in range(start + 2, start + count)]
                if message.flag:
                    header, *whole = map(b"".join, self._slices.pop(message.group))
                    messages.append((Message.decode(header), whole))
            start += count
        return messages
