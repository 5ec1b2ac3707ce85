"""What is in a queue: browsing, removing and moving its messages. Also changing a queue in place."""

import asyncio
import re
from collections.abc import Sequence
from typing import Annotated, Any, Final, Literal

from aiohttp import web
from msgspec import Meta, Struct

from leveret.broker.catalog import changes, keys
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.client.subscription import refusal_error
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.encoding import convert, encode
from leveret.broker.management.listing import View
from leveret.broker.management.memory import reserve
from leveret.broker.management.message_ids import cursor_of, id_of, place_of
from leveret.broker.management.message_views import describe_message, header_types
from leveret.broker.management.pacing import mapped, slices, time_limit
from leveret.broker.management.routes.exchanges import EXCHANGE
from leveret.broker.management.routes.queues import QUEUE, no_answer, readable_queue
from leveret.broker.management.table import Routes
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.tables import to_bytes, to_text
from leveret.broker.replica.browser import PAGE_BYTES_MAX
from leveret.broker.schema.browsing_pb2 import Browse, Listed, Page
from leveret.broker.schema.queue_pb2 import Command, Move, Place, Reply, Selection

PAGE_MESSAGES: Final = 50
PAGE_MESSAGES_MAX: Final = 1000
BODY_BYTES: Final = 50_000  # Unless asked for more.
PAGE_SECONDS: Final = 30  # A search may read a hundred megabytes from a cold disk.
IDS_MAX: Final = 1000  # A move keeps its conditions in the queue's state.
CONDITION_CHARACTERS_MAX: Final = 4096

MOVABLE: Final = ("READY", "RETRYING")

_STATES: Final = {name.lower(): name for name, _ in Listed.State.items()}

Natural = Annotated[int, Meta(ge=0, le=keys.INTEGER_MAX)]
Text = Annotated[str, Meta(max_length=CONDITION_CHARACTERS_MAX)]

routes = Routes()


class Conditions(Struct, forbid_unknown_fields=True, kw_only=True):
    """A misspelt condition must not come to mean every message."""

    contains: Text = ""
    died_in: Text = ""
    reason: Literal["", "rejected", "expired", "maxlen", "delivery_limit"] = ""
    state: Text = ""

    def states(self) -> list[str]:
        names = set(self.state.split(",")) if self.state else set()
        if not names <= _STATES.keys():
            raise invalid(f"a state is one of {', '.join(_STATES)}")
        return sorted(map(_STATES.__getitem__, names))

    def selection(self) -> Selection:
        return Selection(contains=to_bytes(self.contains), died_in=self.died_in, reason=self.reason)


class BrowseQuery(Conditions):
    count: Annotated[int, Meta(ge=1, le=PAGE_MESSAGES_MAX)] = PAGE_MESSAGES
    cursor: str = ""
    since: str = ""
    truncate: Natural = BODY_BYTES
    encoding: Literal["auto", "base64"] = "auto"


class KeysQuery(Struct, forbid_unknown_fields=True):
    count: Annotated[int, Meta(ge=1, le=PAGE_MESSAGES_MAX)] = 20


class RedriveBody(Conditions):
    ids: Annotated[list[str], Meta(min_length=1, max_length=IDS_MAX)] | None = None
    limit: Annotated[int, Meta(ge=1, le=keys.INTEGER_MAX)] | None = None


class MoveBody(RedriveBody, kw_only=True):
    to: str


class Amendment(Struct, forbid_unknown_fields=True):
    type: str | None = None
    replicas: Natural | None = None
    arguments: dict[str, Any] | None = None

    def merged_with(self, queue: Queue) -> dict[str, Any]:
        return {name: value for name, value in (queue.arguments | (self.arguments or {})).items() if value is not None}


def _source(call: Call) -> Queue:
    """The queue in the path, or the one in which the exchange in the path holds its delayed messages."""
    if "queue" in call.path:
        return readable_queue(call)
    call.node.access.check_resource(call.user, call.vhost.name, "read", "exchange", call.exchange_name())
    holding_queue = call.exchange().holding_queue
    if holding_queue is None:
        raise invalid("only a delayed-message exchange holds messages")
    return call.vhost.queues[holding_queue]


def changeable_source(call: Call) -> Queue:
    queue = _source(call)
    if queue.type == keys.STREAM:
        raise invalid(f"{queue.subject} is a stream, which only retention takes messages from")
    return queue


async def ask(call: Call, queue: Queue, command: Command) -> Reply:
    queue_client = call.node.queue_clients.of(queue)
    async with time_limit(no_answer(queue)):
        reply = await queue_client.ask(command)
    if reply.refusal:
        raise refusal_error(reply, queue_client)
    return reply


# Browsing


async def read_page(call: Call, queue: Queue, request: Browse) -> tuple[Page, MessageBatch]:
    async with time_limit(f"{queue.subject} does not answer", PAGE_SECONDS):
        return await call.node.browser.page(call.node.queue_clients.of(queue), request)


@routes("GET", QUEUE + "/messages", EXCHANGE + "/messages", tag=Tag.MANAGEMENT)
async def browse(call: Call) -> object:
    await reserve(call.node.messenger.budget.requests, PAGE_BYTES_MAX)
    queue = _source(call)
    query = convert({name: value for name, value in call.request.query.items() if value}, BrowseQuery)
    page, messages = await read_page(call, queue, _request(queue, query))

    def describe(place: int) -> View:
        listed = page.messages[place]
        return {
            "id": id_of(queue, listed),
            "state": Listed.State.Name(listed.state).lower(),
            "arrived_at": listed.arrived_ms,
            "due_at": listed.due_ms or None,
            "redelivered": listed.acquired > 0,
            "delivery_count": listed.failed,
            **describe_message(messages.message(place), query.encoding, query.truncate),
            "payload_bytes": listed.body_bytes,
            "header_types": header_types(messages.properties(place)),
        }

    return {
        "items": await mapped(describe, range(len(page.messages))),
        "next": None if page.is_last else cursor_of(queue, page.next),
        "examined": page.examined,
    }


def _request(queue: Queue, query: BrowseQuery) -> Browse:
    request = Browse(count=query.count, states=query.states(), selection=query.selection())
    request.body_bytes = query.truncate + 1  # The extra byte shows that the body was cut.
    if query.since and queue.type != keys.STREAM:
        raise invalid("only a stream can be browsed since a time")
    if query.cursor:
        request.place.CopyFrom(place_of(queue, query.cursor))
    elif re.fullmatch("[0-9]{1,18}", query.since):
        request.time_ms = int(query.since)
    elif query.since:
        try:
            request.age_ms = keys.interval_ms(query.since)
        except ValueError:
            raise invalid("since is a time in milliseconds, or an age such as 30m") from None
    return request


async def _locate(call: Call, queue: Queue, ids: Sequence[str]) -> list[Place]:
    """Where those are that the queue still has, in order. It must have one."""
    found = list[Place]()
    async for some in slices([(text, place_of(queue, text)) for text in set(ids)]):
        pages = await asyncio.gather(*(read_page(call, queue, Browse(place=place, count=1)) for _, place in some))
        for (text, place), (page, _) in zip(some, pages, strict=True):
            found += [place for listed in page.messages if id_of(queue, listed) == text]
    if not found:
        raise missing(f"such message in {queue.subject}: it has gone")
    return sorted(found, key=lambda place: (place.index, place.offset))


@routes("DELETE", QUEUE + "/messages/{id}", EXCHANGE + "/messages/{id}", tag=Tag.MANAGEMENT)
async def remove_message(call: Call) -> None:
    queue = changeable_source(call)
    [place] = await _locate(call, queue, [call.path["id"]])
    await ask(call, queue, Command(remove=place))
    await call.audit("message.removed", queue, id=call.path["id"])


@routes("GET", QUEUE + "/keys", tag=Tag.MANAGEMENT)
async def list_held_keys(call: Call) -> object:
    queue, query = readable_queue(call), convert(dict(call.request.query), KeysQuery)
    if not queue.settings.order_key:
        raise invalid(f"{queue.subject} is not ordered by key")
    reply = await ask(call, queue, Command(held_keys=query.count))
    items = [
        {
            "key": to_text(held.key),
            "id": id_of(queue, Listed(place=held.place, arrived_ms=held.arrived_ms)),
            "held_since": held.since_ms,
            "messages_blocked": held.blocked,
        }
        for held in reply.held_keys
    ]
    return {"keys_held": reply.key_count, "items": items}


@routes("DELETE", QUEUE + "/readers/{name}", tag=Tag.MANAGEMENT)
async def forget_reader(call: Call) -> None:
    queue = _source(call)
    if queue.type != keys.STREAM:
        raise invalid("only a stream has named readers")
    await ask(call, queue, Command(forget_position=to_bytes(call.path["name"])))
    await call.audit("queue.reader.forgotten", queue, reader=call.path["name"])


# Moving


@routes("POST", QUEUE + "/redrive", tag=Tag.MANAGEMENT)
async def redrive(call: Call) -> object:
    """The leader checks the user's right to each target, as only it sees them."""
    body = await call.body(RedriveBody)
    return await _begin(call, changeable_source(call), body, Move())


@routes("POST", QUEUE + "/move", tag=Tag.MANAGEMENT)
async def move(call: Call) -> object:
    body = await call.body(MoveBody)
    queue = changeable_source(call)
    target = move_target(call, queue, body)
    return await _begin(call, queue, body, Move(target=target.id, to=target.name))


def move_target(call: Call, queue: Queue, body: MoveBody) -> Queue:
    call.node.access.check_resource(call.user, queue.vhost, "write", "queue", body.to)
    target = call.vhost.queue(body.to)
    if target is queue:
        raise invalid("messages cannot be moved to their own queue")
    return target


async def chosen(call: Call, queue: Queue, body: RedriveBody) -> Selection:
    selection, states = body.selection(), body.states()
    if not {*states} <= {*MOVABLE}:
        raise invalid("only ready and retrying messages can be moved")
    if states:
        call.node.catalog_replica.require_level(2, "moving messages by their state")
        selection.states.extend(map(Listed.State.Value, states))
    if body.ids:
        selection.places.extend(await _locate(call, queue, body.ids))
    return selection


async def _begin(call: Call, queue: Queue, body: RedriveBody, move: Move) -> web.Response:
    move.user, move.limit = call.user.name, body.limit or 0
    if call.user.grants:
        call.node.catalog_replica.require_level(2, "moving messages with a token")
        move.scopes.extend(call.user.grants.scopes)
    move.selection.CopyFrom(await chosen(call, queue, body))
    if gone := len({*(body.ids or ())}) - len(move.selection.places):
        move.problem = f"{gone:,} of the chosen messages had gone"
    reply = await ask(call, queue, Command(begin_move=move))
    conditions = {name: getattr(body, name) or None for name in ("died_in", "reason", "state", "limit")}
    kind, chosen_count = "queue.moved" if move.target else "queue.redriven", len(move.selection.places) or None
    await call.audit(
        kind, queue, to=move.to or None, ids=chosen_count, filtered=bool(body.contains) or None, **conditions
    )
    return web.Response(body=encode(_progress(reply.move)), status=202, content_type="application/json")


@routes("GET", QUEUE + "/move", QUEUE + "/redrive", tag=Tag.MANAGEMENT)
async def show_move(call: Call) -> object:
    move = (await ask(call, changeable_source(call), Command(report_move=True))).move
    return _progress(move) if move.id else {"state": "none"}


@routes("DELETE", QUEUE + "/move", QUEUE + "/redrive", tag=Tag.MANAGEMENT)
async def cancel_move(call: Call) -> None:
    queue = changeable_source(call)
    if (await ask(call, queue, Command(cancel_move=True))).move.cancelled:
        await call.audit("queue.move.cancelled", queue)


def _progress(move: Move) -> View:
    problem, named = move.problem, len(move.selection.places)
    if not problem and move.ended_ms and not move.cancelled and move.moved < min(named, move.limit or named):
        problem = "a chosen message is held by a consumer, has gone, or does not meet the conditions"
    ending = "cancelled" if move.cancelled else "incomplete" if problem else "done"
    return {
        "id": move.id,
        "kind": "move" if move.target else "redrive",
        "to": move.to or None,
        "user": move.user,
        "state": ending if move.ended_ms else "running",
        "began_at": move.began_ms,
        "ended_at": move.ended_ms or None,
        **{count: getattr(move, count) for count in ("total", "examined", "under_way", "moved", "stayed")},
        "problem": problem or None,
    }


# Changing in place


@routes("PATCH", QUEUE, tag=Tag.MANAGEMENT)
async def amend_queue(call: Call) -> None:
    body = await call.body(Amendment)
    call.node.access.check_resource(call.user, call.vhost.name, "configure", "queue", call.path["queue"])
    queue = call.vhost.queue(call.path["queue"])
    arguments = None if body.arguments is None else body.merged_with(queue)
    await call.change_resource(
        changes.amend_queue(queue.id, type=body.type, replicas=body.replicas, arguments=arguments)
    )
