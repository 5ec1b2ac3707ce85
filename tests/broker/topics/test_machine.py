"""The topic log against a model that keeps a list for each session and tries every filter on every topic."""

import re
from dataclasses import dataclass, field
from random import Random

import pytest

from leveret.broker.message.topics import RETAIN, Envelope, matches
from leveret.broker.schema import topics_pb2 as pb
from leveret.broker.schema.queue_pb2 import Batch, Command, Evict
from leveret.broker.schema.settings_pb2 import Settings
from leveret.broker.topics import machine as machine_module
from leveret.broker.topics.machine import TopicMachine
from leveret.broker.topics.retained import Retained
from leveret.raft.entry import COMMAND, Entry
from leveret.raft.parts import pack
from tests.broker.queues.driver import NODE, Driver

LEVELS = (b"a", b"a", b"a!", b"b", b"", b"$s")


def some_topic(random):
    return b"/".join(random.choices(LEVELS, k=random.randint(1, 3))) or b"a"


def some_filter(random):
    levels = random.choices([*LEVELS, b"+", b"+"], k=random.randint(0, 3)) + [b"#"] * random.randint(0, 1)
    return b"/".join(levels) or b"#"


def fits(topic_filter, topic):
    pattern = re.escape(topic_filter).replace(b"\\+", b"[^/]*").replace(b"/\\#", b"(/.*)?").replace(b"\\#", b".*")
    return bool(re.fullmatch(pattern, topic)) and not (topic[:1] == b"$" and topic_filter[:1] in b"+#")


class TopicDriver(Driver):
    def __init__(self):
        super().__init__(TopicMachine, Settings(level=2))

    def send(self, parts=(), is_own=False, **fields):
        self.index += 1
        if not is_own:
            self._sequence += 1
            fields |= {"node": NODE, "session": 1, "sequence": self._sequence, "answered": self._sequence - 1}
        self._append(Entry(1, self.now_ms, COMMAND, pack([Batch(**fields).SerializeToString(), *parts])))
        while self.machine.deadline_ms <= self.now_ms:
            self.index += 1
            self._append(Entry(1, self.now_ms, COMMAND, pack([b""])))

    def command(self, connection=0, **kind):
        self.send(commands=[Command(), Command(topic=pb.TopicCommand(connection=connection, **kind))])

    def publish(self, topic, bodies, flags=1, **fields):
        self.send([part for body in bodies for part in (Envelope(topic, flags).encode(), b"", body)], **fields)

    def relocate(self, ids):
        blocks = self.machine.blocks
        parts = [part for id in ids for part in blocks.read(blocks[id], 0, blocks[id].length).parts]
        request = pb.Blocks(ids=ids, lengths=[blocks[id].length for id in ids])
        self.send(parts, is_own=True, commands=[Command(topic=pb.TopicCommand(relocate=request))])

    def waiting(self, client_id):
        """The bodies, by the numbers of their deliveries."""
        mailbox, blocks, found = self.machine.by_client[client_id].mailbox, self.machine.blocks, {}
        for run in map(mailbox.run, range(mailbox.run_count)):
            found |= enumerate(blocks.read(blocks[run.block], run.start, run.length).parts[2::3], run.first)
        return {
            number: body for number, body in found.items() if number >= mailbox.floor and number not in mailbox.settled
        }


@dataclass
class Session:
    connection: int = 0
    expiry_ms: int = 0
    left_ms: int = 0
    will: tuple | None = None  # Its topic, body and delay.
    filters: set = field(default_factory=set)
    waiting: list = field(default_factory=list)


class Model:
    def __init__(self):
        self.sessions, self.retained = {}, {}

    def publish(self, topic, body):
        for session in self.sessions.values():
            if any(fits(each, topic) for each in session.filters):
                session.waiting.append(body)

    def pass_time(self, now_ms, only=None):
        for client_id, session in list(self.sessions.items()):
            if not session.connection and only in (None, client_id):
                if session.will and now_ms >= session.left_ms + min(session.will[2], session.expiry_ms):
                    self.publish(*session.will[:2])
                    session.will = None
                if now_ms >= session.left_ms + session.expiry_ms:
                    del self.sessions[client_id]


def step(driver, model, random, serial):
    client_id, now_ms = b"%d" % random.randrange(4), driver.now_ms
    session, topic, body = model.sessions.get(client_id), some_topic(random), b"%d" % serial
    connection = session.connection if session else 0
    action = random.choice(["attach", "publish", "time", "upkeep"] + ["subscribe", "settle", "leave", "publish"] * 2)
    if action == "attach" or (action in ("subscribe", "settle", "leave") and not connection):
        is_clean, expiry, delay = random.random() < 0.2, random.choice((0, 3, 60)), random.choice((None, 0, 2))
        will = None if delay is None else pb.Will(envelope=Envelope(topic, 1).encode(), body=body, delay_seconds=delay)
        driver.command(serial, attach=pb.Attach(client_id=client_id, clean=is_clean, expiry_seconds=expiry, will=will))
        if session:
            session.left_ms, session.connection = now_ms if connection else session.left_ms, 0
            session.expiry_ms *= not is_clean
            model.pass_time(now_ms, only=client_id)
        session = model.sessions.setdefault(client_id, Session())
        session.connection, session.expiry_ms, session.will = (
            serial,
            1000 * expiry,
            will and (topic, body, 1000 * delay),
        )
    elif action == "publish":
        bodies, retains = [body, body + b"'", b""][: random.randint(1, 3)], random.random() < 0.4
        driver.publish(topic, bodies, 1 | RETAIN * retains)
        for each in bodies:
            model.publish(topic, each)
        if retains:
            model.retained[topic] = bodies[-1]
    elif action == "subscribe" and session.filters and random.random() < 0.3:
        gone = random.choice(sorted(session.filters))
        driver.command(connection, unsubscribe=pb.TopicFilters(filters=[pb.TopicFilter(filter=gone)]))
        session.filters.remove(gone)
    elif action == "subscribe":
        new = some_filter(random)
        driver.command(connection, subscribe=pb.TopicFilters(filters=[pb.TopicFilter(filter=new, options=1)]))
        session.filters.add(new)
        session.waiting += [kept for topic, kept in model.retained.items() if kept and fits(new, topic)]
    elif action == "settle" and (waiting := driver.waiting(client_id)):
        first = random.choice(list(waiting))
        driver.send(settles=[connection, 0, first, first + 2])
        for number in waiting.keys() & range(first, first + 3):
            session.waiting.remove(waiting[number])
    elif action == "leave" and random.random() < 0.1:
        driver.send(is_own=True, commands=[Command(evict=Evict(node=NODE, session=1))])
        for each in filter(lambda each: each.connection, model.sessions.values()):
            each.connection, each.left_ms = 0, now_ms
    elif action == "leave":
        keeps_will = random.random() < 0.5
        driver.command(connection, detach=pb.Detach(keeps_will=keeps_will))
        session.connection, session.left_ms, session.will = 0, now_ms, session.will if keeps_will else None
    elif action == "time":
        driver.now_ms += 1100
        driver.send(is_own=True)
    elif action == "upkeep":
        driver.relocate([id for id in driver.machine.blocks.ids() if random.random() < 0.5])
        driver.restore()
    model.pass_time(driver.now_ms)


def assert_nothing_is_left(driver):
    for client_id in list(driver.machine.by_client):
        driver.command(end_session=client_id)
    for topic, _, _ in driver.machine.retained.search(b"", b"", 1 << 30)[0]:
        driver.publish(topic, [b""], RETAIN)
    driver.command(wills_sent=pb.Blocks(ids=list(driver.machine.due_wills)))
    assert (driver.log, driver.machine.pinned_bytes, driver.machine.blocks.live_bytes) == ({}, 0, 0)


@pytest.mark.parametrize("seed", range(12))
def test_it_does_what_the_model_does(seed, monkeypatch):
    random, driver, model, most = Random(seed), TopicDriver(), Model(), 0
    if seed % 2:
        monkeypatch.setattr(machine_module, "SCAN_STEPS_MAX", 2)
        monkeypatch.setattr(machine_module, "DUE_SESSIONS_MAX", 1)
    for serial in range(1, 250):
        step(driver, model, random, serial)
        found = {client_id: sorted(driver.waiting(client_id).values()) for client_id in driver.machine.by_client}
        assert found == {client_id: sorted(session.waiting) for client_id, session in model.sessions.items()}
        most = max(most, *map(len, found.values()), 0)
    assert most > 3
    assert_nothing_is_left(driver)


def test_a_search_finds_what_trying_every_topic_finds_and_skips_the_rest():
    random, retained = Random(1), Retained(pb.TopicsState())
    topics = {some_topic(random) for _ in range(200)}
    for topic in topics:
        retained.put(topic, 1, 0)
    for topic_filter in (some_filter(random) for _ in range(300)):
        expected = {topic for topic in topics if fits(topic_filter, topic)}
        assert {topic for topic, _, _ in retained.search(topic_filter, b"", 1000)[0]} == expected
        assert {topic for topic in topics if matches(topic_filter, topic)} == expected
    for device in range(5000):
        retained.put(b"site%d/%d/state" % (device % 2, device), 1, 0)
    assert retained.search(b"+/4321/state", b"", 50)[:2] == ([(b"site1/4321/state", 1, 0)], b"")


def join(driver, connection, client_id, topic_filter):
    driver.command(connection, attach=pb.Attach(client_id=client_id, expiry_seconds=600))
    driver.command(connection, subscribe=pb.TopicFilters(filters=[pb.TopicFilter(filter=topic_filter, options=2)]))


@pytest.mark.parametrize("seed", range(5))
def test_a_shared_subscription_keeps_each_message_once_and_with_a_member_that_is_there(seed):
    random, driver, open_bodies, connections = Random(seed), TopicDriver(), set(), {}
    join(driver, 1, b"0", b"$share/g/t")
    connections[b"0"] = 1
    for serial in range(2, 150):
        client_id, action = b"%d" % random.randrange(3), random.randrange(4)
        if action == 0:
            bodies = [b"%d.%d" % (serial, n) for n in range(random.randint(1, 5))]
            driver.publish(b"t", bodies)
            open_bodies.update(bodies)
        elif client_id not in connections:
            join(driver, connections.setdefault(client_id, serial), client_id, b"$share/g/t")
        elif action == 1 and (waiting := driver.waiting(client_id)):
            number = random.choice(list(waiting))
            driver.send(settles=[connections[client_id], 0, number, number])
            open_bodies.remove(waiting[number])
        else:
            driver.command(connections.pop(client_id), detach=pb.Detach())
            driver.restore()
        holders = connections or driver.machine.by_client
        assert sorted(body for each in holders for body in driver.waiting(each).values()) == sorted(open_bodies)
    assert_nothing_is_left(driver)


def test_what_has_expired_is_let_go_though_nobody_asks_for_it():
    driver = TopicDriver()
    join(driver, 1, b"absent", b"t")
    driver.command(1, detach=pb.Detach())
    for n in range(5):
        driver.publish(b"t", [b"%d" % n], 1 | RETAIN, ttls_ms=[1000])
        driver.now_ms += 2000
    assert (list(driver.waiting(b"absent").values()), driver.machine.retained.count) == ([b"4"], 1)
    driver.now_ms += machine_module.SWEEP_MS
    driver.send(is_own=True)
    assert driver.machine.retained.count == 0
