"""Notes between nodes. A node reaches itself the same way, by a plain call."""

from collections.abc import Callable, Sequence

from broker.schema.cluster_pb2 import Note
from raft.host import Host

Receiver = Callable[[str, int, Note, Sequence[bytes]], None]


class Post:
    def __init__(self, host: Host, receive: Receiver) -> None:
        self.host = host
        self.name = host.name
        self.loop = host.loop
        self.turn = host.turn
        self.stirred: dict[int, None] = {}  # Groups that have been in use since the statistics last looked.
        self.awaited: dict[int, None] = {}  # Queues that a sender may be waiting for.
        self._receive = receive
        self._began = host.now()
        self._lost_at: dict[str, float] = {}

    def send(self, node: str, group_id: int, note: Note, parts: Sequence[bytes] = ()) -> None:
        """Does nothing if there is no link. Whoever cares hears of the link's end, and starts over."""
        self.stirred[group_id] = None
        if node == self.name:
            self._receive(node, group_id, note, parts)
        else:
            self.host.send_to_application(node, group_id, (note.SerializeToString(), *parts))

    def broadcast(self, group_id: int, note: Note, parts: Sequence[bytes] = ()) -> None:
        for node in self.host.linked:
            self.send(node, group_id, note, parts)

    def received(self, node: str, group_id: int, parts: list[bytes]) -> None:
        self.stirred[group_id] = None
        self._receive(node, group_id, Note.FromString(parts[0]), parts[1:])

    def reaches(self, node: str) -> bool:
        return node == self.name or node in self.host.linked

    def link_changed(self, node: str) -> None:
        self._lost_at[node] = self.host.now()

    def seconds_down(self, node: str) -> float:
        return 0 if self.reaches(node) else self.host.now() - self._lost_at.get(node, self._began)
