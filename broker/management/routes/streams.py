"""The stream protocol's connections, publishers and subscriptions, and what streams remember of them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Final, TypeVar

from msgspec import Struct, field

from leveret.broker.catalog.keys import STREAM
from leveret.broker.catalog.refusals import invalid, missing, resource
from leveret.broker.client.chunk_subscription import GroupSubscription
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import take_census
from leveret.broker.management.context import Context
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import mapped, slices, unavailable
from leveret.broker.management.roster import Roster, Selection
from leveret.broker.management.routes.clients import (
    CONNECTIONS,
    client_fields,
    close_connections,
    only,
    selected,
    selection_of,
)
from leveret.broker.management.table import Routes
from leveret.broker.protocols.stream.channel import StreamChannel
from leveret.broker.protocols.stream.connection import StreamConnection
from leveret.broker.protocols.stream.delivering import StreamReader
from leveret.broker.protocols.stream.publishing import StreamPublisher
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.session.session import Session
from leveret.broker.session.streams import PARTITIONS_MAX, declare_super_stream

CONNECTION: Final = "/api/stream/connections/{vhost}/{connection}"

Part = TypeVar("Part", StreamPublisher, StreamReader)
Publishing = tuple[StreamConnection, Session, StreamPublisher]
Reading = tuple[StreamConnection, Session, StreamReader]

routes = Routes()


# Connections


def _selection(call: Call) -> Selection:
    selection = selection_of(call)
    selection.protocol, selection.queue_id = "stream", call.queue.id if "queue" in call.path else None
    return selection


@routes("GET", "/api/stream/connections", "/api/stream/connections/{vhost}", tag=Tag.MANAGEMENT)
async def list_stream_connections(call: Call) -> object:
    return await CONNECTIONS.listed(call, _selection(call))


@routes("GET", CONNECTION, tag=Tag.MANAGEMENT)
async def show_stream_connection(call: Call) -> object:
    return only(call, await CONNECTIONS.whole(call.context, _selection(call)), "connection")


routes("DELETE", CONNECTION, tag=Tag.MANAGEMENT, needs_majority=False)(close_connections)


# Publishers and subscriptions


async def _select(
    parts: Callable[[StreamChannel], Iterable[Part]], context: Context, selection: Selection
) -> list[tuple[StreamConnection, Session, Part]]:
    return [
        (connection, session, part)
        async for some in slices(selected(context, selection))
        for connection, session in some
        if isinstance(connection, StreamConnection) and connection.channel
        for part in parts(connection.channel)
        if selection.queue_id in (None, part.stream.id)
    ]


def _label(item: Publishing | Reading) -> str:
    return f"{item[0].name} {item[2].id}"


def _whose(context: Context, item: Publishing | Reading) -> View:
    connection, session, part = item
    details = {
        "name": connection.name,
        "user_provided_name": connection.properties.get("connection_name"),
        "user": session.context.user.name,
        "node": context.node.public_name,
        "peer_host": connection.peer[0],
        "peer_port": connection.peer[1],
    }
    return {"connection_details": details, "queue": {"name": part.stream.name, "vhost": part.stream.vhost}}


def _describe_publisher(context: Context, item: Publishing) -> View:
    publisher = item[2]
    return {
        **_whose(context, item),
        "publisher_id": publisher.id,
        "reference": publisher.name.decode(errors="replace"),
        "published": publisher.published,
        "confirmed": publisher.confirmed,
        "errored": publisher.errored,
    }


def _describe_reader(context: Context, item: Reading) -> View:
    reader = item[2]
    subscription, status = reader.subscription, "up"
    if isinstance(subscription, GroupSubscription):
        status = "single_active" if subscription.role == PeerMessage.ACTIVE else "waiting"
    return {
        "key": (reader.stream.id, subscription.next_offset),
        **_whose(context, item),
        "subscription_id": reader.id,
        "credits": reader.credit,
        "consumed": reader.consumed,
        "active": status != "waiting",
        "activity_status": status,
        "properties": reader.properties,
    }


async def _add_lags(context: Context, views: list[View]) -> list[View]:
    known = context.catalog.queues_by_id
    streams = {queue_id: known[queue_id] for view in views if (queue_id := view["key"][0]) in known}
    census = await take_census(context, streams.values())

    def complete(view: View) -> View:
        """`offset` is that of the last message that it was sent, or has passed."""
        queue_id, next_offset = view.pop("key")
        figures = census.figures(streams[queue_id]) if queue_id in streams else None
        is_known = next_offset is not None and figures and figures.leader
        lag = max(0, figures.next_offset - next_offset) if figures and is_known else None
        return view | {"offset": next_offset - 1 if next_offset else None, "offset_lag": lag}

    return await mapped(complete, views)


_SEARCHED: Final = {**client_fields("connection_details."), "queue.name": lambda item: item[2].stream.name}
PUBLISHERS: Final = Roster[Publishing](
    routes,
    "stream_publishers",
    partial(_select, lambda channel: channel.publishers.by_id.values()),
    _describe_publisher,
    label=_label,
    searched=_SEARCHED | {"reference": lambda item: item[2].name.decode(errors="replace")},
)
READERS: Final = Roster[Reading](
    routes,
    "stream_readers",
    partial(_select, lambda channel: channel.readers.values()),
    _describe_reader,
    label=_label,
    searched=_SEARCHED | {"properties.name": lambda item: item[2].properties.get("name")},
    complete=_add_lags,
    completed=("offset", "offset_lag"),
)


@routes("GET", "/api/stream/publishers", "/api/stream/publishers/{vhost}", tag=Tag.MANAGEMENT)
@routes("GET", "/api/stream/publishers/{vhost}/{queue}", CONNECTION + "/publishers", tag=Tag.MANAGEMENT)
async def list_stream_publishers(call: Call) -> object:
    return await PUBLISHERS.listed(call, _selection(call))


@routes("GET", "/api/stream/consumers", "/api/stream/consumers/{vhost}", tag=Tag.MANAGEMENT)
@routes("GET", "/api/stream/consumers/{vhost}/{queue}", CONNECTION + "/consumers", tag=Tag.MANAGEMENT)
async def list_stream_consumers(call: Call) -> object:
    return await READERS.listed(call, _selection(call))


# What a stream remembers


@routes.question
async def stream_tracking(context: Context, queue_id: int) -> dict[str, dict[str, int]] | None:
    replica = context.node.view.replicas.get(queue_id)
    if replica is None or not isinstance(machine := replica.machine, StreamMachine):
        return None
    return {
        "offsets": {name.decode(errors="replace"): each - 1 for name, each in machine.stored_positions.items() if each},
        "writers": {name.decode(errors="replace"): each for name, each in machine.sequences.items()},
    }


@routes("GET", "/api/stream/{vhost}/{queue}/tracking", tag=Tag.MANAGEMENT)
async def show_tracking(call: Call) -> object:
    stream, kind = call.queue, call.option("type", str, "all")
    call.node.access.check_resource(call.user, stream.vhost, "read", "queue", stream.name)
    if stream.type != STREAM:
        raise missing(resource("stream", stream.name, stream.vhost))
    if kind not in ("all", "offset", "writer"):
        raise invalid("type must be all, offset or writer")
    leader = (await take_census(call.context, [stream])).figures(stream).leader
    tracking = (await call.context.ask(stream_tracking, stream.id, [leader])).get(leader) if leader else None
    if tracking is None:
        raise unavailable(f"{stream.subject} has no leader that answers")
    return tracking if kind == "all" else {kind + "s": tracking[kind + "s"]}


class SuperStream(Struct):
    partitions: int | None = None
    binding_keys: str | None = field(default=None, name="binding-keys")
    arguments: dict[str, Any] = {}
    node: str | None = None  # RabbitMQ's tools send it. Partitions are spread over the nodes regardless.


@routes("PUT", "/api/stream/super-streams/{vhost}/{name}", tag=Tag.MANAGEMENT)
async def create_super_stream(call: Call) -> None:
    request, name = await call.body(SuperStream), call.path["name"]
    if (request.partitions is None) == (request.binding_keys is None):
        raise invalid("give either partitions or binding-keys")
    keys = [key.strip() for key in (request.binding_keys or "").split(",") if key.strip()]
    keys += map(str, range(min(request.partitions or 0, PARTITIONS_MAX + 1)))
    partitions = [(f"{name}-{key}", key) for key in keys]
    await call.change(declare_super_stream(call.node, call.user, call.vhost, name, partitions, request.arguments))
