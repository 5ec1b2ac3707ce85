"""Vhosts and their limits."""

import asyncio
from typing import Final

from msgspec import Struct

from leveret.broker.catalog import changes
from leveret.broker.catalog.administration import TENANT_LIMITS
from leveret.broker.catalog.model import VHost
from leveret.broker.management import views
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import Census, take_census
from leveret.broker.management.listing import View, columns, list_items, list_views
from leveret.broker.management.pacing import SLICE_ITEMS, slices
from leveret.broker.management.records import VHostRecord, limits_in
from leveret.broker.management.routes.overview import add_up
from leveret.broker.management.table import Routes
from leveret.broker.session.tenant import MAX_BYTES, MAX_PUBLISH_RATE

VHOST: Final = "/api/vhosts/{vhost}"
LIMIT: Final = "/api/vhost-limits/{vhost}/{limit}"
NO_LIMIT: Final = -1

routes = Routes()


class Limit(Struct):
    value: int


async def _describe(call: Call, census: Census, vhost: VHost) -> View:
    levels, stats, uncounted = await add_up(census, list(vhost.queues.values()))
    return {
        **views.vhost(vhost),
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type or "undefined",
        "protected_from_deletion": vhost.protected,
        "tracing": vhost.tracing,
        "cluster_state": {
            name: "running" if name in census.reports else "nodedown" for name in call.node.catalog.node_names
        },
        **levels,
        "message_stats": stats,
        "queues_without_figures": uncounted,
    }


@routes("GET", "/api/vhosts", tag=Tag.MANAGEMENT)
async def list_vhosts(call: Call) -> object:
    census = await take_census(call.context)
    return await list_views(call, [await _describe(call, census, vhost) for vhost in call.vhosts])


@routes("GET", VHOST, tag=Tag.MANAGEMENT)
async def show_vhost(call: Call) -> object:
    vhost = call.vhost
    return columns(call)(await _describe(call, await take_census(call.context), vhost))


@routes("PUT", VHOST, tag=Tag.ADMINISTRATOR)
async def put_vhost(call: Call) -> object:
    """Whoever creates a vhost gets every permission in it, as in RabbitMQ."""
    record = await call.body(VHostRecord, name=call.path["vhost"])
    if record.tracing:
        call.node.catalog_replica.require_level(2, "tracing")
    steps, existed = [record.change()], record.name in call.node.catalog.vhosts
    if not existed and not call.user.grants:
        steps.append(changes.put_permission(record.name, call.user.name, ".*", ".*", ".*"))
    if record.limits:
        steps.append(changes.set_vhost_limits(record.name, limits_in(record.limits)))
    return await call.put(changes.import_all(steps) if steps[1:] else steps[0], existed)


@routes("DELETE", VHOST, tag=Tag.ADMINISTRATOR)
async def delete_vhost(call: Call) -> None:
    """A large one is emptied in steps first, since one change that deleted it all would stall every node."""
    change, queues = changes.delete_vhost(call.vhost.name), list(call.vhost.queues.values())
    if len(queues) > SLICE_ITEMS and call.node.catalog.check(change):
        async for some in slices(queues):
            await asyncio.gather(*(call.change(changes.delete_queue(queue.id)) for queue in some if not queue.hidden))
    await call.change(change)


@routes("POST", VHOST + "/deletion/protection", tag=Tag.ADMINISTRATOR)
@routes("DELETE", VHOST + "/deletion/protection", tag=Tag.ADMINISTRATOR)
async def set_protection(call: Call) -> None:
    await call.change(changes.put_vhost(call.vhost.name, protected=call.request.method == "POST"))


@routes("GET", "/api/vhost-limits", "/api/vhost-limits/{vhost}", tag=Tag.MANAGEMENT)
async def list_vhost_limits(call: Call) -> object:
    return await list_views(call, [{"vhost": each.name, "value": each.limits} for each in call.vhosts if each.limits])


@routes("GET", "/api/vhost-usage", "/api/vhost-usage/{vhost}", tag=Tag.MANAGEMENT)
async def list_vhost_usage(call: Call) -> object:
    """A row for each limit that is set."""
    sessions, vhosts, rows = call.context.frontend.sessions, [each for each in call.vhosts if each.limits], []
    by_vhost = await sessions.tenants.reports(dict.fromkeys(vhost.name for vhost in vhosts))
    for vhost, connections in zip(vhosts, await sessions.limits.connections_to(vhosts), strict=True):
        reports = by_vhost[vhost.name].values()
        used = {
            "max-connections": connections,
            "max-queues": len(vhost.queues),
            MAX_BYTES: sum(each.held_bytes for each in reports),
            MAX_PUBLISH_RATE: round(sum(each.rate for each in reports), 1),
        }
        more: dict[str, View] = {
            MAX_BYTES: {"refused": sum(each.refused for each in reports)},
            MAX_PUBLISH_RATE: {"reached": any(each.is_slowed for each in reports)},
        }
        for limit, value in vhost.limits.items():
            row = {"vhost": vhost.name, "limit": limit, "value": value, "used": used[limit]}
            rows.append(row | {"reached": used[limit] >= value} | more.get(limit, {}))
    silent = {name for reports in by_vhost.values() for name in call.context.silent_nodes(reports)}
    return await list_items(call, rows, lambda row: row, unreachable_nodes=sorted(silent))


@routes("PUT", LIMIT, tag=Tag.ADMINISTRATOR)
@routes("DELETE", LIMIT, tag=Tag.ADMINISTRATOR)
async def set_vhost_limit(call: Call) -> None:
    if call.path["limit"] in TENANT_LIMITS:
        call.node.catalog_replica.require_level(2, call.path["limit"])
    await call.change(changes.set_vhost_limits(call.vhost.name, await limit_in(call)))


async def limit_in(call: Call) -> dict[str, int]:
    return {call.path["limit"]: (await call.body(Limit)).value if call.request.method == "PUT" else NO_LIMIT}
