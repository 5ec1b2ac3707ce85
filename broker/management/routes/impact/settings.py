"""Whatever changes the settings of queues that hold messages: policies, and changing a queue in place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from leveret.broker.catalog import keys
from leveret.broker.catalog.admission import objections
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.policies import EXCHANGE, Policy
from leveret.broker.catalog.refusals import invalid, missing, resource
from leveret.broker.catalog.settings import policies_for, resolve
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import Census
from leveret.broker.management.encoding import encode
from leveret.broker.management.pacing import filtered, mapped, slices
from leveret.broker.management.records import PolicyRecord
from leveret.broker.management.routes.contents import Amendment
from leveret.broker.management.routes.impact.effects import (
    Effect,
    Kind,
    about,
    answer,
    census_of,
    held,
    impact_of,
    messages,
    plural,
)
from leveret.broker.management.routes.policies import OPERATOR_POLICY, POLICY
from leveret.broker.management.routes.queues import QUEUE
from leveret.broker.management.table import Routes
from leveret.broker.routing.exchange import Exchange
from leveret.broker.schema.settings_pb2 import Settings

Revision = tuple[Queue, Queue]  # A queue as it is, and as it would be.
Finding = tuple[Kind, str, str]  # The last is what to say of the one queue.

_UNLIMITED: Final = float("inf")

routes = Routes()


def _revised(queue: Queue, vhost: VHost, **changes: object) -> Revision:
    copy = replace(queue, **changes)  # type: ignore[arg-type]
    resolve(copy, *policies_for(copy, vhost))
    return queue, copy


def _lowered(revision: Revision, key: str) -> float:
    """The new limit, if it is tighter than the present one."""
    before, after = (queue.values.get(key, _UNLIMITED) for queue in revision)
    return float(after) if after < before else _UNLIMITED


def _discarded(census: Census, revision: Revision) -> Iterator[str]:
    """How many messages each tighter limit would take at once."""
    before, after = revision
    figures = census.figures(before)
    dropping_was, dropping = (queue.settings.overflow == Settings.DROP_HEAD for queue in revision)
    most, most_bytes = (
        _UNLIMITED if not dropping else _lowered(revision, key) if dropping_was else after.values.get(key, _UNLIMITED)
        for key in ("max-length", "max-length-bytes")
    )
    age_ms = min(_lowered(revision, "message-ttl"), _lowered(revision, "max-age"))
    if figures.leader is None and min(most, most_bytes, age_ms) < _UNLIMITED:
        yield messages(None)
    if figures.ready > most:
        yield f"{figures.ready - int(most):,} of {messages(figures.ready)}, by length"
    if figures.ready_bytes > most_bytes:
        yield f"{figures.ready_bytes - int(most_bytes):,} of {figures.ready_bytes:,} bytes"
    if figures.ready and age_ms < _UNLIMITED:
        due = "now" if census.now_ms - (figures.oldest_ms or 0) >= age_ms else f"within {age_ms / 1000:,g} s"
        yield f"up to {messages(figures.ready)}, by age, beginning {due}"


def _findings(census: Census, vhost: VHost, revision: Revision) -> Iterator[Finding]:
    before, after = revision
    exchange, key = after.values.get("dead-letter-exchange"), after.values.get("dead-letter-routing-key")
    has_outlet = exchange in vhost.router.exchanges and (exchange != "" or key in vhost.queues)
    for amount in _discarded(census, revision):
        yield (
            ("risk", "Dead-letters waiting messages:", amount) if has_outlet else ("loss", "Destroys messages:", amount)
        )
    if _lowered(revision, "expires") < _UNLIMITED and not census.consumers(before):
        detail = f"{messages(held(census, before))}, in {after.values['expires'] / 1000:,g} s"
        yield "loss", "Deletes these, which have no consumer, unless they are used:", detail
    if exchange is None and key is not None:
        yield "risk", "A dead-letter-routing-key does nothing without a dead-letter-exchange. These drop messages:", ""
    elif exchange is not None and not has_outlet:
        absent = f"no exchange {exchange}" if exchange else f"no queue {key}" if key else "no routing key"
        yield "risk", "These have nowhere to send their dead letters:", absent
    if after.settings.replicas < before.settings.replicas:
        yield "risk", "These keep fewer replicas:", f"{after.settings.replicas}, from {before.settings.replicas}"
    if dropped := sorted(before.values.keys() - after.values.keys()):
        yield "risk", "These lose settings that they have now:", ", ".join(dropped)


async def _effects_of(call: Call, vhost: VHost, revisions: Sequence[Revision]) -> list[Effect]:
    changed = [(before, after) for before, after in revisions if before.values != after.values or _moves(before, after)]
    census = await census_of(call, [before for before, _ in changed])
    found = defaultdict[tuple[Kind, str], list[str]](list)
    async for some in slices(sorted(changed, key=lambda revision: -census.figures(revision[0]).ready)):
        for revision in some:
            for kind, text, detail in _findings(census, vhost, revision):
                found[kind, text].append(f"{revision[0].name}: {detail}" if detail else revision[0].name)
    return [effect for (kind, text), items in found.items() for effect in about(kind, text, items)]


def _moves(before: Queue, after: Queue) -> bool:
    return before.settings.replicas != after.settings.replicas


@routes("POST", impact_of(QUEUE), tag=Tag.MANAGEMENT, needs_majority=False)
async def amend_queue(call: Call) -> object:
    body, queue = await call.body(Amendment), call.queue
    replicas = queue.chosen_replicas if body.replicas is None else body.replicas
    kind = keys.QUORUM if (queue.type, body.type) == (keys.CLASSIC, keys.QUORUM) else queue.type
    arguments = queue.arguments if body.arguments is None else body.merged_with(queue)
    replicated = queue.replicated or kind != keys.CLASSIC
    changes = {"arguments": arguments, "chosen_replicas": replicas, "type": kind, "replicated": replicated}
    return answer(await _effects_of(call, call.vhost, [_revised(queue, call.vhost, **changes)]))


# Policies


def _is_operator(call: Call) -> bool:
    return call.request.path.split("/")[3] == "operator-policies"


def _policy_of(queue: Queue, is_operator: bool) -> Policy | None:
    return queue.operator_policy if is_operator else queue.policy


def _trial(call: Call, policies: dict[str, Policy]) -> VHost:
    vhost = call.vhost
    return replace(vhost, operator_policies=policies) if _is_operator(call) else replace(vhost, policies=policies)


async def with_policies_of(call: Call, vhost: VHost, trial: VHost) -> tuple[list[Revision], list[Effect]]:
    revisions = await mapped(lambda queue: _revised(queue, trial), [q for q in vhost.queues.values() if not q.hidden])

    def loses_alternate(exchange: Exchange) -> bool:
        policy = trial.policy_of(exchange)
        is_kept = "alternate-exchange" in exchange.arguments or (policy and "alternate-exchange" in policy.values)
        return exchange.alternate is not None and not is_kept

    exposed = [each.name for each in await filtered(loses_alternate, vhost.router.exchanges.values())]
    effects = about("risk", "These lose their alternate exchange, and drop what no binding matches:", exposed)
    return revisions, effects + await _effects_of(call, vhost, revisions)


@routes("POST", impact_of(POLICY), tag=Tag.POLICYMAKER, needs_majority=False)
@routes("POST", impact_of(OPERATOR_POLICY), tag=Tag.ADMINISTRATOR, needs_majority=False)
async def put_policy(call: Call) -> object:
    is_operator, record = _is_operator(call), await call.body(PolicyRecord, **call.path)
    change = record.change(is_operator)
    for objection in objections(call.context.catalog, change):
        raise invalid(objection)
    policy, present = Policy(change.put_policy), call.vhost.policies_of_kind(is_operator)
    trial = _trial(call, present | {policy.name: policy})
    revisions, effects = await with_policies_of(call, call.vhost, trial)
    governed, outranked = list[str](), list[str]()
    async for some in slices(revisions):
        for _, queue in some:
            if (chosen := _policy_of(queue, is_operator)) is policy:
                governed.append(queue.name)
            elif chosen and policy.matches(queue.name, queue.type, ""):
                outranked.append(f"{queue.name}: {chosen.name}")
    if not is_operator:
        matching = await filtered(lambda each: policy.matches(each.name, EXCHANGE, ""), trial.router.exchanges.values())
        governed += [f"exchange {each.name}" for each in matching if trial.policy_of(each) is policy]
    effects += about("note", f"It applies to {plural(len(governed), 'name')}:", governed)
    effects += about("note", "It matches these too, but another policy comes first:", outranked)
    if not governed:
        effects.append(Effect("note", "It applies to nothing that exists now."))
    if (old := present.get(policy.name)) and old.definition != policy.definition:
        effects.append(Effect("note", f"It replaces the definition {encode(old.definition).decode()}."))
    return answer(effects)


@routes("GET", impact_of(POLICY), tag=Tag.POLICYMAKER)
@routes("GET", impact_of(OPERATOR_POLICY), tag=Tag.ADMINISTRATOR)
async def delete_policy(call: Call) -> object:
    others = dict(call.vhost.policies_of_kind(_is_operator(call)))
    if not others.pop(call.path["name"], None):
        raise missing(resource("policy", call.path["name"], call.path["vhost"]))
    _, effects = await with_policies_of(call, call.vhost, _trial(call, others))
    return answer(effects or [Effect("note", "No queue loses a setting or a message.")])
