"""Undoing deletes and purges, and giving up what is kept for that."""

from msgspec import Struct

from leveret.broker.catalog import changes, undo
from leveret.broker.catalog.admission import too_many_queues
from leveret.broker.catalog.keys import STREAM
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, missing, resource
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.listing import View, list_views
from leveret.broker.management.pacing import mapped, time_limit
from leveret.broker.management.routes.contents import Natural, ask
from leveret.broker.management.routes.queues import QUEUE, readable_queue
from leveret.broker.management.table import Routes
from leveret.broker.message.tables import decode_table
from leveret.broker.schema.catalog_pb2 import Snapshot
from leveret.broker.schema.queue_pb2 import Command
from leveret.broker.schema.undo_pb2 import Purge
from leveret.broker.session import operations

DELETED = "/api/deleted-queues"

routes = Routes()


class Undelete(Struct, forbid_unknown_fields=True):
    id: Natural = 0
    name: str = ""
    bindings: bool = True


class Unpurge(Struct, forbid_unknown_fields=True):
    id: Natural = 0


# Deleted queues


def _newest_first(call: Call) -> list[Snapshot.Queue]:
    vhosts = {vhost.name for vhost in call.vhosts}
    records = [record for record in undo.deleted_queues(call.context.catalog) if record.vhost in vhosts]
    return sorted(records, key=lambda record: (record.deletion.remains.deleted_ms, record.id), reverse=True)


def _describe(record: Snapshot.Queue) -> View:
    remains = record.deletion.remains
    is_counted = remains.HasField("messages")
    return {
        "id": record.id,
        "vhost": record.vhost,
        "name": record.name,
        "type": record.type,
        "arguments": decode_table(record.arguments),
        "messages": remains.messages if is_counted else None,
        "message_bytes": remains.bytes if is_counted else None,
        "bindings": len(record.deletion.bindings),
        "deleted_at": remains.deleted_ms,
        "kept_until": record.deletion.until_ms,
    }


@routes("GET", DELETED, DELETED + "/{vhost}", tag=Tag.MANAGEMENT)
async def list_deleted(call: Call) -> object:
    return await list_views(call, await mapped(_describe, _newest_first(call)))


def _named(call: Call, queue_id: int) -> list[Snapshot.Queue]:
    """The deleted queues that had the name in the path, or with an id the one of them that has it."""
    name = call.path["queue"]
    call.node.access.check_resource(call.user, call.vhost.name, "configure", "queue", name)
    if found := [record for record in _newest_first(call) if record.name == name and queue_id in (0, record.id)]:
        return found
    which = f" with id {queue_id}" if queue_id else ""
    raise missing(f"deleted {resource('queue', name, call.vhost.name)}{which} is kept")


@routes("POST", DELETED + "/{vhost}/{queue}/undelete", tag=Tag.MANAGEMENT)
async def undelete(call: Call) -> object:
    node, request = call.node, await call.body(Undelete)
    records = _named(call, request.id)
    # A client may have declared the name again since the accident, and deleted that queue too.
    record = next((each for each in records if not each.deletion.remains.is_empty), records[0])
    name, vhost = changes.one_line(request.name) or record.name, call.vhost
    bindings, left_out = undo.bindings_to_restore(vhost, record, name) if request.bindings else ([], [])
    node.access.check_resource(call.user, vhost.name, "read", "queue", record.name)
    declaration = changes.declare_queue(vhost.name, name, arguments=decode_table(record.arguments))
    for change in (declaration, *(changes.bind(vhost.name, each.source, name, each.key) for each in bindings)):
        node.access.check_change(call.user, change)
    if len(node.catalog.queues_by_id) >= node.catalog_replica.queues_max:
        raise too_many_queues(node.catalog_replica.queues_max)
    await call.change(changes.undelete_queue(record.id, name, request.bindings, node.name, node.view.down))
    queue = vhost.queue(name)
    async with time_limit(f"{queue.subject} is back, but has not answered yet"):
        await operations.await_revival(node, queue)
    return _describe(record) | {
        "name": name,
        "bindings": len(bindings),
        "bindings_left_out": [{"source": each.source, "routing_key": each.key} for each in left_out],
        "others": [each.id for each in records if each is not record],
    }


@routes("DELETE", DELETED + "/{vhost}/{queue}", tag=Tag.MANAGEMENT)
async def discard_deleted(call: Call) -> None:
    for record in _named(call, call.option("id", int, 0)):
        await call.change(changes.discard_queue(record.id, record.revivals))


# Purges


def _purgeable(call: Call) -> Queue:
    queue = readable_queue(call)
    if queue.type == STREAM:
        raise invalid(f"{queue.subject} is a stream, which cannot be purged")
    call.node.catalog_replica.require_level(2, "undoing a purge")
    return queue


def _describe_purge(purge: Purge) -> View:
    return {
        "id": purge.id,
        "messages": purge.messages,
        "message_bytes": purge.bytes,
        "purged_at": purge.purged_ms,
        "kept_until": purge.until_ms,
    }


@routes("GET", QUEUE + "/purges", tag=Tag.MANAGEMENT)
async def list_purges(call: Call) -> object:
    reply = await ask(call, _purgeable(call), Command(list_purges=True))
    return [_describe_purge(purge) for purge in reversed(reply.purges)]


@routes("POST", QUEUE + "/unpurge", tag=Tag.MANAGEMENT)
async def unpurge(call: Call) -> object:
    request, queue = await call.body(Unpurge), _purgeable(call)
    [purge] = (await ask(call, queue, Command(unpurge=request.id))).purges
    await call.audit("queue.unpurged", queue, messages=purge.messages)
    return _describe_purge(purge)


@routes("DELETE", QUEUE + "/purges", tag=Tag.MANAGEMENT)
async def discard_purges(call: Call) -> object:
    queue = _purgeable(call)
    count = (await ask(call, queue, Command(discard_purge=0))).messages
    await call.audit("queue.purges.discarded", queue, messages=count)
    return {"messages": count}
