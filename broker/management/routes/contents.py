"""What is in a queue: browsing, removing and moving its messages. Also changing a queue in place."""

import re
from typing import Annotated, Any, Final, Literal

from aiohttp import web
from msgspec import Meta, Struct

from leveret.broker.catalog import changes, keys
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.subscription import refusal_error
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.encoding import convert, encode
from leveret.broker.management.listing import View
from leveret.broker.management.message_views import describe_message
from leveret.broker.management.pacing import mapped, patiently
from leveret.broker.management.routes.exchanges import EXCHANGE
from leveret.broker.management.routes.queues import QUEUE, no_answer, readable_queue
from leveret.broker.management.table import Routes
from leveret.broker.message.tables import to_bytes
from leveret.broker.schema.browsing_pb2 import Browse, Listed
from leveret.broker.schema.queue_pb2 import Command, Move, Place, Reply, Selection

PAGE_MESSAGES: Final = 50
PAGE_MESSAGES_MAX: Final = 1000
BODY_BYTES: Final = 50_000  # Unless asked for more.
PAGE_SECONDS: Final = 30  # A search may read a hundred megabytes from a cold disk.
IDS_MAX: Final = 1000  # A move keeps its conditions in the queue's state.
CONDITION_CHARACTERS_MAX: Final = 4096

_STATES: Final = {name.lower(): name for name, _ in Listed.State.items()}
_ID: Final = re.compile(r"(?:([0-9]{1,18})-)?([0-9]{1,18})")

Natural = Annotated[int, Meta(ge=0, le=keys.INTEGER_MAX)]
Text = Annotated[str, Meta(max_length=CONDITION_CHARACTERS_MAX)]

routes = Routes()


class Conditions(Struct, forbid_unknown_fields=True, kw_only=True):
    """A misspelt condition must not come to mean every message."""

    contains: Text = ""
    died_in: Text = ""
    reason: Literal["", "rejected", "expired", "maxlen", "delivery_limit"] = ""

    def selection(self) -> Selection:
        return Selection(contains=to_bytes(self.contains), died_in=self.died_in, reason=self.reason)


class BrowseQuery(Conditions):
    count: Annotated[int, Meta(ge=1, le=PAGE_MESSAGES_MAX)] = PAGE_MESSAGES
    cursor: str = ""
    since: str = ""
    state: str = ""
    truncate: Natural = BODY_BYTES
    encoding: Literal["auto", "base64"] = "auto"


class RedriveBody(Conditions):
    ids: Annotated[list[str], Meta(min_length=1, max_length=IDS_MAX)] | None = None
    limit: Annotated[int, Meta(ge=1, le=keys.INTEGER_MAX)] | None = None


class MoveBody(RedriveBody, kw_only=True):
    to: str


class Amendment(Struct, forbid_unknown_fields=True):
    type: str | None = None
    replicas: Natural | None = None
    arguments: dict[str, Any] | None = None


def _source(call: Call) -> Queue:
    """The queue in the path, or the one in which the exchange in the path holds its delayed messages."""
    if "queue" in call.path:
        return readable_queue(call)
    call.node.access.check_resource(call.user.name, call.vhost.name, "read", "exchange", call.exchange_name())
    holding_queue = call.exchange().holding_queue
    if holding_queue is None:
        raise invalid("only a delayed-message exchange holds messages")
    return call.vhost.queues[holding_queue]


def _changeable_source(call: Call) -> Queue:
    queue = _source(call)
    if queue.type == keys.STREAM:
        raise invalid(f"{queue.subject} is a stream, which only retention takes messages from")
    return queue


def _place(queue: Queue, text: str) -> tuple[int, int]:
    found = _ID.fullmatch(text)
    if found is None or (found[1] is None) != (queue.type == keys.STREAM):
        raise invalid(f"{text[:64]!a} is not a message id or a cursor of {queue.subject}")
    return int(found[1] or 0), int(found[2])


def _id(queue: Queue, place: Place) -> str:
    return str(place.offset) if queue.type == keys.STREAM else f"{place.index}-{place.offset}"


async def _ask(call: Call, queue: Queue, command: Command) -> Reply:
    queue_client = call.node.queue_clients.of(queue)
    async with patiently(no_answer(queue)):
        reply = await queue_client.ask(command)
    if reply.refusal:
        raise refusal_error(reply, queue_client)
    return reply


# Browsing


@routes("GET", QUEUE + "/messages", EXCHANGE + "/messages", tag=Tag.MANAGEMENT)
async def browse(call: Call) -> object:
    queue = _source(call)
    query = convert({name: value for name, value in call.request.query.items() if value}, BrowseQuery)
    async with patiently(f"{queue.subject} does not answer", PAGE_SECONDS):
        page, parts = await call.node.browser.page(call.node.queue_clients.of(queue), _request(queue, query))

    def describe(place: int) -> View:
        listed = page.messages[place]
        return {
            "id": _id(queue, listed.place),
            "state": Listed.State.Name(listed.state).lower(),
            "arrived_at": listed.arrived_ms,
            "due_at": listed.due_ms or None,
            "redelivered": listed.acquired > 0,
            "delivery_count": listed.failed,
            **describe_message(parts[3 * place : 3 * place + 3], query.encoding, query.truncate),
            "payload_bytes": listed.body_bytes,
        }

    return {
        "items": await mapped(describe, range(len(page.messages))),
        "next": None if page.is_last else _id(queue, page.next),
        "examined": page.examined,
    }


def _request(queue: Queue, query: BrowseQuery) -> Browse:
    states = set(query.state.split(",")) if query.state else set()
    if not states <= _STATES.keys():
        raise invalid(f"a state is one of {', '.join(_STATES)}")
    request = Browse(count=query.count, states=map(_STATES.__getitem__, states), selection=query.selection())
    request.body_bytes = query.truncate + 1  # The extra byte shows that the body was cut.
    if query.since and queue.type != keys.STREAM:
        raise invalid("only a stream can be browsed since a time")
    if query.cursor:
        request.place.index, request.place.offset = _place(queue, query.cursor)
    elif re.fullmatch("[0-9]{1,18}", query.since):
        request.time_ms = int(query.since)
    elif query.since:
        try:
            request.age_ms = keys.interval_ms(query.since)
        except ValueError:
            raise invalid("since is a time in milliseconds, or an age such as 30m") from None
    return request


@routes("DELETE", QUEUE + "/messages/{id}", EXCHANGE + "/messages/{id}", tag=Tag.MANAGEMENT)
async def remove_message(call: Call) -> None:
    queue = _changeable_source(call)
    index, offset = _place(queue, call.path["id"])
    await _ask(call, queue, Command(remove=Place(index=index, offset=offset)))


@routes("DELETE", QUEUE + "/readers/{name}", tag=Tag.MANAGEMENT)
async def forget_reader(call: Call) -> None:
    queue = _source(call)
    if queue.type != keys.STREAM:
        raise invalid("only a stream has named readers")
    await _ask(call, queue, Command(forget_position=to_bytes(call.path["name"])))


# Moving


@routes("POST", QUEUE + "/redrive", tag=Tag.MANAGEMENT)
async def redrive(call: Call) -> object:
    """The leader checks the user's right to each target, as only it sees them."""
    body = await call.body(RedriveBody)
    return await _begin(call, _changeable_source(call), body, Move())


@routes("POST", QUEUE + "/move", tag=Tag.MANAGEMENT)
async def move(call: Call) -> object:
    body = await call.body(MoveBody)
    queue = _changeable_source(call)
    call.node.access.check_resource(call.user.name, queue.vhost, "write", "queue", body.to)
    target = call.vhost.queue(body.to)
    if target is queue:
        raise invalid("messages cannot be moved to their own queue")
    return await _begin(call, queue, body, Move(target=target.id, to=target.name))


async def _begin(call: Call, queue: Queue, body: RedriveBody, move: Move) -> web.Response:
    move.user, move.limit = call.user.name, body.limit or 0
    move.selection.CopyFrom(body.selection())
    for index, offset in sorted({_place(queue, text) for text in body.ids or ()}):
        move.selection.places.add(index=index, offset=offset)
    reply = await _ask(call, queue, Command(begin_move=move))
    return web.Response(body=encode(_progress(reply.move)), status=202, content_type="application/json")


@routes("GET", QUEUE + "/move", QUEUE + "/redrive", tag=Tag.MANAGEMENT)
async def show_move(call: Call) -> object:
    move = (await _ask(call, _changeable_source(call), Command(report_move=True))).move
    return _progress(move) if move.id else {"state": "none"}


@routes("DELETE", QUEUE + "/move", QUEUE + "/redrive", tag=Tag.MANAGEMENT)
async def cancel_move(call: Call) -> None:
    await _ask(call, _changeable_source(call), Command(cancel_move=True))


def _progress(move: Move) -> View:
    ending = "cancelled" if move.cancelled else "incomplete" if move.problem else "done"
    return {
        "id": move.id,
        "kind": "move" if move.target else "redrive",
        "to": move.to or None,
        "user": move.user,
        "state": ending if move.ended_ms else "running",
        "began_at": move.began_ms,
        "ended_at": move.ended_ms or None,
        **{count: getattr(move, count) for count in ("total", "examined", "under_way", "moved", "stayed")},
        "problem": move.problem or None,
    }


# Changing in place


@routes("PATCH", QUEUE, tag=Tag.MANAGEMENT)
async def amend_queue(call: Call) -> None:
    body = await call.body(Amendment)
    call.node.access.check_resource(call.user.name, call.vhost.name, "configure", "queue", call.path["queue"])
    queue, arguments = call.vhost.queue(call.path["queue"]), None
    if body.arguments is not None:
        arguments = {name: value for name, value in (queue.arguments | body.arguments).items() if value is not None}
    await call.change_resource(
        changes.amend_queue(queue.id, type=body.type, replicas=body.replicas, arguments=arguments)
    )
