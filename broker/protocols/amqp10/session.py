"""One AMQP 1.0 session, which is a channel of the session layer: its links, its outcomes and its end."""

import logging
from functools import partial
from typing import Final, Protocol

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.decoding import MAP, items_of
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.protocols.amqp10.addresses import MANAGEMENT
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.errors import ConditionError, encode_error
from leveret.broker.protocols.amqp10.codec.reader import Transfers
from leveret.broker.protocols.amqp10.codec.writer import disposition_frame
from leveret.broker.protocols.amqp10.incoming import IncomingLink, Outcomes, PublishingLink, Run
from leveret.broker.protocols.amqp10.link import Link
from leveret.broker.protocols.amqp10.management import RequestLink, ResponseLink
from leveret.broker.protocols.amqp10.outgoing import VOLATILE_QUEUE, BufferedLink, ConsumingLink, DirectReplyLink
from leveret.broker.protocols.amqp10.transmitter import INCOMING_WINDOW, OUTGOING_WINDOW, Transmitter
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.handler import Consumer, Publication, ReturnReason
from leveret.broker.session.session import Session

logger = logging.getLogger(__name__)

HANDLE_MAX: Final = 4095
_SETTLEMENTS: Final = {p.ACCEPTED: pb.ACK, p.REJECTED: pb.REJECT, p.RELEASED: pb.RETURNED, p.MODIFIED: pb.RETURNED}


class Parent(Protocol):
    name: str

    def fail(self, error: BrokerError) -> None: ...

    def session_ended(self, number: int) -> None: ...

    async def renew_login(self, token: str) -> None: ...

    def crashed(self) -> None: ...


class Amqp10Session:
    """Credit and outcomes take effect at once, so that a publish that has to wait holds up no consumer."""

    def __init__(self, parent: Parent, session: Session, transmitter: Transmitter, max_message_bytes: int) -> None:
        self.transmitter = transmitter
        self._parent = parent
        self._session = session
        self._max_message_bytes = max_message_bytes
        self._channel = session.open_channel(transmitter.channel, self)
        self._steps = self._channel.steps
        self._outcomes = Outcomes(self._channel, transmitter)
        self._links: dict[int, Link] = {}
        self._buffered: dict[BufferedLink, None] = {}
        self._consuming: dict[str, ConsumingLink] = {}
        self._was_ended = False  # By the client.
        transmitter.on_room = self._room_changed
        transmitter.waiting.watchers[self._room_changed] = None
        self._room_changed()

    def begin(self, remote_channel: int) -> None:
        windows = e.uint(INCOMING_WINDOW), e.uint(OUTGOING_WINDOW)
        self.transmitter.send(p.BEGIN, e.ushort(remote_channel), e.uint(0), *windows, e.uint(HANDLE_MAX))
        self._steps.submit(partial(self._session.admit_channel, self._channel))

    def _room_changed(self) -> None:
        self._limit_deliveries()
        self._channel.consumers.dispatcher.resume()
        for link in self._buffered:
            link.resume()

    def _limit_deliveries(self) -> None:
        transmitter = self.transmitter
        self._channel.consumers.dispatcher.window = 0 if transmitter.waiting.is_full else transmitter.room

    # From the client

    def received(self, performative: p.Performative) -> None:
        if isinstance(performative, p.End):
            self._was_ended = True
            if self.transmitter.is_stopped:
                self._close()
            else:
                self._steps.submit(self._end)
        elif self.transmitter.is_stopped:
            pass
        elif isinstance(performative, p.Flow):
            self.transmitter.window_changed(performative)
            if performative.handle < 0:
                if performative.echo:
                    self.transmitter.send_flow()
            elif link := self._link(performative.handle):
                link.flow(performative)
        elif isinstance(performative, p.Disposition):
            self._settle(performative)
        elif isinstance(performative, p.Attach):
            self._attach(performative)
        elif isinstance(performative, p.Detach) and (link := self._link(performative.handle)):
            del self._links[performative.handle]
            self._steps.submit(partial(self._detach, link, performative.is_closed))

    def _link(self, handle: int) -> Link | None:
        link = self._links.get(handle)
        if link is None:
            self.failed(ConditionError("session:unattached-handle", f"no link has handle {handle}"), None)
        return link

    def _attach(self, request: p.Attach) -> None:
        if request.handle > HANDLE_MAX:
            raise ConditionError("connection:framing-error", f"handle {request.handle} is higher than {HANDLE_MAX}")
        if request.handle in self._links:
            self.failed(ConditionError("session:handle-in-use", f"handle {request.handle} is in use"), None)
            return
        link = self._links[request.handle] = self._link_for(request)
        if isinstance(link, BufferedLink):
            self._buffered[link] = None
        self._steps.submit(link.attach, link)

    def _link_for(self, request: p.Attach) -> Link:
        channel, transmitter, source = self._channel, self.transmitter, request.source
        if not request.is_receiver:
            if request.target.address == MANAGEMENT:
                pair = partial(self._response_link, request.name)
                return RequestLink(channel, transmitter, request, pair, self._parent.renew_login)
            return PublishingLink(channel, transmitter, request, self._outcomes, self._max_message_bytes)
        if source.address == MANAGEMENT:
            return ResponseLink(channel, transmitter, request)
        if source.is_dynamic and VOLATILE_QUEUE in source.capabilities:
            return DirectReplyLink(channel, transmitter, request)
        return ConsumingLink(channel, transmitter, request, self._consuming)

    def _response_link(self, name: str) -> ResponseLink | None:
        for link in self._buffered:
            if isinstance(link, ResponseLink) and link.request.name == name and not link.is_ended:
                return link
        return None

    async def _detach(self, link: Link, is_closed: bool) -> None:
        await link.detach(is_closed)
        if isinstance(link, BufferedLink):
            del self._buffered[link]

    def transferred(self, transfers: Transfers) -> None:
        if self.transmitter.is_stopped:
            return
        self.transmitter.received(transfers.frames)
        link = self._link(transfers.handle)
        if isinstance(link, IncomingLink):
            link.transferred(transfers)
        elif link is not None:
            link.fail(ConditionError("illegal-state", "a receiver sent a transfer"))

    def accepted(self, first_id: int, last_id: int) -> None:
        first_tag = self._tag_of(first_id)
        self._channel.consumers.deliveries.settle_open(pb.ACK, first_tag, first_tag + last_id - first_id)

    def _tag_of(self, delivery_id: int) -> int:
        """Of the latest delivery that had this id."""
        next_tag = self._channel.consumers.deliveries.unacked.next
        return next_tag - ((next_tag - 1 - delivery_id) & p.SERIAL_MASK)

    def _settle(self, disposition: p.Disposition) -> None:
        first_id, last_id, outcome = disposition.first, disposition.last, disposition.outcome
        if not disposition.is_receiver or not (disposition.is_settled or outcome in _SETTLEMENTS):
            return
        settlement = pb.FAILED if disposition.delivery_failed else _SETTLEMENTS.get(outcome, pb.RETURNED)
        if disposition.undeliverable_here:
            settlement = pb.REJECT
        first_tag = self._tag_of(first_id)
        last_tag = first_tag + ((last_id - first_id) & p.SERIAL_MASK)
        deliveries = self._channel.consumers.deliveries
        if not items_of(disposition.annotations, MAP).left:
            deliveries.settle_open(settlement, first_tag, last_tag)
        else:
            try:
                deliveries.modify(settlement, first_tag, last_tag, disposition.annotations)
            except BrokerError as error:
                self.failed(error, None)
        if not disposition.is_settled:
            state = e.composite(outcome)
            self.transmitter.send_frames(disposition_frame(self.transmitter.channel, False, first_id, last_id, state))

    # Ending

    async def _end(self) -> None:
        await self._channel.hand_over()
        for link in self._links.values():
            await link.delete_own_queue()
        self.transmitter.send(p.END)
        self._close()

    def _close(self) -> None:
        self.stop()
        self._session.close_channel(self._channel)
        self._parent.session_ended(self.transmitter.channel)

    def stop(self) -> None:
        """Sends no more."""
        self.transmitter.waiting.watchers.pop(self._room_changed, None)
        self.transmitter.stop()
        for link in self._buffered:
            link.stop()

    def abort(self, is_forced: bool) -> None:
        self._channel.abort(pb.RETURNED if is_forced else pb.FAILED)
        self.stop()

    # Called by the channel

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        self._outcomes.confirmed(publications)

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        """Its publication has no targets, and so it is released."""

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        self._consuming[consumer.tag or ""].deliver(consumer, first_tag, messages, redelivered)
        self._limit_deliveries()

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        raise AssertionError("AMQP 1.0 has no get")

    def cancelled(self, consumer: Consumer) -> None:
        self._consuming[consumer.tag or ""].cancelled(consumer)

    def failed(self, error: BrokerError, cause: object) -> None:
        if error.kind is ErrorKind.UNAVAILABLE:
            self._parent.fail(error)
        elif isinstance(cause, Run):
            self._outcomes.failed(cause, error)
        elif isinstance(cause, Link):
            if cause.is_attached:
                cause.fail(error)
            else:
                cause.refuse(error)
        elif not self.transmitter.is_stopped:
            logger.info("Ending session %d of %s: %a", self.transmitter.channel, self._parent.name, str(error)[:255])
            self._channel.publisher.confirms.tell()
            self.transmitter.send(p.END, encode_error(error))
            self.abort(is_forced=False)
            if self._was_ended:
                self._close()

    def crashed(self) -> None:
        self._parent.crashed()
