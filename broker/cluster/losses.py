"""Finds the durable queues that no node has a replica of, so that they do not refuse their clients for ever.

Such a queue starts again empty. Deleting it would take its bindings too, and what was then published through them would
be confirmed and dropped. Its node may merely be on the wrong directory, so the cluster takes its messages back if they
turn up. One whose data is damaged, or could not be taken back, is only reported.
"""

import logging
from collections.abc import Sequence
from enum import IntEnum
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.keys import STREAM, TOPIC_LOG
from leveret.broker.catalog.model import Queue
from leveret.broker.internode.futures import Background
from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import Rpc
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.schema.catalog_pb2 import Change

logger = logging.getLogger(__name__)

TOPIC: Final = "holdings"
ANSWER_SECONDS: Final = 2.0  # Nodes answer at about the same moment, or not at all.


class Holding(IntEnum):
    """What one node has of a queue. The greatest of all nodes' holdings decides."""

    NOTHING = 0
    DAMAGED = 1
    UNSURE = 2  # It has not heard of the queue, and may yet found it.
    REPLICA = 3


class Losses:
    def __init__(self, messenger: Messenger, rpc: Rpc, catalog: CatalogReplica, background: Background) -> None:
        self._messenger = messenger
        self._rpc = rpc
        self._catalog = catalog
        self._background = background
        self._is_due = self._is_surveying = False
        self._suspected: set[int] = set()  # A survey can miss a replica that is moving, so it takes two in a row.
        self._reported: set[int] = set()
        self._damaged_voters: set[int] = set()
        rpc.handlers[TOPIC] = self._answer

    def survey_soon(self) -> None:
        self._is_due = True

    def tick(self) -> None:
        """A node that is down may hold any queue, so a survey waits until each is back or has been removed."""
        nodes, damaged_voters = self._catalog.machine.nodes, set(self._messenger.host.replica_set.damaged_voters)
        self._is_due |= damaged_voters != self._damaged_voters
        self._damaged_voters = damaged_voters
        if (
            self._is_due
            and not self._is_surveying
            and self._catalog.is_current
            and all(map(self._messenger.reaches, nodes))
        ):
            self._is_due, self._is_surveying = False, True
            self._background.start(self._survey())

    async def _survey(self) -> None:
        catalog = self._catalog.machine
        nodes = dict(catalog.nodes)
        queues = [q for q in catalog.queues_by_id.values() if q.durable and self._holding(q.id) != Holding.REPLICA]
        asked, question = list(nodes) if queues else [], b" ".join(b"%d" % queue.id for queue in queues)
        answers = await self._rpc.ask_all(asked, TOPIC, question, ANSWER_SECONDS)
        suspected, self._suspected, self._is_surveying = self._suspected, set(), False
        if len(answers) < len(asked) or catalog.nodes != nodes:
            self._is_due = True
            return
        for place, queue in enumerate(queues):
            best, node = max((answer[place], node) for node, answer in answers.items())
            if best == Holding.UNSURE:
                self._is_due = True
            elif best < Holding.UNSURE and queue.id not in suspected:
                self._suspected.add(queue.id)
                self._is_due = True
            elif best < Holding.UNSURE:
                self._suspected.add(queue.id)
                self._act(queue, damaged_on=node if best == Holding.DAMAGED else None)

    def _act(self, queue: Queue, damaged_on: str | None) -> None:
        subject, nodes = printable(queue.subject), " or ".join(queue.layout.involved)
        if damaged_on:
            self._report(
                queue,
                f"No sound replica is left of {subject}, so it refuses clients. Its damaged data stays on {damaged_on} "
                "until you delete the queue, which frees its name",
            )
        elif not nodes:  # They were removed, and their directories can never join again.
            self._renew(
                changes.renew_queue(queue.id),
                f"The messages of {subject} are lost, as no node has a replica of it. It starts again empty, with its "
                "bindings",
            )
        elif queue.type not in (STREAM, TOPIC_LOG) and self._catalog.machine.level >= 2:
            self._renew(
                changes.give_up_queue(queue.id),
                f"The messages of {subject} are not in the data directory that {nodes} has now. It goes on without "
                "them, and they return to it if the earlier directory does",
            )
        else:
            self._report(
                queue,
                f"The messages of {subject} are not in the data directory that {nodes} has now, so it refuses clients. "
                "It waits for the earlier directory, or until you delete it",
            )

    def _report(self, queue: Queue, line: str) -> None:
        if queue.id not in self._reported:
            self._reported.add(queue.id)
            logger.error("%s", line)

    def _renew(self, change: Change, line: str) -> None:
        async def renew() -> None:
            if await self._catalog.submit(change) is True:
                logger.error("%s", line)

        self._background.start(renew())

    def _answer(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        return [bytes(self._holding(int(queue_id)) for queue_id in bytes(parts[0]).split())]

    def _holding(self, queue_id: int) -> Holding:
        store = self._messenger.host.store
        if queue_id in self._messenger.host.replica_set.damaged_voters:
            return Holding.DAMAGED
        if (log := store.logs.get(queue_id)) and log.last_index:
            return Holding.REPLICA
        if queue_id not in self._catalog.machine.queues_by_id:
            return Holding.UNSURE
        return Holding.DAMAGED if queue_id in store.set_aside_groups else Holding.NOTHING


def printable(text: str) -> str:
    """A queue's name may hold what a terminal would obey."""
    return text if text.isprintable() else repr(text)
