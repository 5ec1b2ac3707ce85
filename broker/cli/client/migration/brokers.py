"""The two brokers of a migration."""

import os
import sys
from typing import Final
from urllib.parse import quote, urlsplit, urlunsplit

import click

from leveret.broker.cli.client.api import Address, Api, basic, present
from leveret.broker.cli.client.command import DEFAULT_LOGIN
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import View, printable

PASSWORD_VARIABLE: Final = "LEVERET_OTHER_PASSWORD"
ANSWER_SECONDS: Final = 600  # For work that grows with the number of queues.


class Brokers:
    def __init__(self, here: Api, direction: str, url: str, amqp_url: str | None, ca_file: str | None) -> None:
        if url.startswith(("amqp://", "amqps://")):
            raise Failure(f"--{direction} takes the URL of the HTTP API, such as http://admin@rabbit:15672", Exit.USAGE)
        address = Address(url)
        self.user = address.user or DEFAULT_LOGIN
        password = address.password or os.environ.get(PASSWORD_VARIABLE) or _ask_password(self.user, address.origin)
        self.direction, self.origin = direction, address.origin
        self.here, self.other = here, Api(address, basic(self.user, password), present({"ca_certs": ca_file}))
        self.source, self.destination = (self.other, here) if direction == "from" else (here, self.other)
        try:
            self.overview: View = self.other.get("overview")
        except Failure as failure:
            cause = failure.message.partition(". Is the node running?")[0].partition(". Check --url")[0]
            if failure.code == Exit.DENIED:
                cause = f"it refuses the login of {self.user} ({cause})"
            raise Failure(f"--{direction} {self.origin}: {cause}", failure.code) from None
        self._amqp = urlsplit(amqp_url or self._listener())
        if self._amqp.scheme not in ("amqp", "amqps") or not self._amqp.hostname or self._amqp.path.strip("/"):
            raise Failure(f"--{direction}-amqp must be amqp[s]://HOST[:PORT], without a vhost", Exit.USAGE)
        self.has_amqp_login = "@" in self._amqp.netloc
        if not self.has_amqp_login:
            self.log_in_as(self.user, password)

    @property
    def product(self) -> str:
        return str(self.overview.get("product_name", "RabbitMQ"))

    def _listener(self) -> str:
        """With TLS if its HTTP API has that, so that the password never travels with less."""
        place = urlsplit(self.origin)
        protocol, scheme = ("amqp/ssl", "amqps") if place.scheme == "https" else ("amqp", "amqp")
        host = f"[{place.hostname}]" if ":" in (place.hostname or "") else place.hostname
        listeners = [each for each in self.overview.get("listeners", []) if each["protocol"] == protocol]
        if not listeners:
            raise Failure(f"{self.origin} shows no {protocol} listener: give --{self.direction}-amqp", Exit.USAGE)
        own = [each for each in listeners if each["node"] == self.overview.get("node")]
        return f"{scheme}://{host}:{(own or listeners)[0]['port']}"

    def log_in_as(self, user: str, password: str) -> None:
        login = ":".join(quote(each, safe="", errors="surrogateescape") for each in (user, password))
        self._amqp = self._amqp._replace(netloc=f"{login}@{self._amqp.netloc.rpartition('@')[2]}")

    def uri(self, vhost: str) -> str:
        return urlunsplit(self._amqp._replace(path="/" + quote(vhost, safe="")))

    def count(self, broker: Api, vhost: str, queues: dict[str, str]) -> dict[str, View | None]:
        """By name, with None for a queue that it lacks. A node does the counting, which shows that it gets there."""
        uri = f"amqp:///{quote(vhost, safe='')}" if broker is self.here else self.uri(vhost)
        advice = f"The nodes must reach its AMQP port, which --{self.direction}-amqp names, and its user every queue"
        try:
            answer = self.here.request(
                "POST", "migration-counts", {"uri": uri, "queues": queues}, seconds=ANSWER_SECONDS
            )
        except Failure as failure:
            if broker is self.here or failure.code != Exit.FAILED:
                raise
            raise Failure(f"{failure.message}. {advice}") from None
        if broker is self.other and answer["is_this_cluster"]:
            raise Failure(f"the other broker's AMQP address leads to this cluster itself. {advice}")
        if broker is self.other and answer["cluster_name"] != self.overview["cluster_name"]:
            names = f"{answer['cluster_name']}, and {self.origin} is {self.overview['cluster_name']}"
            raise Failure(f"the other broker's AMQP address leads to {names}. {advice}")
        return dict(answer["queues"])


def _ask_password(user: str, origin: str) -> str:
    if user == DEFAULT_LOGIN:
        return DEFAULT_LOGIN
    if not sys.stdin.isatty():
        raise Failure(f"set {PASSWORD_VARIABLE} to the password of {user} at {origin}", Exit.USAGE)
    return str(click.prompt(printable(f"Password of {user} at {origin}"), hide_input=True, err=True))
