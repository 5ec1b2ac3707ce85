"""The journal: one numbered sequence of operations, flushed in batches to two alternating files.

A batch is a header, its operations, and the bodies that they refer to. Its header says how many operations had been
flushed before it, which seals them: they can no longer be mistaken for a torn tail. When no batch follows, a bare
header does the same from the first page of the other file, where it outlives the loss of this one.
"""

from collections import deque
from collections.abc import Iterator
from enum import IntEnum
from struct import Struct
from typing import Final, NamedTuple

from librt.strings import BytesWriter, write_i64_le, write_u32_le, write_u64_le
from xxhash import xxh3_64
from xxhash import xxh3_64_intdigest as checksum

from leveret.raft.entry import HAS_TAIL, DamageError, Entry
from leveret.raft.parts import total_size
from leveret.raft.storage.disk import Disk, Done, FileContent, JournalWrite
from leveret.raft.storage.limits import ENTRY_OVERHEAD_BYTES
from leveret.raft.storage.records import CHECKSUM

FILES: Final = (0, 1)
SALT_BYTES: Final = 8
# Salt, operations flushed before, operations within, then the sizes and the checksums of the two sections.
BATCH: Final = Struct(f"<{SALT_BYTES}sQQQQQQ")
HEADER_BYTES: Final = BATCH.size + CHECKSUM.size
OPERATION: Final = Struct("<BQQIQ")  # Kind, slot, number, bytes of detail, bytes of body.
ROW: Final = Struct("<QqBI")  # The detail of one entry: term, time, kind, bytes of data.
ROW_BYTES: Final = ROW.size
# Follows a row whose kind has HAS_TAIL: its bytes, and how far back in the bodies it starts, or zero if it comes next.
TAIL: Final = Struct("<IQ")
TAIL_BYTES: Final = TAIL.size


class Kind(IntEnum):
    CREATE = 1  # The number is the group.
    ERASE = 2
    SET_ASIDE = 3  # The number is the group.
    VOTE = 4  # The detail is the vote.
    APPEND = 5  # The number is the first index.
    STAGE = 6  # The number is the first index.
    SNAPSHOT = 7  # The number is its index, the detail the kept ranges.
    PUT = 8  # The detail is a key and its value, the number the length of the key.


class Operation(NamedTuple):
    kind: int
    slot: int
    number: int
    detail: bytes
    body: memoryview | None  # None if it has rotted, which costs one log and not the whole store.
    bodies: memoryview  # Of the batch, up to the end of its own.

    def entries(self) -> list[Entry]:
        assert self.body is not None
        entries = []
        at, start = 0, len(self.bodies) - len(self.body)
        while at < len(self.detail):
            term, time_ms, kind, size = ROW.unpack_from(self.detail, at)
            data = bytes(self.bodies[start : start + size])
            at, start = at + ROW_BYTES, start + size
            if kind >= HAS_TAIL:
                size, back = TAIL.unpack_from(self.detail, at)
                data += bytes(self.bodies[start - back : start - back + size])
                at, start = at + TAIL_BYTES, start if back else start + size
            entries.append(Entry(term, time_ms, kind % HAS_TAIL, data))
        return entries


def _header_checksum(fields: bytes, file: int, offset: int) -> bytes:
    # Tied to its place, so that a copy of the journal inside a message is not taken for batches.
    return CHECKSUM.pack(checksum(fields, offset * len(FILES) + file))


def _joint_checksum(parts: list[bytes]) -> int:
    """As of their concatenation."""
    if len(parts) == 1:
        return checksum(parts[0])
    state = xxh3_64()
    for part in parts:
        state.update(part)
    return state.intdigest()


class Journal:
    """The writing side. Operations are *open* until `end_turn`, then *ready*, then in flight, then durable."""

    def __init__(self, disk: Disk, salt: bytes, page_bytes: int, on_written: Done) -> None:
        assert page_bytes >= HEADER_BYTES
        self._disk = disk
        self._salt = salt
        self._page_bytes = page_bytes
        self._seal_padding = bytes(page_bytes - HEADER_BYTES)
        self._on_written = on_written
        self.flushes = 0
        self.added_bytes = 0  # Of all entries so far.
        self.waiters: deque[tuple[int, Done]] = deque()
        self.restart(0)

    def restart(self, sequence: int) -> None:
        """Begins afresh, with everything up to `sequence` in the table."""
        self.sequence = self.ready = self._sent = self.durable = self.checkpointed = sequence
        self._operations = BytesWriter()
        self._bodies: list[bytes] = []
        self._body_bytes = 0
        self._tails: dict[int, int] = {}  # Of this turn: by identity, `_body_bytes` before each.
        self._ready_operations = self._ready_bodies = 0
        self._file = 0
        self._offset = self._page_bytes
        self._last_in_file = [sequence, sequence]
        self._switch_wanted = False
        self._ready_bytes = self._sent_bytes = self._durable_bytes = self.added_bytes

    @property
    def has_unsent(self) -> bool:
        return self.ready != self._sent

    @property
    def is_awaited(self) -> bool:
        """Whether somebody waits for what has not been sent."""
        return bool(self.waiters) and self.waiters[-1][0] > self._sent

    @property
    def unwritten_bytes(self) -> int:
        return self.added_bytes - self._durable_bytes

    def add(self, kind: int, slot: int, number: int = 0, detail: bytes = b"", body: bytes = b"") -> None:
        self._begin_operation(kind, slot, number, len(detail), len(body))
        self._operations.write(detail)
        if body:
            self._add_body(body)

    def add_entries(self, kind: int, slot: int, first_index: int, entries: list[Entry]) -> int:
        """Returns the memory that the entries take, if they share nothing. In the table they will not."""
        size, start, rows = 0, self._body_bytes, BytesWriter()
        for entry in entries:
            size += entry.size
            write_u64_le(rows, entry.term)
            write_i64_le(rows, entry.time_ms)
            rows.append(entry.kind + HAS_TAIL if entry.tail else entry.kind)
            write_u32_le(rows, len(entry.head))
            self._add_body(entry.head)
            if entry.tail:
                write_u32_le(rows, len(entry.tail))
                write_u64_le(rows, self._add_tail(entry.tail))
        self._begin_operation(kind, slot, first_index, len(rows), self._body_bytes - start)
        self._operations.write(rows.getvalue())
        self.added_bytes += size
        return size + len(entries) * ENTRY_OVERHEAD_BYTES

    def _add_body(self, body: bytes) -> None:
        self._bodies.append(body)
        self._body_bytes += len(body)

    def _add_tail(self, tail: bytes) -> int:
        """Says how far back it starts, if this turn has added it before. A turn is never split between batches."""
        back = self._body_bytes - self._tails.setdefault(id(tail), self._body_bytes)
        if not back:
            self._add_body(tail)
        return back

    def _begin_operation(self, kind: int, slot: int, number: int, detail_bytes: int, body_bytes: int) -> None:
        """Writes an OPERATION, with no call that is not compiled."""
        operations = self._operations
        operations.append(kind)
        write_u64_le(operations, slot)
        write_u64_le(operations, number)
        write_u32_le(operations, detail_bytes)
        write_u64_le(operations, body_bytes)
        self.sequence += 1

    def end_turn(self) -> None:
        self.ready, self._ready_bytes = self.sequence, self.added_bytes
        self._ready_operations = len(self._operations)
        self._ready_bodies = len(self._bodies)
        self._tails.clear()

    def write(self) -> int:
        """Starts writing what is ready, unless a write is under way. Returns the bytes of padding that it took.

        If that ends at once, it is for the caller to `notify`.
        """
        if self._sent != self.durable or self.ready == self._sent:
            return 0
        if self._switch_wanted:
            assert self._last_in_file[1 - self._file] <= self.checkpointed, "reused a file that recovery needs"
            self._file, self._offset, self._switch_wanted = 1 - self._file, self._page_bytes, False
        added, bodies = self._operations.getvalue(), self._bodies[: self._ready_bodies]
        operations = added[: self._ready_operations]
        self._operations = BytesWriter()
        self._operations.write(added[self._ready_operations :])
        del self._bodies[: self._ready_bodies]
        self._ready_operations = self._ready_bodies = 0

        sizes = len(operations), total_size(bodies)
        size = HEADER_BYTES + sum(sizes)
        padding = -size % self._page_bytes
        checksums = checksum(operations), _joint_checksum(bodies)
        fields = BATCH.pack(self._salt, self.durable, self.ready - self.durable, *sizes, *checksums)
        header = fields + _header_checksum(fields, self._file, self._offset)
        write = JournalWrite(self._file, self._offset, [header, operations, *bodies, bytes(padding)])
        self._offset += size + padding
        self._sent = self._last_in_file[self._file] = self.ready
        self._sent_bytes = self._ready_bytes
        if self._disk.write_journal(write, self._seal_sent, self._written):
            self._note_durable()
        return padding

    def _seal_sent(self) -> JournalWrite:
        return self.seal(self._sent)

    def seal(self, sequence: int) -> JournalWrite:
        fields = BATCH.pack(self._salt, sequence, 0, 0, 0, 0, 0)
        return JournalWrite(
            1 - self._file, 0, [fields, _header_checksum(fields, 1 - self._file, 0), self._seal_padding]
        )

    def switch_files(self) -> None:
        """Called as a checkpoint begins. The one before it has taken all that is in the other file."""
        self._switch_wanted = self._offset > self._page_bytes

    def trim(self) -> None:
        for file in FILES:
            if self._last_in_file[file] <= self.checkpointed:
                self._disk.trim_journal(file)

    def notify(self) -> None:
        waiters = self.waiters
        for _ in range(len(waiters)):  # Not those that these callbacks add.
            if not waiters or waiters[0][0] > self.durable:
                return
            waiters.popleft()[1]()

    def _written(self) -> None:
        self._note_durable()
        self._on_written()

    def _note_durable(self) -> None:
        self.durable, self._durable_bytes = self._sent, self._sent_bytes
        self.flushes += 1


class _Batch(NamedTuple):
    after: int
    last: int
    operations: memoryview
    bodies: memoryview
    operations_checksum: int
    bodies_checksum: int


def _find_batches(content: FileContent, file: int, salt: bytes) -> Iterator[_Batch]:
    view = memoryview(content)
    offset = -1
    while (offset := content.find(salt, offset + 1)) >= 0:
        fields = content[offset : offset + BATCH.size]
        start = offset + HEADER_BYTES
        if content[offset + BATCH.size : start] == _header_checksum(fields, file, offset):
            _, after, count, operations_bytes, bodies_bytes, *checksums = BATCH.unpack(fields)
            middle = start + operations_bytes
            yield _Batch(after, after + count, view[start:middle], view[middle : middle + bodies_bytes], *checksums)


def _decode(batch: _Batch, bodies_sound: bool) -> Iterator[Operation]:
    offset = body_offset = 0
    while offset < len(batch.operations):
        kind, slot, number, detail_bytes, body_bytes = OPERATION.unpack_from(batch.operations, offset)
        offset += OPERATION.size + detail_bytes
        body_offset += body_bytes
        body = batch.bodies[body_offset - body_bytes : body_offset] if bodies_sound or not body_bytes else None
        yield Operation(
            kind,
            slot,
            number,
            bytes(batch.operations[offset - detail_bytes : offset]),
            body,
            batch.bodies[:body_offset],
        )


def read_journal(contents: list[FileContent], salt: bytes, sequence: int) -> tuple[list[list[Operation]], int]:
    """The operations after `sequence`, by batch, and a number beyond every one that the files mention."""
    batches = [batch for file in FILES for batch in _find_batches(contents[file], file, salt)]
    batches.sort(key=lambda batch: (batch.after, batch.last))
    sealed = batches[-1].after if batches else 0
    operations: list[list[Operation]] = []
    for batch in batches:
        if batch.last <= sequence:
            continue
        if batch.after > sequence or checksum(batch.operations) != batch.operations_checksum:
            break
        bodies_sound = checksum(batch.bodies) == batch.bodies_checksum
        if not bodies_sound and batch.last > sealed:
            break  # Torn.
        operations.append(list(_decode(batch, bodies_sound))[sequence - batch.after :])
        sequence = batch.last
    if sequence < sealed:
        raise DamageError(f"operations {sequence + 1} to {sealed} were flushed, but the journal no longer yields them")
    return operations, max([sequence, *(batch.last for batch in batches)]) + 1
