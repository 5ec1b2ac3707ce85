"""What is done to a queue through both its own log and the catalog. Permissions are the caller's to check."""

import asyncio
from contextlib import suppress
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.events import event
from leveret.broker.catalog.model import Owner, Queue
from leveret.broker.client.subscription import refusal_error
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.history_pb2 import Actor
from leveret.broker.schema.queue_pb2 import Command, Configure, Delete, Reply
from leveret.broker.schema.undo_pb2 import Remains

DELETE_TIMEOUT_SECONDS: Final = 5  # For a count. A queue that has lost its replicas must still be deletable.
DEPARTURE_POLL_SECONDS: Final = 0.005


async def find_queue(node: Node, vhost: str, name: str, connection: Owner | None) -> Queue:
    """Raises 404 or 405, but only from a catalog that is known to be current."""
    with suppress(BrokerError):
        return node.catalog.vhost(vhost).queue(name, connection)
    await node.catalog_replica.current()
    return node.catalog.vhost(vhost).queue(name, connection)


async def declare_queue(node: Node, change: Change, counted: bool = True) -> tuple[bool, Reply]:
    """Says whether it created the queue, and gives its counts."""
    request = change.declare_queue
    node.counters.queues_declared += 1
    while True:
        existing = node.catalog.vhost(request.vhost).queues.get(request.name)
        if existing and not existing.durable and not node.messenger.reaches(existing.founders[0].node):
            # Most likely its client, come back on another node.
            await node.catalog_replica.change(changes.delete_queue(existing.id))
        created = await node.catalog_replica.change(change)
        queue = node.catalog.vhost(request.vhost).queues.get(request.name)
        if created or not counted:
            return created, Reply()
        if queue is not None:
            reply = await _inspect(node, queue)
            if not reply.refusal:
                return False, reply


async def inspect_queue(node: Node, queue: Queue) -> Reply:
    reply = await _inspect(node, queue)
    if reply.refusal:
        raise BrokerError(ErrorKind.NOT_FOUND, f"no {queue.subject}")
    return reply


async def reap_if_unused(node: Node, *queues: Queue) -> None:
    """After consumers have left, waits for the deletions that this may have caused."""

    async def reap(queue: Queue) -> None:
        with suppress(BrokerError):
            await _inspect(node, queue)

    if dying := {queue.id: queue for queue in queues if queue.auto_delete}:
        await asyncio.gather(*map(reap, dying.values()))


async def _inspect(node: Node, queue: Queue) -> Reply:
    """If the queue has gone, waits until every node knows: this one may be the first."""
    reply = Reply(refusal=Reply.GONE)
    try:
        if queue.id in node.catalog.queues_by_id:
            reply = await node.queue_clients.of(queue).ask(Command(inspect=True))
    except BrokerError:
        if queue.id in node.catalog.queues_by_id:
            raise
    if reply.refusal:
        await _remove_from_catalog(node, queue, reply.remains)
    return reply


async def _remove_from_catalog(
    node: Node, queue: Queue, remains: Remains, actor: Actor | None = None, messages: int | None = None
) -> None:
    """Takes a deleted queue out of the catalog. Its leader does that too, once its last dead letters have left."""
    if queue.settings.HasField("dead_letter_exchange"):
        with suppress(TimeoutError):
            async with asyncio.timeout(DELETE_TIMEOUT_SECONDS):
                while queue.id in node.catalog.queues_by_id:
                    await asyncio.sleep(DEPARTURE_POLL_SECONDS)
    await _delete(node, queue, remains, changes.delete_queue(queue.id, actor, messages))


async def _delete(node: Node, queue: Queue, remains: Remains, deletion: Change) -> None:
    await node.catalog_replica.change(changes.undoably(deletion, queue, remains, node.view.wall_time_ms()))


async def let_dead_letters_leave(node: Node, owner: Owner) -> None:
    """Deletes those of a connection's exclusive queues that cannot simply be dropped with it."""
    owned = node.exclusive_queues.by_connection.get(owner.connection, {}).values()
    if dying := [queue for queue in owned if queue.settings.HasField("dead_letter_exchange")]:
        await asyncio.gather(*(_delete_if_there(node, queue) for queue in dying))


async def _delete_if_there(node: Node, queue: Queue) -> None:
    if queue.id in node.catalog.queues_by_id:
        with suppress(BrokerError):
            await delete_queue(node, queue)


async def purge_queue(node: Node, queue: Queue, actor: Actor | None = None) -> int:
    if queue.type == "stream":
        raise BrokerError(ErrorKind.NOT_IMPLEMENTED, f"queue.purge not supported by stream queues {queue.subject}")
    queue_client = node.queue_clients.of(queue)
    reply = await queue_client.ask(Command(purge=True))
    if reply.refusal:
        raise refusal_error(reply, queue_client)
    if reply.messages:
        await node.audit.record("queue.purged", actor, queue.vhost, queue.name, messages=reply.messages)
    else:
        node.audit.note(event("queue.purged", queue.vhost, queue.name, True, messages=0), actor)
    return reply.messages


async def delete_queue(
    node: Node, queue: Queue, if_unused: bool = False, if_empty: bool = False, actor: Actor | None = None
) -> int:
    """Returns the number of messages that were ready."""
    queue_client, is_conditional, revivals = node.queue_clients.of(queue), if_unused or if_empty, queue.revivals
    try:
        async with asyncio.timeout(None if is_conditional else DELETE_TIMEOUT_SECONDS):
            reply = await queue_client.ask(Command(delete=Delete(if_unused=if_unused, if_empty=if_empty, actor=actor)))
    except (BrokerError, TimeoutError):
        if is_conditional and queue.id in node.catalog.queues_by_id:
            raise
        await _delete(node, queue, Remains(revivals=revivals), changes.delete_queue(queue.id, actor))
        deleter, messages = queue.deleted_by or (b"", 0)  # The catalog's news may have outrun the queue's answer.
        return messages if deleter == (actor or Actor()).SerializeToString() and not if_empty else 0
    if reply.refusal not in (Reply.NONE, Reply.GONE):
        raise refusal_error(reply, queue_client)
    await _remove_from_catalog(node, queue, reply.remains, actor, reply.messages)
    return reply.messages


async def await_revival(node: Node, queue: Queue) -> None:
    """Tells a queue that it has been undeleted. Its leader would too, a moment later."""
    if queue.revivals and queue.id in node.catalog.queues_by_id:
        configure = Configure(settings=queue.settings, version=queue.settings_version)
        await node.queue_clients.of(queue).ask(Command(configure=configure))
