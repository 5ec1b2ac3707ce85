"""This node's copy of the catalog: changing it, and knowing whether it is current."""

import sys
from asyncio import Future, TimerHandle
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, TypeVar

from leveret.broker.catalog import changes
from leveret.broker.catalog.admission import admit
from leveret.broker.catalog.catalog import Catalog, CatalogObserver
from leveret.broker.catalog.founding import Founding
from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.queue_client import LEADER_TIMEOUT_SECONDS
from leveret.broker.internode.futures import resolve
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.replica.change_spread import LEASE_SECONDS, ChangeSpread
from leveret.broker.schema.catalog_pb2 import Change, Proposal
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.raft.group import Group

T = TypeVar("T")

CATALOG_GROUP: Final = 1
_ADDITIONS: Final = ("declare_queue", "declare_exchange", "bind", "put_vhost", "put_parameter", "import_all")
RESEND_SECONDS: Final = 0.5
PROPOSALS_MAX: Final = 128  # From one node at a time, so that applying what is committed never takes long.


@dataclass(slots=True)
class _Pending:
    sequence: int
    change: Change
    outcome: Future[BrokerError | bool]
    index: int = 0
    applied_at: float = 0
    result: bool = False


class CatalogReplica:
    def __init__(self, messenger: Messenger, observer: CatalogObserver, on_advance: Callable[[], None]) -> None:
        self.machine = Catalog(observer)
        self.group: Group | None = None
        self.queues_max = sys.maxsize  # In the whole cluster.
        self._messenger = messenger
        self._founding = Founding(self.machine)
        self.renew_token()
        self._on_advance = on_advance
        self._sequence = 0
        self._unapplied: deque[_Pending] = deque()
        self._unproposed = 0  # How many of those, at their end, wait for their turn.
        self._spreading: deque[_Pending] = deque()  # Applied here, and perhaps not yet everywhere.
        self._spread = ChangeSpread(messenger, CATALOG_GROUP)
        self._to_tell: dict[str, int] = {}
        self._resend_timer: TimerHandle | None = None
        self._spread_timer: TimerHandle | None = None
        self._lease_until = 0.0
        self._lease_offers: deque[tuple[int, float]] = deque(maxlen=16)  # The index to reach, and until when.
        self._echoes: dict[str, float] = {}
        self._lease_waiters: list[Future[None]] = []
        self._is_leading = False
        self._altered_at = -float("inf")

    def renew_token(self) -> None:
        self.token = self._messenger.host.random.getrandbits(64)

    @property
    def is_displaced(self) -> bool:
        """Whether another registration of this node has followed that of this process."""
        own = self.machine.nodes.get(self._messenger.name)
        return own is not None and self.token in own.former_tokens

    # The feature level

    def holding_back(self, level: int) -> dict[str, str]:
        """The nodes that keep the cluster below a level, as far as this one can tell, each with the reason."""
        host, reasons = self._messenger.host, dict[str, str]()
        for name in sorted(self.machine.node_names) if self.machine.level < level else ():
            peer = host.linked.get(name)
            if peer is None and name != host.name:
                reasons[name] = "is out of reach"
            elif (supported := peer.supported_level if peer else host.levels.supported) < level:
                reasons[name] = f"runs only up to level {supported}"
        return reasons

    def require_level(self, level: int, feature: str) -> None:
        """Refuses a feature that not every node could apply. Call it before building the change or the command."""
        if self.machine.level < level:
            reasons = " and ".join(f"{name} {reason}" for name, reason in self.holding_back(level).items())
            cause = f"while {reasons}" if reasons else "for a moment longer"
            raise invalid(f"{feature} needs feature level {level}, and the cluster is at {self.machine.level} {cause}")

    # Changing

    async def change(self, change: Change) -> bool:
        """Returns once every node has the change or distrusts its copy. Says whether it altered anything."""
        admit(self.machine, change, self.queues_max)
        alters = True
        try:
            # The same change from another client may be applied here, and not yet everywhere.
            has_spread = self._messenger.host.now() > self._altered_at + LEASE_SECONDS or len(self.machine.nodes) == 1
            alters = self.machine.check(change)
            if not alters and ((self.is_current and has_spread) or _is_declaration(change)):
                return False
        except BrokerError:
            if self.is_current:
                raise
        if alters and change.WhichOneof("kind") in _ADDITIONS:
            self._check_room()
        outcome = await self._within_time_limit(self.submit(change))
        if isinstance(outcome, BrokerError):
            raise outcome
        return outcome

    def _check_room(self) -> None:
        budget = self._messenger.budget
        budget.check_memory("definitions", None)
        if self.group and self.group.has_outgrown(budget.definitions_bytes):
            size = f"{budget.definitions_bytes >> 20} MiB"
            raise invalid(f"the definitions take over {size}, all that {self._messenger.name} has the memory for")

    def submit(self, change: Change) -> Future[BrokerError | bool]:
        """Keeps proposing the change until it is applied, whether or not anybody waits."""
        self._sequence += not change.HasField("register")
        pending = _Pending(self._sequence, change, self._messenger.loop.create_future())
        if choices := self._founding.decide(change):
            pending.outcome.add_done_callback(lambda _: self._founding.release(choices))
        self._unapplied.append(pending)
        self._unproposed += 1
        self._propose_more()
        return pending.outcome

    async def _within_time_limit(self, future: Future[T]) -> T:
        def give_up() -> None:
            if not future.done():
                detail = f"this node has not reached a majority of the cluster for {LEADER_TIMEOUT_SECONDS:.0f} s"
                future.set_exception(BrokerError(ErrorKind.UNAVAILABLE, detail))

        timer = self._messenger.loop.call_later(LEADER_TIMEOUT_SECONDS, give_up)
        try:
            return await future
        finally:
            timer.cancel()

    def _propose(self, pending: _Pending) -> None:
        data = changes.proposal(self._messenger.name, self.token, pending.sequence, pending.change)
        if self.group and self.group.leader:
            self._messenger.send(self.group.leader, CATALOG_GROUP, PeerMessage(kind=PeerMessage.PROPOSE), (data,))
        elif pending.change.HasField("register"):  # A node that is not a member yet knows no leader.
            self._messenger.broadcast(CATALOG_GROUP, PeerMessage(kind=PeerMessage.PROPOSE), (data,))
        self._resend_timer = self._resend_timer or self._messenger.loop.call_later(
            RESEND_SECONDS, self._resend_if_stuck, pending
        )

    def _resend_if_stuck(self, watched: _Pending) -> None:
        self._resend_timer = None
        if self._unapplied and self._unapplied[0].sequence <= watched.sequence:
            self.resend()
        elif self._unapplied:
            self._resend_timer = self._messenger.loop.call_later(
                RESEND_SECONDS, self._resend_if_stuck, self._unapplied[0]
            )

    def resend(self) -> None:
        self._unproposed = len(self._unapplied)
        self._propose_more()

    def _propose_more(self) -> None:
        self._unproposed = min(self._unproposed, len(self._unapplied))  # What was sent before a resend may be applied.
        while self._unproposed and len(self._unapplied) - self._unproposed < PROPOSALS_MAX:
            self._unproposed -= 1
            self._propose(self._unapplied[-1 - self._unproposed])

    def answered(self, index: int, node: str, token: int, sequence: int, outcome: BrokerError | bool) -> None:
        if outcome is True:
            self._altered_at = self._messenger.host.now()
        if node != self._messenger.name:
            self._to_tell[node] = index
        elif token == self.token:
            self._settle_skipped(sequence - 1)
            if self._unapplied and self._unapplied[0].sequence == sequence:
                self._applied(self._unapplied.popleft(), index, outcome)

    def _applied(self, pending: _Pending, index: int, outcome: BrokerError | bool) -> None:
        if isinstance(outcome, BrokerError) or pending.change.HasField("register"):
            resolve(pending.outcome, outcome)
        else:
            pending.index, pending.applied_at, pending.result = index, self._messenger.host.now(), outcome
            self._spreading.append(pending)

    def _settle_skipped(self, sequence: int) -> None:
        """A snapshot has taken this node past its own changes, so their outcomes are read from the state."""
        while self.group and self._unapplied and self._unapplied[0].sequence <= sequence:
            pending, outcome = self._unapplied.popleft(), True
            try:
                if not pending.change.HasField("register"):
                    self.machine.check(pending.change)
            except BrokerError as error:
                resolve(pending.outcome, error)
            else:
                self._applied(pending, self.group.applied, outcome)

    def _check_spread(self) -> None:
        messenger = self._messenger
        if self._spread_timer:
            self._spread_timer.cancel()
        while self._spreading:
            pending = self._spreading[0]
            waited = messenger.host.now() - pending.applied_at
            left = self._spread.seconds_left(self.group, self.machine.nodes, pending.index, waited)
            if left > 0:
                self._spread_timer = messenger.loop.call_later(left + 0.001, self._check_spread)
                return
            resolve(self._spreading.popleft().outcome, pending.result)

    def receive(self, node: str, message: PeerMessage, parts: Sequence[bytes]) -> None:
        if message.kind in (PeerMessage.APPLIED, PeerMessage.LEASES_LAPSED):
            self._spread.receive(node, message)
            self._check_spread()
        elif self.group and self.group.leader:
            proposal = Proposal.FromString(parts[0])
            is_first_hand = proposal.node == node
            if self.group.leadership:
                # What is relayed may come from a process that has died since. A linked node can ask for itself.
                if is_first_hand or not self._messenger.reaches(proposal.node):
                    self.group.propose(parts[0])
            elif is_first_hand and proposal.change.HasField("register"):  # A newcomer may know only this node.
                self._messenger.send(self.group.leader, CATALOG_GROUP, message, parts)

    # The lease

    @property
    def is_current(self) -> bool:
        return self._messenger.host.now() < self._lease_until

    async def current(self) -> None:
        if not self.is_current:
            self._lease_waiters = [waiter for waiter in self._lease_waiters if not waiter.done()]
            self._lease_waiters.append(self._messenger.loop.create_future())
            await self._within_time_limit(self._lease_waiters[-1])

    def heartbeat_mark(self) -> int:
        if not (self.group and self._is_leading):
            return 0
        self._spread.announce_lapsed(self.group.replica.term, self.machine.nodes)
        return self.group.raft_log.commit if self.is_current else 0

    def heartbeat_echoed(self, node: str, sent_at: float, mark: int) -> None:
        self._echoes[node] = sent_at
        if mark:
            self._lease_offers.append((mark, sent_at + LEASE_SECONDS))
        self._renew_lease()

    def _renew_lease(self) -> None:
        group, offers = self.group, self._lease_offers
        if group is None:
            return
        if self._is_leading:
            never = float("inf")
            heard = sorted(
                never if n == self._messenger.name else self._echoes.get(n, -never) for n in group.members.voters
            )
            self._lease_until = heard[-group.members.majority] + LEASE_SECONDS
        while offers and offers[0][0] <= group.applied:
            self._lease_until = max(self._lease_until, offers.popleft()[1])
        if self._lease_waiters and self.is_current:
            while self._lease_waiters:
                resolve(self._lease_waiters.pop(0), None)

    # Called by the group

    def leader_changed(self) -> None:
        assert self.group is not None
        self._is_leading = False
        self._lease_until = min(self._lease_until, self._messenger.host.now() + LEASE_SECONDS)
        self.resend()

    def advanced(self) -> None:
        assert self.group is not None
        if not self._is_leading and self.group.is_authoritative:
            self._is_leading = True
            self._spread.began_leading()
            self._renew_lease()
            for peer in self._messenger.host.linked.values():
                peer.heartbeat(wants_reply=True)
        while self._to_tell:
            node, index = self._to_tell.popitem()
            self._spread.report_applied(self.group, node, index)
        if (own := self.machine.nodes.get(self._messenger.name)) and own.token == self.token:
            self._settle_skipped(own.sequence)
        self._propose_more()
        self._renew_lease()
        self._spread.follow(self.group, self.machine.nodes)
        self._check_spread()
        self._on_advance()

    def closed(self) -> None:
        self.group, self._is_leading, self._lease_until = None, False, 0.0


def _is_declaration(change: Change) -> bool:
    return change.HasField("declare_queue") or change.HasField("declare_exchange")
