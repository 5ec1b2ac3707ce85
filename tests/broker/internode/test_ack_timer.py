import pytest

from leveret.broker.internode.ack_timer import QUEUES_PER_STEP, AckTimer


class Loop:
    def __init__(self):
        self.now, self.timers = 0, []

    def call_later(self, seconds, callback, *arguments):
        self.timers.append((seconds, callback, arguments))

    def run(self):
        while self.timers:
            [(seconds, callback, arguments)], self.timers = self.timers, []
            self.now += round(1000 * seconds)
            callback(*arguments)


@pytest.mark.parametrize(("queues", "ms"), [(1, 10), (QUEUES_PER_STEP, 10), (3 * QUEUES_PER_STEP, 30), (10_000, 100)])
def test_acks_wait_longer_the_more_queues_have_some_but_never_long(queues, ms):
    loop, sent = Loop(), []
    timer = AckTimer(loop)
    for queue_id in [*range(queues)] * 2:
        timer.add(queue_id, lambda: sent.append(loop.now))
    loop.run()
    assert sent == [ms] * queues
