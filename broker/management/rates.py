"""Counters and their rates, as the API shows them."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, Final, TypeAlias

from leveret.broker.internode.counters import TRAFFIC_NAMES, Traffic

Numbers: TypeAlias = Sequence[int | float]

DELIVERIES: Final = ("deliver", "deliver_no_ack", "get", "get_no_ack")
MESSAGE_STATS: Final = (*TRAFFIC_NAMES, "deliver_get")
NO_TRAFFIC: Final[Numbers] = (0,) * len(MESSAGE_STATS)
LEVELS: Final = ("messages", "messages_ready", "messages_unacknowledged")

_traffic_of: Final = attrgetter(*TRAFFIC_NAMES)
_deliveries_of: Final = attrgetter(*DELIVERIES)


def counts_of(traffic: Traffic) -> Numbers:
    """In the order of `MESSAGE_STATS`."""
    return (*_traffic_of(traffic), sum(_deliveries_of(traffic)))


def rates_between(before: Numbers, after: Numbers, seconds: float) -> Numbers:
    return tuple(round((new - old) / seconds, 1) for old, new in zip(before, after, strict=True))


def added(rows: Iterable[Numbers]) -> Numbers:
    """Empty if there are no rows."""
    return tuple(map(sum, zip(*rows, strict=True)))


def with_rates(names: Sequence[str], counts: Sequence[Any], rates: Numbers = ()) -> dict[str, Any]:
    view = {}
    for name, count, rate in zip(names, counts or [0] * len(names), rates or [0] * len(names), strict=True):
        view[name] = count
        view[f"{name}_details"] = {"rate": round(float(rate), 1)}
    return view


_SILENCE: Final = with_rates(MESSAGE_STATS, NO_TRAFFIC)


def message_stats(counts: Numbers, rates: Numbers) -> dict[str, Any]:
    return with_rates(MESSAGE_STATS, counts, rates) if any(counts) else _SILENCE
