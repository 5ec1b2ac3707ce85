"""The state machine of the catalog's Raft group."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Final, Protocol

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from leveret.broker.catalog import events, membership, planning, snapshot
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.state import News, State
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import encode_table
from leveret.broker.schema import catalog_pb2 as pb
from leveret.broker.schema.history_pb2 import Event
from leveret.raft.entry import COMMAND, Entry
from leveret.raft.levels import UnsupportedError
from leveret.raft.ranges import IndexRange

log = logging.getLogger(__name__)

LATE_EVENT_MS: Final = 2000  # One that has waited longer, as for a majority, also says when it happened.


class CatalogObserver(Protocol):
    """Hears of an entry once all of it is applied, in the order of these methods."""

    def nodes_changed(self) -> None: ...

    def queue_deleted(self, queue: Queue) -> None: ...

    def queue_discarded(self, queue: Queue) -> None:
        """It was deleted earlier, and had kept its replicas."""

    def queue_created(self, queue: Queue) -> None: ...

    def queue_changed(self, queue: Queue) -> None:
        """Its settings or its layout have changed."""

    def access_changed(self) -> None:
        """Users, permissions, vhosts or limits have changed."""

    def answered(self, index: int, node: str, token: int, sequence: int, outcome: BrokerError | bool) -> None:
        """A proposal was refused, or else did or did not change anything. A resent one is not answered again."""


class Catalog(State):
    def __init__(self, observer: CatalogObserver) -> None:
        super().__init__()
        self.on_events: Callable[[pb.Proposal, Sequence[Event]], None] = lambda *_: None
        self._observer = observer

    def check(self, change: pb.Change) -> bool:
        """Whether the change would alter anything now. Raises the BrokerError that applying it now would give."""
        return planning.plan(self, change) is not None

    def apply(self, index: int, entry: Entry) -> None:
        if entry.kind != COMMAND:
            return
        try:
            proposal = pb.Proposal.FromString(entry.data)
        except DecodeError:
            log.error("ignored entry %d of the catalog, which is not a proposal", index)
            return
        if proposal.change.WhichOneof("kind") is None and len(UnknownFieldSet(proposal.change)):
            raise UnsupportedError(f"the change in entry {index}")
        if not proposal.change.HasField("register"):
            node = self.nodes.get(proposal.node)
            if node is None or proposal.token != node.token or proposal.sequence != node.sequence + 1:
                return
            node.sequence += 1
        self.index = index
        outcome = self._attempt(proposal)
        happened = [] if isinstance(outcome, BrokerError) else self._audit(proposal, entry.time_ms)
        for queue in self.news.deleted:
            queue.deleted_by = proposal.change.actor.SerializeToString(), proposal.change.messages
        self._tell_news()
        if happened:
            self.on_events(proposal, happened)
        self._observer.answered(index, proposal.node, proposal.token, proposal.sequence, outcome)

    def _attempt(self, proposal: pb.Proposal) -> BrokerError | bool:
        try:
            if proposal.change.HasField("register"):
                commit = membership.register(self, proposal)
            else:
                commit = planning.plan(self, proposal.change)
                if commit:
                    self.news.events += events.describe(self, proposal.change)
        except BrokerError as error:
            return error
        except Exception:
            # Planning has changed nothing, and raising would stop every node at this entry, at every start.
            log.exception("could not validate entry %d of the catalog", self.index)
            return BrokerError(ErrorKind.INTERNAL_ERROR, "the change could not be validated")
        if commit is None:
            return False
        commit()
        self.apply_changed_policies()
        return True

    def _audit(self, proposal: pb.Proposal, time_ms: int) -> list[Event]:
        change = proposal.change
        happened = [*change.record_events.events, *events.of_news(self.news, change)]
        for each in happened:
            if 0 < each.time_ms < time_ms - LATE_EVENT_MS:
                each.details += encode_table({"happened_at": each.time_ms})
            each.node, each.time_ms = proposal.node, time_ms
            if change.HasField("actor"):
                each.actor.CopyFrom(change.actor)
            if self.level >= 2:
                self.trail.add(events.scope_of(self, each), each)
        return happened

    def _tell_news(self) -> None:
        news, self.news = self.news, News()
        if news.nodes:
            self._observer.nodes_changed()
        for queue in news.deleted:
            self._observer.queue_deleted(queue)
        for queue in news.discarded:
            self._observer.queue_discarded(queue)
        for queue in news.created:
            self._observer.queue_created(queue)
        for queue in news.changed:
            self._observer.queue_changed(queue)
        if news.access:
            self._observer.access_changed()

    def snapshot(self) -> bytes:
        return snapshot.dump(self)

    def restore(self, state: bytes) -> None:
        snapshot.load(self, state)
        self._tell_news()

    @property
    def pinned_bytes(self) -> int:
        return 0

    def pinned(self) -> Iterable[IndexRange]:
        return ()
