"""A device that misses nothing while away. Start a node with --mqtt 127.0.0.1:1883, and `pip install paho-mqtt`."""

import os
import queue

from paho.mqtt.client import CallbackAPIVersion, Client

host, port = os.environ.get("MQTT_ADDRESS", "127.0.0.1:1883").split(":")
events = queue.Queue()


def connect(client_id, clean_session):
    client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session)
    client.username_pw_set(os.environ.get("VHOST", "/") + ":guest", "guest")
    client.on_message = lambda client, _, message: events.put(message)
    client.on_subscribe = client.on_disconnect = lambda *_: events.put(None)
    client.connect(host, int(port))
    client.loop_start()
    return client


def show(message):
    print(f"{message.topic}: {message.payload.decode()}" + " (retained)" * message.retain)


lamp = connect("lamp-1", clean_session=False)
lamp.subscribe("lamp/1/command", qos=1)
events.get()
lamp.publish("lamp/1/state", "on", qos=1, retain=True).wait_for_publish()
lamp.disconnect()
events.get()

panel = connect("panel", clean_session=True)
panel.publish("lamp/1/command", "off", qos=1).wait_for_publish()  # It is on a majority's disks.

lamp = connect("lamp-1", clean_session=False)  # Any node would do.
show(events.get())

panel.subscribe("lamp/+/state")
events.get()
show(events.get())
