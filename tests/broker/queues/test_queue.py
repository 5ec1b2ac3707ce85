"""The queue machine, which works on runs and spans, must do just what a naive queue does."""

from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.run import runs_in
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import NODE, Driver
from tests.broker.queues.queue_model import QueueModel
from tests.simulator import thresholds

LIMITS = {
    "leveret.broker.queues.backlog.SPAN_LENGTH": (1, 9000, 1 << 22),
    "leveret.broker.queues.backlog.SHORT_BACKLOG_ITEMS": (0, 1, 4),
    "leveret.broker.queues.span.UPCOMING_MAX": (1, 3, 512),
    "leveret.broker.queues.run_heap.PAGE_RUNS": (1, 2, 1024),
    "leveret.broker.queues.run_heap.REFILL_RUNS": (1, 64),
    "leveret.broker.queues.run.UNPACKED_PIECES_MAX": (0, 1024),
    "leveret.broker.queues.pages.STORED_BYTES_MIN": (1,),
}
OPTIONS = {
    "message_ttl_ms": (0, 20, 100),
    "max_length": (0, 3, 12),
    "max_length_bytes": (0, 60),
    "overflow": (Settings.REJECT_PUBLISH, Settings.REJECT_PUBLISH_DLX),
    "max_priority": (1, 3),
    "delivery_limit": (0, 2),
    "retry": (Settings.ALL,),
}


def choose_settings(rng, level):
    chosen = {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.35}
    default_priority = rng.randint(0, chosen.get("max_priority", 0))
    return Settings(
        level=level,
        dead_letter_exchange="",
        retry_min_ms=10,
        retry_max_ms=25,
        default_priority=default_priority,
        **chosen,
    )


class Pair:
    """Does each thing to the machine and to the model."""

    def __init__(self, rng):
        self.rng = rng
        self.model = QueueModel(self.choose_settings(rng.choice((0, 2, 2))))
        self.driver = Driver(QueueMachine, self.model.settings)
        self.numbers = count(1)
        self.ttls = rng.choice(((None,), (None, 0, 5, 30, 31, 200)))

    def choose_settings(self, level):
        return choose_settings(self.rng, level)

    def command(self, **kind):
        return self.driver.apply(commands=[pb.Command(**kind)]).replies[0]

    def publish(self):
        rng = self.rng
        offered = [
            (
                (b"%d" % next(self.numbers)).ljust(rng.choice((0, 12))),
                rng.choice((None, 0, 1, 9)),
                rng.choice(self.ttls),
                {name: rng.choice("aabcd") for name in ("customer", "shop") if rng.random() < 0.85},
            )
            for _ in range(rng.choice((1, 2, 7)))
        ]
        bodies, *metadata, headers = zip(*offered, strict=True)
        priorities, ttls = ([0 if value is None else value + 1 for value in column] for column in metadata)
        outcome = self.driver.apply(bodies, headers, priorities=priorities, ttls_ms=ttls if any(ttls) else ())
        assert list(outcome.refused if outcome else ()) == self.model.publish(offered)

    def subscribe(self):
        consumer, prefetch, priority = next(self.numbers), self.rng.choice((1, 2, 6)), self.rng.choice((0, 0, 1))
        self.command(subscribe=pb.Subscribe(consumer=consumer, prefetch=prefetch, priority=priority))
        self.model.subscribe(consumer, prefetch, priority)

    def get(self):
        consumer = next(self.numbers)
        reply = self.command(subscribe=pb.Subscribe(consumer=consumer, once=True))
        self.model.get(consumer)
        assert (reply.consumers, reply.messages) == (self.model.consumers[consumer].next, len(self.model.ready))

    def adjust(self):
        consumer = self.rng.choice([*self.model.consumers, 0])
        prefetch, cancel = self.rng.choice((0, 1, 4)), self.rng.random() < 0.6
        self.command(adjust=pb.Adjust(consumer=consumer, prefetch=prefetch, cancel=cancel))
        if consumer:
            self.model.adjust(consumer, prefetch, cancel)

    def settle(self):
        rng, settles = self.rng, []
        holding = [(key, consumer) for key, consumer in self.model.consumers.items() if consumer.unsettled]
        for key, consumer in rng.sample(holding, min(len(holding), rng.randint(1, 3))):
            first = rng.choice(list(consumer.unsettled))
            settles += key, rng.choice(pb.Settlement.values()), first, first + rng.choice((0, 1, 9))
            self.model.settle(*settles[-4:])
        self.driver.apply(settles=settles)

    def purge(self):
        assert self.command(purge=True).messages == self.model.purge()

    def configure(self):
        self.model.configure(self.choose_settings(self.model.settings.level or self.rng.choice((0, 2))))
        self.command(configure=pb.Configure(settings=self.model.settings, version=next(self.numbers)))

    def repeat(self):
        self.driver.repeat()

    def bodies(self, run):
        return self.driver.machine.batch_cache[run.index].messages(run.offsets).parts[2::3]

    def catch_up(self):
        self.model.catch_up()

    def compare(self):
        self.catch_up()
        model, machine = self.model, self.driver.machine
        if self.rng.random() < 0.5:
            self.driver.store_pages()
        assert machine.backlog.count == len(model.ready)
        assert machine.backlog.size == sum(len(message.body) for message in model.ready)
        assert machine.waiting_count == len(model.waiting)
        unsettled = {
            (key, number): (body, run.acquired, run.failed)
            for key, consumer in machine.consumers.by_key.items()
            for first, run in runs_in(consumer.unsettled.pieces)
            for number, body in enumerate(self.bodies(run), first)
        }
        assert unsettled == {
            ((NODE, key), number): (message.body, message.acquired, message.failed)
            for key, consumer in model.consumers.items()
            for number, message in consumer.unsettled.items()
        }
        dead = [(body, run.reason) for _, run in runs_in(machine.outgoing.ledger.pieces) for body in self.bodies(run)]
        assert sorted(dead) == sorted(model.dead)
        due = [message.deadline_ms for message in model.deliverable] + [message.due_ms for message in model.waiting]
        assert model.now_ms < machine.deadline_ms <= min(due, default=machine.deadline_ms)
        if dead:
            model.dead.clear()
            self.command(forwarding=pb.Forwarding(done=[0, machine.outgoing.ledger.next]))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_a_queue_does_what_the_model_does(rng):
    with thresholds.applied({path: rng.choice(values) for path, values in LIMITS.items()}):
        pair = Pair(rng)
        actions = [pair.publish, pair.settle, pair.subscribe, pair.get, pair.adjust, pair.repeat, pair.configure]
        weights = [12, 8, rng.choice((0, 1, 3)), 3, 2, 1, rng.choice((0, 1, 3))]
        for _ in range(60):
            pair.model.now_ms = pair.driver.now_ms = pair.driver.now_ms + rng.choice((0, 0, 1, 5, 20, -3))
            rng.choices([*actions, pair.purge], [*weights, 0.2])[0]()
            pair.compare()
            if rng.random() < 0.2:
                pair.driver.restore()
        while pair.model.ready:
            pair.get()
            pair.compare()


def test_at_level_1_a_consumer_that_fails_everything_leaves_the_backlog_where_it_takes_no_memory():
    with thresholds.applied({"leveret.broker.queues.queue.LEVEL_1_RETRYING_RUNS_MAX": 3}):
        driver = Driver(QueueMachine, Settings(retry=Settings.ALL, retry_min_ms=1000, retry_max_ms=1000))
        driver.apply([b"order"] * 10, commands=[pb.Command(subscribe=pb.Subscribe(consumer=1, prefetch=1))])
        for number in range(10):
            driver.apply(settles=[1, pb.FAILED, number, number])
        machine = driver.machine
        assert (machine.waiting_count, machine.backlog.count, machine.unacked_count) == (3, 7, 0)
        assert machine.deadline_ms == driver.now_ms + 1000
        [got] = driver.apply(commands=[pb.Command(subscribe=pb.Subscribe(consumer=2, once=True))]).replies
        assert (got.consumers, got.messages) == (0, 7)

        driver.now_ms += 1000
        driver.apply()
        assert (machine.waiting_count, machine.backlog.count, machine.unacked_count) == (0, 9, 1)
