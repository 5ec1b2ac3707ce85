"""What a node can be told, defined once for flags, environment variables and the settings file."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Final, NamedTuple

from leveret.broker.sizes import size
from leveret.raft.levels import FIRST_LEVEL, LATEST_LEVEL

MESSAGE_BYTES_LIMIT: Final = 128 << 20
SECRET_CHARACTERS_MIN: Final = 20
PEER_TIMEOUT_SECONDS_MAX: Final = 20  # A failover must fit in the 30 s for which a client waits for a leader.
WORKERS_MAX: Final = 64
ALL_ADDRESSES: Final = "*"  # As a host to listen on: IPv4 and IPv6, as far as the machine has them.
_NODE_NAME: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(text: str) -> Address:
    host, _, port = text.strip().rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or not 0 < int(port) < 65536:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return Address(host.strip("[]"), int(port))


def listener(text: str) -> Address | None:
    if text.strip().lower() in ("off", "none", "false"):
        return None
    try:
        return address(text)
    except ValueError as error:
        raise ValueError(f"{error}, or off") from None


def advertised(text: str) -> Address:
    """The port is zero if it is left out."""
    found = re.fullmatch(r"\s*([\w.-]+|\[[0-9a-fA-F:.]+\])(:.*)?\s*", text, re.ASCII)
    if not found or found[1] in ("0.0.0.0", "[::]"):
        raise ValueError(f"{text!r} is not a HOST or HOST:PORT that a client could connect to")
    return address(text) if found[2] else Address(found[1].strip("[]"), 0)


def count(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or not int(text):
        raise ValueError(f"{text!r} is not a whole number above zero")
    return int(text)


def worker_count(text: str) -> int:
    if count(text) > (WORKERS_MAX if sys.platform == "linux" else 1):
        raise ValueError(f"a node can have up to {WORKERS_MAX} workers on Linux, and one elsewhere")
    return count(text)


def zone_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", text.strip()):
        raise ValueError(f"{text!r} is not a zone's name, which is a letter or digit and up to 62 more, or '-_.'")
    return "" if text.strip().lower() == "off" else text.strip().lower()


def node_name(text: str) -> str:
    if not _NODE_NAME.fullmatch(text.strip()):
        raise ValueError(f"{text!r} is not a node name, which is a letter or digit and up to 62 more, or '-' or '_'")
    return text.strip()


def peer_list(text: str) -> dict[str, Address]:
    peers: dict[str, Address] = {}
    for item in filter(str.strip, text.split(",")):
        name, equals, place = item.partition("=")
        if not equals:
            raise ValueError(f"{item.strip()!r} is not NAME=HOST:PORT")
        if node_name(name) in peers:
            raise ValueError(f"{name.strip()} is listed twice")
        if address(place).host == ALL_ADDRESSES:
            raise ValueError(f"{item.strip()!r} does not say where to reach that node")
        peers[node_name(name)] = address(place)
    return peers


def origin_list(text: str) -> tuple[str, ...]:
    origins = tuple(filter(None, (item.strip().lower().rstrip("/") for item in text.split(","))))
    for origin in origins:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
            raise ValueError(f"{origin!r} is not an origin such as https://app.example.com, or *")
    return origins


def proxied_listeners(text: str) -> tuple[str, ...]:
    names = tuple(filter(None, (item.strip().lower().replace("-", "_") for item in text.split(","))))
    known = [
        each.name for each in fields(Settings) if re.fullmatch(r"(amqp|mqtt|stomp|stream)(s|_tls|_wss?)?", each.name)
    ]
    for name in names:
        if name not in known:
            raise ValueError(f"{name!r} is not one of {', '.join(known).replace('_', '-')}")
    return names


def message_size(text: str) -> int:
    if not 0 < size(text) <= MESSAGE_BYTES_LIMIT:
        raise ValueError("it must be between 1 byte and 128MiB")
    return size(text)


def share_or_size(text: str) -> float | int:
    """A share is a float, and a size an int."""
    if "%" not in text:
        return size(text)
    if not re.fullmatch(r"\s*([1-9]\d?|100)%\s*", text):
        raise ValueError(f"{text!r} is not a share from 1% to 100%")
    return int(text.strip()[:-1]) / 100


def seconds(text: str) -> float:
    if not re.fullmatch(r"\s*\d{1,9}(\.\d+)?\s*", text) or not float(text):
        raise ValueError(f"{text!r} is not a number of seconds above zero")
    return float(text)


def heartbeat(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,5}\s*", text) or int(text) > 0xFFFF:
        raise ValueError(f"{text!r} is not a whole number of seconds from 0 to 65535")
    return int(text)


def feature_level(text: str) -> int:
    return int(one_of(*map(str, range(FIRST_LEVEL, LATEST_LEVEL + 1)))(text))


def peer_timeout(text: str) -> float:
    if not 1 <= seconds(text) <= PEER_TIMEOUT_SECONDS_MAX:
        raise ValueError(f"it must be between 1 and {PEER_TIMEOUT_SECONDS_MAX} seconds")
    return seconds(text)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.strip().lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text.strip().lower()

    return parse


def truth(text: str) -> bool:
    return one_of("true", "false")(text) == "true"


def word_list(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def pair_list(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        name, _, value = map(str.strip, item.partition("="))
        if not (name and value):
            raise ValueError(f"{item.strip()!r} is not NAME=VALUE")
        if name in pairs:
            raise ValueError(f"{name} is listed twice")
        pairs[name] = value
    return pairs


def file_list(text: str) -> dict[str, Path]:
    return {name: Path(file) for name, file in pair_list(text).items()}


def setting(default: str | bool | None, parse: Callable[[str], Any], metavar: str, help: str, **more: bool) -> Any:
    """`secret=True` keeps it off the command line, where other users of the machine could read it."""
    metadata = {"default": default, "parse": parse, "metavar": metavar, "help": help, **more}
    return field(repr=not more.get("secret"), metadata=metadata)


def optional_listener(clients: str, **traits: bool) -> Any:
    """`tls=True` for one that needs the TLS settings, and `ws=True` for a WebSocket."""
    return setting(None, listener, "HOST:PORT", f"Where to listen for {clients}.", **traits)


def listeners_with(trait: str) -> list[str]:
    return [each.name for each in fields(Settings) if each.metadata.get(trait)]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Settings:
    name: str = setting("n0", node_name, "NAME", "This node's name.")
    zone: str | None = setting(
        None, zone_name, "NAME|off", "Where it is. A queue's replicas go to different zones.  [default: as before]"
    )
    workers: int | None = setting(
        None, worker_count, "N", "Its processes.  [default: as before, or half the cores for a new node]"
    )
    peers: dict[str, Address] = setting("", peer_list, "NAME=HOST:PORT,...", "The cluster's nodes, this one included.")
    peer_listen: Address | None = setting(None, address, "HOST:PORT", "Where to listen, if not as in --peers.")
    peer_timeout: float = setting("1", peer_timeout, "SECONDS", "Take a peer for down when it is silent for this long.")
    data_dir: Path = setting("leveret-data", Path, "DIR", "Where this node keeps its data.")
    rabbitmq_config: Path | None = setting(
        None, Path, "DIR", "Read rabbitmq.conf and the rest here, and listen where RabbitMQ would."
    )
    control_file: Path | None = setting(None, Path, "FILE", "Write here what lets the image's rabbitmqctl in.")
    amqp: Address | None = setting("127.0.0.1:5672", listener, "HOST:PORT|off", "Where to listen for AMQP clients.")
    http: Address | None = setting("127.0.0.1:15672", listener, "HOST:PORT|off", "Where to listen for HTTP clients.")
    amqps: Address | None = optional_listener("AMQP clients over TLS", tls=True)
    https: Address | None = optional_listener("HTTP clients over TLS", tls=True)
    metrics: Address | None = optional_listener("Prometheus alone, usually on port 15692")
    metrics_tls: Address | None = optional_listener("the same over TLS, usually on port 15691", tls=True)
    metrics_login: bool = setting(False, bool, "", "Ask for a monitoring user's login on those two.")
    metrics_per_object: bool = setting(False, bool, "", "Let /metrics on those two tell of each queue.")
    mqtt: Address | None = optional_listener("MQTT clients, usually on port 1883")
    mqtts: Address | None = optional_listener("MQTT clients over TLS, usually on port 8883", tls=True)
    mqtt_ws: Address | None = optional_listener("MQTT over WebSockets, usually on port 15675", ws=True)
    mqtt_wss: Address | None = optional_listener("the same over TLS, usually on port 15676", ws=True, tls=True)
    mqtt_session_expiry: int = setting(
        "2592000", count, "SECONDS", "Keep an absent MQTT client's session at most this long."
    )
    stomp: Address | None = optional_listener("STOMP clients, usually on port 61613")
    stomps: Address | None = optional_listener("STOMP clients over TLS, usually on port 61614", tls=True)
    stomp_ws: Address | None = optional_listener("STOMP over WebSockets, usually on port 15674", ws=True)
    stomp_wss: Address | None = optional_listener("the same over TLS, usually on port 15673", ws=True, tls=True)
    stream: Address | None = optional_listener("clients of the stream protocol, usually on port 5552")
    stream_tls: Address | None = optional_listener("the same over TLS, usually on port 5551", tls=True)
    stream_advertise: Address | None = setting(
        None, advertised, "HOST[:PORT]", "Where stream clients are told to find this node, or its load balancer."
    )
    stream_tls_advertise: Address | None = setting(None, advertised, "HOST[:PORT]", "The same for those that use TLS.")
    websocket_origins: tuple[str, ...] = setting(
        "", origin_list, "URL,...|*", "Whose pages may open WebSockets.  [default: those of this node's host]"
    )
    proxy_protocol: tuple[str, ...] = setting(
        "", proxied_listeners, "amqp,mqtts,...", "Listeners whose clients must all come with a PROXY header."
    )
    anonymous_user: str | None = setting(None, str, "NAME", "Who MQTT and STOMP clients are if they name no user.")
    max_http_connections: int = setting("1000", count, "N", "Beyond this many, the longest idle one is closed.")
    tls_cert: Path | None = setting(None, Path, "FILE", "The node's certificate and its chain, in PEM.")
    tls_key: Path | None = setting(None, Path, "FILE", "Its private key, unless that is in the same file.")
    tls_client_ca: Path | None = setting(None, Path, "FILE", "The authorities that sign clients' certificates.")
    tls_client_certs: str | None = setting(
        None, one_of("required", "optional"), "required|optional", "Must clients show one?  [default: required]"
    )
    tls_no_cert_login: bool = setting(False, bool, "", "Never take a client's certificate in place of a password.")
    tls_min_version: str = setting("1.2", one_of("1.2", "1.3"), "1.2|1.3", "The oldest TLS that clients may use.")
    cluster_secret: str | None = setting(None, str, "TEXT", "Shared by the nodes of a cluster.", secret=True)
    cluster_secret_file: Path | None = setting(None, Path, "FILE", "Holds the cluster secret. Made if it is missing.")
    previous_cluster_secret: str | None = setting(None, str, "TEXT", "Accepted too, for a change.", secret=True)
    previous_cluster_secret_file: Path | None = setting(
        None, Path, "FILE", "Holds the secret that is being replaced, while some nodes still have only that."
    )
    default_user: str = setting("guest", str, "NAME", "The first user of a new cluster.")
    default_password: str = setting("guest", str, "TEXT", "That user's password.", secret=True)
    default_vhost: str = setting("/", str, "NAME", "A vhost that a new cluster has for that user, besides /.")
    allow_remote_guest: bool = setting(False, bool, "", "Let `guest` log in from other machines.")
    oauth_resource_server_id: str | None = setting(None, str, "ID", "Accept OAuth 2 tokens for this audience.")
    oauth_issuer: str | None = setting(None, str, "URL", "Who issues them, and says where its keys are.")
    oauth_jwks_uri: str | None = setting(None, str, "URL", "Where the keys are, if the issuer is not to be asked.")
    oauth_ca_file: Path | None = setting(None, Path, "FILE", "Trust these authorities for those two addresses.")
    oauth_signing_keys: dict[str, Path] = setting("", file_list, "ID=FILE,...", "Keys in files, in PEM or JSON.")
    oauth_default_key: str | None = setting(None, str, "ID", "The key of a token that names none.")
    oauth_algorithms: tuple[str, ...] = setting("", word_list, "NAME,...", "Accept only these, such as RS256.")
    oauth_verify_aud: bool = setting("true", truth, "true|false", "Whether a token must name the audience.")
    oauth_scope_prefix: str | None = setting(
        None, str, "TEXT", "What scopes begin with; '' for nothing.  [default: the audience and a dot]"
    )
    oauth_additional_scopes_key: tuple[str, ...] = setting("", word_list, "CLAIM,...", "More claims with scopes.")
    oauth_preferred_username_claims: tuple[str, ...] = setting(
        "", word_list, "CLAIM,...", "Claims that name the user, ahead of sub and client_id."
    )
    oauth_scope_aliases: dict[str, str] = setting("", pair_list, "ALIAS=SCOPES,...", "What roles stand for.")
    definitions: Path | None = setting(
        None, Path, "PATH", "A JSON file, or a folder of them, to import at every start."
    )
    max_message_size: int = setting("16MiB", message_size, "SIZE", "The largest message body, up to 128MiB.")
    max_queues: int | None = setting(
        None, count, "N", "The most queues that the cluster may have.  [default: 50000, or what memory allows]"
    )
    memory_limit: float | int = setting(
        "60%", share_or_size, "SIZE|N%", "Block publishers above this much memory, of the machine's or container's."
    )
    disk_free_limit: int | None = setting(
        None, size, "SIZE", "Block publishers below this much free disk.  [default: 576MiB, or half a smaller volume]"
    )
    heartbeat: int = setting("60", heartbeat, "SECONDS", "The timeout proposed to AMQP 0-9-1 clients, or 0 for none.")
    consumer_timeout: float | None = setting(None, seconds, "SECONDS", "Cancel a consumer that holds a message longer.")
    disconnected_timeout: float = setting(
        "10", seconds, "SECONDS", "Give up the consumers and transient queues of a node unreachable for this long."
    )
    max_feature_level: int = setting(
        str(LATEST_LEVEL), feature_level, "LEVEL", "Hold the cluster at this feature level, to be able to roll back."
    )
    log_level: str = setting(
        "info", one_of("debug", "info", "warning", "error"), "LEVEL", "One of debug, info, warning and error."
    )
    log_format: str = setting("text", one_of("text", "json"), "text|json", "With json, each line is one object.")

    @property
    def cluster_secrets(self) -> list[str]:
        return [each for each in (self.cluster_secret, self.previous_cluster_secret) if each]

    def __post_init__(self) -> None:
        if self.tls_client_certs == "required" and not self.tls_client_ca:
            raise ValueError("no client would be asked for a certificate: --tls-client-certs needs --tls-client-ca")
        if self.peers and self.name not in self.peers:
            raise ValueError(f"--peers does not list this node, {self.name}: add it, or correct --name")
        if len(self.peers) > 1 and len(self.cluster_secret or "") < SECRET_CHARACTERS_MIN:
            raise ValueError(
                f"a node with peers needs LEVERET_CLUSTER_SECRET, the same on all nodes and at least "
                f"{SECRET_CHARACTERS_MIN} characters long: make one with `openssl rand -hex 24`"
            )
        if self.previous_cluster_secret is not None:
            if len(self.previous_cluster_secret) < SECRET_CHARACTERS_MIN:
                raise ValueError(f"the previous cluster secret has under {SECRET_CHARACTERS_MIN} characters")
            if self.cluster_secret in (None, self.previous_cluster_secret):
                raise ValueError("a previous cluster secret needs a new one, in LEVERET_CLUSTER_SECRET or its file")
        for name in "stream", "stream_tls":
            if getattr(self, f"{name}_advertise") and not getattr(self, name):
                raise ValueError(f"{flag(name)}-advertise would have no effect: add {flag(name)}")
        secure = [flag(name) for name in listeners_with("tls") if getattr(self, name)]
        if secure and not self.tls_cert:
            raise ValueError(f"TLS listeners ({', '.join(secure)}) need --tls-cert")
        if (self.tls_cert or self.tls_key or self.tls_client_ca) and not secure:
            choices = ", ".join(map(flag, listeners_with("tls")))
            raise ValueError(f"the TLS settings would have no effect: add one or more of {choices}")
