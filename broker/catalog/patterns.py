"""Regular expressions from users, which run on the event loop and so must never take long.

RE2 matches in linear time, but has no look-around, and `^(?!amq\\.).*` is a common permission. What RE2 cannot compile
goes to Python's backtracking engine, provided that its worst case on a name of the greatest length is small.
Otherwise it goes to `lookaround`, which is slower on most names, and never slow.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]  # Only the engine's own parse tells what it will do.
from typing import Any, Final

import re2

from leveret.broker.catalog import lookaround
from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, to_bytes

PATTERN_CHARS_MAX: Final = 16_384  # Room for a permission that lists several hundred names.
AUTOMATON_BYTES_MAX: Final = 1 << 20  # For each pattern; RE2 refuses one that needs more.
BACKTRACKING_STEPS_MAX: Final = 300_000  # A few milliseconds: two unbounded repeats in a row pass, three do not.
BACKTRACKING_CHARS_MAX: Final = 1024  # Its compiler is slow, and takes milliseconds over one wide range.
BACKTRACKING_GROUPS_MAX: Final = 64  # Python parses groups recursively.
REMEMBERED_NAMES_MAX: Final = 512  # For each pattern. More only cost a search each.

_OPTIONS: Final = re2.Options()
_OPTIONS.max_mem = AUTOMATON_BYTES_MAX
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True

# PCRE's named classes, and the like, mean something else to Python, which only warns of it.
_AMBIGUOUS_SET: Final = re.compile(r"\[\[|\[:|\[[^]]*(?:--|&&|~~|\|\|)")
_LITERAL: Final = re.compile(r"(\^?)((?:[\w-]|\\\.)*)(?:\.\*)?", re.ASCII)


class Pattern:
    """Matches anywhere in a name. Raises BrokerError if the text is invalid or could be slow."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.search, self.level = _compile(text)  # The feature level that it needs.
        self._answers: dict[str, bool] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and other.text == self.text

    def matches(self, name: str) -> bool:
        """Like `search`, for names that tend to come again."""
        answer = self._answers.get(name)
        if answer is None:
            answer = self.search(name)
            if len(self._answers) >= REMEMBERED_NAMES_MAX:
                self._answers.clear()
            if len(name) <= SHORT_STRING_BYTES_MAX:
                self._answers[name] = answer
        return answer


@lru_cache(256)
def compile_pattern(text: str) -> Pattern:
    """Shares one pattern among the many permissions that have the same text."""
    return Pattern(text)


def _compile(text: str) -> tuple[Callable[[str], bool], int]:
    if len(text) > PATTERN_CHARS_MAX:
        raise invalid(f"a regular expression may have at most {PATTERN_CHARS_MAX} characters")
    if literal := _LITERAL.fullmatch(text):  # Most policies', and a new one is matched against every queue at once.
        part = literal[2].replace("\\", "")
        return (lambda name: name.startswith(part)) if literal[1] else (lambda name: part in name), 1
    try:
        linear = re2.compile(to_bytes(text), _OPTIONS)
    except re2.error:
        search, level = _compile_with_lookaround(text)
        # The bounds hold only up to this length, which only a key in a CC or BCC header can exceed.
        return lambda name: len(name) <= SHORT_STRING_BYTES_MAX and bool(search(name)), level
    return lambda name: linear.search(to_bytes(name)) is not None, 1


def _compile_with_lookaround(text: str) -> tuple[Callable[[str], object], int]:
    try:
        if len(text) > BACKTRACKING_CHARS_MAX or text.count("(") > BACKTRACKING_GROUPS_MAX:
            limits = f"{BACKTRACKING_CHARS_MAX} characters and {BACKTRACKING_GROUPS_MAX} groups"
            raise re.error(f"RE2 does not accept it, and with look-around the limits are {limits}")
        if _AMBIGUOUS_SET.search(text):
            raise re.error("a named or nested character class cannot be combined with look-around")
        with suppress(re.error):
            return _compile_backtracking(text).search, 1
        return lookaround.compile_search(text), 2
    except (re.error, OverflowError, ValueError) as error:
        raise invalid(f"invalid regular expression '{text}': {error}") from None


def _compile_backtracking(text: str) -> re.Pattern[str]:
    parsed = _parser.parse(text, re.ASCII)
    steps, _ = _worst_case(parsed)
    anchored = text.startswith("^") and parsed[0][0] is _parser.AT and not parsed.state.flags & re.MULTILINE
    _bounded(steps if anchored else steps * (SHORT_STRING_BYTES_MAX + 1))
    return re.compile(text, re.ASCII)


def _bounded(steps: int) -> int:
    if steps > BACKTRACKING_STEPS_MAX:
        raise re.error("it could take too long")
    return steps


def _worst_case(sequence: Iterable[tuple[Any, Any]]) -> tuple[int, int]:
    """Bounds the steps to try every way of matching, and the number of ways, each of which retries what follows."""
    steps, ways = 1, 1
    for operation, operand in sequence:
        item_steps, item_ways = _worst_case_of_item(str(operation), operand)
        steps = _bounded(steps + ways * item_steps)
        ways *= item_ways
    return steps, ways


def _worst_case_of_item(operation: str, operand: Any) -> tuple[int, int]:
    match operation:
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "AT" | "FAILURE":
            return 1, 1
        case "IN":
            return 1 + len(operand) // 8, 1
        case "SUBPATTERN":
            return _worst_case(operand[-1])
        case "ASSERT" | "ASSERT_NOT":
            return _worst_case(operand[-1])[0], 1
        case "ATOMIC_GROUP":
            return _worst_case(operand)[0], 1
        case "BRANCH":
            branches = [_worst_case(branch) for branch in operand[-1]]
            return sum(steps for steps, _ in branches), sum(ways for _, ways in branches)
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, body = operand
            if least > SHORT_STRING_BYTES_MAX:
                raise re.error("it repeats more often than a name has characters")
            body_steps, body_ways = _worst_case(body)
            steps, ways, paths = 1, int(least == 0), 1
            # Beyond the required rounds, each round must consume a character.
            for rounds in range(1, min(most, least + SHORT_STRING_BYTES_MAX) + 1):
                steps = _bounded(steps + paths * body_steps)
                paths *= body_ways
                ways += paths if rounds >= least else 0
            return steps, ways
    raise re.error("back-references are not supported")
