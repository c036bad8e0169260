"""The docs and the shipped configs keep up with the product."""

import re
import sys
from inspect import signature

import pytest
from msgspec import inspect

from discoverd import daemon
from discoverd.config.load import Sources
from discoverd.config.schema import Config
from discoverd.etcd.endpoints import PATIENCE
from discoverd.etcd.leased_key import TIMEOUT
from discoverd.fleet.asker import CONNECT
from discoverd.register.child import STOP_GRACE
from discoverd.register.registration import RECEIPT_DRAIN, Registration
from tests.support.etcd import session
from tests.support.system import ROOT, cli, run, until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.S)


@pytest.mark.parametrize("path", sorted((ROOT / "config").rglob("*.toml")), ids=lambda p: p.name)
def test_each_shipped_config_loads(path):
    config = daemon.check(Sources(config=path))
    assert config.services or config.patterns


@pytest.mark.parametrize("text", blocks("toml"), ids=lambda text: text.split()[0])
def test_each_documented_config_loads(tmp_path, text):
    (path := tmp_path / "discoverd.toml").write_text(text)
    config = Sources(config=path).load()
    assert config.services or config.patterns


def test_the_python_examples_run(etcd, serve):
    etcd.put("svc/web/1", session("127.0.0.1:8001"))
    grpc = serve().grpc
    examples = [text for text in blocks("python") if "from discoverd" in text]
    assert len(examples) == 3
    for text in examples:
        text = text.replace("127.0.0.1:7381", grpc).replace("127.0.0.1:2379", etcd.address)
        result = run(sys.executable, "-c", text)
        assert re.search("127.0.0.1:8001|serving as svc/web/", result.stdout), result.stderr


def test_the_kubernetes_probe_lets_the_app_start_during_an_outage(etcd, serve):
    (probe,) = re.findall(r"exec: \{command: \[discoverd, (.*)\]\}", TEXT)
    etcd.kill()
    arguments = *probe.split(", "), "--url", serve(ready=False).url
    assert cli(*arguments[:1], *arguments[-2:]).returncode == 1
    until(lambda: cli(*arguments).returncode == 0, step=0.5)


def test_the_compose_file_allows_for_the_slowest_stop():
    (grace,) = re.findall(r"stop_grace_period: (\d+)s", (ROOT / "docker-compose.yml").read_text())
    marking, linger = (signature(Registration).parameters[n].default for n in ("ttl", "linger"))
    assert (
        int(grace)
        > marking + CONNECT + RECEIPT_DRAIN + linger + STOP_GRACE + PATIENCE + 2 * TIMEOUT
    )


def test_every_setting_and_metric_is_documented(serve):
    def settings(kind):
        for field in getattr(kind, "fields", ()):
            inner = getattr(field.type, "value_type", field.type)
            yield from settings(inner) if isinstance(inner, inspect.StructType) else [field.name]

    metrics = re.findall(r"# TYPE discoverd_(\w+)", serve().get("/metrics").text)
    names = [*settings(inspect.type_info(Config)), *metrics]
    assert [name for name in names if not re.search(rf"`{name}`|\n{name} = ", TEXT)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
