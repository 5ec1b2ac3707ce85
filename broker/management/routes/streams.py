"""The stream protocol's connections, publishers and subscriptions, and what streams remember of them."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, Final

from msgspec import Struct, field

from leveret.broker.catalog.keys import STREAM
from leveret.broker.catalog.refusals import invalid, missing, resource
from leveret.broker.client.chunk_subscription import GroupSubscription
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import take_census
from leveret.broker.management.context import Context
from leveret.broker.management.listing import View, list_views, show
from leveret.broker.management.pacing import mapped, unavailable
from leveret.broker.management.routes.clients import (
    Selection,
    close_connections,
    connection_views,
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
from leveret.broker.session.streams import PARTITIONS_MAX, declare_super_stream

CONNECTION: Final = "/api/stream/connections/{vhost}/{connection}"

routes = Routes()


# Connections


async def _connections(call: Call) -> list[View]:
    answers = await call.context.ask(connection_views, selection_of(call))
    return [view for view in chain.from_iterable(answers.values()) if view["protocol"] == "stream"]


@routes("GET", "/api/stream/connections", "/api/stream/connections/{vhost}", tag=Tag.MANAGEMENT)
async def list_stream_connections(call: Call) -> object:
    return await list_views(call, await _connections(call))


@routes("GET", CONNECTION, tag=Tag.MANAGEMENT)
async def show_stream_connection(call: Call) -> object:
    return show(call, await _connections(call), f"stream connection '{call.path['connection']}'")


routes("DELETE", CONNECTION, tag=Tag.MANAGEMENT, needs_majority=False)(close_connections)


# Publishers and subscriptions


def _channels(context: Context, selection: Selection) -> Iterator[tuple[View, StreamChannel]]:
    for connection, session in selected(context, selection):
        if isinstance(connection, StreamConnection) and connection.channel:
            details = {
                "name": connection.name,
                "user_provided_name": connection.properties.get("connection_name"),
                "user": session.context.user.name,
                "node": context.node.public_name,
                "peer_host": connection.peer[0],
                "peer_port": connection.peer[1],
            }
            yield details, connection.channel


@routes.question
async def stream_publishers(context: Context, selection: Selection) -> list[View]:
    found = [
        (details, publisher)
        for details, channel in _channels(context, selection)
        for publisher in channel.publishers.by_id.values()
        if selection.queue_id in (None, publisher.stream.id)
    ]
    return await mapped(lambda pair: _describe_publisher(*pair), found)


def _describe_publisher(details: View, publisher: StreamPublisher) -> View:
    return {
        "connection_details": details,
        "queue": {"name": publisher.stream.name, "vhost": publisher.stream.vhost},
        "publisher_id": publisher.id,
        "reference": publisher.name.decode(errors="replace"),
        "published": publisher.published,
        "confirmed": publisher.confirmed,
        "errored": publisher.errored,
    }


@routes.question
async def stream_readers(context: Context, selection: Selection) -> list[View]:
    found = [
        (details, reader)
        for details, channel in _channels(context, selection)
        for reader in channel.readers.values()
        if selection.queue_id in (None, reader.stream.id)
    ]
    return await mapped(lambda pair: _describe_reader(*pair), found)


def _describe_reader(details: View, reader: StreamReader) -> View:
    subscription, status = reader.subscription, "up"
    if isinstance(subscription, GroupSubscription):
        status = "single_active" if subscription.role == PeerMessage.ACTIVE else "waiting"
    return {
        "key": (reader.stream.id, subscription.next_offset),
        "connection_details": details,
        "queue": {"name": reader.stream.name, "vhost": reader.stream.vhost},
        "subscription_id": reader.id,
        "credits": reader.credit,
        "consumed": reader.consumed,
        "active": status != "waiting",
        "activity_status": status,
        "properties": reader.properties,
    }


def _selection(call: Call) -> Selection:
    selection = selection_of(call)
    selection.queue_id = call.queue.id if "queue" in call.path else None
    return selection


@routes("GET", "/api/stream/publishers", "/api/stream/publishers/{vhost}", tag=Tag.MANAGEMENT)
@routes("GET", "/api/stream/publishers/{vhost}/{queue}", CONNECTION + "/publishers", tag=Tag.MANAGEMENT)
async def list_stream_publishers(call: Call) -> object:
    answers = await call.context.ask(stream_publishers, _selection(call))
    return await list_views(call, chain.from_iterable(answers.values()))


@routes("GET", "/api/stream/consumers", "/api/stream/consumers/{vhost}", tag=Tag.MANAGEMENT)
@routes("GET", "/api/stream/consumers/{vhost}/{queue}", CONNECTION + "/consumers", tag=Tag.MANAGEMENT)
async def list_stream_consumers(call: Call) -> object:
    views = list(chain.from_iterable((await call.context.ask(stream_readers, _selection(call))).values()))
    known = call.context.catalog.queues_by_id
    streams = {queue_id: known[queue_id] for view in views if (queue_id := view["key"][0]) in known}
    census = await take_census(call.context, streams.values())

    def complete(view: View) -> View:
        """`offset` is that of the last message that it was sent, or has passed."""
        queue_id, next_offset = view.pop("key")
        figures = census.figures(streams[queue_id]) if queue_id in streams else None
        is_known = next_offset is not None and figures and figures.leader
        lag = max(0, figures.next_offset - next_offset) if figures and is_known else None
        return view | {"offset": next_offset - 1 if next_offset else None, "offset_lag": lag}

    return await list_views(call, await mapped(complete, views))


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
