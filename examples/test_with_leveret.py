"""Tests that use Leveret's pytest fixtures. Copy this file to any project that has Leveret and pika installed."""

import pika
import pytest


@pytest.mark.parametrize("order", [b"first", b"second"])
def test_each_test_has_an_empty_vhost(leveret_url, order):
    with pika.BlockingConnection(pika.URLParameters(leveret_url)) as connection:
        channel = connection.channel()
        assert channel.queue_declare("orders", durable=True).method.message_count == 0
        channel.basic_publish("", "orders", order)


def test_an_order_outlives_its_node(leveret_cluster):
    with pika.BlockingConnection(pika.URLParameters(leveret_cluster[0].url)) as connection:
        channel = connection.channel()
        channel.queue_declare("orders", durable=True)
        channel.confirm_delivery()
        channel.basic_publish("", "orders", b"paid")

    leveret_cluster[0].kill()
    with pika.BlockingConnection(pika.URLParameters(leveret_cluster[1].url)) as connection:
        assert connection.channel().basic_get("orders")[2] == b"paid"
    leveret_cluster[0].start()
