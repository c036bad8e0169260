"""Fixtures that start real programs and always stop them."""

import asyncio
import inspect
import os
from contextlib import ExitStack, closing
from itertools import count

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ["GRPC_VERBOSITY"] = "NONE"

import pytest
from hypothesis import HealthCheck, settings

from tests.support import tls
from tests.support.daemon import WEB, Daemon
from tests.support.etcd import Cluster, Etcd
from tests.support.proxy import Proxy
from tests.support.system import Child

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def etcd(tmp_path, stack):
    return stack.enter_context(closing(Etcd(tmp_path))).start()


@pytest.fixture
def cluster(tmp_path, stack):
    return stack.enter_context(closing(Cluster(tmp_path)))


@pytest.fixture
def proxy(etcd, stack):
    return stack.enter_context(closing(Proxy(etcd.address)))


@pytest.fixture
def serve(request, tmp_path):
    """Start a daemon, by default on the `etcd` fixture. Afterwards, its log must show no crash."""
    daemons = []

    def serve(config=WEB, endpoints=None, ready=True, start=True, **options):
        endpoints = endpoints or request.getfixturevalue("etcd").address
        daemons.append(Daemon(tmp_path / f"daemon-{len(daemons)}", endpoints, config, **options))
        return daemons[-1].start(ready) if start else daemons[-1]

    yield serve
    for daemon in daemons:
        daemon.close()
    for daemon in daemons:
        if daemon.child:
            print(daemon.log[-5000:])
            assert "Traceback" not in daemon.log
            # aiohttp warns of malformed requests, which some tests send.
            assert {w["library"] for w in daemon.logged("library warning")} <= {"aiohttp.server"}


@pytest.fixture
def spawn(tmp_path, stack):
    numbers = count()
    return lambda *argv, **options: stack.enter_context(
        Child(argv, tmp_path / f"child-{next(numbers)}.log", **options)
    )


@pytest.fixture
def authority(tmp_path):
    """Make a CA, and under it one certificate that serves for both ends."""

    def authority(name):
        ca, folder = tls.plain_ca(), tmp_path / name
        folder.mkdir()
        leaf = ca.issue_cert("127.0.0.1", "localhost")
        ca.cert_pem.write_to_path(folder / "ca.pem")
        leaf.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        leaf.private_key_pem.write_to_path(folder / "key.pem")
        return folder

    return authority


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run `async def` tests."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(**{n: pyfuncitem.funcargs[n] for n in inspect.signature(test).parameters}))
    return True
