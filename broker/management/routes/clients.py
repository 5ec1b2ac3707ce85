"""Connections, channels and consumers, on whichever node they are."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Final

from msgspec import Struct

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import missing
from leveret.broker.client.subscription import StreamSubscription
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import Census, take_census
from leveret.broker.management.context import Context, Question
from leveret.broker.management.listing import View, columns, list_views, show
from leveret.broker.management.pacing import mapped, unavailable
from leveret.broker.management.rates import counts_of, message_stats, with_rates
from leveret.broker.management.table import Routes
from leveret.broker.protocols.connection import Connection
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Consumer
from leveret.broker.session.session import Session

CLOSE_REASON: Final = "Closed via management plugin"  # Some clients match RabbitMQ's words.

routes = Routes()


class Selection(Struct):
    """Of connections. What is None selects all."""

    user: str | None = None
    vhosts: set[str] | None = None
    name: str | None = None
    queue_id: int | None = None  # For consumers.


def selected(context: Context, selection: Selection) -> list[tuple[Connection, Session]]:
    return [
        (connection, session)
        for connection in context.frontend.connections
        if (session := connection.session)
        and selection.name in (None, connection.name)
        and selection.user in (None, session.context.user.name)
        and (selection.vhosts is None or session.context.vhost.name in selection.vhosts)
    ]


def _selection(call: Call, name: str | None = None) -> Selection:
    """What the path names, among the user's own unless they may see, or close, everybody's."""
    user = call.path.get("user")
    if not call.sees_all_vhosts:
        user = call.user.name if user in (None, call.user.name) else ""
    return Selection(user, {call.vhost.name} if "vhost" in call.path else None, name or call.path.get("connection"))


async def _gather(call: Call, question: Question[Selection, list[View]], selection: Selection) -> list[View]:
    answers = await call.context.ask(question, selection)
    return sorted((view for views in answers.values() for view in views), key=itemgetter("name"))


def _only(call: Call, views: Iterable[View], kind: str) -> View:
    return show(call, views, f"{kind} '{call.path[kind]}'", name=call.path[kind])


# Connections


@routes.question
async def connection_views(context: Context, selection: Selection) -> list[View]:
    return await mapped(lambda pair: _describe_connection(context, *pair), selected(context, selection))


def _describe_connection(context: Context, connection: Connection, session: Session) -> View:
    octets = connection.received_bytes, connection.socket.sent_bytes
    tls = connection.socket.transport.get_extra_info("ssl_object")
    return {
        **_connection_details(connection),
        "user": session.context.user.name,
        "vhost": session.context.vhost.name,
        "node": context.node.name,
        "state": _state(context, connection),
        "type": "network",
        "protocol": connection.protocol,
        "host": connection.local[0],
        "port": connection.local[1],
        "ssl": tls is not None,
        "ssl_protocol": tls and tls.version(),
        "auth_mechanism": connection.mechanism,
        "channels": len(session.channels),
        **connection.details(),
        "timeout": round(connection.heartbeat_seconds),
        "client_properties": connection.properties,
        "user_provided_name": connection.properties.get("connection_name"),
        "connected_at": connection.connected_at_ms,
        **with_rates(("recv_oct", "send_oct"), octets, context.statistics.clients.rates.get(connection, ())),
    }


def _connection_details(connection: Connection) -> View:
    return {"name": connection.name, "peer_host": connection.peer[0], "peer_port": connection.peer[1]}


def _state(context: Context, connection: Connection) -> str:
    if context.node.alarms.reason:
        return "blocked" if connection.session and connection.session.is_blocked else "blocking"
    return "running" if connection.socket.is_reading else "flow"


@routes("GET", "/api/connections", "/api/connections/username/{user}", tag=Tag.MANAGEMENT)
@routes("GET", "/api/vhosts/{vhost}/connections", tag=Tag.MANAGEMENT)
async def list_connections(call: Call) -> object:
    return await list_views(call, await _gather(call, connection_views, _selection(call)))


@routes("GET", "/api/connections/{connection}", tag=Tag.MANAGEMENT)
async def show_connection(call: Call) -> object:
    return _only(call, await _gather(call, connection_views, _selection(call)), "connection")


@routes.question
async def close_selected(context: Context, query: tuple[Selection, str]) -> int:
    selection, reason = query
    return len(await mapped(lambda pair: pair[0].force_close(reason), selected(context, selection)))


@routes(
    "DELETE",
    "/api/connections/{connection}",
    "/api/connections/username/{user}",
    tag=Tag.MANAGEMENT,
    needs_majority=False,
)
async def close_connections(call: Call) -> None:
    reason = call.request.headers.get("X-Reason", CLOSE_REASON)
    closed = await call.context.ask(close_selected, (_selection(call), reason))
    if "connection" in call.path and not any(closed.values()):
        if silent := sorted(call.context.catalog.nodes.keys() - closed.keys()):
            raise unavailable(f"no node that answered has that connection, and {', '.join(silent)} did not answer")
        raise missing(f"connection '{call.path['connection']}'")


# Channels


async def _for_channels(
    context: Context, selection: Selection, describe: Callable[[Connection, Channel], list[View]]
) -> list[View]:
    channels = [(each, channel) for each, its in selected(context, selection) for channel in its.channels.values()]
    return [view for views in await mapped(lambda pair: describe(*pair), channels) for view in views]


@routes.question
async def channel_views(context: Context, selection: Selection) -> list[View]:
    return await _for_channels(context, selection, lambda *pair: [_describe_channel(context, *pair)])


def _channel_details(connection: Connection, channel: Channel) -> View:
    number, session = channel.context.number, channel.context.session
    return {
        "name": f"{connection.name} ({number})",
        "number": number,
        "user": session.user.name,
        "node": session.node.name,
    }


def _describe_channel(context: Context, connection: Connection, channel: Channel) -> View:
    publisher, consumers = channel.publisher, channel.consumers
    rates = context.statistics.clients.rates.get(channel, ())
    return {
        **_channel_details(connection, channel),
        "vhost": channel.context.session.vhost.name,
        "state": _state(context, connection) if channel.context.is_open else "closing",
        "connection_details": _connection_details(connection),
        "confirm": publisher.confirms.is_selected,
        "transactional": publisher.transaction is not None,
        "prefetch_count": consumers.prefetch,
        "global_prefetch_count": consumers.dispatcher.shared_limit,
        "consumer_count": len(consumers.by_tag),
        "messages_unacknowledged": consumers.deliveries.unacked.count,
        "messages_unconfirmed": publisher.confirms.unconfirmed_count,
        "message_stats": message_stats(counts_of(channel.context.traffic), rates),
    }


@routes("GET", "/api/channels", "/api/connections/{connection}/channels", tag=Tag.MANAGEMENT)
@routes("GET", "/api/vhosts/{vhost}/channels", tag=Tag.MANAGEMENT)
async def list_channels(call: Call) -> object:
    return await list_views(call, await _gather(call, channel_views, _selection(call)))


@routes("GET", "/api/channels/{channel}", tag=Tag.MANAGEMENT)
async def show_channel(call: Call) -> object:
    name = call.path["channel"]
    selection = _selection(call, name.rpartition(" (")[0] or name)
    view = _only(call, await _gather(call, channel_views, selection), "channel")
    consumers = await _consumers(call.context, selection)
    return view | columns(call)({"consumer_details": [c for c in consumers if c["channel_details"]["name"] == name]})


# Consumers


@routes.question
async def consumer_views(context: Context, selection: Selection) -> list[View]:
    def describe(connection: Connection, channel: Channel) -> list[View]:
        return [
            _describe_consumer(connection, channel, consumer)
            for consumer in channel.consumers.by_tag.values()
            if selection.queue_id in (None, consumer.subscription.queue_client.queue.id)
        ]

    if selection.queue_id is not None:
        queue_client = context.node.queue_clients.by_id.get(selection.queue_id)
        if queue_client is None or not queue_client.subscribers:
            return []
    return await _for_channels(context, selection, describe)


def _describe_consumer(connection: Connection, channel: Channel, consumer: Consumer) -> View:
    subscription = consumer.subscription
    queue = subscription.queue_client.queue
    details = _connection_details(connection) | {"connection_name": connection.name}
    return {
        "key": (queue.id, subscription.id),
        "consumer_tag": consumer.tag,
        "queue": {"name": queue.name, "vhost": queue.vhost},
        "channel_details": details | _channel_details(connection, channel),
        "ack_required": not consumer.no_ack,
        "exclusive": consumer.exclusive,
        "prefetch_count": consumer.prefetch,
        "consumer_timeout": consumer.timeout_ms,
        "arguments": consumer.arguments or {},
        "messages_unacknowledged": subscription.unsettled,
        "offset": subscription.position if isinstance(subscription, StreamSubscription) else None,
    }


async def _consumers(context: Context, selection: Selection, census: Census | None = None) -> list[View]:
    """Adds what only the queues' leaders know."""
    views = [view for views in (await context.ask(consumer_views, selection)).values() for view in views]
    queues = context.catalog.queues_by_id
    known = census or await take_census(context)

    def complete(view: View) -> View:
        queue_id, consumer_id = view.pop("key")
        queue, status, lag = queues.get(queue_id), "up", None
        if queue:
            figures = known.figures(queue)
            if queue.settings.single_active_consumer:
                is_chosen = figures.active_consumer == (view["channel_details"]["node"], consumer_id)
                status = "single_active" if is_chosen else "waiting"
            if view["offset"] is not None and figures.leader:
                lag = max(0, figures.next_offset - view["offset"])
        return view | {"active": status != "waiting", "activity_status": status, "offset_lag": lag}

    return await mapped(complete, views)


async def consumers_of(call: Call, census: Census, queue: Queue) -> list[View]:
    return await _consumers(call.context, Selection(_selection(call).user, {queue.vhost}, queue_id=queue.id), census)


@routes("GET", "/api/consumers", "/api/consumers/{vhost}", tag=Tag.MANAGEMENT)
async def list_consumers(call: Call) -> object:
    return await list_views(call, await _consumers(call.context, _selection(call)))
