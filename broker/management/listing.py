"""Lists: filtered, sorted, paged and cut to columns, describing only the items that are sent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Final, TypeAlias, TypeVar

from aiohttp import hdrs, web
from msgspec import Raw

from leveret.broker.catalog.patterns import compile_pattern
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.management.call import Call
from leveret.broker.management.encoding import encode
from leveret.broker.management.pacing import filtered, mapped, slices

T = TypeVar("T")
View: TypeAlias = dict[str, Any]

PAGE_SIZE: Final = 100
PAGE_SIZE_MAX: Final = 500
COLUMNS_MAX: Final = 100


async def list_views(call: Call, views: Iterable[View]) -> web.Response:
    return await list_items(call, views, lambda view: view)


def show(call: Call, views: Iterable[View], what: str, **wanted: object) -> View:
    """The one that has these values."""
    for view in views:
        if wanted.items() <= view.items():
            return columns(call)(view)
    raise missing(what)


async def list_items(
    call: Call,
    items: Iterable[T],
    describe: Callable[[T], View],
    shortcuts: Mapping[str, Callable[[T], Any]] = {},
    **remarks: object,
) -> web.Response:
    """`shortcuts` gives the values of some fields without describing the item, for sorting and filtering by them.

    `remarks` go with a page.
    """

    def field(path: str) -> Callable[[T], Any]:
        steps = path.split(".")
        return shortcuts.get(path) or (lambda item: _find(describe(item), steps))

    chosen, page = await choose(call, items, field)
    return await respond(call, chosen, page and page | remarks, describe)


async def choose(call: Call, items: Iterable[T], field: Callable[[str], Callable[[T], Any]]) -> tuple[list[T], View]:
    """The items to send, and what describes their page if they are one."""
    chosen = list(items)
    total = len(chosen)
    if matches := _name_filter(call):
        name_of = field("name")
        chosen = await filtered(lambda item: matches(name_of(item) or ""), chosen)
    if path := call.option("sort", str, ""):
        chosen = _ordered(chosen, await mapped(field(path), chosen))
    if call.option("sort_reverse", bool, False):
        chosen.reverse()
    page = _page(call, len(chosen))
    if page:
        chosen = chosen[(page["page"] - 1) * page["page_size"] :][: page["page_size"]]
        page |= {"item_count": len(chosen), "total_count": total}
    return chosen, page


async def respond(call: Call, chosen: list[T], page: View, describe: Callable[[T], View]) -> web.Response:
    cut = columns(call)
    pieces = [encode([cut(describe(item)) for item in some])[1:-1] async for some in slices(chosen)]
    body = b"[%b]" % b",".join(pieces)
    if page:
        body = encode(page | {"items": Raw(body)})
    return web.Response(body=body, content_type="application/json")


def columns(call: Call) -> Callable[[View], View]:
    """Cuts a view down to the fields that were asked for."""
    paths = [path.strip().split(".") for path in call.option("columns", str, "").split(",") if path]
    if len(paths) > COLUMNS_MAX:
        raise invalid(f"at most {COLUMNS_MAX} columns may be named")
    if call.request.headers.get(hdrs.USER_AGENT, "").startswith("rabbitmqadmin-ng"):
        return _without_nulls  # It takes an absent count for unknown, and fails on a null.
    return (lambda view: _picked(view, paths)) if paths else lambda view: view


def _without_nulls(view: View) -> View:
    return {name: value for name, value in view.items() if value is not None}


def _picked(view: View, paths: Sequence[Sequence[str]]) -> View:
    picked = {}
    for name, *rest in paths:
        if name in view and name not in picked:
            below = [path[1:] for path in paths if path[0] == name] if rest else [[]]
            picked[name] = _picked(view[name], below) if all(below) and isinstance(view[name], dict) else view[name]
    return picked


def _find(value: Any, steps: Sequence[str]) -> Any:
    for step in steps:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


def _name_filter(call: Call) -> Callable[[str], bool] | None:
    wanted = call.option("name", str, "")
    if not wanted:
        return None
    if call.option("use_regex", bool, False):
        return compile_pattern(f"(?i){wanted}").search
    folded = wanted.casefold()
    return lambda name: folded in name.casefold()


def _ordered(items: Sequence[T], keys: Sequence[Any]) -> list[T]:
    """What has no value comes first, then numbers, then everything else as text."""
    pairs = list(zip(keys, items, strict=True))
    numbers = [pair for pair in pairs if isinstance(pair[0], int | float)]
    texts = []
    if len(numbers) < len(pairs):
        texts = [("" if key is None else str(key), item) for key, item in pairs if not isinstance(key, int | float)]
    numbers.sort(key=itemgetter(0))
    texts.sort(key=itemgetter(0))
    blanks = sum(not key for key, _ in texts)
    return [item for _, item in texts[:blanks] + numbers + texts[blanks:]]


def _page(call: Call, count: int) -> dict[str, int]:
    if not call.request.query.get("page"):
        return {}
    number, size = call.option("page", int, 1), call.option("page_size", int, PAGE_SIZE)
    if number < 1 or not 1 <= size <= PAGE_SIZE_MAX:
        raise invalid(f"page counts from 1, and page_size is from 1 to {PAGE_SIZE_MAX}")
    return {"page": number, "page_size": size, "page_count": -(-count // size), "filtered_count": count}
