"""Checks messages out to consumers."""

from itertools import islice

from leveret.broker.queues.consumers import Consumer, ConsumerKey, Consumers
from leveret.broker.queues.ready import ReadyMessages
from leveret.broker.queues.run import Run
from leveret.broker.queues.stored import BatchCache


class Dealer:
    __slots__ = ("_batch_cache", "_consumers", "_to_feed", "redelivered_before")

    def __init__(
        self, consumers: Consumers, batch_cache: BatchCache, to_feed: dict[ConsumerKey, None], redelivered_before: int
    ) -> None:
        self.redelivered_before = redelivered_before  # Earlier entries may have had deliveries that a crash forgot.
        self._consumers = consumers
        self._batch_cache = batch_cache
        self._to_feed = to_feed

    def deal(self, ready: ReadyMessages, head: Run) -> None:
        """Deals the first run round the consumers of the highest priority, one message each in turn."""
        lines = self._consumers.lines
        line = lines[0] if len(lines) == 1 and 0 in lines else lines[max(lines)]
        takers = [next(iter(line))] if len(line) == 1 or head.count == 1 else list(islice(line, head.count))
        hands = len(takers)
        credit = takers[0].credit
        for taker in takers:
            credit = min(credit, taker.credit)
        run = ready.take(hands * credit)
        if hands == 1:
            self.give(takers[0], run)
        else:
            del takers[run.count :]
            batch = self._batch_cache[run.index]
            dealt = list(run.offsets) if credit == 1 else run.offsets  # A range of one is slow to make and to read.
            for place, taker in enumerate(takers):
                offsets = dealt[place::hands]
                self.give(taker, run.part(offsets, batch.size_of(offsets)))
            ahead = run.count % len(takers)
            takers = takers[ahead:] + takers[:ahead]
        for taker in takers:
            self._consumers.served(taker)

    def give(self, consumer: Consumer, run: Run) -> None:
        if run.index < self.redelivered_before:
            run.acquired = run.acquired or 1
        consumer.unsettled.add(run, len(run.offsets))
        self._to_feed[consumer.key] = None
