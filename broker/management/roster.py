"""Lists whose items live on many workers, such as connections.

For a page, each worker searches and sorts its own items and names those that could be on it. Only the ones that
are on it are then described.
"""

from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from itertools import chain
from typing import Any, Final, Generic, NamedTuple, TypeVar

from aiohttp import web
from msgspec import Struct

from leveret.broker.management.call import Call
from leveret.broker.management.context import Context, Question
from leveret.broker.management.listing import (
    Arrangement,
    Shortcuts,
    View,
    arrangement_of,
    fields,
    matching,
    ordered,
    page_of,
    respond,
    sort_keys,
    span_of,
)
from leveret.broker.management.pacing import filtered, mapped
from leveret.broker.management.table import Routes

T = TypeVar("T")

PAGING_LEVEL: Final = 2  # Below it, a node may be of a release that can only send its whole list.


class Selection(Struct):
    """Of clients. What is None selects all."""

    user: str | None = None
    vhosts: set[str] | None = None
    name: str | None = None
    queue_id: int | None = None  # For what belongs to a queue.
    protocol: str | None = None  # The start of its name.


class Ranking(Struct):
    total_count: int
    filtered_count: int
    # The sort key, the label, and its hash, which comes back intact where JSON would alter a label that is not UTF-8.
    first: list[tuple[Any, str, int]]


class Found(NamedTuple):
    views: list[View]
    total_count: int
    filtered_count: int
    answered: Container[str]


async def _unchanged(context: Context, views: list[View]) -> list[View]:
    return views


class Roster(Generic[T]):
    def __init__(
        self,
        routes: Routes,
        topic: str,
        select: Callable[[Context, Selection], Awaitable[list[T] | None]],
        describe: Callable[[Context, T], View],
        *,
        label: Callable[[T], str],
        searched: Shortcuts[T],
        shortcuts: Callable[[Context], Shortcuts[T]] = lambda _: {},
        complete: Callable[[Context, list[View]], Awaitable[list[View]]] = _unchanged,
        completed: Container[str] = (),
    ) -> None:
        """`select` gives None if the worker cannot say. A `label` tells an item from the others, and orders them.

        `searched` and `shortcuts` give fields without describing the item. `complete` runs on the node that asks, and
        adds the `completed` fields.
        """
        self._select, self._describe, self._label = select, describe, label
        self._searched, self._shortcuts = searched, shortcuts
        self._complete, self._completed = complete, completed
        self._all = Question(topic, self._describe_all, Selection, list[View] | None)
        self._ranks = Question(f"{topic}_ranks", self._rank, tuple[Selection, Arrangement, int], Ranking | None)
        self._some = Question(f"{topic}_some", self._describe_some, tuple[Selection, set[int]], dict[int, View])
        routes.questions += self._all, self._ranks, self._some

    # On each worker

    async def _describe_all(self, context: Context, selection: Selection) -> list[View] | None:
        items = await self._select(context, selection)
        return None if items is None else await mapped(lambda item: self._describe(context, item), items)

    async def _rank(self, context: Context, query: tuple[Selection, Arrangement, int]) -> Ranking | None:
        selection, arrangement, count = query
        items = await self._select(context, selection)
        if items is None:
            return None
        field = fields(lambda item: self._describe(context, item), {**self._searched, **self._shortcuts(context)})
        kept = await matching(items, field, arrangement, self._searched)
        keys = await sort_keys(kept, field, arrangement)
        labels = await mapped(self._label, kept)
        places = _order(keys, labels, arrangement)[:count]
        first = [(_portable(keys[at]), labels[at], hash(labels[at])) for at in places]
        return Ranking(len(items), len(kept), first)

    async def _describe_some(self, context: Context, query: tuple[Selection, set[int]]) -> dict[int, View]:
        selection, hashes = query
        every = await self._select(context, selection) or []
        items = await filtered(lambda item: hash(self._label(item)) in hashes, every)
        return {hash(self._label(item)): self._describe(context, item) for item in items}

    # On the node that asks

    async def whole(self, context: Context, selection: Selection, workers: Sequence[str] | None = None) -> Found:
        answers = _given(await context.ask(self._all, selection, workers))
        views = list(chain.from_iterable(answers.values()))
        if wanted := selection.protocol:  # A node of the first release sends its connections whatever is asked for.
            views = [view for view in views if view.get("protocol", wanted).startswith(wanted)]
        return Found(await self._complete(context, views), len(views), len(views), answers)

    async def find(
        self,
        context: Context,
        selection: Selection,
        arrangement: Arrangement,
        span: slice,
        workers: Sequence[str] | None = None,
    ) -> Found:
        """A span without a stop is the whole list."""
        if span.stop is None or context.catalog.level < PAGING_LEVEL or arrangement.sort in self._completed:
            found, field = await self.whole(context, selection, workers), fields(lambda view: view)
            kept = await matching(found.views, field, arrangement, self._searched)
            names = [view.get("name", "") for view in kept]
            keys = await sort_keys(kept, field, arrangement)
            views = [kept[at] for at in _order(keys, names, arrangement)[span]]
            return found._replace(views=views, filtered_count=len(kept))

        rankings = _given(await context.ask(self._ranks, (selection, arrangement, span.stop), workers))
        rows = [(worker, *row) for worker, ranking in rankings.items() for row in ranking.first]
        order = _order([row[1] for row in rows], [row[2] for row in rows], arrangement)
        wanted = [(rows[at][0], rows[at][3]) for at in order[span]]
        holders = {worker for worker, _ in wanted}
        answers = await context.ask(self._some, (selection, {hashed for _, hashed in wanted}), holders)
        # A client may have left since, or a worker.
        views = [view for worker, hashed in wanted if (view := answers.get(worker, {}).get(hashed))]
        return Found(
            await self._complete(context, views),
            sum(ranking.total_count for ranking in rankings.values()),
            sum(ranking.filtered_count for ranking in rankings.values()),
            rankings.keys() - (holders - answers.keys()),
        )

    async def asked_for(self, call: Call, selection: Selection, workers: Sequence[str] | None = None) -> Found:
        return await self.find(call.context, selection, arrangement_of(call), span_of(call), workers)

    async def listed(self, call: Call, selection: Selection) -> web.Response:
        """A page says who did not answer."""
        found = await self.asked_for(call, selection)
        return await send(call, found, unreachable_nodes=call.context.silent_nodes(found.answered))


async def send(call: Call, found: Found, **remarks: object) -> web.Response:
    page = page_of(call, len(found.views), found.filtered_count, found.total_count)
    return await respond(call, found.views, page and page | remarks, lambda view: view)


def _given(answers: Mapping[str, T | None]) -> dict[str, T]:
    return {worker: answer for worker, answer in answers.items() if answer is not None}


def _portable(key: object) -> object:
    """Sorts as the key does, also after a trip as JSON."""
    return key if key is None or isinstance(key, int | float) else str(key)


def _order(keys: Sequence[Any], labels: Sequence[str], arrangement: Arrangement) -> list[int]:
    """Their places. Labels break ties, so that every worker and every page agree on one order."""
    places = sorted(range(len(labels)), key=labels.__getitem__)
    return ordered(places, [keys[at] for at in places], arrangement)
