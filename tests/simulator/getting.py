"""A get below the session layer, for tests that settle through the subscription itself."""

import asyncio

from leveret.broker.client.subscription import Get


async def get_message(node, queue):
    """The subscription, the delivery and the number left, or None."""
    get, woken = Get(node.queue_clients.of(queue), next(node.consumer_ids)), asyncio.Event()
    get.on_delivery = woken.set
    get.ask()
    try:
        while not get.is_ready:
            woken.clear()
            await woken.wait()
        delivery = get.collect()
        return delivery and (get, delivery, get.left)
    finally:
        get.cancel()
