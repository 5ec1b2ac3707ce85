"""Runs a scenario, and reports it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Final

from leveret.broker.bench.flow import Flow
from leveret.broker.bench.scenarios import SCENARIOS
from leveret.broker.bench.session import Session, Tally

WATCH_SECONDS: Final = 0.25


async def measure(
    name: str,
    urls: Sequence[str],
    seconds: float,
    overrides: dict[str, Any] | None = None,
    ca_file: str | None = None,
    watch: Callable[[Tally], None] = lambda _: None,
) -> dict[str, Any]:
    """`overrides` replaces fields of a scenario that is a `Flow`. Raises BrokerError."""
    scenario, session, cpu_before = SCENARIOS[name], Session(urls, seconds, ca_file), time.process_time()
    work = replace(scenario.work, **overrides or {}).run if isinstance(scenario.work, Flow) else scenario.work
    running = asyncio.ensure_future(work(session))
    try:
        while not (await asyncio.wait([running], timeout=WATCH_SECONDS))[0]:
            watch(session.tally)
        running.result()
    finally:
        running.cancel()
        await session.close()
    tally, server = session.tally, session.server_properties
    return {
        "scenario": name,
        "broker": " ".join(str(server[key]) for key in ("product", "version") if key in server),
        "unit": scenario.unit,
        "per_second": round(tally.done / tally.seconds, 1),
        "count": tally.done,
        "seconds": round(tally.seconds, 3),
        "latency_ms": tally.latency.percentiles_ms(),
        "confirm_latency_ms": tally.confirm_latency.percentiles_ms(),
        "faults": tally.faults,
        "client_cpu_seconds": round(time.process_time() - cpu_before, 2),
    }
