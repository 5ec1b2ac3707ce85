import asyncio
from base64 import b64encode
from hashlib import sha256
from types import SimpleNamespace

import pytest

from leveret.broker.auth.logins import FAILURE_SECONDS, GUESS_SECONDS, GUESSES_WAITING_MAX, Logins
from leveret.broker.catalog.model import User
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.proxy import is_loopback

HASH = b64encode(b"salt" + sha256(b"saltright").digest()).decode()


class HurriedLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer whenever there is nothing else to do."""

    def __init__(self):
        super().__init__()
        self._now = self.busy_until = 0.0
        self._selector.select = self._skip

    def _skip(self, seconds):
        self._now += seconds
        return []

    def time(self):
        return self._now

    def run_in_executor(self, _, function, *arguments):
        """One thread, which takes 10 ms for each call."""
        self.busy_until = max(self.busy_until, self._now) + 0.01
        return self.create_task(asyncio.sleep(self.busy_until - self._now, function(*arguments)))


def verdicts(attempts, remote_guest=False):
    """For attempts made all at once, as (user, password, source): whether each got in or None, and after how long."""

    async def attempt(logins, user, password, source):
        try:
            return bool(await logins.authenticate(user, password, is_loopback(source), source)), loop.time()
        except BrokerError:
            return None, loop.time()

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


def test_parallel_guesses_delay_every_verdict_for_their_user_and_address_alone():
    guesses = [("app", f"guess {n}", "10.0.0.2") for n in range(30)]
    rightful = [("app", "right", "10.0.0.2"), ("app", "right", "10.0.0.3"), ("guest", "right", "::1")]
    *refusals, same_address, other_address, other_user = verdicts(guesses + rightful)
    assert all(admitted is False for admitted, _ in refusals)
    assert same_address == (True, pytest.approx(30 * GUESS_SECONDS))
    assert other_address[0] and other_user[0] and max(other_address[1], other_user[1]) < GUESS_SECONDS


@pytest.mark.parametrize("source", ["10.0.0.2", "::ffff:10.0.0.2", "2001:db8::{:x}"])
def test_more_connections_give_a_guesser_no_more_verdicts(source):
    passwords = [*(f"guess {n}" for n in range(500)), "right"]
    outcomes = verdicts([("app", password, source.format(n)) for n, password in enumerate(passwords)])
    assert sum(admitted is not None for admitted, _ in outcomes) == GUESSES_WAITING_MAX
    assert outcomes[-1] == outcomes[-2], "the right guess can be told from a wrong one"


@pytest.mark.parametrize("source", ["10.0.0.2", "10.0.{}.{}"])
def test_a_crowd_with_the_right_password_gets_in_on_one_check(source):
    outcomes = verdicts([("app", "right", source.format(*divmod(n, 256))) for n in range(5000)])
    assert set(outcomes) == {(True, 0.01)}


def test_repeating_outdated_passwords_delays_nobody():
    outdated = [("app", "old", "::2"), ("app", "older", "::2")] * 100
    *_, (admitted, seconds) = verdicts([*outdated, ("app", "right", "::2")])
    assert admitted and seconds < 3 * GUESS_SECONDS
