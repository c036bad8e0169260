import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from discoverd.config.service import Fields, ServiceConfig
from discoverd.model import Instance, Kind, Record, Skip
from discoverd.records.document import MAX_BYTES
from discoverd.records.formats import FORMATS
from discoverd.records.reader import Reader
from discoverd.util import address

CLEAN = '{"ServerID":7,"Address":"127.0.0.7:80","Version":"2.10","Stopping":true,"ServerLabels":{"a":"1.10","b":"true"}}'  # noqa: E501


def read(value, key="svc/web/1", **config):
    value = json.dumps(value) if isinstance(value, dict) else value
    record = Record(*(v.encode() if isinstance(v, str) else v for v in (key, value)), 1)
    return Reader(ServiceConfig(**{"prefix": "svc/web"} | config)).read(record)


def reason(value, **config):
    verdict = read(value, **config)
    assert verdict.kind is Kind.REJECTED
    return verdict.reason


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN,
        "\ufeff" + CLEAN + "\r\n",
        CLEAN.lower(),
        CLEAN.replace("Stopping", " STOPPING "),
        CLEAN.replace(",", " ,\r\n\t"),
        CLEAN.replace('"127.0.0.7:80"', '" 127.0.0.7:80 "'),
        CLEAN.replace(":7,", ':"7",'),
        CLEAN.replace('"2.10"', "2.10"),
        CLEAN.replace(":true", ':"True"'),
        CLEAN.replace('{"a":"1.10","b":"true"}', '{"b":true,"c":null," a":1.10}'),
    ],
)
def test_a_typed_record_reads_as_meant(typed):
    labels = {"a": "1.10", "b": "true"}
    instance = read(typed)
    assert instance == Instance("svc/web/1", "127.0.0.7:80", "7", "2.10", "draining", labels)
    assert list(instance.labels) == ["a", "b"]


def test_optional_fields_may_be_null_and_ids_stay_exact():
    nulls = {"Version": None, "Stopping": None, "ServerLabels": None}
    instance = read({"Address": "localhost:1", "ServerID": 2**63 - 1, **nulls})
    assert instance == Instance("svc/web/1", "localhost:1", "9223372036854775807", "", "ready", {})


@pytest.mark.parametrize(
    ("given_", "published"),
    [
        ("[0:0:0::0001]:80", "[::1]:80"),
        ("[::ffff:127.0.0.1]:80", "127.0.0.1:80"),
        ("Web_1.LocalHost:080", "web_1.localhost:80"),
        ("127.0.0.1:65535", "127.0.0.1:65535"),
    ],
)
def test_addresses_have_one_spelling(given_, published):
    assert read({"Address": given_}).address == published


@pytest.mark.parametrize(
    "bad",
    [
        *("a", "a:", "a:0", "a:65536", "a:-1", "a:８０", ":80", "0.0.0.0:80", "[::]:80", "::1:80"),  # noqa: RUF001
        *("[::ffff:0.0.0.0]:80", "[::1%lo]:80", "127.0.0:80", "0127.0.0.1:80", "127.2.3.256:80"),
        *("0x7f000001:80", "a b:80", "a;b:80", "a\nb:80", "a..b:80", "-a:80", "http://a:80"),
        "a" * 64 + ":80",
    ],
)
def test_undialable_addresses_are_rejected(bad):
    assert "address" in reason({"Address": bad})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "empty"),
        ("{", "not valid JSON"),
        (b'{"Address":"\xff:1"}', "not valid JSON"),
        ("[]", "not a JSON object"),
        ("{}", "Address is missing"),
        ('{"Address":["localhost:1"]}', "single value"),
        ('{"Address":"localhost:1","address":"127.0.0.3:1"}', "given twice"),
        ('{"Address":"localhost:1","Stopping":"maybe"}', "true or false"),
        ('{"Address":"localhost:1","ServerLabels":"a"}', "ServerLabels"),
        ('{"Address":"localhost:1","x":' + "[" * 5000 + "]" * 5000 + "}", "nests deeper"),
        ('{"Address":"localhost:1","x":"' + "x" * MAX_BYTES + '"}', "larger than 256 KiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_record_names_its_cause(value, cause):
    assert cause in reason(value)


def test_many_brackets_are_not_nesting():
    assert (
        read({"Address": "localhost:1", "x": [[]] * 999, "y": "[" * 999}).address == "localhost:1"
    )


def test_a_key_that_is_not_text_is_rejected():
    assert "UTF-8" in reason({"Address": "localhost:1"}, key=b"svc/web/\xff")


def test_reasons_hold_no_credentials():
    assert "hunter2" not in reason({"Address": "postgres://me:hunter2@localhost:5432/x"})


@pytest.mark.parametrize(
    ("prefix", "key", "wider"),
    [
        ("svc/web", "svc/web", None),
        ("svc/web", "svc/web/1", None),
        ("svc/web", "svc/web-12", None),
        ("svc/web", "svc/webhook/1", "svc/webhook"),
        ("svc/web", "svc/web-admin/1", "svc/web-admin"),
        ("svc/web", "svc/web-1/x", "svc/web-1"),
        ("svc/web", "svc/web-a1b2", "svc/web-"),
        ("svc/web-", "svc/web-admin/1", None),
    ],
)
def test_prefixes_match_at_a_boundary(prefix, key, wider):
    verdict = read({"Address": "localhost:1"}, key, prefix=prefix)
    if wider:
        assert verdict.kind is Kind.IGNORED
        assert f"{wider!r} would include it" in verdict.reason
    assert isinstance(read({"Address": "localhost:1"}, key, prefix=wider or prefix), Instance)


def test_milvus_bookkeeping_is_ignored():
    assert read("2", "svc/web/id").kind is Kind.IGNORED
    assert read("2.3.5", "svc/web/version").kind is Kind.IGNORED


@pytest.mark.parametrize("version", [None, "latest", "1234567"])
def test_only_a_filter_needs_a_version(version):
    record = {"Address": "localhost:1", "Version": version}
    assert isinstance(read(record), Instance)
    assert "the filter needs one" in reason(record, min_version="0.0.1")


def test_port_and_overrides():
    config = {"port": 19530, "overrides": {"127.0.0.7:1": "127.0.0.1:2"}}
    assert read({"Address": "[::1]:1"}, **config).address == "[::1]:19530"
    assert read({"Address": "127.0.0.7:1"}, **config).address == "127.0.0.1:2"


KRATOS = {
    "id": "a",
    "name": "hello",
    "version": "v1.0.0",
    "metadata": {"weight": "10"},
    "endpoints": ["http://127.0.0.1:8000", "grpc://127.0.0.1:9000?isSecure=false"],
}
MICRO = {
    "name": "greeter",
    "version": "latest",
    "metadata": None,
    "endpoints": [{"name": "Greeter.Hello", "request": {"values": None}}],
    "nodes": [{"id": "greeter-1", "address": "127.0.0.1:9000", "metadata": {"protocol": "mucp"}}],
}
NAMING = {"Op": 0, "Addr": "127.0.0.1:50054", "Metadata": None}


def custom(**paths):
    return {"format": "custom", "fields": Fields(**paths)}


@pytest.mark.parametrize(
    ("config", "value", "expected"),
    [
        ({"format": "etcd"}, NAMING, ("127.0.0.1:50054", "", "", {})),
        ({"format": "etcd"}, NAMING | {"Metadata": "text"}, ("127.0.0.1:50054", "", "", {})),
        (
            {"format": "etcd"},
            NAMING | {"Metadata": {"version": "1.2.0", "tags": [1]}},
            ("127.0.0.1:50054", "", "1.2.0", {"tags": "[1]", "version": "1.2.0"}),
        ),
        ({"format": "kratos"}, KRATOS, ("127.0.0.1:9000", "a", "v1.0.0", {"weight": "10"})),
        (
            {"format": "kratos", "scheme": "http"},
            KRATOS | {"version": "", "metadata": None},
            ("127.0.0.1:8000", "a", "", {}),
        ),
        (
            {"format": "go-micro"},
            MICRO,
            ("127.0.0.1:9000", "greeter-1", "latest", {"protocol": "mucp"}),
        ),
        ({"format": "plain"}, "\ufeff127.0.0.1:8080\r\n", ("127.0.0.1:8080", "", "", {})),
        (
            custom(address="address", labels="tags"),  # Kitex
            {"network": "tcp", "address": "[::1]:8888", "weight": 10, "tags": {"idc": "a"}},
            ("[::1]:8888", "", "", {"idc": "a"}),
        ),
        (custom(host="host", port="port"), {"host": "::1", "port": 80}, ("[::1]:80", "", "", {})),
        (
            custom(address="conn_url", version="version", labels="tags"),  # Patroni
            {
                "conn_url": "postgres://u:p@localhost:5432/x",
                "version": "4.0.1",
                "tags": {"clone": True},
            },
            ("localhost:5432", "", "4.0.1", {"clone": "true"}),
        ),
        (
            custom(address="net.urls.1", id="Meta.ID"),
            {"Net": {"URLs": ["x", "https://localhost"]}, "meta": {"id": 3}},
            ("localhost:443", "3", "", {}),
        ),
    ],
)
def test_other_formats(config, value, expected):
    found = read(value, **config)
    assert (found.address, found.id, found.version, found.labels) == expected


@pytest.mark.parametrize(
    ("config", "value", "cause"),
    [
        ({"format": "etcd"}, NAMING | {"Op": 1}, "withdraws"),
        ({"format": "etcd"}, NAMING | {"Addr": ""}, "Addr is missing"),
        ({"format": "kratos"}, KRATOS | {"endpoints": ["http://localhost:1"]}, "one of 'http'"),
        ({"format": "kratos"}, KRATOS | {"endpoints": ["grpc://a:x"]}, "not a valid URL"),
        ({"format": "go-micro"}, MICRO | {"nodes": []}, "exactly one node"),
        ({"format": "plain"}, "127.0.0.1", "no port"),
        (custom(host="host", port="net.port"), {"host": "a", "net": 1}, "net.port is missing"),
        ({}, NAMING, 'format = "etcd"'),
        ({}, KRATOS, 'format = "kratos"'),
        ({"format": "kratos"}, MICRO, 'format = "go-micro"'),
        ({}, "127.0.0.1:80", 'format = "plain"'),
        ({"format": "plain"}, CLEAN, 'format = "session"'),
    ],
)
def test_bad_records_of_other_formats(config, value, cause):
    assert cause in reason(value, **config)


OTHERS = ["address", "host", "port", "weight", "tags", "conn_url", "state", "role"]
NAMES = st.sampled_from([*json.loads(CLEAN), *KRATOS, *MICRO, *NAMING, *OTHERS])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(
    SCALARS | st.sampled_from(["localhost:1", "grpc://localhost:1", "grpc://[", "[::1]:1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)
SPLICED = st.builds(
    lambda at, noise: CLEAN.encode()[:at] + noise + CLEAN.encode()[at + 1 :],
    st.integers(0, len(CLEAN)),
    st.binary(max_size=4),
)


@settings(max_examples=400)
@given(st.binary() | SPLICED | st.dictionaries(NAMES, VALUES, max_size=5))
def test_no_value_crashes_a_format_or_slips_a_bad_address_through(value):
    for name in FORMATS:
        config = custom(host="host.0", port="port") if name == "custom" else {"format": name}
        verdict = read(value, "/s/members/1", prefix="/s/", **config)
        assert isinstance(verdict, Skip) or address.dialable(verdict.address) == verdict.address


def test_large_versions_and_labels_are_not_kept():
    def labels(given):
        return read({"Address": "127.0.0.7:80", "ServerLabels": given}).labels

    assert "longer than 256" in reason({"Address": "127.0.0.7:80", "Version": "1" * 257})
    small, large = {"a": "b"}, {"a": "b" * 3000}
    assert labels(small) is labels(small) and labels(large) is not labels(large)
