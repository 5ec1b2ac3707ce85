"""Where RabbitMQ's configuration files are, and their syntax. No error quotes a value, which may be a password."""

import re
from collections.abc import Iterator, Mapping
from glob import glob
from pathlib import Path
from typing import Final, NamedTuple

FILE_BYTES_MAX: Final = 1 << 20
INCLUDES_MAX: Final = 100
_ENTRY: Final = re.compile(r"([\w.\\$-]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'\s*(?:#.*)?|([^#]*)(?:#.*)?)", re.ASCII)
_INCLUDE: Final = re.compile(r"include\s+([^#=\s][^#]*)(?:#.*)?")


class Entry(NamedTuple):
    value: str
    source: str  # How a message refers to it.
    base: Path = Path()  # What a relative path starts from.

    def as_flag(self) -> bool:
        if self.value.lower() not in ("true", "false", "on", "off"):
            raise ValueError(f"{self.source}: it must be true or false")
        return self.value.lower() in ("true", "on")


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(FILE_BYTES_MAX + 1)
        if len(data) > FILE_BYTES_MAX:
            raise ValueError(f"{file} is larger than {FILE_BYTES_MAX >> 20} MiB, so it is hardly a configuration file")
        if b"\0" in data:
            raise UnicodeError
        return data.decode("utf-8-sig")
    except IsADirectoryError:
        raise ValueError(f"{file} is a directory, which Docker makes when the file to mount is missing") from None
    except OSError as error:
        raise ValueError(f"cannot read {file} ({error.strerror})") from None
    except UnicodeError:
        raise ValueError(f"{file} is not UTF-8 text: save it as UTF-8") from None


def configuration_files(directory: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    """In the order in which they override each other. Those that end in .config hold Erlang terms."""
    main = Path(environment.get("RABBITMQ_CONFIG_FILE") or directory / "rabbitmq")
    names = [main] if main.suffix in (".conf", ".config") else [Path(f"{main}.config"), Path(f"{main}.conf")]
    if environment.get("RABBITMQ_CONFIG_FILE") and not any(map(Path.exists, names)):
        raise ValueError(f"RABBITMQ_CONFIG_FILE: there is no {names[-1]}")
    more = Path(environment.get("RABBITMQ_CONFIG_FILES") or directory / "conf.d")
    try:
        if more.is_dir():
            names += sorted(file for file in more.iterdir() if file.suffix == ".conf" and file.name[0] != ".")
        else:
            names += sorted(map(Path, glob(str(more))))
        names.append(Path(environment.get("RABBITMQ_ADVANCED_CONFIG_FILE") or directory / "advanced.config"))
        yield from filter(Path.exists, names)
    except OSError as error:
        raise ValueError(f"cannot read {error.filename} ({error.strerror})") from None


def read_conf(file: Path, environment: Mapping[str, str], seen: list[Path]) -> Iterator[tuple[str, Entry]]:
    seen.append(file)
    if len(seen) > INCLUDES_MAX:
        raise ValueError(f"over {INCLUDES_MAX} files are included: does {file} include itself?")
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(file)), 1):
        line, place = line.strip(), f"{file}, line {number}"
        if match := _ENTRY.fullmatch(line):
            value = match[3].strip() if match[2] is None else match[2].replace("\\'", "'")
            yield match[1], Entry(_expanded(value, environment, place), f"{match[1]} ({place})", file.parent)
        elif match := _INCLUDE.fullmatch(line):
            for name in sorted(glob(match[1].strip(), root_dir=file.parent)) or [match[1].strip()] * ("*" not in line):
                yield from read_conf(file.parent / name, environment, seen)
        elif line and not line.startswith("#"):
            raise ValueError(f"{place}: that is not `key = value`, nor a comment that begins with #")


def _expanded(value: str, environment: Mapping[str, str], place: str) -> str:
    def look_up(match: re.Match[str]) -> str:
        if match[1] not in environment:
            raise ValueError(f"{place}: the variable {match[1]} is not set")
        return environment[match[1]]

    if value.startswith("encrypted:"):
        raise ValueError(f"{place}: Leveret cannot decrypt a value: give it as a variable, in the form $(NAME)")
    return re.sub(r"\$\((\w+)\)", look_up, value)


def without_comments(erlang: str) -> str:
    return re.sub(r'("(?:[^"\\]|\\.)*")|%[^\r\n]*', r"\1", erlang)
