"""Exporting and importing definitions."""

from aiohttp import BodyPartReader, web

from leveret.broker.catalog.refusals import invalid
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.exporting import export_cluster, export_vhost
from leveret.broker.management.importing import Definitions
from leveret.broker.management.table import Routes

routes = Routes()


@routes("GET", "/api/definitions", "/api/definitions/{vhost}", tag=Tag.ADMINISTRATOR)
async def export_definitions(call: Call) -> object:
    return await (export_vhost(call.vhost) if "vhost" in call.path else export_cluster(call.node.catalog))


@routes("POST", "/api/definitions", "/api/definitions/{vhost}", tag=Tag.ADMINISTRATOR)
async def import_definitions(call: Call) -> object:
    definitions = Definitions(await _uploaded(call.request), call.vhost.name if "vhost" in call.path else None)
    await definitions.apply(call.context)
    return {"not_applied": definitions.not_applied} if definitions.not_applied else None


async def _uploaded(request: web.Request) -> bytes:
    if request.content_type != "multipart/form-data":
        return await request.read()
    try:
        async for part in await request.multipart():
            if isinstance(part, BodyPartReader) and part.name == "file":
                return bytes(await part.read())
    except ValueError as error:
        raise invalid(f"the form is malformed: {error}") from None
    raise invalid("the form has no field named 'file'")
