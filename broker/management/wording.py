"""Refusals in plain words. Over AMQP they keep RabbitMQ's Erlang terms, which client libraries match."""

import re
from typing import Final

_TYPES: Final = {
    "bool": "true or false",
    "long": "a whole number",
    "double": "a number with a fraction",
    "decimal": "a number with a fraction",
    "longstr": "text",
    "binary": "bytes",
    "array": "a list",
    "table": "an object",
    "timestamp": "a timestamp",
    "void": "null",
}
_TYPE: Final = f"({'|'.join(_TYPES)})"
_PHRASES: Final = {
    r"\{value_negative,(-\d+)\}": "{} is negative",
    r"\{value_zero,(0)\}": "it must be more than {}",
    r"\{value_too_small,(\d+)\}": "{} is too small",
    r"\{value_too_large,(\d+)\}": "{} is too large",
    rf"\{{unacceptable_type,{_TYPE}\}}": "it cannot be {}",
    rf"^invalid type '{_TYPE}' for arg": "{} will not do for the argument",
    rf" of type '{_TYPE}'": " ({})",
    r"\brabbit_(classic|quorum|stream)_queue\b": "{}",
    r"\brouting_key_but_no_dlx_defined$()": "it needs x-dead-letter-exchange too",
    r"^invalid arg\b()": "invalid argument",
}


def plain(reason: str) -> str:
    for pattern, words in _PHRASES.items():
        if found := re.search(pattern, reason):
            reason = reason.replace(found[0], words.format(_TYPES.get(found[1], found[1])))
    return reason
