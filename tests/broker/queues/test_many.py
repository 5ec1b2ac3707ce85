"""Messages that each have a fate of their own, in numbers that must not each take an object or a step."""

from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.walks import QueueWalk
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.browsing_pb2 import Listed
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import Driver
from tests.simulator import thresholds

RETRYING = Settings(level=2, retry=Settings.ALL, retry_min_ms=1000, retry_max_ms=1000)


def check_out(settings, count):
    driver = Driver(QueueMachine, settings)
    driver.apply([b""] * count, commands=[pb.Command(subscribe=pb.Subscribe(consumer=1, prefetch=count))])
    return driver


def each(settlement, numbers):
    return [value for number in numbers for value in (1, settlement, number, number)]


def test_others_pass_any_number_that_wait_for_a_retry():
    driver = check_out(RETRYING, 51_000)
    driver.apply([b"fresh"], settles=each(pb.FAILED, range(51_000)))
    machine = driver.machine
    assert (machine.waiting_count, machine.unacked_count) == (51_000, 1)
    assert len(machine.retries.heap.slots) <= 2048


def test_retries_that_nobody_takes_stay_in_their_pages_and_come_back_in_steps():
    limits = {"leveret.broker.queues.run_heap.PAGE_RUNS": 500, "leveret.broker.queues.queue.RETURNED_RUNS_MAX": 100}
    with thresholds.applied(limits):
        driver = check_out(RETRYING, 3000)
        cancel = pb.Command(adjust=pb.Adjust(consumer=1, cancel=True))
        driver.apply(settles=each(pb.FAILED, range(3000)), commands=[cancel])
        driver.store_pages()
        driver.restore()
        walk, met = QueueWalk(driver.machine, (0, 0)), []
        while not walk.is_over:
            met += [(each.offset, each.state) for each in walk.step()]
        assert met == [(offset, Listed.RETRYING) for offset in range(3000)]

        driver.now_ms += 1000
        driver.apply()
        assert (driver.machine.backlog.count, driver.machine.waiting_count) == (100, 2900)
        driver.apply(commands=[pb.Command(subscribe=pb.Subscribe(consumer=2, prefetch=3000))])
        while driver.machine.deadline_ms <= driver.now_ms:
            driver.apply()
        assert driver.machine.unacked_count == 3000
        driver.apply(settles=[2, pb.ACK, 0, 2999])
        assert driver.log == {}


def test_a_snapshot_of_many_scattered_deliveries_is_packed():
    driver = check_out(Settings(level=2), 4000)
    driver.apply(settles=each(pb.ACK, range(0, 4000, 2)))
    driver.restore()
    assert len(driver.machine.snapshot()) < 2000 * 16
    driver.apply(settles=each(pb.ACK, range(3999, 0, -2)))
    assert (driver.machine.unacked_count, driver.log) == (0, {})
