from contextlib import AsyncExitStack

import pytest

from leveret.raft.peers.grpc_shared_port import SharedPort
from tests.simulator.loop import Clock, Loop

INTERVAL, TIMEOUT = 0.2, 4.5


class Node:
    """Of four workers, which answer in turn."""

    def __init__(self, answer_seconds):
        self.clock, self.answer_seconds = Clock(), answer_seconds
        self.loop = Loop(self.clock, 0, 0)
        self.calls = self.under_way = self.most_under_way = 0
        self.port = SharedPort("n1", self.call, INTERVAL)
        self.port.workers |= {"n1.1", "n1.2", "n1.3"}
        self.found = self.loop.create_task(self.port.channels("n1.3", 2, "target", AsyncExitStack()))

    async def call(self, target, connections):
        self.calls += 1
        name, seconds = sorted(self.port.workers)[self.calls % 4], self.answer_seconds
        self.under_way += 1
        self.most_under_way = max(self.most_under_way, self.under_way)
        answered = self.loop.create_future()
        self.loop.call_later(min(seconds, TIMEOUT), answered.set_result, None)
        await answered
        self.under_way -= 1
        if seconds > TIMEOUT:
            raise TimeoutError
        return name, object()


def test_a_quick_node_is_searched_without_a_pause():
    node = Node(answer_seconds=0.01)
    node.clock.run_for(0.05)
    assert len(node.found.result()) == 2


@pytest.mark.parametrize("is_hurried", [False, True])
def test_few_calls_pile_up_at_a_slow_node_and_it_is_found_soon_after_it_recovers(is_hurried):
    node = Node(answer_seconds=60)
    for _ in range(100):
        node.clock.run_for(INTERVAL)
        if is_hurried:
            node.port.hurry()
    assert node.most_under_way <= 16
    node.answer_seconds = 0.01
    assert node.clock.run_until(node.found.done, 5)
