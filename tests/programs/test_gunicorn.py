"""A view made at import, in a server that loads the app and then forks its workers."""

import os
import signal
import sys

import pytest

from tests.support.daemon import fetch
from tests.support.etcd import session
from tests.support.system import free_address, until

WORKERS = 3
APP = """
import json, os
from discoverd.client import Client

client = Client(os.environ["TARGET"])
web = client.view("web")

def app(environ, start_response):
    start_response("200 OK", [("Content-Type", "application/json")])
    seen = [web.current.stale, web.current.addresses, client.get("web").addresses]
    return [json.dumps([os.getpid(), seen]).encode()]
"""


@pytest.mark.parametrize("support", [None, "0", "1"])
def test_every_worker_follows(tmp_path, etcd, serve, spawn, support):
    (tmp_path / "app.py").write_text(APP)
    address = free_address()
    env = os.environ | {"TARGET": serve().grpc, "GRPC_ENABLE_FORK_SUPPORT": support}
    server = spawn(
        *(sys.executable, "-m", "gunicorn", "--preload", f"--workers={WORKERS}", "app:app"),
        *(f"--bind={address}", f"--pythonpath={tmp_path}", "--no-control-socket"),
        env={name: value for name, value in env.items() if value is not None},
    )

    def workers_that_see(instance):
        etcd.put("svc/web/1", session(instance))
        workers = set()

        def ask():
            pid, seen = fetch(address, "/").json
            assert seen == [False, [instance], [instance]]
            workers.add(pid)
            return len(workers) == WORKERS

        until(ask, step=0.002)
        return workers

    first = workers_that_see("127.0.0.2:1")
    assert workers_that_see("127.0.0.3:1") == first

    server.send(signal.SIGHUP)  # forks new workers from the same app
    until(lambda: server.output.count("Worker exiting") == WORKERS)
    assert workers_that_see("127.0.0.4:1").isdisjoint(first)
    assert server.stop() == 0
    assert "Traceback" not in server.output and "[ERROR]" not in server.output
