"""Feature levels, which let a cluster change its release one node at a time.

A node can run every level up to that of its release. Once it takes up a level, its directory and its links are closed
to every release that cannot run it. So whatever is written or sent from then on meets only code that understands it.
"""

from collections.abc import Callable
from typing import Final

from leveret.raft.schema.raft_pb2 import Greeting

FIRST_LEVEL: Final = 1  # It is never written down, since its release knew of no levels.
LATEST_LEVEL: Final = 2


class UnsupportedError(Exception):
    """An entry or a snapshot comes from a newer release. Passing over it would make this replica differ."""


def check_supported(level: int) -> None:
    if level > LATEST_LEVEL:
        raise UnsupportedError(f"feature level {level}")


class Levels:
    def __init__(
        self, supported: int = LATEST_LEVEL, in_force: int = FIRST_LEVEL, record: Callable[[int], None] = lambda _: None
    ) -> None:
        """`record` must have made a level outlive a power cut when it returns."""
        assert in_force <= supported, "opened a directory of a newer release"
        self.supported = supported
        self.in_force = in_force
        self.on_change: Callable[[], None] = lambda: None  # This node or a linked peer has taken up a level.
        self._record = record

    def take_up(self, level: int) -> bool:
        """Says whether that is a rise."""
        rises = self.in_force < level <= self.supported
        if rises:
            self._record(level)
            self.in_force = level
        return rises

    def objection(self, own_name: str, peer: str, greeting: Greeting) -> str | None:
        if (supported := greeting.supported_level or FIRST_LEVEL) < self.in_force:
            return _too_old(peer, supported, self.in_force)
        return _too_old(own_name, self.supported, greeting.level) if self.supported < greeting.level else None


def _too_old(node: str, supported: int, level: int) -> str:
    return f"the cluster runs at feature level {level}, and {node} only up to {supported}: upgrade {node}"
