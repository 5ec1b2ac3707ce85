"""What queues and streams share: each queue client's batches are applied once and in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from leveret.broker.queues.backups import Backups
from leveret.broker.queues.departures import Departure
from leveret.broker.queues.outcome import Outcome
from leveret.broker.queues.pages import Pages
from leveret.broker.queues.preamble import Preamble
from leveret.broker.queues.repeats import Repeats, forwarded_offsets
from leveret.broker.queues.stored import BatchCache, StoredBatch
from leveret.broker.schema.backup_pb2 import BackupStep
from leveret.broker.schema.history_pb2 import Actor, Fate
from leveret.broker.schema.queue_pb2 import Command, Reply
from leveret.broker.schema.queue_state_pb2 import QueueState, SessionState
from leveret.broker.schema.settings_pb2 import Settings
from leveret.broker.schema.sharing import shared
from leveret.broker.schema.undo_pb2 import Remains
from leveret.raft.entry import TERM_START, WITH_FOLLOWERS, Entry
from leveret.raft.levels import FIRST_LEVEL, UnsupportedError, check_supported
from leveret.raft.ranges import IndexRange


@dataclass(slots=True)
class Session:
    id: int
    sequence: int = 0
    outcomes: list[Outcome] = field(default_factory=list)  # Kept until the queue client has seen them.

    def encode(self, node: str) -> SessionState:
        outcomes = [outcome.encode() for outcome in self.outcomes]
        return SessionState(node=node, id=self.id, sequence=self.sequence, outcomes=outcomes)

    @staticmethod
    def decode(saved: SessionState) -> "Session":
        return Session(saved.id, saved.sequence, list(map(Outcome.decode, saved.outcomes)))


class BatchMachine(ABC):
    settings: Settings
    settings_version: int
    level: int  # The feature level, which comes with the settings.
    sessions: dict[str, Session]
    index: int  # Of the last entry applied,
    now_ms: int  # and its time.
    deleted: bool  # The queue has been deleted, though the catalog may not know yet.
    enqueued: int
    pages: Pages
    repeats: Repeats
    backups: Backups

    def __init__(self, read: Callable[[int], Entry]) -> None:
        self.batch_cache = BatchCache(read)
        self._read = read
        # For the leader to act on and clear; not state. The nodes to answer, and whether they wait for a flush.
        self.to_answer: dict[str, bool] = {}
        self.forgotten: dict[str, int] = {}  # The same. By node, a session with answers that a restore took back.
        self.departures: list[Departure] = []  # For every replica to read and clear; not state.
        self.deleted_by: tuple[Actor, int] | None = None  # The same. Who asked, and how many messages were ready.
        self._load(QueueState())

    def apply(self, index: int, entry: Entry) -> None:
        batch = self.batch_cache.put(index, entry)
        preamble = batch.preamble
        self.index = index
        self.now_ms = entry.time_ms
        if self.repeats.keys.count:
            self.repeats.keys.forget(self.settings, self.now_ms)
        if self.backups.deadline_ms <= self.now_ms:
            self.backups.lapse(self.now_ms)
        node, session = preamble.node, None
        evicted: Sequence[int] = ()
        if node:
            session = self._admit(node, preamble)
            if session is None:
                self._take(batch, ())
                self._end(batch)
                return
            if preamble.settles:
                evicted = self._settle(node, preamble.settles)
        elif entry.kind == TERM_START:
            self._term_began(alone=entry.data != WITH_FOLLOWERS)
        refused: Sequence[int] = ()
        if batch.is_restored:
            self._take_section(batch)
        elif batch.count:
            refused = self._enqueue(batch)
        replies = () if batch.is_plain else [self._perform(node, command) for command in batch.header.commands[:]]
        if session and (refused or replies or evicted):
            session.outcomes.append(Outcome(session.sequence, refused, replies, evicted))
        self._end(batch)

    def _admit(self, node: str, preamble: Preamble) -> Session | None:
        """The queue client's session, unless the batch is a repeat or follows a gap."""
        session, sequence = self.sessions.get(node), preamble.sequence
        if session is None or preamble.session != session.id:
            if session and preamble.session < session.id:
                return None
            if sequence != 1:
                self._note_gap(node, preamble, 0)
                return None
            self._evict(node)
            session = self.sessions[node] = Session(preamble.session)
        if sequence > session.sequence + 1:
            self._note_gap(node, preamble, session.sequence)
            return None
        self.to_answer[node] = preamble.wants_flush or self.to_answer.get(node, False)
        if sequence <= session.sequence:
            return None
        session.sequence = sequence
        if session.outcomes:
            session.outcomes = [outcome for outcome in session.outcomes if outcome.sequence > preamble.answered]
        return session

    def _note_gap(self, node: str, preamble: Preamble, sequence: int) -> None:
        """The queue client fills a gap by itself, unless it has had the answers to what is missing."""
        if preamble.answered > sequence:
            self.forgotten[node] = preamble.session

    def _enqueue(self, batch: StoredBatch) -> Sequence[int]:
        """Returns the offsets that are refused. A repeat shares the fate of its first copy, and is not stored."""
        header = batch.header
        offered: Sequence[int] = range(batch.count)
        # One that is frozen takes publishes, as they may come from a node that knows of its undeleting.
        if self.deleted and (header.forwarded or not self.is_frozen):
            self._take(batch, ())
            return forwarded_offsets(header)  # Their sources can keep them.
        if batch.is_plain or not (header.forwarded or header.deduplication_keys):
            return self._offer(batch, offered)[1]
        firsts = self.repeats.first_copies(header, batch.count, self.settings, self.now_ms)
        if firsts != list(offered):
            offered = [offset for offset in offered if firsts[offset] == offset]
        refused_again = self.repeats.refused_before(header)
        if excess := self.repeats.without_room(header, offered, self.settings):
            offered = sorted({*offered} - {*excess})
        taken, refused = self._offer(batch, offered)
        refused = [*refused, *excess]
        if refused:
            refused_firsts = set(refused)
            refused_again.update(offset for offset, first in enumerate(firsts) if first in refused_firsts)
        if excess and not header.forwarded:
            self.departure(Fate.REFUSED).add(self.index, excess)
        if header.deduplication_keys and len(taken) + len(refused_again) < batch.count:
            keys = header.deduplication_keys[:]
            if repeats := [
                at for at, first in enumerate(firsts) if first != at and keys[at] and at not in refused_again
            ]:
                self.departure(Fate.DUPLICATE).add(self.index, repeats)
        self.repeats.remember(header, taken, refused_again, self.settings, self.now_ms)
        return sorted(refused_again)

    def departure(self, kind: int, to: str | None = None) -> Departure:
        """For the messages to which the present entry does that."""
        for place in range(len(self.departures) - 1, -1, -1):
            departure = self.departures[place]
            if departure.entry != self.index:
                break
            if departure.kind == kind and departure.to == to:
                return departure
        self.departures.append(Departure(kind, self.index, self.now_ms, to))
        return self.departures[-1]

    def _offer(self, batch: StoredBatch, offsets: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        """Returns those taken and those refused."""
        self._take(batch, offsets)
        return offsets, ()

    def _take_section(self, batch: StoredBatch) -> None:
        """Only the next of its backup. Neither a length limit nor deduplication turns its messages away."""
        restored = batch.header.restored
        is_next = restored.section == self.backups.restored.get(restored.backup, 0)
        if is_next and not self.deleted and self._restore(batch):
            self.backups.note_restored(restored.backup, restored.section + 1)
        else:
            self._take(batch, ())

    def _step_backup(self, step: BackupStep) -> Reply:
        backups, backup, until_ms = self.backups, step.backup, self.now_ms + step.lease_ms
        if step.kind == BackupStep.RENEW:
            backups.renew(backup, until_ms)
        elif step.kind == BackupStep.RELEASE:
            backups.release(backup)
        elif step.kind == BackupStep.PAUSE:
            if not backups.has_room_for(backup):
                return Reply(refusal=Reply.TOO_MANY_BACKUPS)
            backups.pause(backup, until_ms)
        elif backup not in backups.holds:
            return Reply(refusal=Reply.PAUSE_LAPSED)
        else:
            return Reply(remains=self._hold(backup, until_ms))
        return Reply()

    def _hold(self, backup: int, until_ms: int) -> Remains:
        contents = self._contents()
        contents.is_empty |= self.deleted
        if contents.is_empty:
            self.backups.release(backup)
        else:
            pinned = chain(self._own_pinned(), self.pages.pinned())
            self.backups.hold(backup, until_ms, self._state().SerializeToString(), pinned, contents.bytes)
        return contents

    def _perform(self, node: str, command: Command) -> Reply:
        kind = command.WhichOneof("kind") or ""
        if kind == "configure":
            if command.configure.version > self.settings_version:
                settings = shared(command.configure.settings)
                check_supported(settings.level)
                self.settings_version = command.configure.version
                if settings.level > self.level:
                    self.level = settings.level
                    self.repeats.leave_level_1(self.settings)
                if settings.revivals > self.settings.revivals:
                    for each in list(self.sessions):
                        self._evict(each)
                    self.deleted = False
                    self.departures.append(Departure(Fate.UNDONE, self.settings.revivals, self.now_ms, "deleted"))
                self.deleted |= settings.is_deleted
                self._configure(settings)
                self.repeats.keys.forget(settings, self.now_ms)
        elif kind == "forget_sources":
            for source in command.forget_sources.ids:
                self.repeats.origins.pop(source, None)
        elif kind == "backup":
            return self._step_backup(command.backup)
        elif kind == "store_page":
            self.pages.stored(command.store_page.id, self.index)
        elif not kind and command.ByteSize():
            raise UnsupportedError(f"a command in entry {self.index}")
        elif kind == "evict":
            session = self.sessions.get(command.evict.node)
            if session and session.id == command.evict.session:
                self._evict(command.evict.node)
                if command.evict.for_good:
                    del self.sessions[command.evict.node]
        elif self.deleted and kind != "forwarding":  # It is deleted only once its dead letters have left.
            return Reply(refusal=Reply.GONE, remains=self.remains())
        elif kind == "report_restore":
            return Reply(position=self.backups.restored.get(command.report_restore, 0), remains=self._contents())
        elif kind == "forget_restore":
            self.backups.restored.pop(command.forget_restore, None)
            return Reply(remains=self._contents())
        elif kind == "delete":
            reply = self._perform_own(node, kind, command)
            if self.deleted and (remains := self.remains()):
                reply.remains.CopyFrom(remains)
            return reply
        else:
            return self._perform_own(node, kind, command)
        return Reply()

    def _configure(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def is_frozen(self) -> bool:
        """It is deleted, and may be undeleted. Until then it lets go of no message that was not leaving already."""
        return self.deleted and self.settings.undo_ms > 0

    def remains(self) -> Remains | None:
        """For the catalog, once it is deleted."""
        if not (self.settings.undo_ms or self.settings.revivals):
            return None
        remains = self._contents()
        remains.revivals = self.settings.revivals
        remains.is_empty &= not self.backups.pinned_bytes
        return remains

    @abstractmethod
    def _contents(self) -> Remains: ...

    def snapshot(self) -> bytes:
        state = self._state()
        self.repeats.save(state)
        self.backups.save(state)
        return state.SerializeToString()

    def _state(self) -> QueueState:
        """As much as it takes to read the messages."""
        state = QueueState(
            settings=self.settings,
            settings_version=self.settings_version,
            now_ms=self.now_ms,
            index=self.index,
            deleted=self.deleted,
            enqueued=self.enqueued,
            sessions=[session.encode(node) for node, session in self.sessions.items()],
        )
        self.pages.save(state)
        self._save(state)
        return state

    def restore(self, state: bytes) -> None:
        self._load(QueueState.FromString(state))

    def _load(self, state: QueueState) -> None:
        check_supported(state.settings.level)
        self.level = state.settings.level or FIRST_LEVEL
        self.settings = shared(state.settings)
        self.settings_version = state.settings_version
        self.now_ms = state.now_ms
        self.index = state.index
        self.deleted = state.deleted
        self.enqueued = state.enqueued
        self.sessions = {saved.node: Session.decode(saved) for saved in state.sessions}
        self.pages = Pages(self._read, state)
        self.repeats = Repeats(state, self.pages)
        self.backups = Backups(state)

    def _term_began(self, alone: bool) -> None:  # noqa: B027
        """A new leader has taken over."""

    def _settle(self, node: str, settles: list[int]) -> Sequence[int]:
        """Returns the consumers that the queue no longer has."""
        return ()

    def _evict(self, node: str) -> None:  # noqa: B027
        """Cancels a node's consumers."""

    @abstractmethod
    def _take(self, batch: StoredBatch, offsets: Sequence[int]) -> None:
        """Stores these messages of the entry, and none of its others."""

    @abstractmethod
    def _restore(self, batch: StoredBatch) -> bool:
        """Takes a section of a backup, or says that it cannot."""

    @abstractmethod
    def _perform_own(self, node: str, kind: str, command: Command) -> Reply: ...

    @abstractmethod
    def _end(self, batch: StoredBatch) -> None:
        """Runs last for every entry."""

    @abstractmethod
    def _save(self, state: QueueState) -> None: ...

    @property
    def deadline_ms(self) -> int:
        """When an entry is due, even an empty one, for the sake of the time that it carries."""
        deadline_ms = min(self._own_deadline_ms(), self.backups.deadline_ms)
        return (
            min(deadline_ms, self.repeats.keys.deadline_ms(self.settings)) if self.repeats.keys.count else deadline_ms
        )

    @property
    def message_bytes(self) -> int:
        """What counts against its vhost's limit."""
        return 0 if self.deleted else self._own_pinned_bytes()

    @property
    def pinned_bytes(self) -> int:
        return self._own_pinned_bytes() + self.pages.stored_bytes + self._purged_bytes() + self.backups.pinned_bytes

    def _purged_bytes(self) -> int:
        return 0

    def pinned(self) -> Iterable[IndexRange]:
        return chain(self._own_pinned(), self.pages.pinned(), self.backups.pinned())

    @abstractmethod
    def _own_deadline_ms(self) -> int: ...

    @abstractmethod
    def _own_pinned_bytes(self) -> int:
        """An estimate, which may differ between replicas and so must not enter the state."""

    @abstractmethod
    def _own_pinned(self) -> Iterable[IndexRange]: ...


def founding_state(settings: Settings) -> bytes:
    return QueueState(settings=settings).SerializeToString()
