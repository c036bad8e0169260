import re
from typing import get_args, get_type_hints

import pytest

from discoverd import daemon
from discoverd.config.load import Sources
from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.records.reader import FORMATS
from tests.support.daemon import WEB

CLEAN = """\
[etcd]
endpoints = ["127.0.0.1:2379", "localhost:2380"]
hold = "30s"
[services.web]
prefix = "svc/web"
format = "session"
min_version = "2.10"
port = 80
labels = {canary = "true"}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        path = tmp_path / "discoverd.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return daemon.check(Sources(config=path, **flags))

    return load


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", " \r\n"),
        CLEAN.replace("[etcd]", "[ETCD]").replace("min_version", "Min-Version"),
        CLEAN.replace('"session"', '"Session"').replace('"svc/web"', '" svc/web "'),
        CLEAN.replace('"2.10"', "2.10").replace('"true"', "true").replace('"30s"', "30"),
        CLEAN.replace("= 80", '= "80"'),
        re.sub(r"\[\"127.*", '"HTTP://127.0.0.1:2379/, localhost:2380"', CLEAN),
    ],
)
def test_a_typed_config_reads_as_meant(load, typed):
    assert load(typed) == load(CLEAN)
    assert load(typed).services["web"].min_version == "2.10"


HOOK = WEB + '[hooks.h]\nservice = "web"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no services"),
        ("[", "not valid TOML"),
        (WEB.encode("utf-16"), "save it as UTF-8"),
        (WEB + "min_verison = '1'", "'services.web.min_verison'; did you mean 'min_version'"),
        (WEB + "Prefix = 'b'", "set twice"),
        (WEB + "key = 'b'", "exactly one of prefix and key"),
        (WEB + "version = '>=x'", "services.web: bad version range"),
        (WEB + "min_version = ''", "not a semantic version"),
        (WEB + "canary = {version = '2.x', percent = 101}", "web.canary: percent must be from 0"),
        (WEB + "canary = {version = '2.x', percent = '5s'}", "canary.percent: '5s' is not a num"),
        (WEB + "canary = {version = 'new', percent = 5}", "web.canary: bad version range"),
        (WEB + "canary = {version = '2.x'}", "web.canary: .*missing .*percent"),
        (WEB + "canary = 5", "canary must be a table"),
        (WEB + "prefer = 'zone=a'", "prefer must be a table"),
        (WEB + "prefer = {'' = 'a'}", "has no name"),
        (WEB + "port = 70000", "services.web.port"),
        (WEB + "format = 'kartos'", "did you mean 'kratos'"),
        (WEB + "format = 'custom'", "fields"),
        (WEB + "fallback = ['0.0.0.0:1']", "cannot be dialled"),
        (WEB + WEB.replace(".web", ".WEB"), "differ only in case"),
        (WEB.replace(".web", '."a/b"'), "may hold only"),
        (WEB + "[etcd]\nuser = 'a'", "user and password_file go together"),
        (WEB + "[etcd]\nuser = 'a'\npassword_file = 'no'", "cannot read"),
        (WEB + "[etcd]\nca_file = 'discoverd.toml'", "ca_file is not a usable PEM"),
        (WEB + "[etcd]\nendpoints = ['http://a']\nca_file = 'x'", "use https"),
        (WEB + "[etcd]\nendpoints = ['http://me:secret@a']", "'http://\\*\\*\\*@a'"),
        (WEB + "[listen]\nhttp = '0.0.0.0:80'", "allow_remote"),
        (WEB + "[listen]\ndns = ':53'\ntoken_file = 'discoverd.toml'", "allow_remote"),
        (WEB + "[listen]\nhttp = '127.0.0.1:7381'", "one address"),
        (WEB + "[listen]\ncert_file = 'no.pem'\nkey_file = 'no.pem'", "cannot read .*no.pem"),
        (HOOK + "template = 't'\npath = './t'", "the template itself"),
        (HOOK, "a command"),
        ("[services.a]\nprefix = '/micro/*'", 'prefix = "/micro/{service}/"'),
        ("[services.a]\nprefix = '/micro/{name}/'", 'prefix = "/micro/{service}/"'),
        ("[patterns.a]\nprefix = '/micro/*/'", "as in '/micro/{service}/'"),
        ("[patterns.a]\nprefix = '/{service}/'", "needs a literal root"),
        ("[patterns.a]\nprefix = 's/{service}/'\nname = 'one'", "name 'one' needs {service}"),
        ("[services.auth.rpc]\nprefix = 'a'", r'write \[services."auth.rpc"\]'),
        (WEB.replace(" = ", "\N{NO-BREAK SPACE}= "), "no-break space"),
        (HOOK + "command = 'nginx -s reload'", "no shell"),
        (HOOK.replace('= "web"', '= "wbe"') + "command = ['x']", "did you mean 'web'"),
    ],
)
def test_a_bad_config_names_its_cause(load, text, cause):
    with pytest.raises(Invalid, match=cause):
        load(text)


@pytest.mark.parametrize(
    "template",
    [
        "{{ adresses }}",
        "{% if stale %}{{ adresses }}{% endif %}",
        "{% for i in instances %}{{ i.adresses }}{% endfor %}",
    ],
)
def test_an_undefined_template_variable_is_found_before_any_run(load, tmp_path, template):
    (tmp_path / "t.j2").write_text(template)
    with pytest.raises(Invalid, match=r"hooks\.h: .*adresses"):
        load(HOOK + "template = 't.j2'\npath = 'out'")


def test_flags_beat_the_file_and_the_minimum_applies_to_their_services_only(load):
    config = load(CLEAN, etcd="[::1]:1", service=("api=svc/api",), min_version="3.0.0")
    assert config.etcd.endpoints == ["http://[::1]:1"]
    assert {n: s.min_version for n, s in config.services.items()} == {"web": "2.10", "api": "3.0.0"}
    with pytest.raises(Invalid, match="--service"):
        load(CLEAN, min_version="3.0.0")


@pytest.mark.parametrize("given", [("a=x,b=y",), ("a=x,", "b=y"), ("a = x, b = y",)])
def test_services_may_be_separated_by_commas(load, given):
    assert {n: s.prefix for n, s in load("", service=given).services.items()} == {
        "a": "x",
        "b": "y",
    }


@pytest.mark.parametrize("typed", ["0.5", "'0.5'", "'0.5%'"])
def test_a_percent_may_be_a_fraction(load, typed):
    config = load(WEB + f"canary = {{version = '2.x', percent = {typed}}}")
    assert config.services["web"].canary.percent == 0.5


def test_the_prefer_flag_replaces_that_of_every_service_and_pattern(load):
    text, flags = WEB + "prefer = {service = 'x'}", {"pattern": ("p/{service}/",)}
    config = load(text, prefer=("zone=a,rack=1",), **flags)
    for each in (*config.services.values(), *config.patterns.values()):
        assert each.prefer == {"zone": "a", "rack": "1"}
    for bad in ("zone", "zone=a,zone=b"):
        with pytest.raises(Invalid, match="--prefer: label 'zone'"):
            load(text, prefer=(bad,))


def test_every_format_has_a_reader():
    assert set(get_args(get_type_hints(ServiceConfig)["format"])) == FORMATS.keys()


def test_patterns_that_differ_only_in_punctuation_both_count(load):
    prefixes = ["svc/{service}/", "/svc/{service}/"]
    assert [each.prefix for each in load("", pattern=prefixes).patterns.values()] == prefixes
