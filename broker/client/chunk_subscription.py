"""A stream's reader that takes whole chunks, alone or as a member of a group."""

from collections.abc import Callable, Sequence

from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import Delivery, StreamSubscription
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.cluster_pb2 import PeerMessage


class ChunkSubscription(StreamSubscription):
    """A delivery counts a chunk's messages, and holds the chunk as if it were one: see `DeliveryBatch.add_chunk`."""

    def _feed_request(self) -> PeerMessage:
        request = super()._feed_request()
        request.wants_chunks = True
        return request

    def _fill_inbox(self, runs: list[int], messages: MessageBatch) -> None:
        for place in range(messages.count):
            delivery = Delivery(runs[4 * place], 0, 0, messages.slice(place, place + 1))
            delivery.count = runs[4 * place + 1]
            self.inbox.append(delivery)

    def take_chunk(self) -> Delivery:
        delivery = self.take(self.inbox[0].count)
        self.unsettled = 0
        return delivery


class GroupSubscription(ChunkSubscription):
    """Call `join`. Then call `read_from` whenever its role has become active, and `step_down` when that is its role.

    Only the leader feeds it, so a node that is cut off stops reading before another member is made active.
    """

    def __init__(
        self, queue_client: QueueClient, consumer_id: int, filters: Sequence[bytes], match_unfiltered: bool
    ) -> None:
        super().__init__(queue_client, consumer_id, filters, match_unfiltered)
        self.role = PeerMessage.WAITING
        self.on_role: Callable[[], None] = lambda: None
        self.is_reading = False

    @property
    def next_offset(self) -> int | None:
        return self.position if self.is_reading else None

    async def join(self, name: bytes, partition: int | None) -> None:
        await self._start(pb.Command(join_group=pb.Join(consumer=self.id, name=name, partition=partition)))

    def read_from(self, offset: int) -> None:
        self.position = offset
        self._ask_again(self.role, is_reading=True)

    def step_down(self) -> None:
        def stepped_down(reply: pb.Reply | BrokerError) -> None:
            if isinstance(reply, pb.Reply) and self.is_live:
                self._since_index = reply.index
                self._ask_again(PeerMessage.WAITING, is_reading=False)

        self._since_index = None  # By the time it looks again, it may have been chosen and displaced once more.
        self._stop_feed()
        self.queue_client.command(pb.Command(step_down=self.id), stepped_down)

    def _ask_again(self, role: PeerMessage.Role, is_reading: bool) -> None:
        self.role, self.is_reading, self._wanted_bytes = role, is_reading, 0
        self._stop_feed()
        self.reattach()

    def _choose_source(self) -> tuple[str | None, object]:
        return self.queue_client.leader, self.queue_client.attachment

    def _feed_request(self) -> PeerMessage:
        request = super()._feed_request()
        request.role, request.wants_chunks = self.role, self.is_reading
        return request

    def receive(self, node: str, message: PeerMessage) -> None:
        if message.kind != PeerMessage.ROLE:
            super().receive(node, message)
        elif self._is_fed_by(node, message.generation):
            self.queue_client.messenger.turn.gather.add(self.on_role)
            self._ask_again(message.role, is_reading=False)

    def cancel(self) -> None:
        if self.is_live:
            self.queue_client.command(pb.Command(leave_group=self.id))
        super().cancel()
