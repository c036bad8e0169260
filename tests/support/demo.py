"""Runs `discoverd demo` as a newcomer would."""

import os
import re
import signal

import psutil

from tests.support.daemon import fetch
from tests.support.system import free_address, until


def check_demo(spawn, folder, discoverd):
    (scratch := folder / "tmp").mkdir()
    http, env = free_address(), os.environ | {"TMPDIR": str(scratch)}
    demo = spawn(*discoverd, "demo", "--http", http, "--grpc", free_address(), env=env, cwd=folder)
    until(lambda: f"curl http://{http}/status" in demo.output, 90)

    def answers():
        return {fetch(a, "/").text for a in fetch(http, "/v1/services/web/addresses").text.split()}

    until(lambda: "floor web 2.0.0" in demo.output, 240)
    until(lambda: answers() == {"web 2.0.0\n"})
    shares = [int(share) for share in re.findall(r"web 2.0.0 got (\d+)%", demo.output)]
    assert 3 <= shares[0] <= 20
    assert shares[1] == 100
    family = psutil.Process(demo.pid).children(recursive=True)
    assert demo.stop(signal.SIGINT) == 0
    assert not [each for each in family if each.is_running() and each.status() != "zombie"]
    assert not list(scratch.iterdir())
