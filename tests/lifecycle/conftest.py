import pytest

from tests.support.system import DISCOVERD


@pytest.fixture
def register(etcd, spawn):
    def register(address, *more):
        where = () if "--etcd" in more else ("--etcd", etcd.address)
        where += "--prefix", "svc/web", "--address", address
        return spawn(*DISCOVERD, "register", *where, "--version", "1.2.0", *more)

    return register
