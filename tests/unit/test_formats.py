"""Each registry's record reads as its owner means it."""

import json
import tomllib
from pathlib import Path

import msgspec
import pytest

from discoverd.config.convert import convert
from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.model import Kind, Record
from discoverd.records.reader import Reader
from tests.support.catalog import explained, listed

ADDRESS = "127.0.0.2:80"
RECORDS = {
    "session": {"ServerID": 1, "Address": ADDRESS},
    "kratos": {"id": "a", "name": "web", "endpoints": [f"grpc://{ADDRESS}"]},
    "kitex": {"network": "tcp", "address": ADDRESS, "weight": 10, "tags": None},
    "skydns": {"host": "127.0.0.2", "port": 80},
    "dubbo": {
        "ID": ADDRESS,
        "ServiceName": "web",
        "Host": "127.0.0.2",
        "Port": 80,
        "Weight": 0,
        "Enable": True,
        "Healthy": True,
        "Metadata": None,
        "Address": ADDRESS,
        "Tag": "",
    },
}
CUSTOM = 'format = "custom"\nfields.host = "host"\nfields.port = "port"\n'


def settings(toml):
    return convert({"prefix": "s"} | tomllib.loads(toml), ServiceConfig, Path())


def record(value):
    return Record(b"s/1", (value if isinstance(value, str) else json.dumps(value)).encode(), 1)


def read(value, toml):
    return Reader(settings(toml)).read(record(value))


def read_as(name, fields, toml=""):
    return read(RECORDS[name] | fields, f'format = "{name}"\n{toml}')


@pytest.mark.parametrize(
    ("name", "fields", "weight"),
    [
        ("session", {}, 100),
        ("session", {"Weight": None}, 100),
        ("session", {"Weight": 5}, 5),
        ("session", {"weight": " 5"}, 5),
        ("session", {"Weight": 0}, 0),
        ("kratos", {}, 100),
        ("kratos", {"metadata": {"weight": "10"}}, 10),
        ("kratos", {"metadata": {"weight": "heavy"}}, 100),
        ("kratos", {"metadata": {"weight": "0"}}, 0),
        ("kratos", {"metadata": {"weight": "-1"}}, 0),
        ("kitex", {"weight": 30}, 30),
        ("kitex", {"weight": 0}, 10),
        ("kitex", {"weight": -1}, 10),
        ("skydns", {}, 100),
        ("skydns", {"weight": 0}, 100),
        ("skydns", {"weight": 20}, 20),
        ("dubbo", {"Weight": 0}, 100),
        ("dubbo", {"Weight": -1}, 100),
        ("dubbo", {"Weight": 200}, 200),
    ],
)
def test_each_registry_has_its_own_default_weight_and_its_own_zero(name, fields, weight):
    instance = read_as(name, fields)
    assert (instance.address, instance.weight) == (ADDRESS, weight)
    assert instance.state == ("ready" if weight else "draining")


@pytest.mark.parametrize("weight", [-1, 1.5, "heavy", True, 2**32, "9" * 5000])
def test_a_bad_weight_is_rejected(weight):
    assert "Weight must be a whole number" in read_as("session", {"Weight": weight}).reason


def test_the_default_weight_and_priority_stay_out_of_the_json_and_so_the_digest():
    assert msgspec.json.encode(read_as("session", {"Weight": 100})) == (
        b'{"key":"s/1","address":"127.0.0.2:80","id":"1","version":"","state":"ready","labels":{}}'
    )


@pytest.mark.parametrize(("given", "priority"), [(None, 10), (0, 10), (5, 5), (20, 20)])
def test_skydns_priorities(given, priority):
    assert read_as("skydns", {"priority": given}).priority == priority


@pytest.mark.parametrize("toml", ['format = "skydns"\n', CUSTOM], ids=["skydns", "custom"])
@pytest.mark.parametrize("port", [{}, {"port": 0}], ids=["absent", "zero"])
def test_a_record_with_no_port_takes_the_services(toml, port):
    assert read({"host": "127.0.0.2", **port}, toml + "port = 80").address == ADDRESS
    assert read({"host": "::1", **port}, toml + "port = 80").address == "[::1]:80"
    assert "the service sets no port" in read({"host": "127.0.0.2", **port}, toml).reason


def test_a_skydns_text_record_is_no_fault():
    assert read({"text": "heritage=external-dns"}, 'format = "skydns"').kind is Kind.IGNORED


@pytest.mark.parametrize("scheme", ["grpc", "http"])
def test_a_secure_kratos_endpoint_is_only_in_the_tls_set(scheme):
    secure = {"endpoints": [f"{scheme}://{ADDRESS}?isSecure=true"]}
    assert read_as("kratos", secure, f'scheme = "{scheme}"').reason.endswith(f"of '{scheme}s'")
    assert read_as("kratos", secure, f'scheme = "{scheme}s"').address == ADDRESS


@pytest.mark.parametrize("field", ["Enable", "Healthy"])
def test_a_dubbo_instance_that_is_switched_off_is_not_ready(field):
    assert read_as("dubbo", {field: False}).state == "draining"


def test_dubbo_labels():
    instance = read_as("dubbo", {"Metadata": {"zone": "a"}, "Tag": "gray"})
    assert list(instance.labels.items()) == [("tag", "gray"), ("zone", "a")]


def test_kitex_on_a_unix_socket_is_rejected():
    assert "not tcp" in read_as("kitex", {"network": "unix", "address": "web.sock"}).reason


@pytest.mark.parametrize("url", ["http://127.0.0.2", "grpc://me:secret@127.0.0.2:80/path?a=b"])
def test_plain_reads_a_url(url):
    assert read(url, 'format = "plain"').address == ADDRESS


def test_a_list_of_tags_gives_labels():
    value = RECORDS["skydns"] | {"tags": ["zone=a", "canary", None]}
    assert read(value, CUSTOM + 'fields.labels = "tags"').labels == {"canary": "true", "zone": "a"}


def test_custom_takes_single_labels_and_a_weight_from_any_path():
    toml = CUSTOM + 'fields.weight = "lb.share"\n'
    toml += 'fields.labels = {role = "Role", zone = "at.0", rack = "absent"}'
    instance = read(RECORDS["skydns"] | {"role": "a", "at": ["b"], "lb": {"share": 7}}, toml)
    assert (instance.labels, instance.weight) == ({"role": "a", "zone": "b"}, 7)


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"state": "running", "db": {"up": True}}, "ready"),
        ({"state": "stopped", "db": {"up": True}}, "draining"),
        ({"state": "running", "db": {"up": False}}, "draining"),
        ({}, "draining"),
    ],
)
def test_custom_is_ready_only_with_every_wanted_value(fields, state):
    toml = CUSTOM + 'fields.ready = {state = "running", "db.up" = true}'
    assert read(RECORDS["skydns"] | fields, toml).state == state


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('fields.labels = {role = ""}', "empty"),
        ('fields.labels = ["role"]', "fields.labels: must be a single value"),
        ('fields.ready = "state"', "fields.ready must be a table"),
        ('fields.labels = {role = "role"}\nlabels = {zone = "a"}', "the label 'zone'"),
    ],
)
def test_custom_settings_that_cannot_work_are_refused(toml, cause):
    with pytest.raises(Invalid, match=cause):
        settings(CUSTOM + toml)


@pytest.mark.parametrize("name", RECORDS)
def test_a_rejection_names_the_records_own_format(name):
    assert read(RECORDS[name], 'format = "etcd"').reason.endswith(f'"{name}" would read it')


@pytest.mark.parametrize(
    ("name", "fault"),
    [("session", {"Stopping": "maybe"}), ("kitex", {"tags": 1}), ("dubbo", {"Enable": "maybe"})],
)
def test_a_rejection_names_no_format_that_would_only_overlook_the_fault(name, fault):
    assert "would read it" not in read_as(name, fault).reason


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("session", RECORDS["session"] | {"Stopping": True}, "marked as stopping"),
        ("session", RECORDS["session"] | {"Weight": 0}, "its weight is 0"),
        ("session", RECORDS["dubbo"], 'its weight is 0; format = "dubbo" would read it'),
        ("dubbo", RECORDS["dubbo"] | {"Enable": False}, "Enable is false"),
    ],
)
def test_explain_says_why_an_instance_drains(name, value, reason):
    service = listed([record(value)], format=name).services["s"]
    (row,) = explained(service)
    assert (row.status, row.reason) == ("draining", reason)
