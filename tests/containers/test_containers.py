"""Builds the image and runs the compose file's services with no Docker engine or registry.

Needs root, buildah, debootstrap and micromamba. The services share this machine's network and use
the compose file's own ports. Local builds of etcd and Traefik stand in for their images.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.daemon import fetch
from tests.support.system import ROOT, program, run, settles, until

WORK = ROOT / ".tools/containers"
BUILDAH = "buildah", "--storage-driver=vfs", f"--root={WORK}/storage", f"--runroot={WORK}/run"
pytestmark = pytest.mark.timeout(900)


def must(*argv):
    result = run(*argv, timeout=900, cwd=ROOT)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout.strip()


@pytest.fixture(scope="module")
def services():
    return json.loads(must(program("docker-compose"), "config", "--format=json"))["services"]


@pytest.fixture(scope="module")
def image():
    base = WORK / "base"
    if not (base / "usr/bin/etcd").exists():
        sources = must("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)")
        mirror = next(url for url in sources.split() if url.endswith("/debian/"))
        packages = "--include=etcd-server"
        base.mkdir(parents=True, exist_ok=True)
        must(program("debootstrap"), "--variant=minbase", packages, "bookworm", base, mirror)
    if not (python := base / "opt/python").exists():  # Debian's is too old
        options = "--yes", f"--prefix={python}", "--override-channels", "--channel=conda-forge"
        must(program("micromamba"), "create", *options, "python=3.15")
    wanted = "--constraint=constraints.txt", ".[xds]", "hatchling"
    must(sys.executable, "-m", "pip", "download", f"--dest={base}/wheels", *wanted)
    container = must(*BUILDAH, "from", "scratch")
    must(*BUILDAH, "add", container, base, "/")
    must(*BUILDAH, "add", container, Path(program("traefik")).resolve(), "/usr/bin/traefik")
    variables = "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels", "PATH=/opt/python/bin:/usr/bin:/bin"
    must(*BUILDAH, "config", *(f"--env={each}" for each in variables), container)
    must(*BUILDAH, "commit", "--rm", "--format=docker", container, "base")
    options = "--isolation=chroot", "--format=docker", "--pull-never"
    must(*BUILDAH, "bud", *options, "--build-arg=BASE=localhost/base", "--tag=discoverd", ".")
    yield json.loads(must(*BUILDAH, "inspect", "--type=image", "discoverd"))["Docker"]["config"]
    must(*BUILDAH, "rm", "--all")
    must(*BUILDAH, "rmi", "--all")


def test_the_dockerfile_is_clean():
    assert must(program("hadolint"), "Dockerfile") == ""


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_services_work_together(image, services, spawn, tmp_path):
    (hosts := tmp_path / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"127.0.0.{n} {s}\n" for n, s in enumerate(services, 11))
    )
    hosts.chmod(0o644)
    inside = {}
    for name, service in services.items():
        mounts = [v for v in service.get("volumes", ()) if v["type"] == "bind"]
        inside[name] = [
            # Otherwise buildah mounts a hosts file of its own, at times over ours.
            *(*BUILDAH, "run", "--isolation=chroot", "--no-hosts"),
            f"--volume={hosts}:/etc/hosts:ro",
            *(f"--volume={mount['source']}:{mount['target']}:ro" for mount in mounts),
            must(*BUILDAH, "from", "--pull-never", "discoverd" if "build" in service else "base"),
            "--",
        ]
    entry = {"etcd": [], "traefik": ["traefik"]}
    children = [
        spawn(*inside[name], *entry.get(name, image["Entrypoint"]), *service["command"])
        for name, service in services.items()
    ]
    try:
        until(lambda: run(*inside["discoverd"], *image["Healthcheck"]["Test"][1:]).returncode == 0)
        assert must(*inside["discoverd"], "id", "-u") == "10001"
        expected = {"web-1 1.0.0\n", "web-2 1.1.0\n"}
        settles(lambda: {fetch("127.0.0.1:8080", "/").text for _ in range(10)}, expected)
        status = fetch("127.0.0.1:7380", "/status").json
        assert (status["xds"]["available"], status["state"]["error"]) == (True, None)
    finally:
        for child in children:  # buildah starts them in sessions of their own
            print(child.output[-1000:])
            for each in psutil.Process(child.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
