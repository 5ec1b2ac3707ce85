"""A work queue over STOMP. Start a node with --stomp 127.0.0.1:61613, and `pip install stomp.py`."""

import os
import queue

import stomp

host, port = os.environ.get("STOMP_ADDRESS", "127.0.0.1:61613").split(":")
frames = queue.Queue()


class Listener(stomp.ConnectionListener):
    def on_message(self, frame):
        frames.put(frame)

    on_receipt = on_error = on_message


connection = stomp.Connection12([(host, int(port))], vhost=os.environ.get("VHOST", "/"))
connection.set_listener("", Listener())
connection.connect("guest", "guest", wait=True)

for order in range(2):
    connection.send("/queue/bills", f"order {order}", persistent="true", receipt=f"order {order}")
    print("stored", frames.get().headers["receipt-id"])  # It is on a majority's disks.

connection.subscribe("/queue/bills", id="worker", ack="client-individual")
for _ in range(2):
    message = frames.get()
    print("billed", message.body)
    connection.ack(message.headers["ack"])

connection.disconnect(receipt="bye")
frames.get()
