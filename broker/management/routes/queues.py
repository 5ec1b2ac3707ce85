"""Queues and streams."""

from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from itertools import chain
from operator import attrgetter
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.management import history, queue_views
from leveret.broker.management.call import Call, Tag, stored
from leveret.broker.management.census import Census, take_census
from leveret.broker.management.context import Context
from leveret.broker.management.listing import View, choose, columns, list_items, respond
from leveret.broker.management.pacing import filtered, time_limit
from leveret.broker.management.records import QueueRecord
from leveret.broker.management.routes.clients import consumers_of
from leveret.broker.management.samples import add_samples, wants_samples
from leveret.broker.management.table import Routes
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.session import operations
from leveret.raft.names import node_of, nodes_of

QUEUE: Final = "/api/queues/{vhost}/{queue}"

routes = Routes()


def visible_queues(call: Call) -> list[Queue]:
    by_name = attrgetter("name")
    return [queue for vhost in call.vhosts for queue in sorted(vhost.queues.values(), key=by_name) if not queue.hidden]


# Flower asks for the default vhost's queues as `/api/queues//`.
@routes("GET", "/api/queues", "/api/queues//", "/api/queues/detailed", "/api/queues/{vhost}", tag=Tag.MANAGEMENT)
async def list_queues(call: Call) -> object:
    queues = visible_queues(call)
    if kind := call.option("type", str, ""):
        queues = [queue for queue in queues if queue.type == kind]
    filters, query = _filters_by_figures(call), call.request.query
    if query.get("page") and not filters and (query.get("sort") or "name") in queue_views.DECLARED_FIELDS:
        # The catalog alone says which queues are wanted, so only those need measuring.
        queues, page = await choose(call, queues, attrgetter)
        return await respond(call, queues, page, partial(queue_views.describe, await take_census(call.context, queues)))
    census = await take_census(call.context)
    for is_kept in filters:
        queues = await filtered(partial(is_kept, census), queues)
    return await list_items(call, queues, partial(queue_views.describe, census), queue_views.shortcuts(census))


def _filters_by_figures(call: Call) -> list[Callable[[Census, Queue], object]]:
    filters: list[Callable[[Census, Queue], object]] = []
    if node := call.option("node", str, ""):
        filters.append(lambda census, queue: node in nodes_of(census.figures(queue).voters))
    if call.option("concerns", bool, False):
        filters.append(lambda census, queue: census.concerns(queue, census.standing(queue)))
    if call.option("unused", bool, False):
        filters.append(lambda census, queue: census.figures(queue).leader and not census.consumers(queue))
    if concern := call.option("concern", str, ""):
        filters.append(lambda census, queue: concern in census.concerns(queue, census.standing(queue)))
    return filters


@routes("GET", QUEUE, tag=Tag.MANAGEMENT)
async def show_queue(call: Call) -> object:
    queue = call.queue
    census = await take_census(call.context, [queue])
    figures, view = census.figures(queue), queue_views.describe(census, queue)
    most = max(0, call.option("max_consumers", int, 0)) or None
    consumers = await consumers_of(call, queue, most) if census.consumers(queue) else []
    active = [each["consumer_tag"] for each in consumers if each["activity_status"] == "single_active"]
    view["single_active_consumer_tag"] = next(iter(active), None)
    view["consumer_details"] = consumers
    view["settings"] = queue_views.settings_in_force(queue)
    view["ignored_arguments"] = queue_views.ignored_arguments(queue)
    view["target_replicas"] = min(queue.settings.replicas, census.node_count)
    if queue.type == "stream":
        leaders = [figures.leader] if figures.leader else []
        positions = await call.context.ask(stored_positions, queue.id, leaders)
        view["first_offset"] = figures.next_offset - figures.ready if leaders else None
        view["next_offset"] = figures.next_offset if leaders else None
        view["stored_offsets"] = [
            {"name": name, "offset": offset, "lag": max(0, figures.next_offset - offset)}
            for answer in positions.values()
            for name, offset in answer
        ]
    if wants_samples(call):
        view["message_stats"] = dict(view["message_stats"])
        add_samples(call, await _series(call), view, view["message_stats"])
    return columns(call)(view)


@routes.question
async def stored_positions(context: Context, queue_id: int) -> list[tuple[str, int]]:
    replica = context.node.view.replicas.get(queue_id)
    positions = replica.machine.stored_positions if replica and isinstance(replica.machine, StreamMachine) else {}
    return sorted((name.decode(errors="replace"), offset) for name, offset in positions.items())


@routes("GET", QUEUE + "/history", tag=Tag.MANAGEMENT)
async def show_queue_history(call: Call) -> object:
    return await _series(call)


async def _series(call: Call) -> View:
    last_slot = call.context.statistics.last_slot
    answers = await call.context.ask(queue_samples, (call.queue.id, last_slot))
    is_led = (await take_census(call.context, [call.queue])).figures(call.queue).leader is not None
    return history.series(chain.from_iterable(answers.values()), last_slot, partial(history.queue_levels, is_led))


@routes.question
async def queue_samples(context: Context, query: tuple[int, int]) -> list[history.Sample]:
    return context.statistics.queue_histories.samples(*query)


@routes("PUT", QUEUE, tag=Tag.MANAGEMENT)
async def declare_queue(call: Call) -> object:
    node, record = call.node, await call.body(QueueRecord, vhost=call.vhost.name, name=call.path["queue"])
    if record.node and record.node not in node.catalog.node_names:
        raise invalid(f"no node '{record.node}'")
    change = record.change(record.node or node.name, node.view.down)
    node.access.check_change(call.user, change)
    created, _ = await operations.declare_queue(node, changes.by(call.actor, change), counted=False)
    return stored(created)


@routes("DELETE", QUEUE, tag=Tag.MANAGEMENT)
async def delete_queue(call: Call) -> None:
    call.node.access.check_resource(call.user, call.vhost.name, "configure", "queue", call.path["queue"])
    queue = call.vhost.queue(call.path["queue"])
    if_unused, if_empty = call.option("if-unused", bool, False), call.option("if-empty", bool, False)
    async with time_limit(no_answer(queue), 2 * operations.DELETE_TIMEOUT_SECONDS):
        await operations.delete_queue(call.node, queue, if_unused, if_empty, call.actor)


@routes("DELETE", QUEUE + "/contents", tag=Tag.MANAGEMENT)
async def purge_queue(call: Call) -> None:
    queue = readable_queue(call)
    async with time_limit(no_answer(queue)):
        await operations.purge_queue(call.node, queue, call.actor)


def readable_queue(call: Call) -> Queue:
    call.node.access.check_resource(call.user, call.vhost.name, "read", "queue", call.path["queue"])
    return call.vhost.queue(call.path["queue"])


def no_answer(queue: Queue) -> str:
    return f"{queue.subject} has not answered; the request may still take effect when it does"


@routes("GET", "/api/queues/quorum/{vhost}/{queue}/status", tag=Tag.MANAGEMENT)
async def show_replicas(call: Call) -> object:
    return await describe_replicas(call, call.queue)


async def describe_replicas(call: Call, queue: Queue) -> list[View]:
    answers = await call.context.ask(replica_status, (queue.id, call.option("digest", bool, False)))
    figures = (await take_census(call.context, [queue])).figures(queue)
    rows = {name: row for name, row in answers.items() if row}
    for name in figures.voters + figures.learners:
        membership = "voter" if name in figures.voters else "promotable"
        rows.setdefault(name, {"Node Name": node_of(name), "Raft State": "noproc", "Membership": membership})
    return [row for _, row in sorted(rows.items())]


@routes.question
async def replica_status(context: Context, query: tuple[int, bool]) -> View | None:
    queue_id, wants_digest = query
    replica = context.node.view.replicas.get(queue_id)
    if replica is None:
        return None
    group = replica.group
    row = {
        "Node Name": context.node.public_name,
        "Raft State": "leader" if group.leadership else "follower" if group.leader else "candidate",
        "Membership": "voter" if group.replica.is_voter else "promotable",
        "Last Log Index": group.raft_log.last_index,
        "Last Written": group.raft_log.last_index,
        "Machine Version": replica.machine.level,
        "Last Applied": group.applied,
        "Commit Index": group.raft_log.commit,
        "Snapshot Index": group.snapshot_index,
        "Term": group.replica.term,
    }
    if wants_digest:
        row["State Digest"] = blake2b(replica.machine.snapshot(), digest_size=16).hexdigest()
    return row
