import asyncio
from base64 import b64encode
from hashlib import sha256
from types import SimpleNamespace

import pytest

from leveret.broker.auth.logins import FAILURE_SECONDS, GUESS_SECONDS, WAIT_SECONDS_MAX, Logins
from leveret.broker.catalog.model import User
from leveret.broker.protocols.amqp091.connection import is_loopback

HASH = b64encode(b"salt" + sha256(b"saltright").digest()).decode()


class HurriedLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer whenever there is nothing else to do."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector.select = self._skip

    def _skip(self, seconds):
        self._now += seconds
        return []

    def time(self):
        return self._now

    async def run_in_executor(self, _, function, *arguments):
        await asyncio.sleep(0.01)
        return function(*arguments)


def verdicts(attempts, remote_guest=False):
    """For attempts made all at once, as (user, password, source): whether each got in, and after how long."""

    async def attempt(logins, user, password, source):
        return bool(await logins.authenticate(user, password, is_loopback(source), source)), loop.time()

    async def run():
        users = {name: User(name, HASH, "rabbit_password_hashing_sha256") for name in ("guest", "app")}
        catalog, replica = SimpleNamespace(users=users), SimpleNamespace(is_current=True)
        logins = Logins(SimpleNamespace(loop=loop, catalog=catalog, catalog_replica=replica), remote_guest)
        return await asyncio.gather(*(attempt(logins, *each) for each in attempts))

    with asyncio.Runner(loop_factory=HurriedLoop) as runner:
        loop = runner.get_loop()
        return runner.run(run())


@pytest.mark.parametrize(
    ("source", "remote_guest", "admitted"),
    [("127.0.0.1", False, True), ("::ffff:127.0.0.1", False, True), ("10.0.0.1", False, False), ("::2", True, True)],
)
def test_guest_logs_in_from_loopback_only(source, remote_guest, admitted):
    assert verdicts([("guest", "right", source)], remote_guest)[0][0] is admitted


def test_a_refusal_takes_as_long_whether_or_not_the_user_exists():
    assert verdicts([("app", "wrong", "::2"), ("nobody", "wrong", "::2")]) == [(False, FAILURE_SECONDS)] * 2


@pytest.mark.parametrize("count", [30, 200])
def test_parallel_guesses_delay_every_verdict_for_their_user_and_address_alone(count):
    guesses = [("app", f"guess {n}", "::2") for n in range(count)]
    rightful = [("app", "right", "::2"), ("app", "right", "::3"), ("guest", "right", "::1")]
    *refusals, same_address, other_address, other_user = verdicts(guesses + rightful)
    assert not any(admitted for admitted, _ in refusals)
    assert same_address == (True, pytest.approx(min(count * GUESS_SECONDS, WAIT_SECONDS_MAX)))
    assert other_address[0] and other_user[0] and max(other_address[1], other_user[1]) < GUESS_SECONDS


def test_repeating_an_outdated_password_delays_nobody():
    *_, (admitted, seconds) = verdicts(
        [("app", "right", "::3"), *[("app", "old", "::2")] * 100, ("app", "right", "::2")]
    )
    assert admitted and seconds < 2 * GUESS_SECONDS
