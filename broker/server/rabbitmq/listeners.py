"""The listeners that RabbitMQ would open, and their TLS."""

import socket
from typing import Final, NamedTuple

from leveret.broker.server.rabbitmq.files import Entry
from leveret.broker.server.rabbitmq.translation import Translation, refuse
from leveret.broker.server.settings import ALL_ADDRESSES

DEFAULT: Final = Entry("", "")
SHARED_TLS: Final = "ssl_options"


class Kind(NamedTuple):
    plugin: str  # Empty for AMQP, which needs none.
    prefix: str  # Of its keys.
    port: int | None = None  # If it is on unless told otherwise.
    tls_prefix: str = ""


KINDS: Final = {
    "amqp": Kind("", "listeners.tcp", 5672),
    "amqps": Kind("", "listeners.ssl", tls_prefix=SHARED_TLS),
    "http": Kind("rabbitmq_management", "management.tcp", 15672),
    "https": Kind("rabbitmq_management", "management.ssl", tls_prefix="management.ssl"),
    "metrics": Kind("rabbitmq_prometheus", "prometheus.tcp", 15692),
    "metrics_tls": Kind("rabbitmq_prometheus", "prometheus.ssl", tls_prefix="prometheus.ssl"),
    "mqtt": Kind("rabbitmq_mqtt", "mqtt.listeners.tcp", 1883),
    "mqtts": Kind("rabbitmq_mqtt", "mqtt.listeners.ssl", tls_prefix=SHARED_TLS),
    "mqtt_ws": Kind("rabbitmq_web_mqtt", "web_mqtt.tcp", 15675),
    "mqtt_wss": Kind("rabbitmq_web_mqtt", "web_mqtt.ssl", tls_prefix="web_mqtt.ssl"),
    "stomp": Kind("rabbitmq_stomp", "stomp.listeners.tcp", 61613),
    "stomps": Kind("rabbitmq_stomp", "stomp.listeners.ssl", tls_prefix=SHARED_TLS),
    "stomp_ws": Kind("rabbitmq_web_stomp", "web_stomp.tcp", 15674),
    "stomp_wss": Kind("rabbitmq_web_stomp", "web_stomp.ssl", tls_prefix="web_stomp.ssl"),
    "stream": Kind("rabbitmq_stream", "stream.listeners.tcp", 5552),
    "stream_tls": Kind("rabbitmq_stream", "stream.listeners.ssl", tls_prefix=SHARED_TLS),
}


def translate_listeners(keys: Translation, plugins: set[str]) -> None:
    tls_prefixes: dict[str, None] = {}
    for name, kind in KINDS.items():
        entry = None
        if not kind.plugin or kind.plugin in plugins:
            entry = (_listed if "listeners" in kind.prefix else _single)(keys, kind)
        if name == "http" and entry and not entry.source and "management.ssl.port" in keys.entries:
            entry = None  # RabbitMQ then serves HTTPS alone.
        is_on = entry is not None and entry.value != "none"
        keys.give(name, _address(entry.value) if entry and is_on else "off", entry or DEFAULT)
        if is_on and kind.tls_prefix:
            tls_prefixes[kind.tls_prefix] = None
            if f"{kind.tls_prefix}.certfile" not in keys.entries:
                tls_prefixes[SHARED_TLS] = None
    _translate_proxy_protocol(keys)
    if tls_prefixes:
        _translate_tls(keys, list(tls_prefixes))
    for name, infix in (("stream", ""), ("stream_tls", "tls_")):
        if keys.given[name].text != "off":
            _translate_advertised(keys, name, infix)


def _translate_proxy_protocol(keys: Translation) -> None:
    proxied: dict[str, Entry] = {}
    for protocol in "", "mqtt", "stomp", "stream", "web_mqtt", "web_stomp":
        if keys.take_flag(key := f"{protocol}.proxy_protocol".lstrip(".")):
            entry = keys.entries[key]
            proxied |= {
                name: entry for name, kind in KINDS.items() if kind.plugin.removeprefix("rabbitmq_") == protocol
            }
    if proxied:
        keys.give("proxy_protocol", ",".join(proxied), next(iter(proxied.values())))


def _translate_advertised(keys: Translation, name: str, infix: str) -> None:
    host = keys.take(f"stream.advertised_{infix}host", "stream.advertised_host")
    port = keys.take(f"stream.advertised_{infix}port")
    if entry := host or port:
        text = host.value if host else socket.gethostname()
        keys.give(f"{name}_advertise", f"{text}:{port.value}" if port else text, entry)


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    return f"{ALL_ADDRESSES if host.strip('[]') in ('', '::', '0.0.0.0') else host}:{port}"


def _listed(keys: Translation, kind: Kind) -> Entry | None:
    """There is one listener of each kind here, so any others have no effect."""
    entry = keys.take(kind.prefix, f"{kind.prefix}.default", *keys.under(kind.prefix))
    if entry:
        for key in keys.under(kind.prefix):
            if _address(keys.entries[key].value) == _address(entry.value):
                keys.take(key)
    return entry or (DEFAULT._replace(value=str(kind.port)) if kind.port else None)


def _single(keys: Translation, kind: Kind) -> Entry | None:
    if entry := keys.take(f"{kind.prefix}.listener"):
        return entry
    port = keys.take(f"{kind.prefix}.port")
    if not (port or kind.port):
        return None
    host = keys.take(f"{kind.prefix}.ip")
    return (port or host or DEFAULT)._replace(value=f"{host.value if host else ''}:{port.value if port else kind.port}")


def _translate_tls(keys: Translation, prefixes: list[str]) -> None:
    """All listeners here share their TLS settings, so each gets the strictest that any asks for."""
    verifying = [prefix for prefix in prefixes if _verifies(keys, prefix)]
    _one_file(keys, "tls_cert", [f"{prefix}.certfile" for prefix in prefixes])
    _one_file(keys, "tls_key", [f"{prefix}.keyfile" for prefix in prefixes])
    _one_file(keys, "tls_client_ca", [f"{prefix}.cacertfile" for prefix in verifying])
    for prefix in prefixes:
        for entry in keys.take_under(f"{prefix}.ciphers").values():
            refuse(entry, "a choice of ciphers. It takes TLS 1.2 or later, and ciphers with forward secrecy")
        for key in (f"{prefix}.crl_check", *keys.under(f"{prefix}.crl_sources")):
            if key in keys.entries and not keys.take_if(key, "false"):
                refuse(keys.entries[key], "fetching revocation lists. It reads those in the authorities' file")
        versions = list(keys.take_under(f"{prefix}.versions").values())
        if {entry.value for entry in versions} == {"tlsv1.3"}:
            keys.give("tls_min_version", "1.3", versions[0])
    if not verifying:
        return
    entry = keys.entries[f"{verifying[0]}.verify"]
    if "tls_client_ca" not in keys.given:
        raise ValueError(f"{entry.source}: verifying clients needs {verifying[0]}.cacertfile")
    is_optional = [keys.take_flag(f"{prefix}.fail_if_no_peer_cert") is False for prefix in verifying]
    keys.give("tls_client_certs", "optional" if all(is_optional) else "required", entry)
    if not all(is_optional) and (any(is_optional) or len(verifying) < len(prefixes)):
        keys.remarks.append(f"{entry.source} applies to every TLS listener: all of them require a client certificate")


def _verifies(keys: Translation, prefix: str) -> bool:
    entry = keys.take(f"{prefix}.verify")
    if entry and entry.value not in ("verify_peer", "verify_none"):
        raise ValueError(f"{entry.source}: it must be verify_peer or verify_none")
    if entry and entry.value == "verify_peer":
        return True
    keys.take_if(f"{prefix}.fail_if_no_peer_cert", "false")
    return False


def _one_file(keys: Translation, name: str, candidates: list[str]) -> None:
    entries = [entry for key in candidates if (entry := keys.take(key))]
    for other in entries[1:]:
        if other.value != entries[0].value:
            raise ValueError(f"{other.source} differs from {entries[0].source}: all TLS listeners here share one file")
    if entries:
        keys.give(name, entries[0].value, entries[0])
