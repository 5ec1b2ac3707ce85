"""Reads the settings from flags, variables, a TOML file and RabbitMQ's configuration, which count in that order."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import Field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

import click

from leveret.broker.server.rabbitmq.reading import translate
from leveret.broker.server.rabbitmq.translation import Given
from leveret.broker.server.secret import load_secret, read_secret
from leveret.broker.server.settings import Settings, file_list, origin_list, pair_list, peer_list, word_list

PREFIX: Final = "LEVERET_"
CONFIG_VARIABLE: Final = "LEVERET_CONFIG"
FILE_BYTES_MAX: Final = 1 << 16  # Twenty times a file that sets and explains everything.
FIELDS: Final = {each.name: each for each in fields(Settings)}
CLIENT_VARIABLES: Final = frozenset(
    PREFIX + name for name in ("URL", "USER", "PASSWORD", "TOKEN", "CA_FILE", "CERT_FILE", "VHOST")
)
# Kubernetes sets these in every pod, for each service whose name begins with "leveret".
_SERVICE_VARIABLE: Final = re.compile(r"\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)|PORT=(tcp|udp|sctp)://)")


def key(name: str) -> str:
    return name.replace("_", "-")


def variable(name: str) -> str:
    return PREFIX + name.upper()


def load(
    flags: Mapping[str, str | bool | None],
    environment: Mapping[str, str],
    file: Path | None,
    remark: Callable[[str], object] = print,
) -> Settings:
    """Raises ValueError, in words for the operator. `remark` is told of what has no effect."""
    values = {name: _default(each) for name, each in FIELDS.items()}
    from_flags = [Given(name, str(value), f"--{key(name)}") for name, value in flags.items() if value is not None]
    own: dict[str, Given] = {}
    for given in (*(_from_file(file) if file else ()), *_from_environment(environment), *from_flags):
        values[given.name], own[given.name] = _parse(given), given
    translation = translate(values["rabbitmq_config"], environment, own)
    for given in translation.given.values():
        # A secret in a variable would otherwise beat the file that Leveret's own setting names.
        if overriding := own.get(given.name) or own.get(given.name + "_file"):
            if given.source:
                remark(f"{given.source} has no effect on {key(given.name)}, which {overriding.source} sets")
        else:
            values[given.name] = _parse(given)
    for line in translation.remarks:
        remark(line)
    if values["cluster_secret_file"] and not values["cluster_secret"]:
        values["cluster_secret"] = load_secret(values["cluster_secret_file"])
    if values["previous_cluster_secret_file"] and not values["previous_cluster_secret"]:
        values["previous_cluster_secret"] = read_secret(values["previous_cluster_secret_file"])
    return Settings(**values)


def _default(field: Field[Any]) -> Any:
    default = field.metadata["default"]
    return field.metadata["parse"](default) if isinstance(default, str) else default


def _parse(given: Given) -> Any:
    field = FIELDS[given.name]
    parse = field.metadata["parse"]
    try:
        if not given.text.strip():
            if field.metadata["default"]:
                raise ValueError("it may not be empty")
            return _default(field)
        value = click.BOOL(given.text) if parse is bool else parse(given.text)
    except click.BadParameter:
        raise ValueError(f"{given.source}: {given.text!r} is not true or false") from None
    except ValueError as error:
        raise ValueError(f"{given.source}: {error}") from None
    if parse is file_list and isinstance(value, dict):
        return {name: given.base / file for name, file in value.items()}
    return given.base / value if isinstance(value, Path) else value


def _unknown(source: str, name: str, known: Iterable[str]) -> ValueError:
    guesses = get_close_matches(name, known, n=1, cutoff=0.6)
    prefix = PREFIX if source.startswith(PREFIX) else ""
    advice = f"did you mean {prefix}{guesses[0]}?" if guesses else "`leveret serve --help` lists them"
    return ValueError(f"{source} is not a setting: {advice}")


def _from_environment(environment: Mapping[str, str]) -> Iterator[Given]:
    names = {variable(name): name for name in FIELDS}
    for each, text in environment.items():
        if each in names:
            yield Given(names[each], text, each)
        elif each.startswith(PREFIX) and not _is_for_others(each, text):
            raise _unknown(each, each.removeprefix(PREFIX).upper(), map(str.upper, [*FIELDS, "config"]))


def _is_for_others(name: str, text: str) -> bool:
    return name == CONFIG_VARIABLE or name in CLIENT_VARIABLES or bool(_SERVICE_VARIABLE.match(f"{name}={text}"))


def _from_file(file: Path) -> Iterator[Given]:
    seen: set[str] = set()
    for written, value in _read(file).items():
        name, source = written.replace("-", "_"), f"{written!r} in {file}"
        if name not in FIELDS:
            raise _unknown(source, key(written.lower()), map(key, FIELDS))
        if name in seen:
            raise ValueError(f"{source} is set twice")
        seen.add(name)
        yield Given(name, _as_text(value, FIELDS[name].metadata["parse"], source), source, file.parent)


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(FILE_BYTES_MAX + 1)
        if len(data) > FILE_BYTES_MAX:
            raise ValueError(f"{file} is larger than {FILE_BYTES_MAX >> 10} KiB, so it is hardly a settings file")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ValueError(f"cannot read {file} ({error.strerror})") from None
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text, as TOML must be: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{file} is not valid TOML: {error}") from None


def _as_text(value: object, parse: object, source: str) -> str:
    """TOML would turn a password such as 1.10 or 0x1F into other text, so text must be quoted."""
    if parse in (peer_list, pair_list, file_list) and isinstance(value, dict):
        return ",".join(f"{name}={_as_text(each, str, source)}" for name, each in value.items())
    if parse in (peer_list, origin_list, word_list) and isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, str) or (isinstance(value, int | float) and parse not in (str, Path)):
        return str(value)
    raise ValueError(f"{source}: it must be one value, in quotes")
