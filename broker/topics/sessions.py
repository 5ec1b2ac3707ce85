"""One client's session: its subscriptions, its will, and the deliveries that wait for it."""

import struct
from typing import Final, NamedTuple

from leveret.broker.queues.stored import NEVER
from leveret.broker.schema.topics_pb2 import Resumption, TopicFilter, TopicSessionState

FIRST_DELIVERY: Final = 1
FIRST_FEED_BYTES = 16 << 10
_RUN: Final = struct.Struct("<QQIIQB")
_RUN_BYTES: Final = _RUN.size


class Run(NamedTuple):
    """Deliveries with consecutive numbers, of consecutive messages of a block."""

    first: int
    block: int
    start: int
    length: int
    group: int  # The shared subscription that dealt them, or zero.
    flags: int


class Mailbox:
    """A session numbers its deliveries for life. Packet ids follow from that, and so are the same on every node."""

    __slots__ = ("floor", "next", "received", "runs", "sent", "settled")

    def __init__(self) -> None:
        self.floor = self.next = self.sent = (
            FIRST_DELIVERY  # Those below `sent` may have reached an earlier connection.
        )
        self.runs = bytearray()
        self.settled: dict[int, None] = {}  # Above the floor.
        self.received: dict[int, None] = {}  # With QoS 2, and halfway to being settled.

    @property
    def count(self) -> int:
        return self.next - self.floor - len(self.settled)

    @property
    def run_count(self) -> int:
        return len(self.runs) // _RUN_BYTES

    def run(self, place: int) -> Run:
        first, block, start, length, group, flags = _RUN.unpack_from(self.runs, place * _RUN_BYTES)
        return Run(first, block, start, length, group, flags)

    def place_of(self, number: int) -> int:
        """Of the run that has a delivery, which must be at the floor or above."""
        low, high = 0, self.run_count - 1
        while low < high:
            middle = (low + high + 1) // 2
            if self.run(middle).first <= number:
                low = middle
            else:
                high = middle - 1
        return low

    def unsettled(self, first: int, stop: int) -> list[tuple[int, int]]:
        """The stretches of a range above the floor that are not settled."""
        ranges: list[tuple[int, int]] = []
        for number in (
            [*[each for each in range(first, stop) if each in self.settled], stop] if self.settled else [stop]
        ):
            if number > first:
                ranges.append((first, number))
            first = number + 1
        return ranges

    def add(self, block: int, start: int, length: int, group: int, flags: int) -> None:
        self.runs += _RUN.pack(self.next, block, start, length, group, flags)
        self.next += length

    def settle(self, first: int, last: int) -> list[int]:
        """Returns the block of each run that has ended."""
        first, stop = max(first, self.floor), min(last + 1, self.next)
        if first > self.floor or self.settled or self.received:
            for number in range(first, stop):
                self.settled[number] = None
                self.received.pop(number, None)
            while self.floor in self.settled:
                del self.settled[self.floor]
                self.floor += 1
        elif stop > first:
            self.floor = stop
        blocks: list[int] = []
        for place in range(self.run_count):
            run = self.run(place)
            if run.first + run.length > self.floor:
                break
            blocks.append(run.block)
        del self.runs[: len(blocks) * _RUN_BYTES]
        return blocks


class TopicSession:
    def __init__(self, client_id: bytes) -> None:
        self.client_id = client_id
        self.user = ""
        self.node = ""
        self.connection = 0  # Zero while it has none.
        self.expiry_seconds = 0
        self.expires_ms = NEVER
        self.filters: dict[bytes, tuple[int, int]] = {}  # The options and the identifier of each.
        self.mailbox = Mailbox()
        self.unreleased: dict[int, None] = {}  # The packet ids of its QoS 2 publishes.
        self.has_shared = False  # Its mailbox may hold what a shared subscription dealt it.
        self.will_block = 0
        self.will_delay_seconds = 0
        self.will_ttl_ms: int | None = None
        self.will_due_ms = NEVER

        self.encoded = b""  # Whoever changes any of the above empties it. Most sessions sleep through most snapshots.
        # The leader's own: from where the connection is to be fed, and how much it has asked for.
        self.feed_position = 0
        self.feed_bytes = FIRST_FEED_BYTES

    @property
    def due_ms(self) -> int:
        return min(self.expires_ms, self.will_due_ms)

    def feed_afresh(self) -> None:
        """As if the connection had asked for a little, from the start."""
        self.feed_position, self.feed_bytes = 0, FIRST_FEED_BYTES

    def resumption(self) -> Resumption:
        mailbox = self.mailbox
        filters = [TopicFilter(filter=key, options=each[0], identifier=each[1]) for key, each in self.filters.items()]
        return Resumption(
            filters=filters,
            floor=mailbox.floor,
            sent=mailbox.sent,
            next=mailbox.next,
            settled=sorted(mailbox.settled),
            received=sorted(mailbox.received),
        )

    def encode(self) -> bytes:
        if not self.encoded:
            self.encoded = TopicSessionState(
                client_id=self.client_id,
                user=self.user,
                node=self.node,
                connection=self.connection,
                expiry_seconds=self.expiry_seconds,
                expires_ms=self.expires_ms,
                resumption=self.resumption(),
                runs=bytes(self.mailbox.runs),
                unreleased=sorted(self.unreleased),
                has_shared=self.has_shared,
                will_block=self.will_block,
                will_delay_seconds=self.will_delay_seconds,
                will_ttl_ms=self.will_ttl_ms,
                will_due_ms=self.will_due_ms,
            ).SerializeToString()
        return self.encoded


def decode_session(encoded: bytes) -> TopicSession:
    saved = TopicSessionState.FromString(encoded)
    session, resumption = TopicSession(saved.client_id), saved.resumption
    session.user, session.node, session.connection = saved.user, saved.node, saved.connection
    session.expiry_seconds, session.expires_ms = saved.expiry_seconds, saved.expires_ms
    session.filters = {each.filter: (each.options, each.identifier) for each in resumption.filters[:]}
    session.unreleased, session.has_shared = dict.fromkeys(saved.unreleased[:]), saved.has_shared
    session.will_block, session.will_delay_seconds = saved.will_block, saved.will_delay_seconds
    session.will_ttl_ms = saved.will_ttl_ms if saved.HasField("will_ttl_ms") else None
    session.will_due_ms, session.encoded = saved.will_due_ms, encoded
    mailbox = session.mailbox
    mailbox.floor, mailbox.sent, mailbox.next = resumption.floor, resumption.sent, resumption.next
    mailbox.runs = bytearray(saved.runs)
    mailbox.settled, mailbox.received = dict.fromkeys(resumption.settled[:]), dict.fromkeys(resumption.received[:])
    return session
