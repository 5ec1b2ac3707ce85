"""What an operator should look at first, from one pass over the queues."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest
from typing import Final

from leveret.broker.catalog import keys
from leveret.broker.catalog.model import Queue
from leveret.broker.management import queue_views
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import take_census
from leveret.broker.management.pacing import slices
from leveret.broker.management.routes.queues import visible_queues
from leveret.broker.management.table import Routes

QUEUES_NAMED_MAX: Final = 5  # In each list. The list of queues has the rest.

routes = Routes()


@routes("GET", "/api/attention", tag=Tag.MANAGEMENT)
async def show_attention(call: Call) -> object:
    queues = visible_queues(call)
    census = await take_census(call.context)
    concerned, waiting = defaultdict[str, list[Queue]](list), list[Queue]()
    async for some in slices(queues):
        for queue in some:
            standing = census.standing(queue)
            for concern in census.concerns(queue, standing):
                concerned[concern].append(queue)
            if standing.figures.ready and queue.type != keys.STREAM:
                waiting.append(queue)

    def ready(queue: Queue) -> int:
        return census.figures(queue).ready

    def longest(among: Iterable[Queue]) -> list[Queue]:
        return nlargest(QUEUES_NAMED_MAX, among, key=ready)

    visible = {vhost.name for vhost in call.vhosts}
    by_id = {key: each for report in census.reports.values() for key, each in report.lost.items()}
    lost = [each._asdict() for each in by_id.values() if each.vhost in visible]
    return {
        "lost": {"count": len(lost), "queues": lost[-QUEUES_NAMED_MAX:]},
        "node_count": census.node_count,
        "unreachable_nodes": call.context.silent_nodes(census.reports),
        "messages_ready": sum(map(ready, waiting)),
        "longest": [queue_views.describe(census, queue) for queue in longest(waiting)],
        "concerns": {
            concern: {"count": len(all_of), "queues": [{"vhost": q.vhost, "name": q.name} for q in longest(all_of)]}
            for concern, all_of in concerned.items()
        },
    }
