"""Browses dead letters, removes one, sends the rest back, and turns their queue into a quorum queue."""

import json
import os
import time
from base64 import b64encode
from typing import Any
from urllib.parse import quote
from urllib.request import Request, urlopen

import pika

amqp = pika.URLParameters(os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F"))
http_url = os.environ.get("HTTP_URL", "http://127.0.0.1:15672")


def api(method: str, path: str, body: object = None) -> Any:
    url = f"{http_url}/api/queues/{quote(amqp.virtual_host, safe='')}/{path}"
    login = b64encode(f"{amqp.credentials.username}:{amqp.credentials.password}".encode()).decode()
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, {"Authorization": f"Basic {login}"}, method=method)) as response:
        return json.loads(response.read() or "null")


def payloads(queue: str) -> list[str]:
    return [item["payload"] for item in api("GET", f"{queue}/messages")["items"]]


with pika.BlockingConnection(amqp) as connection:
    channel = connection.channel()
    channel.queue_declare("baskets.dead", durable=True)
    dead_lettering = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "baskets.dead"}
    channel.queue_declare("baskets", durable=True, arguments=dead_lettering)
    for basket in ("apples", "garbage", "pears"):
        channel.basic_publish("", "baskets", basket.encode())
        channel.basic_reject(channel.basic_get("baskets")[0].delivery_tag, requeue=False)

while len(dead := payloads("baskets.dead")) < 3:
    time.sleep(0.05)
print("dead:", dead)

for item in api("GET", "baskets.dead/messages?contains=garbage")["items"]:
    api("DELETE", f"baskets.dead/messages/{item['id']}")

progress = api("POST", "baskets.dead/redrive", {"reason": "rejected"})
while progress["state"] == "running":
    time.sleep(0.05)
    progress = api("GET", "baskets.dead/redrive")
print("redrive:", progress["state"], progress["moved"])

api("PATCH", "baskets", {"type": "quorum"})
print(api("GET", "baskets")["type"], "queue:", payloads("baskets"))

for name in ("baskets", "baskets.dead"):
    api("DELETE", name)
