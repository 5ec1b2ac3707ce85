"""Links that clients publish on, and the outcomes that they are told."""

from functools import partial
from typing import Final

from leveret.broker.catalog.refusals import invalid, missing, resource
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_text
from leveret.broker.protocols.amqp10.addresses import Destination, destination_of, queue_address
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.errors import ConditionError, encode_error
from leveret.broker.protocols.amqp10.codec.reader import Transfers
from leveret.broker.protocols.amqp10.codec.writer import ACCEPTED, RELEASED, disposition_frame
from leveret.broker.protocols.amqp10.link import Link
from leveret.broker.protocols.amqp10.transmitter import Transmitter
from leveret.broker.queues.ledger import Ledger
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Publication
from leveret.broker.session.replies import REPLY_PREFIX

PUBLISHING_CREDIT: Final = 4096  # Messages that a link may have unconfirmed: several rounds of a queue.


class IncomingLink(Link):
    """Gives credit back as its messages are dealt with, so that a slow queue holds up only its own publishers."""

    def __init__(self, channel: Channel, transmitter: Transmitter, request: p.Attach, credit_max: int) -> None:
        super().__init__(channel, transmitter, request)
        self.delivery_count = request.initial_delivery_count
        self.under_way = 0
        self._credit_max = credit_max

    def flow(self, flow: p.Flow) -> None:
        if flow.echo:
            self._send_flow()

    def transferred(self, transfers: Transfers) -> None:
        count = len(transfers.messages) + transfers.dropped
        self.delivery_count += count
        self.credit -= count
        if not self.is_ended:
            self.under_way += len(transfers.messages)
            self._take(transfers)
            if transfers.problem:
                self.fail(transfers.problem)
            self.finished(0)

    def _take(self, transfers: Transfers) -> None:
        raise NotImplementedError

    def finished(self, count: int) -> None:
        self.under_way -= count
        if self.is_attached and 2 * (max(0, self.credit) + self.under_way) <= self._credit_max:
            self.credit = self._credit_max - self.under_way
            self._send_flow()


class Run:
    """Messages with consecutive delivery ids, published in one step."""

    __slots__ = ("bursts", "count", "first_id", "first_tag", "is_settled", "link")

    def __init__(self, link: "PublishingLink", first_id: int, is_settled: bool, bursts: list[Burst]) -> None:
        self.link, self.first_id, self.is_settled, self.bursts = link, first_id, is_settled, bursts
        self.count = sum([burst.messages.count for burst in bursts])
        self.first_tag = 0


class Outcomes:
    """Matches the tags of a channel's confirms with the delivery ids of its session."""

    def __init__(self, channel: Channel, transmitter: Transmitter) -> None:
        channel.select_confirms()
        self._channel = channel
        self._confirms = channel.publisher.confirms
        self._transmitter = transmitter
        self._runs = Ledger[Run]()

    def publish(self, run: Run) -> None:
        self._channel.steps.submit(partial(self._begin, run))
        self._channel.publish(run.bursts, run)

    def _begin(self, run: Run) -> None:
        if run.link.was_refused:  # What follows a refused message must not get ahead of its next attempt.
            run.bursts.clear()
        else:
            run.first_tag = self._runs.next = self._confirms.next_tag
            self._runs.add(run, run.count)

    def failed(self, run: Run, error: BrokerError) -> None:
        sent = self._confirms.next_tag - run.first_tag
        self._runs.take(self._confirms.next_tag, self._runs.next)
        if run.link.destination is None and not run.is_settled:
            self.reject(run.first_id + sent, run.first_id + run.count - 1, error)
            run.link.finished(run.count - sent)
        else:
            run.link.was_refused = True
            run.link.fail(error)

    def reject(self, first_id: int, last_id: int, error: BrokerError, info: bytes = e.NOTHING) -> None:
        self._tell(first_id, last_id, e.composite(p.REJECTED, encode_error(error, info)))

    def _tell(self, first_id: int, last_id: int, state: bytes) -> None:
        self._transmitter.send_frames(disposition_frame(self._transmitter.channel, True, first_id, last_id, state))

    def confirmed(self, publications: list[Publication]) -> None:
        first_id, last_id = 0, -1  # Accepted, and not yet told.
        for publication in publications:
            tag, count = publication.first_tag, publication.count
            run = self._runs.take(tag, tag + count - 1)[0][3]
            delivery_id = run.first_id + tag - run.first_tag
            if run.is_settled:
                pass
            elif publication.refusals:
                self._tell_refusals(publication, delivery_id, run.link.destination)
            elif not publication.targets:
                self._tell(delivery_id, delivery_id + count - 1, RELEASED)
            elif delivery_id == last_id + 1:
                last_id += count
            else:
                if first_id <= last_id:
                    self._tell(first_id, last_id, ACCEPTED)
                first_id, last_id = delivery_id, delivery_id + count - 1
            run.bursts = []
            run.link.finished(count)
            if not publication.targets:
                run.link.check_queue()
        if first_id <= last_id:
            self._tell(first_id, last_id, ACCEPTED)

    def _tell_refusals(self, publication: Publication, first_id: int, destination: Destination | None) -> None:
        error, info = publication.error, e.NOTHING
        if publication.reason:
            error = ConditionError("resource-limit-exceeded", publication.reason)
        elif error is None:
            error = ConditionError("resource-limit-exceeded", "a queue exceeded maximum length")
            details = {"reason": e.symbol("maxlen")}
            if destination and not destination.exchange:
                error.detail = f"queue '{destination.key}' exceeded maximum length"
                details["queue"] = e.string(destination.key)
            info = e.symbol_map(details)
        for place in range(publication.count):
            if place in (publication.refusals or ()):
                self.reject(first_id + place, first_id + place, error, info)
            else:
                self._tell(first_id + place, first_id + place, ACCEPTED)


class PublishingLink(IncomingLink):
    def __init__(
        self, channel: Channel, transmitter: Transmitter, request: p.Attach, outcomes: Outcomes, max_message_bytes: int
    ) -> None:
        super().__init__(channel, transmitter, request, PUBLISHING_CREDIT)
        self.destination: Destination | None = None  # Stays None if each message has its own, in `to`.
        self.was_refused = False
        self._outcomes = outcomes
        self._max_message_bytes = max_message_bytes
        self._enveloper = Enveloper()

    async def attach(self) -> None:
        target, session = self.request.target, self._channel.context.session
        session.node.catalog_replica.require_level(2, "publishing over AMQP 1.0")
        if target.kind != p.TARGET:
            detail = "transactions are not supported" if target.kind else "a sender needs a target"
            raise BrokerError(ErrorKind.NOT_IMPLEMENTED, detail)
        address, terminus = target.address, target.encoded
        if target.is_dynamic:
            address = queue_address(await self._declare_own_queue())
            terminus = e.composite(p.TARGET, e.string(address), e.NOTHING, e.symbol("link-detach"), e.NOTHING, b"\x41")
        if address:
            self.destination = destination_of(address)
            await self._check(self.destination)
        self._answer(terminus, self.request.settle_mode, self._max_message_bytes)
        self.finished(0)

    async def _check(self, destination: Destination) -> None:
        session = self._channel.context.session
        await session.node.catalog_replica.current()
        self._channel.publisher.check_exchange(destination.exchange)
        if destination.exchange:
            return
        if destination.key.startswith(REPLY_PREFIX):
            await self._channel.declarer.find_reply_address(destination.key)
        elif destination.key not in session.vhost.queues:
            raise missing(resource("queue", destination.key, session.vhost.name))

    def check_queue(self) -> None:
        """After a message that went nowhere."""
        if self.destination and not self.destination.exchange:
            self.fail(ConditionError("resource-deleted", f"queue '{self.destination.key}' is deleted"))

    def _take(self, transfers: Transfers) -> None:
        if not self.is_attached:
            self.fail(ConditionError("link:transfer-limit-exceeded", "the link has no credit yet"))
        elif self.destination is None:
            self._take_addressed(transfers)
        else:
            self._take_for(self.destination, transfers)

    def _take_for(self, destination: Destination, transfers: Transfers) -> None:
        enveloper, route, bursts = self._enveloper, destination.route, list[Burst]()
        burst: Burst | None = None
        try:
            for message in transfers.messages:
                enveloper.read(message)
                if burst is None or burst.traits is not enveloper.traits:
                    burst = self._burst(destination, transfers)
                    bursts.append(burst)
                burst.messages.append(route, enveloper.properties, message)
        except BrokerError as error:
            transfers.problem = error
        if bursts:
            self._outcomes.publish(Run(self, transfers.first_id, transfers.is_settled, bursts))

    def _take_addressed(self, transfers: Transfers) -> None:
        enveloper, to = self._enveloper, b""
        burst: Burst | None = None
        first_id, route = 0, b""
        for delivery_id, message in enumerate(transfers.messages, transfers.first_id):
            try:
                enveloper.read(message)
                if burst is None or burst.traits is not enveloper.traits or to != enveloper.to or not _is_plain(burst):
                    self._publish_addressed(burst, first_id, transfers)
                    burst = None
                    if enveloper.to is None:
                        raise invalid("anonymous terminus requires 'to' address to be set")
                    to, destination = enveloper.to, destination_of(to_text(enveloper.to))
                    burst, first_id, route = self._burst(destination, transfers), delivery_id, destination.route
                burst.messages.append(route, enveloper.properties, message)
            except BrokerError as error:
                if transfers.is_settled or error.kind is ErrorKind.MALFORMED:
                    transfers.problem = error
                    break
                self._publish_addressed(burst, first_id, transfers)
                burst = None
                self._outcomes.reject(delivery_id, delivery_id, error)
                self.under_way -= 1
        self._publish_addressed(burst, first_id, transfers)

    def _publish_addressed(self, burst: Burst | None, first_id: int, transfers: Transfers) -> None:
        if burst is not None:
            self._outcomes.publish(Run(self, first_id, transfers.is_settled, [burst]))

    def _burst(self, destination: Destination, transfers: Transfers) -> Burst:
        traits, hears_returns = self._enveloper.traits, not transfers.is_settled
        return Burst(destination.exchange, destination.key, traits, MessageBatch(), hears_returns)

    async def _release(self) -> None:
        if self.under_way:
            await self._channel.publisher.confirms.idle()


def _is_plain(burst: Burst) -> bool:
    """Whether its messages share their fate. With more routing keys, one may be refused alone."""
    return not burst.traits.has_copies
