"""`leveret consume`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread
from typing import Final

import click

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import Session, command
from leveret.broker.cli.client.failures import Failure
from leveret.broker.cli.client.output import View, progress
from leveret.broker.cli.client.sink import CarefulSink, null_option

BATCH_MESSAGES: Final = 1000  # The most that a node gives.
WAIT_SECONDS: Final = 5
RENEWALS_PER_LEASE: Final = 4


class Lease:
    """Tells the node, with each request, how many messages the sink has made safe. Only those are removed."""

    def __init__(self, session: Session, queue: str, prefetch: int, sink: CarefulSink) -> None:
        self._api, self._sink = session.api, sink
        leases = session.path("queues", queue, "leases")
        view = self._api.post(leases, {"prefetch": prefetch})
        self._target = f"{leases}/{path(view['id'])}"
        self._turn = Lock()  # So that one connection does, which a load balancer keeps on one node.
        self._ended = Event()
        Thread(target=self._renew, args=[view["seconds"] / RENEWALS_PER_LEASE], daemon=True).start()

    def take(self, count: int, wait_seconds: float = 0) -> list[View]:
        with self._turn:
            return list(self._api.post(self._target, {"done": self._sink.safe, "count": count, "wait": wait_seconds}))

    def _renew(self, seconds: float) -> None:
        """A slow reader may hold up a write for any time."""
        while not self._ended.wait(seconds):
            with suppress(Failure):  # The next request that matters will meet it too.
                self.take(0)

    def end(self) -> None:
        self._ended.set()
        try:
            self._sink.secure()
        finally:
            with self._turn:
                self._api.delete(self._target, done=self._sink.safe)


@contextmanager
def _leased(session: Session, queue: str, prefetch: int, sink: CarefulSink) -> Iterator[Lease]:
    lease = Lease(session, queue, prefetch, sink)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # As from `timeout`: settle first.
    try:
        yield lease
    except Failure:
        with suppress(Failure):  # The first failure is the one that explains.
            lease.end()
        raise
    except BaseException:
        lease.end()
        raise
    else:
        lease.end()
    finally:
        signal.signal(signal.SIGTERM, before)


@command(
    "consume",
    "leveret consume orders -n 1",
    "leveret consume orders --json > saved.jsonl",
    "leveret consume orders --follow | ./handle-each-line",
)
@click.argument("queue")
@click.option("-n", "--count", type=click.IntRange(1), default=sys.maxsize, help="Stop after this many.")
@click.option("-f", "--follow", is_flag=True, help="Wait for more when the queue is empty.")
@null_option
def consume(session: Session, queue: str, count: int, follow: bool, null: bool) -> None:
    """Take messages from a queue, and write each body on a line.

    A message is removed only once it is written: read from the pipe, or on disk. The rest stay as they were. --json
    writes a line of JSON for each, with its properties. To look without taking, use `leveret queues browse`.
    """
    sink = CarefulSink(session.as_json, null)
    with (
        _leased(session, queue, min(count, BATCH_MESSAGES), sink) as lease,
        progress("Consuming", is_wanted=sink.is_file) as report,
    ):
        while wanted := min(count - sink.safe, BATCH_MESSAGES):
            messages = lease.take(wanted, WAIT_SECONDS * follow)
            if not (messages or follow):
                break
            for message in messages:
                sink.write(message)
            sink.secure()
            report(sink.safe, None)
