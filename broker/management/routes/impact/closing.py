"""Whatever closes connections: by name, by deleting a user or a permission, or by draining or removing a node."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from leveret.broker.catalog.model import Queue
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import RUNNING, Census, is_needed, take_census
from leveret.broker.management.context import Context
from leveret.broker.management.pacing import filtered, slices
from leveret.broker.management.roster import Selection
from leveret.broker.management.routes.clients import no_such_client, selected, selection_of, unacked_in
from leveret.broker.management.routes.impact.effects import (
    Effect,
    about,
    answer,
    census_of,
    destruction,
    exchanges_after,
    impact_of,
    placed,
    plural,
)
from leveret.broker.management.routes.overview import named_node
from leveret.broker.management.routes.users import PERMISSION, USER
from leveret.broker.management.table import Routes
from leveret.raft.names import node_of, nodes_of

routes = Routes()


class Holdings(Struct):
    """Of some of a node's connections. Queues are given by their ids."""

    connections: int
    unacked: int
    exclusive: list[int]
    consumers: dict[int, int]


@routes.question
async def client_holdings(context: Context, selection: Selection) -> Holdings:
    chosen, consumers = selected(context, selection), Counter[int]()
    found = Holdings(len(chosen), 0, [], consumers)
    async for some in slices(chosen):
        for _, session in some:
            found.unacked += unacked_in(session)
            if owner := session.context.owner:
                found.exclusive += context.node.exclusive_queues.by_connection.get(owner.connection, ())
            for channel in session.channels.values():
                consumers.update(each.subscription.queue_client.queue.id for each in channel.consumers.by_tag.values())
    return found


async def _closing(call: Call, selection: Selection, nodes: Collection[str]) -> list[Effect]:
    answers, catalog = await call.context.ask(client_holdings, selection, nodes), call.context.catalog
    connections, unacked = sum(each.connections for each in answers.values()), sum(e.unacked for e in answers.values())
    if selection.name is not None and not connections:
        raise no_such_client(call, answers, "connection")
    consumers = sum((Counter(each.consumers) for each in answers.values()), Counter[int]())
    owned = [key for each in answers.values() for key in each.exclusive]
    exclusive = list(filter(None, map(catalog.queues_by_id.get, owned)))
    consumed = [queue for queue in map(catalog.queues_by_id.get, consumers) if queue and not queue.owner]
    census = await census_of(call, exclusive + consumed)
    deserted = [queue for queue in consumed if census.consumers(queue) <= consumers[queue.id]]
    deleted, idle = [each for each in deserted if each.auto_delete], [each for each in deserted if not each.auto_delete]
    effects = [
        Effect("note", f"Closes {plural(connections, 'connection')}." if connections else "No client is connected."),
        *await destruction(census, exclusive, "exclusive queue"),
        *await destruction(census, deleted, "auto-delete queue"),
        *await exchanges_after(call, exclusive + deleted),
        *about("note", "These are left with no consumer until the clients return:", list(map(placed, idle))),
    ]
    if unacked:
        text = f"Gives back {plural(unacked, 'unacked message')}, which may count towards a delivery limit."
        effects.append(Effect("note", text))
    silent = [] if selection.name else sorted(nodes_of(set(nodes) - answers.keys()))
    return effects + about("risk", "These nodes did not answer. Their clients' queues may be deleted too:", silent)


@routes("GET", "/api/impact/connections/{connection}", "/api/impact/connections/username/{user}", tag=Tag.MANAGEMENT)
async def close_connections(call: Call) -> object:
    return answer(await _closing(call, selection_of(call), call.context.catalog.nodes))


@routes("GET", impact_of(USER), impact_of(PERMISSION), tag=Tag.ADMINISTRATOR)
async def shut_out(call: Call) -> object:
    user = call.context.catalog.user(call.path["user"]).name
    vhosts = [vhost.name for vhost in call.vhosts if user in vhost.permissions]
    effects = about("risk", f"{user} can then no longer use these vhosts:", vhosts)
    if user == call.user.name:
        effects.append(Effect("risk", "You are logged in as this user."))
    return answer(effects + await _closing(call, selection_of(call), call.context.catalog.nodes))


@routes("GET", "/api/impact/nodes/{node}/drain", tag=Tag.ADMINISTRATOR)
async def drain(call: Call) -> object:
    name, census = named_node(call).name, await take_census(call.context)
    serving = [each for each in call.context.catalog.nodes.values() if each.name in census.reports]
    effects = [Effect("note", "It hands over its leaderships and takes no more clients. It still votes and stores.")]
    if all(each.draining for each in serving if node_of(each.name) != name):
        effects.append(Effect("loss", "No other node is in service, so no client can connect until one is."))
    if name in census.reports:
        effects += await _closing(call, Selection(), call.context.catalog.workers_of(name))
    return answer(effects + await _stopping(call, census, name))


async def _stopping(call: Call, census: Census, name: str) -> list[Effect]:
    """A drain is mostly the step before a stop."""

    def breaks(voters: Collection[str], online: Collection[str]) -> bool:
        return len(online) > len(voters) // 2 and is_needed(name, len(voters), online)

    def needs_it(queue: Queue) -> bool:
        _, figures, online = census.standing(queue)
        return not queue.owner and breaks(figures.voters, online)

    needing = await filtered(needs_it, call.context.catalog.queues_by_id.values())
    durable, transient = [placed(each) for each in needing if each.durable], [e for e in needing if not e.durable]
    effects = about("risk", f"Stopping it would take {plural(len(durable), 'queue')} out of service.", durable)
    for lost in await destruction(census, transient, "non-durable queue", "Stopping it would delete"):
        effects.append(Effect("risk", lost.text, lost.items, lost.more))
    voters = call.node.view.catalog_voters
    if len(voters) > 1 and breaks(voters, [voter for voter in voters if voter in census.reports]):
        effects.append(Effect("risk", "The cluster's majority needs this node. Do not stop it."))
    return effects


@routes("GET", "/api/impact/nodes/{node}", tag=Tag.ADMINISTRATOR)
async def remove_node(call: Call) -> object:
    name, census, catalog = named_node(call).name, await take_census(call.context), call.context.catalog
    transient = [each for worker in catalog.workers_of(name) for each in catalog.transient_queues_on(worker)]
    effects = await destruction(census, [each for each in transient if not each.owner], "non-durable queue")
    if name in census.reports:
        effects.append(Effect("note", f"Its {plural(catalog.held_by(name), 'replica')} move to other nodes."))
        return answer(effects + await _closing(call, Selection(), call.context.catalog.workers_of(name)))

    def is_stranded(queue: Queue) -> bool:
        return queue.durable and name in nodes_of(queue.layout.involved) and census.standing(queue).state != RUNNING

    stranded = list(map(placed, await filtered(is_stranded, catalog.queues_by_id.values())))
    return answer(effects + about("loss", "These have no majority without it, and lose messages if forced:", stranded))
