"""Gathers RabbitMQ's files and variables, and turns them into settings."""

import re
import socket
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Final

from leveret.broker.server.machine import available_memory
from leveret.broker.server.rabbitmq import plugins
from leveret.broker.server.rabbitmq.files import Entry, configuration_files, read_conf, read_text, without_comments
from leveret.broker.server.rabbitmq.listeners import translate_listeners
from leveret.broker.server.rabbitmq.logins import translate_logins
from leveret.broker.server.rabbitmq.translation import Translation, refuse
from leveret.broker.server.rabbitmq.volumes import remarks_on_data
from leveret.broker.server.settings import MESSAGE_BYTES_LIMIT

PREFIX: Final = "RABBITMQ_"
PEER_PORT: Final = 25672
_FIRST_USER: Final = {"default_user": "USER", "default_password": "PASS", "default_vhost": "VHOST"}
_ARGUMENTS: Final = "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"
# They say where files are, or which node the commands ask.
_READ_ELSEWHERE: Final = re.compile(r"RABBITMQ_((ADVANCED_)?CONFIG_FILES?|ENABLED_PLUGINS(_FILE)?|MNESIA_(BASE|DIR))")
_UNITS: Final = {"": 1, "b": 1} | {
    unit: (1000 if unit == letter + "b" else 1024) ** power
    for power, letter in enumerate("kmgt", 1)
    for unit in (letter, letter + "b", letter + "i", letter + "ib")
}
_LOG_LEVELS: Final = {"notice": "info", **dict.fromkeys(("critical", "alert", "emergency", "none"), "error")}
_OLD_SPELLINGS: Final = {
    "web_stomp.port": "web_stomp.tcp.port",
    "management.listener.ssl_opts.": "management.ssl.",
    "management.listener.port": "management.{}.port",
    "management.listener.ip": "management.{}.ip",
}
# What is read of Erlang terms, with the key that says the same.
_TERMS: Final = {
    **{name: name for name in ("load_definitions", "default_user", "default_pass", "default_vhost")},
    **{name: name for name in ("consumer_timeout", "max_message_size", "loopback_users")},
    "advertised_host": "stream.advertised_host",
    "advertised_port": "stream.advertised_port",
    "disk_free_limit": "disk_free_limit.absolute",
    "vm_memory_high_watermark": "vm_memory_high_watermark.relative",
}
_TERM: Final = re.compile(
    rf"""(?:\{{\s*|-\w+\s+)({"|".join(_TERMS)})(?:\s*,\s*|\s+)'?(?:(?:<<)?"([^"]*)"(?:>>)?|(\w[\w.-]*)|\[\s*\])'?\s*\}}?"""
)
_SECURITY_TERM: Final = re.compile(r"\w*(?:ssl|tls|auth_|ldap|loopback|trust_store|listener|default_pass)\w*")


def translate(directory: Path | None, environment: Mapping[str, str], own: Container[str] = ()) -> Translation:
    """With no directory, only the first user's variables are read. `own` names the settings that are given anyway.

    Raises ValueError, in words for the operator.
    """
    if directory is None:
        names = [f"{PREFIX}DEFAULT_{each}" for each in _FIRST_USER.values()]
        keys = Translation({name: Entry(environment[name], name) for name in names if environment.get(name)})
        _translate_first_user(keys)
        return keys
    if not directory.is_dir():
        raise ValueError(f"--rabbitmq-config: {directory} is not a directory")
    keys = Translation(_respelt(dict(_entries(directory, environment))))
    enabled = plugins.with_dependencies(plugins.listed(plugins.plugins_file(directory, environment), environment))
    _translate_first_user(keys)
    translate_listeners(keys, enabled)
    translate_logins(keys, enabled)
    _translate_definitions(keys, directory)
    _translate_limits(keys)
    _translate_monitoring(keys)
    if "peers" not in own:
        _translate_cluster(keys, environment)
    for name in sorted(enabled - plugins.BUILT_IN.keys()):
        keys.remarks.append(f"The plugin {name} has no effect: Leveret does not have it")
    keys.remarks += [f"{entry.source} has no effect" for entry in keys.untaken.values()]
    keys.remarks += remarks_on_data(environment)
    return keys


def _entries(directory: Path, environment: Mapping[str, str]) -> Iterator[tuple[str, Entry]]:
    for file in configuration_files(directory, environment):
        if file.suffix == ".config":
            yield from _terms(without_comments(read_text(file)), str(file))
        else:
            yield from read_conf(file, environment, [])
    if (shell := directory / "rabbitmq-env.conf").exists():
        yield str(shell), Entry("", str(shell))
    for name, value in environment.items():
        if not (name.startswith(PREFIX) and value) or _READ_ELSEWHERE.fullmatch(name):
            continue
        entry = Entry(value, name)
        if name == _ARGUMENTS:
            yield from _terms(value, name)
        elif re.match(r"RABBITMQ_(MANAGEMENT_)?(SSL|LDAP)_|RABBITMQ_ENABLE_LDAP", name):
            raise ValueError(f"{name} asks for security, and is not read: say it in rabbitmq.conf, or remove it")
        elif name.removesuffix("_FILE") in ("RABBITMQ_DEFAULT_USER", "RABBITMQ_DEFAULT_PASS"):
            text = read_text(Path(value)).rstrip("\r\n") if name.endswith("_FILE") else value
            yield name.removesuffix("_FILE"), Entry(text, name)
        elif name in ("RABBITMQ_NODE_PORT", "RABBITMQ_NODE_IP_ADDRESS"):
            host, port = environment.get("RABBITMQ_NODE_IP_ADDRESS", ""), environment.get("RABBITMQ_NODE_PORT") or 5672
            yield "listeners.tcp", Entry(f"{host}:{port}", name)
        elif not re.fullmatch(r"\w+_(SERVICE_(HOST|PORT\w*)|PORT(_\d+_\w+)?)", name):  # Kubernetes sets those.
            yield name, entry


def _terms(text: str, place: str) -> Iterator[tuple[str, Entry]]:
    """Erlang terms are not parsed. A few plain values are picked out, and the rest is reported."""
    for match in _TERM.finditer(text):
        entry = Entry(match[3] or "none" if match[2] is None else match[2], f"{match[1]} ({place})")
        if match[1].startswith("default_") and re.search("rabbitmq_(mqtt|stomp)", text):  # Those use the same names.
            raise ValueError(f"{entry.source} could be the broker's or a plugin's: say it in rabbitmq.conf")
        yield _TERMS[match[1]], entry
    rest = re.sub(r'"(?:[^"\\]|\\.)*"', "", _TERM.sub("", text))
    if security := _SECURITY_TERM.search(rest):
        refuse(Entry("", f"{security[0]} ({place})"), "reading it from Erlang terms. It can be said in rabbitmq.conf")
    if re.search(r"\w", re.sub(r"\brabbit\w*", "", rest)):
        yield place, Entry("", f"The rest of {place}" if _TERM.search(text) else place)


def _respelt(entries: dict[str, Entry]) -> dict[str, Entry]:
    is_secure = (flag := entries.pop("management.listener.ssl", None)) and flag.as_flag()

    def modern(key: str) -> str:
        for old, new in _OLD_SPELLINGS.items():
            if key.startswith(old):
                return new.format("ssl" if is_secure else "tcp") + key.removeprefix(old)
        return key

    return {modern(key): entry for key, entry in entries.items()}


def _translate_first_user(keys: Translation) -> None:
    for name, word in _FIRST_USER.items():
        keys.copy(name, f"{PREFIX}DEFAULT_{word}", f"default_{word.lower()}")


def _translate_definitions(keys: Translation, directory: Path) -> None:
    backend = keys.take("definitions.import_backend")
    if backend and not backend.value.endswith(("local", "local_filesystem")):
        raise ValueError(f"{backend.source}: definitions are not downloaded: mount them, and set load_definitions")
    keys.copy("definitions", "definitions.local.path", "load_definitions", "management.load_definitions")
    if "definitions" not in keys.given and (file := directory / "definitions.json").exists():
        keys.remarks.append(f"{file} has no effect, as no load_definitions names it")


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)\s*([a-z]*)", text.lower())
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{text!r} is not a size such as 512MiB or 2GB")
    return int(float(match[1]) * _UNITS[match[2]])


def _number(text: str) -> float:
    if not re.fullmatch(r"\d{1,15}(\.\d{1,9})?", text):
        raise ValueError(f"{text!r} is not a number such as 2 or 0.6")
    return float(text)


def _times_memory(text: str) -> str:
    return str(int(_number(text) * available_memory()))


def _translate_limits(keys: Translation) -> None:
    for name, prefix, relative in (
        ("memory_limit", "vm_memory_high_watermark", lambda text: f"{round(_number(text) * 100)}%"),
        ("disk_free_limit", "disk_free_limit", _times_memory),
    ):
        keys.copy(name, f"{prefix}.absolute", convert=lambda text: str(_size(text)))
        if name not in keys.given:
            keys.copy(name, f"{prefix}.relative", convert=relative)
    keys.copy("max_message_size", "max_message_size", convert=lambda text: str(min(_size(text), MESSAGE_BYTES_LIMIT)))
    if (entry := keys.entries.get("max_message_size")) and _size(entry.value) > MESSAGE_BYTES_LIMIT:
        keys.remarks.append(f"{entry.source} is lowered to {MESSAGE_BYTES_LIMIT >> 20} MiB, the most that is possible")
    keys.copy("heartbeat", "heartbeat")
    keys.copy("consumer_timeout", "consumer_timeout", convert=lambda text: f"{min(_number(text) / 1000, 1e8):.3f}")
    if not keys.take_if("cluster_queue_limit", "infinity"):
        keys.copy("max_queues", "cluster_queue_limit")
    expiry, nearest = "mqtt.max_session_expiry_interval_seconds", {"infinity": "999999999", "0": "1"}
    keys.copy("mqtt_session_expiry", expiry, convert=lambda text: nearest.get(text, text))
    origins = [each for kind in ("mqtt", "stomp") for each in keys.take_under(f"web_{kind}.allow_origins").values()]
    if origins := [entry for entry in origins if entry.value != "none"]:
        keys.give("websocket_origins", ",".join(entry.value for entry in origins), origins[0])


def _translate_monitoring(keys: Translation) -> None:
    levels = "log.console.level", "log.default.level", "log.file.level"
    keys.copy("log_level", *levels, convert=lambda level: _LOG_LEVELS.get(level, level))
    keys.copy("log_format", "log.console.formatter", convert=lambda form: form.replace("plaintext", "text"))
    keys.take_if("log.console", "true")
    keys.take_if("log.file", "false")
    keys.copy("metrics_login", "prometheus.authentication.enabled")
    keys.copy("metrics_per_object", "prometheus.return_per_object_metrics")


def _translate_cluster(keys: Translation, environment: Mapping[str, str]) -> None:
    """Left out, it would give brokers that each look healthy, and share nothing."""
    backend = keys.take("cluster_formation.peer_discovery_backend")
    if backend and not backend.value.endswith(("classic_config", "classic")):
        raise ValueError(f"{backend.source}: Leveret does not discover its peers: list them in LEVERET_PEERS")
    nodes = list(keys.take_under("cluster_formation.classic_config.nodes").values())
    hosts = [entry.value.rpartition("@")[2] for entry in nodes]
    if len(hosts) < 2:
        return
    keys.give("peers", ",".join(f"{host.partition('.')[0]}={host}:{PEER_PORT}" for host in hosts), nodes[0])
    own = keys.take("RABBITMQ_NODENAME") or Entry("", "the host's name")
    keys.give("name", (own.value.partition("@")[2] or socket.gethostname()).partition(".")[0], own)
    cookie = Path(environment.get("HOME", "/"), ".erlang.cookie")
    keys.copy("cluster_secret", "RABBITMQ_ERLANG_COOKIE")
    if "cluster_secret" not in keys.given and cookie.exists():
        keys.give("cluster_secret_file", str(cookie), Entry("", str(cookie)))
