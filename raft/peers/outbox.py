"""Messages into frames, and back."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from librt.strings import BytesWriter, read_u32_le, write_u32_le

from leveret.raft.levels import Levels
from leveret.raft.message import Message
from leveret.raft.parts import COMPACT, NUMBER_BYTES, Packed, Part, pack
from leveret.raft.peers.transport import FRAME_BYTES_MAX
from leveret.raft.schema.raft_pb2 import Contents

PART_OVERHEAD_BYTES: Final = 8  # Its size, and its share of the table of counts.
REPEATED_BYTES_MIN = 2048  # From level 2, a part this large is in a frame once, however many messages have it.
LARGE_FRAME_BYTES = 128 << 10  # Beside so much, the cost of a frame is small.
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
        self._places: dict[int, int] = {}  # Of the large parts, by identity.
        self._repeats: list[int] = []  # The place of each part that is left empty, and of its original.
        self._on_sent: list[Callable[[], None]] = []

    @property
    def is_empty(self) -> bool:
        return not (self._counts or self._lanes)

    @property
    def is_large(self) -> bool:
        return bool(self._lanes) or FRAME_BYTES_MAX - self._room >= LARGE_FRAME_BYTES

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
        elif self._lanes or not self._fill(size, parts):
            self._lanes.setdefault(group, deque()).append((size, parts, None))

    def _fill(self, size: int, parts: list[Part]) -> bool:
        """Adds a message to the frame, if it fits."""
        may_share = size >= REPEATED_BYTES_MIN and self._levels.in_force >= 2
        if may_share and self._places:
            size -= sum([len(part) - 2 * NUMBER_BYTES for part in parts if id(part) in self._places])
        if size > self._room:
            return False
        self._room -= size
        self._counts.append(len(parts))
        for part in parts:
            place = len(self._parts)
            if may_share and len(part) >= REPEATED_BYTES_MIN and self._places.setdefault(id(part), place) != place:
                self._repeats += [place, self._places[id(part)]]
                part = b""
            self._parts.append(part)
        return True

    def when_sent(self, group: int, callback: Callable[[], None]) -> None:
        """For the message that was just added. Calls back from `take_frame`."""
        if lane := self._lanes.get(group):
            lane[-1] = lane[-1][0], lane[-1][1], callback
        else:
            self._on_sent.append(callback)

    def take_frame(self) -> bytes | None:
        while self._lanes and self._take_turns():
            pass
        if not self._counts:
            return None
        parts, callbacks = self._parts, self._on_sent
        parts[0] = _encode_contents(self._counts, self._repeats, self._levels.in_force)
        self._begin_frame()
        for callback in callbacks:
            callback()
        return pack(parts)

    def _take_turns(self) -> bool:
        """Takes a message of each group. False once the frame is full."""
        lanes = self._lanes
        for group in list(lanes):
            size, parts, on_sent = lanes[group][0]
            if not self._fill(size, parts):
                return False
            lane = lanes.pop(group)
            lane.popleft()
            if on_sent:
                self._on_sent.append(on_sent)
            if lane:
                lanes[group] = lane
        return True


def _encode_contents(counts: list[int], repeats: list[int], level: int) -> bytes:
    if level < 2:
        return Contents(part_counts=counts).SerializeToString()
    writer = BytesWriter()
    writer.append(COMPACT)
    write_u32_le(writer, len(counts))
    for number in counts + repeats:
        write_u32_le(writer, number)
    return writer.getvalue()


def decode_contents(contents: bytes) -> tuple[list[int], list[int]]:
    if contents[0] != COMPACT:
        return Contents.FromString(contents).part_counts[:], []
    numbers: list[int] = [read_u32_le(contents, at) for at in range(1, len(contents), NUMBER_BYTES)]
    return numbers[1 : 1 + numbers[0]], numbers[1 + numbers[0] :]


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
        self._slices: dict[int, list[list[Part]]] = {}  # By group, of each part of an unfinished message.

    def messages_in(self, frame: bytes) -> list[tuple[Message, list[bytes]]]:
        packed, start, messages = Packed(frame), 1, []
        counts, repeats = decode_contents(packed.part(0))
        shared: dict[int, bytes] = {}
        for at in range(0, len(repeats), 2):
            original = repeats[at + 1]
            shared[repeats[at]] = shared[original] = shared.get(original) or packed.part(original)
        for count in counts:
            message = Message.decode(packed.part(start))
            if message.kind == Message.FRAGMENT:
                pieces = [shared.get(place) or packed.view(place) for place in range(start + 1, start + count)]
                slices = self._slices.setdefault(message.group, [[]])
                slices[-1].append(pieces[0])
                slices += [[piece] for piece in pieces[1:]]
                if message.flag:
                    header, *whole = map(b"".join, self._slices.pop(message.group))
                    messages.append((Message.decode(header), whole))
            elif shared:
                messages.append(
                    (message, [shared.get(place) or packed.part(place) for place in range(start + 1, start + count)])
                )
            else:
                messages.append((message, packed.parts(start + 1, start + count)))
            start += count
        return messages
