"""An operator who keeps deleting and purging a queue, and undoing that through another node."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Final

from chaos.api import Api
from chaos.history import DOUBT
from chaos.workloads import Workload

DELETED: Final = "/api/deleted-queues/%2F"


class Blunderer:
    """Messages are moved from the first queue to the second, which the blunders hit, and from there to the third.

    Any request may fail and yet take effect later, so each turn looks at what there is to undo. A blunder that
    meets a move may leave a message on both sides, so there is one step at a time, and a failed one is reported.
    """

    def __init__(self, api: Api, workload: Workload, nodes: Sequence[str], on_event: Callable[[str], None]) -> None:
        self._api = api
        self._first, self._name, self._last = (queue.name for queue in workload.queues)
        self._path = f"/api/queues/%2F/{self._name}"
        self._nodes = cycle(nodes)
        self._on_event = on_event
        self._blunders = cycle(("", "/contents"))
        self._moving: set[str] = set()
        self._has_purged = self._is_in_doubt = self._is_undone = False

    def take_turn(self, may_move: bool, may_harm: bool) -> None:
        node = next(self._nodes)
        if self._undo(node) or not (
            may_move and self._is_still(node, self._first) and self._is_still(node, self._name)
        ):
            return
        if not self._api.ready(node, self._name):
            self._is_undone = False
            self._move(node, self._first, self._name)
        elif may_harm and not self._is_undone:
            blunder = next(self._blunders)
            self._has_purged |= bool(blunder)
            self._is_in_doubt |= not self._change(node, "DELETE", self._path + blunder) and bool(blunder)
        else:
            self._move(node, self._name, self._last)

    def _is_still(self, node: str, queue: str) -> bool:
        """Asking adds to the queue's log, which must come to rest, so it asks only after it has begun a move."""
        report = self._api.call(node, "GET", f"/api/queues/%2F/{queue}/move") if queue in self._moving else None
        if report and (report.json()["state"] == "none" or report.json()["ended_at"]):
            self._moving.remove(queue)
        return queue not in self._moving

    def _change(self, node: str, method: str, path: str, body: object = None) -> bool:
        is_done = self._api.call(node, method, path, body) is not None
        if not is_done:
            self._on_event(DOUBT)
        return is_done

    def _undo(self, node: str) -> bool:
        """Asking for the purges adds to the queue's log, which must come to rest, so it asks only with cause."""
        if self._api.call(node, "POST", f"{DELETED}/{self._name}/undelete"):
            return self._undone("undelete")
        if (self._has_purged or self._is_in_doubt) and (listing := self._api.call(node, "GET", f"{self._path}/purges")):
            self._has_purged = bool(listing.json())
            for purge in listing.json():
                if self._api.call(node, "POST", f"{self._path}/unpurge", {"id": purge["id"]}):
                    return self._undone("unpurge")
        return False

    def _undone(self, how: str) -> bool:
        self._is_undone = True
        self._on_event(how)
        return True

    def _move(self, node: str, source: str, target: str) -> None:
        if self._api.ready(node, source):
            self._moving.add(source)
            self._change(node, "POST", f"/api/queues/%2F/{source}/move", {"to": target})
