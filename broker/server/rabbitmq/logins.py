"""Who may log in, and how. What would let in more than RabbitMQ does stops the start."""

from typing import Final

from leveret.broker.server.rabbitmq.files import Entry
from leveret.broker.server.rabbitmq.translation import Translation, refuse

GUEST: Final = "guest"
_INTERNAL: Final = ("internal", "rabbit_auth_backend_internal")
_OAUTH: Final = ("oauth2", "oauth", "rabbit_auth_backend_oauth2")
# By key or prefix: the values that ask for nothing, and what any other asks for.
_LACKING: Final = {
    "credential_validator": (("rabbit_credential_validator_accept_everything",), "rules for passwords"),
    "default_permissions": ((".*",), "a first user with fewer permissions. Definitions can give it those"),
    "default_user_tags.administrator": (("true",), "a first user who is no administrator"),
    "management.disable_basic_auth": (("false",), "an HTTP API that takes no passwords"),
    "management.oauth_disable_basic_auth": (("false",), "a console that takes no passwords"),
    "management.restrictions": (("false",), "restrictions on administrators"),
    "trust_store": ((), "a list of trusted certificates"),
}
_OAUTH_KEYS: Final = {
    "oauth_resource_server_id": ("resource_server_id",),
    "oauth_issuer": ("issuer",),
    "oauth_jwks_uri": ("jwks_uri", "jwks_url"),
    "oauth_ca_file": ("https.cacertfile",),
    "oauth_default_key": ("default_key",),
    "oauth_verify_aud": ("verify_aud",),
    "oauth_additional_scopes_key": ("additional_scopes_key",),
}


def translate_logins(keys: Translation, plugins: set[str]) -> None:
    for prefix, (harmless, lack) in _LACKING.items():
        for entry in keys.take_under(prefix).values():
            if entry.value not in harmless:
                refuse(entry, lack)
    if "rabbitmq_trust_store" in plugins:
        refuse(Entry("", "The plugin rabbitmq_trust_store"), _LACKING["trust_store"][1])
    _translate_loopback(keys)
    _translate_mechanisms(keys)
    _translate_anonymous(keys)
    _translate_backends(keys)


def _translate_loopback(keys: Translation) -> None:
    # In RabbitMQ's image anyone may be guest. Here that takes naming it, or its password, in so many words.
    named = keys.entries.get("RABBITMQ_DEFAULT_USER") or keys.entries.get("RABBITMQ_DEFAULT_PASS")
    user = keys.given.get("default_user")
    if named and (user is None or user.text == GUEST):
        keys.give("allow_remote_guest", "true", named)
    for key in keys.under("loopback_users"):
        entry, name = keys.entries[key], key.partition(".")[2]
        is_local = keys.take_flag(key) if name else not keys.take_if(key, "none")
        if name == GUEST or not (name or is_local):
            keys.give("allow_remote_guest", str(not is_local), entry)
        elif is_local:
            refuse(entry, f"keeping any user but {GUEST} to this machine")


def _translate_mechanisms(keys: Translation) -> None:
    mechanisms = {entry.value: entry for entry in keys.take_under("auth_mechanisms").values()}
    if mechanisms and not mechanisms.keys() & {"PLAIN", "AMQPLAIN"}:
        refuse(next(iter(mechanisms.values())), "turning passwords off. Users can be left without one")
    flags = [keys.take_flag(f"{protocol}.ssl_cert_login") for protocol in ("mqtt", "stomp", "stream")]
    if (authorities := keys.given.get("tls_client_ca")) is None:
        return
    if "EXTERNAL" not in mechanisms and not any(flags):
        keys.give("tls_no_cert_login", "true", Entry("", authorities.source))
    elif not keys.take_if("ssl_cert_login_from", "common_name"):
        raise ValueError(
            "a certificate's user is its common name here, and RabbitMQ was to take another name: "
            "set `ssl_cert_login_from = common_name`, and name the users so"
        )


def _translate_anonymous(keys: Translation) -> None:
    """RabbitMQ lets MQTT clients in with no name unless told otherwise. Here they must be asked for."""
    is_allowed = keys.take_flag("mqtt.allow_anonymous")
    if keys.take_if("anonymous_login_user", "none") or is_allowed is False:
        return
    user = keys.take("anonymous_login_user", "mqtt.default_user", "stomp.default_user")
    if user or is_allowed:
        keys.give("anonymous_user", user.value if user else GUEST, user or keys.entries["mqtt.allow_anonymous"])


def _translate_backends(keys: Translation) -> None:
    backends = keys.take_under("auth_backends")
    for entry in backends.values():
        if entry.value not in (*_INTERNAL, *_OAUTH):
            refuse(entry, "any source of users but its own and OAuth 2")
    for key, entry in backends.items():
        authorizer = backends.get(key.replace(".authn", ".authz"), entry)
        if (entry.value in _OAUTH) != (authorizer.value in _OAUTH):
            refuse(authorizer, "permissions from another source than the login")
    tokens = next((entry for entry in backends.values() if entry.value in _OAUTH), None)
    if tokens is None:
        return
    if not any(entry.value in _INTERNAL for entry in backends.values()):
        refuse(tokens, "turning its own users off. Add `auth_backends.2 = internal`, and delete those not wanted")
    _translate_oauth(keys, tokens)


def _translate_oauth(keys: Translation, backend: Entry) -> None:
    for name, spellings in _OAUTH_KEYS.items():
        keys.copy(name, *(f"auth_oauth2.{each}" for each in spellings))
    if "oauth_resource_server_id" not in keys.given:
        raise ValueError(f"{backend.source} needs auth_oauth2.resource_server_id: Leveret is one resource server")
    keys.copy("oauth_scope_prefix", "auth_oauth2.scope_prefix", convert=lambda prefix: prefix or "''")
    for part in ("algorithms", "preferred_username_claims"):
        entries = sorted(keys.take_under(f"auth_oauth2.{part}").items(), key=lambda item: item[0].zfill(9))
        if entries:
            keys.give(f"oauth_{part}", ",".join(entry.value for _, entry in entries), entries[0][1])
    for part in ("signing_keys", "scope_aliases"):
        found = keys.take_under(f"auth_oauth2.{part}")
        pairs = [
            f"{found.get(key.removesuffix('.scope') + '.alias', Entry(key, '')).value}={entry.value}"
            for key, entry in found.items()
            if not key.endswith(".alias")
        ]
        if pairs:
            keys.give(f"oauth_{part}", ",".join(pairs), next(iter(found.values())))
