"""Moving a vhost's messages from another broker, or to one."""

import asyncio
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct

from leveret.broker.catalog import changes, shovels
from leveret.broker.catalog.keys import INTEGER_MAX, STREAM
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.catalog.shovels import MIGRATION, Migration, Name, QueueKind
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.listing import View, list_views, show
from leveret.broker.management.routes.shovels import definition, links_of
from leveret.broker.management.table import Routes
from leveret.broker.message.tables import to_bytes
from leveret.broker.schema.queue_pb2 import Command, Position
from leveret.broker.shovel import streams
from leveret.broker.shovel.endpoint import Endpoint, LinkError, NotFoundError
from leveret.broker.shovel.link import opened
from leveret.broker.shovel.migration import LANES

ONE: Final = "/api/migrations/{vhost}"

routes = Routes()


async def _views(call: Call) -> list[View]:
    views = []
    for _, plan, status in await links_of(call, MIGRATION):
        if isinstance(migration := plan.definition, Migration):
            queues = status.get("queues", [])
            is_finished = status.pop("finished", False) and status["state"] == "paused"
            views.append(
                {"reason": None, "moved": 0, "queues": queues}
                | status
                | {
                    "state": "finished" if is_finished else status["state"],
                    "direction": migration.direction,
                    "uri": shovels.without_login(migration.uri),
                    "follow": migration.follow,
                    "expected": migration.expected,
                    "queues_total": len(migration.queues),
                    "queues_done": sum(each["left"] == 0 and not each["problem"] for each in queues),
                    "problems": sum(each["problem"] is not None for each in queues),
                }
            )
    return views


@routes("GET", "/api/migrations", tag=Tag.MONITORING)
async def list_migrations(call: Call) -> object:
    return await list_views(call, [view | {"queues": None} for view in await _views(call)])


@routes("GET", ONE, tag=Tag.MONITORING)
async def show_migration(call: Call) -> object:
    return show(call, await _views(call), f"migration of vhost '{call.vhost.name}'")


@routes("PUT", ONE, tag=Tag.ADMINISTRATOR)
async def start_migration(call: Call) -> object:
    value, vhost = msgspec.to_builtins(await call.body(Migration)), call.vhost
    change = changes.put_parameter(vhost.name, MIGRATION, MIGRATION, value, paused=False)
    return await call.put(change, existed=(MIGRATION, MIGRATION) in vhost.parameters)


@routes("DELETE", f"{ONE}/started", tag=Tag.ADMINISTRATOR)
async def pause_migration(call: Call) -> None:
    if (MIGRATION, MIGRATION) not in call.vhost.parameters:
        raise missing(f"migration of vhost '{call.vhost.name}'")
    value = definition(call, MIGRATION, MIGRATION)
    await call.change(changes.put_parameter(call.vhost.name, MIGRATION, MIGRATION, value, paused=True))


@routes("DELETE", ONE, tag=Tag.ADMINISTRATOR)
async def delete_migration(call: Call) -> None:
    name = call.vhost.name
    await call.delete(changes.delete_parameter(name, MIGRATION, MIGRATION), f"migration of vhost '{name}'")


class Survey(Struct):
    uri: str
    queues: dict[Name, QueueKind]


@routes("POST", "/api/migration-counts", tag=Tag.ADMINISTRATOR)
async def count_queues(call: Call) -> object:
    """As a migration would see them, over AMQP and from this node. RabbitMQ's own figures lag by seconds."""
    survey = await call.body(Survey)
    shovels.check_uris(survey.uri)
    counts: dict[str, View | None] = {}
    remaining = list(survey.queues.items())

    async def count_some() -> View:
        async with opened(call.context.frontend.sessions, survey.uri, "Migration") as endpoint:
            while remaining:
                name, kind = remaining.pop()
                counts[name] = await _count(endpoint, name, kind)
            is_this_cluster = endpoint.cluster_id == call.node.view.cluster_id
            return {"cluster_name": endpoint.cluster_name, "is_this_cluster": is_this_cluster, "queues": counts}

    lanes = [count_some() for _ in range(max(1, min(LANES, len(remaining))))]
    outcomes = await asyncio.gather(*lanes, return_exceptions=True)
    errors = [each for each in outcomes if isinstance(each, BaseException)]
    # Under a limit on connections, fewer do all the counting.
    if len(errors) == len(outcomes) or len(counts) < len(survey.queues):
        raise invalid(str(errors[0])) if isinstance(errors[0], LinkError) else errors[0]
    return next(each for each in outcomes if each not in errors)


async def _count(endpoint: Endpoint, name: str, kind: QueueKind) -> View | None:
    try:
        counts = await endpoint.counts(name)
    except NotFoundError:
        return None
    view = {"messages": counts.message_count, "consumers": counts.consumer_count}
    return view | {"end": await streams.end_of(endpoint, name)} if kind == "stream" else view


class Tracking(Struct):
    """As RabbitMQ gives it: by name, each reader's last offset and each publisher's highest id."""

    offsets: dict[Name, Annotated[int, Meta(ge=0, le=INTEGER_MAX)]] = {}
    writers: dict[Name, int] = {}


@routes("PUT", f"{ONE}/tracking/{{queue}}", tag=Tag.ADMINISTRATOR)
async def take_over_tracking(call: Call) -> None:
    """It moves none of them back."""
    stream, tracking = call.queue, await call.body(Tracking)
    call.node.catalog_replica.require_level(shovels.LEVEL, "a migration")
    if stream.type != STREAM or not all(0 <= highest < 1 << 64 for highest in tracking.writers.values()):
        raise invalid("only a stream has offsets and writers, and a writer's id has 64 bits")
    ask = call.node.queue_clients.of(stream).ask
    for name, offset in tracking.offsets.items():
        position = Position(name=to_bytes(name), offset=offset + 1)
        is_behind = (await ask(Command(query_position=position.name))).position < position.offset
        if is_behind and (await ask(Command(set_position=position))).refusal:
            raise invalid(f"{stream.subject} keeps positions for too many names already")
    for name, highest in tracking.writers.items():
        if (await ask(Command(query_sequence=to_bytes(name)))).position < highest:
            await ask(Command(set_sequence=Position(name=to_bytes(name), offset=highest)))
