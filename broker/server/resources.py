"""Measures disk and memory for the alarms, and gives back what the node can spare."""

import gc
import shutil
from asyncio import AbstractEventLoop
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NoReturn

import psutil

from leveret.broker.cluster.alarms import CLEARING_SHARE, DISK, MEMORY, Alarms, Reading
from leveret.broker.server.machine import available_memory
from leveret.broker.server.process import reusable_heap_bytes, trim_heap
from leveret.broker.server.settings import Settings
from leveret.broker.server.workers.worker import Worker
from leveret.raft.storage.file_disk import FileDisk
from leveret.raft.storage.store import DEFAULT_LIMITS, Limits, Store

# What still reaches the disk after the alarm: what a congested store has held back from the journal, what connections
# have under way, and the pages that LMDB needs in order to delete.
DISK_RESERVE_BYTES: Final = 512 << 20
DISK_RESERVE_BYTES_PER_WORKER: Final = 128 << 20  # For each store beyond the first.
DISK_RESERVE_MESSAGES: Final = 4  # Of the largest size: two under way, each stored twice for a moment.
DISK_RESERVE_SHARE_MAX: Final = 0.5  # A small volume must still be of use.

QUEUES_MAX: Final = 50_000  # By default. With more, a pass over all of them takes long enough to end a link.
QUEUES_MIN: Final = 1000
BYTES_PER_QUEUE: Final = 32 << 10  # About twice what an idle one takes, which leaves room for messages.
BYTES_PER_DEFINITION: Final = 4 << 10  # What each further worker holds of every queue.

# Of all the memory there is. What clients make the node keep for good must leave room for the budget's pools.
CEILING_SHARE_MIN: Final = 0.75
CEILING_SHARE_MAX: Final = 0.9
CEILING_TO_LIMIT_RATIO: Final = 1.25

FILL_BYTES_PER_SECOND_MAX: Final = 1 << 30  # The next look comes before this rate could reach a limit.
LOOK_BYTES_MIN: Final = 1 << 20  # It also comes once the store has taken a quarter of the margin, or this much.
LOOK_SECONDS_MIN: Final = 0.02
LOOK_SECONDS_MAX: Final = 0.5
RELIEF_SECONDS: Final = 5.0  # A full collection stalls the node, so it is not tried at every look.
TRIM_SECONDS: Final = 20.0  # Between trims of the heap: nothing shows how much of it has been freed.
GROWN_TRIM_SECONDS: Final = 5.0  # If it has grown since the last, or the node has just fallen quiet.
REUSABLE_TRIM_SECONDS: Final = 1.0  # While the interpreter's free memory is left out, as a trim measures that anew.
URGENT_TRIM_SECONDS: Final = 0.1  # If one could spare an alarm.
TRIM_GROWTH_BYTES: Final = 16 << 20  # Less does not count as growth.


class ResourceWatch:
    def __init__(
        self,
        alarms: Alarms,
        disk: FileDisk,
        store: Store,
        settings: Settings,
        loop: AbstractEventLoop,
        worker: Worker,
        on_failure: Callable[[OSError], NoReturn],
    ) -> None:
        self._on_failure = on_failure
        self._worker = worker
        self._alarms = alarms
        self._disk = disk
        self._store = store
        self._settings = settings
        self._loop = loop
        self._memory_limit = memory_limit(settings)
        self._process = psutil.Process()
        self._memory_ceiling = _memory_ceiling(self._memory_limit)
        self._memory_used = self._memory_reusable = self._trimmed_to = 0
        self._relief_at = self._trimmed_at = 0.0
        self._flushes_at_look = self._flushes_at_trim = 0
        self._look()

    def close(self) -> None:
        self._timer.cancel()

    def _look_early(self) -> None:
        self._timer.cancel()
        self._look()

    def _look(self) -> None:
        try:
            self._disk.check_in_place()
            self._disk.keep_reserve()
            reading = self._read()
            if self._is_trim_due(reading):
                reading = self._trim()
        except OSError as error:
            self._on_failure(error)
        self._flushes_at_look = self._store.flushes
        self._alarms.measured(reading)
        raised = self._alarms.local
        if raised and self._loop.time() >= self._relief_at:
            self._relief_at = self._loop.time() + RELIEF_SECONDS
            self._relieve(raised, reading)
        margin = min(reading.disk_room - reading.disk_free_limit, reading.mem_limit - reading.mem_used)
        margin //= self._worker.count  # The others may be filling it just as fast.
        self._store.when_grown(max(LOOK_BYTES_MIN, margin // 4), self._look_early)
        seconds = LOOK_SECONDS_MAX if raised else margin / FILL_BYTES_PER_SECOND_MAX
        self._timer = self._loop.call_later(min(max(seconds, LOOK_SECONDS_MIN), LOOK_SECONDS_MAX), self._look)

    def _read(self) -> Reading:
        with suppress(OSError):  # Clients may have used up all descriptors.
            memory = self._process.memory_info()
            # Pages of files, the database's among them, do not count: the system can drop those. Only Linux tells.
            self._memory_used = memory.rss - getattr(memory, "shared", 0)
        volume, settings = shutil.disk_usage(self._settings.data_dir), self._settings
        disk_limit = settings.disk_free_limit
        own, slots = self._worker.slot, self._worker.board.used
        own.memory_used, own.memory_reusable = max(0, self._memory_used - self._memory_reusable), self._memory_reusable
        own.disk_owed, own.disk_reusable = self._store.owed_bytes, self._disk.reusable_bytes()
        if disk_limit is None:
            reserve = DISK_RESERVE_BYTES + DISK_RESERVE_MESSAGES * settings.max_message_size
            reserve += DISK_RESERVE_BYTES_PER_WORKER * (self._worker.count - 1)
            disk_limit = min(reserve, int(volume.total * DISK_RESERVE_SHARE_MAX))
        free = max(0, volume.free - sum(slot.disk_owed for slot in slots))  # Blocking publishers does not stop these.
        return Reading(
            mem_used=sum(slot.memory_used for slot in slots),
            mem_limit=self._memory_limit,
            mem_reusable=sum(slot.memory_reusable for slot in slots),
            mem_ceiling=self._memory_ceiling,
            disk_free=free,
            disk_free_limit=disk_limit,
            disk_reusable=sum(slot.disk_reusable for slot in slots),
            workers=self._worker.count,
            worker_mem_used=own.memory_used,
        )

    def _is_trim_due(self, reading: Reading) -> bool:
        has_fallen_quiet = self._flushes_at_trim < self._flushes_at_look == self._store.flushes
        if reading.mem_used > reading.mem_limit and MEMORY not in self._alarms.local:
            seconds = URGENT_TRIM_SECONDS
        elif reading.mem_reusable:
            seconds = REUSABLE_TRIM_SECONDS
        elif has_fallen_quiet or reading.mem_used > self._trimmed_to + TRIM_GROWTH_BYTES:
            seconds = GROWN_TRIM_SECONDS
        else:
            seconds = TRIM_SECONDS
        return self._loop.time() - self._trimmed_at >= seconds

    def _trim(self) -> Reading:
        trim_heap()
        self._flushes_at_trim = self._store.flushes
        held = sum(slot.memory_used + slot.memory_reusable for slot in self._worker.board.used)
        is_near_limit = held > self._memory_limit * (1 - CLEARING_SHARE)
        self._memory_reusable = reusable_heap_bytes() if is_near_limit else 0
        reading = self._read()
        self._trimmed_to, self._trimmed_at = reading.mem_used, self._loop.time()
        return reading

    def _relieve(self, raised: frozenset[str], reading: Reading) -> None:
        if MEMORY in raised:
            gc.collect()
            self._trim()
        if DISK in raised:
            self._disk.give_back_space(reading.disk_free)


def memory_limit(settings: Settings) -> int:
    limit = settings.memory_limit
    return limit if isinstance(limit, int) else int(limit * available_memory())


def _memory_ceiling(limit: int) -> int:
    total = available_memory()
    ceiling = min(max(limit * CEILING_TO_LIMIT_RATIO, total * CEILING_SHARE_MIN), total * CEILING_SHARE_MAX)
    return max(limit, int(ceiling))


def queue_limit(settings: Settings, workers: int = 1) -> int:
    affordable = memory_limit(settings) // (BYTES_PER_QUEUE + BYTES_PER_DEFINITION * (workers - 1))
    return settings.max_queues or max(QUEUES_MIN, min(QUEUES_MAX, affordable))


def store_limits(settings: Settings, workers: int = 1) -> Limits:
    volume = shutil.disk_usage(settings.data_dir).total
    return DEFAULT_LIMITS.within(memory_limit(settings) // workers, volume // workers)
