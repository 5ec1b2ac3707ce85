"""Plays steps to one broker, and writes down what its clients see in a form that can be compared."""

import copy
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

from tests.compatibility.script import is_quorum
from tests.compatibility.wire import Wire

ONLOOKER = 9  # The first of the channels that count messages.
UNKNOWN_TAG = 10**6
SETTLEMENTS = (Basic.Ack, Basic.Nack, Basic.Reject)
# RabbitMQ 3 and 4 disagree about these.
VERSIONED_HEADERS = ("x-last-death-", "x-delivery-count", "x-acquired-count")
ERLANG_DETAILS = re.compile(r":.*|(?<=invalid type )'\w+'|(?<=x-match field ).*")  # Its terms and names for types.


class Cause(NamedTuple):
    step: int
    consumer: str
    tag: int
    queue: str


@dataclass
class ChannelState:
    consumers: dict = field(default_factory=dict)  # The method that started each, by tag.
    unacked: dict = field(default_factory=dict)  # A `Cause` for each delivery tag.
    before_transaction: dict | None = None  # What a rollback makes unacked again. None outside transactions.
    last_tag: int = 0
    last_publish: int | None = None  # None without confirms.
    unconfirmed: set = field(default_factory=set)


class Player:
    """Connection n goes to the nth of `ports`, round and round. What a step needs and finds closed, it opens."""

    def __init__(self, ports, script):
        self._ports = ports
        self._script = script
        self._wires = {}
        self._channels = {}
        self._step, self._step_count = None, 0
        self._seen = defaultdict(list)
        self._messages = defaultdict(list)  # By consumer and queue.
        self._counts = {}
        self._expired = []  # The place, delivery tag and queue of unacked messages whose time is up.
        self._reordered = set()  # Quorum queues that took a message back: RabbitMQ 3 puts it last, and 4 first.

    def can_play(self, step):
        """False where the outcome would hang on timing, or where Leveret differs on purpose."""
        method, state = step.method, self._channels.get((step.connection, step.channel), ChannelState())
        if isinstance(method, Connection.Close):  # Its channels give back their messages in no particular order.
            own = [each for (connection, _), each in self._channels.items() if connection == step.connection]
            return sum(bool(each.unacked or each.before_transaction or each.consumers) for each in own) < 2
        if isinstance(method, Queue.Delete) and is_quorum(method.queue):  # RabbitMQ 3 may not tell its consumers.
            return all(method.queue != c.queue for each in self._channels.values() for c in each.consumers.values())
        if isinstance(method, SETTLEMENTS):
            # When a queue refuses part of a transaction, RabbitMQ still applies its acks. Leveret requeues instead.
            if state.before_transaction is not None and self._script.may_refuse:
                return False
            return bool(state.unacked) or method.delivery_tag < 0
        if isinstance(method, Tx.Commit | Tx.Rollback):  # Outside a transaction they close the channel: not too often.
            return state.before_transaction is not None or self._step_count % 16 == 0
        if isinstance(method, Basic.Publish):
            expires = step.properties.expiration == "0"
            if state.before_transaction is not None:  # Leveret takes a transaction's messages all at once.
                return not expires and not step.properties.priority
            # RabbitMQ expires a message only at the head of a queue, so it must not wait behind one, or come back.
            if any(each.consumers and each.before_transaction is not None for each in self._channels.values()):
                return not expires
            counts = [self._counts.get(name, 404) for name in self._script.queues if not name.endswith(".dead")]
            return not expires or all(each == 404 or (each != 405 and not each[0]) for each in counts)
        return True

    def play(self, step):
        self._step, self._seen, self._messages = step, defaultdict(list), defaultdict(list)
        self._step_count += 1
        wire, state = self._open(step.connection, step.channel)
        method = step.method
        if isinstance(method, Basic.Consume):
            state.consumers[method.consumer_tag] = method
        elif isinstance(method, Basic.Recover):
            self._requeued(state.unacked.values())
            state.unacked = {}
        if isinstance(method, SETTLEMENTS):
            wire.send(step.channel, self._with_real_tag(method, state))
        elif isinstance(method, Basic.Publish):
            if state.last_publish is not None:
                state.last_publish += 1
                state.unconfirmed.add(state.last_publish)
            wire.send(step.channel, method, step.properties, step.body)
        else:
            self._replied(wire.call(0 if isinstance(method, Connection.Close) else step.channel, method), state)
            return
        # These have no reply of their own, but an error would come before the next.
        self._replied(wire.call(step.channel, Exchange.Declare(0, "amq.direct", passive=True)), state)

    def look(self):
        """All that the last step has led to so far, and the queues' counts as its connection sees them."""
        connection = self._step.connection
        questions = {n: Queue.Declare(0, name, passive=True) for n, name in enumerate(self._script.queues, ONLOOKER)}
        for channel in questions:
            self._open(connection, channel)
        for channel, reply in self._wires[connection].call_each(questions).items():
            is_refused = isinstance(reply, Channel.Close)
            self._counts[questions[channel].queue] = reply.reply_code if is_refused else _counts_in(reply)
        for wire in list(self._wires.values()):
            wire.drain()
        while self._expired:
            (connection, channel), tag, name = self._expired.pop()
            self._wires[connection].send(channel, Basic.Ack(tag))
            self._wires[connection].call(channel, Queue.Declare(0, name, passive=True))
        owed = {("unconfirmed", place): True for place, state in self._channels.items() if state.unconfirmed}
        messages = {
            key: len(each) if key[1].removesuffix(".dead") in self._reordered else each
            for key, each in self._messages.items()
        }
        return copy.deepcopy({**self._seen, **messages, **self._counts, **owed})

    @property
    def awaits_confirms(self):
        return any(state.unconfirmed for state in self._channels.values())

    def clean_up(self):
        for wire in self._wires.values():
            wire.close()
        self._wires, self._channels = {}, {}
        deletions = [Queue.Delete(0, name) for name in self._script.queues]
        for method in deletions + [Exchange.Delete(0, name) for name in self._script.exchanges]:
            self._open(0, ONLOOKER)[0].call(ONLOOKER, method)
        self._wires[0].call(0, Connection.Close(200, "", 0, 0))

    def _open(self, connection, channel):
        if connection not in self._wires:
            port = self._ports[connection % len(self._ports)]
            self._wires[connection] = Wire(port, partial(self._received, connection))
        if (connection, channel) not in self._channels:
            self._wires[connection].call(channel, Channel.Open())
            self._channels[connection, channel] = ChannelState()
        return self._wires[connection], self._channels[connection, channel]

    def _with_real_tag(self, method, state):
        """Tags differ between brokers where one step fed several consumers of a channel, so it goes by cause."""
        method = copy.copy(method)
        if method.delivery_tag < 0:
            method.delivery_tag = UNKNOWN_TAG
            return method
        by_cause = sorted(state.unacked, key=state.unacked.get)
        tags = [by_cause[method.delivery_tag % len(by_cause)]]
        if getattr(method, "multiple", False):
            tags = [tag for tag in by_cause if state.unacked[tag].step <= state.unacked[tags[0]].step]
        method.delivery_tag = 0 if len(tags) == len(by_cause) > 2 else max(tags)
        settled = {tag: state.unacked.pop(tag) for tag in tags}
        if getattr(method, "requeue", False):
            self._requeued(settled.values())
        if state.before_transaction is not None:
            state.before_transaction |= settled
        return method

    def _replied(self, reply, state):
        fields = {name: value for name, value in vars(reply).items() if name != "delivery_tag"}
        if "reply_text" in fields:
            fields["reply_text"] = ERLANG_DETAILS.sub("", fields["reply_text"])
        if isinstance(reply, Queue.DeclareOk):
            fields = {"queue": reply.queue, "counts": _counts_in(reply)}
        if isinstance(reply, Basic.GetOk):
            fields = {"message_count": reply.message_count}
        self._seen["reply"].append((reply.NAME, fields))
        match reply:
            case Confirm.SelectOk():
                state.last_publish = state.last_publish or 0
            case Tx.SelectOk():
                state.before_transaction = state.before_transaction or {}
            case Tx.CommitOk():
                state.before_transaction = {}
            case Tx.RollbackOk():
                state.unacked |= state.before_transaction
                state.before_transaction = {}
            case Basic.CancelOk():
                state.consumers.pop(reply.consumer_tag, None)

    def _received(self, connection, channel, method, properties, body):
        place = connection, channel
        state = self._channels.get(place)
        match method:
            case Connection.Close() | Connection.CloseOk():
                del self._wires[connection]
                for key in [key for key in self._channels if key[0] == connection]:
                    self._closed(key)
            case Channel.Close() | Channel.CloseOk():
                self._closed(place)
                if channel < ONLOOKER:
                    self._seen["closed", place].append(getattr(method, "reply_code", None))
            case Basic.Deliver():
                self._delivered(
                    place, method.consumer_tag, state.consumers[method.consumer_tag], method, properties, body
                )
            case Basic.GetOk():
                self._delivered(place, "get", self._step.method, method, properties, body)
            case Basic.Return():
                self._seen["told", place].append((vars(method), _comparable(properties), body))
            case Basic.Ack() | Basic.Nack():
                earlier = {tag for tag in state.unconfirmed if tag < method.delivery_tag and method.multiple}
                for tag in sorted({*earlier, method.delivery_tag}):
                    state.unconfirmed.discard(tag)
                    self._seen["told", place].append((method.NAME, tag))
            case Basic.Cancel():
                del state.consumers[method.consumer_tag]
                self._seen[method.consumer_tag].append(method.NAME)

    def _delivered(self, place, consumer, request, method, properties, body):
        state = self._channels[place]
        state.last_tag += 1
        assert method.delivery_tag == state.last_tag
        if not request.no_ack and properties.expiration == "0":
            self._expired.append((place, method.delivery_tag, request.queue))
        elif not request.no_ack:
            state.unacked[method.delivery_tag] = Cause(self._step_count, consumer, method.delivery_tag, request.queue)
        message = method.redelivered, method.exchange, method.routing_key, _comparable(properties), body
        self._messages[consumer, request.queue].append(message)

    def _requeued(self, causes):
        self._reordered.update(cause.queue for cause in causes if is_quorum(cause.queue))

    def _closed(self, place):
        state = self._channels.pop(place)
        self._requeued((state.unacked | (state.before_transaction or {})).values())


def _counts_in(reply):
    """RabbitMQ 3 counts whoever holds a quorum queue's messages as a consumer, even after a get or a cancel."""
    return reply.message_count, None if is_quorum(reply.queue) else reply.consumer_count


def _comparable(properties):
    headers = {
        name: value for name, value in (properties.headers or {}).items() if not name.startswith(VERSIONED_HEADERS)
    }
    for death in headers.get("x-death", ()):
        death["time"] = type(death["time"]).__name__
    return {name: value for name, value in (vars(properties) | {"headers": headers}).items() if value is not None}
