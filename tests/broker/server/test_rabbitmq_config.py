import re

import pytest

from leveret.broker.server import sources
from leveret.broker.server.machine import available_memory
from leveret.broker.server.settings import Address

TLS = "listeners.ssl.default = 5671\nssl_options.certfile = /c.pem\nssl_options.keyfile = /k.pem\n"
MUTUAL = TLS + "ssl_options.verify = verify_peer\nssl_options.cacertfile = /ca.pem\n"


@pytest.fixture
def remarks():
    return []


@pytest.fixture
def load(tmp_path, remarks):
    def load(conf="", files=None, **environment):
        for name, text in {"rabbitmq.conf": conf, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        environment.setdefault("RABBITMQ_MNESIA_BASE", str(tmp_path / "mnesia"))
        return sources.load({"rabbitmq_config": str(tmp_path)}, environment, None, remarks.append)

    return load


def test_with_no_files_it_listens_as_the_image_does_and_guest_stays_local(load, remarks):
    settings = load()
    assert [str(each) for each in (settings.amqp, settings.http, settings.metrics)] == ["*:5672", "*:15672", "*:15692"]
    assert not (settings.mqtt or settings.allow_remote_guest or settings.anonymous_user or remarks)


def test_elsewhere_only_the_first_users_variables_are_read():
    variables = {"RABBITMQ_DEFAULT_PASS": "p", "RABBITMQ_DEFAULT_VHOST": "v", "RABBITMQ_NODE_PORT": "1"}
    settings = sources.load({}, variables, None, pytest.fail)
    assert (settings.default_user, settings.default_password, settings.default_vhost) == ("guest", "p", "v")
    assert settings.amqp == Address("127.0.0.1", 5672) and not settings.allow_remote_guest


@pytest.mark.parametrize(
    ("conf", "expected"),
    [
        ("listeners.tcp.default = 5673", {"amqp": ("*", 5673)}),
        ("listeners.tcp.1 = 0.0.0.0:1\nlisteners.tcp.2 = :::1", {"amqp": ("*", 1)}),
        ("listeners.tcp.local = ::1:5", {"amqp": ("::1", 5)}),
        (TLS + "listeners.tcp = none", {"amqp": None, "amqps": ("*", 5671), "tls_client_ca": None}),
        (TLS + "management.ssl.port = 1", {"http": None, "https": ("*", 1)}),
        (TLS + "management.listener.port = 1\nmanagement.listener.ssl = true", {"http": None, "https": ("*", 1)}),
        (TLS + "management.listener.port = 1\nmanagement.listener.ssl = True", {"http": None, "https": ("*", 1)}),
        ("proxy_protocol = True\nlog.console = TRUE", {"proxy_protocol": ("amqp", "amqps")}),
        ("management.listener.port = 80\nprometheus.tcp.ip = ::1", {"http": ("*", 80), "metrics": ("::1", 15692)}),
        (TLS + "ssl_options.versions.1 = tlsv1.3", {"tls_min_version": "1.3"}),
        (MUTUAL, {"tls_client_certs": "required", "tls_no_cert_login": True}),
        (MUTUAL + "ssl_options.fail_if_no_peer_cert = false", {"tls_client_certs": "optional"}),
        (
            MUTUAL + "auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL\nssl_cert_login_from = common_name",
            {"tls_no_cert_login": False},
        ),
        ("loopback_users = none", {"allow_remote_guest": True}),
        ("loopback_users.guest = false", {"allow_remote_guest": True}),
        ("default_user = guest\nloopback_users.ann = false", {"allow_remote_guest": False}),
        ("default_pass = 'a#b \\'c' # why\ndefault_vhost=v#why", {"default_password": "a#b 'c", "default_vhost": "v"}),
        ("vm_memory_high_watermark.relative = 0.4", {"memory_limit": 0.4}),
        ("vm_memory_high_watermark.absolute = 2Gi", {"memory_limit": 2 << 30}),
        ("disk_free_limit.absolute = 1.5GB", {"disk_free_limit": 1_500_000_000}),
        ("disk_free_limit.relative = 2.0", {"disk_free_limit": 2 * available_memory()}),
        ("max_message_size = 1000\nheartbeat = 0", {"max_message_size": 1000, "heartbeat": 0}),
        ("consumer_timeout = 1500", {"consumer_timeout": 1.5}),
        ("log.console = true\nlog.console.level = critical", {"log_level": "error"}),
        ("log.console.formatter = json", {"log_format": "json"}),
        ("mqtt.allow_anonymous = true", {"anonymous_user": "guest"}),
        (
            "auth_backends.1 = oauth2\nauth_backends.2 = internal\nauth_oauth2.resource_server_id = r\n"
            "auth_oauth2.scope_prefix = ''\nauth_oauth2.scope_aliases.admin = a b\n"
            "auth_oauth2.scope_aliases.1.alias = x.y\nauth_oauth2.scope_aliases.1.scope = c\n"
            "auth_oauth2.preferred_username_claims.10 = b\nauth_oauth2.preferred_username_claims.2 = a",
            {
                "oauth_resource_server_id": "r",
                "oauth_scope_prefix": "''",
                "oauth_scope_aliases": {"admin": "a b", "x.y": "c"},
                "oauth_preferred_username_claims": ("a", "b"),
            },
        ),
    ],
)
def test_a_key_becomes_its_setting(load, remarks, conf, expected):
    settings = load(conf)
    assert {name: getattr(settings, name) for name in expected} == expected
    assert not remarks


@pytest.mark.parametrize(
    "where",
    [
        {"conf": "load_definitions = /d.json"},
        {"conf": "management.load_definitions = /d.json"},
        {"conf": "definitions.import_backend = local_filesystem\ndefinitions.local.path = /d.json"},
        {"files": {"conf.d/20-more.conf": "load_definitions = /d.json", "conf.d/10.conf": "load_definitions = /no"}},
        {"conf": "include more/*.conf", "files": {"more/a.conf": "load_definitions = /$(NAME).json"}, "NAME": "d"},
        {"files": {"rabbitmq.config": '[{rabbitmq_management, [{load_definitions, "/d.json"}]}]. % ssl'}},
        {"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": '-rabbitmq_management load_definitions "/d.json"'},
    ],
)
def test_definitions_are_found_in_each_spelling(load, remarks, where):
    assert str(load(**where).definitions) == "/d.json"
    assert not remarks


def test_plugins_decide_the_listeners(load, remarks):
    files = {"enabled_plugins": "% ours\n[rabbitmq_web_mqtt, rabbitmq_shovel_management,\n rabbitmq_sharding]."}
    settings = load("web_mqtt.tcp.port = 1\nstomp.listeners.tcp.1 = 2", files)
    assert (settings.mqtt.port, settings.mqtt_ws.port, settings.http.port) == (1883, 1, 15672)
    assert settings.stomp is None and settings.metrics is None
    assert [remark.split(" has no effect")[0].split(" (")[0] for remark in remarks] == [
        "The plugin rabbitmq_sharding",
        "stomp.listeners.tcp.1",
    ]


def test_stream_clients_are_told_the_advertised_address(load, remarks):
    arguments = {"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-rabbitmq_stream advertised_host localhost"}
    settings = load("stream.advertised_port = 1", {"enabled_plugins": "[rabbitmq_stream]."}, **arguments)
    assert (settings.stream, settings.stream_advertise, remarks) == (("*", 5552), ("localhost", 1), [])


def test_naming_guest_opens_it_unless_a_key_says_otherwise(load):
    assert load(RABBITMQ_DEFAULT_USER="guest").allow_remote_guest
    assert not load(RABBITMQ_DEFAULT_USER="ann", RABBITMQ_DEFAULT_PASS="p").allow_remote_guest
    assert not load("loopback_users.guest = true", RABBITMQ_DEFAULT_USER="guest").allow_remote_guest


def test_what_has_no_effect_is_named_once_and_without_its_value(load, remarks):
    conf = "hipe_compile = hush\nhipe_compile = hush\ndefault_pass = hush\nheartbeat = 5"
    variables = {"RABBITMQ_DEFAULT_PASS": "p", "RABBITMQ_ERLANG_COOKIE": "hush", "LEVERET_HEARTBEAT": "7"}
    settings = load(conf, RABBITMQ_PORT="tcp://10.0.0.1:5672", **variables)
    assert (settings.default_password, settings.heartbeat) == ("p", 7)
    assert sorted(remark.split()[0] for remark in remarks) == [
        "RABBITMQ_ERLANG_COOKIE",
        "default_pass",
        "heartbeat",
        "hipe_compile",
    ]
    assert "hush" not in str(remarks)


@pytest.mark.parametrize(
    "conf",
    [
        "auth_backends.1 = ldap",
        "auth_backends.1 = oauth2",
        "auth_backends.1.authn = internal\nauth_backends.1.authz = oauth2",
        "auth_mechanisms.1 = EXTERNAL",
        "loopback_users.monitoring = true",
        "default_permissions.configure = ^$",
        "credential_validator.min_length = 30",
        "management.disable_basic_auth = true",
        TLS + "ssl_options.crl_check = peer",
        TLS + "ssl_options.ciphers.1 = ECDHE-RSA-AES256-GCM-SHA384",
    ],
)
def test_security_that_is_lacking_stops_the_start(load, conf):
    with pytest.raises(ValueError, match=re.escape(conf.splitlines()[-1].split()[0]) + r" \(.*line \d\) asks for sec"):
        load(conf)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"conf": "\ndefault_pass hush"}, "line 2: that is not `key = value`"),
        ({"conf": "default_pass = $(ABSENT)"}, "ABSENT is not set"),
        ({"conf": "default_pass = encrypted:hush"}, "cannot decrypt"),
        ({"conf": "heartbeat = soon"}, r"heartbeat \(.*line 1\): 'soon'"),
        ({"conf": "proxy_protocol = yes"}, "must be true or false"),
        ({"conf": "management.listener.ssl = yes"}, "must be true or false"),
        ({"conf": "include rabbitmq.conf"}, "include itself"),
        ({"conf": "heartbeat = 5".encode("utf-16")}, "not UTF-8"),
        ({"conf": "heartbeat = 5".encode("utf-16-le")}, "not UTF-8"),
        ({"conf": MUTUAL + "auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL"}, "common_name"),
        ({"conf": TLS + "management.ssl.port = 1\nmanagement.ssl.certfile = /other.pem"}, "share one file"),
        ({"conf": "cluster_formation.peer_discovery_backend = k8s"}, "LEVERET_PEERS"),
        ({"conf": "definitions.import_backend = https"}, "not downloaded"),
        ({"files": {"advanced.config": "[{rabbit, [{auth_backends, [x]}]}]."}}, "auth_backends .* asks for security"),
        ({"files": {"rabbitmq.config": '[{rabbitmq_mqtt, [{default_pass, <<"hush">>}]}].'}}, "or a plugin's"),
        ({"files": {"enabled_plugins/x": ""}}, "is a directory"),
        ({"files": {"enabled_plugins": "rabbitmq_mqtt"}}, "is not a list"),
        ({"RABBITMQ_SSL_CERTFILE": "/c.pem"}, "asks for security"),
        ({"RABBITMQ_CONFIG_FILE": "/absent/rabbitmq"}, "there is no /absent/rabbitmq.conf"),
    ],
)
def test_a_mistake_is_named(load, where, words):
    with pytest.raises(ValueError, match=words) as error:
        load(**where)
    assert "hush" not in str(error.value)


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_files_saved_elsewhere_give_the_same_settings(load, ending):
    conf, plugins = "default_pass = p \n# é\nheartbeat\t=\t5\n", "% ours\n[rabbitmq_mqtt].\n"
    clean = load(conf, {"enabled_plugins": plugins})
    conf, plugins = (text.replace("\n", ending).encode("utf-8-sig") for text in (conf, plugins))
    assert load(conf, {"enabled_plugins": plugins}) == clean


def test_a_listed_cluster_is_formed_with_the_cookie_as_its_secret(load):
    conf = "".join(f"cluster_formation.classic_config.nodes.{n} = rabbit@r{n}.example\n" for n in (1, 2))
    settings = load(conf, RABBITMQ_NODENAME="rabbit@r2.example", RABBITMQ_ERLANG_COOKIE="c" * 20)
    assert settings.peers == {"r1": ("r1.example", 25672), "r2": ("r2.example", 25672)}
    assert (settings.name, settings.cluster_secret) == ("r2", "c" * 20)


def test_rabbitmqs_data_is_pointed_out(load, remarks, tmp_path):
    for folder in ("rabbit@old/quorum", "rabbit@old-plugins-expand/x", "rabbit@mounted/leveret"):
        (tmp_path / "mnesia" / folder).mkdir(parents=True)
    load()
    (remark,) = remarks
    assert f"{tmp_path}/mnesia/rabbit@old is left as it is" in remark
