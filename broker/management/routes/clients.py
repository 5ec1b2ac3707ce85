"""Connections, channels and consumers, on whichever node they are."""

from collections.abc import Callable, Container, Iterator, Mapping
from itertools import chain
from typing import Final

from aiohttp import web
from msgspec import Struct

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import missing
from leveret.broker.client.subscription import StreamSubscription
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import Census, take_census
from leveret.broker.management.context import Context
from leveret.broker.management.listing import View, columns, list_items
from leveret.broker.management.pacing import filtered, mapped, unavailable
from leveret.broker.management.rates import counts_of, message_stats, with_rates
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.connection import Connection
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Consumer
from leveret.broker.session.session import Session
from leveret.raft.names import worker_index, worker_name

CLOSE_REASON: Final = "Closed via management plugin"  # Some clients match RabbitMQ's words.
SEARCHED: Final = ("name", "user_provided_name", "user", "consumer_tag")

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


def unacked_in(session: Session) -> int:
    return sum(channel.consumers.deliveries.unacked.count for channel in session.channels.values())


def selection_of(call: Call, name: str | None = None) -> Selection:
    """What the path names, among the user's own unless they may see, or close, everybody's."""
    user = call.path.get("user")
    if not call.sees_all_vhosts:
        user = call.user.name if user in (None, call.user.name) else ""
    return Selection(user, {call.vhost.name} if "vhost" in call.path else None, name or call.path.get("connection"))


Answers = Mapping[str, list[View]]  # By node.


def no_such_client(call: Call, answered: Container[str], kind: str) -> BrokerError:
    if silent := call.context.silent_nodes(answered):
        return unavailable(f"no node that answered has that {kind}, and {', '.join(silent)} did not answer")
    return missing(f"{kind} '{call.path[kind]}'")


def _only(call: Call, answers: Answers, kind: str) -> View:
    for view in chain.from_iterable(answers.values()):
        if view["name"] == call.path[kind]:
            return columns(call)(view)
    raise no_such_client(call, answers, kind)


def _searchable(view: View) -> Iterator[str]:
    for part in view, view.get("channel_details", {}), view.get("queue", {}):
        yield from (text for field in SEARCHED if isinstance(text := part.get(field), str))


async def _list(call: Call, answers: Answers) -> web.Response:
    """A page says who did not answer."""
    views = sorted(chain.from_iterable(answers.values()), key=lambda view: view.get("name", ""))
    total = len(views)
    if wanted := call.option("search", str, "").casefold():
        views = await filtered(lambda view: any(wanted in text.casefold() for text in _searchable(view)), views)
    return await list_items(
        call, views, lambda view: view, total_count=total, unreachable_nodes=call.context.silent_nodes(answers)
    )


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
    return await _list(call, await call.context.ask(connection_views, selection_of(call)))


@routes("GET", "/api/connections/{connection}", tag=Tag.MANAGEMENT)
async def show_connection(call: Call) -> object:
    return _only(call, await call.context.ask(connection_views, selection_of(call)), "connection")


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
        "node": session.node.public_name,
        "worker": worker_index(session.node.name),
        "user_provided_name": connection.properties.get("connection_name") or "",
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
        "messages_uncommitted": sum(each.burst.messages.count for each in publisher.transaction or ()),
        "acks_uncommitted": consumers.deliveries.uncommitted_count,
        "messages_unconfirmed": publisher.confirms.unconfirmed_count,
        "message_stats": message_stats(counts_of(channel.context.traffic), rates),
    }


@routes("GET", "/api/channels", "/api/connections/{connection}/channels", tag=Tag.MANAGEMENT)
@routes("GET", "/api/vhosts/{vhost}/channels", tag=Tag.MANAGEMENT)
async def list_channels(call: Call) -> object:
    return await _list(call, await call.context.ask(channel_views, selection_of(call)))


@routes("GET", "/api/channels/{channel}", tag=Tag.MANAGEMENT)
async def show_channel(call: Call) -> object:
    name = call.path["channel"]
    selection = selection_of(call, name.rpartition(" (")[0] or name)
    view = _only(call, await call.context.ask(channel_views, selection), "channel")
    consumers = chain.from_iterable((await _consumers(call.context, selection)).values())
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
        "consumer_timeout": consumer.timeout_ms or 0,
        "arguments": consumer.arguments or {},
        "messages_unacknowledged": subscription.unsettled,
        **({"offset": subscription.next_offset} if isinstance(subscription, StreamSubscription) else {}),
    }


async def _consumers(context: Context, selection: Selection, census: Census | None = None) -> Answers:
    """Adds what only the queues' leaders know."""
    answers = await context.ask(consumer_views, selection)
    queues = context.catalog.queues_by_id
    known = census or await take_census(context)

    def complete(view: View) -> View:
        queue_id, consumer_id = view.pop("key")
        queue, status = queues.get(queue_id), "up"
        if queue:
            figures = known.figures(queue)
            if queue.settings.single_active_consumer:
                worker = worker_name(view["channel_details"]["node"], view["channel_details"].get("worker", 0))
                is_chosen = figures.active_consumer == (worker, consumer_id)
                status = "single_active" if is_chosen else "waiting"
            if view.get("offset") is not None:
                view["offset_lag"] = max(0, figures.next_offset - view["offset"]) if figures.leader else None
        return view | {"active": status != "waiting", "activity_status": status}

    return {node: await mapped(complete, views) for node, views in answers.items()}


async def consumers_of(call: Call, census: Census, queue: Queue) -> list[View]:
    selection = Selection(selection_of(call).user, {queue.vhost}, queue_id=queue.id)
    return list(chain.from_iterable((await _consumers(call.context, selection, census)).values()))


@routes("GET", "/api/consumers", "/api/consumers/{vhost}", tag=Tag.MANAGEMENT)
async def list_consumers(call: Call) -> object:
    return await _list(call, await _consumers(call.context, selection_of(call)))
