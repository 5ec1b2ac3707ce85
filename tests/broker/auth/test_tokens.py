import asyncio
import json
import random
import ssl
import time
from base64 import urlsafe_b64encode
from contextlib import closing
from fnmatch import fnmatchcase

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from leveret.broker.auth import keys
from leveret.broker.auth.claims import ClaimRules
from leveret.broker.catalog.grants import Grants
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.server import sources
from leveret.broker.server.oauth import OAuthError, configure_tokens
from tests.broker.auth.issuer import AUDIENCE, Issuer, loaded

SYMMETRIC = {"kty": "oct", "kid": "shared", "k": urlsafe_b64encode(b"s" * 33).decode()}


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setattr(keys, "FETCH_INTERVAL_SECONDS", 0.01)
    with closing(Issuer()) as issuer:
        yield issuer


def configured(**flags):
    flags = {f"oauth_{name}": value for name, value in ({"resource_server_id": AUDIENCE} | flags).items()}
    return configure_tokens(sources.load(flags, {}, None))


def verdicts(tokens, *given):
    """The user's name, or the error."""

    async def verdict(token):
        try:
            return (await tokens.verify(token, int(time.time() * 1000))).name
        except BrokerError as error:
            return error

    async def together():
        return await asyncio.gather(*map(verdict, given))

    return asyncio.run(together())


def test_each_bad_token_is_refused_for_its_own_reason(issuer):
    tokens, bad = configured(issuer=issuer.url), issuer.bad_tokens()
    assert verdicts(tokens, issuer.token(), issuer.token(kid="ec", aud=["other", AUDIENCE])) == ["shop"] * 2
    for reason, error in zip(bad, verdicts(tokens, *bad.values()), strict=True):
        assert error.kind is ErrorKind.ACCESS_REFUSED and reason in error.detail
    assert verdicts(configured(issuer=issuer.url, verify_aud="false"), bad["Audience"]) == ["shop"]
    assert "algorithm" in verdicts(configured(issuer=issuer.url, algorithms="ES256"), issuer.token())[0].detail


def test_malformed_tokens_and_claims_are_refused_and_raise_nothing_else(issuer):
    tokens, good, rng = configured(issuer=issuer.url), issuer.token(), random.Random(1)
    odd = [[], {}, [[{}]], 1.5, float("inf"), float("nan"), 10**400, True, "", "\ud800", "a\nb", None]

    def encoded(value):
        return urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    def signed(claims):
        return jwt.api_jws.encode(json.dumps(claims).encode(), loaded(issuer.keys["ec"]), "ES256", {"kid": "ec"})

    heads = [{"alg": "RS256", "kid": "rsa", name: value} for name in ("alg", "kid", "crit", "b64") for value in odd]
    forged = [encoded(head) + good[good.index(".") :] for head in heads + odd]
    forged += [good[: rng.randrange(len(good) - 2)] for _ in range(50)] + ["\udcff.é.a", good * 100]
    assert all(isinstance(each, BrokerError) for each in verdicts(tokens, *forged))
    strange = [signed(issuer.claims() | {name: value}) for name in (*issuer.claims(), "nbf") for value in odd]
    assert {each for each in verdicts(tokens, *strange) if isinstance(each, str)} == {"shop"}


def test_keys_follow_the_issuer_and_outlast_it(issuer):
    tokens, old = configured(jwks_uri=issuer.url + "/keys"), issuer.token()
    assert verdicts(tokens, *[old] * 20) == ["shop"] * 20
    assert issuer.requests == ["/realm/keys"]

    issuer.keys["next"], issuer.is_down = ec.generate_private_key(ec.SECP256R1()), True
    known, unknown = verdicts(tokens, old, issuer.token(kid="next"))
    assert (known, unknown.kind) == ("shop", ErrorKind.UNAVAILABLE)

    del issuer.keys["rsa"]
    issuer.is_down, issuer.also_published = False, [SYMMETRIC, {"kty": "RSA"}, {"kid": []}]
    assert verdicts(tokens, issuer.token(kid="next")) == ["shop"]
    by_published_secret = jwt.encode(issuer.claims(), loaded(b"s" * 33), "HS256", {"kid": "shared"})
    assert all("key is unknown" in error.detail for error in verdicts(tokens, old, by_published_secret))


def test_the_issuers_certificate_is_verified(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with closing(Issuer(context)) as issuer:
        assert verdicts(configured(issuer=issuer.url), issuer.token())[0].kind is ErrorKind.UNAVAILABLE
        assert verdicts(configured(issuer=issuer.url, ca_file=tmp_path / "ca.pem"), issuer.token()) == ["shop"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_and_aliases_from_a_settings_file(issuer, tmp_path, encoding):
    public = issuer.keys["rsa"].public_key()
    pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "rsa.pem").write_text(pem.decode(), encoding, newline="\r\n")
    (tmp_path / "shared.json").write_text(json.dumps(SYMMETRIC), encoding)
    (tmp_path / "leveret.toml").write_text("""
        oauth-resource-server-id = "leveret"
        oauth-default-key = "rsa"
        oauth-scope-prefix = "''"
        oauth-additional-scopes-key = ["roles"]
        oauth-signing-keys = {rsa = "rsa.pem", shared = "shared.json"}
        oauth-scope-aliases = {"api://ops" = "tag:monitoring read:*/*"}
    """)
    tokens = configure_tokens(sources.load({}, {}, tmp_path / "leveret.toml"))
    assert verdicts(tokens, jwt.encode(issuer.claims(), loaded(b"s" * 33), "HS256", {"kid": "shared"})) == ["shop"]
    user = asyncio.run(tokens.verify(issuer.token(kid=None, key=issuer.keys["rsa"], roles=["api://ops"]), 0))
    assert (user.tags, user.grants.scopes) == (("monitoring",), ["read:*/*"])


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"resource_server_id": None, "issuer": "https://localhost"}, "add --oauth-resource-server-id"),
        ({}, "add --oauth-issuer"),
        ({"jwks_uri": "http://login.invalid/keys"}, "not an https:// address"),
        ({"issuer": "https://localhost", "algorithms": "none"}, "'none' is not one of"),
        ({"issuer": "https://localhost", "ca_file": "missing.pem"}, "cannot use --oauth-ca-file"),
        ({"signing_keys": "a=missing.pem"}, "cannot read the signing key"),
        ({"signing_keys": f"a={__file__}"}, "is neither a public key"),
    ],
)
def test_settings_that_cannot_work_say_why(flags, advice):
    with pytest.raises(OAuthError, match=advice):
        configured(**flags)


def test_scopes_and_names_are_found_where_issuers_put_them():
    rules = ClaimRules("mq", "mq.", ["realm.roles", "https://example.com/roles", "by_server"], ["email"])
    claims = {
        "exp": 1,
        "sub": "*",
        "email": "ann@example.com",
        "scope": ["mq.write:*/amq.topic/{vhost}.{sub}.*", "other.read:*/*", "read:*/*", "mq.tag:management"],
        "authorization": {"permissions": [{"scopes": ["mq.read:%2F/a"]}, {}]},
        "realm": {"roles": "mq.read:%2F/b"},
        "https://example.com/roles": ["mq.read:%2F/c"],
        "by_server": {"mq": "read:%2F/d", "other": "read:%2F/e"},
    }
    user = rules.user_of(claims)
    assert (user.name, user.tags) == ("ann@example.com", ("management",))
    assert [name for name in "abcde" if user.grants.permits("/", "read", name)] == list("abcd")
    keys = ["v*.*.x", "v*.bob.x", "vv.*.x"]
    assert [key for key in keys if user.grants.permits_topic("v*", "write", "amq.topic", key)] == ["v*.*.x"]


def test_wildcards_match_as_a_shells_do():
    rng = random.Random(1)
    for _ in range(3000):
        pattern, name = ("".join(rng.choices(letters, k=rng.randrange(6))) for letters in ("ab*", "ab"))
        grants = Grants([f"read:v/{pattern}"])
        assert grants.permits("v", "read", name) == fnmatchcase(name, pattern)
        assert not grants.permits("v", "write", name) and not grants.permits_topic("v", "read", name, "key")
