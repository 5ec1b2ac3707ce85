"""Taking a backup, and restoring the messages of one. Its definitions are imported as any others are."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Annotated, Final

from aiohttp import hdrs, web
from msgspec import Meta, Struct

from leveret.broker.backup import file_format, manifest
from leveret.broker.backup.definitions import of_vhost
from leveret.broker.backup.file_format import HEAD_BYTES, SIGNATURE, FormatError, Kind, Position, head_for
from leveret.broker.backup.manifest import Listed, Manifest
from leveret.broker.catalog import changes
from leveret.broker.catalog.keys import STREAM, TOPIC_LOG, TOPIC_LOG_NAME
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, missing, resource
from leveret.broker.management import guard
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context
from leveret.broker.management.definitions.exporting import export_cluster, is_exported
from leveret.broker.management.encoding import convert_field, encode
from leveret.broker.management.memory import reserve
from leveret.broker.management.pacing import time_limit, unavailable
from leveret.broker.management.routes.contents import Natural
from leveret.broker.management.routes.definitions import switches
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.backup_reader import PAGE_BYTES
from leveret.broker.schema.backup_pb2 import BackupStep
from leveret.broker.schema.queue_pb2 import Reply
from leveret.broker.schema.undo_pb2 import Remains
from leveret.broker.session import backups
from leveret.broker.session.restoring import Restorer

BACKUP: Final = "/api/backups/{backup}"
RESTORE: Final = "/api/restores/{backup}/{vhost}/{queue}"
ID_BITS: Final = 53  # Any reader of JSON keeps so many.
RENEW_SECONDS: Final = 60
STALL_SECONDS: Final = backups.LEASE_MS / 1000
SECTION_SECONDS: Final = 45.0
NAMES_SHOWN_MAX: Final = 5

routes = Routes()

Count = Annotated[int, Meta(ge=0, lt=1 << 31)]


class Resumption(Struct, forbid_unknown_fields=True):
    queues: list[Natural]  # The ids in the manifest.
    queue: Count
    section: Natural
    cursor: tuple[Natural, Natural]


def _backup_id(call: Call) -> int:
    backup = convert_field("backup", call.path["backup"], int)
    if not 0 < backup < 1 << ID_BITS:
        raise invalid("that is not the id of a backup")
    call.node.catalog_replica.require_level(2, "a backup")
    return backup


# Taking


@routes("POST", "/api/backups", "/api/backups/vhost/{vhost}", tag=Tag.ADMINISTRATOR)
async def take_backup(call: Call) -> object:
    node, backup = call.node, 1 + secrets.randbelow((1 << ID_BITS) - 1)
    is_resumable, skips = switches(call, "resumable", "skip_unavailable")
    node.catalog_replica.require_level(2, "a backup")
    await reserve(node.messenger.budget.requests, PAGE_BYTES)
    queues = [queue for vhost in call.vhosts for queue in vhost.queues.values() if queue.hidden or is_exported(queue)]
    definitions = await export_cluster(node.catalog, for_rabbitmq=False)
    definitions = of_vhost(definitions, call.path["vhost"]) if "vhost" in call.path else definitions
    keeps_holds = False
    try:
        held, silent = await backups.hold_queues(node, backup, [queue for queue in queues if queue.durable])
        if silent and not skips:
            named = ", ".join(queue.subject for queue in silent[:NAMES_SHOWN_MAX])
            raise unavailable(f"{len(silent)} of the queues do not answer ({named}): wait, or skip the unavailable")
        await _step_everywhere(call, backup, BackupStep.RENEW)
        described = _manifest(call, backup, queues, held, silent)
        messages = sum(each.messages for each in described.queues)
        await node.audit.record("backup.taken", call.actor, call.path.get("vhost", ""), str(backup), messages=messages)
        first, second = encode(described), encode(definitions)
        opening = [SIGNATURE, head_for(Kind.MANIFEST, first, 0, Position()), first]
        opening += head_for(Kind.DEFINITIONS, second, backup, Position()), second
        keeps_holds = is_resumable
        return await _stream(call, backup, [queue.id for queue in held], Position(), opening)
    finally:
        if not keeps_holds:
            await _step_everywhere(call, backup, BackupStep.RELEASE)


def _manifest(
    call: Call, backup: int, queues: list[Queue], held: dict[Queue, Remains], silent: list[Queue]
) -> Manifest:
    governed = [(queue, (queue.policy, queue.operator_policy)) for queue in queues if queue.effective_definition]
    return Manifest(
        backup,
        call.node.catalog.cluster_name,
        call.node.view.wall_time_ms(),
        [_listed(queue, remains) for queue, remains in held.items()],
        [_listed(queue, Remains()) for queue in silent],
        [(queue.vhost, queue.name, [each.name if each else "" for each in both]) for queue, both in governed],
    )


def _kind_of(queue: Queue) -> str:
    others = manifest.QUEUE if queue.delays_for is None else manifest.DELAYED
    return {STREAM: manifest.STREAM, TOPIC_LOG: manifest.MQTT}.get(queue.type, others)


def _listed(queue: Queue, remains: Remains) -> Listed:
    listed = Listed(queue.id, queue.vhost, queue.name, _kind_of(queue), remains.messages, remains.bytes)
    listed.exchange, listed.forwards = queue.delays_for or "", queue.settings.HasField("dead_letter_exchange")
    return listed


@routes("POST", BACKUP, tag=Tag.ADMINISTRATOR)
async def resume_backup(call: Call) -> object:
    backup, request = _backup_id(call), await call.body(Resumption)
    await reserve(call.node.messenger.budget.requests, PAGE_BYTES)
    await _step_everywhere(call, backup, BackupStep.RENEW)
    return await _stream(call, backup, request.queues, Position(request.queue, request.section, request.cursor), [])


@routes("DELETE", BACKUP, tag=Tag.ADMINISTRATOR)
async def release_backup(call: Call) -> None:
    await _step_everywhere(call, _backup_id(call), BackupStep.RELEASE)


async def _step_everywhere(call: Call, backup: int, kind: BackupStep.Kind) -> None:
    await call.context.ask(step_backup, (backup, kind == BackupStep.RELEASE))


@routes.question
async def step_backup(context: Context, query: tuple[int, bool]) -> None:
    backups.step_led_queues(context.node, query[0], BackupStep.RELEASE if query[1] else BackupStep.RENEW)


async def _stream(
    call: Call, backup: int, queue_ids: list[int], position: Position, frames: Sequence[bytes]
) -> web.StreamResponse:
    """The holds are renewed only while the reader keeps taking, so one that hangs pins no disk for long."""
    node = call.node
    headers = {**guard.SECURITY_HEADERS, hdrs.CONTENT_TYPE: "application/octet-stream", hdrs.CACHE_CONTROL: "no-store"}
    response, renewed_at = web.StreamResponse(headers=headers), node.loop.time()
    await response.prepare(call.request)
    with suppress(ConnectionError, TimeoutError):
        try:
            while position.queue < len(queue_ids):
                await _write(response, frames)
                if node.loop.time() > renewed_at + RENEW_SECONDS:
                    renewed_at = node.loop.time()
                    await _step_everywhere(call, backup, BackupStep.RENEW)
                frames, position = await node.backup_reader.page(backup, queue_ids[position.queue], position)
            await _write(response, [*frames, head_for(Kind.END, b"", backup, position)])
        except BrokerError as error:
            cause = error.detail.encode(errors="replace")
            await _write(response, [head_for(Kind.FAILURE, cause, backup, position), cause])
        else:
            return response
    if call.request.transport:  # Not the end of a response, which curl would take for success.
        call.request.transport.close()
    return response


async def _write(response: web.StreamResponse, frames: Sequence[bytes]) -> None:
    async with asyncio.timeout(STALL_SECONDS):
        await response.write(b"".join(frames))


# Restoring


def _target(call: Call) -> Queue:
    """It may be one of the hidden queues, under the name that the manifest gives."""
    queue = call.vhost.queues.get(call.path["queue"])
    if queue is None:
        raise missing(resource("queue", call.path["queue"], call.vhost.name))
    if queue.owner:
        raise queue.locked()
    return queue


def _progress(queue: Queue, reply: Reply) -> object:
    remains = reply.remains
    return {
        "kind": _kind_of(queue),
        "durable": queue.durable,
        "sections": reply.position,
        "messages": remains.messages,
        "max_length": queue.values.get("max-length"),
        "max_length_bytes": queue.values.get("max-length-bytes"),
        "message_bytes": remains.bytes,
        "drops_head": queue.values.get("overflow", "drop-head") == "drop-head",
        "next_offset": remains.next_offset,
    }


@routes("GET", RESTORE, tag=Tag.ADMINISTRATOR, needs_majority=True)
@routes("DELETE", RESTORE, tag=Tag.ADMINISTRATOR)
async def show_restore(call: Call) -> object:
    backup, queue = _backup_id(call), _target(call)
    async with time_limit(f"{queue.subject} does not answer"):
        return _progress(queue, await Restorer(call.node, queue, backup).progress(call.request.method == "DELETE"))


@routes("POST", RESTORE, tag=Tag.ADMINISTRATOR)
async def restore_sections(call: Call) -> object:
    node, backup = call.node, _backup_id(call)
    if call.path["queue"] == TOPIC_LOG_NAME and TOPIC_LOG_NAME not in call.vhost.queues:
        await call.change(changes.open_topic_log(call.vhost.name, node.view.down))
    queue, content = _target(call), call.request.content
    complaint = f"{queue.subject} takes no messages now, or the request has stalled"
    with closing(Restorer(node, queue, backup)) as restorer:
        try:
            async with time_limit(complaint, SECTION_SECONDS) as limit:
                while not content.at_eof() and (first := await content.read(1)):
                    head = file_format.parse_head(first + await content.readexactly(HEAD_BYTES - 1))
                    if head.kind != Kind.SECTION or not head.size:
                        raise invalid("the body must be the frames of some of one queue's sections")
                    await restorer.make_room(head.size)
                    data = await content.readexactly(head.size)
                    file_format.check_payload(head, data, backup)
                    if not head.position.section:
                        await node.audit.record("queue.restored", call.actor, queue.vhost, queue.name, backup=backup)
                    restorer.send(head.position.section, data)
                    limit.reschedule(node.loop.time() + SECTION_SECONDS)
                return _progress(queue, await restorer.progress())
        except FormatError as error:
            raise invalid(f"the backup {error}") from None
        except asyncio.IncompleteReadError:
            raise invalid("the backup is cut short") from None
