"""`leveret publish`."""

import json
import os
import sys
from base64 import b64encode
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from typing import Final, cast

import click

from leveret.broker.cli.client.command import Session, command, pairs_option
from leveret.broker.cli.client.failures import Failure
from leveret.broker.cli.client.output import View, progress, say
from leveret.broker.cli.client.routing import DEFAULT_EXCHANGE

BATCH_MESSAGES: Final = 1000  # The most that a node takes.
BATCH_BYTES: Final = 1 << 20
BATCH_PUNCTUATION: Final = 40_000  # A node takes 50,000 strings, commas and opening brackets in one request.
MESSAGE_BYTES_MAX: Final = 7 << 20  # As base64, this fits in the largest request that a node takes.
PERSISTENT: Final = 2
PROPERTIES: Final = (
    "content_type",
    "content_encoding",
    "delivery_mode",
    "priority",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "timestamp",
    "type",
    "user_id",
    "app_id",
)
_COMPLAINTS: Final = {"unroutable": "would reach no queue", "refused": "was refused by a full queue or vhost"}


def _checked(message: bytes) -> bytes:
    if len(message) > MESSAGE_BYTES_MAX:
        raise Failure(f"a message is larger than {MESSAGE_BYTES_MAX >> 20} MiB; send such messages over AMQP")
    return message


def arriving_records(source: BufferedIOBase, separator: bytes) -> Iterator[list[bytes]]:
    """Gives whatever has come, without waiting for more: the writer may be slow."""
    pending = bytearray()
    while chunk := source.read1(BATCH_BYTES):
        *records, rest = chunk.split(separator)
        if records:
            records[0] = _checked(bytes(pending + records[0]))
            pending.clear()
            yield records
        pending += rest
        if len(pending) > MESSAGE_BYTES_MAX:
            break
    if pending:
        yield [_checked(bytes(pending))]


def _batches(messages: Iterable[View]) -> Iterator[list[bytes]]:
    batch, size, punctuation = list[bytes](), 0, 0
    for message in messages:
        encoded = json.dumps(message).encode()
        marks = len(encoded) - len(encoded.translate(None, b'",[{'))
        is_full = size + len(encoded) > BATCH_BYTES or punctuation + marks > BATCH_PUNCTUATION
        if batch and (is_full or len(batch) == BATCH_MESSAGES):
            yield batch
            batch, size, punctuation = [], 0, 0
        batch.append(encoded)
        size, punctuation = size + len(encoded), punctuation + marks
    if batch:
        yield batch


class Publisher:
    def __init__(self, session: Session, exchange: str, key: str | None, properties: View) -> None:
        self._session = session
        self._target = session.path("exchanges", exchange, "publish-batch")
        self._key = key
        self._properties = properties
        self._sent = 0
        self.confirmed = 0

    def send(self, records: list[bytes]) -> None:
        first, describe = self._sent + 1, self._from_json if self._session.as_json else self._from_body
        for batch in _batches(describe(record, first + place) for place, record in enumerate(records)):
            try:
                body = b'{"messages":[%b]}' % b",".join(batch)
                answer = self._session.api.request("POST", self._target, body, seconds=None)  # A vhost may be slowed.
            except Failure as failure:
                raise Failure(f"{failure.message} ({self._tally})", failure.code) from None
            for remark in answer.get("remarks", ()):
                say(remark)
            self.confirmed += answer["outcomes"].count("confirmed")
            for number, outcome in enumerate(answer["outcomes"], self._sent + 1):
                if outcome != "confirmed":
                    raise Failure(f"message {number} {_COMPLAINTS[outcome]} ({self._tally})")
            self._sent += len(batch)

    @property
    def _tally(self) -> str:
        return f"{self.confirmed:,} confirmed in all"

    def _from_body(self, body: bytes, _: int) -> View:
        envelope = {"routing_key": self._key or "", "properties": {"delivery_mode": PERSISTENT} | self._properties}
        return envelope | {"payload": b64encode(body).decode(), "payload_encoding": "base64"}

    def _from_json(self, line: bytes, number: int) -> View:
        try:
            message = json.loads(line)
            own = message.get("properties") or {}
            properties = own | {"delivery_mode": PERSISTENT} | self._properties
            properties["headers"] = (own.get("headers") or {}) | self._properties.get("headers", {})
            return {
                "routing_key": message.get("routing_key", "") if self._key is None else self._key,
                "properties": properties,
                "payload": message["payload"],
                "payload_encoding": message.get("payload_encoding", "string"),
            }
        except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
            raise Failure(f"line {number} is not a message as `consume --json` writes them ({self._tally})") from None


@command(
    "publish",
    "leveret publish orders 'one tea'",
    "tail -f app.log | leveret publish -e amq.topic app.log",
    "leveret publish scans --whole --property content_type=image/png < scan.png",
    "leveret publish orders --json < saved.jsonl",
)
@click.argument("key", required=False)
@click.argument("bodies", nargs=-1, metavar="[BODY]...")
@click.option("-e", "--exchange", help="Without one, KEY is a queue's name.")
@click.option("--whole", is_flag=True, help="All of standard input is one message.")
@click.option("-0", "--null", is_flag=True, help="Messages end with a zero byte, not a newline.")
@pairs_option("--header", "headers", "A header. May be repeated.")
@click.option("--property", "settings", multiple=True, metavar="KEY=VALUE", help="Such as priority=5. May be repeated.")
def publish(
    session: Session,
    key: str | None,
    bodies: tuple[str, ...],
    exchange: str | None,
    whole: bool,
    null: bool,
    headers: View,
    settings: tuple[str, ...],
) -> None:
    """Publish each BODY, or else each line of standard input.

    Messages are persistent and confirmed. It stops, and fails, if one reaches no queue or is refused. With --json each
    line is a message as `consume --json` writes them; KEY, if given, replaces its routing key.
    """
    if key is None and exchange is None and not session.as_json:
        raise click.UsageError("name a queue, or an exchange with -e")
    if not all("=" in setting for setting in settings):
        raise click.UsageError("--property takes KEY=VALUE")
    properties: View = dict(setting.split("=", 1) for setting in settings)
    if unknown := properties.keys() - PROPERTIES:
        raise click.UsageError(f"there is no property {min(unknown)!r}; there are {', '.join(PROPERTIES)}")
    publisher = Publisher(
        session, exchange or DEFAULT_EXCHANGE, key, properties | ({"headers": headers} if headers else {})
    )
    source = cast(BufferedIOBase, sys.stdin.buffer)
    arrivals: Iterable[list[bytes]]
    if bodies:
        arrivals = [list(map(os.fsencode, bodies))]
    elif whole:
        arrivals = [[_checked(source.read(MESSAGE_BYTES_MAX + 1))]]
    else:
        arrivals = arriving_records(source, b"\0" if null else b"\n")
    with progress("Publishing", is_wanted=not sys.stdin.isatty()) as report:
        for records in arrivals:
            publisher.send(records)
            report(publisher.confirmed, None)
    if sys.stderr.isatty():
        say(f"Published {publisher.confirmed:,}.")
