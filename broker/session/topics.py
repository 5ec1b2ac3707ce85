"""A connection's hold on a session in its vhost's topic log, within its user's permissions."""

from collections.abc import Callable
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.access import ACTIONS
from leveret.broker.catalog.grants import Grants
from leveret.broker.catalog.keys import TOPIC_LOG_NAME
from leveret.broker.catalog.model import Permission
from leveret.broker.catalog.refusals import refused
from leveret.broker.client.topic_feed import Receiver, TopicFeed, feed_of
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_bytes
from leveret.broker.message.topics import QOS, TOPIC_EXCHANGE, binding_key_of, routing_key_of
from leveret.broker.schema import topics_pb2 as pb
from leveret.broker.schema.queue_pb2 import ACK, Command, Reply
from leveret.broker.session.context import SessionContext

CONNECTION_BITS: Final = 32  # A connection's id is its node's boot number, followed by a counter this wide.
RECHECK_TURNS: Final = 200
RECHECK_TURN_SECONDS: Final = 0.01


async def open_topic_feed(session: SessionContext) -> TopicFeed:
    """The first client of a vhost has its log made."""
    node, vhost = session.node, session.vhost
    while TOPIC_LOG_NAME not in vhost.queues:
        try:
            node.catalog_replica.require_level(2, "MQTT")
        except BrokerError as error:
            raise BrokerError(ErrorKind.UNAVAILABLE, error.detail) from None
        await node.catalog_replica.change(changes.open_topic_log(vhost.name, node.view.down))
        node.access.check_vhost(session.user, vhost.name)
        if node.catalog.vhosts[vhost.name] is not vhost:
            raise BrokerError(ErrorKind.UNAVAILABLE, f"vhost '{vhost.name}' is deleted")
    return feed_of(node.queue_clients.of(vhost.queues[TOPIC_LOG_NAME]))


class Attachment:
    def __init__(self, session: SessionContext, feed: TopicFeed, client_id: str) -> None:
        assert session.owner is not None
        self.connection = session.owner.boot << CONNECTION_BITS | session.owner.connection
        self.index = 0  # Of the entry that gave it the session.
        self.filters: dict[bytes, tuple[int, int]] = {}  # The options and the identifier of each.
        self.queue_client = feed.queue_client
        self._session = session
        self._feed = feed
        self._client_id = session.client_id = client_id
        self._is_detached = False
        self._checked_permissions = self._permissions()

    def attach(self, request: pb.Attach, then: Callable[[pb.Resumption | BrokerError | None], None]) -> None:
        """`then` hears of a session that goes on, of a new one, or of a refusal. It should `listen` at once."""

        def replied(reply: Reply | BrokerError) -> None:
            if self._is_detached:
                return
            if isinstance(reply, BrokerError):
                then(BrokerError(ErrorKind.UNAVAILABLE, reply.detail))
            elif reply.refusal:
                then(refused(f"the session of client '{self._client_id}' belongs to another user"))
            else:
                self.index = reply.index
                self.filters = {each.filter: (each.options, each.identifier) for each in reply.resumption.filters}
                then(reply.resumption if reply.HasField("resumption") else None)

        session = self._session
        request.client_id, request.user = to_bytes(self._client_id), session.user.name
        request.may_take_others = session.node.access.permits(
            session.user, session.vhost.name, "configure", "queue", self.queue_name(1)
        )
        self.queue_client.command(self._command(pb.TopicCommand(attach=request)), replied)

    def listen(self, receiver: Receiver) -> None:
        self._feed.add(self.connection, receiver)

    def detach(self, request: pb.Detach) -> None:
        """Only the first call counts."""
        if not self._is_detached:
            self._is_detached = True
            self._feed.remove(self.connection)
            self.queue_client.command(self._command(pb.TopicCommand(detach=request)))

    def _command(self, command: pb.TopicCommand) -> Command:
        command.connection = self.connection
        return Command(topic=command)

    async def _perform(self, command: pb.TopicCommand, at_once: Callable[[], None]) -> None:
        def replied(reply: Reply | BrokerError) -> None:
            if isinstance(reply, Reply) and not reply.refusal:
                at_once()

        if (await self.queue_client.ask(self._command(command), replied)).refusal:
            raise BrokerError(ErrorKind.UNAVAILABLE, "the session has gone to another connection")

    # Permissions

    def queue_name(self, qos: int) -> str:
        """RabbitMQ has a queue of this name, and so users' permissions speak of it."""
        return f"mqtt-subscription-{self._client_id}qos{min(qos, 1)}"

    def may_subscribe(self, topic_filter: bytes, options: int) -> bool:
        session, queue = self._session, self.queue_name(options & QOS)
        try:
            for action in ACTIONS:
                session.check(action, "queue", queue)
            session.check("read", "exchange", TOPIC_EXCHANGE)
            session.check_topic("read", TOPIC_EXCHANGE, [binding_key_of(topic_filter)])
        except BrokerError:
            return False
        return True

    def _permissions(self) -> tuple[Permission | None, Permission | None, Grants | None]:
        vhost, user = self._session.vhost, self._session.user
        return vhost.permissions.get(user.name), vhost.topic_permissions.get((user.name, TOPIC_EXCHANGE)), user.grants

    def recheck_access(self, on_forbidden: Callable[[], None]) -> None:
        """A whole fleet may share a user, so its connections take turns."""

        def check() -> None:
            if not self._is_detached and self._forbidden():
                on_forbidden()

        if self._permissions() != self._checked_permissions:
            self._checked_permissions = self._permissions()
            self._session.node.loop.call_later(self.connection % RECHECK_TURNS * RECHECK_TURN_SECONDS, check)

    def _forbidden(self) -> list[bytes]:
        return [each for each, (options, _) in self.filters.items() if not self.may_subscribe(each, options)]

    def check_will(self, topic: bytes) -> None:
        self._session.check("write", "exchange", TOPIC_EXCHANGE)
        self._session.check_topic("write", TOPIC_EXCHANGE, [routing_key_of(topic)])

    def drop_forbidden(self) -> bool:
        """Ends the subscriptions that its user may no longer have, and says whether there were any."""
        forbidden = self._forbidden()
        for each in forbidden:
            del self.filters[each]
        if forbidden:
            self.queue_client.command(self._command(_unsubscribing(forbidden)))
        return bool(forbidden)

    # Subscribing

    async def subscribe(self, filters: list[pb.TopicFilter], at_once: Callable[[], None]) -> None:
        """They must have been checked. `at_once` is called before anything that they bring is delivered."""
        for each in filters:
            self.filters[each.filter] = each.options, each.identifier
        await self._perform(pb.TopicCommand(subscribe=pb.TopicFilters(filters=filters)), at_once)

    async def unsubscribe(self, filters: list[bytes], at_once: Callable[[], None]) -> None:
        await self._perform(_unsubscribing(filters), at_once)
        for each in filters:
            self.filters.pop(each, None)

    # Deliveries

    def ask(self, position: int, size: int) -> None:
        self._feed.ask(self.connection, position, size)

    def settle(self, first: int, last: int) -> None:
        self.queue_client.settle(self.connection, ACK, first, last, urgent=False)

    def record(self, handshakes: pb.Handshakes, then: Callable[[], None]) -> None:
        """`then` is called once any node would know of them, and never if this connection has lost its session."""

        def replied(reply: Reply | BrokerError) -> None:
            if isinstance(reply, Reply) and not reply.refusal:
                then()

        self.queue_client.command(self._command(pb.TopicCommand(handshakes=handshakes)), replied)


def _unsubscribing(filters: list[bytes]) -> pb.TopicCommand:
    return pb.TopicCommand(unsubscribe=pb.TopicFilters(filters=[pb.TopicFilter(filter=each) for each in filters]))
