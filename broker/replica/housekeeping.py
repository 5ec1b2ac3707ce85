"""The entries with which a leader keeps its machine's state small."""

from typing import Final

from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import LocalReplica
from leveret.broker.schema.queue_pb2 import Command, Sources

PAGES_UNDER_WAY_MAX: Final = 8
SOURCES_UNCHECKED_MAX = 64  # So many may be remembered though they have been deleted.
SOURCE_SILENCE_MS = 60_000  # By then nothing that a deleted queue sent is still on its way.


def needs_housekeeping(replica: LocalReplica) -> bool:
    machine = replica.machine
    return bool(machine.pages.to_store) or (len(machine.repeats.origins) > SOURCES_UNCHECKED_MAX and machine.level >= 2)


class Housekeeper:
    """Lives for one term of office."""

    def __init__(self, replica: LocalReplica, catalog: CatalogReplica) -> None:
        self._replica = replica
        self._catalog = catalog
        self._proposed_index = 0
        self._checked_ms = 0

    def advance(self) -> None:
        replica, machine = self._replica, self._replica.machine
        if machine.index < self._proposed_index:
            return
        commands = [Command(store_page=request) for request in machine.pages.requests(PAGES_UNDER_WAY_MAX)]
        if machine.level >= 2 and machine.now_ms > self._checked_ms + SOURCE_SILENCE_MS and self._catalog.is_current:
            self._checked_ms, placed = machine.now_ms, self._catalog.machine.placed_queue
            silent_since_ms = machine.now_ms - SOURCE_SILENCE_MS
            origins = machine.repeats.origins.items()
            if gone := [source for source, each in origins if each.used_ms < silent_since_ms and not placed(source)]:
                commands.append(Command(forget_sources=Sources(ids=gone)))
        for command in commands:
            replica.propose(command)
            self._proposed_index = replica.group.raft_log.last_index
