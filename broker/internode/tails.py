"""Packs a batch so that its messages are not copied for each queue that they go to."""

from typing import Final

from leveret.raft.parts import pack
from leveret.raft.turn import Turn

LARGE_BODY_BYTES = 32 << 10
SHARED_BYTES_MIN = 2048
_HEADER_PARTS: Final = 1


class Tails:
    """Gives an entry's head and, if that spares a copy, its tail: see `Entry`."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        # Of this turn, by the identity of the last body: the messages' parts, and those joined.
        self._joined: dict[int, tuple[list[bytes], bytes]] = {}

    def split(self, parts: list[bytes], size: int, is_shared: bool) -> list[bytes]:
        """`size` is that of the messages, and `is_shared` says that some go to other queues too."""
        body = parts[-1]
        if size >= LARGE_BODY_BYTES and 2 * len(body) > size:
            return [pack(parts, 1), body]
        if not is_shared or size < SHARED_BYTES_MIN:
            return [pack(parts)]
        messages, known = parts[_HEADER_PARTS:], self._joined.get(id(body))
        if known is None or known[0] != messages:
            known = self._joined[id(body)] = messages, b"".join(messages)
            self._turn.output.add(self._forget)
        return [pack(parts, len(messages)), known[1]]

    def _forget(self) -> None:
        self._joined.clear()
