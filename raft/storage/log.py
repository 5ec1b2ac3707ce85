"""One group's log: the active delta, over the one frozen for a commit, over the table."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final

from xxhash import xxh3_64_intdigest as checksum

from leveret.raft.entry import DamageError, Entry
from leveret.raft.ranges import IndexRange
from leveret.raft.storage import records
from leveret.raft.storage.blocks import BlockCache
from leveret.raft.storage.delta import NO_CUT, Delta
from leveret.raft.storage.disk import Disk, Done, Reader, Record
from leveret.raft.storage.journal import Journal, Kind
from leveret.raft.storage.limits import ENTRY_OVERHEAD_BYTES, Limits, memory_of
from leveret.raft.storage.records import Header, Snapshot, State
from leveret.raft.storage.sweep import Sweep

NO_TAIL: Final = -1
APPEND: Final = Kind.APPEND.value  # Looking up a member of an enum is slow.


@dataclass(slots=True)
class Shared:
    """What the logs of one store have in common."""

    disk: Disk
    limits: Limits
    journal: Journal
    cache: BlockCache
    changed: dict[int, "Log"] = field(default_factory=dict)  # By slot, since the last freeze.
    changed_bytes: int = 0
    volatile_bytes: int = 0  # Of all entries so far that skipped the journal.


class Log:
    __slots__ = (
        "_active",
        "_frozen",
        "_header",
        "_recent_block",
        "_shared",
        "_snapshot_index",
        "_staged_end",
        "_sweep",
        "_tail",
        "_tail_end",
        "_tail_first",
        "group",
        "last_index",
        "slot",
        "state",
        "sweeping",
        "volatile",
        "vote",
    )

    def __init__(self, shared: Shared, slot: int, group: int, header: Header, vote: bytes = b"") -> None:
        self.slot = slot  # Names this incarnation of the group in the table. Never reused.
        self.group = group
        self.state = State(header.state)
        self.volatile = self.state is State.VOLATILE
        self.sweeping = header.sweeping  # Freed records may be left in the table.
        self.last_index = header.last_index
        self.vote = vote
        self._shared = shared
        self._header = header  # As of the last freeze.
        self._staged_end = header.staged_end
        self._snapshot_index = header.snapshot_index
        self._active: Delta | None = None
        self._frozen: Delta | None = None
        self._sweep: Sweep | None = None
        self._recent_block = b""
        # The active delta's last run, which an append at `_tail_end` extends with no further checks.
        self._tail: list[Entry] = []
        self._tail_first = self._tail_end = NO_TAIL

    def save_vote(self, vote: bytes) -> None:
        self._change(len(vote))
        self.vote = vote
        if not self.volatile:
            self._shared.journal.add(Kind.VOTE, self.slot, detail=vote)

    def append(self, first_index: int, entries: list[Entry]) -> None:
        """Replaces everything from `first_index` on, staged entries included."""
        if first_index != self._tail_end:
            assert self._snapshot_index < first_index <= self.last_index + 1, "an append left a gap or cut a snapshot"
            self._tail = self._begin_run(first_index)
            self._tail_first = first_index
            self._staged_end = 0
        self._tail.extend(entries)
        self._tail_end = end = first_index + len(entries)
        self.last_index = end - 1
        self._record_entries(APPEND, first_index, entries)

    def stage(self, first_index: int, entries: list[Entry]) -> None:
        """Stores entries beyond `last_index`, for a snapshot that is about to be installed."""
        assert first_index > self.last_index, "staged over the log"
        if entries:
            self._begin_run(first_index).extend(entries)
            self._staged_end = first_index + len(entries) - 1
            self._close_tail()
            self._record_entries(Kind.STAGE, first_index, entries)

    def save_snapshot(self, snapshot: bytes, index: int, keep: list[IndexRange], *, journaled: bool) -> None:
        """Frees the entries up to `index` outside `keep`. Unless journaled, it is durable with the next checkpoint."""
        self._change(len(snapshot)).snapshot = Snapshot(snapshot, index, list(keep))
        self._snapshot_index = index
        if index > self.last_index:
            self.last_index = index
            self._close_tail()
            journaled = True  # Later appends could not be replayed without it.
        if journaled and not self.volatile:
            self._shared.journal.add(Kind.SNAPSHOT, self.slot, index, records.pack_ranges(keep), snapshot)

    def load_snapshot(self) -> bytes:
        for delta in (self._active, self._frozen):
            if delta and delta.snapshot:
                return delta.snapshot.data
        if not self._header.snapshot_bytes:
            return b""
        with self._shared.disk.reader() as reader:
            return self._read_snapshot(reader)[: self._header.snapshot_bytes]

    def entry(self, index: int) -> Entry:
        if self._tail_first <= index < self._tail_end:
            return self._tail[index - self._tail_first]
        entry = self._in_memory(index)
        if entry is None and not self._is_cut(index):
            self._recent_block = self._shared.cache.load(self.slot, index)
            entry = self._shared.cache.peek(self._recent_block, index)
        if entry is None:
            raise DamageError(f"entry {index} of group {self.group} is missing")
        return entry

    def entries(self, first: int, last: int, max_bytes: int) -> list[Entry]:
        """From `first` towards `last`, while their data fits in `max_bytes`, but at least one."""
        entries = [self.entry(first)]
        max_bytes -= entries[0].size
        for index in range(first + 1, last + 1):
            if max_bytes < 0:
                break
            entry = self.entry(index)
            max_bytes -= entry.size
            if max_bytes >= 0:
                entries.append(entry)
        return entries

    def is_recent(self, index: int) -> bool:
        """Whether this entry and all later ones are in memory."""
        return any(delta and (delta.find(index) or index >= delta.cut) for delta in (self._active, self._frozen))

    def warm(self, index: int, done: Done) -> None:
        """Fetches some megabytes from `index` on into the page cache, on a thread, and then calls `done`."""
        self._shared.disk.warm(records.block_key(self.slot, index), records.snapshot_prefix(self.slot), done)

    # The rest is for the store.

    def enter(self, state: State) -> None:
        """Takes a state, which the next checkpoint records."""
        self.state = state
        self.sweeping = state is State.ERASED
        self._sweep = None
        self._close_tail()
        if state is State.ERASED:
            self._active = None
        self._shared.changed[self.slot] = self

    def shed(self) -> int:
        """Lets go of the entries that were written and freed since the last freeze. Returns the memory gained."""
        if not (self._active and self._active.snapshot):
            return 0
        self._close_tail()
        return self._active.shed()

    def freeze(self, reader: Reader, deletes: list[bytes], puts: list[Record]) -> None:
        """Adds the active delta's entries to a commit."""
        delta = self._frozen = self._active
        self._active = None
        self._close_tail()
        if delta is None:
            return
        block_bytes = self._shared.limits.block_bytes
        if delta.cut != NO_CUT:
            puts += records.pack_blocks(self.slot, self._cut_table(reader, delta.cut, deletes), block_bytes)
        puts += records.pack_blocks(self.slot, delta.kept(), block_bytes)
        if delta.snapshot and self.state is not State.SET_ASIDE:
            self.sweeping = True
            if self._sweep:
                self._sweep.renew(delta.snapshot.last_index, delta.snapshot.keep)
            else:
                self._sweep = Sweep(self.slot, delta.snapshot.last_index, delta.snapshot.keep)

    def sweep(self, reader: Reader, steps: int, deletes: list[bytes]) -> int:
        """Adds freed records to a commit. Returns the steps left over."""
        self._sweep = self._sweep or self._resume_sweep(reader)
        steps = self._sweep.advance(reader, steps, deletes)
        if self._sweep.finished:
            self._sweep, self.sweeping = None, False
        return steps

    def freeze_snapshot(self, reader: Reader, deletes: list[bytes], puts: list[Record]) -> None:
        """Comes after the sweep, since the kept ranges are stored only if that is unfinished."""
        if not (self._frozen and self._frozen.snapshot):
            return
        snapshot = self._frozen.snapshot
        keep = records.pack_ranges(snapshot.keep) if self.sweeping else b""
        stored = snapshot.data + keep
        prefix = records.snapshot_prefix(self.slot)
        chunks = list(records.chunks(prefix, stored, self._shared.limits.block_bytes))
        puts += chunks
        if self._header.snapshot_bytes + self._header.keep_bytes > len(stored):
            deletes += records.keys_from(reader, prefix + records.CHUNK.pack(len(chunks)), prefix)
        self._header = self._header._replace(
            snapshot_bytes=len(snapshot.data), keep_bytes=len(keep), snapshot_checksum=checksum(stored)
        )

    def header_key(self) -> bytes:
        return records.HEADER_KEY.pack(records.HEADER_PREFIX, self.slot, self.group)

    def header_record(self) -> Record:
        header = self._header._replace(
            state=self.state,
            sweeping=self.sweeping,
            last_index=self.last_index,
            staged_end=self._staged_end,
            snapshot_index=self._snapshot_index,
        )
        return records.record(self.header_key(), records.HEADER.pack(*header), self.vote)

    def thaw(self) -> None:
        """The table now holds the frozen delta."""
        self._frozen = None

    def _change(self, size: int) -> Delta:
        assert self.state < State.SET_ASIDE, "wrote to a log that was erased or set aside"
        self._shared.changed_bytes += size + ENTRY_OVERHEAD_BYTES
        if self._active is None:
            self._active = Delta()
            self._shared.changed[self.slot] = self
        return self._active

    def _begin_run(self, first: int) -> list[Entry]:
        delta = self._change(0)
        if first <= max(self.last_index, self._staged_end):
            delta.cut = min(delta.cut, first)
        return delta.begin_run(first)

    def _close_tail(self) -> None:
        self._tail = []
        self._tail_first = self._tail_end = NO_TAIL

    def _record_entries(self, kind: int, first_index: int, entries: list[Entry]) -> None:
        shared = self._shared
        if self.volatile:
            size = memory_of(entries)
            shared.changed_bytes += size
            shared.volatile_bytes += size
        else:
            shared.changed_bytes += shared.journal.add_entries(kind, self.slot, first_index, entries)

    def _in_memory(self, index: int) -> Entry | None:
        for delta in (self._active, self._frozen):
            if delta and ((entry := delta.find(index)) or index >= delta.cut):
                return entry
        return self._shared.cache.peek(self._recent_block, index)

    def _is_cut(self, index: int) -> bool:
        return any(delta and index >= delta.cut for delta in (self._active, self._frozen))

    def _cut_table(self, reader: Reader, cut: int, deletes: list[bytes]) -> list[tuple[int, Entry]]:
        """Deletes the blocks that reach `cut`, and returns the entries before it that they held."""
        keys = list(records.keys_from(reader, records.block_key(self.slot, cut), records.blocks_prefix(self.slot)))
        deletes += keys
        if keys and records.block_span(keys[0])[0] < cut:
            with suppress(DamageError):  # Reading those entries goes on raising it, since they are now missing.
                block = records.read_block(reader, keys[0][: records.BLOCK_KEY_BYTES])
                return [(index, entry) for index, entry in block.items() if index < cut]
        return []

    def _read_snapshot(self, reader: Reader) -> bytes:
        size = self._header.snapshot_bytes + self._header.keep_bytes
        stored = b"".join(records.read_chunks(reader, records.snapshot_prefix(self.slot), size))
        if checksum(stored) != self._header.snapshot_checksum:
            raise DamageError(f"the snapshot of group {self.group} is not the one last saved")
        return stored

    def _resume_sweep(self, reader: Reader) -> Sweep:
        if self.state is State.ERASED:
            return Sweep(self.slot, None, [])
        try:
            keep = records.unpack_ranges(self._read_snapshot(reader)[self._header.snapshot_bytes :])
        except DamageError:  # Free nothing; `load_snapshot` reports it.
            return Sweep(self.slot, 0, [])
        return Sweep(self.slot, self._snapshot_index, keep)
