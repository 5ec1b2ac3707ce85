"""Where a message would go, and what a confirm of it leaves unsaid."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from leveret.broker.catalog.keys import TOPIC_LOG_NAME
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.client.batch_builder import deduplication_key
from leveret.broker.management.call import Call
from leveret.broker.management.context import Context
from leveret.broker.management.pacing import filtered, slices
from leveret.broker.management.table import Routes
from leveret.broker.message.batch import Burst
from leveret.broker.routing.exchange import Binding, Exchange
from leveret.broker.session.publishing import address

routes = Routes()


def _keys(burst: Burst) -> Sequence[str]:
    return address(burst.holding(burst.messages))[0]  # A copy, since that takes BCC out of it.


def reached(vhost: VHost, exchange: str, burst: Burst, released: bool) -> list[Queue]:
    """At once, or when it is `released` from any delay."""
    names = vhost.router.route(exchange, _keys(burst), burst.messages.properties(), released)
    return [vhost.queues[name] for name in sorted(names) if name in vhost.queues and name != TOPIC_LOG_NAME]


async def matching_bindings(vhost: VHost, exchange: Exchange, burst: Burst) -> list[Binding]:
    keys, properties = _keys(burst), burst.messages.properties()
    if not exchange.name:
        return [Binding("", queue.name, key=queue.name) for queue in reached(vhost, "", burst, released=True)]
    keys = keys if exchange.matcher.tries_every_key else keys[:1]
    found = {each for key in keys for each in exchange.matcher.match(key, properties)}

    def matches(binding: Binding) -> bool:
        end = vhost.router.exchanges.get(binding.destination) if binding.to_exchange else binding.destination
        if end is None or end not in found:
            return False
        alone = Exchange(exchange.name, exchange.type, arguments=exchange.arguments).matcher
        alone.add(binding.key, binding.encoded_arguments, end)
        return any(alone.match(key, properties) for key in keys)

    return await filtered(matches, exchange.bindings)


@routes.question
async def known_keys(context: Context, asked: dict[int, list[bytes]]) -> dict[int, list[bool]]:
    """For the queues that are led here: which of these deduplication keys they remember."""
    replicas, now_ms = context.node.view.replicas, context.node.view.wall_time_ms()
    return {
        queue_id: [replica.machine.repeats.knows_key(key, replica.machine.settings, now_ms) for key in keys]
        for queue_id, keys in asked.items()
        if (replica := replicas.get(queue_id)) and replica.is_leading
    }


async def remarks_on(call: Call, bursts: Sequence[Burst]) -> list[str]:
    """To be asked just before they are published."""
    vhost, exchange = call.vhost, call.exchange_name()
    keys, stranded = defaultdict[Queue, list[bytes]](list), Counter[str | None]()
    async for some in slices(bursts):
        for burst in some:
            for queue in reached(vhost, exchange, burst, released=False):
                if queue.delays_for is not None and not reached(vhost, queue.delays_for, burst, released=True):
                    stranded[queue.delays_for] += 1
                elif queue.settings.deduplicate and (key := deduplication_key(burst.messages.properties())):
                    keys[queue].append(key)

    def which(count: int) -> str:
        return "the message" if len(bursts) == 1 else f"{count:,} of the messages"

    remarks = [
        f"No binding of {name} matches {which(count)}. What matches none when its delay ends is dropped."
        for name, count in stranded.items()
    ]
    answers = await call.context.ask(known_keys, {queue.id: its for queue, its in keys.items()}) if keys else {}
    known = {queue_id: flags for answer in answers.values() for queue_id, flags in answer.items()}
    for queue, its in keys.items():
        fresh = {key for key, is_known in zip(its, known.get(queue.id, ()), strict=False) if not is_known}
        if queue.id not in known:
            remarks.append(f"{queue.name} stores no repeats, and did not say whether it had seen these ids.")
        elif repeats := len(its) - len(fresh):
            remarks.append(f"{queue.name} did not store {which(repeats)}, since it has had the same id before.")
    return remarks
