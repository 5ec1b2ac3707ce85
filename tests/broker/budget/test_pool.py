"""Pools, and the messages that arrive through one, on a clock that the test moves."""

import heapq
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.budget.arrivals import READ_BYTES, Arrivals
from leveret.broker.budget.pool import STARVED_SECONDS, Pool

MIB = 1 << 20


class Loop:
    def __init__(self):
        self.now, self._due, self._order = 0.0, [], count()

    def time(self):
        return self.now

    def call_later(self, seconds, callback):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), callback))
        return callback

    def call_soon(self, callback):
        self.call_later(0, callback)

    def run_for(self, seconds=0):
        end = self.now + seconds
        while self._due and self._due[0][0] <= end:
            self.now, _, callback = heapq.heappop(self._due)
            callback()
        self.now = end


def pool_of(limit, small_bytes=0):
    loop = Loop()
    pool = Pool(loop, small_bytes)
    pool.limit = limit
    return loop, pool


def ask(pool, size, served):
    def take():
        if pool.take(size, take):
            served.append(size)

    take()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 300), min_size=1), st.randoms(use_true_random=False))
def test_everyone_is_served_in_order_and_within_the_limit(sizes, rng):
    (loop, pool), served, released = pool_of(100), [], set()
    for size in sizes:
        ask(pool, size, served)
    while len(released) < len(sizes):
        assert pool.used <= max(100, 50 + max(sizes))
        place = rng.choice(sorted(set(range(len(served))) - released))
        released.add(place)
        pool.release(served[place])
        loop.run_for()
    assert (served, pool.used) == (sizes, 0)


def test_small_amounts_pass_the_line_until_half_is_overdrawn():
    (_, pool), served = pool_of(100, small_bytes=10), []
    for size in (100, 11, *[10] * 6):
        ask(pool, size, served)
    assert served == [100, *[10] * 5]


class Client:
    def __init__(self, pool):
        self.evictions = []
        self.arrivals = Arrivals(pool, lambda: None, self.evictions.append)


@pytest.fixture
def clients():
    loop, pool = pool_of(20 * MIB)
    return loop, Client(pool), Client(pool)


def test_a_stream_of_large_messages_takes_turns_with_others(clients):
    loop, first, second = clients
    first.arrivals.update(16 * MIB, 1000)
    second.arrivals.update(16 * MIB, 1000)
    first.arrivals.update(16 * MIB, 16 * MIB - 1)
    assert (first.arrivals.is_waiting, second.arrivals.is_waiting) == (False, True)
    first.arrivals.update(16 * MIB, 2000)
    loop.run_for()
    assert (first.arrivals.is_waiting, second.arrivals.is_waiting) == (True, False)


def test_announcing_a_message_and_sending_nothing_holds_nobody_up(clients):
    loop, idle, other = clients
    idle.arrivals.update(16 * MIB, 100)
    other.arrivals.update(16 * MIB, 100)
    loop.run_for(2)
    assert (other.arrivals.is_waiting, idle.evictions) == (False, [])


@pytest.mark.parametrize("is_read", [True, False])
def test_a_client_that_stops_halfway_is_closed_only_once_another_has_waited_long(clients, is_read):
    loop, stopped, other = clients
    stopped.arrivals.update(16 * MIB, 2 * READ_BYTES)
    stopped.arrivals.is_read = is_read
    loop.run_for(1000)
    other.arrivals.update(16 * MIB, 100)
    loop.run_for(STARVED_SECONDS)
    assert stopped.evictions == []
    loop.run_for(1)
    assert bool(stopped.evictions) == is_read
