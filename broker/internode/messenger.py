"""Messages between nodes. A node reaches itself the same way, by a plain call."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Final

from mypy_extensions import mypyc_attr, trait

from leveret.broker.budget.budget import Budget
from leveret.broker.budget.pool import Pool, Wake
from leveret.broker.internode.answer import Answer
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.internode.kinds import ANSWER, COMPACT_ANSWER, COMPACT_DELIVER, DELIVER, PROPOSAL
from leveret.broker.internode.tails import Tails
from leveret.broker.message.batch import MessageBatch
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.raft.host import Host
from leveret.raft.postponed import Postponed

ACK_SECONDS: Final = 0.005  # An ack that no consumer is waiting on waits twice for a batch to join.
ACK_STEPS_MAX: Final = 10


@trait
@mypyc_attr(allow_interpreted_subclasses=True)  # As `Node` does.
class Recipient:
    @abstractmethod
    def receive(self, node: str, group_id: int, message: PeerMessage, parts: Sequence[bytes]) -> None: ...

    @abstractmethod
    def receive_answer(self, group_id: int, answer: Answer) -> None: ...

    @abstractmethod
    def receive_deliveries(self, node: str, group_id: int, deliveries: DeliveryBatch) -> None: ...


class Messenger:
    def __init__(self, host: Host, recipient: Recipient) -> None:
        self.host = host
        self.name = host.name
        self.loop = host.loop
        self.turn = host.turn
        self.budget = Budget(host.loop)
        self.acks: Postponed[Callable[[], None]] = Postponed(host.loop, ACK_SECONDS, ACK_STEPS_MAX, call)
        self.tails = Tails(host.turn)
        self.active_groups: dict[int, None] = {}  # Groups that have been in use since the statistics last looked.
        self.awaited: dict[int, None] = {}  # Queues that a queue client may be waiting for.
        self._recipient = recipient
        self._began = host.now()
        self._lost_at: dict[str, float] = {}
        self._unsent_deliveries: dict[str, Pool] = {}  # By node, for as long as its link lasts.

    @property
    def level(self) -> int:
        """The feature level that every peer can run."""
        return self.host.levels.in_force

    def send(self, node: str, group_id: int, message: PeerMessage, parts: Sequence[bytes] = ()) -> None:
        """Does nothing if there is no link. Whoever cares hears of the link's end, and starts over."""
        self.active_groups[group_id] = None
        if node == self.name:
            self._recipient.receive(node, group_id, message, parts)
        else:
            header = b"" if message is PROPOSAL else message.SerializeToString()
            self.host.send_to_application(node, group_id, [header, *parts])

    def may_deliver(self, node: str, wake: Wake) -> bool:
        """Whether the link has room for more deliveries. If not, `wake` is called when it has."""
        pool = self._unsent_deliveries.get(node)
        return pool is None or pool.has_room(wake)

    def answer(self, node: str, group_id: int, answer: Answer) -> None:
        if node == self.name:
            self._recipient.receive_answer(group_id, answer)
        else:
            self.send_counted(node, group_id, answer.encode(self.level), answer.messages)

    def deliver(self, node: str, group_id: int, deliveries: DeliveryBatch) -> None:
        if node == self.name:
            self._recipient.receive_deliveries(node, group_id, deliveries)
        else:
            self.send_counted(node, group_id, deliveries.encode(self.level), deliveries.messages)

    def send_counted(self, node: str, group_id: int, header: bytes, messages: MessageBatch) -> None:
        """To another node. The messages take from the room that `may_deliver` asks about."""
        self.host.send_to_application(node, group_id, [header, *messages.parts])
        if (size := messages.size) and (peer := self.host.linked.get(node)):
            pool = self._unsent_deliveries.get(node)
            if pool is None:
                pool = self._unsent_deliveries[node] = Pool(self.loop)
                pool.limit = self.budget.link_bytes
            pool.add(size)
            peer.when_sent(group_id, partial(pool.release, size))

    def broadcast(self, group_id: int, message: PeerMessage, parts: Sequence[bytes] = ()) -> None:
        for node in self.host.linked:
            self.send(node, group_id, message, parts)

    def received(self, node: str, group_id: int, parts: list[bytes]) -> None:
        self.active_groups[group_id] = None
        header, recipient = parts.pop(0), self._recipient
        if not header:
            recipient.receive(node, group_id, PROPOSAL, parts)
        elif header.startswith(COMPACT_ANSWER):
            recipient.receive_answer(group_id, Answer.from_numbers(header))
        elif header.startswith(COMPACT_DELIVER):
            recipient.receive_deliveries(node, group_id, DeliveryBatch.from_numbers(header, parts))
        elif (message := PeerMessage.FromString(header)).kind == ANSWER:
            recipient.receive_answer(group_id, Answer.from_protobuf(message, parts))
        elif message.kind == DELIVER:
            recipient.receive_deliveries(node, group_id, DeliveryBatch.from_protobuf(message, parts))
        else:
            recipient.receive(node, group_id, message, parts)

    def reaches(self, node: str) -> bool:
        return node == self.name or node in self.host.linked

    def link_changed(self, node: str) -> None:
        self._lost_at[node] = self.host.now()
        if pool := self._unsent_deliveries.pop(node, None):
            pool.release(pool.used)

    def seconds_down(self, node: str) -> float:
        return 0 if self.reaches(node) else self.host.now() - self._lost_at.get(node, self._began)
