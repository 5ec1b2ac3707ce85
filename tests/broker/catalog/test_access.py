import hashlib
import re
from base64 import b64encode

import pytest

from leveret.broker.catalog import changes
from leveret.broker.catalog.access import Access
from leveret.broker.catalog.administration import ENDED_SESSIONS_MAX
from leveret.broker.catalog.model import User
from leveret.broker.catalog.passwords import SALT_BYTES, SCRYPT, hash_password, verify_password
from leveret.broker.catalog.patterns import compile_pattern
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp091.codec.errors import AmqpError


@pytest.fixture
def access(driver):
    driver.do(changes.put_user("u"))
    driver.do(changes.put_permission("/", "u", "^c", "^.?w", "^.?.?r"))
    return Access(driver.catalog)


def refusal(check, *arguments):
    try:
        check(*arguments)
    except BrokerError as error:
        return f"{AmqpError.of(error).code.value} {error.detail}"
    return None


def test_a_check_reflects_the_present_permission(driver, access):
    publish = access.check_resource, User("u"), "/", "write", "exchange", ""
    refused = "403 write access to exchange 'amq.default' in vhost '/' refused for user 'u'"
    assert refusal(*publish) == refused
    for change, expected in [
        (changes.put_permission("/", "u", "", r"^amq\.default$", ""), None),
        (changes.put_permission("/", "u", ".*", "", ".*"), refused),
        (changes.put_permission("/", "u", "", "default", ""), None),
        (changes.delete_user("u"), refused),
        (changes.put_user("u"), refused),
    ]:
        driver.do(change)
        assert refusal(*publish) == expected


def test_opening_a_vhost_needs_an_entry(driver, access):
    driver.do(changes.put_vhost("v"))
    assert refusal(access.check_vhost, User("u"), "/") is None
    assert refusal(access.check_vhost, User("admin"), "v") == "530 access to vhost 'v' refused for user 'admin'"
    assert refusal(access.check_vhost, User("u"), "gone") == "530 vhost gone not found"


def test_a_passive_declare_needs_any_one_permission(access):
    assert [refusal(access.check_passive, User("u"), "/", "queue", name) for name in "cwr"] == [None] * 3
    assert refusal(access.check_passive, User("u"), "/", "queue", "x").startswith("403 configure access to queue 'x'")


@pytest.mark.parametrize(
    ("change", "lacking"),
    [
        (changes.declare_queue("/", "c"), None),
        (changes.declare_queue("/", "wr"), "configure access to queue 'wr'"),
        (changes.declare_queue("gone", "c"), "configure access to queue 'c'"),
        (changes.declare_queue("/", "cr", arguments={"x-dead-letter-exchange": "w"}), None),
        (changes.declare_queue("/", "c", arguments={"x-dead-letter-exchange": "w"}), "read access to queue 'c'"),
        (changes.declare_queue("/", "cr", arguments={"x-dead-letter-exchange": ""}), "write access to exchange 'amq."),
        (changes.declare_exchange("/", "cr", "topic", arguments={"alternate-exchange": "x"}), "write access to"),
        (changes.delete_exchange("/", "wr"), "configure access to exchange 'wr'"),
        (changes.bind("/", "r", "w"), None),
        (changes.bind("/", "r", "r"), "write access to queue 'r'"),
        (changes.unbind("/", "w", "w", to_exchange=True), "read access to exchange 'w'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_change_needs(access, change, lacking):
    refused = refusal(access.check_change, User("u"), change)
    assert refused.startswith(f"403 {lacking}") if lacking else refused is None


def test_deleting_and_amending_need_what_declaring_does(driver, access):
    assert "configure" in refusal(access.check_change, User("u"), changes.delete_queue(driver.queue("wr").id))
    diverted = changes.amend_queue(driver.queue("cr").id, arguments={"x-dead-letter-exchange": "x"})
    assert "write access to exchange 'x'" in refusal(access.check_change, User("u"), diverted)


def test_topic_permissions_take_the_users_name_literally(driver, access):
    user = "zoë .*"
    driver.do(changes.put_user(user))
    for exchange in ("amq.topic", "amq.direct"):
        driver.do(changes.put_topic_permission("/", user, exchange, r"^{username}\.", ""))

    def check(exchange, *keys):
        return refusal(access.check_topic, User(user), "/", "write", exchange, keys)

    assert check("amq.topic", "zoë .*.\udcff") is None
    assert check("amq.topic", "zoë .*.a", "zoë x.a").startswith("403 write access to topic 'zoë x.a' in exchange")
    assert check("amq.direct", "other") is None
    assert refusal(access.check_topic, User("u"), "/", "write", "amq.topic", ["other"]) is None
    driver.do(changes.delete_topic_permission("/", user))
    assert check("amq.topic", "other") is None


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("ders", "orders.new", "order"),
        ("^größe.$", "größe茶", "größe"),
        ("^(a+)+$", "aaa", "a" * 254 + "!"),
        (r"^(?!amq\.).*", "orders", "amq.gen"),
        (r"(?!^amq\.)^.*", "orders", "amq.gen"),
        (r"^((?!secret).)*$", "orders", "top.secret.x"),
        (r"^(?!.*\.(dlq|retry)$).+$", "orders", "orders.dlq"),
        (r"^.*(?<!\.dlq)$", "orders", "orders.dlq"),
        (r"^(amq\.gen.*|(?!amq\.)[\w.-]+)$", "amq.gen-1", "amq.topic"),
        (r"^(?!x).*", "a" * 255, "a" * 256),
    ],
    ids=lambda value: value[:20],
)
def test_patterns(pattern, matching, other):
    assert compile_pattern(pattern).matches(matching)
    assert not compile_pattern(pattern).matches(other)


@pytest.mark.parametrize(
    "pattern",
    [
        "(",
        "^(?!x)(a+)+$",
        "^(?!(a|aa)*b)",
        "^(?!x).*.*.*y",
        "(?!x).*.*y",
        "^x|(?!x).*.*y",
        "^(?!x)" + "a?" * 30 + "a" * 30,
        "^(?!x)(?:a{4000000000}){0}",
        r"(a*)\1",
        "^(?!x)[[:alpha:]]",
        "(?=" * 200 + ")" * 200,
        "a" * 20_000,
    ],
    ids=lambda value: value[:20],
)
def test_a_pattern_that_is_invalid_or_could_be_slow_is_refused(driver, pattern):
    assert "regular expression" in driver.refusal(changes.put_permission("/", "admin", "", pattern, ""))


def test_scrypt():
    stored = hash_password("grüner-Tee", b"s" * SALT_BYTES)
    assert verify_password("grüner-Tee", stored, SCRYPT)
    assert not verify_password("gruner-Tee", stored, SCRYPT)
    assert stored[-20:] != hash_password("grüner-Tee", b"t" * SALT_BYTES)[-20:]


def test_rabbitmqs_documented_hash():
    stored = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"
    assert verify_password("test12", stored, "rabbit_password_hashing_sha256")
    assert not verify_password("test13", stored, "rabbit_password_hashing_sha256")


@pytest.mark.parametrize("digest", ["sha256", "sha512", "md5"])
@pytest.mark.parametrize(("password", "works"), [("茶", True), ("", False)])
def test_imported_hashes_work_unless_the_password_is_blank(driver, digest, password, works):
    stored = b64encode(b"salt" + hashlib.new(digest, b"salt" + password.encode()).digest()).decode()
    driver.do(changes.put_user("u", password_hash=stored, algorithm=f"rabbit_password_hashing_{digest}"))
    driver.do(changes.put_user("u", tags=["management"]))
    user = driver.catalog.users["u"]
    assert verify_password(password, user.password_hash, user.algorithm) is works
    assert stored not in repr(user)


@pytest.mark.parametrize(("stored", "algorithm"), [("é", SCRYPT), ("c2FsdA==", SCRYPT), ("", "rot13")])
def test_a_malformed_hash_is_refused(driver, stored, algorithm):
    assert driver.refusal(changes.put_user("u", password_hash=stored, algorithm=algorithm)).startswith("406")


def test_logouts_are_kept_until_they_expire_and_too_many_end_every_session(driver):
    driver.do(changes.raise_level(2))
    driver.do(changes.end_session("admin", "old", expires_at=5, now=0))
    for number in range(ENDED_SESSIONS_MAX):
        driver.propose(changes.end_session("admin", str(number), expires_at=20, now=10))
    user = driver.catalog.users["admin"]
    assert (len(user.ended_sessions), "old" in user.ended_sessions) == (ENDED_SESSIONS_MAX, False)
    driver.catalog.restore(driver.catalog.snapshot())
    assert driver.catalog.users["admin"] == user

    driver.do(changes.end_session("admin", "one more", expires_at=20, now=10))
    driver.catalog.restore(driver.catalog.snapshot())
    assert (driver.catalog.users["admin"].session_epoch, driver.catalog.users["admin"].ended_sessions) == (
        driver.index,
        {},
    )


@pytest.mark.parametrize("pattern", ["", "^", ".*", "^.*", "a", "^a", r"^a\.b.*", r"a\.", "a.b", r"a\.*", "^a-b$"])
def test_plain_patterns_match_as_expressions_do(pattern):
    for name in ("", "a", "ba", "a.b", "axb", "a.bc", "ca.b", "a-b", "\udcffa"):
        assert compile_pattern(pattern).search(name) is bool(re.search(pattern, name)), name
