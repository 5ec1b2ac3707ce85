"""A queue that is ordered by key, against the naive queue."""

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import Driver
from tests.broker.queues.test_moves import MovingPair
from tests.broker.queues.test_queue import LIMITS
from tests.simulator import thresholds

ORDERED = Settings(level=2, order_key="customer")
SUBSCRIBE = pb.Command(subscribe=pb.Subscribe(consumer=1, prefetch=100))


class OrderedPair(MovingPair):
    def __init__(self, rng, expires):
        self.expires = expires  # When one that is behind its key expires depends on whether it has been sorted.
        self.has_priorities = rng.random() < 0.3  # Then it is never unordered again, as sorting forgets them.
        self.was_ordered = False
        super().__init__(rng)
        self.ttls = self.ttls if expires else (None,)
        self.model.now_ms = self.driver.now_ms

    def choose_settings(self, level):
        chosen = super().choose_settings(2)
        may_be_off = not (self.has_priorities and self.was_ordered)
        chosen.order_key = self.rng.choice(("customer", "customer", "shop", *[""] * may_be_off))
        self.was_ordered |= bool(chosen.order_key)
        if chosen.order_key or not self.has_priorities:
            chosen.max_priority = chosen.default_priority = 0
        if not self.expires:
            chosen.ClearField("message_ttl_ms")
        return chosen

    def catch_up(self):
        while self.driver.machine.deadline_ms <= self.driver.now_ms:
            self.driver.apply()
        super().catch_up()


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_each_key_has_one_message_out_and_the_oldest_that_can_go_goes(rng):
    lookahead = rng.choice((1, 3, 2048, 2048))
    limits = {path: rng.choice(values) for path, values in LIMITS.items()} | {
        "leveret.broker.queues.keyed_backlog.DELIVERABLE_MAX": lookahead,
        "leveret.broker.queues.blocked.LINE_PAGE_PLACES": rng.choice((1, 2, 512)),
    }
    with thresholds.applied(limits):
        pair = OrderedPair(rng, expires=lookahead == 2048 and rng.random() < 0.7)
        actions = {pair.publish: 10, pair.settle: 10, pair.subscribe: rng.choice((0, 2)), pair.get: 4, pair.adjust: 1}
        actions |= {pair.configure: rng.choice((0, 2)), pair.purge: 0.2, pair.remove: 1, pair.move: not pair.expires}
        for _ in range(60):
            rng.choices(list(actions), list(actions.values()))[0]()
            pair.compare()
            pair.model.now_ms = pair.driver.now_ms = pair.driver.now_ms + rng.choice((0, 0, 1, 5, 20))
            pair.driver.apply()
            pair.compare()
            if rng.random() < 0.2:
                pair.driver.restore()


def publish(driver, keys):
    driver.apply([b""] * len(keys), [{"customer": key} for key in keys])
    driver.store_pages()


def test_another_key_passes_a_long_line_which_takes_little_room():
    driver = Driver(QueueMachine, ORDERED)
    for _ in range(4):
        publish(driver, ["busy"] * 2500)
    publish(driver, ["quiet"])
    assert len(driver.machine.snapshot()) < 10_000
    driver.apply(commands=[SUBSCRIBE])
    assert driver.machine.unacked_count == 2
    [reply] = driver.apply(commands=[pb.Command(held_keys=5)]).replies
    assert [(held.key, held.blocked) for held in reply.held_keys] == [(b"busy", 9999), (b"quiet", 0)]


def test_a_backlog_over_many_keys_is_sorted_only_as_far_as_it_is_needed():
    with thresholds.applied({"leveret.broker.queues.keyed_backlog.DELIVERABLE_MAX": 100}):
        driver = Driver(QueueMachine, ORDERED)
        for first in range(0, 3000, 100):
            publish(driver, range(first, first + 100))
        assert (driver.machine.backlog.count, driver.machine.keyed.key_count) == (3000, 100)


def test_a_number_and_its_digits_are_one_key_and_an_empty_key_is_none():
    driver = Driver(QueueMachine, ORDERED)
    publish(driver, [7, "7", b"7", "", "", None, None])
    driver.apply(commands=[SUBSCRIBE])
    assert driver.machine.unacked_count == 5


def test_the_group_id_of_an_amqp_1_0_message_is_its_key():
    def grouped(group):
        fields = b"\x40" * 10 + b"\xa1" + bytes([len(group)]) + group
        return b"\x00\x53\x73\xc0" + bytes([len(fields) + 1, 11]) + fields + b"\x00\x53\x75\xa0\x00"

    driver, enveloper = Driver(QueueMachine, ORDERED), Enveloper()
    publish(driver, ["ada"])
    for group in (b"ada", b"bob", b"bob"):
        enveloper.read(grouped(group))
        driver.apply([grouped(group)], [enveloper.properties])
    [reply] = driver.apply(commands=[pb.Command(held_keys=5)]).replies
    assert [(held.key, held.blocked) for held in reply.held_keys] == [(b"ada", 1), (b"bob", 1)]
