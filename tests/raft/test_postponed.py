import pytest

from leveret.raft.postponed import ITEMS_PER_STEP, Postponed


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


@pytest.mark.parametrize(("count", "ms"), [(1, 10), (ITEMS_PER_STEP, 10), (3 * ITEMS_PER_STEP, 30), (10_001, 100)])
def test_items_wait_longer_the_more_there_are_but_never_long(count, ms):
    loop, done = Loop(), []
    postponed = Postponed(loop, 0.01, 10, lambda item: done.append((item, loop.now)))
    for item in [*range(count)] * 2:
        postponed.add(item)
    loop.run()
    assert [item for item, _ in done] == [*range(count)]
    assert (done[0][1], done[-1][1]) == (10, ms)


def test_an_item_that_is_added_as_it_runs_waits_for_the_next_step():
    loop, times = Loop(), []

    def act(item):
        times.append(loop.now)
        if len(times) < 3:
            postponed.add(item)

    postponed = Postponed(loop, 0.01, 10, act)
    postponed.add("item")
    loop.run()
    assert times == [10, 20, 30]
