"""Connections, channels and consumers, on whichever node they are."""

from collections.abc import Callable, Container
from functools import partial
from operator import itemgetter
from typing import Any, Final

from leveret.broker.catalog.keys import STREAM
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import missing
from leveret.broker.client.subscription import StreamSubscription
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import take_census
from leveret.broker.management.context import Context
from leveret.broker.management.listing import Arrangement, Shortcuts, View, columns
from leveret.broker.management.pacing import mapped, slices, unavailable
from leveret.broker.management.rates import MESSAGE_STATS, counts_of, message_stats, with_rates
from leveret.broker.management.roster import Found, Roster, Selection
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.connection import Connection
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Consumer
from leveret.broker.session.session import Session
from leveret.raft.names import worker_index, worker_name

CLOSE_REASON: Final = "Closed via management plugin"  # Some clients match RabbitMQ's words.
OCTETS: Final = ("recv_oct", "send_oct")

routes = Routes()


Client = tuple[Connection, Session]
Opened = tuple[Connection, Session, Channel]
Consuming = tuple[Connection, Session, Channel, Consumer]


def selected(context: Context, selection: Selection) -> list[Client]:
    return [
        (connection, session)
        for connection in context.frontend.connections
        if (session := connection.session)
        and selection.name in (None, connection.name)
        and selection.user in (None, session.context.user.name)
        and (selection.vhosts is None or session.context.vhost.name in selection.vhosts)
        and (selection.protocol is None or connection.protocol.startswith(selection.protocol))
    ]


def unacked_in(session: Session) -> int:
    return sum(channel.consumers.deliveries.unacked.count for channel in session.channels.values())


def selection_of(call: Call, name: str | None = None) -> Selection:
    """What the path names, among the user's own unless they may see, or close, everybody's."""
    user = call.path.get("user")
    if not call.sees_all_vhosts:
        user = call.user.name if user in (None, call.user.name) else ""
    return Selection(user, {call.vhost.name} if "vhost" in call.path else None, name or call.path.get("connection"))


def no_such_client(call: Call, answered: Container[str], kind: str) -> BrokerError:
    if silent := call.context.silent_nodes(answered):
        return unavailable(f"no node that answered has that {kind}, and {', '.join(silent)} did not answer")
    return missing(f"{kind} '{call.path[kind]}'")


def only(call: Call, found: Found, kind: str) -> View:
    for view in found.views:
        if view["name"] == call.path[kind]:
            return columns(call)(view)
    raise no_such_client(call, found.answered, kind)


def client_fields(prefix: str = "") -> Shortcuts[Any]:
    """What a client is searched by, for an item that begins with a connection and its session."""
    return {
        f"{prefix}name": lambda item: item[0].name,
        f"{prefix}user_provided_name": lambda item: item[0].properties.get("connection_name"),
        f"{prefix}user": lambda item: item[1].context.user.name,
    }


def _placement_fields(context: Context) -> Shortcuts[Any]:
    return {"vhost": lambda item: item[1].context.vhost.name, "node": lambda _: context.node.public_name}


def _rate(context: Context, subject: Callable[[Any], object], place: int, item: object) -> float:
    rates = context.statistics.clients.rates.get(subject(item))
    return rates[place] if rates else 0


# Connections


async def _select_connections(context: Context, selection: Selection) -> list[Client]:
    return selected(context, selection)


def _describe_connection(context: Context, client: Client) -> View:
    connection, session = client
    octets = connection.received_bytes, connection.socket.sent_bytes
    tls = connection.socket.transport.get_extra_info("ssl_object")
    return {
        **_connection_details(connection),
        "user": session.context.user.name,
        "vhost": session.context.vhost.name,
        "node": context.node.public_name,
        "worker": worker_index(context.node.name),
        "state": _state(context, connection),
        "type": "network",
        "protocol": connection.protocol,
        "host": connection.local[0],
        "port": connection.local[1],
        "ssl": tls is not None,
        "ssl_protocol": tls and tls.version(),
        "ssl_cipher": tls and tls.cipher()[0],
        "auth_mechanism": connection.mechanism,
        "channels": len(session.channels),
        **connection.details(),
        "timeout": round(connection.heartbeat_seconds),
        "messages_unacknowledged": unacked_in(session),
        "client_properties": connection.properties,
        "user_provided_name": connection.properties.get("connection_name"),
        "connected_at": connection.connected_at_ms,
        **with_rates(OCTETS, octets, context.statistics.clients.rates.get(connection, ())),
    }


def _connection_details(connection: Connection) -> View:
    return {"name": connection.name, "peer_host": connection.peer[0], "peer_port": connection.peer[1]}


def _state(context: Context, connection: Connection) -> str:
    if context.node.alarms.reason:
        return "blocked" if connection.session and connection.session.is_blocked else "blocking"
    return "running" if connection.socket.is_reading else "flow"


def _connection_shortcuts(context: Context) -> Shortcuts[Client]:
    return {
        **_placement_fields(context),
        "protocol": lambda client: client[0].protocol,
        "state": lambda client: _state(context, client[0]),
        "channels": lambda client: len(client[1].channels),
        "messages_unacknowledged": lambda client: unacked_in(client[1]),
        **{f"{name}_details.rate": partial(_rate, context, itemgetter(0), at) for at, name in enumerate(OCTETS)},
    }


CONNECTIONS: Final = Roster(
    routes,
    "connection_views",
    _select_connections,
    _describe_connection,
    label=lambda client: client[0].name,
    searched={
        **client_fields(),
        "client_id": lambda client: client[0].details().get("client_id"),
        "container_id": lambda client: client[0].details().get("container_id"),
    },
    shortcuts=_connection_shortcuts,
)


@routes("GET", "/api/connections", "/api/connections/username/{user}", tag=Tag.MANAGEMENT)
@routes("GET", "/api/vhosts/{vhost}/connections", tag=Tag.MANAGEMENT)
async def list_connections(call: Call) -> object:
    selection = selection_of(call)
    selection.protocol = call.option("protocol", str, "") or None
    return await CONNECTIONS.listed(call, selection)


@routes("GET", "/api/connections/{connection}", tag=Tag.MANAGEMENT)
async def show_connection(call: Call) -> object:
    return only(call, await CONNECTIONS.whole(call.context, selection_of(call)), "connection")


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
    closed = await call.context.ask(close_selected, (selection_of(call), reason))
    if "connection" in call.path and not any(closed.values()):
        raise no_such_client(call, closed, "connection")
    if count := sum(closed.values()):
        name = call.path.get("connection") or call.path["user"]
        await call.node.audit.record("connection.forced", call.actor, "", name, connections=count, reason=reason)


# Channels


async def _select_channels(context: Context, selection: Selection) -> list[Opened]:
    return [
        (connection, session, channel)
        async for some in slices(selected(context, selection))
        for connection, session in some
        for channel in session.channels.values()
    ]


def _channel_name(connection: Connection, channel: Channel) -> str:
    return f"{connection.name} ({channel.context.number})"


def _channel_label(item: Opened | Consuming) -> str:
    return _channel_name(item[0], item[2])


def _channel_details(connection: Connection, channel: Channel) -> View:
    number, session = channel.context.number, channel.context.session
    return {
        "name": _channel_name(connection, channel),
        "number": number,
        "user": session.user.name,
        "node": session.node.public_name,
        "worker": worker_index(session.node.name),
        "user_provided_name": connection.properties.get("connection_name") or "",
    }


def _channel_state(context: Context, opened: Opened) -> str:
    return _state(context, opened[0]) if opened[2].context.is_open else "closing"


def _describe_channel(context: Context, opened: Opened) -> View:
    connection, _, channel = opened
    publisher, consumers = channel.publisher, channel.consumers
    rates = context.statistics.clients.rates.get(channel, ())
    return {
        **_channel_details(connection, channel),
        "vhost": channel.context.session.vhost.name,
        "state": _channel_state(context, opened),
        "connection_details": _connection_details(connection),
        "confirm": publisher.confirms.is_selected,
        "transactional": publisher.transaction is not None,
        "prefetch_count": consumers.prefetch,
        "global_prefetch_count": consumers.dispatcher.shared_limit,
        "consumer_count": len(consumers.by_tag),
        "messages_unacknowledged": consumers.deliveries.unacked.count,
        "messages_uncommitted": sum(each.burst.messages.count for each in publisher.transaction or ()),
        "acks_uncommitted": consumers.deliveries.uncommitted_count,
        "messages_unconfirmed": publisher.confirms.unconfirmed_count,
        "message_stats": message_stats(counts_of(channel.context.traffic), rates),
    }


def _channel_shortcuts(context: Context) -> Shortcuts[Opened]:
    rate = partial(_rate, context, itemgetter(2))
    return {
        **_placement_fields(context),
        "state": partial(_channel_state, context),
        "consumer_count": lambda opened: len(opened[2].consumers.by_tag),
        "messages_unacknowledged": lambda opened: opened[2].consumers.deliveries.unacked.count,
        "messages_unconfirmed": lambda opened: opened[2].publisher.confirms.unconfirmed_count,
        **{f"message_stats.{name}_details.rate": partial(rate, at) for at, name in enumerate(MESSAGE_STATS)},
    }


CHANNELS: Final = Roster(
    routes,
    "channel_views",
    _select_channels,
    _describe_channel,
    label=_channel_label,
    searched={**client_fields(), "name": _channel_label},
    shortcuts=_channel_shortcuts,
)


@routes("GET", "/api/channels", "/api/connections/{connection}/channels", tag=Tag.MANAGEMENT)
@routes("GET", "/api/vhosts/{vhost}/channels", tag=Tag.MANAGEMENT)
async def list_channels(call: Call) -> object:
    return await CHANNELS.listed(call, selection_of(call))


@routes("GET", "/api/channels/{channel}", tag=Tag.MANAGEMENT)
async def show_channel(call: Call) -> object:
    name = call.path["channel"]
    selection = selection_of(call, name.rpartition(" (")[0] or name)
    view = only(call, await CHANNELS.whole(call.context, selection), "channel")
    consumers = (await CONSUMERS.whole(call.context, selection)).views
    return view | columns(call)({"consumer_details": [c for c in consumers if c["channel_details"]["name"] == name]})


# Consumers


async def _select_consumers(context: Context, selection: Selection) -> list[Consuming]:
    if selection.queue_id is not None:
        queue_client = context.node.queue_clients.by_id.get(selection.queue_id)
        if queue_client is None or not queue_client.subscribers:
            return []
    return [
        (connection, session, channel, consumer)
        async for some in slices(selected(context, selection))
        for connection, session in some
        for channel in session.channels.values()
        for consumer in channel.consumers.by_tag.values()
        if selection.queue_id in (None, consumer.subscription.queue_client.queue.id)
    ]


def _describe_consumer(context: Context, consuming: Consuming) -> View:
    connection, _, channel, consumer = consuming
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
        "consumer_timeout": consumer.timeout_ms or 0,
        "arguments": consumer.arguments or {},
        "messages_unacknowledged": subscription.unsettled,
        **({"offset": subscription.next_offset} if isinstance(subscription, StreamSubscription) else {}),
    }


async def _complete_consumers(context: Context, views: list[View]) -> list[View]:
    """Adds what only the queues' leaders know."""
    used = filter(None, map(context.catalog.queues_by_id.get, {view["key"][0] for view in views}))
    queues = {queue.id: queue for queue in used if queue.type == STREAM or queue.settings.single_active_consumer}
    census = await take_census(context, queues.values()) if queues else None

    def complete(view: View) -> View:
        queue_id, consumer_id = view.pop("key")
        queue, status = queues.get(queue_id), "up"
        if queue and census:
            figures = census.figures(queue)
            if queue.settings.single_active_consumer:
                worker = worker_name(view["channel_details"]["node"], view["channel_details"].get("worker", 0))
                is_chosen = figures.active_consumer == (worker, consumer_id)
                status = "single_active" if is_chosen else "waiting"
            if view.get("offset") is not None:
                view["offset_lag"] = max(0, figures.next_offset - view["offset"]) if figures.leader else None
        return view | {"active": status != "waiting", "activity_status": status}

    return await mapped(complete, views)


CONSUMERS: Final = Roster(
    routes,
    "consumer_views",
    _select_consumers,
    _describe_consumer,
    label=lambda each: f"{_channel_label(each)} {each[3].tag}",
    searched={
        **client_fields("channel_details."),
        "channel_details.name": _channel_label,
        "consumer_tag": lambda each: each[3].tag,
        "queue.name": lambda each: each[3].subscription.queue_client.queue.name,
    },
    shortcuts=lambda _: {"messages_unacknowledged": lambda each: each[3].subscription.unsettled},
    complete=_complete_consumers,
    completed=("active", "activity_status", "offset_lag"),
)


async def consumers_of(call: Call, queue: Queue, count: int | None = None) -> list[View]:
    selection = Selection(selection_of(call).user, {queue.vhost}, queue_id=queue.id)
    return (await CONSUMERS.find(call.context, selection, Arrangement(), slice(count))).views


@routes("GET", "/api/consumers", "/api/consumers/{vhost}", tag=Tag.MANAGEMENT)
async def list_consumers(call: Call) -> object:
    return await CONSUMERS.listed(call, selection_of(call))
