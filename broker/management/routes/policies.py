"""Policies, operator policies and parameters."""

from typing import Final

from leveret.broker.catalog import changes, shovels
from leveret.broker.catalog.refusals import invalid, resource
from leveret.broker.management import views
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.listing import View, list_views, show
from leveret.broker.management.records import GlobalParameterRecord, ParameterRecord, PolicyRecord
from leveret.broker.management.routes.shovels import check_reach
from leveret.broker.management.table import Routes

POLICY: Final = "/api/policies/{vhost}/{name}"
OPERATOR_POLICY: Final = "/api/operator-policies/{vhost}/{name}"
COMPONENT: Final = "/api/parameters/{component}"
PARAMETER: Final = COMPONENT + "/{vhost}/{name}"
GLOBAL_PARAMETER: Final = "/api/global-parameters/{name}"

routes = Routes()


def _is_operator(call: Call) -> bool:
    return call.request.path.startswith("/api/operator-policies")


def _subject(call: Call, kind: str) -> str:
    return resource(kind, call.path["name"], call.path["vhost"])


@routes("GET", "/api/policies", "/api/policies/{vhost}", tag=Tag.MANAGEMENT)
@routes("GET", "/api/operator-policies", "/api/operator-policies/{vhost}", tag=Tag.MANAGEMENT)
async def list_policies(call: Call) -> object:
    """The tag `monitoring` shows no policies of other vhosts, as in RabbitMQ."""
    sees_all = Tag.ADMINISTRATOR.admits(call.user)
    vhosts = [vhost for vhost in call.vhosts if sees_all or call.node.access.reaches(call.user, vhost)]
    return await list_views(call, views.policies(vhosts, _is_operator(call)))


@routes("GET", POLICY, tag=Tag.POLICYMAKER)
@routes("GET", OPERATOR_POLICY, tag=Tag.ADMINISTRATOR)
async def show_policy(call: Call) -> object:
    return show(call, views.policies(call.vhosts, _is_operator(call)), _subject(call, "policy"), **call.path)


@routes("PUT", POLICY, tag=Tag.POLICYMAKER)
@routes("PUT", OPERATOR_POLICY, tag=Tag.ADMINISTRATOR)
async def put_policy(call: Call) -> object:
    record, operator = await call.body(PolicyRecord, **call.path), _is_operator(call)
    return await call.put(record.change(operator), existed=record.name in call.vhost.policies_of_kind(operator))


@routes("DELETE", POLICY, tag=Tag.POLICYMAKER)
@routes("DELETE", OPERATOR_POLICY, tag=Tag.ADMINISTRATOR)
async def delete_policy(call: Call) -> None:
    change = changes.delete_policy(call.vhost.name, call.path["name"], operator=_is_operator(call))
    await call.delete(change, _subject(call, "policy"))


def _parameters(call: Call) -> list[View]:
    return [view | {"value": shovels.masked(view["value"])} for view in views.parameters(call.vhosts)]


@routes("GET", "/api/parameters", COMPONENT, COMPONENT + "/{vhost}", tag=Tag.POLICYMAKER)
async def list_parameters(call: Call) -> object:
    return await list_views(call, [view for view in _parameters(call) if call.path.items() <= view.items()])


@routes("GET", PARAMETER, tag=Tag.POLICYMAKER)
async def show_parameter(call: Call) -> object:
    return show(call, _parameters(call), _subject(call, "parameter"), **call.path)


@routes("PUT", PARAMETER, tag=Tag.POLICYMAKER)
async def put_parameter(call: Call) -> object:
    record = await call.body(ParameterRecord, **call.path)
    if record.component == shovels.MIGRATION:
        raise invalid("a migration is started at /api/migrations")
    check_reach(call, record.component, record.value)
    return await call.put(record.change(), existed=(record.component, record.name) in call.vhost.parameters)


@routes("DELETE", PARAMETER, tag=Tag.POLICYMAKER)
async def delete_parameter(call: Call) -> None:
    change = changes.delete_parameter(call.vhost.name, call.path["component"], call.path["name"])
    await call.delete(change, _subject(call, "parameter"))


@routes("GET", "/api/global-parameters", tag=Tag.POLICYMAKER)
async def list_global_parameters(call: Call) -> object:
    return await list_views(call, views.global_parameters(call.node.catalog))


@routes("GET", GLOBAL_PARAMETER, tag=Tag.POLICYMAKER)
async def show_global_parameter(call: Call) -> object:
    return show(call, views.global_parameters(call.node.catalog), f"parameter '{call.path['name']}'", **call.path)


@routes("PUT", GLOBAL_PARAMETER, tag=Tag.POLICYMAKER)
async def put_global_parameter(call: Call) -> object:
    record = await call.body(GlobalParameterRecord, **call.path)
    return await call.put(record.change(), existed=record.name in call.node.catalog.global_parameters)


@routes("DELETE", GLOBAL_PARAMETER, tag=Tag.POLICYMAKER)
async def delete_global_parameter(call: Call) -> None:
    await call.delete(changes.delete_global_parameter(call.path["name"]), f"parameter '{call.path['name']}'")
