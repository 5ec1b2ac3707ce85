"""The tasks that the Celery tests send. As a program, a worker: URLS QUEUE KIND [option of `celery worker`...]."""

import sys
import time

from celery import Celery, shared_task

QUORUM = {"task_default_queue_type": "quorum", "broker_transport_options": {"confirm_publish": True}}
KINDS = {
    "default": {},
    "quorum": QUORUM,
    # With a topic exchange Celery leaves delays to the broker, through 28 levels of queues that dead-letter.
    "quorum-delayed": QUORUM | {"task_default_exchange_type": "topic"},
}


def create_app(urls, queue, kind):
    app = Celery(broker=urls, backend="rpc://", set_as_current=False)
    app.conf.update(KINDS[kind], task_default_queue=queue)
    return app


@shared_task(name="add")
def add(first, second):
    return first + second


@shared_task(name="divide")
def divide(first, second):
    return first / second


@shared_task(name="stubborn", bind=True)
def stubborn(task, failures, countdown):
    if task.request.retries < failures:
        raise task.retry(countdown=countdown)
    return task.request.retries


@shared_task(name="arrival", bind=True)
def arrival(task):
    """When it ran, and the queues in which it waited for a TTL."""
    return time.time(), [death["queue"] for death in (task.request.headers or {}).get("x-death", ())]


if __name__ == "__main__":
    create_app(*sys.argv[1:4]).worker_main(["worker", *sys.argv[4:]])
