"""The package, installed outside the checkout and without its extra."""

import sys

import grpc
import pytest

from tests.support.ads import Ads
from tests.support.demo import check_demo
from tests.support.system import ROOT, run


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_serve_and_demo_work(tmp_path, spawn, serve, source):
    def must(*argv):
        result = run(*argv, cwd=tmp_path)
        assert result.returncode == 0, result.stderr

    package = f"git+file://{ROOT}"
    if source == "wheel":
        must(sys.executable, "-m", "build", "--wheel", "--outdir=.", ROOT)
        (package,) = tmp_path.glob("*.whl")
    must(sys.executable, "-m", "venv", "--without-pip", "venv")
    options = "--quiet", "--no-compile", f"--constraint={ROOT}/constraints.txt"
    must(sys.executable, "-m", "pip", "--python=venv", "install", *options, package)
    installed = [tmp_path / "venv/bin/discoverd"]

    daemon = serve(command=installed)
    assert daemon.addresses() == []
    assert daemon.get("/").status == daemon.get("/openapi.json").status == 200
    assert "[xds]" in daemon.status()["xds"]["error"]
    with pytest.raises(grpc.RpcError, match=r"\[xds\]"):
        Ads(daemon).next()
    assert list(tmp_path.glob("venv/**/discoverd/v1/discovery.proto"))
    check_demo(spawn, tmp_path, installed)
