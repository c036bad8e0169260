"""The package, installed outside the checkout."""

import re
import sys
import tomllib

import grpc
import pytest

from discoverd.outputs.xds.resources import CDS
from tests.support.ads import Ads
from tests.support.demo import check_demo
from tests.support.etcd import session
from tests.support.system import ROOT, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Common in the programs that use the client, and neither accepts the newest protobuf.
NEIGHBOURS = ["google-api-core==2.25.*", "opentelemetry-proto==1.38.*"]
USE_THE_CLIENTS = """
import asyncio, os, sys
import google.api_core.exceptions, opentelemetry.proto.trace.v1.trace_pb2
from discoverd.client import AsyncClient, Client

async def main():
    async with AsyncClient(sys.argv[1]) as client, client.view("web") as web:
        print(web.pick())

with Client(sys.argv[1]) as client, client.view("web") as web:
    if not os.fork():
        print(*client.get("web").addresses, flush=True)
        os._exit(0)
    os.wait()
    print(web.pick())
asyncio.run(main())
"""


def floors(requirements):
    return [re.sub(r">=([^,]+).*", r"==\1", each) for each in requirements]


def must(folder, *argv):
    result = run(*argv, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout


def install(folder, *requirements):
    """Make a virtual environment, and return the folder of its programs."""
    must(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = sys.executable, "-m", "pip", "--python=venv"
    must(folder, *pip, "install", "--quiet", "--no-compile", *requirements)
    return folder / "venv/bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_serve_and_demo_work_without_the_extra(tmp_path, spawn, serve, source):
    package = f"git+file://{ROOT}"
    if source == "wheel":
        must(tmp_path, sys.executable, "-m", "build", "--wheel", "--outdir=.", ROOT)
        (package,) = tmp_path.glob("*.whl")
    installed = [install(tmp_path, f"--constraint={ROOT}/constraints.txt", package) / "discoverd"]

    daemon = serve(command=installed)
    assert daemon.addresses() == []
    assert daemon.get("/").status == daemon.get("/openapi.json").status == 200
    assert "[xds]" in daemon.status()["xds"]["error"]
    with pytest.raises(grpc.RpcError, match=r"\[xds\]"):
        Ads(daemon).next()
    assert list(tmp_path.glob("venv/**/discoverd/v1/discovery.proto"))
    if source == "wheel":  # pip makes the same wheel from git
        check_demo(spawn, tmp_path, installed)


@pytest.mark.parametrize(
    "pins", [floors(PROJECT["dependencies"]), ["protobuf==6.33.*"]], ids=["floors", "protobuf 6"]
)
def test_it_works_beside_older_packages(tmp_path, etcd, serve, pins):
    programs = install(tmp_path, ROOT, *pins, *NEIGHBOURS)
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    daemon = serve(command=[programs / "discoverd"])
    assert daemon.addresses() == ["127.0.0.2:1"]
    printed = must(tmp_path, programs / "python", "-c", USE_THE_CLIENTS, daemon.grpc)
    assert printed.split() == ["127.0.0.2:1"] * 3


def test_xds_works_at_the_floors_of_its_extra(tmp_path, serve):
    pins = floors(PROJECT["optional-dependencies"]["xds"])
    ads = Ads(serve(command=[install(tmp_path, f"{ROOT}[xds]", *pins) / "discoverd"]))
    ads.ask(CDS)
    assert len(ads.next().resources) == 1
    ads.close()
