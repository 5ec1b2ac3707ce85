"""What happened in a run, as events in a file of JSON lines. Each `at` is in seconds since the run began."""

import gzip
import json
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, Literal, NamedTuple, TypeAlias, get_args

FILE_NAME: Final = "history.jsonl.gz"
DOUBT: Final = "doubt"  # A move, a delete or a purge got no answer, and may yet run into the next.

# "shared": competing consumers, where one that leaves hands back messages that it was given but never sent.
Order: TypeAlias = Literal["strict", "shared", "none"]
Settlement: TypeAlias = Literal["ack", "reject", "requeue"]


class Began(NamedTuple):
    at: float
    backend: str
    seed: int
    nodes: list[str]
    faults: list[str]  # The kinds that were asked for.


class Promised(NamedTuple):
    """Every message of the workload must pass through this queue, on these terms."""

    at: float
    workload: str
    queue: str
    order: Order = "shared"
    is_stream: bool = False
    replicated: bool = True
    delay_s: float = 0  # Before the first delivery.
    retry_s: float = 0  # Before a further one.
    keys: int = 0  # If it is ordered by key, how many there are. A message's is its serial modulo this.


class Published(NamedTuple):
    at: float
    workload: str
    serial: int  # Counts the workload's publishes from 0.
    original: int  # The serial of the publish that this one repeats, or else its own.
    node: str
    publisher: int  # One channel.
    checksum: int
    size: int


class Answered(NamedTuple):
    at: float
    workload: str
    serial: int
    confirmed: bool  # Otherwise nacked, which promises nothing either way.


class Delivered(NamedTuple):
    at: float
    queue: str
    serial: int
    node: str
    consumer: int
    checksum: int
    redelivered: bool = False
    offset: int = -1  # In a stream.


class Settled(NamedTuple):
    at: float
    queue: str
    serial: int
    node: str
    how: Settlement = "ack"


class Disconnected(NamedTuple):
    at: float
    workload: str
    queue: str  # Empty for a publisher.
    node: str
    code: int  # The broker's reply code, or 0 if it gave none.
    reason: str


class Injected(NamedTuple):
    """The fault is in full effect from now on."""

    at: float
    fault: str
    nodes: list[str]
    detail: str = ""
    since: float = 0  # When injecting began.
    isolates: bool = False
    may_stop: bool = False  # The nodes may stop by themselves from now on, rather than use a bad disk.
    skew_s: float = 0


class Lifted(NamedTuple):
    """The last fault was in full effect until now."""

    at: float


class Healed(NamedTuple):
    """No more faults follow."""

    at: float


class Exited(NamedTuple):
    """A node stopped unasked."""

    at: float
    node: str
    status: str


class Logged(NamedTuple):
    """A node logged a traceback, which ended in this line."""

    at: float
    node: str
    line: str


class GaveUp(NamedTuple):
    at: float
    waiting_for: str


class Measured(NamedTuple):
    at: float
    node: str
    memory_bytes: int
    disk_bytes: int


class Blundered(NamedTuple):
    at: float
    workload: str
    outcome: str  # undelete, unpurge, or DOUBT.


class Inspected(NamedTuple):
    """A Raft group at rest, with the state digest of each voter."""

    at: float
    group: str
    term: int
    digests: dict[str, str]


class Drained(NamedTuple):
    """What a queue still held after its consumers had acknowledged all that they were sent."""

    at: float
    queue: str
    ready: int
    unacked: int


Event: TypeAlias = (
    Began
    | Promised
    | Published
    | Answered
    | Delivered
    | Settled
    | Disconnected
    | Blundered
    | Injected
    | Lifted
    | Healed
    | Exited
    | Logged
    | GaveUp
    | Measured
    | Inspected
    | Drained
)
_EVENTS: Final = {kind.__name__: kind for kind in get_args(Event)}


class Recorder:
    """Writes events from any thread, and shows each to `observe` while holding `lock`."""

    def __init__(self, path: Path, observe: Callable[[Event], None]) -> None:
        self.lock = threading.Lock()
        self._file = gzip.open(path, "wt", compresslevel=1)  # noqa: SIM115
        self._observe = observe
        self._origin = time.monotonic()

    def now(self) -> float:
        return round(time.monotonic() - self._origin, 4)

    def record(self, event: Event) -> None:
        line = json.dumps({"event": type(event).__name__, **event._asdict()})
        with self.lock:
            self._file.write(line + "\n")
            self._observe(event)

    def close(self) -> None:
        self._file.close()


def read(path: Path) -> Iterator[Event]:
    with gzip.open(path, "rt") as file:
        for line in file:
            fields = json.loads(line)
            yield _EVENTS[fields.pop("event")](**fields)
