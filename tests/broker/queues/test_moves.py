"""Walking, removing and moving, among everything else that a queue does, against the naive queue."""

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.queues.walks import QueueWalk
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.browsing_pb2 import Listed
from tests.broker.queues.test_queue import LIMITS, Pair
from tests.simulator import thresholds

STEPS = {
    "leveret.broker.queues.walks.STEP_MESSAGES_MAX": (1, 1024),
    "leveret.broker.queues.stored.STRETCH_ENTRIES_MAX": (2, 256),
}


class MovingPair(Pair):
    def walk(self):
        """Checks that it meets what the model holds, in the order of arrival. Returns places by message."""
        model, walk, met = self.model, QueueWalk(self.driver.machine, (0, 0)), []
        while not walk.is_over:
            met += walk.step()
        states = dict.fromkeys(model.ready, Listed.READY) | dict.fromkeys(model.waiting, Listed.RETRYING)
        for consumer in model.consumers.values():
            states |= dict.fromkeys(consumer.unsettled.values(), Listed.UNACKED)
        messages = sorted(states, key=lambda message: message.number)
        seen = [(each.batch.message(each.offset).body, each.state) for each in met]
        assert seen == [(message.body, states[message]) for message in messages]
        return {message: each.place for message, each in zip(messages, met, strict=True)}

    def extract(self, message):
        holders = [held for held in (self.model.ready, self.model.waiting) if message in held]
        for held in holders:
            held.remove(message)
        return bool(holders)

    def remove(self):
        if places := self.walk():
            message, (index, offset) = self.rng.choice(list(places.items()))
            refusal = self.command(remove=pb.Place(index=index, offset=offset)).refusal
            assert refusal == (pb.Reply.NONE if self.extract(message) else pb.Reply.MESSAGE_IN_USE)

    def move(self):
        """The target takes the first few, and refuses the others."""
        places, picks = self.walk(), {}
        chosen = [message for message in places if self.rng.random() < 0.5]
        for index, offset in map(places.get, chosen):
            picks.setdefault(index, []).append(offset)
        move = self.command(begin_move=pb.Move()).move
        step = pb.MoveStep(move=move.id, picks=[pb.Pick(index=i, offsets=o) for i, o in picks.items()], is_last=True)
        first = self.driver.machine.outgoing.ledger.next
        self.command(move_step=step)
        extracted = {message.body: message for message in chosen if self.extract(message)}
        self.catch_up()
        self.driver.restore()
        leaving = [body for *_, run in self.driver.machine.outgoing.ledger.pieces for body in self.bodies(run)]
        assert sorted(leaving) == sorted(extracted)
        taken = self.rng.randint(0, len(leaving))
        self.model.ready += [extracted[body] for body in leaving[taken:]]
        fates = pb.Forwarding(done=[0, first + taken - 1] * bool(taken), kept=[first + taken, first + len(leaving)])
        self.command(forwarding=fates)
        move = self.driver.machine.moves.move
        assert (move.moved, move.stayed, move.under_way) == (taken, len(leaving) - taken, 0) and move.ended_ms


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_messages_leave_from_anywhere_and_the_rest_are_undisturbed(rng):
    with thresholds.applied({path: rng.choice(values) for path, values in (LIMITS | STEPS).items()}):
        pair = MovingPair(rng)
        pair.model.now_ms = pair.driver.now_ms
        for _ in range(50):
            rng.choices([pair.publish, pair.settle, pair.get, pair.remove, pair.move], [10, 3, 3, 4, 2])[0]()
            pair.compare()
            pair.model.now_ms = pair.driver.now_ms = pair.driver.now_ms + rng.choice((0, 0, 1, 5, 20))
            pair.driver.apply()
            pair.compare()
        while pair.model.ready:
            pair.get()
            pair.compare()
