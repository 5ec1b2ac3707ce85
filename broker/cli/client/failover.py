"""Going on with long work when its node fails: there once it is back, or on another that the user has named."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Final, TypeVar

import click

from leveret.broker.cli.client.api import Address, Api
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import say

T = TypeVar("T")

PATIENCE_SECONDS: Final = 120  # Without any progress.
RETRY_SECONDS: Final = 0.25

fallback_option: Final = click.option(
    "--fallback-url", "fallback_urls", multiple=True, metavar="URL", help="Another node, in case this one fails."
)


class Failover:
    def __init__(self, api: Api, fallback_urls: Iterable[str]) -> None:
        self._apis = deque([api, *(api.at(Address(url)) for url in fallback_urls)])
        self._failing_since: float | None = None

    @property
    def api(self) -> Api:
        return self._apis[0]

    def note_progress(self) -> None:
        self._failing_since = None

    def run(self, work: Callable[[], T]) -> T:
        """`work` must do no harm if it is repeated."""
        try:
            return work()
        except Failure as failure:
            return self.retry(work, failure)

    def retry(self, work: Callable[[], T], failure: Failure) -> T:
        while failure.code == Exit.UNAVAILABLE:
            if self._failing_since is None:
                self._failing_since = time.monotonic()
                say(f"Trying again, for up to {PATIENCE_SECONDS} s: {failure.message}")
            elif time.monotonic() > self._failing_since + PATIENCE_SECONDS:
                break
            time.sleep(RETRY_SECONDS)
            self._apis.rotate(-1)
            try:
                result = work()
            except Failure as again:
                failure = again
            else:
                self.note_progress()
                return result
        raise failure
