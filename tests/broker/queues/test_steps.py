"""However long a backlog is, applying one entry reads a bounded part of it. Later entries do the rest."""

import pytest

from leveret.broker.queues.queue import QueueMachine
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import Driver
from tests.simulator import thresholds

BODY = bytes(10_000)
MESSAGES = 100
LIMITS = {
    "leveret.broker.queues.backlog.STEP_BYTES_MAX": 5 * len(BODY),
    "leveret.broker.queues.backlog.SPAN_LENGTH": 2 * len(BODY),
}
READS_MAX = 20


class Log(dict):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


@pytest.fixture(autouse=True)
def small_steps():
    with thresholds.applied(LIMITS):
        yield


def backlog(**settings):
    driver = Driver(QueueMachine, Settings(**settings), Log())
    for _ in range(MESSAGES):
        driver.apply([BODY])
    return driver


def in_steps(driver, **command):
    """Applies the command, and then the empty entries that a leader would."""
    commands = [pb.Command(**command)] if command else []
    for _ in range(MESSAGES):
        driver.log.reads = 0
        driver.apply(commands=commands)
        assert driver.log.reads // 2 <= READS_MAX  # The driver runs two replicas.
        driver.restore()
        commands = []
        if driver.machine.deadline_ms > driver.now_ms:
            return
    pytest.fail("the work never ended")


def subscribe(driver):
    in_steps(driver, subscribe=pb.Subscribe(consumer=1, prefetch=4000))


def test_checking_out_and_giving_back():
    driver = backlog()
    subscribe(driver)
    assert driver.machine.unacked_count == MESSAGES
    in_steps(driver, adjust=pb.Adjust(consumer=1, unwritten_from=0, cancel=True))
    assert (driver.machine.backlog.count, driver.machine.backlog.size) == (MESSAGES, MESSAGES * len(BODY))


@pytest.mark.parametrize("action", [in_steps, subscribe])
def test_expiring(action):
    driver = backlog(message_ttl_ms=10)
    driver.now_ms += 100
    action(driver)
    assert (driver.machine.dropped, driver.machine.unacked_count) == (MESSAGES, 0)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(("ttl_ms", "left"), [(10, 0), (1000, MESSAGES)])
def test_a_new_ttl(level, ttl_ms, left):
    driver = backlog(level=level)
    driver.now_ms += 100
    in_steps(driver, configure=pb.Configure(settings=Settings(level=2, message_ttl_ms=ttl_ms), version=1))
    assert driver.machine.backlog.count == left


def test_lowering_the_length_limit():
    driver = backlog()
    in_steps(driver, configure=pb.Configure(settings=Settings(max_length=1), version=1))
    assert driver.machine.backlog.count == 1


def test_a_length_limit_drops_nothing_that_a_consumer_is_about_to_get():
    driver = backlog()
    subscribe(driver)
    in_steps(driver, configure=pb.Configure(settings=Settings(max_length=1), version=1))
    in_steps(driver, subscribe=pb.Subscribe(consumer=2, prefetch=4000))
    in_steps(driver, adjust=pb.Adjust(consumer=1, unwritten_from=0, cancel=True))
    assert (driver.machine.dropped, driver.machine.unacked_count) == (0, MESSAGES)
