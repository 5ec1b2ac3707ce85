"""Turns the state that a backup holds into sections, a bounded step at a time. Messages keep their bytes."""

from abc import ABC, abstractmethod
from typing import Final, NamedTuple

from leveret.broker.message.batch import MessageBatch
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.run import Run
from leveret.broker.queues.stored import NEVER, StoredBatch
from leveret.broker.queues.stream import Cursor, StreamMachine
from leveret.broker.queues.walks import STEP_BYTES_MAX, QueueWalk
from leveret.broker.schema.backup_pb2 import Restored, RestoredStream
from leveret.broker.schema.browsing_pb2 import Listed
from leveret.broker.schema.queue_pb2 import Batch
from leveret.broker.schema.queue_state_pb2 import ALIVE, MOVED
from leveret.raft.parts import pack

SECTION_BYTES = 256 << 10  # Each is restored as one entry, and one message should pin little else.
SECTION_MESSAGES_MAX: Final = 4096


class Section(NamedTuple):
    data: bytes
    messages: int
    cursor: tuple[int, int]  # From where the next is made.


class Copier(ABC):
    """The same cursor gives the same messages on every replica, so any can go on for another."""

    def __init__(self, cursor: tuple[int, int]) -> None:
        self.cursor = cursor
        self.is_over = False

    @abstractmethod
    def next_index(self) -> int:
        """The entry at which the next step begins to read. Fetch it from the disk first."""

    @abstractmethod
    def step(self) -> list[Section]: ...


class SectionBuilder:
    def __init__(self) -> None:
        self.header = Batch()
        self.messages = MessageBatch()

    @property
    def is_full(self) -> bool:
        return self.messages.size >= SECTION_BYTES or self.messages.count >= SECTION_MESSAGES_MAX

    def add_ttls(self, deadlines_ms: list[int], now_ms: int) -> None:
        """For the messages that are added next: what was left of their own times to live."""
        ttls = self.header.ttls_ms
        ttls.extend([0] * (self.messages.count - len(ttls)))
        ttls.extend([0 if each >= NEVER else max(0, each - now_ms) + 1 for each in deadlines_ms])

    def seal(self, cursor: tuple[int, int]) -> Section:
        header, count = self.header, self.messages.count
        for column in (header.priorities, header.ttls_ms):
            if column:
                column.extend([0] * (count - len(column)))
        if header.hidden_keys:
            header.hidden_keys.extend([b""] * (count - len(header.hidden_keys)))
        return Section(pack([self.header.SerializeToString(), *self.messages.parts]), self.messages.count, cursor)


class QueueCopier(Copier):
    def __init__(self, machine: QueueMachine, cursor: tuple[int, int]) -> None:
        super().__init__(cursor)
        self._machine = machine

    def next_index(self) -> int:
        return self.cursor[0]

    def step(self) -> list[Section]:
        walk, sections, builder = QueueWalk(self._machine, self.cursor), list[Section](), self._builder()
        for index, batch, held in walk.entries():
            self._add(builder, index, batch, held)
            if builder.is_full:
                sections.append(builder.seal((index + 1, 0)))
                builder = self._builder()
        self.cursor, self.is_over = walk.place, walk.is_over
        if builder.messages.count:
            sections.append(builder.seal((self._machine.index + 1, 0) if walk.is_over else walk.place))
        return sections

    def _builder(self) -> SectionBuilder:
        builder = SectionBuilder()
        builder.header.restored.queue.SetInParent()
        if self._machine.settings.HasField("delays_for_exchange"):  # Their clock does not stop for a backup.
            builder.header.restored.time_ms = self._machine.now_ms
        return builder

    def _add(
        self, builder: SectionBuilder, index: int, batch: StoredBatch, held: list[tuple[Run, Listed.State, int]]
    ) -> None:
        offsets = sorted({offset for run, _, _ in held for offset in run.offsets})
        if not offsets:
            return
        header, source, before = builder.header, batch.header, builder.messages.count
        if source.priorities:
            priorities = source.priorities[:]
            header.priorities.extend([0] * (before - len(header.priorities)) + [priorities[at] for at in offsets])
        if source.hidden_keys:
            keys = source.hidden_keys[:]
            header.hidden_keys.extend([b""] * (before - len(header.hidden_keys)) + [keys[at] for at in offsets])
        if source.ttls_ms:
            builder.add_ttls(batch.deadlines_of(offsets, None), self._machine.now_ms)
        places: dict[int, int] | None = None
        for run, state, due_ms in held:
            reason, acquired = ALIVE if run.reason == MOVED else run.reason, run.acquired + (state == Listed.UNACKED)
            if acquired or due_ms or reason:
                if places is None:
                    places = {offset: before + place for place, offset in enumerate(offsets)}
                # A dead letter may wait for several targets.
                if own := [places.pop(offset) for offset in run.offsets if offset in places]:
                    groups = header.restored.queue.groups
                    groups.add(offsets=own, acquired=acquired, failed=run.failed, due_ms=due_ms, reason=reason)
        builder.messages.extend(self._machine.messages(index, offsets))


class StreamCopier(Copier):
    """A section is an entry as it is, with its time. The first has the readers' positions and no messages."""

    def __init__(self, machine: StreamMachine, cursor: tuple[int, int]) -> None:
        super().__init__(cursor)
        self._machine = machine

    def _stretch(self) -> tuple[Cursor, int]:
        index, offset = self.cursor
        return self._machine.stretch(max(offset, self._machine.first_offset), Cursor(index, offset))

    def next_index(self) -> int:
        return self._stretch()[0].index

    def step(self) -> list[Section]:
        sections, size = [self._opening()] if self.cursor == (0, 0) else [], 0
        start, stop_index = self._stretch()
        offset = start.offset
        for at, batch, taken in self._machine.scan(start, stop_index):
            if size >= STEP_BYTES_MAX:
                stop_index = at.index
                break
            header = Batch(restored=Restored(time_ms=batch.time_ms, stream=RestoredStream(offset=at.offset)))
            if len(taken) < batch.count:
                header.restored.stream.omitted.extend(sorted({*range(batch.count)} - {*taken}))
            if batch.header.HasField("chunks"):
                header.chunks.CopyFrom(batch.header.chunks)
                header.chunks.ClearField("numberings")
            offset, size = at.offset + len(taken), size + batch.stored_bytes
            sections.append(Section(batch.with_header(header.SerializeToString()), len(taken), (at.index + 1, offset)))
        self.cursor, self.is_over = (stop_index, offset), offset >= self._machine.next_offset
        return sections

    def _opening(self) -> Section:
        machine, builder = self._machine, SectionBuilder()
        stream = builder.header.restored.stream
        stream.offset = machine.first_offset
        for name, position in machine.stored_positions.items():
            stream.positions.add(name=name, value=position)
        for name, highest in machine.sequences.items():
            stream.sequences.add(name=name, value=highest)
        self.cursor = 1, machine.first_offset
        return builder.seal(self.cursor)
