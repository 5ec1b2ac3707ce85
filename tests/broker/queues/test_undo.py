"""Unpurging and undeleting, against the naive queue."""

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.queues.purges import PURGES_MAX
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import Driver
from tests.broker.queues.test_order_by_key import OrderedPair
from tests.broker.queues.test_queue import LIMITS, Pair
from tests.simulator import thresholds

DAY_MS = 86_400_000
KEEPING = Settings(level=2, undo_ms=DAY_MS)


class Undoing:
    def choose_settings(self, level):
        chosen = super().choose_settings(2)
        chosen.undo_ms = DAY_MS
        return chosen

    def purge(self):
        self.model.catch_up()
        taken = list(self.model.ready), list(self.model.waiting)
        super().purge()
        if any(taken):
            self.purged[self.driver.index] = taken

    def unpurge(self):
        model, purge_id = self.model, self.rng.choice([*self.purged, 1])
        refusal = self.command(unpurge=purge_id).refusal
        if purge_id not in self.purged:
            assert refusal == pb.Reply.NO_SUCH_PURGE
        elif refusal:
            assert refusal == pb.Reply.NO_ROOM
            assert model.settings.HasField("max_length") or model.settings.HasField("max_length_bytes")
        else:
            model.catch_up()
            ready, waiting = self.purged.pop(purge_id)
            model.ready += ready
            model.waiting += waiting
            for message in ready + waiting:
                message.deadline_ms = message.arrived_ms + min(message.own_ttl_ms, model._limit("message_ttl_ms"))


class UndoingPair(Undoing, Pair):
    def catch_up(self):
        while self.driver.machine.deadline_ms <= self.driver.now_ms:
            self.driver.apply()
        super().catch_up()


class UndoingOrderedPair(Undoing, OrderedPair):
    pass


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_unpurged_messages_take_their_places_again(rng):
    limits = {path: rng.choice(values) for path, values in LIMITS.items()}
    with thresholds.applied(limits | {"leveret.broker.queues.blocked.LINE_PAGE_PLACES": rng.choice((1, 512))}):
        pair = UndoingPair(rng) if rng.random() < 0.5 else UndoingOrderedPair(rng, expires=False)
        pair.purged = {}
        actions = {pair.publish: 10, pair.settle: 6, pair.subscribe: rng.choice((0, 1)), pair.get: 3, pair.adjust: 1}
        actions |= {pair.configure: rng.choice((0, 2)), pair.purge: 3, pair.unpurge: 3}
        for _ in range(60):
            pair.model.now_ms = pair.driver.now_ms = pair.driver.now_ms + rng.choice((0, 0, 1, 5, 20))
            pair.driver.apply()
            pair.compare()
            rng.choices(list(actions), list(actions.values()))[0]()
            pair.compare()
            if rng.random() < 0.2:
                pair.driver.restore()
        pair.command(discard_purge=0)
        assert not pair.driver.machine.purges.pinned_bytes


def ask(driver, **kind):
    return driver.apply(commands=[pb.Command(**kind)]).replies[0]


def test_undoing_twice_reaches_no_earlier_purge_and_an_empty_purge_hides_none():
    driver = Driver(QueueMachine, KEEPING)
    for bodies in [b"poison"], [b"order", b"order"], []:
        driver.apply(bodies, commands=[pb.Command(purge=True)])
    assert ask(driver, unpurge=0).purges[0].messages == 2
    assert ask(driver, unpurge=0).refusal == pb.Reply.NO_SUCH_PURGE
    assert driver.machine.backlog.count == 2


def test_purges_are_bounded_in_number_and_in_time():
    driver = Driver(QueueMachine, KEEPING)
    for bodies in [b"order"] * 5, *[[b"routine"]] * (2 * PURGES_MAX):
        driver.apply(bodies, commands=[pb.Command(purge=True)])
    assert [each.messages for each in ask(driver, list_purges=True).purges] == [5] + [1] * (PURGES_MAX - 1)
    assert driver.machine.deadline_ms == driver.now_ms + DAY_MS
    driver.now_ms += DAY_MS
    driver.apply()
    assert not driver.log


def test_a_deleted_queue_lets_nothing_go_and_loses_no_publish_that_comes_before_it_hears_of_its_undeleting():
    chosen = Settings(level=2, undo_ms=DAY_MS, message_ttl_ms=100, auto_delete=True)
    driver = Driver(QueueMachine, chosen)
    driver.apply([b"held", b"ready"], commands=[pb.Command(subscribe=pb.Subscribe(consumer=1, prefetch=1))])
    assert ask(driver, delete=pb.Delete()).remains.messages == 2
    driver.now_ms += 1000
    driver.apply([b"early"])
    assert ask(driver, inspect=True).refusal == pb.Reply.GONE
    ask(driver, configure=pb.Configure(settings=Settings(level=2, auto_delete=True, revivals=1), version=9))
    reply = ask(driver, inspect=True)
    assert (reply.refusal, reply.messages, reply.consumers) == (pb.Reply.NONE, 3, 0)
