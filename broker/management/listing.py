"""Lists: filtered, sorted, paged and cut to columns, describing only the items that are sent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Final, TypeAlias, TypeVar

from aiohttp import hdrs, web
from msgspec import Raw, Struct

from leveret.broker.catalog.patterns import compile_pattern
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.management.call import Call
from leveret.broker.management.encoding import encode
from leveret.broker.management.pacing import filtered, mapped, slices

T = TypeVar("T")
View: TypeAlias = dict[str, Any]
Shortcuts: TypeAlias = Mapping[str, Callable[[T], Any]]  # By the path of a field, what reads it from an item.
Fields: TypeAlias = Callable[[str], Callable[[T], Any]]  # The same for any path.

PAGE_SIZE: Final = 100
PAGE_SIZE_MAX: Final = 500
COLUMNS_MAX: Final = 100
_NONE: Final[Shortcuts[Any]] = {}


class Arrangement(Struct):
    """Which items of a list are wanted, and in what order."""

    name: str = ""
    use_regex: bool = False
    search: str = ""
    sort: str = ""
    sort_reverse: bool = False


def arrangement_of(call: Call) -> Arrangement:
    arrangement = Arrangement(
        call.option("name", str, ""),
        call.option("use_regex", bool, False),
        call.option("search", str, ""),
        call.option("sort", str, ""),
        call.option("sort_reverse", bool, False),
    )
    _name_filter(arrangement)  # Refuses a bad pattern before any peer meets it.
    return arrangement


async def list_views(call: Call, views: Iterable[View]) -> web.Response:
    return await list_items(call, views, lambda view: view)


def show(call: Call, views: Iterable[View], what: str, **wanted: object) -> View:
    """The one that has these values."""
    for view in views:
        if wanted.items() <= view.items():
            return columns(call)(view)
    raise missing(what)


async def list_items(
    call: Call, items: Iterable[T], describe: Callable[[T], View], shortcuts: Shortcuts[T] = _NONE, **remarks: object
) -> web.Response:
    """`remarks` go with a page."""
    chosen, page = await choose(call, items, fields(describe, shortcuts))
    return await respond(call, chosen, page and page | remarks, describe)


def fields(describe: Callable[[T], View], shortcuts: Shortcuts[T] = _NONE) -> Fields[T]:
    """`shortcuts` gives the values of some fields without describing the item, for sorting and filtering by them."""

    def field(path: str) -> Callable[[T], Any]:
        steps = path.split(".")
        return shortcuts.get(path) or (lambda item: _find(describe(item), steps))

    return field


async def choose(call: Call, items: Iterable[T], field: Fields[T]) -> tuple[list[T], View]:
    """The items to send, and what describes their page if they are one."""
    arrangement, every = arrangement_of(call), list(items)
    kept = await matching(every, field, arrangement)
    chosen = ordered(kept, await sort_keys(kept, field, arrangement), arrangement)[span_of(call)]
    return chosen, page_of(call, len(chosen), len(kept), len(every))


async def matching(
    items: list[T], field: Fields[T], arrangement: Arrangement, searched: Iterable[str] = ("name",)
) -> list[T]:
    if matches := _name_filter(arrangement):
        name_of = field("name")
        items = await filtered(lambda item: matches(name_of(item) or ""), items)
    if wanted := arrangement.search.casefold():
        readers = list(map(field, searched))

        def is_found(item: T) -> bool:
            return wanted in "\0".join([text for read in readers if isinstance(text := read(item), str)]).casefold()

        items = await filtered(is_found, items)
    return items


async def sort_keys(items: list[T], field: Fields[T], arrangement: Arrangement) -> list[Any]:
    return await mapped(field(arrangement.sort), items) if arrangement.sort else [None] * len(items)


def ordered(items: list[T], keys: Sequence[Any], arrangement: Arrangement) -> list[T]:
    ascending = _ascending(items, keys) if arrangement.sort else items
    return ascending[::-1] if arrangement.sort_reverse else ascending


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
    if call.request.headers.get(hdrs.USER_AGENT, "").startswith("rabbitmqadmin"):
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


def _name_filter(arrangement: Arrangement) -> Callable[[str], bool] | None:
    wanted = arrangement.name
    if not wanted:
        return None
    if arrangement.use_regex:
        return compile_pattern(f"(?i){wanted}").search
    folded = wanted.casefold()
    return lambda name: folded in name.casefold()


def _ascending(items: Sequence[T], keys: Sequence[Any]) -> list[T]:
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


def span_of(call: Call) -> slice:
    """Of the page that is asked for, or else of everything."""
    if not call.request.query.get("page"):
        return slice(None)
    number, size = call.option("page", int, 1), call.option("page_size", int, PAGE_SIZE)
    if number < 1 or not 1 <= size <= PAGE_SIZE_MAX:
        raise invalid(f"page counts from 1, and page_size is from 1 to {PAGE_SIZE_MAX}")
    return slice((number - 1) * size, number * size)


def page_of(call: Call, item_count: int, filtered_count: int, total_count: int) -> View:
    """Empty if the whole list is asked for."""
    span = span_of(call)
    if span.stop is None:
        return {}
    size = span.stop - span.start
    return {
        "page": span.stop // size,
        "page_size": size,
        "page_count": -(-filtered_count // size),
        "filtered_count": filtered_count,
        "item_count": item_count,
        "total_count": total_count,
    }
