"""Exporting and importing definitions."""

from typing import Final

from aiohttp import BodyPartReader, web

from leveret.broker.catalog.refusals import invalid
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.definitions.document import DOCUMENT_BYTES_MAX, Document
from leveret.broker.management.definitions.exporting import export_cluster, export_vhost
from leveret.broker.management.definitions.importing import Import
from leveret.broker.management.memory import reserve_body
from leveret.broker.management.table import Routes

IGNORED_OPTIONS: Final = ("download", "auth", "token", "columns")  # RabbitMQ's tools send these.

routes = Routes()


@routes("GET", "/api/definitions", "/api/definitions/{vhost}", tag=Tag.ADMINISTRATOR)
async def export_definitions(call: Call) -> object:
    (for_rabbitmq,) = switches(call, "for_rabbitmq")
    if "vhost" in call.path:
        return await export_vhost(call.vhost, for_rabbitmq)
    return await export_cluster(call.node.catalog, for_rabbitmq)


@routes("POST", "/api/definitions", "/api/definitions/{vhost}", tag=Tag.ADMINISTRATOR)
async def import_definitions(call: Call) -> object:
    dry_run, unreplicated = switches(call, "dry_run", "unreplicated")
    work = await import_of(call, unreplicated)
    report = await work.rehearse()
    if not dry_run:
        await work.apply(call.actor)
    return report if dry_run or report.needs_reading else None


async def import_of(call: Call, unreplicated: bool = False) -> Import:
    into = call.vhost.name if "vhost" in call.path else None
    request = call.request.clone(client_max_size=DOCUMENT_BYTES_MAX)
    await reserve_body(call.node.messenger.budget.requests, request)
    document = Document(await _uploaded(request), into)
    return Import(call.context, [document], unreplicated)


def switches(call: Call, *names: str) -> list[bool]:
    """A misspelt `dry_run` must not import. One that is given no value is on."""
    query = call.request.query
    if unknown := sorted(query.keys() - {*names, *IGNORED_OPTIONS}):
        raise invalid(f"unknown option {', '.join(unknown)}; expected {' or '.join(names)}")
    return [call.option(name, bool, name in query) for name in names]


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
