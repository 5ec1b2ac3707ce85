"""Where a message is, or what became of it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Final, NamedTuple
from uuid import UUID

from msgspec import Meta, Struct

from leveret.broker.catalog import keys
from leveret.broker.catalog.bounded_log import Scope, keys_of
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, refused
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context
from leveret.broker.management.encoding import convert
from leveret.broker.management.listing import View
from leveret.broker.management.message_ids import id_of
from leveret.broker.management.pacing import filtered, paced
from leveret.broker.management.table import Routes
from leveret.broker.message.properties import decode_route
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, to_bytes
from leveret.broker.replica.browser import listed_as
from leveret.broker.replica.finder import Finder, Found
from leveret.broker.schema.browsing_pb2 import Listed
from leveret.broker.schema.history_pb2 import Fate, Fates

FATES_MAX: Final = 1000  # The latest, from each node and in the answer.
NOTICES_MAX: Final = 1000
ROUND_SECONDS: Final = 1.0  # Well within the time that a node has to answer.
LEADER_SECONDS: Final = 3.0  # For a replicated queue that no node leads.
PAUSE_SECONDS: Final = 0.2

routes = Routes()


class Query(Struct, forbid_unknown_fields=True):
    queue: str = ""
    seconds: Annotated[float, Meta(ge=0, le=50)] = 10


class Progress(NamedTuple):
    found: list[View]
    next: int | None


class Memory(NamedTuple):
    """What one node knows. Each fate comes with a key that its copies on other nodes share."""

    fates: list[tuple[str, View]]
    notices: list[tuple[str, View]]
    began_ms: int
    forgotten_ms: int


@routes("GET", "/api/why/{vhost}/{id}", tag=Tag.MANAGEMENT, needs_majority=True)
async def explain(call: Call) -> object:
    """The queues come first, so a message that leaves one meanwhile is among the fates."""
    vhost, query = call.vhost, convert({name: value for name, value in call.request.query.items() if value}, Query)
    if not call.node.access.reaches(call.user, vhost):
        raise refused(f"user '{call.user.name}' has no permissions in vhost '{vhost.name}'")
    call.node.catalog_replica.require_level(2, "looking for a message")
    if query.queue:
        call.node.access.check_resource(call.user, vhost.name, "read", "queue", query.queue)
    ids = _spellings(call.path["id"])

    def is_wanted(queue: str | None, exchange: str | None) -> bool:
        access, user = call.node.access, call.user
        if query.queue and query.queue != queue:
            return False
        if queue is not None:
            return access.permits(user, vhost.name, "read", "queue", queue)
        return any(access.permits(user, vhost.name, each, "exchange", exchange or "") for each in ("read", "write"))

    queues = [queue for queue in vhost.queues.values() if queue.type != keys.TOPIC_LOG]
    queues += [queue for queue in call.node.catalog.deleted.values() if queue.vhost == vhost.name]
    queues = await filtered(lambda queue: is_wanted(None if queue.hidden else queue.name, queue.delays_for), queues)
    now, unsearched = await _search(call.context, queues, ids, query.seconds)
    memories = await call.context.ask(remembered_fates, (vhost.scope, ids))
    fates = {key: each for memory in memories.values() for key, each in memory.fates}
    notices = {key: each for memory in memories.values() for key, each in memory.notices}
    undone = {(each["queue_id"], each["entry"], each["undoes"]) for each in notices.values()}

    def shown(views: list[View]) -> list[View]:
        views = sorted((each for each in views if is_wanted(each["queue"], each["exchange"])), key=_order)
        for each in views:
            each["undone"] = (each.pop("queue_id"), each.pop("entry"), each["fate"]) in undone
            del each["undoes"]
        return views[-FATES_MAX:]

    began_ms = min(memory.began_ms for memory in memories.values())
    return {
        "now": now,
        "fates": shown(list(fates.values())),
        "unread": shown([each for each in notices.values() if each["messages"]]),
        "unsearched": sorted(queue.delays_for or queue.name for queue in unsearched),
        "silent_nodes": call.context.silent_nodes(memories),
        "complete_since": max(began_ms, *(memory.forgotten_ms for memory in memories.values())),
    }


def _order(fate: View) -> tuple[int, int]:
    return fate["time"], fate["entry"]


def _spellings(text: str) -> list[bytes]:
    """An AMQP 1.0 id of the type uuid is stored as a URN."""
    ids = [to_bytes(text)]
    if len(ids[0]) > SHORT_STRING_BYTES_MAX:
        raise invalid(f"a message id has at most {SHORT_STRING_BYTES_MAX} bytes")
    with suppress(ValueError):
        ids.append(UUID(text).urn.encode())
    return ids


# Where it is


async def _search(
    context: Context, queues: list[Queue], ids: list[bytes], seconds: float
) -> tuple[list[View], list[Queue]]:
    """In rounds, each of which goes on where the last one stopped. Also returns the queues that it did not finish."""
    starts, found, began = {queue.id: 0 for queue in queues}, list[View](), time.monotonic()
    while starts and time.monotonic() < began + seconds:
        answers = await context.ask(search_queues, (starts, ids))
        progress = {queue_id: each for answer in answers.values() for queue_id, each in answer.items()}
        for queue_id, (views, following) in progress.items():
            found += views
            if following is None:
                del starts[queue_id]
            else:
                starts[queue_id] = following
        left = [queue for queue in queues if queue.id in starts and context.catalog.queue_of_group(queue.id)]
        starts = {queue.id: starts[queue.id] for queue in left}
        if starts and not progress:
            if time.monotonic() > began + LEADER_SECONDS or all(queue.settings.replicas < 2 for queue in left):
                break
            await asyncio.sleep(PAUSE_SECONDS)
    return found, [queue for queue in queues if queue.id in starts]


@routes.question
async def search_queues(context: Context, query: tuple[dict[int, int], list[bytes]]) -> dict[int, Progress]:
    """Those that this node leads, the smallest first."""
    (starts, ids), deadline, progress = query, time.monotonic() + ROUND_SECONDS, dict[int, Progress]()
    led = await filtered(lambda each: each and each.is_leading, map(context.node.view.replicas.get, starts))
    sized = [(each.machine.pinned_bytes, each.group.id, each) async for each in paced(filter(None, led))]
    async for _, queue_id, replica in paced(sorted(sized)):
        queue, finder = context.catalog.queue_of_group(queue_id), Finder(replica, ids)
        if time.monotonic() > deadline:
            progress[queue_id] = Progress([], starts[queue_id])
        elif queue and replica.is_leading:
            following = await finder.search(starts[queue_id], deadline)
            progress[queue_id] = Progress([_present(queue, each) for each in finder.found.values()], following)
    return progress


def _present(queue: Queue, found: Found) -> View:
    met = found.met
    listed, (exchange, routing_key) = listed_as(met), decode_route(met.batch.route_of(met.offset))
    state = "stored" if queue.type == keys.STREAM else Listed.State.Name(listed.state).lower()
    return {
        "state": "deleted" if queue.deletion else "purged" if found.is_purged else state,
        "queue": None if queue.hidden else queue.name,
        "exchange": queue.delays_for or exchange,
        "routing_key": routing_key,
        "id": id_of(queue, listed),
        "arrived_at": listed.arrived_ms,
        "due_at": listed.due_ms or None,
        "delivery_count": listed.failed,
    }


# What became of it


@routes.question
async def remembered_fates(context: Context, query: tuple[Scope, list[bytes]]) -> Memory:
    (scope, ids), log = query, context.node.fates.log
    with_ids, without = keys_of(scope)
    fates, notices = list[tuple[str, View]](), list[tuple[str, View]]()
    async for page in paced(log.pages([with_ids])):
        if len(fates) < FATES_MAX and any(each in page.data for each in ids):
            for fate in reversed(Fates.FromString(page.records()).fates):
                fates += islice(_matches(fate, ids), max(0, FATES_MAX - len(fates)))
    async for page in paced(log.pages([without])):
        if len(notices) < NOTICES_MAX:
            for fate in Fates.FromString(page.records()).fates:
                notices.append((_key(fate, 0), _past(fate, None, None) | {"messages": fate.unread}))
    return Memory(fates, notices, log.began_ms, log.forgotten_ms([with_ids, without]))


def _matches(fate: Fate, ids: list[bytes]) -> Iterator[tuple[str, View]]:
    identifiers, route = fate.ids[:], b""
    if any(each in identifiers for each in ids):
        for place, (identifier, own_route) in enumerate(zip(identifiers, fate.routes, strict=True)):
            route = own_route or route
            if identifier in ids:
                yield _key(fate, place), _past(fate, *decode_route(route))


def _key(fate: Fate, place: int) -> str:
    return f"{fate.node} {fate.queue_id} {fate.entry} {fate.time_ms} {fate.kind} {fate.to} {place}"


def _past(fate: Fate, exchange: str | None, routing_key: str | None) -> View:
    to = fate.to if fate.HasField("to") else None
    return {
        "fate": Fate.Kind.Name(fate.kind).lower(),
        "time": fate.time_ms,
        "queue": None if fate.in_exchange or not fate.queue_id else fate.queue,
        "exchange": fate.queue if fate.in_exchange else exchange,
        "routing_key": routing_key,
        "moved_to": to if fate.kind == Fate.MOVED else None,
        "dead_letter_exchange": None if fate.kind == Fate.MOVED else to,
        "undoes": to if fate.kind == Fate.UNDONE else None,
        "queue_id": fate.queue_id,
        "entry": fate.entry,
    }
