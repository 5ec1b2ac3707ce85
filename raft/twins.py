"""Keeps a second process from taking the name of a node that is alive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from leveret.raft.schema import raft_pb2 as pb

CLAIMS_MAX: Final = 8  # For each name. A twin under a supervisor comes again and again.


@dataclass(slots=True)
class _Holder:
    """The process that has the link for a name."""

    identity: tuple[int, int]  # Its directory and its process.
    claims: dict[int, float]  # When each other process first asked for the name.
    alive_at: float = float("-inf")


class Twins:
    """A node that restarts is refused too, but only until its old link ends. A twin is one that the holder outlives."""

    def __init__(self, name: str, process: int) -> None:
        self.process = process
        self.on_found_out: Callable[[str], None] = lambda objection: None  # This process is the twin.
        self._name = name
        self._holders: dict[str, _Holder] = {}
        self._has_linked = False

    @property
    def found(self) -> list[int]:
        return [
            process
            for holder in self._holders.values()
            for process, since in holder.claims.items()
            if holder.alive_at > since
        ]

    def objection(self, peer: str, greeting: pb.Greeting, now: float) -> str | None:
        if self.process in greeting.twins:
            if not self._has_linked:  # Otherwise it may be the first, which has lost one link to the second.
                self.on_found_out(_taken(self._name, peer))
            return _taken(self._name, peer)
        holder = self._holders.get(peer)
        if holder is None or holder.identity == (greeting.directory_id, greeting.process):
            return None
        holder.claims.setdefault(greeting.process, now)
        if len(holder.claims) > CLAIMS_MAX:
            del holder.claims[next(iter(holder.claims))]
        return _taken(peer, self._name)

    def link_opened(self, peer: str, greeting: pb.Greeting) -> None:
        self._holders[peer] = _Holder((greeting.directory_id, greeting.process), {})
        self._has_linked = True

    def link_ended(self, peer: str) -> None:
        del self._holders[peer]

    def heartbeat_echoed(self, peer: str, sent_at: float) -> None:
        if holder := self._holders.get(peer):
            holder.alive_at = sent_at


def _taken(name: str, witness: str) -> str:
    return f"another node named {name} is running, and linked with {witness}: stop it first, or choose another name"
