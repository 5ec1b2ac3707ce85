"""The status of shovels and federation links, and starting and pausing them."""

from contextlib import suppress
from hashlib import sha256
from typing import Any, Final

from leveret.broker.catalog import changes, shovels
from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.refusals import missing, refused, resource
from leveret.broker.catalog.shovels import SHOVEL, UPSTREAM, Shovel, Upstream
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context
from leveret.broker.management.listing import View, list_views, show
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError
from leveret.broker.shovel.federation import consumer_tag
from leveret.broker.shovel.plans import LinkId, Plan, plans_of
from leveret.broker.shovel.shovel import describe
from leveret.raft.names import node_of

ONE_SHOVEL: Final = "/api/shovels/vhost/{vhost}/{name}"
ONE_UPSTREAM: Final = "/api/federation-upstreams/{vhost}/{name}"

routes = Routes()


@routes.question
async def link_statuses(context: Context, kinds: list[str]) -> list[tuple[LinkId, dict[str, Any]]]:
    return [each for each in context.links.statuses().items() if each[0].kind in kinds]


async def links_of(call: Call, *kinds: str) -> list[tuple[LinkId, Plan, View]]:
    plans = [each for vhost in call.vhosts for each in plans_of(vhost).items() if each[0].kind in kinds]
    can_run = plans and call.context.catalog.level >= shovels.LEVEL
    answers = await call.context.ask(link_statuses, list(kinds)) if can_run else {}
    statuses: dict[LinkId, View] = {}
    for node, answer in answers.items():
        for link, status in answer:
            if link not in statuses or status["state"] != "paused":
                statuses[link] = status | {"node": node_of(node)}
    links = []
    for link, plan in sorted(plans, key=lambda each: each[0]):
        view: View = {"node": None, "timestamp": None, "vhost": link.vhost, "state": "paused"} | statuses.get(link, {})
        if isinstance(plan.definition, str):
            view |= {"state": "terminated", "reason": f"its definition is invalid: {plan.definition}"}
        elif plan.is_started and view["state"] == "paused":
            view = {"node": None, "timestamp": None, "vhost": link.vhost, "state": "starting"}
        elif not plan.is_started and view["state"] != "paused":
            view["state"] = "stopping"
        links.append((link, plan, view))
    return links


async def _shovel_views(call: Call) -> list[View]:
    return [
        {"name": link.name, "type": "dynamic"}
        | status
        | (describe(plan.definition) if isinstance(plan.definition, Shovel) else {})
        for link, plan, status in await links_of(call, SHOVEL)
    ]


@routes("GET", "/api/shovels", "/api/shovels/{vhost}", tag=Tag.MONITORING)
async def list_shovels(call: Call) -> object:
    return await list_views(call, await _shovel_views(call))


@routes("GET", ONE_SHOVEL, tag=Tag.MONITORING)
async def show_shovel(call: Call) -> object:
    """RabbitMQ 4 answers with the definition, and earlier releases with the status."""
    view = show(call, await _shovel_views(call), _subject(call, SHOVEL), **call.path)
    return view | {"component": SHOVEL, "value": shovels.masked(definition(call, SHOVEL, call.path["name"]))}


@routes("DELETE", ONE_SHOVEL, tag=Tag.POLICYMAKER)
async def delete_shovel(call: Call) -> None:
    await call.delete(changes.delete_parameter(call.vhost.name, SHOVEL, call.path["name"]), _subject(call, SHOVEL))


@routes("GET", "/api/federation-links", "/api/federation-links/{vhost}", tag=Tag.MONITORING)
async def list_federation_links(call: Call) -> object:
    views = []
    for link, plan, view in await links_of(call, "exchange", "queue"):
        state = view.pop("state")
        view |= {"type": link.kind, link.kind: link.name, f"upstream_{link.kind}": link.upstream_resource}
        view |= {"id": _id_of(link), "upstream": link.upstream, "status": "error" if state == "terminated" else state}
        if "reason" in view:
            view["error"] = view.pop("reason")
        if isinstance(plan.definition, Upstream):
            view["uri"] = shovels.without_login(shovels.listed(plan.definition.uri)[0])
            if link.kind == "queue":
                view["consumer_tag"] = consumer_tag(link.upstream, plan.definition)
        views.append(view)
    return await list_views(call, views)


@routes("PUT", f"{ONE_SHOVEL}/started", f"{ONE_UPSTREAM}/started", tag=Tag.POLICYMAKER)
@routes("DELETE", f"{ONE_SHOVEL}/started", f"{ONE_UPSTREAM}/started", tag=Tag.POLICYMAKER)
async def start_or_pause(call: Call) -> None:
    component = SHOVEL if call.request.path.startswith("/api/shovels") else UPSTREAM
    name, starts = call.path["name"], call.request.method == "PUT"
    value = definition(call, component, name)
    if starts:
        check_reach(call, component, value)
    await call.change(changes.put_parameter(call.vhost.name, component, name, value, paused=not starts))


@routes("DELETE", f"{ONE_SHOVEL}/restart", tag=Tag.POLICYMAKER)
async def restart_shovel(call: Call) -> None:
    await _restart(call, [link for link in plans_of(call.vhost) if link[1:3] == (SHOVEL, call.path["name"])], SHOVEL)


@routes("DELETE", "/api/federation-links/vhost/{vhost}/{name}/{node}/restart", tag=Tag.POLICYMAKER)
async def restart_federation_link(call: Call) -> None:
    await _restart(call, [link for link in plans_of(call.vhost) if _id_of(link) == call.path["name"]], "link")


async def _restart(call: Call, links: list[LinkId], kind: str) -> None:
    if not links:
        raise missing(_subject(call, kind))
    call.node.catalog_replica.require_level(shovels.LEVEL, "restarting a link")
    await call.context.ask(restart_link, links[0])


@routes.question
async def restart_link(context: Context, link: LinkId) -> None:
    context.links.restart(link)


def _id_of(link: LinkId) -> str:
    return sha256(ascii(tuple(link)).encode()).hexdigest()[:8]


def definition(call: Call, component: str, name: str) -> Any:
    if (text := call.vhost.parameters.get((component, name))) is None:
        raise missing(resource(component, name, call.vhost.name))
    return decode_document(text)


def check_reach(call: Call, component: str, value: object) -> None:
    """A URI without a host needs no login, so whoever sets it to work must be allowed into its vhost."""
    names: set[str] = set()
    with suppress(BrokerError):  # The change is refused for that.
        names = shovels.local_vhosts(component, value) if component in shovels.COMPONENTS else names
    for name in names:
        vhost = call.context.catalog.vhosts.get(name)
        if vhost is None or not call.sees(vhost):
            raise refused(f"a URI names the vhost '{name}', which does not exist or is closed to '{call.user.name}'")


def _subject(call: Call, component: str) -> str:
    return resource(component, call.path["name"], call.path["vhost"])
