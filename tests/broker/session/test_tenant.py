"""Three nodes' shares of one vhost's limits, with time and the rounds between them played by the test."""

import random

import pytest

from leveret.broker.session.tenant import Tenant

STEP_SECONDS = 0.01


def nodes_with(limits):
    tenants = [Tenant() for _ in range(3)]
    for tenant in tenants:
        tenant.configure(limits, 3, 0.0)
    return tenants


def hold_round(tenant, tenants, now, held=0):
    if (allowance := tenant.fair_allowance()) is not None:
        for each in tenants:
            each.trim(allowance)
    others = [each.report(0, now) for each in tenants if each is not tenant]
    tenant.take_shares(tenant.report(held, now), others, tenant.spent_bytes, now)


@pytest.mark.parametrize(
    ("limit", "offered", "fair"),
    [
        (900, (9000, 0, 0), (900, 0, 0)),
        (900, (9000, 5000, 2000), (300, 300, 300)),
        (900, (9000, 9000, 100), (400, 400, 100)),
        (900, (800, 800, 0), (450, 450, 0)),
        (900, (600, 200, 50), (600, 200, 50)),
        (1, (100, 100, 100), (1 / 3, 1 / 3, 1 / 3)),
        (2, (100, 0, 0), (2, 0, 0)),
    ],
)
def test_nodes_share_the_rate_by_demand(limit, offered, fair):
    tenants, seconds = nodes_with({"max-publish-rate": limit}), 60
    sent = [0] * 3
    for step in range(int(seconds / STEP_SECONDS)):
        now = step * STEP_SECONDS
        for place, tenant in enumerate(tenants):
            if step % 25 == place:
                hold_round(tenant, tenants, now)
            if (waiting := int(offered[place] * now) - sent[place]) and not tenant.delay(now):
                count = tenant.how_many(waiting, 100)
                assert tenant.spend(count, 100 * count)
                sent[place] += count
    assert [count / seconds for count in sent] == pytest.approx(fair, rel=0.06)


@pytest.mark.parametrize("seed", range(30))
def test_a_vhost_fills_to_its_limit_and_little_further(seed):
    rng, limit, size = random.Random(seed), 1_000_000, 1000
    tenants, held, flying = nodes_with({"max-bytes": limit}), 0, []
    eagerness = [rng.choice([1, 10, 100]) for _ in tenants]
    while not all(tenant.refused for tenant in tenants):
        [tenant] = rng.choices(tenants, eagerness)
        if flying and rng.random() < 0.5:
            sender, weight = flying.pop(0)
            held += weight
            sender.in_flight_bytes -= weight
        elif tenant.needs_allowance:
            hold_round(tenant, tenants, 0.0, held)
        else:
            count = tenant.how_many(rng.randrange(1, 500), size)
            if tenant.spend(count, count * size):
                tenant.in_flight_bytes += count * size
                flying.append((tenant, count * size))
            else:
                assert held >= limit
    assert held + sum(weight for _, weight in flying) <= limit + 3 * size
