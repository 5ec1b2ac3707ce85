"""The state machine of a stream: a log that only retention trims.

Offsets are dense within a segment. A copy of another broker's stream has that one's gaps between its segments.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Sequence
from typing import Final, NamedTuple

from leveret.broker.queues.machine import BatchMachine
from leveret.broker.queues.reader_groups import ReaderGroups
from leveret.broker.queues.run import Run
from leveret.broker.queues.stored import NEVER, STRETCH_ENTRIES_MAX, ChunkedBatch, StoredBatch
from leveret.broker.schema.queue_pb2 import Command, Position, Reply, Seek
from leveret.broker.schema.queue_state_pb2 import QueueState, StreamState
from leveret.broker.schema.undo_pb2 import Remains
from leveret.raft.ranges import IndexRange

# A segment is the unit of retention, and the most that a seek scans. It costs 32 bytes of memory.
SEGMENT_ENTRIES_MAX = 1024
SEGMENT_BYTES_MAX: Final = 2 << 20
SEGMENTS_PER_RETENTION: Final = 16  # Under a small limit segments are smaller, so that it is kept closely.
NAMES_MAX: Final = 10_000  # Of readers, and of publishers. They are part of every snapshot.


class Cursor(NamedTuple):
    """An entry, and the offset that its first message has, or would have."""

    index: int  # type: ignore[assignment]
    offset: int


class StreamMachine(BatchMachine):
    next_offset: int
    stored_positions: dict[bytes, int]
    _skip_to: int  # It takes effect with the next message, so that the stream never ends in a gap.
    sequences: dict[bytes, int]  # By a publisher's name, its highest id. The longest silent comes first.
    groups: ReaderGroups
    _last_batch_count: int
    _partial: dict[int, Sequence[int]]  # By index, the messages of entries that were not taken whole.

    @property
    def first_offset(self) -> int:
        return self._offsets[0] if self._offsets else self.next_offset

    @property
    def last_batch_offset(self) -> int:
        return self.next_offset - (self._last_batch_count or 1)

    @property
    def size(self) -> int:
        """Of the entries that are retained: properties count, so that messages without bodies do too."""
        return self._next_position - self._positions[0] if self._positions else 0

    # Appending

    def _enqueue(self, batch: StoredBatch) -> Sequence[int]:
        if self.deleted and isinstance(batch, ChunkedBatch):
            self._take(batch, ())
            return range(batch.count)
        return super()._enqueue(batch)

    def _offer(self, batch: StoredBatch, offsets: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        if isinstance(batch, ChunkedBatch):
            offered = offsets if isinstance(offsets, range) else set(offsets)
            repeats: set[int] = set()
            for numbering in batch.header.chunks.numberings:
                self._follow_ids(numbering.publisher, numbering.runs[:], offered, repeats)
            if repeats:
                offsets = [offset for offset in offsets if offset not in repeats]
        return super()._offer(batch, offsets)

    def _follow_ids(self, publisher: bytes, runs: list[int], offered: Container[int], repeats: set[int]) -> None:
        """Adds to `repeats` the messages whose ids are no higher than one before."""
        highest = self.sequences.get(publisher, -1)
        for at in range(0, len(runs), 4):
            first, count, first_id, step = runs[at : at + 4]
            if first_id <= highest:
                repeats.update(range(first, first + (min(count, highest - first_id + 1) if step else count)))
            while count and first + count - 1 not in offered:  # What was refused will come again.
                count -= 1
            if count:
                highest = max(highest, first_id + step * (count - 1))
        if highest >= 0:
            self._set_sequence(publisher, highest)

    def _set_sequence(self, publisher: bytes, highest: int) -> None:
        self.sequences.pop(publisher, None)
        self.sequences[publisher] = highest
        if len(self.sequences) > NAMES_MAX:
            del self.sequences[next(iter(self.sequences))]

    def _take(self, batch: StoredBatch, offsets: Sequence[int]) -> None:
        if offsets:
            if not self._indexes or self._segment_is_full(batch.time_ms) or self._skip_to > self.next_offset:
                self.next_offset, self._skip_to = max(self.next_offset, self._skip_to), 0
                self._indexes.append(self.index)
                self._offsets.append(self.next_offset)
                self._positions.append(self._next_position)
                self._last_times_ms.append(self._last_times_ms[-1] if self._last_times_ms else 0)
                self._segment_began_ms = batch.time_ms
            self.next_offset += len(offsets)
            self._last_batch_count = len(offsets) if self.level >= 2 else 0
            self.enqueued += len(offsets)
            self._next_position += batch.stored_bytes
            self._last_times_ms[-1] = max(self._last_times_ms[-1], batch.time_ms)  # Sorted, even if a clock goes back.
        if len(offsets) < batch.count and self._indexes and self.index - self._indexes[-1] < SEGMENT_ENTRIES_MAX:
            self._partial[self.index] = offsets

    def _restore(self, batch: StoredBatch) -> bool:
        section = batch.header.restored.stream
        if section.offset < self.next_offset or (self.next_offset and not batch.header.restored.section):
            return False
        for named in section.positions:
            self._set_position(named.name, max(named.value, self.stored_positions.get(named.name, 0)))
        for named in section.sequences:
            self._set_sequence(named.name, named.value)
        self._skip(section.offset)
        offsets: Sequence[int] = range(batch.count)
        self._take(batch, sorted({*offsets} - {*section.omitted}) if section.omitted else offsets)
        return True

    def _skip(self, offset: int) -> None:
        if self._indexes:
            self._skip_to = offset
        else:
            self.next_offset = max(self.next_offset, offset)

    def _segment_is_full(self, time_ms: int) -> bool:
        settings, most_bytes = self.settings, SEGMENT_BYTES_MAX
        if settings.HasField("max_length_bytes"):
            most_bytes = min(most_bytes, settings.max_length_bytes // SEGMENTS_PER_RETENTION)
        age_ms = time_ms - self._segment_began_ms
        return (
            self.index - self._indexes[-1] >= SEGMENT_ENTRIES_MAX
            or self._next_position - self._positions[-1] >= most_bytes
            or self.next_offset - self._offsets[-1] >= 16 * SEGMENT_ENTRIES_MAX
            or (settings.HasField("max_age_ms") and age_ms * SEGMENTS_PER_RETENTION > settings.max_age_ms)
        )

    def _end(self, batch: StoredBatch) -> None:
        settings, stale = self.settings, 0
        if settings.HasField("max_age_ms"):
            stale = bisect_right(self._last_times_ms, self.now_ms - settings.max_age_ms)
        if settings.HasField("max_length_bytes"):  # The newest segment stays, however large.
            over = bisect_left(self._positions, self._next_position - settings.max_length_bytes)
            stale = max(stale, min(over, len(self._positions) - 1))
        if stale > 0 and not self.is_frozen:
            for column in (self._indexes, self._offsets, self._positions, self._last_times_ms):
                del column[:stale]
            kept_from = self._indexes[0] if self._indexes else NEVER
            self._partial = {index: offsets for index, offsets in self._partial.items() if index >= kept_from}

    # Reading

    def offset_near(self, time_ms: int) -> int:
        """Every earlier message came before that time. The first that did not is at most a segment further on."""
        segment = bisect_left(self._last_times_ms, time_ms)
        return self._offsets[segment] if segment < len(self._offsets) else self.next_offset

    def stretch(self, offset: int, reached: Cursor | None) -> tuple[Cursor, int]:
        """The entries to scan next for a retained offset, given how far the last scan got: a start and a stop index."""
        if offset >= self.next_offset:
            return Cursor(self.index + 1, self.next_offset), self.index + 1
        segment = bisect_right(self._offsets, offset) - 1
        if reached and segment + 1 < len(self._indexes) and reached.index >= self._stop_index(segment):
            segment += 1  # The offset lies in a gap.
        start = Cursor(self._indexes[segment], self._offsets[segment])
        if reached and reached.index > start.index:
            start = reached
        return start, min(start.index + STRETCH_ENTRIES_MAX, self._stop_index(segment))

    def _stop_index(self, segment: int) -> int:
        """Entries from there to the next segment hold no messages, and are let go."""
        following = self._indexes[segment + 1] if segment + 1 < len(self._indexes) else self.index + 1
        return min(following, self._indexes[segment] + SEGMENT_ENTRIES_MAX)

    def scan(self, start: Cursor, stop_index: int) -> Iterator[tuple[Cursor, StoredBatch, Sequence[int]]]:
        """Each entry of a stretch that has messages, and which of them are in the stream."""
        offset = start.offset
        for index in range(start.index, stop_index):
            batch = self.batch_cache[index]
            if taken := self._partial.get(index, range(batch.count)):
                yield Cursor(index, offset), batch, taken
                offset += len(taken)

    def _seek(self, seek: Seek) -> int:
        if seek.name in self.stored_positions:
            return self.stored_positions[seek.name]
        match seek.WhichOneof("start"):
            case "first":
                offset = 0
            case "last":
                offset = self.next_offset - 1
            case "last_batch":
                offset = self.last_batch_offset
            case "offset":
                offset = seek.offset
            case _:
                offset = self.next_offset
        return max(self.first_offset, min(offset, self.next_offset))

    def _perform_own(self, node: str, kind: str, command: Command) -> Reply:
        reply = Reply(messages=self.next_offset - self.first_offset, index=self.index)
        if kind == "seek":
            name, reply.position = command.seek.name, self._seek(command.seek)
            if name:
                reply.refusal = self._set_position(name, reply.position)
        elif kind == "set_position":
            reply.refusal = self._set_position(command.set_position.name, command.set_position.offset)
        elif kind == "query_position":
            reply.position = self.stored_positions.get(command.query_position, 0)
        elif kind == "set_sequence":
            self._set_sequence(command.set_sequence.name, command.set_sequence.offset)
        elif kind == "query_sequence":
            reply.position = self.sequences.get(command.query_sequence, 0)
        elif kind == "join_group":
            reply.refusal = self.groups.join(node, command.join_group)
        elif kind == "leave_group":
            self.groups.leave([(node, command.leave_group)])
        elif kind == "step_down":
            self.groups.step_down((node, command.step_down))
        elif kind == "store_position":
            name, offset = command.store_position.name, command.store_position.offset
            if name in self.stored_positions:
                self.stored_positions[name] = max(offset, self.stored_positions[name])
        elif kind == "forget_position" and self.stored_positions.pop(command.forget_position, None) is None:
            reply.refusal = Reply.NO_SUCH_NAME
        elif kind == "skip_to":
            self._skip(command.skip_to)
        elif kind == "delete":
            self.deleted, self.deleted_by = True, (command.delete.actor, reply.messages)
        return reply

    def _set_position(self, name: bytes, position: int) -> Reply.Refusal:
        if name not in self.stored_positions and len(self.stored_positions) >= NAMES_MAX:
            return Reply.TOO_MANY_NAMES
        self.stored_positions[name] = position
        return Reply.NONE

    def _evict(self, node: str) -> None:
        self.groups.leave([key for key in self.groups.by_member if key[0] == node])

    def _contents(self) -> Remains:
        """Its offsets are worth keeping even if retention has taken every message."""
        is_empty = not (self.next_offset or self.stored_positions)
        count = self.next_offset - self.first_offset
        return Remains(messages=count, bytes=self.size, is_empty=is_empty, next_offset=self.next_offset)

    # Snapshots

    def _own_deadline_ms(self) -> int:
        ages = self.settings.HasField("max_age_ms") and self._indexes and not self.is_frozen
        return self._last_times_ms[0] + self.settings.max_age_ms if ages else NEVER

    def _own_pinned_bytes(self) -> int:
        return self.size

    def _own_pinned(self) -> Iterator[IndexRange]:
        return ((index, self._stop_index(segment) - 1) for segment, index in enumerate(self._indexes))

    def _save(self, state: QueueState) -> None:
        stream = StreamState(
            indexes=self._indexes,
            offsets=self._offsets,
            last_times_ms=self._last_times_ms,
            positions=self._positions,
            next_offset=self.next_offset,
            skip_to=self._skip_to,
            next_position=self._next_position,
            segment_began_ms=self._segment_began_ms,
            partial=[Run(index, offsets).encode() for index, offsets in self._partial.items()],
            stored_positions=[Position(name=name, offset=offset) for name, offset in self.stored_positions.items()],
            sequences=[Position(name=name, offset=highest) for name, highest in self.sequences.items()],
            last_batch_count=self._last_batch_count,
            groups=[group.encode() for group in self.groups.by_name.values()],
        )
        state.stream.CopyFrom(stream)

    def _load(self, state: QueueState) -> None:
        super()._load(state)
        stream = state.stream
        self._indexes = array("Q", stream.indexes)
        self._offsets = array("Q", stream.offsets)
        self._last_times_ms = array("Q", stream.last_times_ms)
        self._positions = array("Q", stream.positions)  # Bytes ever taken before each segment.
        self.next_offset = stream.next_offset
        self._skip_to = stream.skip_to
        self._next_position = stream.next_position
        self._segment_began_ms = stream.segment_began_ms
        self._partial = {saved.index: Run.decode(saved).offsets for saved in stream.partial}
        self.stored_positions = {position.name: position.offset for position in stream.stored_positions}
        self.sequences = {sequence.name: sequence.offset for sequence in stream.sequences}
        self._last_batch_count = stream.last_batch_count
        self.groups = ReaderGroups(stream.groups)
