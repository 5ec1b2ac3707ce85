"""A subscription that is a single active consumer: telling its client when to read, and hearing from where."""

from itertools import count
from typing import Final

from leveret.broker.catalog.consuming import StreamStart
from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.chunk_subscription import GroupSubscription
from leveret.broker.cluster.node import TICK_SECONDS
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.stream.wire import Key, frame, u8, u32
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.session.streams import Streams

ANSWER_SECONDS: Final = 60  # While a client owes an answer, nobody in its group reads.


class Member:
    def __init__(self, subscription_id: int, subscription: GroupSubscription, start: StreamStart) -> None:
        self.id = subscription_id
        self.subscription = subscription
        self.start = start  # For a client that names none when it is made active.
        self.is_active = False  # As its client was last told.
        self.is_busy = False  # With a question to its client, or with the answer.
        self.ticks = 0


class Activator:
    """A member has one question open at a time. Its role is looked at again after each answer."""

    def __init__(self, streams: Streams, socket: ClientSocket) -> None:
        self._streams = streams
        self._socket = socket
        self._correlation_ids = count(1)
        self._asked: dict[int, Member] = {}

    def watch(self, member: Member) -> None:
        member.subscription.on_role = lambda: self._review(member)
        self._review(member)

    def _review(self, member: Member) -> None:
        subscription = member.subscription
        if member.is_busy or not subscription.is_live:
            return
        if member.is_active != (subscription.role == PeerMessage.ACTIVE):
            member.is_active, member.is_busy, member.ticks = not member.is_active, True, 0
            correlation_id = next(self._correlation_ids)
            self._asked[correlation_id] = member
            self._socket.send(frame(Key.CONSUMER_UPDATE, u32(correlation_id), u8(member.id), u8(member.is_active)))
        elif subscription.role == PeerMessage.STEPPING_DOWN:
            subscription.step_down()

    async def answered(self, correlation_id: int, start: StreamStart | None) -> None:
        member = self._asked.pop(correlation_id, None)
        if member is None or not member.subscription.is_live:
            return
        subscription = member.subscription
        if member.is_active:
            try:
                offset = await self._streams.resolve(subscription.queue_client.queue, start or member.start)
            except BrokerError as error:
                subscription.cancel()
                subscription.lost(error)
                return
            if subscription.is_live and subscription.role == PeerMessage.ACTIVE:
                subscription.read_from(offset)
        member.is_busy = False
        self._review(member)

    def tick(self) -> None:
        """Raises `BrokerError` if the client has kept a group waiting for too long."""
        self._asked = {key: member for key, member in self._asked.items() if member.subscription.is_live}
        for member in self._asked.values():
            member.ticks += 1
            if member.ticks * TICK_SECONDS > ANSWER_SECONDS:
                raise invalid(f"subscription {member.id} has not answered a consumer update in {ANSWER_SECONDS} s")
