"""Gives the messages of a queue that was given up to the queue that took its name, once its data is back."""

import logging
from collections.abc import Mapping
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import LocalReplica, QueueReplica
from leveret.broker.schema.queue_pb2 import Command, Evict, Move

logger = logging.getLogger(__name__)

RETRY_MS: Final = 5000  # For what a full queue has refused.


class Returns:
    def __init__(self, catalog: CatalogReplica, replicas: Mapping[int, LocalReplica]) -> None:
        self._catalog = catalog
        self._replicas = replicas
        self._begun: set[int] = set()
        self._emptied: set[int] = set()

    def tick(self, now_ms: int) -> None:
        for queue in list(self._catalog.machine.given_up.values()) if self._catalog.is_current else ():
            replica = self._replicas.get(queue.id)
            if isinstance(replica, QueueReplica) and replica.is_leading and queue.id not in self._emptied:
                replica.group.touch()
                if replica.group.applied == replica.group.raft_log.last_index:
                    self._step(queue, replica, now_ms)

    def _step(self, queue: Queue, replica: QueueReplica, now_ms: int) -> None:
        machine, move = replica.queue_machine, replica.queue_machine.moves.move
        if queue.id not in self._begun:
            self._begun.add(queue.id)
            logger.warning("The data of %a is back. Returning its %d messages", queue.subject, machine.movable_count)
        if consuming := sorted({node for node, _ in machine.consumers.by_key}):
            replica.propose(*[Command(evict=Evict(node=node, session=machine.sessions[node].id)) for node in consuming])
        elif not (machine.movable_count or machine.waiting_count or machine.is_sending):
            self._emptied.add(queue.id)
            self._catalog.submit(changes.delete_queue(queue.id))
        elif machine.movable_count and not queue.hidden:  # Delayed messages leave by themselves, when they are due.
            has_ended = not (machine.moves.is_searching or move.under_way)
            if has_ended and not (move.stayed and now_ms < move.ended_ms + RETRY_MS):
                successor = self._catalog.machine.vhosts[queue.vhost].queues[queue.name]
                replica.propose(Command(begin_move=Move(target=successor.id, to=successor.name)))
