"""Telling records from the other keys of an unknown etcd."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from discoverd.records.formats import FORMATS, JSON_FORMATS
from discoverd.records.recognise import recognise
from tests.support.system import ROOT

LEASE = "7587883611715931480"
RECORDS = {
    "session": ("svc/web/1", '{"ServerID":1,"Address":"127.0.0.2:80"}'),
    "etcd": ("web/127.0.0.2:80", '{"Op":0,"Addr":"127.0.0.2:80","Metadata":null}'),
    "kratos": ("/microservices/web/a", '{"id":"a","name":"web","endpoints":["grpc://[::1]:80"]}'),
    "go-micro": (
        "/micro/registry/web/web-1",
        '{"name":"web","version":"1","endpoints":[],"nodes":[{"id":"web-1","address":"[::1]:80"}]}',
    ),
    "plain": (f"web/{LEASE}", "127.0.0.2:80"),
    "kitex": (
        "kitex/registry-etcd/web/127.0.0.2:80",
        '{"network":"tcp","address":"127.0.0.2:80","weight":10,"tags":null}',
    ),
    "patroni": (
        "/service/main/members/a",
        '{"conn_url":"postgres://127.0.0.2:5432/postgres","state":"running","role":"master"}',
    ),
    "skydns": ("/skydns/local/web/1", '{"host":"127.0.0.2"}'),
    "dubbo": (
        "/services/web/127.0.0.2:80",
        '{"ServiceName":"web","Host":"127.0.0.2","Port":80,"Enable":true,"Healthy":true,'
        '"Address":"127.0.0.2:80"}\n',
    ),
}


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"custom"}))
def test_each_format_is_recognised(name):
    key, value = RECORDS[name]
    assert recognise(key.encode(), value.encode()) == name


@pytest.mark.parametrize("name", sorted(RECORDS.keys() - {"session"}))
def test_a_copy_under_another_key_is_not(name):
    assert recognise(b"backup", RECORDS[name][1].encode()) is None


def test_milvus_records_are_recognised_and_its_counter_is_not():
    for each in json.loads((ROOT / "tests/data/milvus-2.3.5.json").read_text())["records"]:
        expected = None if each["key"].endswith("/id") else "session"
        assert recognise(each["key"].encode(), each["value"].encode()) == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("config/db", '{"host":"127.0.0.2","port":5432}'),
        ("config/db", '{"address":"127.0.0.2:5432","password":"hunter2"}'),
        ("config/listen", '{"network":"tcp","address":"127.0.0.2:80","weight":1}'),
        ("config/mysql", '{"serverId":1,"address":"127.0.0.2:3306","password":"hunter2"}'),
        ("config/redis", '{"addr":"127.0.0.2:6379"}'),
        ("config/etcd", '{"id":"a","name":"b","endpoints":["http://127.0.0.2:2379"]}'),
        ("config/db", '{"conn_url":"postgres://me:hunter2@127.0.0.2/db"}'),
        ("/skydns/config", '{"host":"127.0.0.2","password":"hunter2"}'),
        ("config/db", "127.0.0.2:5432"),
        ("shards/1", "127.0.0.2:5432"),
        ("logins/1700000000000", "127.0.0.2:5432"),
        (f"sessions/{LEASE}", "user:1234"),
        (f"links/{LEASE}", "http://127.0.0.2:80"),
        (f"secrets/{LEASE}", "me:hunter2@127.0.0.2:80"),
        (f"locks/{LEASE}", ""),
        ("huge", '{"address":"127.0.0.2:80","serverid":' + "9" * 5000 + "}"),
        ("deep", '{"a":' * 5000),
    ],
    ids=lambda text: text[:30],
)
def test_other_keys_are_not_records(key, value):
    assert recognise(key.encode(), value.encode()) is None


def test_a_later_milvus_may_add_fields():
    value = b'{"ServerID":3,"ServerName":"proxy","Address":"127.0.0.2:80","New":1}'
    assert recognise(b"root/meta/session/proxy-3", value) == "session"


def test_a_go_zero_service_may_have_a_host_name():
    assert recognise(f"user.rpc/{LEASE}".encode(), b"localhost:80") == "plain"


@given(
    st.sampled_from(sorted(JSON_FORMATS)),
    st.data(),
    st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=3),
)
def test_no_field_of_the_wrong_type_crashes_it(name, data, junk):
    key, value = RECORDS[name]
    record = json.loads(value)
    record[data.draw(st.sampled_from(sorted(record)))] = junk
    assert recognise(key.encode(), json.dumps(record).encode()) in (name, None)


@given(st.binary(), st.binary())
def test_bytes_are_not_records(key, value):
    assert recognise(key, value) is None
