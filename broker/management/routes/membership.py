"""Draining and removing nodes, and moving replicas and leaders."""

from typing import Final, Literal

from aiohttp import web
from msgspec import Struct

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Node, Queue
from leveret.broker.catalog.patterns import compile_pattern
from leveret.broker.cluster.maintenance import Duties
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.encoding import encode
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import filtered, slices, time_limit
from leveret.broker.management.routes.overview import named_node
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError
from leveret.raft.names import node_of, nodes_of

REPLICAS: Final = "/api/queues/quorum/{vhost}/{queue}/replicas/"
ON_NODE: Final = "/api/queues/quorum/replicas/on/{node}/"
MOVES_SHOWN_MAX: Final = 100

routes = Routes()


class Replica(Struct):
    node: str


class Growth(Struct):
    vhost_pattern: str = ""
    queue_pattern: str = ""
    strategy: Literal["all", "even"] = "all"


# Nodes


@routes("PUT", "/api/nodes/{node}/drain", tag=Tag.ADMINISTRATOR)
@routes("DELETE", "/api/nodes/{node}/drain", tag=Tag.ADMINISTRATOR)
async def set_draining(call: Call) -> object:
    node = named_node(call)
    await call.change(changes.set_draining(node.name, call.request.method == "PUT"))
    return await _progress(call, node)


@routes("GET", "/api/nodes/{node}/drain", tag=Tag.MONITORING)
async def show_draining(call: Call) -> object:
    return await _progress(call, named_node(call))


@routes("DELETE", "/api/nodes/{node}", tag=Tag.ADMINISTRATOR)
async def remove_node(call: Call) -> object:
    node = named_node(call)
    stranded = await call.context.maintenance.remove(node.name, call.option("force", bool, False), call.actor)
    if node.name in call.context.catalog.nodes:
        return web.Response(body=encode(await _progress(call, node)), status=202, content_type="application/json")
    return {"name": node.name, "state": "removed", "queues_with_losses": list(map(_named, stranded))}


async def _progress(call: Call, node: Node) -> View:
    duties = await call.context.maintenance.duties()
    return _node_view(call, call.context.catalog.nodes.get(node.name, node), duties)


def _node_view(call: Call, node: Node, duties: dict[str, Duties]) -> View:
    """`leaders` counts only the queues that another node could lead. A node that is silent has no figures."""
    catalog = call.context.catalog
    own = [each for name, each in duties.items() if node_of(name) == node.name]
    led = filter(None, (catalog.queues_by_id.get(queue_id) for each in own for queue_id in each.led))
    return {
        "name": node.name,
        "state": "leaving" if node.leaving else "drained" if node.draining else "in_service",
        "running": bool(own),
        "replicas": catalog.held_by(node.name),
        "leaders": sum(len(queue.layout.assigned_nodes) > 1 for queue in led) if own else None,
        "connections": sum(each.connections for each in own) if own else None,
    }


# Balance


@routes("POST", "/api/rebalance/queues", tag=Tag.ADMINISTRATOR)
async def rebalance(call: Call) -> object:
    await call.node.audit.record("cluster.rebalanced", call.actor)
    return {"leaders_to_move": await call.context.maintenance.rebalance()}


@routes("GET", "/api/rebalance/queues", tag=Tag.MONITORING)
async def show_balance(call: Call) -> object:
    duties, catalog = await call.context.maintenance.duties(), call.context.catalog
    planned = [each.waiting_moves for each in duties.values() if each.waiting_moves is not None]
    hand_overs, moving = sum(each.waiting_hand_overs for each in duties.values()), list(catalog.moving.values())
    return {
        "settled": planned == [0] and not moving and not hand_overs,
        "queues_to_move": len(moving) + sum(planned),
        "leaders_to_move": hand_overs,
        "leaders_misplaced": len(call.context.maintenance.misplaced_leaders(duties)),
        "moving": [
            _named(queue) | {"from": nodes_of(queue.layout.holders), "to": nodes_of(queue.layout.assigned_nodes)}
            for queue in moving[:MOVES_SHOWN_MAX]
        ],
        "nodes": [_node_view(call, catalog.node(name), duties) for name in sorted(catalog.node_names)],
    }


# Replicas


@routes("POST", REPLICAS + "add", tag=Tag.ADMINISTRATOR)
@routes("DELETE", REPLICAS + "delete", tag=Tag.ADMINISTRATOR)
async def set_replica(call: Call) -> object:
    queue_id, replica = call.queue.id, await call.body(Replica)
    await call.change(
        changes.set_replica(queue_id, call.context.catalog.node(replica.node).name, call.request.method == "POST")
    )
    return None


@routes("POST", ON_NODE + "grow", tag=Tag.ADMINISTRATOR)
async def grow(call: Call) -> object:
    name, growth = named_node(call).name, await call.body(Growth)
    vhosts, names = compile_pattern(growth.vhost_pattern), compile_pattern(growth.queue_pattern)

    def is_chosen(queue: Queue) -> bool:
        assigned_nodes = nodes_of(queue.layout.assigned_nodes)
        if not queue.durable or not (queue.replicated or len(assigned_nodes) > 1) or name in assigned_nodes:
            return False
        is_wanting = growth.strategy == "all" or len(assigned_nodes) % 2 == 0
        return is_wanting and bool(vhosts.search(queue.vhost) and names.search(queue.name))

    return await _set_replicas(call, await filtered(is_chosen, _queues(call)), name, present=True)


@routes("DELETE", ON_NODE + "shrink", tag=Tag.ADMINISTRATOR)
async def shrink(call: Call) -> object:
    name = named_node(call).name
    queues = await filtered(
        lambda queue: name in nodes_of(queue.layout.assigned_nodes) and queue.settings.replicas > 1, _queues(call)
    )
    return await _set_replicas(call, queues, name, present=False)


async def _set_replicas(call: Call, queues: list[Queue], node: str, present: bool) -> View:
    """One queue's refusal does not stop the others."""
    changed, refused = 0, list[View]()
    async for some in slices(queues):
        asked = [changes.by(call.actor, changes.set_replica(queue.id, node, present)) for queue in some]
        submitted = [call.node.catalog_replica.submit(change) for change in asked]
        async with time_limit("the cluster did not take all of the changes in time"):
            outcomes = [await outcome for outcome in submitted]
        for queue, outcome in zip(some, outcomes, strict=True):
            if isinstance(outcome, BrokerError):
                refused.append(_named(queue) | {"reason": outcome.detail})
            changed += outcome is True
    return {"changed": changed, "refused": refused}


def _queues(call: Call) -> list[Queue]:
    return list(call.context.catalog.queues_by_id.values())


def _named(queue: Queue) -> View:
    return {"vhost": queue.vhost, "name": queue.name}
