"""What other people's programs make of the daemon."""

import json
import re

from discoverd.outputs.http.routes import ROUTES
from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.system import ROOT, program, run, settles


def output(*argv, **options):
    result = run(program(argv[0]), *argv[1:], **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_real_milvus_history_through_curl_and_grpcurl(etcd, serve):
    events = json.loads((ROOT / "tests/data/milvus-2.3.5.json").read_text())["events"]
    daemon = serve((ROOT / "config/milvus.toml").read_text())
    roles, stored = {"proxy"}, {}
    for event in events:
        stored[event["key"]] = event.get("value")
        revision = etcd.transact({event["key"]: event.get("value")})
        if not event["key"].endswith("/id"):  # which is no service's key
            daemon.synced(revision)
        roles |= {re.split("/|-[0-9]", event["key"])[3]} - {"id"}
        assert daemon.status()["services"].keys() == roles
        expected = {role: [] for role in roles}
        for key, value in sorted(stored.items()):
            if value and not key.endswith("/id"):
                record = json.loads(value)
                role, address = record["ServerName"], record["Address"]
                address = "127.0.0.1:19530" if role == "proxy" else address
                state = "draining" if record.get("Stopping") else "ready"
                instance = {"key": key, "address": address, "state": state, "version": "2.3.5"}
                expected[role].append(instance | {"id": str(record["ServerID"]), "labels": {}})
        urls = [f"{daemon.url}/v1/services/{role}" for role in roles]
        sets = map(json.loads, output("curl", "-fsS", "--noproxy", "*", *urls).splitlines())
        assert {each["service"]: each["instances"] for each in sets} == expected
        for role in roles:
            request = "-plaintext", "-d", json.dumps({"service": role}), daemon.grpc
            found = json.loads(output("grpcurl", *request, "discoverd.v1.Discovery/Get"))
            assert [each | {"labels": {}} for each in found.get("instances", [])] == expected[role]
    assert not daemon.logged("record rejected")


def test_the_documented_etcd3_snippet_registers_a_service(etcd, serve, spawn):
    page = (ROOT / "docs/records.md").read_text()
    (snippet,) = [s for s in re.findall(r"```python\n(.*?)```", page, re.S) if "import etcd3" in s]
    daemon = serve()
    spawn(program("etcd3-python"), "-c", snippet.replace("2379", etcd.address.partition(":")[2]))
    settles(daemon.addresses, ["127.0.0.1:8001"])


def test_the_api_keeps_to_its_description(etcd, serve, tmp_path):
    etcd.put("svc/web/1", session("127.0.0.1:8001", ServerLabels={"a": "b"}))
    etcd.load({"svc/web/2": "{", "svc/web/3": session("127.0.0.1:8003", Stopping=True)})
    daemon = serve(WEB + '[hooks.h]\nservice = "web"\ncommand = ["false"]')
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "web"')
    # Versions and durations have more rules than a schema can state, so some valid data gets a 400.
    options = "--exclude-checks=positive_data_acceptance", "--exclude-path-regex=events"
    report = output(
        *("schemathesis", "run", f"{daemon.url}/openapi.json", *options),
        *("--seed=1", "--max-examples=15"),
        cwd=tmp_path,
    )
    assert f"Tested: {len(ROUTES) - 1}" in report


def test_metrics_and_alert_rules(serve, tmp_path):
    daemon = serve(
        WEB + PATTERN + '[hooks.h]\nservice = "web"\ncommand = ["false"]', flags=["--fleet", "f/"]
    )
    metrics, rules = daemon.get("/metrics").text, ROOT / "config/prometheus/alerts.yml"
    output("promtool", "check", "metrics", input=metrics)
    output("promtool", "check", "rules", rules)
    for name in re.findall(r"(?:discoverd|process)_\w+", rules.read_text()):
        assert re.search(rf"\n{name}[{{ ]", metrics)


def test_every_alert_fires_when_it_should():
    rules, cases = (ROOT / "config/prometheus" / name for name in ("alerts.yml", "alerts.test.yml"))
    output("promtool", "test", "rules", cases)
    firing = re.findall(r"- alertname: (\w+)", cases.read_text())
    assert set(firing) == set(re.findall(r"- alert: (\w+)", rules.read_text()))
