"""Carries batches from a source to a destination, and acks each message once the destination has confirmed it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from heapq import heappop, heappush
from itertools import groupby
from typing import Final

from leveret.broker.budget.pool import Pool
from leveret.broker.message.batch import MessageBatch
from leveret.broker.queues.ledger import Ledger
from leveret.broker.shovel.endpoint import Endpoint

HELD_BYTES_MAX: Final = 8 << 20
RESEND_SECONDS_MIN: Final = 0.1
RESEND_SECONDS_MAX: Final = 5.0


class Pump:
    """What the destination refuses, as a full queue does, is kept and sent again in order.

    Giving it back would count against a delivery limit at some sources, and so lose it in the end.
    """

    def __init__(self, source: Endpoint, destination: Endpoint, pool: Pool) -> None:
        self.keeps: Callable[[bytes], bool] | None = None  # Says by its properties whether a message goes on.
        self.transform: Callable[[MessageBatch], MessageBatch] | None = None
        self.mandatory = False
        self.allowance: int | None = None  # How many more it may take. Others go back when the source is closed.
        self.taken = 0
        self.pending = 0  # Taken, and not yet acked.
        self.forwarded = 0
        self.refused_at: float | None = None  # Since when the destination has refused all that it was sent.
        self._source = source
        self._destination = destination
        self._pool = pool
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._in_flight = Ledger[tuple[int, MessageBatch]](next_number=1)  # With their first tags.
        self._waiting: list[tuple[int, MessageBatch]] = []  # Likewise, as a heap.
        self._held_bytes = 0
        self._window = 1  # How many of those that wait go in the next round.
        self._resend: asyncio.TimerHandle | None = None
        self._is_paused = self._is_stopped = False
        source.on_messages, destination.on_answer = self.take, self._answered

    def take(self, first_tag: int, messages: MessageBatch) -> None:
        if self.allowance is not None:
            if not self.allowance:
                return
            messages = messages.slice(0, self.allowance)
            self.allowance -= messages.count
        self.taken += messages.count
        try:
            if self.keeps is None:
                self._hold(first_tag, messages)
            else:
                at = 0
                for is_kept, run in groupby(messages.all_properties(), self.keeps):
                    count = len(list(run))
                    if is_kept:
                        self._hold(first_tag + at, messages.slice(at, at + count))
                    else:
                        self._source.ack(first_tag + at, first_tag + at + count - 1)
                    at += count
        except Exception as error:  # Another broker's properties may be anything.
            self.allowance = 0
            self._source.end(f"a message cannot be forwarded: {error}")
        self.pace()

    def _hold(self, first_tag: int, messages: MessageBatch) -> None:
        messages = self.transform(messages) if self.transform else messages
        self._count(messages, 1)
        if self._waiting or self.refused_at is not None or self._destination.is_blocked:
            heappush(self._waiting, (first_tag, messages))
        else:
            self._send(first_tag, messages)

    def _count(self, messages: MessageBatch, sign: int) -> None:
        self.pending += sign * messages.count
        self._held_bytes += sign * messages.size
        self._pool.add(sign * messages.size)

    def _send(self, first_tag: int, messages: MessageBatch) -> None:
        self._in_flight.add((first_tag, messages), messages.count)
        self._destination.publish(messages, self.mandatory)

    def _answered(self, first_number: int, last_number: int, is_taken: bool) -> None:
        for first, last, base, (first_tag, messages) in self._in_flight.take(first_number, last_number):
            tag, answered = first_tag + first - base, messages.slice(first - base, last - base + 1)
            if is_taken:
                self._source.ack(tag, tag + last - first)
                self._count(answered, -1)
                self.forwarded += answered.count
                self.refused_at = None
            else:
                heappush(self._waiting, (tag, answered))
                self._refused()
        self.pace()

    def _refused(self) -> None:
        now, self._window = self._loop.time(), 1
        self.refused_at = now if self.refused_at is None else self.refused_at
        if self._resend is None:
            seconds = min(max(now - self.refused_at, RESEND_SECONDS_MIN), RESEND_SECONDS_MAX)
            self._resend = self._loop.call_later(seconds, self._end_waiting)

    def _end_waiting(self) -> None:
        self._resend = None
        self.pace()

    def pace(self) -> None:
        """Also to be called now and then, as nothing tells it of the end of an alarm."""
        if self._waiting and not (self._in_flight.count or self._resend or self._is_stopped):
            self._send_waiting()
        is_short = self._held_bytes > 0 and self._pool.used >= self._pool.limit
        is_full = (self._held_bytes > HELD_BYTES_MAX or is_short) and not self._is_stopped
        if is_full != self._is_paused:
            self._is_paused = is_full
            self._source.pause(is_full)
        self._changed.set()

    def _send_waiting(self) -> None:
        room = 0 if self._destination.is_blocked else self._window
        self._window = min(self._window + room, 1 << 16)
        while self._waiting and room:
            tag, messages = heappop(self._waiting)
            if messages.count > room:
                heappush(self._waiting, (tag + room, messages.slice(room, messages.count)))
                messages = messages.slice(0, room)
            room -= messages.count
            self._send(tag, messages)

    @property
    def has_room(self) -> bool:
        return not self._is_paused

    @property
    def oldest(self) -> MessageBatch | None:
        """It begins with the first message that is not acked."""
        runs = [
            (tag + first - base, messages.slice(first - base, messages.count))
            for first, _, base, (tag, messages) in self._in_flight.pieces
        ]
        return min(runs + self._waiting[:1], default=(0, None))[1]

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Waits for something that the pump's work brings about. Says whether it came in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())

    async def stop(self, seconds: float) -> None:
        """Waits for the last answers, as what is confirmed and not acked would be sent twice."""
        self.allowance, self._is_stopped = 0, True
        try:
            await self.until(lambda: not self._in_flight.count or self._destination.ended.done(), seconds)
        finally:
            self._destination.on_answer = lambda *_: None
            self._pool.release(self._held_bytes)
            self._held_bytes = 0
