"""Plays one script to RabbitMQ and to Leveret, step by step, until they disagree.

After each step RabbitMQ is left to come to rest, and then Leveret must come to show the same. Anything more that
Leveret does later shows at the next step.
"""

import time
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.compatibility.player import Player
from tests.compatibility.script import Script

PATIENCE_SECONDS = 10  # For Leveret to catch up. Only a mismatch takes this long.
SHRINKING_PATIENCE_SECONDS = 0.5
SHRINKING_SECONDS = 60
POLL_SECONDS = 0.001


@dataclass
class Mismatch:
    played: list[int]  # Places in the script. The last one showed it.
    report: str


def wait_for_rest(pid):
    """Returns once all its threads were asleep at one moment: then only a timer or a client can give it work."""
    deadline, before = time.monotonic() + 60, None
    while True:
        threads = Path(f"/proc/{pid}/task").iterdir()
        # A thread's state, and how often it has been given a processor.
        now = [((t / "stat").read_text().rpartition(") ")[2][0], (t / "schedstat").read_text()) for t in threads]
        if now == before and all(state == "S" for state, _ in now):
            return
        assert time.monotonic() < deadline, "RabbitMQ never came to rest"
        if before:
            time.sleep(POLL_SECONDS)
        before = now


class Comparison:
    def __init__(self, rabbit_node, leveret_ports, player=Player):
        """`player` plays to Leveret."""
        self._rabbit_node = rabbit_node
        self._leveret_ports = leveret_ports
        self._player = player

    def check(self, seed):
        if mismatch := self.run(seed):
            raise AssertionError(f"seed {seed} differs:\n{self.shrink(seed, mismatch).report}")

    def run(self, seed, places=None, patience=PATIENCE_SECONDS):
        prefix = f"{uuid.uuid4().hex[:8]}-"
        script, played = Script(seed, prefix), []
        rabbit, leveret = Player([self._rabbit_node.amqp.number], script), self._player(self._leveret_ports, script)
        try:
            for place in range(len(script.steps)) if places is None else places:
                if rabbit.can_play(step := script.steps[place]):
                    played.append(place)
                    rabbit.play(step)
                    leveret.play(step)
                    expected = self._outcome(rabbit)
                    if (seen := _await(leveret, expected, patience)) != expected:
                        lines = [f"  {script.steps[each]}" for each in played] + _differences(expected, seen)
                        return Mismatch(played, "\n".join(lines).replace(prefix, ""))
            return None
        finally:
            rabbit.clean_up()
            leveret.clean_up()

    def _outcome(self, rabbit):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            wait_for_rest(self._rabbit_node.pid)
            was_owed = rabbit.awaits_confirms  # Those wait for a timer, and so may what follows them.
            outcome = rabbit.look()
            if not was_owed or time.monotonic() > deadline:
                return outcome

    def shrink(self, seed, mismatch):
        """The result counts only if it also fails with full patience."""
        places, deadline = mismatch.played, time.monotonic() + SHRINKING_SECONDS
        for omitted in _omissions(Script(seed, "").steps, places[:-1]):
            fewer = [place for place in places if place not in omitted]
            if time.monotonic() > deadline:
                break
            if fewer != places and (shorter := self.run(seed, fewer, SHRINKING_PATIENCE_SECONDS)):
                places = shorter.played
        return self.run(seed, places) or mismatch


def _omissions(steps, places):
    """All the steps of one method, the commonest first, and then ever shorter stretches from the end."""
    for method, _ in Counter(steps[place].method.NAME for place in places).most_common():
        yield {place for place in places if method == steps[place].method.NAME}
    for width in (16, 4, 1):
        for start in reversed(range(0, len(places), width)):
            yield set(places[start : start + width])


def _await(player, expected, patience):
    deadline = time.monotonic() + patience
    while (seen := player.look()) != expected and seen["reply"] == expected["reply"] and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return seen


def _differences(expected, seen):
    return [
        f"{key}\n  RabbitMQ: {expected.get(key)}\n  Leveret:  {seen.get(key)}"
        for key in expected | seen
        if expected.get(key) != seen.get(key)
    ]
