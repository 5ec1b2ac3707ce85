import threading

from tests.support import PERSISTENT, QUORUM, connect


def test_confirmed_messages_arrive_once_and_in_order_while_the_leader_is_killed(start_cluster):
    cluster = start_cluster()
    connect(cluster[0]).channel().queue_declare("orders", durable=True, arguments=QUORUM)
    bodies = [b"%d" % n for n in range(600)]
    received = []

    def consume():
        channel = connect(cluster[2]).channel()
        channel.basic_qos(prefetch_count=20)
        for delivery, _, body in channel.consume("orders", inactivity_timeout=30):
            received.append((body, delivery.redelivered))
            channel.basic_ack(delivery.delivery_tag)
            if body == bodies[-1]:
                break
        channel.connection.close()

    consumer = threading.Thread(target=consume)
    consumer.start()
    publisher = connect(cluster[1]).channel()
    publisher.confirm_delivery()
    for body in bodies:
        if body == b"300":
            threading.Thread(target=cluster[0].kill).start()
        publisher.basic_publish("", "orders", body, PERSISTENT)
    consumer.join()

    assert received == [(body, False) for body in bodies]
    assert publisher.queue_declare("orders", passive=True).method.message_count == 0
