import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from leveret.broker.catalog import changes
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.catalog.keys import ARGUMENTS, POLICY_KEYS
from leveret.broker.catalog.model import Owner
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.routing.exchange import EXCHANGE_TYPES
from leveret.broker.schema import catalog_pb2 as pb
from leveret.raft.entry import COMMAND, MEMBERSHIP, Entry
from leveret.raft.levels import UnsupportedError
from tests.broker.catalog.driver import Driver, Recorder


def test_only_the_next_proposal_of_the_present_process_applies(driver):
    def propose(node, token, sequence):
        return driver.append(changes.proposal(node, token, sequence, changes.declare_queue("/", f"q{driver.index}")))

    assert [propose("n1", 1, 2), propose("n1", 2, 1), propose("stranger", 1, 1)] == [None] * 3
    assert [propose("n1", 1, 1), propose("n1", 1, 1), propose("n1", 1, 2)] == [True, None, True]
    assert driver.register("n1", 1, 101) is False
    assert propose("n1", 1, 3) is True
    assert driver.register("n1", 2, 101) is True
    assert driver.catalog.nodes["n1"].boot == driver.index
    assert isinstance(driver.register("n1", 1, 101), BrokerError)  # The dead process's registration, arriving late.
    assert [propose("n1", 1, 4), propose("n1", 2, 1)] == [None, True]


def test_rafts_own_entries_and_nonsense_are_harmless(driver):
    before = driver.catalog.snapshot()
    driver.catalog.apply(9, Entry(1, 0, MEMBERSHIP, changes.proposal("n1", 1, 1, changes.put_vhost("v"))))
    assert driver.append(b"\xff\xff") is None
    assert driver.catalog.snapshot() == before
    assert driver.refusal(pb.Change()).startswith("406")


@pytest.fixture
def held_by_n1(driver):
    driver.queue("exclusive", exclusive=True, connection=Owner("n1", driver.catalog.nodes["n1"].boot, 1))
    driver.queue("transient", durable=False, node="n1")
    driver.queue("durable", {"x-queue-type": "classic"}, node="n1")
    driver.queue("elsewhere", durable=False, node="n2")
    driver.heard.take()
    return driver


def test_a_restart_drops_what_the_node_held_in_memory(held_by_n1):
    held_by_n1.register("n1", 2, 101)
    assert held_by_n1.heard.take() == ["nodes", "deleted exclusive", "deleted transient"]


def test_a_dead_node_loses_that_boots_exclusive_queues_and_then_the_shared_transient_ones(held_by_n1):
    boot = held_by_n1.catalog.nodes["n1"].boot
    assert not held_by_n1.do(changes.drop_transient("n1", boot - 1))
    assert held_by_n1.do(changes.drop_transient("n1", boot))
    assert held_by_n1.heard.take() == ["deleted exclusive"]
    assert not held_by_n1.do(changes.drop_transient("n1", boot - 1, shared_too=True))
    assert held_by_n1.do(changes.drop_transient("n1", boot, shared_too=True))
    assert held_by_n1.heard.take() == ["deleted transient"]


def test_a_removed_node_returns_only_with_a_new_directory(held_by_n1):
    held_by_n1.do(changes.remove_node("n1"))
    assert list(held_by_n1.vhost.queues) == ["durable", "elsewhere"]
    assert "was removed" in held_by_n1.register("n1", 2, 101).detail
    assert held_by_n1.register("n1", 2, 555) is True
    assert "the only node" in Driver(nodes=1).refusal(changes.remove_node("n0"))


def test_the_seed_does_not_bring_back_what_was_deleted(driver):
    assert driver.catalog.users["admin"].tags == ("administrator",)
    driver.do(changes.delete_user("admin"))
    driver.catalog.restore(driver.catalog.snapshot())
    assert not driver.do(changes.seed("admin", ""))
    assert not driver.vhost.permissions


def test_deleting_a_vhost_takes_its_queues_unless_it_is_protected(driver):
    driver.queue()
    driver.do(changes.put_vhost("/", protected=True))
    driver.do(changes.put_vhost("/", description="main"))
    assert "protected" in driver.refusal(changes.delete_vhost("/"))
    driver.do(changes.put_vhost("/", protected=False))
    driver.do(changes.delete_vhost("/"))
    assert driver.heard.take()[-2:] == ["deleted q", "access"]
    assert not driver.catalog.queues_by_id


def test_parameters(driver):
    driver.do(changes.set_cluster_name("teashop"))
    driver.do(changes.put_parameter("/", "shovel", "s", {"b": 1, "a": [2]}))
    assert (driver.catalog.cluster_name, driver.vhost.parameters) == ("teashop", {("shovel", "s"): '{"a":[2],"b":1}'})
    assert "printable" in driver.refusal(changes.put_global_parameter("cluster_name", 5))
    assert "component" in driver.refusal(changes.put_parameter("/", "vhost-limits", "limits", {}))
    for depth in (100, 100_000):
        nested = pb.GlobalParameter(name="deep", value_json="[" * depth + "]" * depth)
        assert driver.refusal(pb.Change(put_global_parameter=nested)).startswith("406 the value is")


SHOP = [
    changes.bind("shop", "orders", "new", "order.#"),
    changes.declare_queue("shop", "new", arguments={"x-queue-type": "classic"}),
    changes.declare_queue("shop", "amq.gen-left-over"),
    changes.declare_queue("/", "q", arguments={"x-max-length": 1}),
    changes.declare_exchange("shop", "orders", "topic"),
    changes.put_policy("shop", "ha", "", {"ha-mode": "all"}),
    changes.put_policy("/", "ttl", "", {"message-ttl": 1}),
    changes.put_permission("shop", "zoë", "", "", ".*"),
    changes.put_topic_permission("/", "zoë", "amq.topic", "", ""),
    changes.set_vhost_limits("/", {"max-queues": 5}),
    changes.put_parameter("/", "shovel", "s", 1),
    changes.put_vhost("shop"),
    changes.put_user("zoë", tags=["monitoring"]),
    changes.set_user_limits("admin", {"max-channels": 5}),
]


def test_an_import_takes_any_order_and_leaves_what_exists(driver):
    existing = driver.queue()
    assert driver.do(changes.import_all(SHOP))
    shop = driver.catalog.vhosts["shop"]
    assert driver.heard.take() == ["created q", "created new", "changed q", "access"]
    assert (existing.arguments, len(shop.queues["new"].founders)) == ({}, 3)
    assert list(shop.router.route("orders", ["order.paid"], b"\0\0")) == ["new"]
    assert not driver.do(changes.import_all(SHOP))
    assert driver.do(changes.import_all([*SHOP, changes.bind("shop", "orders", "new", "more")]))


@pytest.mark.parametrize(
    ("bad", "refusal"),
    [
        (changes.bind("shop", "orders", "gone"), "404 cannot import the binding from 'orders' to 'gone': no queue"),
        (changes.put_permission("shop", "nobody", "", "", ""), "404 cannot import permission 'nobody': no user"),
        (changes.set_vhost_limits("shop", {"max-fun": 1}), "406 cannot import vhost limits 'shop': unknown limit"),
        (changes.delete_vhost("/"), "406 an import cannot hold"),
    ],
)
def test_a_failed_import_changes_nothing(driver, bad, refusal):
    driver.queue()
    assert driver.refusal(changes.import_all([*SHOP, bad])).startswith(refusal)


def test_restore_reports_the_differences_and_keeps_the_objects(driver):
    gone = driver.queue("gone")
    for name in ("kept", "tuned"):
        driver.queue(name)
    heard = Recorder()
    behind = Catalog(heard)
    behind.restore(driver.catalog.snapshot())
    vhost, router, tuned = behind.vhosts["/"], behind.vhosts["/"].router, behind.vhosts["/"].queues["tuned"]
    heard.take()

    driver.do(changes.delete_queue(gone.id))
    for name in ("z", "gone"):
        driver.queue(name)
    driver.policy({"max-length": 1}, pattern="tuned")
    behind.restore(driver.catalog.snapshot())
    assert heard.take() == ["deleted gone", "created z", "created gone", "changed tuned"]
    assert (behind.vhosts["/"], vhost.router, vhost.queues["tuned"]) == (vhost, router, tuned)
    assert (tuned.settings.max_length, tuned.founding_settings.HasField("max_length")) == (1, False)

    driver.do(changes.put_permission("/", "admin", "", "", ""))
    driver.do(changes.set_draining("n2", True))
    behind.restore(driver.catalog.snapshot())
    assert heard.take() == ["nodes", "access"]


VALUES = [0, 1, 2, 5, -1, 2**63 - 1, 1.5, True, None, "", "a", "1h", "all", "exactly", "reject-publish", ["a"], {}]


def random_change(rng, catalog, importable=False):
    pick = rng.choice
    vhost, name, other, flag = pick("///v"), pick("abcd"), pick("abcd"), rng.random() < 0.3
    node = pick(list(catalog.nodes.values()))
    owner = Owner(node.name, node.boot, 1)
    queue_id = pick([*catalog.queues_by_id, 1])
    arguments = {pick(sorted(ARGUMENTS)): pick(VALUES) for _ in range(rng.randrange(2))}
    arguments |= pick([{}, {"x-queue-type": pick(["classic", "quorum", "stream"])}])
    definition = {pick(sorted(POLICY_KEYS)): pick(VALUES[:4] + VALUES)}
    binding = vhost, name, other, pick(["1", "2", "#"]), pick([{}, {"h": 1}])
    exchange = {"x-delayed-type": "topic", "alternate-exchange": other}
    puts = [
        changes.declare_queue(vhost, name, durable=not flag, arguments=arguments, node=node.name, down=["n1"]),
        changes.declare_queue(vhost, name, exclusive=flag, connection=owner),
        changes.declare_exchange(vhost, name, pick(EXCHANGE_TYPES), auto_delete=flag, arguments=exchange),
        changes.bind(*binding, to_exchange=flag),
        changes.bind(*binding),
        changes.put_policy(vhost, name, pick(["", other, "^(?!a)"]), definition, operator=flag),
        changes.put_vhost(vhost, tags=[name], default_queue_type=pick([None, "", "quorum"])),
        changes.put_user(name, tags=[other]),
        changes.set_user_limits(name, {"max-channels": pick([-1, 1]), "max-connections": 2}),
        changes.set_vhost_limits(vhost, {"max-queues": pick([-1, 4]), "max-connections": 2}),
        changes.put_permission(vhost, name, other, "", "."),
        changes.put_topic_permission(vhost, name, other, "{username}", ""),
        changes.put_parameter(vhost, "shovel", name, definition, pick([None, True, False])),
        changes.put_global_parameter(name, definition),
    ]
    if importable or rng.random() < 0.7:
        return pick(puts)
    if rng.random() < 0.1:
        return changes.import_all(random_change(rng, catalog, importable=True) for _ in range(3))
    return pick(
        [
            changes.amend_queue(queue_id, type=pick([None, "quorum"]), replicas=pick([None, 0, 5])),
            changes.amend_queue(queue_id, arguments=arguments),
            changes.delete_queue(queue_id),
            changes.delete_exchange(vhost, name),
            changes.unbind(*binding, to_exchange=flag),
            changes.delete_policy(vhost, name, operator=flag),
            changes.delete_user(name),
            changes.delete_permission(vhost, name),
            changes.delete_topic_permission(vhost, name),
            changes.delete_parameter(vhost, "shovel", name),
            changes.delete_global_parameter(name),
            changes.delete_vhost("v"),
            changes.set_draining(node.name, flag),
            changes.drop_transient(node.name, node.boot),
            changes.remove_node(node.name),
        ]
    )


def random_proposal(rng, catalog):
    if rng.random() < 0.03:
        return changes.proposal(
            f"n{rng.randrange(4)}", rng.getrandbits(64), 0, changes.register("", rng.randrange(999))
        )
    node = rng.choice(list(catalog.nodes.values()))
    return changes.proposal(node.name, node.token, node.sequence + 1, random_change(rng, catalog))


def derived(catalog):
    """What a snapshot leaves out, to be worked out again."""
    queues = [(each.settings, each.sources, each.effective_definition) for each in catalog.queues_by_id.values()]
    routers = [vhost.router for vhost in catalog.vhosts.values()]
    return queues, [sorted(router.route(name, ["1"], b"\0\0")) for router in routers for name in router.exchanges]


@pytest.mark.parametrize("seed", range(5))
def test_a_replica_that_restores_now_and_then_agrees_with_one_that_never_does(seed):
    rng, driver, replica = random.Random(seed), Driver(), Catalog(Recorder())
    replica.restore(driver.catalog.snapshot())
    for step in range(400):
        data, before = random_proposal(rng, driver.catalog), driver.contents()
        outcome = driver.append(data)
        if isinstance(outcome, BrokerError):
            assert outcome.kind != ErrorKind.INTERNAL_ERROR
        assert (driver.contents() != before) == (outcome is True)
        replica.apply(driver.index, Entry(1, 0, COMMAND, data))
        assert replica.snapshot() == driver.catalog.snapshot()
        if step % 10 == 0:
            replica.restore(replica.snapshot())
            assert derived(replica) == derived(driver.catalog)


def test_damaged_proposals_are_refused_or_taken_for_a_newer_release():
    rng, driver = random.Random(0), Driver()
    for _ in range(1500):
        data = bytearray(random_proposal(rng, driver.catalog))
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        with suppress(UnsupportedError):
            outcome = driver.append(bytes(data))
            assert not isinstance(outcome, BrokerError) or outcome.kind != ErrorKind.INTERNAL_ERROR
    restored = Catalog(Recorder())
    restored.restore(driver.catalog.snapshot())
    assert restored.snapshot() == driver.catalog.snapshot()


def play(steps):
    rng, driver = random.Random(0), Driver()
    for _ in range(steps):
        driver.append(random_proposal(rng, driver.catalog))
    return repr((driver.catalog.snapshot(), driver.heard.events))


def test_another_process_with_another_hash_seed_agrees():
    program = "from tests.broker.catalog.test_catalog import play; print(ascii(play(400)))"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=Path(__file__).parents[3])
    assert output.decode().strip() == ascii(play(400))
