"""The audit trail. It is part of the catalog, so a change and the record of it are committed together."""

from collections.abc import Iterable
from typing import Final

from leveret.broker.catalog.bounded_log import BoundedLog, Key, Scope, keys_of
from leveret.broker.schema.history_pb2 import AuditState, Event, Events

TRAIL_BYTES: Final = 2 << 20  # Compressed. It is in every snapshot of the catalog.
CLUSTER: Final = Scope(0, "")  # For what only monitoring users may see,
DELETED_VHOSTS: Final = Scope(-1, "")  # as they alone may this.


class Trail:
    """Routine events are kept apart."""

    def __init__(self) -> None:
        self.log = BoundedLog(TRAIL_BYTES, compresses=True)
        self.last_id = 0
        self.down: set[str] = set()  # The nodes whose latest event says so.
        self._last_ms = 0

    def add(self, scope: Scope, event: Event) -> None:
        self.last_id += 1
        self._last_ms = max(self._last_ms, event.time_ms)  # In order, even if a new leader's clock is behind.
        event.id, event.time_ms = self.last_id, self._last_ms
        self.log.began_ms = self.log.began_ms or self._last_ms
        self.log.add(Key(scope, event.routine), Events(events=(event,)).SerializeToString(), self._last_ms)
        if event.kind == "node.down":
            self.down.add(event.name)
        elif event.kind in ("node.up", "node.started", "node.removed"):
            self.down.discard(event.name)

    def retire(self, vhost: Scope) -> None:
        """So that many small partitions of the past do not crowd out the present."""
        for key, into in zip(keys_of(vhost), keys_of(DELETED_VHOSTS), strict=True):
            self.log.merge(key, into)

    def keys(self, scopes: Iterable[Scope] | None) -> list[Key]:
        return list(self.log.partitions) if scopes is None else [key for each in scopes for key in keys_of(each)]

    def complete_since(self, keys: Iterable[Key], routine: bool) -> int:
        return max(self.log.began_ms, self.log.forgotten_ms(key for key in keys if key.is_apart == routine))

    def encode(self) -> AuditState:
        return AuditState(log=self.log.encode(), last_id=self.last_id, last_ms=self._last_ms, down=sorted(self.down))

    def load(self, state: AuditState) -> None:
        self.log.load(state.log)
        self.last_id, self._last_ms, self.down = state.last_id, state.last_ms, set(state.down)
