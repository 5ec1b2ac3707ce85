"""From the OAuth settings to what checks tokens."""

from dataclasses import fields
from typing import TYPE_CHECKING, Final

from leveret.broker.server.settings import Settings, flag

if TYPE_CHECKING:
    from leveret.broker.auth.tokens import Tokens

NO_PREFIX: Final = ("''", '""')  # An empty setting is one that is not given.


class OAuthError(Exception):
    """The settings cannot work. The message is one line for the operator."""


def configure_tokens(settings: Settings) -> "Tokens | None":
    if not settings.oauth_resource_server_id:
        names = [each.name for each in fields(Settings) if each.name.startswith("oauth_")]
        if given := [flag(name) for name in names if getattr(settings, name) and name != "oauth_verify_aud"]:
            raise OAuthError(f"{', '.join(given)} would have no effect: add --oauth-resource-server-id")
        return None
    try:
        return _tokens(settings, settings.oauth_resource_server_id)
    except ValueError as error:
        raise OAuthError(f"OAuth: {error}") from None


def _tokens(settings: Settings, audience: str) -> "Tokens":
    # A node that takes no tokens is spared the library's memory.
    from leveret.broker.auth.claims import ClaimRules
    from leveret.broker.auth.keys import IssuerKeys, check_url, read_keys
    from leveret.broker.auth.tokens import ALGORITHMS, Tokens

    addresses = [check_url(url) for url in (settings.oauth_issuer, settings.oauth_jwks_uri) if url]
    own_keys, default_key = read_keys(settings.oauth_signing_keys), settings.oauth_default_key
    if not (addresses or own_keys):
        raise ValueError("no token could be checked: add --oauth-issuer, --oauth-jwks-uri or --oauth-signing-keys")
    if default_key and not addresses and default_key not in own_keys:
        raise ValueError(f"--oauth-signing-keys has no key {default_key!r}, which --oauth-default-key names")
    if unknown := [name for name in settings.oauth_algorithms if name not in ALGORITHMS]:
        raise ValueError(f"{unknown[0]!r} is not one of the algorithms {', '.join(ALGORITHMS)}")
    prefix = settings.oauth_scope_prefix or f"{audience}."
    rules = ClaimRules(
        audience,
        "" if prefix in NO_PREFIX else prefix,
        settings.oauth_additional_scopes_key,
        settings.oauth_preferred_username_claims,
        {alias: scopes.split() for alias, scopes in settings.oauth_scope_aliases.items()},
    )
    issuer = IssuerKeys(settings.oauth_issuer, settings.oauth_jwks_uri, settings.oauth_ca_file) if addresses else None
    return Tokens(
        rules, own_keys, issuer, default_key, settings.oauth_algorithms or ALGORITHMS, settings.oauth_verify_aud
    )
