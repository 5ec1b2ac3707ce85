from urllib.parse import quote

import pytest

from tests.broker.management.client import Api, path
from tests.support import connect, wait_until


class Site:
    """A vhost that plays a broker."""

    def __init__(self, node, vhost):
        self.api, self.vhost = Api(node), vhost
        self.api.put(path("vhosts", vhost))
        self.uri = f"amqp://guest:guest@{node.amqp}/{quote(vhost, safe='')}"
        self.local_uri = f"amqp:///{quote(vhost, safe='')}"
        self.channel = connect(node, virtual_host=vhost).channel()
        self.channel.confirm_delivery()

    def declare(self, queue, **arguments):
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        self.channel.queue_declare(queue, durable=True, arguments=arguments)

    def publish(self, key, *bodies, exchange="", properties=None):
        for body in bodies:
            self.channel.basic_publish(exchange, key, body, properties)

    def count(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def take(self, queue, count):
        """Waits for that many, and requires that there are no more."""
        wait_until(lambda: self.count(queue) >= count)
        messages = [self.channel.basic_get(queue, auto_ack=True) for _ in range(count)]
        assert self.count(queue) == 0
        return messages

    def bodies(self, queue, count):
        return [body for _, _, body in self.take(queue, count)]

    def define(self, component, name, **value):
        value = {key.replace("_", "-"): each for key, each in value.items()}
        return self.api.request("PUT", path("parameters", component, self.vhost, name), {"value": value})

    def shovel(self, name, **wanted):
        """Its status, once it has these values."""
        target = path("shovels", "vhost", self.vhost, name)
        return wait_until(lambda: (view := self.api.get(target)).items() >= wanted.items() and view)

    def queues(self):
        return [queue["name"] for queue in self.api.get(path("queues", self.vhost))]


@pytest.fixture
def sites(shared_cluster, name):
    made = [Site(node, f"{name}/{node.name}") for node in shared_cluster.nodes]
    yield made
    for site in made:
        site.channel.connection.close()
        site.api.delete(path("vhosts", site.vhost))


@pytest.fixture
def site_at():
    return Site
