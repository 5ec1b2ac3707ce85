"""Tells a misspelt name from one that is simply not ours."""

from difflib import get_close_matches
from functools import lru_cache
from typing import Final

SIMILARITY_MIN: Final = 0.88  # About one letter in eight.
NAME_CHARS_MAX: Final = 64


def intended(name: str, known: tuple[str, ...]) -> str | None:
    """The known name that an unknown one was meant to be, if any."""
    return None if name in known or len(name) > NAME_CHARS_MAX else _closest(name, known)


@lru_cache(1024)
def _closest(name: str, known: tuple[str, ...]) -> str | None:
    by_letters = {_letters(each): each for each in known}
    return next((by_letters[each] for each in get_close_matches(_letters(name), by_letters, 1, SIMILARITY_MIN)), None)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower().replace("_", "-").removeprefix("x-")))
