"""The parts of an answer, and those that deleting queues and exchanges brings."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.management.call import Call
from leveret.broker.management.census import Census, take_census
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import mapped
from leveret.broker.routing.exchange import Binding, Exchange

ITEMS_MAX: Final = 10

Kind: TypeAlias = Literal["loss", "risk", "note"]
_GRAVEST_FIRST: Final = ("loss", "risk", "note")


class Effect(Struct):
    kind: Kind
    text: str
    items: Sequence[str] = ()
    more: int = 0  # Items that are left out.


def impact_of(path: str) -> str:
    return path.replace("/api/", "/api/impact/", 1)


def answer(effects: Iterable[Effect]) -> View:
    return {"effects": sorted(effects, key=lambda effect: _GRAVEST_FIRST.index(effect.kind))}


def about(kind: Kind, text: str, items: Sequence[str]) -> list[Effect]:
    """Nothing, if there are no items."""
    return [Effect(kind, text, items[:ITEMS_MAX], len(items[ITEMS_MAX:]))] if items else []


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def messages(amount: int | None) -> str:
    return "an unknown number of messages" if amount is None else plural(amount, "message")


def placed(queue: Queue) -> str:
    name = f"delayed exchange {queue.delays_for}" if queue.hidden else queue.name
    return f"{name} in vhost {queue.vhost}"


def held(census: Census, queue: Queue) -> int | None:
    figures = census.figures(queue)
    return figures.ready + figures.unacked + figures.waiting if figures.leader else None


async def census_of(call: Call, queues: Collection[Queue]) -> Census:
    """Naming many queues would have each node measure them in one turn."""
    return await take_census(call.context, queues if len(queues) <= ITEMS_MAX else None)


async def destruction(census: Census, queues: Sequence[Queue], what: str, verb: str = "Deletes") -> list[Effect]:
    """`what` is a noun for one of them. The fullest come first, after those that cannot be counted."""
    if not queues:
        return []
    counts = dict(zip(queues, await mapped(lambda queue: held(census, queue), queues), strict=True))
    total, is_partial = sum(filter(None, counts.values())), None in counts.values()
    amount = f"at least {messages(total)}" if is_partial and total else messages(None if is_partial else total)
    fullest = sorted(queues, key=lambda queue: (counts[queue] is not None, -(counts[queue] or 0)))[:ITEMS_MAX]
    items = [f"{placed(queue)}: {messages(counts[queue])}" for queue in fullest]
    return [Effect("loss", f"{verb} {plural(len(queues), what)}, with {amount}.", items, len(queues) - len(items))]


def unused_sources(vhost: VHost, removed: Iterable[Binding], deleted: Collection[Exchange] = ()) -> list[Exchange]:
    """The auto-delete exchanges that would go with these bindings, as in the catalog's `delete_unused_sources`."""
    pending, lost, going = list(removed), Counter[str](), list[Exchange]()
    while pending:
        source = vhost.router.exchanges[pending.pop().source]
        lost[source.name] += 1
        if source.auto_delete and lost[source.name] == len(source.bindings) and source not in deleted:
            going.append(source)
            pending += vhost.router.bindings_to(source.name, to_exchange=True)
    return going


async def following_exchanges(call: Call, going: Sequence[tuple[VHost, Exchange]]) -> list[Effect]:
    holding = [vhost.queues[each.holding_queue] for vhost, each in going if each.holding_queue is not None]
    text = f"Deletes {plural(len(going), 'auto-delete exchange')}. Publishing to one then fails."
    effects = about("loss", text, [f"{each.name} in vhost {vhost.name}" for vhost, each in going])
    if holding:
        effects += await destruction(await census_of(call, holding), holding, "delayed exchange")
    return effects


async def exchanges_after(call: Call, queues: Iterable[Queue]) -> list[Effect]:
    """What deleting these queues takes with it."""
    unbound: dict[VHost, list[Binding]] = {}
    for queue in queues:
        if vhost := call.context.catalog.vhosts.get(queue.vhost):
            unbound.setdefault(vhost, []).extend(vhost.router.bindings_to(queue.name))
    going = [(vhost, each) for vhost, bindings in unbound.items() for each in unused_sources(vhost, bindings)]
    return await following_exchanges(call, going)
