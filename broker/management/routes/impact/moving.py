"""Redriving and moving: how many messages would go, and where."""

from collections import Counter
from typing import Final

from leveret.broker.catalog.model import Queue
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.pacing import mapped
from leveret.broker.management.routes import contents
from leveret.broker.management.routes.contents import PAGE_MESSAGES_MAX, MoveBody, RedriveBody
from leveret.broker.management.routes.impact.effects import Effect, about, answer, census_of, impact_of, messages
from leveret.broker.management.routes.queues import QUEUE
from leveret.broker.management.table import Routes
from leveret.broker.replica.selection import last_death
from leveret.broker.schema.browsing_pb2 import Browse

COUNTING_SECONDS: Final = 2  # Somebody is waiting. After that the answer is a lower bound.

routes = Routes()


async def _survey(call: Call, queue: Queue, body: RedriveBody) -> tuple[Counter[str | None], int]:
    """The chosen messages by the queue of their last death, and how many messages it had no time to look at."""
    selection = await contents.chosen(call, queue, body)
    request = Browse(count=PAGE_MESSAGES_MAX, states=body.states() or contents.MOVABLE, selection=selection)
    if selection.places:
        request.place.CopyFrom(selection.places[0])
    origins, examined, deadline = Counter[str | None](), 0, call.node.loop.time() + COUNTING_SECONDS
    while call.node.loop.time() < deadline or not examined:
        page, listed = await contents.read_page(call, queue, request)
        origins.update(death and death.queue for death in await mapped(last_death, listed.all_properties()))
        if page.is_last or (selection.places and origins.total() == len(selection.places)):
            return origins, 0
        request.place.CopyFrom(page.next)
        examined += page.examined
    figures = (await census_of(call, [queue])).figures(queue)
    return origins, max(1, figures.ready + figures.unacked + figures.waiting - examined)


def _amount(count: int, unseen: int, limit: int | None) -> str:
    if limit and count >= limit:
        return messages(limit)
    if not unseen:
        return messages(count)
    return f"from {count:,} to {messages(min(count + unseen, limit or count + unseen))} (there are too many to count)"


@routes("POST", impact_of(QUEUE + "/redrive"), tag=Tag.MANAGEMENT, needs_majority=False)
async def redrive(call: Call) -> object:
    body, queue = await call.body(RedriveBody), contents.changeable_source(call)
    origins, unseen = await _survey(call, queue, body)
    going, staying = dict[str, int](), list[str]()
    for name, count in origins.most_common():
        if name is None:
            staying.append(f"{count:,} that never died")
        elif name == queue.name or name not in call.vhost.queues:
            staying.append(f"{count:,} from {name[:255]}, which is {'this queue' if name == queue.name else 'gone'}")
        else:
            going[name] = count
    total = sum(going.values())
    text, is_cut = f"Redrives {_amount(total, unseen, body.limit)}.", unseen or total > (body.limit or total)
    targets = [f"to {name}" if is_cut else f"{count:,} to {name}" for name, count in going.items()]
    return answer((about("note", text, targets) or [Effect("risk", text)]) + about("risk", "These stay:", staying))


@routes("POST", impact_of(QUEUE + "/move"), tag=Tag.MANAGEMENT, needs_majority=False)
async def move(call: Call) -> object:
    body, queue = await call.body(MoveBody), contents.changeable_source(call)
    target = contents.move_target(call, queue, body)
    census = await census_of(call, [queue, target])
    figures = census.figures(queue)
    if body.ids or body.state or body.selection().ByteSize() or figures.waiting or not figures.leader:
        origins, unseen = await _survey(call, queue, body)
        count = origins.total()
    else:
        count, unseen = figures.ready, 0
    effects = [Effect("note" if count else "risk", f"Moves {_amount(count, unseen, body.limit)} to {target.name}.")]
    if (most := target.values.get("max-length")) is not None:
        room = max(0, most - census.figures(target).ready)
        if min(count + unseen, body.limit or count + unseen) > room:
            effects.append(Effect("risk", f"{target.name} has room for {messages(room)}."))
    if (ttl_ms := target.values.get("message-ttl")) is not None:
        effects.append(Effect("risk", f"Messages expire in {target.name} after {ttl_ms / 1000:,g} s."))
    return answer(effects)
