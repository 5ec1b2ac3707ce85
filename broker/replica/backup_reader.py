"""Reads what a backup holds of a queue, from whichever node has a replica of it. It needs no leader."""

import asyncio
import struct
from asyncio import TimerHandle
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from leveret.broker.backup.file_format import Kind, Position, head_for
from leveret.broker.catalog.state import State
from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import Rpc
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.queues.copying import Copier, QueueCopier, StreamCopier
from leveret.broker.queues.machine import BatchMachine
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.replica.browser import fetched
from leveret.broker.replica.local_replica import LocalReplica
from leveret.broker.topics.copying import TopicCopier
from leveret.broker.topics.machine import TopicMachine
from leveret.raft.entry import DamageError

TOPIC: Final = "backup"
PAGE_BYTES = 2 << 20  # Give or take a step.
PAGE_STEPS_MAX: Final = 16
ANSWER_SECONDS: Final = 30
PATIENCE_SECONDS: Final = 30  # For a replica to restart, or to catch up.
RETRY_SECONDS: Final = 0.1
OPEN_SECONDS: Final = 10  # So long a held state stays decoded after a page was read from it.

_POSITION: Final = struct.Struct("<IQQQ")
_REQUEST: Final = struct.Struct("<QQ")


class Page(NamedTuple):
    frames: Sequence[bytes]  # Heads and payloads.
    following: Position  # In the next queue, if these end their own.


def _encode(position: Position) -> bytes:
    return _POSITION.pack(position.queue, position.section, *position.cursor)


def _decode(data: bytes) -> Position:
    queue, section, index, offset = _POSITION.unpack(data)
    return Position(queue, section, (index, offset))


class BackupReader:
    def __init__(self, messenger: Messenger, rpc: Rpc, catalog: State, replicas: Mapping[int, LocalReplica]) -> None:
        self._messenger = messenger
        self._rpc = rpc
        self._catalog = catalog
        self._replicas = replicas
        self._opened: dict[tuple[int, int], tuple[LocalReplica, BatchMachine, Copier, TimerHandle]] = {}
        rpc.handlers[TOPIC] = lambda parts: messenger.loop.create_task(self._answer(parts))

    async def page(self, backup: int, queue_id: int, position: Position) -> Page:
        loop, own = self._messenger.loop, self._messenger.name
        question, give_up_at = [_REQUEST.pack(backup, queue_id), _encode(position)], loop.time() + PATIENCE_SECONDS
        while queue := self._catalog.placed_queue(queue_id):
            for node in sorted(queue.layout.involved, key=lambda node: node != own):
                if parts := await self._rpc.ask(node, TOPIC, question, ANSWER_SECONDS):
                    return Page(parts[1:], _decode(parts[0]))
            if loop.time() > give_up_at:
                cause = "its nodes are down, or the backup stood still for too long"
                raise BrokerError(ErrorKind.UNAVAILABLE, f"no node has the backup of {queue.subject}: {cause}")
            await asyncio.sleep(RETRY_SECONDS)
        why = b"it was deleted while the backup was taken"
        return Page([head_for(Kind.QUEUE_END, why, backup, position), why], Position(position.queue + 1))

    async def _answer(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        """Empty if this node has no such hold."""
        (backup, queue_id), position = _REQUEST.unpack(parts[0]), _decode(parts[1])
        replica = self._replicas.get(queue_id)
        if replica is None or not _holds(replica, backup):
            return ()
        machine, copier = self._open(replica, backup, position.cursor)
        frames, section, size = list[bytes](), position.section, 0
        for _ in range(PAGE_STEPS_MAX):
            await fetched(self._messenger, replica, copier.next_index())
            if not _holds(replica, backup):
                return ()
            try:
                sections = copier.step()
            except DamageError as damage:
                self._messenger.host.repair(queue_id, damage)
                return ()
            finally:
                machine.batch_cache.clear()
            for data, messages, cursor in sections:
                frames += (
                    head_for(Kind.SECTION, data, backup, Position(position.queue, section, cursor), messages),
                    data,
                )
                section, size = section + 1, size + len(data)
            if copier.is_over:
                end = head_for(Kind.QUEUE_END, b"", backup, Position(position.queue, section))
                return [_encode(Position(position.queue + 1)), *frames, end]
            if size >= PAGE_BYTES:
                break
        self._keep_open(replica, backup, machine, copier)
        return [_encode(Position(position.queue, section, copier.cursor)), *frames]

    def _open(self, replica: LocalReplica, backup: int, cursor: tuple[int, int]) -> tuple[BatchMachine, Copier]:
        if opened := self._opened.pop((replica.group.id, backup), None):
            opened[3].cancel()
            if opened[0] is replica:
                opened[2].cursor = cursor
                return opened[1], opened[2]
        machine = type(replica.machine)(replica.group.log.entry)
        machine.restore(replica.machine.backups.holds[backup].state)
        if isinstance(machine, QueueMachine):
            return machine, QueueCopier(machine, cursor)
        if isinstance(machine, StreamMachine):
            return machine, StreamCopier(machine, cursor)
        assert isinstance(machine, TopicMachine)
        return machine, TopicCopier(machine, cursor)

    def _keep_open(self, replica: LocalReplica, backup: int, machine: BatchMachine, copier: Copier) -> None:
        key = replica.group.id, backup
        timer = self._messenger.loop.call_later(OPEN_SECONDS, self._opened.pop, key, None)
        self._opened[key] = replica, machine, copier, timer


def _holds(replica: LocalReplica, backup: int) -> bool:
    hold = replica.machine.backups.holds.get(backup)
    return replica.group.is_open and hold is not None and hold.held_until_ms > 0
