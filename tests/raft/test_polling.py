import pytest

from leveret.raft.polling import IDLE_SECONDS_MAX, WAIT_SECONDS_MAX, Polling

TURN_SECONDS = 0.00001
QUICK = WAIT_SECONDS_MAX / 3


class Loop:
    """Each turn that it has callbacks for takes the same time. Otherwise it sleeps."""

    def __init__(self):
        self.now, self.worked, self.yields, self.ready = 0.0, 0.0, 0, []
        self.polling = Polling(self, lambda: self.now, lambda: self.worked, self.count_yield)

    def call_soon(self, callback, *arguments):
        self.ready.append((callback, arguments))

    def count_yield(self):
        self.yields += 1

    def seconds_awake(self, seconds):
        began, until = self.now, self.now + seconds
        while self.ready and self.now < until:
            [(callback, arguments)], self.ready = self.ready, []
            callback(*arguments)
            self.now += TURN_SECONDS
        awake, self.now = self.now - began, until
        return awake

    def round(self, wait, pause=IDLE_SECONDS_MAX / 2, work=0):
        self.now, self.worked = self.now + work, self.worked + work
        self.polling.entries_sent()
        awake = self.seconds_awake(wait)
        self.polling.answered()
        return awake + self.seconds_awake(pause)


def about(seconds):
    return pytest.approx(seconds, abs=3 * TURN_SECONDS)


def test_it_polls_until_the_answer_once_a_round_has_been_quick_and_yields_its_core_meanwhile():
    loop = Loop()
    assert [loop.round(QUICK) for _ in range(3)] == [0, about(QUICK), about(QUICK)]
    assert loop.yields * TURN_SECONDS == about(2 * QUICK)


@pytest.mark.parametrize(("wait", "pause"), [(2 * WAIT_SECONDS_MAX, 0), (QUICK, 2 * IDLE_SECONDS_MAX)])
def test_slow_peers_and_light_traffic_cost_nothing(wait, pause):
    loop = Loop()
    assert [loop.round(wait, pause) for _ in range(3)] == [0, 0, 0]


def test_work_between_rounds_is_no_pause():
    loop = Loop()
    assert [loop.round(QUICK, work=4 * IDLE_SECONDS_MAX) for _ in range(2)] == [0, about(QUICK)]


def test_a_follower_that_stops_answering_is_polled_for_once_however_much_more_it_is_sent():
    loop, awake = Loop(), 0.0
    loop.round(QUICK)
    for _ in range(100):
        loop.polling.entries_sent()
        awake += loop.seconds_awake(QUICK)
    assert awake == about(WAIT_SECONDS_MAX)
    loop.polling.answered()
    assert [loop.round(QUICK) for _ in range(2)] == [0, about(QUICK)]
