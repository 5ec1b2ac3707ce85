"""What the leader of a topic log does unasked: routing wills to queues, and freeing entries that are mostly dead."""

from asyncio import TimerHandle
from collections.abc import Sequence
from itertools import islice
from typing import Final

from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.queue_clients import QueueClients, publish
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.topics import TOPIC_EXCHANGE, envelope_of, route_of, routing_key_of
from leveret.broker.queues.stored import NEVER
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import LocalReplica
from leveret.broker.schema.queue_pb2 import Batch, Command
from leveret.broker.schema.topics_pb2 import Blocks, TopicCommand
from leveret.broker.topics.machine import TopicMachine
from leveret.raft.entry import DamageError
from leveret.raft.parts import pack

WILLS_UNDER_WAY_MAX: Final = 1000
RETRY_SECONDS: Final = 0.5
SETTLING_SECONDS = 5.0  # Entries are left alone this long, as most are let go by then.
STEP_SECONDS: Final = 0.05
STEP_BLOCKS_MAX: Final = 5000
STEP_ENTRIES_MAX: Final = 32  # Each may be read from the disk.
STEP_BYTES_MAX: Final = 256 << 10


class _Will:
    """On its way to the queues that are bound for it. As for a publish, a queue may refuse it."""

    def __init__(self, sender: "WillSender", id: int, targets: int) -> None:
        self._sender = sender
        self._id = id
        self._unanswered = targets
        self._is_in_doubt = False

    def answered(self, refused: Sequence[int]) -> None:
        self._unanswered -= 1
        if self._unanswered <= 0:
            self._sender.ended(self._id, self._is_in_doubt)

    def failed(self, error: BrokerError) -> None:
        self._is_in_doubt |= error.kind is ErrorKind.UNAVAILABLE
        self.answered(())


class WillSender:
    """A will stays in the log until its queues have it, so a new leader may send it again."""

    def __init__(
        self,
        replica: LocalReplica,
        machine: TopicMachine,
        messenger: Messenger,
        catalog: CatalogReplica,
        queue_clients: QueueClients,
    ) -> None:
        self._replica = replica
        self._machine = machine
        self._messenger = messenger
        self._catalog = catalog
        self._queue_clients = queue_clients
        self._under_way: set[int] = set()
        self._sent: list[int] = []
        self._timer: TimerHandle | None = None

    def forget(self) -> None:
        self._under_way.clear()

    def advance(self) -> None:
        due = self._machine.due_wills
        if self._under_way:
            self._under_way = {id for id in self._under_way if id in due}
        if len(due) > len(self._under_way) and len(self._under_way) < WILLS_UNDER_WAY_MAX:
            if self._catalog.is_current and self._queue_clients.boot:
                for id in [id for id in islice(due, WILLS_UNDER_WAY_MAX) if id not in self._under_way]:
                    self._send(id)
            else:
                self._timer = self._timer or self._messenger.loop.call_later(RETRY_SECONDS, self._retry)
        if self._sent:
            sent, self._sent = self._sent, []
            self._replica.propose(Command(topic=TopicCommand(wills_sent=Blocks(ids=sent))))

    def _retry(self) -> None:
        self._timer = None
        self._replica.group.touch()

    def _send(self, id: int) -> None:
        self._under_way.add(id)
        catalog, block = self._catalog.machine, self._machine.blocks[id]
        route, properties, body = self._machine.blocks.read(block, 0, 1).message()
        envelope, own = envelope_of(route, properties), catalog.queues_by_id[self._replica.group.id]
        will = MessageBatch((route_of(envelope.topic), envelope.foreign_properties, body))
        keys = [routing_key_of(envelope.topic)]
        routed = self._queue_clients.route(catalog.vhosts[own.vhost], TOPIC_EXCHANGE, keys, will.properties())
        targets: list[QueueClient] = [target for target in routed if target.queue.id != own.id]
        ttl_ms = None if block.deadline_ms == NEVER else max(0, block.deadline_ms - self._machine.now_ms)
        if targets:
            publish(targets, will, MessageMetadata(True, None, ttl_ms), _Will(self, id, len(targets)))
        else:
            self._sent.append(id)

    def ended(self, id: int, is_in_doubt: bool) -> None:
        if is_in_doubt:
            self._under_way.discard(id)
        else:
            self._sent.append(id)
        self._replica.group.touch()


class Compactor:
    """One absent device's message would keep a whole entry of others' on the disk. This copies it to a new one."""

    def __init__(self, replica: LocalReplica, machine: TopicMachine, messenger: Messenger) -> None:
        self._replica = replica
        self._machine = machine
        self._messenger = messenger
        self._timer: TimerHandle | None = None
        self._candidates: list[int] = []  # The oldest last.
        self._proposed = 0

    def advance(self) -> None:
        blocks = self._machine.blocks
        if self._timer is None and blocks.is_wasteful:
            self._candidates = blocks.ids()[::-1]
            self._timer = self._messenger.loop.call_later(SETTLING_SECONDS, self._step)

    def _step(self) -> None:
        group = self._replica.group
        if not (self._replica.is_leading and self._candidates):
            self._timer, self._candidates = None, []
        else:
            self._timer = self._messenger.loop.call_later(STEP_SECONDS, self._step)
            if group.applied >= min(self._proposed, group.raft_log.last_index):
                try:
                    self._relocate_some()
                except DamageError as damage:
                    self._messenger.host.repair(group.id, damage)
        group.touch()

    def _relocate_some(self) -> None:
        blocks, chosen, messages, entries, size = self._machine.blocks, Blocks(), MessageBatch(), set[int](), 0
        for _ in range(min(STEP_BLOCKS_MAX, len(self._candidates))):
            id = self._candidates.pop()
            if id in blocks and blocks.is_sparse((block := blocks[id]).entry):
                messages.extend(blocks.read(block, 0, block.length))
                chosen.ids.append(id)
                chosen.lengths.append(block.length)
                entries.add(block.entry)
                size += block.size
                if size >= STEP_BYTES_MAX or len(entries) >= STEP_ENTRIES_MAX:
                    break
        if messages.count:
            header = Batch(commands=[Command(topic=TopicCommand(relocate=chosen))])
            self._replica.group.propose(pack([header.SerializeToString(), *messages.parts]))
            self._proposed = self._replica.group.raft_log.last_index
