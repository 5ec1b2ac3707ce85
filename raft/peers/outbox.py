"""Messages into pieces, and back."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

from raft.parts import pack, unpack
from raft.peers.transport import PIECE_BYTES_MAX
from raft.schema.raft_pb2 import Contents, Message

PART_OVERHEAD_BYTES: Final = 8  # Its size, and its share of the table of counts.
FRAGMENT_BYTES: Final = PIECE_BYTES_MAX - 1024


class Outbox:
    """Keeps each group's messages in order, and takes the groups in turn."""

    def __init__(self) -> None:
        self._lanes: dict[int, deque[tuple[int, list[bytes]]]] = {}

    def add(self, message: Message, parts: Sequence[bytes]) -> None:
        group = message.group
        parts = [message.SerializeToString(), *parts]
        size = sum(map(len, parts)) + PART_OVERHEAD_BYTES * len(parts)
        if size >= PIECE_BYTES_MAX:
            whole = pack(parts)
            for start in range(0, len(whole), FRAGMENT_BYTES):
                end = start + FRAGMENT_BYTES
                self.add(Message(kind=Message.FRAGMENT, group=group, flag=end >= len(whole)), [whole[start:end]])
        elif lane := self._lanes.get(group):
            lane.append((size, parts))
        else:
            self._lanes[group] = deque(((size, parts),))

    def take_piece(self) -> bytes | None:
        lanes, room = self._lanes, PIECE_BYTES_MAX
        counts: list[int] = []
        parts = [b""]
        full = False
        while lanes and not full:
            for group in list(lanes):
                if full := lanes[group][0][0] > room:
                    break
                lane = lanes.pop(group)
                size, taken = lane.popleft()
                room -= size
                counts.append(len(taken))
                parts += taken
                if lane:
                    lanes[group] = lane
        if not counts:
            return None
        parts[0] = Contents(part_counts=counts).SerializeToString()
        return pack(parts)


class Inbox:
    def __init__(self) -> None:
        self._fragments: dict[int, list[bytes]] = {}

    def messages_in(self, piece: bytes) -> Iterator[tuple[Message, list[bytes]]]:
        parts, start = unpack(piece), 1
        for count in Contents.FromString(parts[0]).part_counts[:]:
            message = Message.FromString(parts[start])
            if message.kind != Message.FRAGMENT:
                yield message, parts[start + 1 : start + count]
            else:
                self._fragments.setdefault(message.group, []).append(parts[start + 1])
                if message.flag:
                    header, *whole = unpack(b"".join(self._fragments.pop(message.group)))
                    yield Message.FromString(header), whole
            start += count
