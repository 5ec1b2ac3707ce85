"""Messages into frames, and back."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from leveret.raft.parts import Packed, Part, pack
from leveret.raft.peers.transport import FRAME_BYTES_MAX
from leveret.raft.schema.raft_pb2 import Contents, Message

PART_OVERHEAD_BYTES: Final = 8  # Its size, and its share of the table of counts.
FRAGMENT_BYTES = FRAME_BYTES_MAX - 1024


class Outbox:
    """Keeps each group's messages in order, and takes the groups in turn."""

    def __init__(self) -> None:
        self._lanes: dict[int, deque[tuple[int, list[Part], Callable[[], None] | None]]] = {}

    def add(self, message: Message, bulk: Sequence[Part]) -> None:
        group = message.group
        parts = [message.SerializeToString(), *bulk]
        size = sum(len(part) + PART_OVERHEAD_BYTES for part in parts)
        if size >= FRAME_BYTES_MAX:
            fragments = list(_fragments_of(parts))
            for fragment in fragments:
                self.add(Message(kind=Message.FRAGMENT, group=group, flag=fragment is fragments[-1]), fragment)
        elif lane := self._lanes.get(group):
            lane.append((size, parts, None))
        else:
            self._lanes[group] = deque(((size, parts, None),))

    def when_sent(self, group: int, callback: Callable[[], None]) -> None:
        """For the message that was just added. Calls back from `take_frame`."""
        if lane := self._lanes.get(group):
            lane[-1] = lane[-1][0], lane[-1][1], callback

    def take_frame(self) -> bytes | None:
        lanes, room = self._lanes, FRAME_BYTES_MAX
        counts: list[int] = []
        parts: list[Part] = [b""]
        full = False
        while lanes and not full:
            for group in list(lanes):
                if full := lanes[group][0][0] > room:
                    break
                lane = lanes.pop(group)
                size, taken, on_sent = lane.popleft()
                if on_sent:
                    on_sent()
                room -= size
                counts.append(len(taken))
                parts += taken
                if lane:
                    lanes[group] = lane
        if not counts:
            return None
        parts[0] = Contents(part_counts=counts).SerializeToString()
        return pack(parts)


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

    def messages_in(self, frame: bytes) -> Iterator[tuple[Message, list[bytes]]]:
        packed, start = Packed(frame), 1
        for count in Contents.FromString(packed.part(0)).part_counts[:]:
            message = Message.FromString(packed.part(start))
            if message.kind != Message.FRAGMENT:
                yield message, packed.parts(start + 1, start + count)
            else:
                slices = self._slices.setdefault(message.group, [[]])
                slices[-1].append(packed.view(start + 1))
                slices += [[packed.view(place)] for place in range(start + 2, start + count)]
                if message.flag:
                    header, *whole = map(b"".join, self._slices.pop(message.group))
                    yield Message.FromString(header), whole
            start += count
