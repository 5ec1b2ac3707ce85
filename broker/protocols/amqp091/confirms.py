"""A channel's publishes, from being sent to their queues until the client is told."""

from asyncio import Future
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import Final

from leveret.broker.internode.futures import resolve
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.protocols.amqp091.client import Line
from leveret.broker.protocols.amqp091.codec.writer import ack_frame, nack_frame

MESSAGE_OVERHEAD_BYTES: Final = 256  # So that a flood of empty messages is held back too.


class Publication:
    """Messages with consecutive tags that went to the same queues."""

    __slots__ = ("confirms", "count", "first_tag", "on_unwanted", "refusals", "size", "targets", "unanswered")

    def __init__(self, confirms: "Confirms", first_tag: int, count: int, size: int, targets: int) -> None:
        self.confirms = confirms
        self.first_tag = first_tag  # Zero if they are not to be confirmed.
        self.count = count
        self.size = size
        self.targets = self.unanswered = targets
        self.refusals: Counter[int] | None = None
        # For `immediate`, under which a refusal is no failure: takes each message that every queue refused.
        self.on_unwanted: Callable[[int], None] | None = None

    def answered(self, refused: Sequence[int]) -> None:
        if refused:
            self.refusals = self.refusals or Counter()
            self.refusals.update(refused)
        self.unanswered -= 1
        if self.unanswered <= 0:
            self.confirms.finished(self)

    def failed(self, error: BrokerError) -> None:
        self.on_unwanted = None
        if error.kind is ErrorKind.UNAVAILABLE:
            self.confirms.line.fail(error)
        self.answered(range(self.count))


class Confirms:
    def __init__(self, line: Line) -> None:
        self.line = line
        self.is_selected = False
        self.refused = 0  # Messages, since the last transaction.
        self._socket = line.client.socket
        self._next_tag = 1
        self._highest_nacked = 0
        self._in_flight = 0
        self._unconfirmed: OrderedDict[int, Publication] = OrderedDict()
        self._finished: list[Publication] = []
        self._idle: Future[None] | None = None

    @property
    def unconfirmed_count(self) -> int:
        return sum(publication.count for publication in self._unconfirmed.values())

    def begin(self, count: int, size: int, targets: int) -> Publication:
        weight = (size + MESSAGE_OVERHEAD_BYTES * count) * (targets or 1)
        publication = Publication(self, self._next_tag * self.is_selected, count, weight, targets)
        if self.is_selected:
            self._unconfirmed[self._next_tag] = publication
            self._next_tag += count
        self._in_flight += 1
        self._socket.hold(weight)
        return publication

    def finished(self, publication: Publication) -> None:
        self._in_flight -= 1
        self._socket.hold(-publication.size)
        if publication.refusals and publication.on_unwanted:
            for place, refusals in sorted(publication.refusals.items()):
                if refusals == publication.targets:
                    publication.on_unwanted(place)
            publication.refusals = None
        elif publication.refusals:
            self.refused += len(publication.refusals)
            self._highest_nacked = max(self._highest_nacked, publication.first_tag)
        if publication.first_tag:
            del self._unconfirmed[publication.first_tag]
            if not self._finished:
                self._socket.soon(self.tell)
            self._finished.append(publication)
        if self._idle and not self._in_flight:
            resolve(self._idle, None)

    async def idle(self) -> None:
        if self._in_flight:
            self._idle = self.line.client.node.loop.create_future()
            await self._idle
        self.tell()

    def tell(self) -> None:
        """One ack covers all below the oldest open tag. Those above go singly: a slow queue holds up no other.

        So do those below a nack. Some clients keep it until all before it is told, and let a multiple ack overwrite it.
        """
        finished, self._finished = self._finished, []
        channel, oldest_open = self.line.number, next(iter(self._unconfirmed), self._next_tag)
        frames: list[bytes] = []
        covered = highest = confirmed = 0
        for publication in finished:
            first, count, refusals = publication.first_tag, publication.count, publication.refusals
            confirmed += count
            if refusals:
                confirmed -= len(refusals)
                frames += [
                    (nack_frame if n in refusals else ack_frame)(channel, first + n, False) for n in range(count)
                ]
            elif self._highest_nacked < first < oldest_open:
                covered += count
                highest = max(highest, first + count - 1)
            else:
                frames += [ack_frame(channel, tag, False) for tag in range(first, first + count)]
        if covered:
            frames.append(ack_frame(channel, highest, covered > 1))
        if frames and self.line.is_open:
            self.line.traffic.confirm += confirmed
            self._socket.send(b"".join(frames))
