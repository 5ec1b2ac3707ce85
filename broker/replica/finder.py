"""Looking for messages by their ids, in a queue or a stream that this node leads."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final, NamedTuple
from uuid import UUID

from leveret.broker.internode.futures import resolve
from leveret.broker.message.properties import identifier_of
from leveret.broker.queues.departures import offsets_named
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.stored import STRETCH_ENTRIES_MAX, ChunkedBatch
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.queues.walks import STEP_BYTES_MAX, Met, QueueWalk, StreamWalk, Walk
from leveret.broker.replica.local_replica import LocalReplica
from leveret.raft.entry import DamageError
from leveret.raft.ranges import merged

FOUND_MAX: Final = 20  # In one queue.
STEP_SECONDS: Final = 0.005

_UUID: Final = re.compile(rb"urn:uuid:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Found(NamedTuple):
    met: Met
    is_purged: bool = False


class Finder:
    """It compares raw bytes, and opens only the entries that have an id somewhere in them."""

    def __init__(self, replica: LocalReplica, ids: Sequence[bytes]) -> None:
        self.found: dict[tuple[int, int], Found] = {}
        self._replica = replica
        self._machine = replica.machine
        self._ids = ids
        # The stream protocol's messages are stored only as they came, with a UUID or a number in binary.
        uuids = [UUID(each.decode()).bytes for each in ids if _UUID.fullmatch(each)]
        self._needles, self._is_number = [*ids, *uuids], ids[0].isdigit()

    async def search(self, start: int, deadline: float) -> int | None:
        """From that entry on, until a time of `time.monotonic`. Returns where to go on, unless it is done."""
        group, pause_at = self._replica.group, 0.0
        entries = read_bytes = 0
        for first, last in merged(self._machine.pinned()):
            for index in range(max(first, start), last + 1):
                if entries >= STRETCH_ENTRIES_MAX or read_bytes >= STEP_BYTES_MAX or time.monotonic() > pause_at:
                    await self._fetched(index)
                    if time.monotonic() > deadline or not group.is_open:
                        return index
                    entries, read_bytes, pause_at = 0, 0, time.monotonic() + STEP_SECONDS
                entries, read_bytes = entries + 1, read_bytes + self._examine(index)
                if len(self.found) >= FOUND_MAX:
                    return None
        return None

    async def _fetched(self, index: int) -> None:
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._replica.group.log.warm(index, partial(resolve, future, None))
        await future

    def _examine(self, index: int) -> int:
        try:
            data = self._replica.group.log.entry(index).data
            if self._may_have(index, data) and offsets_named(self._machine.batch_cache[index], self._ids):
                for found in self._held_in(index):
                    met = found.met
                    if len(self.found) < FOUND_MAX and identifier_of(met.batch.properties_of(met.offset)) in self._ids:
                        self.found.setdefault(met.place, found)
            return len(data)
        except DamageError:  # Its messages have left since the search began. Real damage is the scrub's to find.
            return 0
        finally:
            self._machine.batch_cache.clear()

    def _may_have(self, index: int, data: bytes) -> bool:
        if any(each in data for each in self._needles):
            return True
        if not isinstance(self._machine, StreamMachine):
            return False
        batch = self._machine.batch_cache[index]
        is_packed = any(row.unpacked_bytes != row.size for row in batch.header.chunks.rows)
        return isinstance(batch, ChunkedBatch) and (self._is_number or is_packed)

    def _held_in(self, index: int) -> Iterator[Found]:
        machine = self._machine
        if isinstance(machine, QueueMachine):
            yield from map(Found, _whole(QueueWalk(machine, (index, 0), index + 1)))
            batch = machine.batch_cache[index]
            for run in machine.purges.runs_at(index, machine.batch_cache):
                yield from (Found(Met((index, offset), batch, offset, run=run), True) for offset in run.offsets)
        elif isinstance(machine, StreamMachine):
            time_ms = machine.batch_cache[index].time_ms
            for met in _whole(StreamWalk(machine, 0, time_ms)):
                if met.batch.time_ms > time_ms:
                    return
                yield Found(met)


def _whole(walk: Walk) -> Iterator[Met]:
    while not walk.is_over:
        yield from walk.step()
