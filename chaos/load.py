"""Declares the workloads' queues, and starts their clients."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import pika

from chaos.clients import Consumer, Flow, Publisher, Stage
from chaos.history import Promised, Recorder
from chaos.mqtt import begin_session
from chaos.workloads import Workload


def declare(workloads: Sequence[Workload], urls: Mapping[str, str], recorder: Recorder) -> None:
    """Through each node in turn, starting with the first, so that each leads some queues."""
    for workload, url in zip(workloads, cycle(urls.values()), strict=False):
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            channel = connection.channel()
            for queue in workload.queues:
                channel.queue_declare(queue.name, durable=True, arguments=dict(queue.arguments))
                if queue.settle:
                    terms = queue.order, queue.is_stream, queue.replicated, workload.delay_ms / 1000, queue.retry_s
                    recorder.record(Promised(recorder.now(), workload.name, queue.name, *terms, queue.keys))
            if workload.exchange:
                arguments = {"x-delayed-type": "direct"}
                channel.exchange_declare(workload.exchange, "x-delayed-message", durable=True, arguments=arguments)
                channel.queue_bind(workload.name, workload.exchange, workload.name)


def begin_sessions(workload: Workload, stage: Stage) -> list[str]:
    """Returns those that could not be begun yet."""
    return [
        queue.name
        for queue in workload.queues
        if not begin_session(stage.port(queue.session_on, "mqtt"), queue.name, workload.name)
    ]


def promise_sessions(workload: Workload, recorder: Recorder) -> None:
    for queue in workload.queues:
        recorder.record(Promised(recorder.now(), workload.name, queue.name, queue.order, False, True, 0, 0, 0))


async def start_clients(workloads: Sequence[Workload], urls: Mapping[str, str], stage: Stage) -> None:
    for workload in workloads:
        flow = Flow(workload)
        for node, url in urls.items():
            Publisher(stage, flow, node, url).start()
            for queue in workload.queues:
                if queue.settle and queue.session_on in ("", node):
                    Consumer(stage, flow, node, url, queue).start()
