"""Holding many queues still for a backup, while their clients go on. Permissions are the caller's to check.

A message that was forwarded from a queue not yet held to one already held would be in neither. So all queues first
pause their forwarding, then each holds its state, and then all go on. Only what was under way may be in both.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from leveret.broker.catalog.model import Queue
from leveret.broker.client.subscription import refusal_error
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema.backup_pb2 import BackupStep
from leveret.broker.schema.queue_pb2 import Command, Reply
from leveret.broker.schema.undo_pb2 import Remains

LEASE_MS: Final = 600_000
ANSWER_SECONDS: Final = 6.0  # Several elections' worth.
PAUSE_MS: Final = 20_000  # If nobody ends it.
PAUSE_MS_PER_QUEUE: Final = 3
QUEUES_AT_ONCE: Final = 512


async def hold_queues(node: Node, backup: int, queues: Sequence[Queue]) -> tuple[dict[Queue, Remains], list[Queue]]:
    """Gives what each holds, but for the empty and the deleted; and the silent. Renew or release next."""
    pause = BackupStep(backup=backup, kind=BackupStep.PAUSE, lease_ms=PAUSE_MS + PAUSE_MS_PER_QUEUE * len(queues))
    paused = await _ask_each(node, queues, pause)
    replies = await _ask_each(node, list(paused), BackupStep(backup=backup, kind=BackupStep.HOLD, lease_ms=LEASE_MS))
    silent = [queue for queue in queues if queue not in replies and queue.id in node.catalog.queues_by_id]
    return {queue: reply.remains for queue, reply in replies.items() if not reply.remains.is_empty}, silent


async def _ask_each(node: Node, queues: Sequence[Queue], step: BackupStep) -> dict[Queue, Reply]:
    replies, command, turns = dict[Queue, Reply](), Command(backup=step), asyncio.Semaphore(QUEUES_AT_ONCE)

    async def ask(queue: Queue) -> None:
        async with turns:
            with suppress(BrokerError, TimeoutError):
                if queue.id in node.catalog.queues_by_id:
                    async with asyncio.timeout(ANSWER_SECONDS):
                        replies[queue] = await node.queue_clients.of(queue).ask(command)

    await asyncio.gather(*map(ask, queues))
    for queue, reply in replies.items():
        if reply.refusal and queue.id in node.catalog.queues_by_id:
            raise refusal_error(reply, node.queue_clients.of(queue))
    return {queue: replies[queue] for queue in queues if queue in replies and not replies[queue].refusal}


def step_led_queues(node: Node, backup: int, kind: BackupStep.Kind) -> None:
    """Renews or releases a backup in the queues that this node leads. In any that it misses, the backup lapses."""
    for replica in list(node.replica_manager.replicas.values()):
        if replica.group.leadership and backup in replica.machine.backups.holds:
            replica.propose(Command(backup=BackupStep(backup=backup, kind=kind, lease_ms=LEASE_MS)))
