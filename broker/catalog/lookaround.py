"""Matches expressions with look-around, without backtracking.

Each part of an expression maps the set of positions where it may start to the set where it may end. A set is the bits
of one integer, so a part costs one step however many ways there are of getting to it.
"""

import re
from collections.abc import Callable, Iterable
from re import _compiler, _parser  # type: ignore[attr-defined]  # So that the syntax is exactly that of `re`.
from typing import Any, Final

from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX

STEPS_MAX: Final = 30_000  # A few milliseconds, on a name of the greatest length.
DOUBLINGS: Final = SHORT_STRING_BYTES_MAX.bit_length()


class _Name:
    def __init__(self, text: str) -> None:
        self.text = text
        self.everywhere = (2 << len(text)) - 1
        self._found: dict[object, int] = {}

    def starts_of(self, atom: re.Pattern[str]) -> int:
        if atom not in self._found:
            self._found[atom] = sum(1 << found.start() for found in atom.finditer(self.text))
        return self._found[atom]

    def reached_by(self, part: "Part") -> int:
        if part not in self._found:
            self._found[part] = part(self, self.everywhere)
        return self._found[part]


Part = Callable[[_Name, int], int]


def compile_search(text: str) -> Callable[[str], bool]:
    """Raises re.error for what it cannot match, or not quickly."""
    parsed = _parser.parse(text, re.ASCII)
    whole = _Builder(parsed.state).sequence(parsed, parsed.state.flags, ahead=True, times=1)

    def search(text: str) -> bool:
        name = _Name(text)
        return bool(whole(name, name.everywhere))

    return search


class _Builder:
    """A part that goes `ahead` maps starts to ends, and any other the reverse. `times` is how often it may run."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self._steps = 0
        self._atoms: dict[tuple[str, int], re.Pattern[str]] = {}

    def sequence(self, items: Iterable[Any], flags: int, ahead: bool, times: int) -> Part:
        self._count(times)
        parts = [self._part(item, flags, ahead, times) for item in items][:: 1 if ahead else -1]

        def run(name: _Name, positions: int) -> int:
            for part in parts:
                positions = positions and part(name, positions)
            return positions

        return run

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > STEPS_MAX:
            raise re.error("it could take too long; with look-around, avoid repeated groups within each other")

    def _atom(self, item: Any, flags: int) -> re.Pattern[str]:
        key = repr(item), flags
        if key not in self._atoms:
            self._count(SHORT_STRING_BYTES_MAX)
            scoped = (
                _parser.SUBPATTERN,
                (None, flags, ~flags & (re.I | re.S | re.M), _parser.SubPattern(self._state, [item])),
            )
            self._atoms[key] = _compiler.compile(_parser.SubPattern(self._state, [scoped]))
        return self._atoms[key]

    def _part(self, item: Any, flags: int, ahead: bool, times: int) -> Part:
        self._count(times)
        operation, operand = str(item[0]), item[1]
        if _is_character(item):
            atom = self._atom(item, flags)
            if ahead:
                return lambda name, positions: (positions & name.starts_of(atom)) << 1
            return lambda name, positions: (positions >> 1) & name.starts_of(atom)
        match operation:
            case "AT" | "FAILURE":
                anchor = self._atom(item, flags)
                return lambda name, positions: positions & name.starts_of(anchor)
            case "SUBPATTERN":
                _, added, removed, body = operand
                return self.sequence(body, (flags | added) & ~removed, ahead, times)
            case "ASSERT" | "ASSERT_NOT":
                # A look-ahead holds where its body is reached going back from anywhere, and a look-behind the reverse.
                inner = self.sequence(operand[1], flags, ahead=operand[0] < 0, times=1)
                flip = 0 if operation == "ASSERT" else -1
                return lambda name, positions: positions & (name.reached_by(inner) ^ flip)
            case "BRANCH":
                return _any_of([self.sequence(branch, flags, ahead, times) for branch in operand[1]])
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = operand
                if least > SHORT_STRING_BYTES_MAX:
                    raise re.error("it repeats more often than a name has characters")
                if most < SHORT_STRING_BYTES_MAX or len(body) != 1 or not _is_character(body[0]):
                    rounds = min(most, least + SHORT_STRING_BYTES_MAX + 1)
                    return _repeated(self.sequence(body, flags, ahead, times * rounds), least, rounds)
                self._count(times * DOUBLINGS)
                required = _repeated(self.sequence(body, flags, ahead, times * least), least, least)
                return _run_of(self._atom(body[0], flags), required, ahead)
        raise re.error("back-references are not supported, nor here atomic groups and possessive repeats")


def _is_character(item: Any) -> bool:
    return str(item[0]) in ("LITERAL", "NOT_LITERAL", "ANY", "IN")


def _any_of(branches: list[Part]) -> Part:
    def run(name: _Name, positions: int) -> int:
        reached = 0
        for branch in branches:
            reached |= branch(name, positions)
        return reached

    return run


def _repeated(body: Part, least: int, most: int) -> Part:
    def run(name: _Name, positions: int) -> int:
        for _ in range(least):
            positions = body(name, positions)
        reached = positions
        for _ in range(most - least):
            positions = body(name, positions) & ~reached
            if not positions:
                break
            reached |= positions
        return reached

    return run


def _run_of(atom: re.Pattern[str], required: Part, ahead: bool) -> Part:
    """Any number of one kind of character, in strides that double."""

    def run(name: _Name, positions: int) -> int:
        positions, starts, stride = required(name, positions), name.starts_of(atom), 1
        while starts:
            positions |= (positions & starts) << stride if ahead else (positions >> stride) & starts
            starts &= starts >> stride
            stride *= 2
        return positions

    return run
