"""The audit trail."""

from typing import Annotated, Final

from msgspec import Meta, Struct

from leveret.broker.catalog import keys
from leveret.broker.catalog.refusals import invalid
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.encoding import convert
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import mapped, paced
from leveret.broker.management.table import Routes
from leveret.broker.message.tables import decode_table, to_bytes
from leveret.broker.schema.history_pb2 import Event, Events
from leveret.raft.names import node_of

EVENTS: Final = 100
EVENTS_MAX: Final = 1000

_ABOUT_QUEUES: Final = ("queue.", "message.", "consumer.")
_ABOUT_USERS: Final = ("user.", "permission.", "topic.permission.")

routes = Routes()


class Query(Struct, forbid_unknown_fields=True):
    queue: str = ""
    user: str = ""
    kind: str = ""
    since: str = ""
    before: Annotated[int, Meta(ge=1, le=keys.INTEGER_MAX)] = keys.INTEGER_MAX
    count: Annotated[int, Meta(ge=1, le=EVENTS_MAX)] = EVENTS

    def selects(self, event: Event) -> bool:
        if event.id >= self.before or (self.kind and not f"{event.kind}.".startswith(self.kind.rstrip(".") + ".")):
            return False
        if self.user and self.user not in (event.actor.user, event.kind.startswith(_ABOUT_USERS) and event.name):
            return False
        return not self.queue or self._is_about_queue(event)

    def _is_about_queue(self, event: Event) -> bool:
        if event.name == self.queue and event.kind.startswith(_ABOUT_QUEUES):
            return True
        if event.name == self.queue and event.kind.startswith("binding."):
            return decode_table(event.details)["destination_kind"] == "queue"
        return event.kind.startswith("queue.") and decode_table(event.details).get("to") == self.queue


@routes("GET", "/api/audit", "/api/audit/{vhost}", tag=Tag.MANAGEMENT)
async def list_events(call: Call) -> object:
    """The newest first. Monitoring users may also name a vhost that has been deleted."""
    query = convert({name: value for name, value in call.request.query.items() if value}, Query)
    call.node.catalog_replica.require_level(2, "the audit trail")
    trail, vhost = call.node.catalog.trail, call.path.get("vhost")
    partitions = trail.keys(None if call.sees_all_vhosts else [each.scope for each in call.vhosts])
    since_ms, texts = _since_ms(call, query.since), [to_bytes(each) for each in (query.queue, query.user, vhost or "")]
    events = list[Event]()
    async for page in paced(trail.log.pages(partitions)):
        if page.newest_ms < since_ms or (len(events) > query.count and page.newest_ms < events[-1].time_ms):
            break
        records = page.records()
        if all(text in records for text in texts):
            fresh = (each for each in Events.FromString(records).events if each.time_ms >= since_ms)
            events += (each for each in fresh if vhost in (None, each.vhost) and query.selects(each))
            events = sorted(events, key=lambda each: -each.id)[: query.count + 1]
    return {
        "items": await mapped(_describe, events[: query.count]),
        "next": events[-2].id if len(events) > query.count else None,
        "complete_since": trail.complete_since(partitions, routine=False),
        "routine_since": trail.complete_since(partitions, routine=True),
    }


def _since_ms(call: Call, since: str) -> int:
    if not since or (since.isascii() and since.isdigit() and len(since) <= 18):
        return int(since or 0)
    try:
        return call.node.view.wall_time_ms() - keys.interval_ms(since)
    except ValueError:
        raise invalid("since is a time in milliseconds, or an age such as 30m, 12h or 7D") from None


def _describe(event: Event) -> View:
    actor = event.actor
    return {
        "id": event.id,
        "time": event.time_ms,
        "kind": event.kind,
        "vhost": event.vhost or None,
        "name": event.name or None,
        **{field: getattr(actor, field) or None for field in ("user", "protocol", "connection", "client")},
        "node": node_of(event.node),
        "repeats": event.repeats,
        "details": decode_table(event.details),
    }
