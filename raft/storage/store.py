"""All the logs of one node. Decides what is written when; the disk does the writing.

Every write changes memory at once and joins the journal. A checkpoint freezes the changes so far, always between two
turns, and commits them to the table with the number of the last one. Recovery replays the journal from that number.
"""

from collections.abc import Callable
from typing import Final, NamedTuple

from leveret.raft.storage import records
from leveret.raft.storage.blocks import BlockCache
from leveret.raft.storage.checkpoint_delay import CheckpointDelay
from leveret.raft.storage.disk import Disk, Done, Record
from leveret.raft.storage.journal import FILES, Journal, Kind, Operation, read_journal
from leveret.raft.storage.limits import Limits
from leveret.raft.storage.log import Log, Shared
from leveret.raft.storage.records import Header, Root, State
from leveret.raft.storage.recovery import Contents, read_table, root_record

__all__ = ["DEFAULT_LIMITS", "Limits", "Log", "Store"]

DEFAULT_LIMITS: Final = Limits()
CALLS_MAX: Final = 10  # To `checkpoint`, before one is taken however busy the store is.
KEY_BYTES_MAX: Final = 510  # LMDB's limit, less the prefix.


class _Commit(NamedTuple):
    sequence: int
    size: int
    logs: list[Log]
    deletes: list[bytes]


def _nothing() -> None:
    pass


class Store:
    def __init__(self, disk: Disk, limits: Limits = DEFAULT_LIMITS) -> None:
        """Recovers. Raises DamageError if the store as a whole cannot be trusted."""
        contents = read_table(disk)
        self.logs: dict[int, Log] = {}
        self.set_aside_groups: set[int] = set()
        self.was_clean = contents.root.clean
        self.before_checkpoint: Callable[[], None] = _nothing
        self._on_growth: Done = _nothing
        self._growth_mark = 0
        self._disk = disk
        self._limits = limits
        self._salt = contents.root.salt
        self._next_slot = contents.root.next_slot
        self._inventory = contents.inventory
        self._values = contents.values
        self._changed_values: dict[str, bytes] = {}
        self._journal = Journal(disk, self._salt, limits.page_bytes, self._journal_written)
        self._shared = Shared(disk, limits, self._journal, BlockCache(disk, limits.cache_bytes))
        self._set_aside: dict[int, Log] = {}  # By slot.
        self._sweeping: dict[int, Log] = {}  # By slot, the longest waiting first.
        self._commit: _Commit | None = None
        self._commit_waiters: dict[Done, None] = {}
        self._checkpointing = False  # From `before_checkpoint` until the commit completes.
        self._checkpoint_wanted = False
        self._checkpoint_delay = CheckpointDelay(limits)
        self._under_load = False  # Since the last call to `checkpoint`, one has been started by size.
        self._calls = self._sequence_at_call = 0  # To `checkpoint`: since the last commit, and the latest.
        self._closed = False
        self._recover(contents)

    @property
    def flushes(self) -> int:
        return self._journal.flushes

    @property
    def writing(self) -> bool:
        """Whether writes are waiting for the disk."""
        return self._journal.ready != self._journal.durable

    @property
    def has_unsent(self) -> bool:
        """Whether the disk has yet to be given the writes of a turn that has ended."""
        return self._journal.has_unsent

    @property
    def pending_bytes(self) -> int:
        """About how much has yet to reach the table, the commit under way included."""
        return self._shared.changed_bytes + (self._commit.size if self._commit else 0)

    @property
    def owed_bytes(self) -> int:
        """The disk that the writes so far may yet take. After a crash, a start also stores what was shed."""
        return self.pending_bytes + self._checkpoint_delay.shed_bytes + self._journal.unwritten_bytes

    def when_grown(self, size: int, callback: Done) -> None:
        """Calls back once, before the write that brings this many more bytes. It replaces any earlier request."""
        self._on_growth, self._growth_mark = callback, self._taken_bytes + size

    @property
    def _taken_bytes(self) -> int:
        return self._journal.added_bytes + self._shared.volatile_bytes

    @property
    def congested(self) -> bool:
        """Whether so much waits for the table that journal writes are held back until a commit ends."""
        return self._commit is not None and self.pending_bytes > self._limits.congested_bytes

    def create(self, group: int, *, volatile: bool = False) -> Log:
        """A volatile log is never journaled, and is gone after a restart."""
        assert group not in self.logs, "created a log twice"
        log = self._create(self._next_slot, group, State.VOLATILE if volatile else State.SOUND)
        if not volatile:
            self._journal.add(Kind.CREATE, log.slot, group)
        return log

    def erase(self, group: int) -> None:
        if log := self.logs.get(group):
            self._retire(log, State.ERASED)
            if not log.volatile:
                self._journal.add(Kind.ERASE, log.slot)

    def set_aside(self, group: int) -> None:
        """Takes a log out of use, but keeps its bytes."""
        if log := self.logs.get(group):
            self._retire(log, State.SET_ASIDE)
            self._journal.add(Kind.SET_ASIDE, log.slot, group)

    def discard_set_aside(self, group: int) -> None:
        for log in [log for log in self._set_aside.values() if log.group == group]:
            self._retire(log, State.ERASED)
            self._journal.add(Kind.ERASE, log.slot)

    def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    def put(self, key: str, value: bytes) -> None:
        encoded = key.encode()
        assert len(encoded) <= KEY_BYTES_MAX, "the key is too long for the table"
        self._values[key] = self._changed_values[key] = value
        self._shared.changed_bytes += len(value)
        self._journal.add(Kind.PUT, 0, len(encoded), encoded + value)

    def when_durable(self, callback: Done) -> None:
        """Calls back, in order and never from here, once all journaled writes so far are flushed."""
        self._journal.waiters.append((self._journal.sequence, callback))

    def when_relieved(self, callback: Done) -> None:
        """For a congested store. Calls back once, however often it is asked, when the commit under way has ended."""
        self._commit_waiters[callback] = None

    def flush(self, only_if_awaited: bool = False) -> None:
        """Ends a turn: a crash keeps all of its writes or none. Writes made by callbacks belong to the next turn."""
        if self._closed:
            return
        if self._taken_bytes >= self._growth_mark:
            callback, self._on_growth = self._on_growth, _nothing
            callback()
        journal = self._journal
        if journal.sequence != journal.ready:
            journal.end_turn()
        if journal.has_unsent:
            if not only_if_awaited:
                self.when_durable(_nothing)
            self._write_journal()
        if self._checkpoint_wanted or self._is_due:
            self._start_checkpoint(ending_turn=True)
        if journal.waiters:
            journal.notify()

    def checkpoint(self) -> None:
        """Moves what is pending into the table. Call it regularly: it may leave that to the next `flush` or call."""
        if self._closed or self._checkpointing:
            return
        self._shared.cache.trim()
        was_under_load, self._under_load = self._under_load, False
        if not was_under_load:
            self._journal.trim()
        elif self._checkpoint_delay.is_stretched:
            return  # One by size will come, or else the next call finds the load gone.
        if not self._is_too_soon():
            self._checkpoint_wanted = True
            self._start_checkpoint(ending_turn=False)

    def _is_too_soon(self) -> bool:
        """A commit costs by the log, so while many are being written it waits for more calls."""
        is_busy, self._sequence_at_call = self._journal.sequence != self._sequence_at_call, self._journal.sequence
        self._calls += 1
        return is_busy and self._calls < min(CALLS_MAX, len(self._shared.changed) // self._limits.logs_per_call)

    def close(self, *, clean: bool = True) -> None:
        """Blocks until everything is in the table. Raises OSError if the disk has failed.

        `clean` is what the next start finds in `was_clean`.
        """
        if self._closed:
            return
        self._closed = True
        self._journal.waiters.clear()
        self._disk.wait()
        self._finish_commit()
        for log in [log for log in self.logs.values() if log.volatile]:
            self._retire(log, State.ERASED)
        self._journal.sequence += 1  # The seal then exposes a table that has lost this last commit.
        self._commit_and_wait(clean=clean)
        self._disk.write_journal(self._journal.seal(self._journal.sequence), None, _nothing)
        self._disk.wait()

    def _create(self, slot: int, group: int, state: State) -> Log:
        self._next_slot = max(self._next_slot, slot + 1)
        log = self.logs[group] = Log(self._shared, slot, group, Header(state))
        if not log.volatile:
            log.enter(state)
        return log

    def _retire(self, log: Log, state: State) -> None:
        if self.logs.get(log.group) is log:
            del self.logs[log.group]
        log.enter(state)
        self._sweeping.pop(log.slot, None)
        if state is State.SET_ASIDE:
            self._set_aside[log.slot] = log
            self.set_aside_groups.add(log.group)
            return
        if self._set_aside.pop(log.slot, None) and all(log.group != other.group for other in self._set_aside.values()):
            self.set_aside_groups.remove(log.group)
        if log.header_key() not in self._inventory:
            del self._shared.changed[log.slot]  # The table never heard of it.

    def _write_journal(self) -> None:
        if self._journal.is_awaited and not self.congested:
            self._shared.changed_bytes += self._journal.write()  # Padding fills the journal too.

    def _journal_written(self) -> None:
        if not self._closed:
            self._write_journal()
            self._journal.notify()

    @property
    def _is_due(self) -> bool:
        return self._shared.changed_bytes >= self._checkpoint_delay.due_bytes

    def _start_checkpoint(self, *, ending_turn: bool) -> None:
        journal = self._journal
        if self._checkpointing or journal.sequence != journal.ready:
            return
        self._under_load |= self._is_due
        self._checkpointing = True
        try:
            self.before_checkpoint()
        finally:
            self._checkpointing = False
        if journal.sequence != journal.ready:
            if not ending_turn:
                return
            journal.end_turn()
            self._write_journal()
        if not self._checkpoint_wanted and self._make_room():
            return
        self._checkpoint_wanted = False
        journal_is_ahead = journal.sequence != journal.checkpointed
        if self._shared.changed or self._sweeping or journal_is_ahead:
            journal.switch_files()
            self._freeze(self._committed, clean=False)
        else:
            self._shared.changed_bytes = 0

    def _make_room(self) -> bool:
        """Says whether the commit can wait. Where much has been freed already, the rest is likely to follow."""
        shared = self._shared
        shed_bytes = sum(log.shed() for log in shared.changed.values())
        shared.changed_bytes -= shed_bytes
        return self._checkpoint_delay.may_wait(shed_bytes, shared.changed_bytes)

    def _freeze(self, done: Done, *, clean: bool) -> None:
        self._checkpointing, self._calls = True, 0
        logs, self._shared.changed = self._shared.changed, {}
        size, self._shared.changed_bytes = self._shared.changed_bytes, 0
        deletes: list[bytes] = []
        puts: list[Record] = []
        with self._disk.reader() as reader:
            for log in logs.values():
                log.freeze(reader, deletes, puts)
                if log.sweeping:
                    self._sweeping[log.slot] = log
            steps = self._limits.garbage_keys + len(puts) + len(logs)  # Garbage must go faster than it can come.
            while steps and self._sweeping:
                log = self._sweeping.pop(next(iter(self._sweeping)))
                steps = log.sweep(reader, steps, deletes)
                logs[log.slot] = log
                if log.sweeping:
                    self._sweeping[log.slot] = log
            for log in logs.values():
                log.freeze_snapshot(reader, deletes, puts)
        self._add_headers_and_values(list(logs.values()), deletes, puts)
        sequence = self._journal.sequence
        digests = self._inventory.keys_digest, self._inventory.values_digest
        puts.append(root_record(Root(self._salt, sequence, self._next_slot, clean, *digests)))
        self._commit = _Commit(sequence, size, list(logs.values()), deletes)
        self._checkpoint_delay.committing(deletes, puts)
        self._disk.commit(deletes, puts, done)

    def _add_headers_and_values(self, logs: list[Log], deletes: list[bytes], puts: list[Record]) -> None:
        listed = [
            records.record(records.VALUE_PREFIX + key.encode(), value) for key, value in self._changed_values.items()
        ]
        self._changed_values = {}
        for log in logs:
            if log.state is State.ERASED and not log.sweeping:
                deletes.append(log.header_key())
                self._inventory.remove(log.header_key())
            else:
                listed.append(log.header_record())
        for key, _, value in listed:
            self._inventory.add(key, value())
        puts += listed

    def _committed(self) -> None:
        if not self._closed:
            self._finish_commit()
            self._write_journal()
            if self._is_due:
                self._start_checkpoint(ending_turn=False)
            waiters, self._commit_waiters = self._commit_waiters, {}
            for callback in waiters:
                callback()
            self._journal.notify()

    def _finish_commit(self) -> None:
        if self._commit:
            for log in self._commit.logs:
                log.thaw()
            self._shared.cache.forget(self._commit.deletes)
            self._journal.checkpointed = self._commit.sequence
            self._commit, self._checkpointing = None, False

    def _commit_and_wait(self, *, clean: bool) -> None:
        self._freeze(_nothing, clean=clean)
        self._disk.wait()
        self._finish_commit()

    def _recover(self, contents: Contents) -> None:
        by_slot: dict[int, Log] = {}
        for slot, group, header, vote in contents.logs:
            log = by_slot[slot] = Log(self._shared, slot, group, header, vote)
            if log.state is State.SOUND:
                self.logs[group] = log
            elif log.state is State.SET_ASIDE:
                self._set_aside[slot] = log
                self.set_aside_groups.add(group)
            if log.sweeping:
                self._sweeping[slot] = log
        for slot, group in contents.damaged:
            by_slot[slot] = Log(self._shared, slot, group, Header(State.SET_ASIDE))
            self._retire(by_slot[slot], State.SET_ASIDE)

        if self.was_clean:
            self._disk.prepare_journal()  # It holds nothing that the table lacks.
        files = [self._disk.read_journal(file) for file in FILES]
        replayed = contents.root.sequence
        batches, sequence = read_journal(files, self._salt, replayed)
        for batch in batches:
            if self._shared.changed_bytes >= self._limits.checkpoint_bytes:  # A long journal would not fit in memory.
                self._journal.restart(replayed)
                self._commit_and_wait(clean=False)
            for operation in batch:
                self._replay(operation, by_slot)
            replayed += len(batch)
        for log in by_slot.values():
            if log.state is State.VOLATILE:
                self._retire(log, State.ERASED)
        # Committing under a number beyond all in the journal makes every batch there stale, a torn one included.
        self._journal.restart(sequence)
        self._commit_and_wait(clean=False)

    def _replay(self, operation: Operation, by_slot: dict[int, Log]) -> None:
        kind, slot, number, detail, body, _ = operation
        if kind == Kind.PUT:
            self.put(detail[:number].decode(), detail[number:])
            return
        if slot not in by_slot:
            assert kind in (Kind.CREATE, Kind.SET_ASIDE), "only a volatile log is set aside without being created"
            by_slot[slot] = self._create(slot, number, State.SOUND)
        log = by_slot[slot]
        if kind == Kind.ERASE:
            self._retire(log, State.ERASED)
        elif kind == Kind.SET_ASIDE or body is None:
            self._retire(log, State.SET_ASIDE)
        elif log.state is State.SET_ASIDE:
            return
        elif kind == Kind.VOTE:
            log.save_vote(detail)
        elif kind == Kind.APPEND:
            log.append(number, operation.entries())
        elif kind == Kind.STAGE:
            log.stage(number, operation.entries())
        elif kind == Kind.SNAPSHOT:
            log.save_snapshot(bytes(body), number, records.unpack_ranges(detail), journaled=False)
