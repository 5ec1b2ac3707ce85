"""Random sequences of client operations, kept to those whose outcome RabbitMQ 3, RabbitMQ 4 and Leveret all promise."""

import random
from dataclasses import dataclass

from pika import BasicProperties
from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

CONNECTIONS = 3
EXCHANGE_TYPES = ["direct", "fanout", "topic", "headers"]
KEYS = ["a", "b", "a.b", "a.b.c", "", "a..b", "b.a"]
PATTERNS = [*KEYS[:4], "", "#", "*", "a.*", "a.#", "#.b", "*.*.*", "#.b.#", "a.*.b"]
HEADERS = [("colour", "red"), ("colour", "blue"), ("size", 1), ("size", 2), ("size", None), ("x-tag", "t")]
BAD_QUEUE_ARGUMENTS = [
    {"x-message-ttl": -1},
    {"x-message-ttl": "1"},
    {"x-expires": 0},
    {"x-max-length": -1},
    {"x-max-length-bytes": "many"},
    {"x-overflow": "spill"},
    {"x-max-priority": 256},
    {"x-dead-letter-exchange": True},
    {"x-single-active-consumer": "yes"},
    {"x-max-age": "1h"},
]


@dataclass(frozen=True)
class Step:
    """The delivery tag of an ack, nack or reject is only a choice among the open ones. A negative one is not open."""

    connection: int
    channel: int
    method: object
    properties: BasicProperties | None = None
    body: bytes = b""

    def __str__(self):
        fields = vars(self.method) | (vars(self.properties) if self.properties else {}) | {"body": self.body}
        given = " ".join(f"{name}={value!r}" for name, value in fields.items() if value or name == "routing_key")
        return f"{self.connection}/{self.channel} {self.method.NAME} {given}"


def is_quorum(queue):
    return queue.endswith("quorum")


class Script:
    """Every name starts with `prefix`, which changes nothing else.

    Each queue has a dead-letter exchange and a queue behind it of its own, as the order of messages that reach a
    queue by two ways at once is nobody's promise.
    """

    def __init__(self, seed, prefix, length=150):
        self._random = random.Random(seed)
        self._has_quorum = self._chance(0.3)
        self._sloppiness = self._pick(0.1, 0.1, 0.3, 1)  # Errors close channels, which keeps a script shallow.
        self._places = [(connection, channel) for connection in range(CONNECTIONS) for channel in (1, 2)]
        self._places = self._random.sample(self._places, self._pick(1, 2, 3, 6))
        self._sources = [f"{prefix}q{n}" + "-quorum" * (self._has_quorum and n < 2) for n in range(self._pick(1, 2, 3))]
        self._types = {f"{prefix}x{n}": self._pick(*EXCHANGE_TYPES) for n in range(3)}
        self._routers = list(self._types)
        self._hasher, self._missing = f"{prefix}hash", f"{prefix}missing"
        self._tags = []
        self.may_refuse = False
        self._declarations = {name: self._new_exchange(name) for name in self._routers}
        self._declarations[self._hasher] = Exchange.Declare(0, self._hasher, "x-consistent-hash")
        dead_ends = [method for name in self._sources for method in self._add_queue(name)]
        self.queues = [name for name, each in self._declarations.items() if isinstance(each, Queue.Declare)]
        self.exchanges = [each.exchange for each in self._declarations.values() if isinstance(each, Exchange.Declare)]
        opening = [*self._declarations.values(), *dead_ends, *(self._bind() for _ in range(5))]
        self.steps = [Step(*self._places[0], method) for method in opening]
        for place in self._places:
            mode = self._pick([], [Confirm.Select()], [Confirm.Select()], [Tx.Select()])
            self.steps += [Step(*place, method) for method in [*mode, Basic.Qos(0, self._pick(0, 1, 2))]]
        # Each script favours some operations over others, which reaches states that an even mix never would.
        weights = {build: weight * self._pick(0.2, 1, 1, 3) for build, weight in self._operations().items()}
        weights[self._publish] = 30
        for build in self._random.choices(list(weights), list(weights.values()), k=length):
            built = build()
            self.steps.append(Step(*self._pick(*self._places), *(built if isinstance(built, tuple) else [built])))

    def _operations(self):
        chance, pick, queue = self._chance, self._pick, self._queue
        return {
            self._declare_queue: 1 + 6 * self._sloppiness,
            self._declare_exchange: 3 * self._sloppiness,
            self._bind: 5,
            self._unbind: 2,
            self._consume: 5,
            self._settle: 25,
            self._transact: 8,
            lambda: Basic.Get(0, queue(), no_ack=chance(0.2)): 8,
            lambda: Basic.Qos(0, pick(0, 1, 1, 2, 3)): 4,
            lambda: Basic.Cancel(pick("unknown", *self._tags[-3:])): 3,
            lambda: Basic.Recover(requeue=True): 1,
            lambda: Confirm.Select(): 0.5 * self._sloppiness,
            lambda: Queue.Purge(0, queue()): 1,
            self._delete_queue: 2 * self._sloppiness,
            lambda: Exchange.Delete(0, self._exchange(), if_unused=chance(0.6)): self._sloppiness,
            lambda: Channel.Close(200, "", 0, 0): 1.5,
            lambda: Connection.Close(200, "", 0, 0): 0.7,
        }

    def _chance(self, probability):
        return self._random.random() < probability

    def _slips(self, probability):
        return self._chance(probability * self._sloppiness)

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _some(self, choices):
        return self._random.sample(choices, self._pick(0, 1, 1, 2))

    def _queue(self):
        return self._missing if self._slips(0.03) else self._pick(*self._sources, *self.queues)

    def _exchange(self):
        return self._pick(self._missing, "", "amq.topic") if self._slips(0.08) else self._pick(*self._routers)

    # Topology

    def _new_exchange(self, name):
        alternate = {"alternate-exchange": self._pick(*self._routers, self._missing)} if self._chance(0.3) else {}
        flags = {"durable": self._chance(0.5), "auto_delete": self._slips(0.3), "internal": self._slips(0.2)}
        return Exchange.Declare(0, name, self._types[name], arguments=alternate, **flags)

    def _add_queue(self, name):
        """Returns the binding for its dead letters, if it has any."""
        arguments, flags, bindings = {}, {"durable": True}, []
        if is_quorum(name):
            arguments["x-queue-type"] = "quorum"
        else:
            flags = {"durable": self._chance(0.7), "exclusive": self._slips(0.2), "auto_delete": self._slips(0.3)}
            options = [("x-queue-type", "classic"), ("x-max-priority", 3), ("x-single-active-consumer", True)]
            arguments |= {key: value for key, value in options if self._chance(0.25)}
        if self._chance(0.45):
            arguments |= self._pick({"x-max-length": 1}, {"x-max-length": 3}, {"x-max-length-bytes": 20})
            if is_quorum(name):  # Versions differ on its bytes, and its refusals are inexact.
                arguments = {"x-queue-type": "quorum", "x-max-length": 3}
            else:
                arguments["x-overflow"] = self._pick("drop-head", "reject-publish", "reject-publish-dlx")
                self.may_refuse |= arguments["x-overflow"] != "drop-head"
        if self._chance(0.6):
            dead = arguments["x-dead-letter-exchange"] = f"{name}.dead"
            if self._chance(0.4):
                arguments["x-dead-letter-routing-key"] = "late"
            self._declarations[f"{dead} exchange"] = Exchange.Declare(0, dead, "fanout")
            self._declarations[dead] = Queue.Declare(0, dead, durable=True)
            bindings.append(Queue.Bind(0, dead, dead, ""))
        self._declarations[name] = Queue.Declare(0, name, arguments=arguments, **flags)
        return bindings

    def _declare_queue(self):
        name = self._pick(*self._sources)
        fields = dict(vars(self._declarations[name]))
        match self._random.randrange(12):
            case 0:
                fields["passive"] = True
            case 1:
                flag = self._pick("durable", "exclusive", "auto_delete")
                fields[flag] = not fields[flag]
            case 2:
                fields["arguments"] = fields["arguments"] | self._pick({"x-message-ttl": 10**7}, {"x-unknown": 1})
            case 3 | 4:
                fields |= {"queue": self._missing, "arguments": self._pick(*BAD_QUEUE_ARGUMENTS)}
            case 5:
                fields["queue"] = "amq.mine"
        return Queue.Declare(**fields)

    def _declare_exchange(self):
        name = self._pick(*self._routers)
        fields = dict(vars(self._declarations[name] if self._chance(0.7) else self._new_exchange(name)))
        if self._chance(0.4):
            fields |= self._pick(
                {"passive": True},
                {"type": self._pick(*EXCHANGE_TYPES)},
                {"exchange": self._pick("", "amq.mine", "amq.direct")},
                {"exchange": self._missing, "arguments": {"alternate-exchange": 1}},
            )
        return Exchange.Declare(**fields)

    def _delete_queue(self):
        name = self._queue()
        if_unused, if_empty = (self._chance(0.6) and not is_quorum(name) for _ in range(2))
        return Queue.Delete(0, name, if_unused, if_empty)

    def _bind(self):
        if self._chance(0.08):  # One destination only: where a key hashes to is each broker's own affair.
            return Queue.Bind(0, self._sources[0], self._hasher, self._pick("1", "1", "1", "heavy"))
        source, arguments = self._exchange(), {}
        if self._types.get(source) == "headers" or self._chance(0.1):
            arguments = dict(self._some(HEADERS))
            if self._chance(0.7):
                arguments["x-match"] = self._pick(*["all", "any", "all-with-x", "any-with-x"] * 3, "most", 1)
        key = self._pick(*(PATTERNS if self._types.get(source, "topic") == "topic" else KEYS[:3]))
        if self._chance(0.25):
            return Exchange.Bind(0, self._pick(*self._routers, self._missing), source, key, arguments=arguments)
        queue = self._missing if self._slips(0.03) else self._pick(*self._sources)
        return Queue.Bind(0, queue, source, key, arguments=arguments)

    def _unbind(self):
        earlier = [step.method for step in self.steps if isinstance(step.method, Queue.Bind | Exchange.Bind)]
        bind = self._pick(*earlier, self._bind())
        if isinstance(bind, Exchange.Bind):
            return Exchange.Unbind(**vars(bind))
        return Queue.Unbind(0, bind.queue, bind.exchange, bind.routing_key, bind.arguments)

    # Messages

    def _publish(self):
        exchange = self._pick("", "", "", self._exchange(), self._exchange(), self._exchange(), self._hasher)
        keys = KEYS + KEYS[:3] if exchange else [*self._sources * 5, self._missing]
        headers = dict(self._some(HEADERS))
        for name in ("CC", "BCC"):
            if self._chance(0.12):
                headers[name] = self._some(keys) if not self._slips(0.05) else "not a list"
        properties = BasicProperties(headers=headers or None, delivery_mode=self._pick(None, 1, 2))
        if not self._has_quorum:  # RabbitMQ 3 gives a quorum queue no priorities, and expires its messages by a timer.
            properties.priority = self._pick(None, None, 0, 1, 3, 9)
            properties.expiration = self._pick(*[None] * 8, "0", "0", "9999999")
        if self._slips(0.06) and "not a list" not in headers.values():  # Versions check these in different orders.
            setattr(properties, *self._pick(("user_id", "guest"), ("user_id", "other"), ("expiration", "soon")))
        body = b"%d" % len(self.steps) + b"." * self._pick(0, 0, 3, 9)
        return Basic.Publish(0, exchange, self._pick(*keys), mandatory=self._chance(0.4)), properties, body

    def _consume(self):
        queue = self._queue()
        self._tags.append(f"c{len(self.steps)}")
        # No two consumers have one priority, as the order within a round robin is not promised.
        priority = {"x-priority": self._pick(-1, 1) * len(self.steps)}
        # RabbitMQ's quorum queues ignore the one, and hold a consumer with the other to its channel's prefetch.
        exclusive, no_ack = (self._chance(0.15) and not is_quorum(queue) for _ in range(2))
        return Basic.Consume(0, queue, self._tags[-1], False, no_ack, exclusive, False, priority)

    def _settle(self):
        choice, multiple, requeue = (
            -1 if self._slips(0.05) else self._random.randrange(24),
            self._chance(0.3),
            self._chance(0.5),
        )
        return self._pick(
            Basic.Ack(choice, multiple), Basic.Nack(choice, multiple, requeue), Basic.Reject(choice, requeue)
        )

    def _transact(self):
        return Tx.Select() if self._slips(0.2) else self._pick(Tx.Commit(), Tx.Commit(), Tx.Rollback())
