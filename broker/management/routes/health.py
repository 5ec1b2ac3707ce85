"""The readiness probe and the health checks."""

import re
import resource
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Final

from aiohttp import web

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.patterns import compile_pattern
from leveret.broker.catalog.refusals import invalid
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import RUNNING, Standing, is_needed, take_census
from leveret.broker.management.context import Context
from leveret.broker.management.encoding import convert_field, encode
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import filtered
from leveret.broker.management.routes.overview import named_node, node_view, open_files
from leveret.broker.management.table import Routes
from leveret.raft.names import nodes_of

CHECKS: Final = "/api/health/checks/"
LEADERLESS: Final = CHECKS + "quorum-queues-without-elected-leaders/"
QUEUES_NAMED_MAX: Final = 100
SPARE_FILES: Final = 32  # For the store and the peers. With none to spare, the check could not even be asked.
DAYS_IN: Final = {"days": 1, "weeks": 7, "months": 30, "years": 365}
PROTOCOL_ALIASES: Final = {"amqp091": "amqp", "amqp0-9-1": "amqp", "amqps": "amqp/ssl", "prometheus": "http"}

routes = Routes()


def verdict(reason: str | None, **details: object) -> web.Response:
    view = {"status": "failed", "reason": reason, **details} if reason else {"status": "ok"}
    return web.Response(body=encode(view), status=503 if reason else 200, content_type="application/json")


@routes("GET", "/live", tag=Tag.ANYONE)
async def check_live(call: Call) -> object:
    """The kernel accepts connections for a frozen process. Only a running one answers."""
    return verdict(None)


@routes("GET", "/ready", tag=Tag.ANYONE)
@routes("GET", CHECKS + "is-in-service", CHECKS + "ready-to-serve-clients", tag=Tag.ANYONE)
@routes("GET", "/api/healthchecks/node", tag=Tag.MANAGEMENT)
async def check_ready(call: Call) -> object:
    return verdict(call.context.hindrance)


@routes("GET", CHECKS + "virtual-hosts", "/api/aliveness-test/{vhost}", tag=Tag.MANAGEMENT)
@routes(
    "GET", CHECKS + "metadata-store/initialized", CHECKS + "metadata-store/initialized/with-data", tag=Tag.MANAGEMENT
)
async def check_catalog(call: Call) -> object:
    """A vhost has no process that could stop, so it works wherever the catalog does."""
    names = [vhost.name for vhost in call.vhosts]
    reason = None if call.node.view.has_majority else call.context.hindrance
    return verdict(reason, **{"virtual-hosts": names})


@routes("GET", "/api/healthchecks/node/{node}", tag=Tag.MONITORING)
async def check_node(call: Call) -> object:
    name = named_node(call).name
    view = (await call.context.ask(node_view, None, [name])).get(name)
    return verdict(None if view and view["has_majority"] else f"node {name} is down or cut off")


@routes("GET", CHECKS + "alarms", tag=Tag.MANAGEMENT)
async def check_alarms(call: Call) -> object:
    alarms = call.context.alarms
    return verdict("There are alarms in effect in the cluster" if alarms else None, alarms=alarms)


@routes("GET", CHECKS + "local-alarms", tag=Tag.MANAGEMENT)
async def check_local_alarms(call: Call) -> object:
    alarms = [alarm for alarm in call.context.alarms if alarm["node"] == call.node.name]
    return verdict("There are alarms in effect on the node" if alarms else None, alarms=alarms)


@routes("GET", CHECKS + "below-node-connection-limit", tag=Tag.ANYONE)
async def check_connection_limit(call: Call) -> object:
    """A node's only limit on connections is that on its open files."""
    workers = call.context.catalog.workers_of(call.node.name)
    limits = [limit for limit in (await call.context.ask(reached_file_limit, None, workers)).values() if limit]
    return verdict(f"node {call.node.name} is at its limit of {limits[0]} open files" if limits else None)


@routes.question
async def reached_file_limit(context: Context, _: None) -> int | None:
    files, limit = open_files(), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return None if files is not None and files + SPARE_FILES < limit else limit


@routes("GET", CHECKS + "port-listener/{port}", tag=Tag.MANAGEMENT)
async def check_port(call: Call) -> object:
    ports = [listener.port for listener in call.context.listeners]
    port = convert_field("port", call.path["port"], int)
    return verdict(None if port in ports else "No active listener", missing=port, ports=ports)


@routes("GET", CHECKS + "protocol-listener/{protocols}", tag=Tag.MANAGEMENT)
async def check_protocols(call: Call) -> object:
    active = [listener.protocol for listener in call.context.listeners]
    absent = [
        name for name in call.path["protocols"].lower().split(",") if PROTOCOL_ALIASES.get(name, name) not in active
    ]
    return verdict("No active listener" if absent else None, missing=absent, protocols=active)


@routes("GET", CHECKS + "certificate-expiration/{within}/{unit}", tag=Tag.MANAGEMENT)
async def check_certificate(call: Call) -> object:
    within, unit, expiry = call.path["within"], call.path["unit"], call.context.certificate_expiry
    if unit not in DAYS_IN or not re.fullmatch(r"[0-9]{1,6}", within):
        raise invalid(f"expected a whole number, and one of {', '.join(DAYS_IN)}")
    if expiry is None or (expiry() - datetime.now(UTC)).days >= int(within) * DAYS_IN[unit]:
        return verdict(None)
    return verdict("Certificates expiring", expired=[{"node": call.node.name, "expires_on": expiry().isoformat()}])


@routes("GET", CHECKS + "reached-target-cluster-size", tag=Tag.MANAGEMENT)
async def check_cluster_size(call: Call) -> object:
    down = nodes_of(call.node.view.down)
    return verdict(f"this node does not reach {', '.join(down)}" if down else None)


@routes("GET", CHECKS + "node-is-quorum-critical", tag=Tag.MANAGEMENT)
async def check_quorum_critical(call: Call) -> object:
    node = call.node

    def is_critical(voters: int, online: list[str]) -> bool:
        return voters > 1 and is_needed(node.name, voters, online)

    queues = list(node.catalog.queues_by_id.values())
    critical = await _queues_that(call, queues, lambda each: is_critical(len(each.figures.voters), each.online))
    if critical:
        return _failed_for(call, "Stopping this node would leave queues without a majority", critical)
    voters = node.view.catalog_voters
    holds_majority = is_critical(len(voters), list(filter(node.view.reaches, voters)))
    return verdict(
        "Stopping this node would leave the cluster without a majority" if holds_majority else None, queues=[]
    )


@routes("GET", LEADERLESS + "all-vhosts", LEADERLESS + "all-vhosts/pattern/{pattern}", tag=Tag.MANAGEMENT)
@routes("GET", LEADERLESS + "vhost/{vhost}", LEADERLESS + "vhost/{vhost}/pattern/{pattern}", tag=Tag.MANAGEMENT)
async def check_leaders(call: Call) -> object:
    queues = [queue for vhost in call.vhosts for queue in vhost.queues.values()]
    if "pattern" in call.path:
        pattern = compile_pattern(call.path["pattern"])
        queues = await filtered(lambda queue: pattern.search(queue.name), queues)
    leaderless = await _queues_that(call, queues, lambda standing: standing.state != RUNNING)
    return _failed_for(call, "Some queues have no leader", leaderless) if leaderless else verdict(None)


async def _queues_that(call: Call, queues: list[Queue], fail: Callable[[Standing], bool]) -> list[Queue]:
    census = await take_census(call.context)
    return await filtered(lambda queue: fail(census.standing(queue)), queues)


def _failed_for(call: Call, reason: str, queues: list[Queue]) -> web.Response:
    visible = {vhost.name for vhost in call.vhosts}
    queues = [queue for queue in queues if queue.vhost in visible]
    named: list[View] = [
        {"name": queue.name, "virtual_host": queue.vhost, "type": queue.type} for queue in queues if not queue.hidden
    ]
    return verdict(reason, queues=named[:QUEUES_NAMED_MAX], queue_count=len(queues))
