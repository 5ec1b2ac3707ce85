"""Where each policy is in force."""

from collections import defaultdict
from typing import Final

from leveret.broker.management.call import Call, Tag
from leveret.broker.management.listing import View, list_views
from leveret.broker.management.pacing import slices
from leveret.broker.management.table import Routes

NAMES_MAX: Final = 3  # Of each kind.

routes = Routes()


@routes("GET", "/api/policy-uses/policies", tag=Tag.POLICYMAKER)
@routes("GET", "/api/policy-uses/operator-policies", tag=Tag.ADMINISTRATOR)
async def list_uses(call: Call) -> object:
    is_operator, views = "operator-policies" in call.request.path, list[View]()
    for vhost in call.vhosts:
        queues, exchanges = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for queue in vhost.queues.values():
            if policy := queue.operator_policy if is_operator else queue.policy:
                queues[policy.name].append(queue.name)
        async for some in slices([] if is_operator else list(vhost.router.exchanges.values())):
            for exchange in some:
                if policy := vhost.policy_of(exchange):
                    exchanges[policy.name].append(exchange.name)
        for name in sorted(queues.keys() | exchanges.keys()):
            shown = {"queues": queues[name][:NAMES_MAX], "exchanges": exchanges[name][:NAMES_MAX]}
            more = len(queues[name][NAMES_MAX:]) + len(exchanges[name][NAMES_MAX:])
            views.append({"vhost": vhost.name, "name": name, **shown, "more": more})
    return await list_views(call, views)
