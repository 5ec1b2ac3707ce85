"""An endpoint in this cluster, over the session layer."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from itertools import groupby
from typing import Final

from leveret.broker.catalog.grants import Grants
from leveret.broker.catalog.model import User
from leveret.broker.internode.futures import resolve
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.conversion import all_as_amqp091
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import PROPERTIES_BYTES_MAX, decode_route, encode_route
from leveret.broker.message.tables import Table
from leveret.broker.message.traits import Shapes, Traits
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.declaring import Declarations
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.channel import Channel
from leveret.broker.session.context import ChannelContext, SessionContext
from leveret.broker.session.flow import Flow
from leveret.broker.session.handler import Consumer, Publication, ReturnReason
from leveret.broker.session.publishing import IMPERSONATOR_TAG, Routed, metadata_of
from leveret.broker.session.session import Sessions
from leveret.broker.shovel.endpoint import CANCELLED, GONE, Endpoint, LinkError, NotFoundError

logger = logging.getLogger(__name__)

SCOPES: Final = ("configure:*/*/*", "write:*/*/*", "read:*/*/*")


class LocalEndpoint(Endpoint):
    def __init__(self, sessions: Sessions, uri: str) -> None:
        node = sessions.node
        super().__init__(uri, node.catalog.cluster_name, node.view.cluster_id)
        if self.vhost not in node.catalog.vhosts:
            raise LinkError(f"{self.uri}: there is no vhost '{self.vhost}'")
        self.only_queue: str | None = None  # If set, all that is published goes there, and keeps its route.
        self._sessions = sessions
        self._flow = Flow(node.turn, node.messenger.budget)
        user = User("(shovel)", tags=(IMPERSONATOR_TAG,), grants=Grants(SCOPES))
        self._session = SessionContext(
            node, sessions.replies, sessions.tenants, self._flow, user, node.catalog.vhosts[self.vhost]
        )
        self.channel = Channel(ChannelContext(self._session, 0, self))
        self.channel.select_confirms()
        self._declarations = Declarations(self.channel.declarer, self._session)
        self._shapes = Shapes()
        self._got: asyncio.Future[bool] = node.loop.create_future()

    @property
    def is_blocked(self) -> bool:
        return bool(self._sessions.alarm)

    def _refusal(self, error: BrokerError) -> LinkError:
        return (NotFoundError if error.kind is ErrorKind.NOT_FOUND else LinkError)(f"{self.uri}: {error}")

    async def declare(self, method: m.Method) -> m.Method:
        try:
            return await self._declarations.answer(method)
        except BrokerError as error:
            raise self._refusal(error) from None

    async def consume(self, queue: str, tag: str, prefetch: int, arguments: Table) -> None:
        consumers = self.channel.consumers
        consumers.set_prefetch(prefetch)
        try:
            consumers.start(await consumers.subscribe(tag, queue, arguments, no_ack=False))
        except BrokerError as error:
            raise self._refusal(error) from None

    async def cancel(self) -> None:
        for tag in list(self.channel.consumers.by_tag):
            await self.channel.consumers.cancel(tag)

    async def get(self, queue: str) -> bool:
        self._got = self._session.node.loop.create_future()
        self.channel.steps.submit(partial(self.channel.getter.get, queue, False))
        return await self._got

    def is_stream(self, name: str) -> bool:
        return (queue := self._session.vhost.queues.get(name)) is not None and queue.type == "stream"

    async def ask(self, queue: str, command: pb.Command) -> pb.Reply:
        return await self._session.node.queue_clients.of(self._session.vhost.queue(queue)).ask(command)

    def pause(self, is_paused: bool) -> None:
        if is_paused:
            self._flow.has_room = False
        else:
            self._flow.room_made()

    def ack(self, first_tag: int, last_tag: int) -> None:
        self.channel.steps.submit(partial(self.channel.consumers.acked, first_tag, last_tag))

    def publish(self, messages: MessageBatch, mandatory: bool) -> None:
        if self._session.node.catalog.vhosts.get(self.vhost) is not self._session.vhost:
            self.failed(BrokerError(ErrorKind.NOT_FOUND, f"vhost '{self.vhost}' was deleted"), None)
        steps = self.channel.steps
        steps.submit(self._session.node.alarms.disk_wait)
        steps.submit(partial(self._publish, messages, mandatory), size=messages.size)

    def _publish(self, messages: MessageBatch, mandatory: bool) -> Awaitable[None] | None:
        limit = self._sessions.max_message_bytes
        if messages.size > limit and (size := max(len(messages.body(at)) for at in range(messages.count))) > limit:
            raise BrokerError(ErrorKind.PRECONDITION_FAILED, f"a message of {size} bytes is above --max-message-size")
        if max(map(len, messages.all_properties())) > PROPERTIES_BYTES_MAX:
            raise BrokerError(
                ErrorKind.PRECONDITION_FAILED, f"a message has over {PROPERTIES_BYTES_MAX} bytes of properties"
            )
        bursts, at = [], 0
        kinds = zip(messages.all_routes(), map(self._traits_of, messages.all_properties()), strict=True)
        for (route, traits), run in groupby(kinds):
            count, (exchange, key) = len(list(run)), decode_route(route)
            if encode_route(exchange, key) != route:
                raise BrokerError(ErrorKind.MALFORMED, "a message has a malformed exchange or routing key")
            bursts.append(Burst(exchange, key, traits, messages.slice(at, at + count), mandatory))
            at += count
        if self.only_queue is None:
            return self.channel.publisher.publish(bursts)
        targets = [self._session.node.queue_clients.of(self._session.vhost.queue(self.only_queue))]
        routes = [Routed(burst, metadata_of(burst.traits, False), targets, ()) for burst in bursts]
        return self.channel.publisher.send_all(routes)

    def _traits_of(self, properties: bytes) -> Traits:
        shape = self._shapes.by_size.get(len(properties))
        if shape is not None and shape.pick_signature(properties) == shape.signature:
            return shape.traits
        return self._shapes.traits_of(properties)

    async def close(self) -> None:
        try:
            await self.channel.hand_over(pb.UNSEEN)
        finally:
            self.channel.abort(pb.UNSEEN)
            self._sessions.past_traffic.add(self.channel.context.traffic)

    # Called by the channel

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        self.on_messages(first_tag, all_as_amqp091(messages))

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        if self.only_queue and self.only_queue not in self._session.vhost.queues:
            self.end(GONE)  # A queue that is deleted answers as if it had taken what was on its way.
        for publication in () if self.ended.done() else publications:
            first, refusals = publication.first_tag, publication.refusals
            if refusals:
                for is_refused, run in groupby(range(publication.count), refusals.__contains__):
                    places = list(run)
                    self.on_answer(first + places[0], first + places[-1], not is_refused)
            else:
                self.on_answer(first, first + publication.count - 1, True)

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        self.end(GONE)

    def cancelled(self, consumer: Consumer) -> None:
        self.end(CANCELLED)

    def failed(self, error: BrokerError, cause: object) -> None:
        self.end(str(error))
        self.channel.abort(pb.UNSEEN)

    def crashed(self) -> None:
        logger.exception("A link failed")
        self.failed(BrokerError(ErrorKind.INTERNAL_ERROR, "see the node's log"), None)

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        if message:
            self.on_messages(tag, all_as_amqp091(message))
        resolve(self._got, message is not None)
