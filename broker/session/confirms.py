"""A channel's publishes, from being sent to their queues until the client is told."""

from asyncio import Future
from collections import OrderedDict
from typing import Final

from leveret.broker.internode.futures import resolve
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.chunks import Chunk
from leveret.broker.message.errors import ErrorKind
from leveret.broker.session.context import ChannelContext
from leveret.broker.session.handler import Publication, ReturnReason

MESSAGE_OVERHEAD_BYTES: Final = 256  # So that a flood of empty messages is held back too.
COPY_BYTES: Final = 96  # What a message takes for each queue, until that queue's batch is sealed.


class Confirms:
    def __init__(self, channel: ChannelContext) -> None:
        self.is_selected = False
        self.refused = 0  # Messages, since the last transaction.
        self.next_tag = 1
        self._channel = channel
        self._flow = channel.session.flow
        self._tenant = channel.session.tenants.of(channel.session.vhost)
        self._in_flight = 0
        self._unconfirmed: OrderedDict[int, Publication] = OrderedDict()
        self._finished: list[Publication] = []
        self._idle: Future[None] | None = None
        self._on_answered = self._answered

    @property
    def unconfirmed_count(self) -> int:
        return sum(publication.count for publication in self._unconfirmed.values())

    def begin(self, messages: MessageBatch | Chunk, targets: int) -> Publication:
        count = messages.count
        weight = weight_of(messages, targets or 1)
        publication = Publication(self.next_tag * self.is_selected, count, weight, targets, self._on_answered)
        if self.is_selected:
            self._unconfirmed[self.next_tag] = publication
            self.next_tag += count
        self._in_flight += 1
        self._hold(publication, 1)
        return publication

    def _hold(self, publication: Publication, sign: int) -> None:
        targets = publication.targets or 1
        copies = publication.count * targets
        size = publication.size // targets + COPY_BYTES * copies
        self._tenant.in_flight_bytes += sign * publication.size
        self._flow.hold_copies(sign * copies, sign * publication.size, sign * size)

    def _answered(self, publication: Publication) -> None:
        self._in_flight -= 1
        self._hold(publication, -1)
        if publication.error and publication.error.kind is ErrorKind.UNAVAILABLE and self._channel.is_open:
            self._channel.handler.failed(publication.error, None)
        if publication.refusals and publication.immediate:
            reason = ReturnReason.NO_CONSUMERS if publication.immediate.immediate else ReturnReason.NO_ROUTE
            for place, refusals in sorted(publication.refusals.items()):
                if refusals == publication.targets:
                    self.give_back(publication.immediate, place, reason)
            if reason is ReturnReason.NO_ROUTE and len(publication.refusals) == publication.count:
                publication.targets = 0  # Its one target was a topic log, in which nobody subscribes.
            publication.refusals = None
        elif publication.refusals:
            self.refused += len(publication.refusals)
        if publication.first_tag:
            del self._unconfirmed[publication.first_tag]
            if not self._finished:
                self._flow.soon(self.tell)
            self._finished.append(publication)
        if self._idle and not self._in_flight:
            resolve(self._idle, None)

    def give_back(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        self._channel.traffic.return_unroutable += 1
        if self._channel.is_open:
            self._channel.handler.returned(burst, place, reason)

    async def idle(self) -> None:
        if self._in_flight and self._channel.is_open:
            self._idle = self._channel.session.node.loop.create_future()
            await self._idle
        self.tell()

    def tell(self) -> None:
        finished, self._finished = self._finished, []
        if finished and self._channel.is_open:
            for publication in finished:
                self._channel.traffic.confirm += publication.count - len(publication.refusals or ())
            self._channel.handler.confirmed(finished, next(iter(self._unconfirmed), self.next_tag))

    def abandon(self) -> None:
        """Tells what is known, and waits for no more."""
        self.tell()
        if self._idle:
            resolve(self._idle, None)


def weight_of(messages: MessageBatch | Chunk, targets: int) -> int:
    return (messages.size + MESSAGE_OVERHEAD_BYTES * messages.count) * targets
