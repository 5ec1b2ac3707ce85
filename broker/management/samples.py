"""A history in RabbitMQ's form, for a request with `lengths_age` or `msg_rates_age`."""

from collections.abc import Sequence
from itertools import accumulate
from operator import add, sub
from statistics import fmean

from leveret.broker.management import history
from leveret.broker.management.call import Call
from leveret.broker.management.listing import View


def wants_samples(call: Call) -> bool:
    return bool(call.option("lengths_age", int, 0) or call.option("msg_rates_age", int, 0))


def add_samples(call: Call, series: View, levels: View, stats: View) -> None:
    """Adds to the details in `levels` and `stats`. `series` is from `history.series`."""
    times = series["timestamps"][::-1]
    ready, unacked = (series[name][::-1] for name in history.LEVELS)
    for name, values in zip(
        ("messages", *history.LEVELS), (list(map(add, ready, unacked)), ready, unacked), strict=True
    ):
        _add(call, "lengths", levels, name, times, values)
    for name in history.RATES:
        gains = (rate * history.SAMPLE_SECONDS for rate in series[name][::-1])
        counts = [max(0, round(count)) for count in accumulate(gains, sub, initial=stats[name])]
        _add(call, "msg_rates", stats, name, times, counts)


def _add(call: Call, option: str, view: View, name: str, times: Sequence[int], values: Sequence[int]) -> None:
    """The newest comes first."""
    age_ms = 1000 * call.option(f"{option}_age", int, 0)
    step = max(1, call.option(f"{option}_incr", int, 0) // history.SAMPLE_SECONDS)
    if age_ms <= 0 or not view.get(f"{name}_details"):
        return
    chosen = [(at, value) for at, value in zip(times, values, strict=False) if times[0] - at <= age_ms][::step]
    (newest_at, newest), (oldest_at, oldest) = (chosen[0], chosen[-1]) if chosen else ((0, 0), (0, 0))
    view[f"{name}_details"] = view[f"{name}_details"] | {
        "samples": [{"sample": value, "timestamp": at} for at, value in chosen],
        "avg": fmean(value for _, value in chosen) if chosen else 0.0,
        "avg_rate": 1000 * (newest - oldest) / max(1, newest_at - oldest_at),
    }
